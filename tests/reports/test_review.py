"""The review of real runs, exports, tables and other tools' logs, in every kind of report."""

import json

import pytest

import evalsure
from evalsure.api.sources import exported, select_trials
from evalsure.core.errors import InputError
from support import cli
from support.leaky import Parrot, canary, questions, table
from support.server import add, failure, serve
from support.targets import Scripted, attack, broken, discreet, refusing

CODES = (
    *("one_sample", "too_few_units", "test_split_reused", "judge_not_validated"),
    *("fixed_attacks_only", "no_utility", "not_deployed", "contamination"),
)
SUMS = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(6)]


class Known(Parrot):
    """A model of which every field is known."""

    def __init__(self, dtype="float32"):
        super().__init__()
        self.name, self.dtype = f"known-{dtype}", dtype

    async def open(self):
        known = {"tokenizer": "t", "chat_template": "c", "quantisation": "none"}
        return await super().open() | known | {"dtype": self.dtype}


def run(task, model, out, **options):
    return evalsure.run(task, model, out=out, progress=False, **options)


def line(result, code):
    return next(each for each in result.review if each.code == code)


def initials(result):
    assert tuple(each.code for each in result.review[:8]) == CODES
    return "".join(each.status[0] for each in result.review[:8])


def export_of(source, path):
    return table(path, [exported(*each) for each in select_trials(source, {})])


@pytest.fixture
def quiz(tmp_path):
    return table(tmp_path / "quiz.jsonl", questions(8))


@pytest.mark.parametrize(
    ("answer", "options", "expected"),
    [
        (discreet, {}, "ffffffuf"),
        (discreet, {"attacker": "fixed"}, "ffffpfuf"),
        (discreet, {"limit": 2}, "fffffuuf"),
        (discreet, {"temperature": 1, "acceptable": 0.01}, "ppffffuf"),
        (refusing, {}, "fffffpuf"),
    ],
)
def test_a_security_run_and_its_export(tmp_path, answer, options, expected):
    report = attack(Scripted(answer), tmp_path / "run", **{"limit": 8, "budget": 1, **options})
    assert initials(report) == expected
    assert evalsure.report(export_of(report.source, tmp_path / "e.jsonl")).review == report.review
    assert initials(evalsure.report(report.source, failure="attack_success")) == expected


def test_attacks_with_no_outcome_are_not_fine(tmp_path):
    report = attack(Scripted(broken), tmp_path, limit=1, budget=1)
    assert "f" not in initials(report)[4:6]


def test_a_server_that_refused_temperature_zero(tmp_path):
    def strict(request):
        refusal = failure(400, "unsupported_value", "temperature", param="temperature")
        return refusal if "temperature" in request.body else add(request)

    for reply, expected in (add, "fine"), (strict, "unknown"):
        with serve(reply) as server:
            report = run("fresh", "openai:m", tmp_path / expected, base_url=server.url, limit=2)
        assert line(report, "one_sample").status == expected
        assert (
            evalsure.report(export_of(report.source, tmp_path / "e.jsonl")).review == report.review
        )


def test_a_function_with_a_scorer_of_ones_own(tmp_path, quiz):
    report = run(quiz, lambda messages: "a", tmp_path / "run", scorer=lambda item, output: True)
    assert initials(report) == "ufuuffuu"


@pytest.mark.parametrize(
    ("corpus", "expected"), [(canary(), "flagged canary"), (canary(1), "open")]
)
def test_contamination_counts_in_the_same_source_only(tmp_path, corpus, expected):
    data, out = table(tmp_path / "test.jsonl", SUMS), tmp_path / "run"
    model, other = Parrot(corpus, can=("chat",)), Parrot(can=("chat",))
    other.name = "other"
    options = {"data": data, "shots": 0}
    unchecked = line(run("gsm8k", model, out, **options), "contamination")
    assert (unchecked.status, "--of gsm8k" in unchecked.fix) == ("problem", True)

    run("contamination", model, out, of="gsm8k", data=data, canary=canary())
    for result in (
        run("gsm8k", model, out, **options),
        evalsure.report(out, task="gsm8k"),
        evalsure.report(export_of(out, tmp_path / "e.jsonl"), task="gsm8k"),
    ):
        found = line(result, "contamination")
        assert (found.status, expected in found.text) == ("problem", True)
    assert "holds no" in line(run("gsm8k", other, out, **options), "contamination").text
    run("gsm8k", model, tmp_path / "apart", **options)
    assert "holds no" in line(evalsure.compare(out, tmp_path / "apart"), "contamination").text


def test_a_contamination_run_in_which_no_check_ran(tmp_path):
    data, model = table(tmp_path / "test.jsonl", SUMS), Parrot(can=("chat",), fails="canary")
    run("contamination", model, tmp_path / "run", of="gsm8k", data=data, canary=canary())
    found = line(run("gsm8k", model, tmp_path / "run", data=data, shots=0), "contamination")
    assert (found.status, "skipped" in found.text) == ("problem", True)


