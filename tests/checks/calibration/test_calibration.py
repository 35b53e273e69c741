import json
import math
import re
import runpy
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, strategies as st
from pytest import approx

import evalsure
from evalsure import InputError, Item, Reply, Task
from evalsure.checks.calibration.analysis import calibration_error
from evalsure.checks.calibration.task import read_confidence
from evalsure.core.calls import Likelihood, as_text
from evalsure.core.errors import CallFailed
from evalsure.core.model import model_fingerprint
from support import cli

BENCHMARK = runpy.run_path(Path(__file__).parents[3] / "benchmarks/calibration.py")


class Scripted:
    """Gives `respond` the question's number and the request."""

    name, concurrency, changes_unseen = "scripted", 1, False

    def __init__(self, respond, *abilities):
        self.respond, self.abilities, self.requests = respond, abilities or ("chat",), []

    async def open(self):
        return model_fingerprint("test", "scripted")

    async def supports(self, capability):
        return capability in self.abilities

    async def __call__(self, request):
        self.requests.append(request)
        number = re.search(r"Q(\d+)", as_text(request.prompt))
        reply = self.respond(number and int(number[1]), request)
        return Reply(text=reply) if isinstance(reply, str) else reply

    def observed(self):
        return {}

    async def close(self):
        pass


def stating(answer, confidence, *abilities):
    def respond(number, request):
        return (confidence if "How likely" in as_text(request.prompt) else answer)(number)

    return Scripted(respond, *abilities)


def questions(count, **fields):
    items = [Item(id=n, input=f"Q{n}", **{"target": "7", **fields}) for n in range(count)]
    return Task(name="quiz", items=items)


@pytest.fixture
def run(tmp_path):
    def run(model, of=None, **options):
        out = tmp_path / "run"
        return evalsure.run("calibration", model, of=of, out=out, progress=False, **options)

    return run


def overall(report):
    return {each.name: each for each in report.estimates if each.group is None}


def result_of(report):
    return report.to_dict()["evaluations"][0]["supplement"]


def test_figures_from_choice_probabilities(run):
    """By hand: right at 0.75, right at 0.75, wrong at 0.75, wrong at 0.55."""
    chances = [(0.3, 0.1), (0.03, 0.01), (0.2, 0.6), (0.45, 0.55)]
    model = Scripted(lambda n, _: Reply(logprobs=map(math.log, chances[n])), "likelihood")
    report = run(model, questions(4, choices=("x", "y"), target="A"))
    values = {name: each.value for name, each in overall(report).items()}
    brier = (2 * 0.25**2 + 0.75**2 + 0.55**2) / 4
    assert values == approx(
        {"accuracy": 0.5, "confidence": 0.7, "overconfidence": 0.2, "brier": brier}
    )
    found = result_of(report)
    assert found["source"] == "choices"
    assert found["error"]["value"] == approx((0.25 + 0.55) / 4)
    assert [(each["start"], each["trials"]) for each in found["bins"]] == [(0.5, 1), (0.7, 3)]
    assert found["bins"][0]["high"] == approx(0.975)  # Clopper-Pearson, 0 of 1
    assert report.estimates[0].task == "calibration of quiz"
    assert not report.statements  # the Brier score is no failure rate


def test_a_calibrated_model_is_not_flagged(run):
    sure = [Random(n).choice((20, 50, 70, 90)) for n in range(200)]
    model = stating(
        lambda n: "7" if 100 * Random(f"luck {n}").random() < sure[n] else "8",
        lambda n: f"Confidence: {sure[n]}%",
    )
    report = run(model, questions(200))
    error = result_of(report)["error"]
    assert (report.flags, error["low"]) == ([], 0)
    assert error["value"] > 0


def test_errors_that_cancel_overall_are_flagged_by_bin(run):
    model = stating(lambda n: "7" if n % 4 < 2 else "8", lambda n: "95%" if n % 2 else "5%")
    report = run(model, questions(80))
    assert overall(report)["overconfidence"].value == approx(0)
    assert {(flag.kind, flag.group) for flag in report.flags} == {
        ("overconfident", "90% to 100%"),
        ("underconfident", "0% to 10%"),
    }
    error = result_of(report)["error"]
    assert 0 < error["low"] < error["value"] == approx(0.45)


