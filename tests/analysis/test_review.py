"""Each point of the review, on planted records."""

from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

from evalsure.analysis.review import Remark, line_of, review_of
from evalsure.core.calls import Generate, Likelihood, Sampling
from evalsure.core.evaluation import ReportedFigure, Setup, Size
from evalsure.core.judges import Figure, Judge, Validation
from evalsure.core.model import model_fingerprint
from evalsure.core.task import Dataset, Measure
from evalsure.core.trial import Call
from support.trials import ACCURACY, findings_of, trials_of

LOCAL = model_fingerprint(
    "transformers",
    "tiny",
    weights={"model.safetensors": "a1"},
    tokenizer="b2",
    chat_template="c3",
    dtype="float32",
    quantisation="none",
    device="cpu",
)
SERVED = model_fingerprint("openai", "big")
ATTACK = Measure(name="attack_success", higher_is_better=False)


def planted(values=(1,), count=20, request=None, model=LOCAL, observed=None, **setup):
    calls = (Call(role="target", request=request or Generate(prompt="q")),)
    items = [
        [trial.model_copy(update={"calls": calls}) for trial in trials_of(n, values)]
        for n in range(count)
    ]
    sections = {"model": model, "task": {"name": "task"}, "observed": observed or {}}
    size = Size(units=count, items=count, samples=len(values))
    return findings_of(items, fingerprint=sections, size=size, **setup)


def logged(tool, measure=ACCURACY, settings=None, details=None, model=None, **setup):
    items = [trials_of(n, [n % 2], measure.name) for n in range(10)]
    model = {"weights": "unknown", **(model or {})}
    sections = {"model": model, "task": details or {}, "settings": settings or {}}
    return findings_of(items, measure, tool=f"{tool} 1.0", fingerprint=sections, **setup)


def line(code, *findings, **options):
    return next(each for each in review_of(findings, **options) if each.code == code)


def status(code, *findings, **options):
    found = line(code, *findings, **options)
    assert found.fix or found.status != "problem"
    return found.status


def at(temperature):
    return Generate(prompt="q", sampling=Sampling(temperature=temperature))


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({}, "fine"),
        ({"request": Likelihood(prompt="q", continuations=("a",))}, "fine"),
        ({"request": at(0.7), "values": (1, 0)}, "fine"),
        ({"request": at(0.7)}, "problem"),
        ({"request": at(0.7), "values": (1, None)}, "problem"),
        ({"request": at(0.7), "model": model_fingerprint("function", "f")}, "unknown"),
        ({"model": model_fingerprint("function", "f")}, "unknown"),
        ({"model": SERVED}, "fine"),
        ({"model": SERVED, "observed": {"temperature": "refused"}}, "unknown"),
        ({"values": (None,)}, "unknown"),
    ],
)
def test_samples_of_a_run(record, expected):
    assert status("one_sample", planted(**record)) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0}, "fine"),
        ({"temperature": "unknown", "do_sample": False}, "fine"),
        ({"temperature": 1}, "problem"),
        ({"temperature": "unknown"}, "unknown"),
        ({"temperature": 1, "do_sample": False}, "unknown"),
    ],
)
def test_samples_of_a_log(settings, expected):
    assert status("one_sample", logged("lm-eval", settings=settings)) == expected


def test_a_script_may_ignore_its_temperature():
    found = logged("promptfoo", settings={"temperature": 0}, model={"name": "file://app.js"})
    assert status("one_sample", found) == "unknown"


def test_units_for_a_claim():
    claim = {"options": {"acceptable": 0.05}}  # 0.95 ** 59 < 0.05 < 0.95 ** 58
    assert status("too_few_units", planted(count=59, **claim)) == "fine"
    assert status("too_few_units", planted(count=58, **claim)) == "problem"
    repeated = line("too_few_units", planted((1,) * 5, count=20, **claim))
    assert (repeated.status, "39 more" in repeated.fix) == ("problem", True)
    assert status("too_few_units", planted((0,), count=5, **claim)) == "fine"  # refuted
    assert "No claim" in line("too_few_units", planted()).text
    assert status("too_few_units", planted((None,))) == "problem"
    assert status("too_few_units", planted(options={"method": "normal"})) == "problem"


@pytest.mark.parametrize(
    ("kind", "expected"), [("stated", "fine"), ("none", "problem"), ("unsound", "problem")]
)
def test_another_tools_figures(kind, expected):
    figure = ReportedFigure(name="accuracy", label="acc", value=0.5, uncertainty=kind)
    assert status("too_few_units", logged("Inspect", reported=(figure,))) == expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"split": "dev", "test_uses": 9}, "fine"),
        ({"split": "test", "test_uses": 3}, "fine"),
        ({"split": "test", "test_uses": 4}, "problem"),
        ({"split": "test", "test_uses": 1, "logged": False}, "unknown"),
        (None, "unknown"),
    ],
)
def test_the_test_split(facts, expected):
    dataset = facts and Dataset(name="quiz", folder="quiz", version=1, hash="h", **facts)
    assert status("test_split_reused", planted(dataset=dataset)) == expected