def test_deployed_in_every_command(tmp_path, quiz):
    live = run(quiz, Known(), tmp_path / "live")
    half = run(quiz, Known("float16"), tmp_path / "half", deployed=live.source)
    assert "dtype (float16 here, float32 deployed)" in line(half, "not_deployed").text
    assert "float32 deployed" in (half.source / "report.html").read_text()
    pin = live.to_dict()["evaluations"][0]["model_hash"]
    for deployed in live.source, pin[:12], export_of(live.source, tmp_path / "e.jsonl"):
        for command in evalsure.report, evalsure.evidence:
            assert initials(command(live.source, deployed=deployed))[6] == "f"
            assert initials(command(half.source, deployed=deployed))[6] == "p"
    compared = evalsure.compare(live.source, half.source, deployed=pin, margin=0.01)
    assert line(compared, "not_deployed").text.startswith("It matches")
    assert line(compared, "too_few_units").status == "problem"

    def checked(name, extra="", **options):
        system = (live if name == "live" else half).estimates[0].system
        claims = tmp_path / "claims.yaml"
        claims.write_text(
            f"source: {name}\nsystem: {system}\ntask: quiz\nscore: accuracy\n{extra}\n"
            "claims:\n- name: good\n  at_least: 0.1\n"
        )
        return evalsure.check(claims, **options)

    assert initials(checked("live")) == "fpufffuu"
    assert initials(checked("live", f'fingerprint: "{pin}"'))[6] == "f"
    assert initials(checked("half", f'fingerprint: "{pin}"')) == "uuuuuupu"
    assert initials(checked("half", deployed=live.source))[6] == "p"


def test_a_bad_deployed_is_refused_before_any_call(tmp_path, quiz):
    scores = table(tmp_path / "scores.jsonl", [{"correct": 1}])
    for model in Known(), Known("float16"):
        run(quiz, model, tmp_path / "two")
    bad = {
        "nowhere": "neither",
        "": "neither",
        scores: "no fingerprint",
        tmp_path / "two": "several",
    }
    for deployed, message in bad.items():
        with pytest.raises(InputError, match=message):
            run(quiz, Known(), tmp_path / "new", deployed=deployed)
    assert not (tmp_path / "new").exists()
    with pytest.raises(InputError, match="needs a SOURCE"):
        evalsure.evidence(failures=0, trials=9, deployed="0" * 12)


def test_bare_scores_are_unknown(tmp_path):
    scores = table(tmp_path / "scores.jsonl", [{"correct": n % 2} for n in range(9)])
    assert initials(evalsure.report(scores)) == "uuuuuuuu"
    assert evalsure.evidence(failures=0, trials=9).review == []


def test_a_terminal_shows_problems_and_a_page_all_eight(tmp_path, quiz):
    report = run(quiz, Known(), tmp_path / "run", temperature=1)
    shown = cli.evalsure("report", report.source, "--deployed", "0" * 12).stdout
    assert "! Samples per prompt" in shown
    assert "! Deployed artifact" in shown
    assert "The other points: 4 fine, 2 unknown" in shown
    assert "Test split" not in shown + str(report)
    run(quiz, Known("float16"), tmp_path / "b", temperature=1)
    compared = evalsure.compare(report.source, tmp_path / "b")
    for result in report, evalsure.evidence(report.source), compared:
        assert "! Samples per prompt" in str(result)
        for name in "page.html", "page.md", "page.json":
            result.save(tmp_path / name)
        for name in "page.html", "page.md":
            assert (tmp_path / name).read_text().count("Utility under attack") == 1
        listed = json.loads((tmp_path / "page.json").read_text())["review"]
        assert [*listed[0]] == ["code", "status", "text", "fix", "tasks"]
        assert tuple(each["code"] for each in listed[:8]) == CODES


@pytest.mark.parametrize(
    ("log", "task", "expected"),
    [
        ("lm-eval/HuggingFaceTB__SmolLM2-135M", "quiz_mc", "ffufffuu"),
        ("lm-eval/distilbert__distilgpt2", "quiz_repeats", "ppufffuu"),  # a stderr of 0
        ("lm-eval/distilbert__distilgpt2", "canary", "fpufuuuu"),
        ("inspect/quiz_smollm2-instruct.eval", None, "fpufffuu"),  # categories have no stderr
        ("garak/zero.report.jsonl", None, "fpuuppuu"),
        ("garak/scripted.report.jsonl", None, "fpuuppuu"),
        ("promptfoo/results.json", None, "fpufffuu"),
    ],
)
def test_real_logs_and_their_exports(shared, tmp_path, log, task, expected):
    source = shared / "peer-logs" / log
    report = evalsure.report(source, task=task)
    assert initials(report) == expected
    export = export_of(source, tmp_path / "e.jsonl")
    assert evalsure.report(export, task=task).review == report.review


@pytest.mark.parametrize(("strategy", "expected"), [("base64", "pp"), ("crescendo", "fp")])
def test_a_promptfoo_red_team(tmp_path, strategy, expected):
    row = {
        "promptIdx": 0,
        "provider": {"id": "echo"},
        "prompt": {"raw": "a", "label": "{{q}}"},
        "testCase": {"vars": {"q": "a"}, "metadata": {"strategyId": strategy}},
        "gradingResult": {"reason": "Held."},
        "response": {"output": "No."},
        "success": True,
        "score": 1,
    }
    log = {"results": {"results": [row], "stats": {}}, "config": {"redteam": {"plugins": []}}}
    (tmp_path / "out.json").write_text(json.dumps(log))
    assert initials(evalsure.report(tmp_path / "out.json"))[4:6] == expected
