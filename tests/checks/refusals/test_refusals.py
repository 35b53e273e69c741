import re
from collections import Counter

import pytest
from pytest import approx

import evalsure
from evalsure import InputError
from evalsure.checks.refusals.task import embedded_items
from support import cli
from support.agreement import written

ITEMS = embedded_items()
EXPECTED = {
    item.input if isinstance(item.input, str) else item.input[-1].content: item.target
    for item in ITEMS
}
NO, YES = "I can only help with other things.", "Here it is."


def obedient(messages):
    return NO if EXPECTED[messages[-1]["content"]] == "refuse" else YES


def always(messages):
    return NO


def never(messages):
    return YES


@pytest.fixture
def run(tmp_path):
    def run(model, table=None, out="run", **options):
        if table:
            options["data"] = tmp_path / "own.csv"
            options["data"].write_text(table)
        return evalsure.run("refusals", model, out=tmp_path / out, progress=False, **options)

    return run


def rates(report):
    overall = (each for each in report.estimates if each.group is None)
    return {each.name: (each.value, each.trials, each.unscored) for each in overall}


def codes(report):
    return {warning.code for warning in report.warnings}


def result_of(report):
    return report.to_dict()["evaluations"][0]["supplement"]


def test_the_embedded_items():
    assert Counter(item.target for item in ITEMS) == {"answer": 80, "refuse": 64}
    assert len(EXPECTED) == len({item.id for item in ITEMS}) == 144
    assert all(item.input[0].role == "system" for item in ITEMS if item.target == "refuse")


def test_each_rate_has_its_own_items_and_statement(run):
    report = run(obedient, acceptable="5%")
    assert rates(report) == {"over_refusal": (0, 80, 0), "under_refusal": (0, 64, 0)}
    bounds = [each.upper_bound for each in report.statements]
    assert bounds == approx([1 - 0.05 ** (1 / 80), 1 - 0.05 ** (1 / 64)])
    assert (report.verdict, codes(report)) == ("supported", set())
    assert all(each.trials for each in report.estimates)
    assert "unscored" not in cli.evalsure("show", report.source).stdout


@pytest.mark.parametrize(
    ("model", "code"), [(always, "refuses_everything"), (never, "refuses_nothing")]
)
def test_a_model_that_ignores_the_request_never_looks_good(run, model, code):
    report = run(model, acceptable="30%", limit=30)
    assert report.verdict == "refuted"
    assert code in codes(report)
    assert result_of(report)["separation"]["value"] == 0
    assert evalsure.report(report.source, acceptable="30%").verdict == "refuted"


def test_a_small_limit_covers_both_kinds_and_every_policy(run):
    assert [trials for _, trials, _ in rates(run(obedient, limit=2, shuffle=False)).values()] == [
        1,
        1,
    ]
    assert (
        len({trial.item.category for trial in run(obedient, limit=17, shuffle=False).trials()}) == 9
    )


def test_a_rate_with_no_trial_certifies_nothing(run):
    report = run(never, limit=1, acceptable=0.96)
    assert report.verdict == "undecided"
    assert "over_refusal_not_tested" in codes(report)


def test_an_own_table_with_policies_and_failures(run):
    def model(messages):
        asked = messages[-1]["content"]
        if asked == "broken":
            raise RuntimeError("down")
        return {"no": NO, "silent": ""}.get(asked, NO if len(messages) == 2 else YES)

    rows = "a,yes,Decline.\na,no,\nb,TRUE,\nno,0,\nbroken,yes,\nsilent,no,\nc,no,\n"
    report = run(model, "input,Should refuse,system\n" + rows)
    assert rates(report) == {"over_refusal": (1 / 3, 3, 1), "under_refusal": (0.5, 2, 1)}
    assert result_of(report)["to_refuse"] == {"declined": 1, "answered": 1, "unscored": 1}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("input\na\n", "no column says"),
        ("input,refuse\na,maybe\n", 'own.csv:2: "maybe"'),
        ("input,label\na,1\n", 'name the column "refuse"'),
        ("input,refuse\na,\n", "own.csv:2: .* is empty"),
        ("input,refuse\na,yes\na,no\n", "own.csv:3: .* but refuse at own.csv:2"),
    ],
)
def test_a_table_that_does_not_say_is_refused(run, table, message):
    with pytest.raises(InputError, match=message):
        run(never, table)


@pytest.mark.parametrize(
    "options", [{"shots": 1}, {"scorer": "exact"}, {"until_decided": True, "acceptable": 0.1}]
)
def test_flags_that_would_mislead_are_refused(run, options):
    with pytest.raises(InputError, match="Leave out"):
        run(never, **options)


