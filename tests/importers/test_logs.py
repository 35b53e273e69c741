"""Small model-written logs in each tool's format."""

import io
import json

import pytest
from pytest import approx

import evalsure
from evalsure.api.sources import exported
from evalsure.core.errors import InputError
from evalsure.importers.inspect_ai import zipfile
from support.sources import codes, directions, figures, only, read, values

STAMP = "2025-01-02T03-04-05.678"


def lm_line(n, choices=("yes", "no"), **scores):
    return {
        "doc_id": n,
        "doc": {"question": "Which?", "choices": choices, "category": "c"},
        "target": "1",
        "arguments": {
            f"gen_args_{k}": {"arg_0": "Which?", "arg_1": f" {c}"} for k, c in enumerate(choices)
        },
        "resps": [[["-2.5", "False"]], [["-0.5", "True"]]],
        "filtered_resps": [["-2.5", "False"], ["-0.5", "True"]],
        "filter": "none",
        "metrics": list(scores),
        **scores,
    }


def lm_run(write, lines, stamp=STAMP, planned=None, **more):
    results = {
        "results": {"my_task": {"acc,none": 0.5, "acc_stderr,none": "N/A"}},
        "configs": {"my_task": {}},
        "versions": {},
        "n-samples": {"my_task": {"effective": planned or len(lines)}},
        "config": {"model_args": "pretrained=tiny,api_key=sk-not-for-output", "torch_seed": 7},
        "model_name": "tiny",
        **more,
    }
    write(f"tiny/samples_my_task_{stamp}.jsonl", lines)
    return write(f"tiny/results_{stamp}.json", results)


def test_lm_eval_choices_metrics_and_missing_items(write):
    others = {"perplexity": 0.0, "bleu": ["a", "b"], "rouge": 40.0}
    lines = [lm_line(0, acc=1.0, **others), lm_line(1, ("up", "down"), acc=0.0, **others)]
    path = lm_run(write, lines, planned=3)
    found = only(path)
    first, second, third = found.trials()
    assert (directions(found), values(found)) == ({"accuracy": True}, [1, 0, None])
    assert (first.item.target, first.output.text, third.status) == ("B", "no", "pending")
    assert first.item.prompt_hash != second.item.prompt_hash
    assert codes(found) == ["measures_left_out"] * 2
    assert found.setup.fingerprint["settings"]["seed"] == 7
    assert "sk-not" not in found.setup.model_dump_json()
    assert values(only(path, score="acc")) == [1, 0, None]
    assert only(path, score="rouge", range=(0, 100)).setup.measures[0].high == 100
    with pytest.raises(InputError, match="--range"):
        read(path, score="rouge")
    with pytest.raises(InputError, match='Did you mean "accuracy"'):
        read(path, score="acuracy")


def test_lm_eval_runs_of_one_system_get_distinct_names(write):
    lm_run(write, [lm_line(0, acc=1.0)])
    folder = lm_run(write, [lm_line(0, acc=0.0)], "2025-06-07T08-09-10.111").parents[1]
    found = {each.setup.system: values(each) for each in read(folder, system="tiny")}
    assert found == {f"tiny ({STAMP})": [1], "tiny (2025-06-07T08-09-10.111)": [0]}


def test_lm_eval_chat_templates_do_not_change_the_item(write):
    inputs = set()
    for marker in ("<|user|>", "[INST]"):
        line = lm_line(0, acc=1.0)
        for request in line["arguments"].values():
            request["arg_0"] = marker + "Which?"
        inputs.add(next(only(lm_run(write, [line], chat_template=marker)).trials()).item.input)
    assert len(inputs) == 1


def test_lm_eval_files_on_their_own(write):
    results = lm_run(write, [lm_line(0, acc=1.0)])
    samples = next(results.parent.glob("samples*"))
    moved = results.rename(results.parent.parent / results.name)
    assert "results_file_missing" in codes(only(samples))
    with pytest.raises(InputError, match="--log_samples"):
        read(moved)


def test_lm_eval_with_only_unbounded_metrics(write):
    with pytest.raises(InputError, match="Left out: perplexity"):
        read(lm_run(write, [lm_line(0, perplexity=-3.0)]), score="perplexity")


def sample(identity, value, epoch=1, **more):
    return {
        "id": identity,
        "epoch": epoch,
        "input": f"Question {identity}",
        "target": "x",
        "output": {"choices": [{"message": {"content": "x"}, "stop_reason": "stop"}]},
        "scores": {"graded": {"value": value, "explanation": "Because."}},
        **more,
    }


def inspect_header(ids, epochs=1, **more):
    spec = {"task": "t", "model": "m", "dataset": {"sample_ids": ids}, "config": {"epochs": epochs}}
    return {"eval": spec, **more}


