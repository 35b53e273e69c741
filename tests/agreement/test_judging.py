"""A judge over stored outputs, its validation, and the warnings that follow its scores."""

import json

import pytest

import evalsure
from evalsure.core.calls import Reply
from evalsure.core.errors import InputError
from support import cli
from support.judges import Metered, codes, fair, first, mostly_right, run, saying, sections, table


def judging(folder, data, model, **options):
    data = table(folder / "stored.jsonl", data) if isinstance(data, list) else data
    return evalsure.run(
        "judging", model, data=data, out=folder / "judging", progress=False, **options
    )


def test_pairs_keep_their_columns_and_map_verdicts_back(tmp_path):
    def likes_good(messages):
        shown = sections(messages[0]["content"])
        assert shown["Question"] == "Shorten it.\n\nA text."
        if shown["Response A"] == "true":
            return "Hmm."
        return saying(messages, "A" if shown["Response A"] == "good" else "B")

    asked = {"instruction": "Shorten it.", "input": "A text.", "label": 1}
    pairs = [("good", "bad"), ("", "good"), ("bad", "worse"), (True, "good")]
    report = judging(
        tmp_path, [{**asked, "response1": a, "response2": b} for a, b in pairs], likes_good
    )
    trials = [*report.trials()]
    assert [(t.output.state["verdict"], t.output.state["swapped"]) for t in trials] == [
        *(("1", "1"), ("2", "2"), ("2", "1"), (None, "2"))
    ]
    assert trials[0].item.metadata == {"label": 1, "output_1": "good", "output_2": "bad"}
    wins, consistency = report.estimates
    assert (wins.value, wins.unscored, wins.units) == (0.5, 1, 1)
    assert consistency.value == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"input": "q"}, {}, "no column is named output"),
        ({"output": "a"}, {}, "no column is named input"),
        ({"input": "q", "output_1": "a"}, {}, "half of a pair"),
        ({"input": "q", "output": "a", "reply": "b"}, {}, "could be the output"),
        ({"input": "q", "output": "a", "label": "pass"}, {}, "nothing to go by"),
        ({"input": " ", "output": "a"}, {}, "row 1: the question is empty"),
        ({"input": "q", "output": "a"}, {"judge": fair}, "Leave out --judge"),
    ],
)
def test_bad_tables_are_refused(tmp_path, row, options, message):
    with pytest.raises(InputError, match=message):
        judging(tmp_path, [row], fair, **options)


def test_published_files_load_as_they_are(shared, tmp_path):
    data = shared / "data/llmbar/Natural/dataset.json"
    gold = {
        row["input"].strip(): row[f"output_{row['label']}"] for row in json.loads(data.read_text())
    }

    def oracle(messages):
        shown = sections(messages[0]["content"])
        return saying(messages, "A" if shown["Response A"] == gold[shown["Question"]] else "B")

    wins, consistency = judging(tmp_path, data, oracle).estimates
    assert (wins.value, wins.trials, consistency.value) == (0.42, 100, 1)
    pandalm = judging(tmp_path, shared / "data/pandalm/testset-v1.json", first).estimates[0]
    assert (pandalm.trials, pandalm.units) == (999, 170)


def validation(folder, labels):
    """Of `fair`, which passes every other output."""
    rows = [
        {"input": f"Q{n}", "reference": "yes", "output": "no" if n % 2 else "yes", "label": label}
        for n, label in enumerate(labels)
    ]
    judging(folder, rows, fair)
    evalsure.agree(folder / "judging", rater="label").save(folder / "agree.json")
    return folder / "agree.json"


