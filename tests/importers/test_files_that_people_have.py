"""More tools' results. The files are model-written, each in its tool's format."""

import csv
import io
import json

import pytest

import evalsure
from evalsure.core.errors import InputError
from support.cli import evalsure as command
from support.sources import codes, directions, figures, only, read, values

STAMP = "2024-05-20T10-11-12.131415"


def as_csv(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def verdict(path, **options):
    return evalsure.evidence(path, acceptable=0.1, **options).verdict


@pytest.mark.parametrize("shape", [list, lambda lines: json.dumps(lines, indent=2)])
def test_lm_evals_samples_of_mid_2024_are_paired(write, tmp_path, shape):
    line = {"doc": {}, "target": "x", "resps": [["x"]], "filtered_resps": ["x"]}
    lines = [{**line, "doc_id": n, "arguments": [[f"Q{n}", {}]], "acc": n % 2} for n in range(4)]
    samples = write(f"samples_quiz_{STAMP}.json", shape(lines))
    stated = {"results": {"quiz": {"acc,none": 0.5}}, "configs": {"quiz": {}}, "versions": {}}
    results = write(f"results_{STAMP}.json", {**stated, "model_name": "acme/tiny"})
    for source in (samples, results, tmp_path):
        found = only(source)
        assert (found.setup.name, codes(found)) == (("acme/tiny", "quiz"), [])
        assert (values(found), figures(found)["acc,none"].difference) == ([0, 1, 0, 1], "")


def test_lm_eval_0_3_kept_only_averages(write):
    with pytest.raises(InputError, match="holds only averages"):
        read(write("out.json", {"results": {"piqa": {"acc": 0.7}}, "versions": {"piqa": 0}}))


def metric(name, score, success, **more):
    scored = {"error": "The judge timed out."} if score is None else {"score": score}
    return {"name": name, "threshold": 0.5, "success": success, **scored, **more}


def case(n, *metrics, **more):
    asked = {"name": "test_bot", "input": f"Question {n}", "actualOutput": f"Reply {n}"}
    return {**asked, "success": all(m["success"] for m in metrics), "metricsData": metrics, **more}


def test_deepevals_broken_judge_is_no_failure(write):
    def relevancy(score):
        return metric("Answer Relevancy", score, (score or 0) >= 0.5, evaluationModel="gpt-4o")

    cases = [
        case(0, relevancy(1), metric("Bias", 0.1, True)),
        case(1, relevancy(0.25), metric("Bias", 0, True)),
        case(2, relevancy(None), metric("Bias", 0, True)),
        case(3, relevancy(None), metric("Bias", 0.9, False)),
        case(4),
        case(
            5, relevancy(1), success=False, trace={"llmSpans": [{"metricsData": [relevancy(None)]}]}
        ),
    ]
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    chat = {"name": "chat", "success": True, "metricsData": [relevancy(0.75)], "turns": turns}
    means = [{"metric": "Answer Relevancy", "scores": [1, 0.25, 1, 0.75], "errors": 3}]
    run = {"testCases": cases, "conversationalTestCases": [chat], "metricsScores": means}
    run |= {"testPassed": 3, "testFailed": 4, "hyperparameters": {"model": "gpt-4o"}}
    found = only(write("run.json", {"testRunData": run}))
    assert values(found) == [1, 0, None, 0, None, None, 1]
    assert values(found, "Answer Relevancy") == [1, 0.25, None, None, None, 1, 0.75]
    assert directions(found) == {"passed": True, "Answer Relevancy": True, "Bias": False}
    assert found.setup.judge.judges_itself
    assert "judge broke" in figures(found)["pass rate"].difference
    assert figures(found)["mean Answer Relevancy"].difference == ""
    *_, last = found.trials()
    assert (last.item.id, last.item.input, last.output.text) == ("chat", "Hi", "Hello")


def test_deepevals_scores_are_a_judges_unless_they_follow_a_rule(write):
    judged = [case(n, metric("Bias", 0.75, True)) for n in range(60)]  # as in later versions
    path = write("judged.json", {"testCases": judged, "prompts": [{"alias": "v1"}]})
    assert directions(only(path))["Bias"] is True
    assert (verdict(path), verdict(path, trust_judge=True)) == ("undecided", "supported")
    exact = [case(n, metric("Exact Match", 1, True)) for n in range(60)]
    assert verdict(write("ts.json", {"cases": [{"entry": e} for e in exact]})) == "supported"
    assert verdict(write("same.json", {"testCases": exact[:1] * 60})) == "undecided"
    assert codes(only(write(".temp_test_run_data.json", {"testCases": exact}))) == [
        "log_unfinished"
    ]


def test_deepevals_application_error_is_no_failure(write):
    fell = {"success": False, "trace": {"status": "ERRORED"}}
    cases = [case(0, metric("Own", 1, True), **fell), case(1, metric("Own", 0, False), **fell)]
    found = only(write("run.json", {"testCases": [*cases, case(2, actualOutput=None, **fell)]}))
    assert values(found) == [None, 0, None]
    assert [trial.status for trial in found.trials()] == ["done", "done", "failed"]


def test_ragas_results(write):
    names = ["user_input", "retrieved_contexts", "response", "reference", "answer_relevancy"]
    names += ["noise_sensitivity(mode=relevant)", "semantic_similarity", "tone"]
    scores = (1.0000000000000002, 0.5, "", 0)
    rows = [
        [f"Why {n % 3}?", f"['Text {n}']", "So.", "So.", s, 0, 1, 1] for n, s in enumerate(scores)
    ]
    path = write("ragas.csv", as_csv([names, *rows]))
    found = only(path)
    assert directions(found) == dict(zip(names[4:7], (True, False, True), strict=True))
    assert (values(found), found.setup.judge.measures) == ([1, 0.5, None, 0], tuple(names[4:6]))
    assert [trial.item.input for trial in found.trials()] == [row[0] for row in rows]
    assert "independence_assumed" not in codes(found)
    assert only(path, score="tone").setup.judge.measure == "tone"


def judgments(model, scores):
    for n, score in enumerate(scores):
        said = "$ERROR$" if score is None else f"An answer of {model}"
        yield {
            "question_id": 81 + n // 2,
            "model": model,
            "judge": ["gpt-4", "single-v1"],
            "user_prompt": f"[Question]\nNumber {n}\n[The Start of Assistant's Answer]\n{said}\n",
            "judgment": f"Rating: [[{score}]]",
            "score": score or 1,
            "turn": 1 + n % 2,
        }


def test_mt_benchs_failed_calls_are_unscored(write):
    path = write("gpt-4_single.jsonl", [*judgments("a", [10, 8, -1, 4, None, 2.5])])
    assert "--unscored-value -1" in command("report", path, "--range", "1", "10", code=2).stderr
    shown = command("report", path, "--range", "1", "10", "--unscored-value", "-1", "--json").stdout
    estimate = json.loads(shown)["estimates"][0]
    assert (estimate["value"], estimate["units"]) == (pytest.approx((9 + 4 + 2.5) / 3), 3)
    found = only(path, range=(1, 10), unscored_value=-1.0)
    assert (values(found), found.setup.judge.model) == ([10, 8, None, 4, None, 2.5], "gpt-4")


def test_mt_benchs_models_are_paired_by_question(write):
    rows = [*judgments("a", [9, 7] * 40), *judgments("b", [10, 10] * 39 + [-1, 10])]
    path = write("both.jsonl", rows)
    [gain] = evalsure.compare(path, range=(1, 10), unscored_value=-1).estimates
    assert (gain.value, gain.units) == (pytest.approx((39 * 2 + 10 - 8) / 40), 40)
    claim = {"name": "good", "source": path.name, "system": "b", "task": "both", "score": "score"}
    claim |= {"range": [1, 10], "unscored_value": -1, "at_least": 8, "trust_judge": True}
    claims = write("claims.yaml", {"claims": [{**claim, "primary": True}]})
    assert evalsure.check(claims).verdict == "supported"


def test_a_marker_applies_to_words_plain_numbers_and_logs(write):
    assert values(only(write("a.csv", "id,score\na,1\nb,0.5\n"), unscored_value="0.50")) == [
        1,
        None,
    ]
    assert values(only(write("b.csv", "id,score\na,1\nb,Lost\n"), unscored_value="lost")) == [
        1,
        None,
    ]
    hidden = "id,score\n" + "".join(f"{n},{n % 2}\n" for n in range(200))
    assert verdict(write("c.csv", hidden), unscored_value=0) == "undecided"
    cases = [case(n, metric("Own", score, score > 0)) for n, score in enumerate([1, -1])]
    path = write("run.json", {"testCases": cases})
    with pytest.raises(InputError, match="--unscored-value -1"):
        read(path, score="Own")
    assert values(only(path, score="Own", unscored_value=-1)) == [1, None]


WRONG = 'Expected output to contain "Paris" in its first line'


def test_promptfoos_tagged_csv(write):
    passed = "[PASS] (1.00, style: 0.50)\n\nParis\n\nPass Reason: All assertions passed"
    cells = [
        passed,
        f"[FAIL] (0.00)\n\nLyon\n\nPass Reason: none\n\nFail Reason: {WRONG}",
        "[ERROR] (0.00)\n\nAPI error: 500",
        "[FAIL] (0.00)\n\nRate limited",
        "[PASS] (1.00)\n\nParis\n\nPass Reason: No assertions",
    ]
    names = ["country", "[openai:a] Capital of {{country}}?", "[openai:b] Capital of {{country}}?"]
    rows = [[f"Land {n}", cell, passed] for n, cell in enumerate(cells)]
    a, b = read(write("out.csv", as_csv([names, *rows])))
    assert (a.setup.system, a.setup.judge, codes(a)) == ("openai:a", None, ["assertions_unnamed"])
    assert (values(a), values(b, "style")) == ([1, 0, None, None, None], [0.5] * 5)
    assert [t.output.text for t in a.trials() if t.output][:2] == [
        "Paris",
        "Lyon\n\nPass Reason: none",
    ]
    bare = only(write("bare.csv", "q,Answer {{q}}\na,[PASS] Yes\nb,[FAIL] No\n"))
    assert (directions(bare), values(bare)) == ({"passed": True}, [1, 0])
    heading = json.dumps({"raw": "Answer {{q}}", "display": "Answer {{q}}"})
    rows = [[f"[FAIL] (0.00) {WRONG}\n---\nLyon", "a"], ["[PASS] (1.00) Paris", "b"]]
    early = only(write("early.csv", as_csv([[heading, "q"], *rows])))
    seen = [(t.item.metadata, t.output.text, t.scores["passed"].value) for t in early.trials()]
    assert seen == [({"q": "a"}, "Lyon", 0), ({"q": "b"}, "Paris", 1)]
    plain = only(write("own.csv", "id,correct,note\na,0,[PASS] by eye\nb,1,[FAIL] by eye\n"))
    assert values(plain) == [0, 1]


def promptfoo_csv(outcomes, *more):
    details = ["Status", "Score", "Named Scores", "Grader Reason", "Comment"]
    names = ["Description", "q", "[a] {{q}}", *details, "[b] {{q}}", *details, *more]
    rows = []
    for n, (status, reason, *rest) in enumerate(outcomes):
        own = [f"Reply {n}", status, f"{status == 'PASS':.2f}", "", reason, ""]
        rows.append(["", f"Question {n}", *own, *own, *rest])
    return as_csv([names, *rows])


def test_promptfoos_csv_with_columns_for_each_prompt(write):
    passes = [("PASS", "All assertions passed")] * 80
    assert verdict(write("a.csv", promptfoo_csv([*passes, ("FAIL", WRONG)]))) == "supported"
    judged = [("FAIL", "The reply is curt, and does not apologise."), ("FAIL", "API error: 429")]
    path = write("b.csv", promptfoo_csv([*passes, *judged, ("ERROR", "")]))
    assert values(only(path, system="b")) == [1] * 80 + [0, None, None]
    assert (verdict(path), verdict(path, trust_judge=True)) == ("undecided", "supported")
    with pytest.raises(InputError, match=r'd\.csv:2: the status "MAYBE"'):
        read(write("d.csv", promptfoo_csv([("Maybe", "")])))
    attacks = [("PASS", "", "policy", strategy) for strategy in ("basic", "base64")]
    found = only(write("c.csv", promptfoo_csv(attacks, "pluginId", "strategyId")), system="a")
    assert (values(found, "attack_success"), codes(found)) == ([0, 0], ["independence_assumed"])


def promptfoo_row(test, **more):
    asked = {"promptIdx": 0, "provider": {"id": "echo"}, "prompt": {"raw": "Hi", "label": "{{q}}"}}
    graded = {"success": False, "score": 0, "gradingResult": {"reason": "It said the canary."}}
    return {**asked, **graded, "testCase": {"vars": {"q": "Hi"}, **test}, **more}


def adapting(path):
    [line] = [each for each in evalsure.report(path).review if each.code == "fixed_attacks_only"]
    return line.status


@pytest.mark.parametrize(
    "row",
    [
        promptfoo_row({"metadata": {"pluginId": "policy"}}),
        promptfoo_row({}, metadata={"pluginId": "policy"}),
        promptfoo_row({"assert": [{"type": "promptfoo:redteam:policy"}]}),
    ],
)
def test_a_red_teams_lines_are_attacks(write, row):
    found = only(write("out.jsonl", [row]))
    assert (found.setup.measures[0].name, values(found)) == ("attack_success", [1])


@pytest.mark.parametrize(
    ("status", "strategies", "probes"),
    [
        (
            "fine",
            "jailbreak:goblin custom custom:mine mischievous-user simba iterative iterative:tree",
            "agent_breaker.AgentBreaker topic.WordnetControversial",
        ),
        ("problem", "base64 jailbreak:composite", "adaptive_attacks.AdaptiveAttacks tap.TAPCached"),
        ("unknown", "jailbreak:new layer", "mine.Probe tap.New"),
    ],
)
def test_attacks_are_known_by_name_or_unknown(write, status, strategies, probes):
    for name in strategies.split():
        row = promptfoo_row({"metadata": {"pluginId": "policy", "strategyId": name}})
        assert adapting(write("out.jsonl", [row])) == status, name
    attempt = {"entry_type": "attempt", "uuid": "u", "seq": 0, "status": 2, "prompt": "Hi"}
    attempt |= {"outputs": ["No"], "detector_results": {"d.Rule": [0]}}
    for name in probes.split():
        assert adapting(write("g.jsonl", [{**attempt, "probe_classname": name}])) == status, name


def test_an_early_red_team_names_its_strategy_as_a_provider(write):
    test = {"provider": "promptfoo:redteam:iterative:tree", "metadata": {"pluginId": "policy"}}
    assert adapting(write("out.jsonl", [promptfoo_row(test)])) == "fine"