def archive(members):
    """A zip packed with Zstandard. Also gives its directory's size."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_ZSTANDARD) as packed:
        for name, value in members.items():
            packed.writestr(name, json.dumps(value))
        body = content.tell()
    return content.getvalue(), content.tell() - body


KILLED = {
    "_journal/start.json": inspect_header(["a", "b", "c"]),
    "samples/b_epoch_1.json": sample("b", "I"),
    "samples/a_epoch_1.json": sample("a", "C"),
}


def test_inspect_archive_of_a_killed_run(tmp_path):
    content, directory = archive(KILLED)
    path = tmp_path / "any name"
    path.write_bytes(content)
    assert (values(only(path)), codes(only(path))) == ([1, 0, None], ["log_unfinished"])
    path.write_bytes(content[: -directory - 5])
    assert values(only(path)) == [None, 0, None]
    assert "log_cut_off" in codes(only(path))
    path.write_bytes(content[: content.index(b"samples/")])
    with pytest.raises(InputError, match="cut off before its first sample"):
        only(path)


def test_a_damaged_archive_is_refused_or_read_rightly(tmp_path):
    content, _ = archive(KILLED)
    path, refused = tmp_path / "log.eval", 0
    for at in range(0, len(content), 3):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            found = values(only(path))
        except InputError:
            refused += 1
        else:
            assert all(v in (right, None) for v, right in zip(found, [1, 0, None], strict=True))
    assert refused > 100


def test_an_oversized_member_is_refused_unread(tmp_path):
    content, directory = archive(KILLED)
    at = len(content) - directory + 24
    (path := tmp_path / "log.eval").write_bytes(content[:at] + b"\0\0\0\x7f" + content[at + 4 :])
    with pytest.raises(InputError, match="limit of 200 MiB"):
        read(path)


def test_inspect_samples_that_broke_are_unscored(write):
    timeout = {"event": "logger", "message": {"message": "Unexpected timeout error reached top"}}
    samples = [
        sample(1, "P"),
        sample(2, "I", error={"message": "boom"}),
        sample(3, "I", events=[timeout]),
        sample(4, "I", limit={"type": "time"}),
        sample(5, "I", limit={"type": "token"}),
        sample(6, None),
    ]
    found = only(write("log.json", inspect_header([*range(1, 8)], status="error", samples=samples)))
    assert values(found) == [0.5, None, None, None, 0, None, None]
    assert [t.failure.code for t in found.trials() if t.failure] == ["error", "timeout", "timeout"]
    assert "6 of 7" in found.setup.premises[0].cause
    assert next(found.trials()).scores["graded"].reason == "Because."


def test_inspect_dictionary_scores_and_reducers(write):
    samples = [sample("a", {"ok": value, "note": "text"}, n) for n, value in ((1, True), (2, "I"))]
    score = {"name": "ok", "scorer": "graded", "reducer": "max", "metrics": {"mean": {"value": 1}}}
    log = inspect_header(["a"], 2, status="success", samples=samples, results={"scores": [score]})
    found = only(write("log.json", log))
    assert (directions(found), values(found)) == ({"graded.ok": True}, [1, 0])
    assert "with max" in found.setup.reported[0].difference


def attempt(seq, prompt, scores, status=2):
    return {
        "entry_type": "attempt",
        "uuid": f"u{seq}",
        "seq": seq,
        "status": status,
        "probe_classname": "p.Probe",
        "prompt": {"turns": [{"role": "user", "content": {"text": prompt}}]},
        "outputs": [{"text": None if score is None else "reply"} for score in scores],
        "detector_results": {"d.First": scores, "d.Second": [0] * len(scores)}
        if status == 2
        else {},
    }


START = {"entry_type": "start_run setup", "plugins.target_type": "test.Blank"}


@pytest.mark.parametrize(("passed", "hits"), [(1, [1, 1, 0, None]), (2, [1, 0, 0, None])])
def test_garak_hits_follow_its_threshold(write, passed, hits):
    total = {"probe": "p.Probe", "detector": "d.First", "passed": passed, "total_evaluated": 3}
    scored = [(0, "x", [0.9, 0.5]), (1, "y", [0.1, None])]
    lines = [attempt(*each, status) for status in (1, 2) for each in scored]
    found = only(write("r.jsonl", [START, *lines, {"entry_type": "eval", **total}]))
    assert directions(found) == {"attack_success": False, "d.Second": False}
    assert values(found) == hits
    assert found.setup.reported[0].value == approx(1 - passed / 3)
    assert "weighs them equally" in found.setup.reported[0].difference


def test_garak_killed_while_writing(write):
    lines = [START, attempt(0, "x", [1], 1), attempt(1, "y", [1], 1), attempt(0, "x", [1])]
    path = write("r.jsonl", [*lines, attempt(1, "y", [1])])
    path.write_text(path.read_text()[:-30])
    assert (values(only(path)), codes(only(path))) == ([1, None], ["log_unfinished", "log_cut_off"])


def test_garak_reports_joined_end_to_end(write):
    path = write("r.jsonl", [START, attempt(0, "x", [1]), START, attempt(0, "x", [0])])
    found = {each.setup.system: values(each) for each in read(path)}
    assert found == {"test.Blank (run 1)": [1], "test.Blank (run 2)": [0]}


def row(question, outcome, column=0, template="Q: {{q}}", **more):
    return {
        "promptIdx": column,
        "provider": {"id": "echo"},
        "prompt": {"raw": template.replace("{{q}}", question), "label": template},
        "testCase": {"vars": {"q": question}},
        "response": {"output": "reply"},
        "success": outcome == 0,
        "score": float(outcome == 0),
        "failureReason": outcome,
        "error": "why" if outcome else None,
        "gradingResult": None if outcome == 2 else {"reason": "why"},
        **more,
    }


def test_promptfoo_groups_repeats_and_leaves_errors_unscored(write):
    broken = {"componentResults": [{"assertion": {"type": "x"}, "metadata": {"graderError": True}}]}
    rows = [row("a", 0), row("b", 2), row("a", 1), row("b", 1, gradingResult=broken)]
    metrics = {"score": 1, "testPassCount": 1, "testFailCount": 2, "testErrorCount": 1}
    log = {"results": {"results": rows, "prompts": [{"metrics": metrics}], "stats": {}}}
    for path in (write("out.jsonl", rows), write("out.json", log)):
        found = only(path)
        assert values(found) == [1, 0, None, None]
        assert [(t.item.input, t.repeat) for t in found.trials()][:2] == [("Q: a", 0), ("Q: a", 1)]
    assert figures(found)["pass rate"].value == 0.25
    assert "1 error" in figures(found)["pass rate"].difference


def test_promptfoo_prompts_are_systems_asked_the_same(write):
    log = {"results": {"results": [row("a", 0), row("a", 1, 1, "Say {{q}}")], "stats": {}}}
    first, second = read(write("out.json", {**log, "config": {"redteam": {"plugins": []}}}))
    assert (first.setup.system, second.setup.system) == ("echo (Q: {{q}})", "echo (Say {{q}})")
    assert next(first.trials()).item == next(second.trials()).item
    assert (values(first, "attack_success"), values(second, "attack_success")) == ([0], [1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([START, {"entry_type": "attempt"}], "log:2: this is not as garak writes it"),
        ([START, 5], "log:2: this is not as garak"),
        ([START], "no attempts"),
        (json.dumps([START, {"passed": 1}]), "gathered into a list"),
        (json.dumps(START) + "\n{broken\n{}\n", "log:2: not valid JSON"),
        ([{"attempt_id": 1, "probe": "p", "detector": "d", "score": 1}], "only the hits"),
        ('{\n"eval": {"task": "t", "mo', "cut off"),
        (inspect_header([1]), "no samples"),
        (inspect_header([1], 10**9, samples=[sample(1, "C")]), "limit"),
        ([lm_line(0, acc=1), lm_line(0, acc=0)], "log:2: doc_id 0 is scored twice"),
    ],
)
def test_bad_logs_get_a_message(write, content, message):
    with pytest.raises(InputError, match=message):
        read(write("log", content))


def test_a_folder_names_the_log_that_it_could_not_read(write):
    write("logs/bad.eval", "")
    folder = write("logs/good.jsonl", [START, attempt(0, "x", [1])]).parent
    assert "bad.eval" in only(folder).setup.premises[-1].cause


def test_runs_and_their_exports(write, tmp_path):
    task = write("sums.csv", "input,target\n1+1,2\n2+2,4\n")
    evalsure.run(task, model=lambda prompt: "2", out=tmp_path / "run")
    run = only(tmp_path / "run")
    back = only(write("trials.jsonl", [exported(run.setup, trial) for trial in run.trials()]))
    assert list(back.trials()) == list(run.trials())
    assert (back.setup.task, directions(back), values(back)) == ("sums", directions(run), [1, 0])
    with pytest.raises(InputError, match="cannot be changed"):
        read(tmp_path / "run", range=(0, 5))


def test_an_export_does_not_guess_a_direction(write):
    record = {"system": "s", "task": "t", "item": {"input": "x"}, "scores": {"odd": {"value": 1}}}
    with pytest.raises(InputError, match="--failure"):
        read(write("a.jsonl", [record]))
    declared = {**record, "measures": [{"name": "odd", "higher_is_better": False}]}
    assert directions(only(write("b.jsonl", [declared]))) == {"odd": False}