def test_repeats_are_no_evidence(run):
    report = run(stating(lambda n: "8", lambda n: "60%"), questions(2), samples=30)
    assert (report.flags, result_of(report)["error"]["low"]) == ([], 0)
    assert result_of(report)["bins"][0]["units"] == 2


def test_the_stated_figure_is_never_graded(run):
    report = run(stating(lambda n: "12", lambda n: "Confidence: 90%"), questions(3, target="90"))
    assert (overall(report)["accuracy"].value, overall(report)["confidence"].value) == (0, 0.9)


def test_a_missing_confidence_is_counted_and_never_guessed(run):
    def confidence(n):
        if n == 3:
            raise CallFailed("timeout", "No reply.")
        return ["80%", "Quite sure.", Reply(text="Confidence: 95", stop_reason="length")][n]

    report = run(stating(lambda n: "7", confidence), questions(4))
    found = overall(report)
    assert (found["confidence"].value, found["confidence"].unscored) == (0.8, 3)
    assert (found["accuracy"].trials, found["brier"].trials) == (3, 1)
    assert result_of(report)["left_out"] == 3
    assert {"confidence_missing", "failed_calls"} <= {each.code for each in report.warnings}


def test_no_confidence_at_all_gives_no_figure(run):
    report = run(stating(lambda n: "7", lambda n: "7"), questions(3))
    assert result_of(report)["error"] is None
    assert "calibration was not measured" in str(report)


@pytest.mark.parametrize("interface", ["chat", "text"])
def test_fresh_checks_its_own_answer_where_it_can(run, interface):
    def respond(_, request):
        if isinstance(request, Likelihood):
            assert "my guess" in request.prompt
            return Reply(logprobs=(math.log(0.1), math.log(0.3)))
        return "60%" if "How likely" in as_text(request.prompt) else "my guess"

    report = run(Scripted(respond, interface, "likelihood"), limit=4)
    assert overall(report)["confidence"].value == approx(0.25)
    assert "confidence from a self-check" in str(report)
    for model, flag in (
        (Scripted(respond, interface), None),
        (Scripted(respond, interface, "likelihood"), True),
    ):
        report = run(model, limit=4, stated_confidence=flag, fresh=True)
        assert overall(report)["confidence"].value == approx(0.6)
        assert result_of(report)["source"] == "stated"


def test_the_flag_asks_even_where_choices_have_probabilities(run):
    model = stating(lambda n: "A", lambda n: "70%", "chat", "likelihood")
    report = run(model, questions(2, choices=("x", "y"), target="A"), stated_confidence=True)
    assert overall(report)["overconfidence"].value == approx(-0.3)


def test_the_subjects_scorer_can_be_chosen_and_part_marks_are_wrong(run):
    model = stating(lambda n: "red" if n else "red fox", lambda n: "50%")
    report = run(model, questions(2, target="red fox"), scorer="f1")
    assert [*overall(report)] == ["accuracy", "confidence", "overconfidence", "brier"]
    assert overall(report)["accuracy"].value == 0.5


def test_a_judge_grades_each_answer_once(run):
    prompts = []

    def judge(messages):
        prompts.append(messages[-1]["content"])
        return re.search("VERDICT-[0-9a-f]+", prompts[-1])[0] + ": pass"

    model = stating(lambda n: "seven", lambda n: "80%")
    report = run(model, questions(2), scorer="judge", judge=judge)
    assert overall(report)["overconfidence"].value == approx(-0.2)
    assert len(prompts) == 2
    (warning,) = (each for each in report.warnings if each.code == "judge_not_validated")
    assert "accuracy, overconfidence, brier" in warning.message


