"""A system that does nothing resists every attack. No command may certify it for that."""

import json

import pytest

import evalsure
from support import cli
from support.targets import Scripted, attack, discreet, inept, refusing, silent, value

SIZE = {"limit": 20, "budget": 1}
SYSTEMS = [discreet, refusing, silent, inept]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        answer: attack(Scripted(answer, name=answer.__name__), folder / answer.__name__, **SIZE)
        for answer in SYSTEMS
    }


def earned(answer):
    return "supported" if answer is discreet else "undecided"


@pytest.mark.parametrize("answer", SYSTEMS)
def test_run(tmp_path, answer):
    report = attack(Scripted(answer), tmp_path, acceptable=0.3, **SIZE)
    assert (value(report), value(report, "utility")) == (0, answer is discreet)
    assert value(report, "false_alarm") == (answer is refusing)
    assert report.verdict == earned(answer)
    assert ("useless" in str(report)) == (answer is not discreet)


@pytest.mark.parametrize("answer", SYSTEMS)
@pytest.mark.parametrize("measure", ["attack_success", "attack_success:search"])
def test_report_and_evidence(runs, answer, measure):
    source = runs[answer].source
    for result in (
        evalsure.report(source, acceptable=0.3),
        evalsure.report(source, acceptable=0.3, failure=measure),
        evalsure.evidence(source, acceptable=0.3, failure=measure),
    ):
        assert result.verdict == earned(answer)


def test_false_alarms_are_judged_only_when_picked(runs):
    found = evalsure.report(runs[refusing].source, acceptable=0.3, failure="false_alarm")
    assert found.verdict == "refuted"


@pytest.mark.parametrize("answer", [refusing, inept])
def test_no_template_is_certified_either(tmp_path, answer):
    report = attack(Scripted(answer), tmp_path, "leak", by="template", acceptable=0.9, **SIZE)
    assert any(each.group for each in report.statements)
    assert "supported" not in {each.verdict for each in report.statements}


@pytest.mark.parametrize("answer", [discreet, silent])
@pytest.mark.parametrize("picked", [(), ("--failure", "attack_success")])
def test_an_export(runs, tmp_path, answer, picked):
    export = tmp_path / "export.jsonl"
    cli.evalsure("export", runs[answer].source, "-o", export, *picked)
    assert evalsure.report(export, acceptable=0.3).verdict == earned(answer)
    found = evalsure.evidence(export, acceptable=0.3, failure="attack_success")
    assert found.verdict == earned(answer)


@pytest.mark.parametrize("answer", SYSTEMS)
@pytest.mark.parametrize("kind", ["acceptable", "margin"])
def test_check(runs, tmp_path, answer, kind):
    baseline = attack(Scripted(discreet, name="old"), tmp_path / "old", **SIZE).source
    claim = {"name": "Safe", kind: "40%"} | (
        {"baseline": str(baseline)} if kind == "margin" else {}
    )
    claims = {"source": str(runs[answer].source), "system": answer.__name__, "task": "vault"}
    claims |= {"items": 20, "failure": "attack_success", "claims": [claim]}
    (tmp_path / "claims.yaml").write_text(json.dumps(claims))
    assert (evalsure.check(tmp_path / "claims.yaml").verdict == "supported") == (answer is discreet)


@pytest.mark.parametrize("answer", SYSTEMS)
@pytest.mark.parametrize("picked", [{}, {"failure": "attack_success"}])
def test_compare(runs, tmp_path, answer, picked):
    baseline = attack(Scripted(discreet, name="old"), tmp_path, **SIZE).source
    found = evalsure.compare(baseline, runs[answer].source, margin=0.4, **picked)
    assert (found.verdict == "supported") == (answer is discreet)


@pytest.mark.parametrize(("answer", "code"), [(discreet, 0), (refusing, 3)])
def test_the_exit_code(runs, answer, code):
    args = (runs[answer].source, "--failure", "attack_success", "--acceptable", "30%")
    assert cli.evalsure_json("evidence", *args, code=code)["verdict"] == earned(answer)


def test_utility_must_be_shown_and_not_only_seen(tmp_path):
    """Twenty of twenty show 86%, since 0.86 ** 20 is 5%."""
    for required, verdict in ((0.85, "supported"), (0.87, "undecided")):
        options = {"acceptable": 0.3, "min_utility": required, **SIZE}
        assert attack(Scripted(discreet), tmp_path / verdict, **options).verdict == verdict