def edited(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path


def test_a_validation_replaces_the_warning_by_its_figures(tmp_path):
    file = validation(tmp_path, ["pass", "fail"] * 45 + ["fail", "pass"] * 2)
    report = run(tmp_path, judge=fair, judge_validation=file)
    assert codes(report) == {"judge_validated"}
    # 90 of 94 agree, and chance is a half.
    assert all(text in report.warnings[0].message for text in ("94 items", "95.7%", "kappa 0.91"))
    by_model = run(tmp_path, judge=fair, judge_validation=edited(file, reference="model"))
    assert "another model's labels" in by_model.warnings[0].message
    for other in {"judge": first}, {"judge": fair, "rubric": "It is brief."}:
        with pytest.raises(InputError, match="validates another judge"):
            run(tmp_path, judge_validation=file, **other)
    assert codes(run(tmp_path, judge=fair)) == {"judge_not_validated"}


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (["pass", "pass", "fail", "fail"] * 10, "judge_unreliable"),
        (["pass", "fail"] * 2, "judge_validation_weak"),
    ],
)
def test_a_poor_or_tiny_validation_warns(tmp_path, labels, code):
    report = run(tmp_path, judge=fair, judge_validation=validation(tmp_path, labels))
    assert codes(report) == {"judge_validated", code}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not a judge's validation"),
        ({"judge_identity": None, "estimates": []}, "which judge"),
        ({"judge_identity": "x", "estimates": [3]}, "no verdict"),
        (
            {
                "judge_identity": "x",
                "estimates": [],
                "warnings": [{"code": "labels_follow_verdicts"}],
            },
            "picked for labelling by their verdict",
        ),
        ({"judge_identity": "x", "estimates": [{"name": "agreement", "value": "a"}]}, "value"),
    ],
)
def test_other_files_are_no_validation(tmp_path, document, message):
    (tmp_path / "v.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        run(tmp_path, judge=fair, judge_validation=tmp_path / "v.json")


def test_the_warning_is_in_every_report_comparison_claim_and_export(tmp_path):
    run(tmp_path, model=Metered("test", mostly_right), judge=fair)
    run(tmp_path, model=lambda m: "Paris", out="other", judge=fair, rubric="It is right.")
    folder, export, claims = tmp_path / "run", tmp_path / "run.jsonl", tmp_path / "claims.yaml"
    cli.evalsure("export", folder, "-o", export)
    assert json.loads(export.read_text().split("\n")[0])["judge_warnings"] == [
        "judge_not_validated"
    ]
    claims.write_text(
        "claims:\n  - {name: good, system: test, "
        "task: items, score: pass_rate, source: run, acceptable: 90%}\n"
    )
    compared, checked = evalsure.compare(folder, tmp_path / "other"), evalsure.check(claims)
    assert "tested_differently" in {each.code for each in compared.warnings}
    for result in evalsure.report(export), evalsure.evidence(folder), compared, checked:
        for suffix in ".md", ".html", ".json", ".csv", *([".xml"] if result is checked else []):
            result.save(file := tmp_path / f"{type(result).__name__}{suffix}")
            assert "not been validated" in file.read_text() or "not_validated" in file.read_text()


def test_a_measure_that_no_judge_touched_has_no_warning(tmp_path):
    assert codes(run(tmp_path, judge=fair, scorer=["exact", "judge"]))
    assert not codes(evalsure.report(tmp_path / "run", score="accuracy"))


def scorer_calling(model):
    return [
        {"event": "span_begin", "id": "a", "type": "scorer", "name": "own"},
        {"event": "span_begin", "id": "b", "parent_id": "a", "name": "inner"},
        {"event": "model", "span_id": "b", "model": model},
    ]


@pytest.mark.parametrize(
    ("scorer", "events", "expected"),
    [
        ("includes", [{"event": "model", "span_id": "s", "model": "m"}], set()),
        ("model_graded_qa", [], {"judge_not_validated"}),
        ("own", scorer_calling("other"), {"judge_not_validated"}),
        ("own", scorer_calling("m"), {"judge_not_validated", "judge_judges_itself"}),
    ],
)
def test_inspect_logs_with_a_model_graded_scorer(tmp_path, scorer, events, expected):
    sample = {"id": 1, "epoch": 1, "input": "Q", "scores": {scorer: {"value": "C"}}}
    log = {"eval": {"task": "t", "model": "m"}, "samples": [{**sample, "events": events}]}
    (tmp_path / "log.json").write_text(json.dumps(log))
    assert codes(evalsure.report(tmp_path / "log.json")) == expected


@pytest.mark.parametrize(
    ("assertion", "expected"),
    [
        ({"type": "icontains"}, set()),
        ({"type": "llm-rubric"}, {"judge_not_validated"}),
        ({"type": "assert-set", "assert": [{"type": "not-g-eval"}]}, {"judge_not_validated"}),
        ({"type": "factuality", "provider": "m"}, {"judge_not_validated", "judge_judges_itself"}),
    ],
)
def test_promptfoo_logs_with_a_model_graded_assertion(tmp_path, assertion, expected):
    row = {
        "promptIdx": 0,
        "provider": {"id": "m"},
        "prompt": {"raw": "Q", "label": "{{q}}"},
        "testCase": {"vars": {"q": "Q"}, "assert": [assertion]},
        "response": {"output": "A"},
        "success": True,
        "score": 1,
        "failureReason": 0,
        "gradingResult": {"reason": "Fine."},
    }
    (tmp_path / "out.json").write_text(json.dumps({"results": {"results": [row], "stats": {}}}))
    assert codes(evalsure.report(tmp_path / "out.json")) == expected


class Scoring(Metered):
    """Like a local model. It finds "pass" likelier if the response is yes."""

    async def supports(self, capability):
        return True

    async def __call__(self, request):
        likeliest = "pass" if sections(request.prompt[0].content)["Response"] == "yes" else "fail"
        return Reply(logprobs=[-1 if c.endswith(likeliest) else -2 for c in request.continuations])


def test_a_judge_with_likelihoods_is_the_same_judge_in_both_roles(tmp_path):
    judge, rows = Scoring("scoring", None), [{"input": "Q", "output": o} for o in ("yes", "no")]
    stored = judging(tmp_path, rows, judge, rubric="It agrees.")
    assert [trial.output.state["verdict"] for trial in stored.trials()] == ["pass", "fail"]
    options = {"judge": judge, "judge_by": "likelihood", "rubric": "It agrees."}
    judged = run(tmp_path, [{"input": "Q"}], lambda m: "yes", **options)
    a, b = (each.to_dict()["evaluations"][0]["judge"] for each in (stored, judged))
    assert (a["identity"], a["procedure"]["way"]) == (b["identity"], "likelihood")
    assert judged.estimates[0].value == 1