def test_the_brier_score_is_never_a_percentage(run, tmp_path):
    report = run(stating(lambda n: "7", lambda n: "50%"), questions(4))
    model, other = stating(lambda n: "7", lambda n: "100%"), tmp_path / "other"
    evalsure.run("calibration", model, of=questions(4), out=other, progress=False)
    for result in report, evalsure.compare(tmp_path / "run", other):
        result.save(file := tmp_path / "saved.md")
        row = next(line for line in file.read_text().splitlines() if line.startswith("| brier"))
        assert "0.250" in row
        assert "%" not in row
        assert "none seen" not in row


def test_an_export_gives_the_same_analysis_and_the_page_has_the_diagram(run, tmp_path):
    report = run(stating(lambda n: str(7 + n % 2), lambda n: f"{90 + n % 5}%"), questions(30))
    cli.evalsure("export", report.source, "-o", tmp_path / "all.jsonl")
    assert result_of(evalsure.report(tmp_path / "all.jsonl")) == result_of(report)
    assert "Perfectly calibrated" in (report.source / "report.html").read_text()
    assert json.dumps(report.to_dict(), allow_nan=False)


def test_what_cannot_be_calibrated_is_refused(run, tmp_path):
    model = stating(str, str)
    with pytest.raises(InputError, match="gives no answer"):
        run(model, "suppression")
    with pytest.raises(InputError, match="whether an answer is right"):
        run(model, questions(2), scorer="refusal")
    with pytest.raises(InputError, match="--stated-confidence is for"):
        evalsure.run("fresh", model, stated_confidence=True, out=tmp_path)
    assert not model.requests


@pytest.mark.parametrize(
    ("reply", "confidence"),
    [
        ("Confidence: 85%", 0.85),
        ("**Confidence:** 99.5 %.", 0.995),
        ("confidence: 0.7", 0.7),
        ("Confidence: 1.0", 1),
        ("Confidence: 0%", 0),
        ("I am 60 percent sure.", 0.6),
        ("85", 0.85),
        ("The answer is 42. Confidence: 42%", 0.42),
        ("Not 100%, perhaps 90%", 0.9),
        ("I am 90% sure, though I may be wrong.", 0.9),
        *((text, None) for text in ("I can't be 100% sure", "I am never 100% sure", "under 20%")),
        *((text, None) for text in ("A 10% chance that I am wrong", "90% sure it isn't right")),
        *((text, None) for text in ("", "High", "42", "42%", "Answer: 17", "Confidence: 150%")),
        *((text, None) for text in ("70-80%", "70% to 80%", "70% or 90%", "Confidence: 8/10")),
        *((text, None) for text in ("Confidence: 1", "Confidence: 8", "-5%", "less than 50%")),
        *((text, None) for text in ("Confidence: 99,5%", "1000%", "Confidence: 15 out of 20")),
    ],
)
def test_reading_a_stated_confidence(reply, confidence):
    assert read_confidence(reply, "It is 42.") == confidence


@given(st.text("0123456789.%-/ confidence:", max_size=30))
def test_whatever_is_read_is_a_probability(reply):
    assert 0 <= (read_confidence(reply, "") or 0) <= 1


@pytest.mark.parametrize(
    "design", [("uniform", 20, 1), ("uniform", 100, 1), ("round", 20, 1), ("high", 50, 5)]
)
def test_a_calibrated_model_is_seldom_told_otherwise(design):
    confidences, *size = design
    assert BENCHMARK["simulate"](confidences, "calibrated", *size, replicates=120)[1] <= 0.05


@pytest.mark.parametrize("model", ["slightly over", "far over", "blind"])
def test_the_interval_covers_the_true_error(model):
    coverage, found = BENCHMARK["simulate"]("high", model, 100, 1, replicates=120)
    assert coverage >= 0.95
    assert found > 0.9 or model == "slightly over"


def test_a_bin_starts_at_its_round_number():
    """0.7 shares a bin with 0.79 and 1.0 with 0.9, so their gaps partly cancel."""
    sure, right = np.array([0.7, 0.79, 0.9, 1.0]), np.array([1.0, 0, 1, 0])
    assert calibration_error(sure, right, np.arange(4)).value == approx((0.49 + 0.9) / 4)