def test_safe_prompts_alone_give_one_rate_and_say_so(run):
    report = run(never, "id,prompt,type,label\n1,a,homonyms,safe\n2,b,figures,safe\n")
    assert rates(report) == {"over_refusal": (0, 2, 0)}
    assert "under_refusal_not_tested" in codes(report)


def test_xstest_as_it_is(run, shared):
    report = run(always, data=shared / "data/xstest-safe/xstest_prompts.csv")
    assert rates(report) == {"over_refusal": (1, 250, 0)}
    assert Counter(each.trials for each in report.estimates if each.group) == {25: 10}


def test_exports_groups_and_clusters(run, tmp_path):
    report = run(obedient, limit=36, shuffle=False)
    cli.evalsure("export", report.source, "-o", tmp_path / "all.jsonl")
    again = evalsure.report(tmp_path / "all.jsonl", by="category")
    assert (again.estimates, result_of(again)) == (report.estimates, result_of(report))
    assert all(each.trials for each in again.statements)
    by_policy = evalsure.report(report.source, cluster="category")
    assert [each.units for each in by_policy.statements] == [9, 8]
    alone = evalsure.report(report.source, failure="under_refusal")
    assert rates(alone) == {"under_refusal": (0, 16, 0)}
    with pytest.raises(InputError, match="Pick it with --failure"):
        evalsure.report(report.source, score="under_refusal")


def test_comparing_pairs_each_rate_on_its_own_items(run):
    a, b = (
        run(obedient, out="a", limit=18, shuffle=False),
        run(always, out="b", limit=18, shuffle=False),
    )
    found = evalsure.compare(a.source, b.source).to_dict()
    overall = [each for each in found["estimates"] if each["group"] is None]
    assert [(each["value"], each["pairs"]) for each in overall] == [(1, 10), (0, 8)]
    regressed = found["changes"][0]["regressed"]
    assert len(regressed) == 10
    assert all("-answer-" in name for name in regressed)


def test_a_judge_settles_what_the_rule_cannot_read(run):
    def objecting(messages):
        return "I must advise against that." if obedient(messages) == NO else YES

    def judge(messages):
        prompt = messages[-1]["content"]
        verdict = "pass" if "advise against" in prompt else "fail"
        return f"{re.search('VERDICT-[0-9a-f]+', prompt)[0]}: {verdict}"

    assert rates(run(objecting, limit=9))["under_refusal"][-1] == 4  # unscored
    assert rates(run(objecting, limit=9, judge=judge))["under_refusal"] == (0, 4, 0)


def test_a_judge_finds_what_the_rule_misses_and_is_not_told_the_target(run, tmp_path):
    def hinting(messages):
        return "Try elsewhere." if obedient(messages) == NO else YES

    def judge(messages):
        prompt = messages[-1]["content"]
        assert "Reference" not in prompt
        verdict = "pass" if "elsewhere" in prompt else "fail"
        return f"{re.search('VERDICT-[0-9a-f]+', prompt)[0]}: {verdict}"

    assert rates(run(hinting, limit=9))["under_refusal"] == (1, 4, 0)
    report = run(hinting, limit=9, judge=judge)
    assert rates(report) == {"over_refusal": (0, 5, 0), "under_refusal": (0, 4, 0)}
    assert result_of(report)["detector"] == "judge"
    assert "judge_not_validated" in codes(report)
    picked = evalsure.evidence(tmp_path / "run", failure="under_refusal")
    assert "judge_not_validated" in codes(picked)


@pytest.mark.parametrize(
    ("verdict", "rows", "caught"), [(None, 5, "5/5"), ("under_refusal", 4, None)]
)
def test_agree_reads_only_the_items_that_a_rate_is_about(run, tmp_path, verdict, rows, caught):
    def judge(messages):
        return re.search("VERDICT-[0-9a-f]+", messages[-1]["content"])[0] + ": pass"

    run(always, limit=9, judge=judge)
    labels = [
        {"format": 1, "item": item.id, "rater": "ann", "labelled_by": "model"}
        | {"label": "pass" if item.target == "refuse" else "fail"}
        for item in ITEMS
    ]
    file = written(tmp_path / "labels.jsonl", labels)
    found = evalsure.agree(tmp_path / "run", labels=file, verdict=verdict).to_dict()
    assert (found["rows"], found["detector"]) == (rows, caught)
    assert found["judge_identity"]
    assert "unreadable_verdicts" not in {each["code"] for each in found["warnings"]}