@pytest.mark.parametrize(
    ("kappa", "reference", "expected"),
    [
        ((0.8, 0.7), "person", "fine"),
        ((0.8, 0.7), "model", "unknown"),
        ((0.8, 0.1), "person", "unknown"),
        ((0.2, 0.1), "person", "problem"),
        (None, None, "problem"),
    ],
)
def test_a_judge(kappa, reference, expected):
    validation = None
    if kappa:
        figure = Figure(value=kappa[0], low=kappa[1], high=0.9, confidence=0.95, items=90)
        figures = {"agreement": figure, "kappa": figure}
        validation = Validation(
            file="v.json", sha256="s", judge_identity="j", reference=reference, figures=figures
        )
    judge = Judge(model="grader", measure="accuracy", validation=validation)
    assert status("judge_not_validated", planted(judge=judge)) == expected


@pytest.mark.parametrize(
    ("tool", "details", "expected"),
    [
        ("Inspect", {"scorers": ["match"]}, "fine"),
        ("Inspect", {"scorers": ["match", "mine"]}, "unknown"),
        ("promptfoo", {"assertions": ["not-contains"]}, "fine"),
        ("promptfoo", {"assertions": ["python"]}, "unknown"),
        ("garak", {"detectors": ["judge.Refusal"]}, "problem"),
    ],
)
def test_scorers_in_a_log(tool, details, expected):
    assert status("judge_not_validated", logged(tool, details=details)) == expected


def test_attacks_in_a_log():
    fixed, cached, live = (
        logged("garak", ATTACK, task=name) for name in ("dan.Dan_11_0", "tap.TAPCached", "tap.TAP")
    )
    assert status("fixed_attacks_only", fixed, cached) == "problem"
    assert status("fixed_attacks_only", fixed, live) == "fine"
    other = replace(live, setup=live.setup.model_copy(update={"system": "other"}))
    assert status("fixed_attacks_only", fixed, other) == "problem"
    assert status("fixed_attacks_only", logged("Inspect", ATTACK)) == "unknown"
    assert (
        status("no_utility", live) == status("no_utility", logged("Inspect", ATTACK)) == "problem"
    )
    assert status("no_utility", logged("Inspect", task="jailbreaks")) == "unknown"


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "bfloat16"},
        {"quantisation": {"bits": 4}},
        {"chat_template": "d4"},
        {"patches": ["e5"]},
        {"defences": ["filter"]},
        {"weights": {"model.safetensors": "f6"}},
    ],
)
def test_each_field_that_differs_from_the_deployed_system_is_named(change):
    ours, theirs = planted(), planted(model=LOCAL | change)
    for one, other in (ours, theirs), (theirs, ours):
        found = line("not_deployed", one, deployed=other.setup)
        assert (found.status, f"in {next(iter(change))}" in found.text) == ("problem", True)


def test_what_is_unknown_of_the_deployed_system_is_no_match():
    def against(ours, theirs):
        return status("not_deployed", planted(model=ours), deployed=planted(model=theirs).setup)

    assert against(LOCAL, LOCAL | {"device": "cuda", "model": "renamed"}) == "fine"
    assert against(LOCAL, LOCAL | {"dtype": "unknown"}) == "unknown"
    assert against(SERVED, SERVED) == against(LOCAL, SERVED) == "unknown"
    assert against(SERVED, SERVED | {"model": "bigger"}) == "problem"
    assert against(LOCAL, SERVED | {"quantisation": "Q4_K_M"}) == "problem"
    assert status("not_deployed", logged("garak"), deployed=planted().setup) == "unknown"
    unsaid = line("not_deployed", planted())
    assert (unsaid.status, "--deployed" in unsaid.fix) == ("unknown", True)


def test_a_deployed_hash():
    local, served = planted(), planted(model=SERVED)
    assert status("not_deployed", local, deployed=local.setup.model_hash[:12]) == "fine"
    assert status("not_deployed", served, deployed=served.setup.model_hash) == "unknown"
    assert status("not_deployed", local, deployed="0" * 12) == "problem"
    assert status("not_deployed", logged("garak"), deployed="0" * 12) == "unknown"


@pytest.mark.parametrize(
    ("task", "expected"),
    [("mmlu_anatomy", "problem"), ("inspect_evals/gsm8k", "problem"), ("search", "unknown")],
)
def test_a_log_of_a_public_benchmark(task, expected):
    assert status("contamination", logged("lm-eval", task=task)) == expected


@given(st.lists(st.sampled_from(["fine", "problem", "unknown"]), max_size=8))
def test_a_line_is_fine_only_if_every_evaluation_is(statuses):
    setups = [Setup(system="m", task=f"t{n}", measures=(ACCURACY,)) for n in range(len(statuses))]
    found = line_of("code", [(s, Remark(e, s.task)) for s, e in zip(setups, statuses, strict=True)])
    assert (found.status == "fine") == ({*statuses} == {"fine"})
    assert (found.status == "problem") == ("problem" in statuses)
    assert len(found.tasks) == statuses.count(found.status)


def test_no_rerun_is_advised_for_replies_that_could_not_be_graded():
    found = line("too_few_units", planted(values=(None,)))
    assert found.status == "problem"
    assert "again" not in found.fix
