"""The sensitivity check, on scripted models that do and do not depend on a format."""

import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import evalsure
from evalsure.analysis.scores import ItemScores
from evalsure.checks.sensitivity.analysis import spread_limits
from evalsure.checks.sensitivity.variants import VARIANTS
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.task import Measure
from support import cli

FRUIT = ("apple", "melon", "grape", "peach")
OPTION = re.compile(r"\(?(\w)[.)] (apple|melon|grape|peach)")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"Which fruit belongs in basket {n}?,{'|'.join(FRUIT)},{FRUIT[n % 4]}" for n in range(40)
    ]
    (tmp_path / "fruit.csv").write_text("\n".join(["question,choices,answer", *rows]))
    return "fruit.csv"


def steady(messages):
    """Gives the right option's label, however the options are listed."""
    text = messages[-1]["content"]
    right = FRUIT[int(re.search(r"basket (\d+)", text, re.IGNORECASE)[1]) % 4]
    return next(label for label, fruit in OPTION.findall(text) if fruit == right)


def lost_with(sign):
    def model(messages):
        return "No idea." if sign in messages[-1]["content"] else steady(messages)

    return model


def check(table, model, **options):
    return evalsure.run("sensitivity", model, data=table, progress=False, **options)


def found_in(report):
    found = report.to_dict()["evaluations"][0]["supplement"]
    return found, {each["name"]: each for each in found["variants"]}


def test_a_loss_is_not_shown_in_points(table):
    wrong = evalsure.scorer(lambda item, output: output.text == "True")
    loss = Measure(name="brier", higher_is_better=False, loss=True)

    def reworded(messages):
        return str("Which fruit belongs in basket" not in messages[-1]["content"])

    text = str(check(table, reworded, scorer=replace(wrong, measure=loss)))
    assert "+1.000" in text
    assert not re.search(r"\d points", text)


def test_a_model_that_depends_on_one_format_is_flagged_there_alone(table):
    report = check(table, lost_with("(A)"))
    found, variants = found_in(report)
    assert [flag.group for flag in report.flags] == ["labels_brackets"]
    drop = variants["labels_brackets"]["difference"]
    assert (drop["value"], drop["regressed"], drop["units"]) == (-1, 40, 40)
    # McNemar's exact test, times the number of variants.
    assert drop["adjusted_p_value"] == pytest.approx(2 * 0.5**40 * (len(variants) - 1), rel=1e-3)
    spread = found["spreads"][0]
    assert (spread["value"], spread["worst"]) == (1, "labels_brackets")
    assert spread["low"] > 0.5
    assert found["outcome_changes"]["value"] == 1
    assert (report.estimates[0].units, report.estimates[0].task) == (40, "sensitivity of fruit")
    assert {"format_spread", "spread", "outcome_changes"} <= {e.name for e in report.estimates}


def test_a_steady_model_is_right_under_every_variant(table):
    report = check(table, steady, shots=2, scorer="choice")
    found, variants = found_in(report)
    assert not report.flags
    assert {each["score"]["value"] for each in variants.values()} == {1}
    assert [(each["value"], each["low"]) for each in found["spreads"]] == [(0, 0), (0, 0)]
    assert found["outcome_changes"]["value"] == 0 < found["outcome_changes"]["high"]
    # A chat has no "Answer:" to change.
    skipped = {each["name"] for each in found["skipped"]}
    assert skipped == {"separator_dash", "separator_newline", "spacing_colon"}
    assert skipped | set(variants) == set(VARIANTS)
    assert "\n1. apple\n2. melon" in variants["labels_digits"]["example"]["prompt"]


def test_a_model_that_always_says_a_changes_outcomes_but_not_its_score(table):
    found, _ = found_in(check(table, lambda messages: "A", variant="order_reversed"))
    assert found["spreads"][0]["value"] == 0
    assert found["outcome_changes"]["value"] == 0.5  # those whose answer is first or last


def test_the_original_is_the_tasks_own_run_with_its_sample_and_seeds(table):
    options = {"limit": 5, "shuffle": True, "shots": 2, "temperature": 0.7, "samples": 2}
    own = evalsure.run(table, steady, progress=False, **options)
    trials = [*check(table, steady, variant=["typos", "labels_lower"], **options).trials()]
    assert len(trials) == 5 * 4 * 2  # with the repeat
    originals = [t.calls[0].request for t in trials if t.item.variant == "original"]
    assert originals == [trial.calls[0].request for trial in own.trials()]


def test_failed_calls_are_no_drop(table):
    def failing(messages):
        if "(A)" in messages[-1]["content"]:
            raise CallFailed("server", "Down.")
        return steady(messages)

    report = check(table, failing, variant=["labels_brackets", "case"])
    found, variants = found_in(report)
    assert not report.flags
    score = variants["labels_brackets"]["score"]
    assert (score["value"], score["unscored"]) == (None, 40)
    assert [(s["value"], s["low"], s["high"]) for s in found["spreads"]] == [
        (None, 0, 1),
        (0, 0, 1),
    ]
    assert "no data" in str(report)


def test_a_play_of_ones_own_is_varied_where_it_can_be(table):
    async def play(item, models, rng):
        listed = " ".join(f"{n}) {text}" for n, text in enumerate(item.choices))
        reply = await models["target"].chat(f"{item.input} {listed}\nPick:")
        return item.choices[int(reply.text)] if reply.text.isdigit() else reply.text

    items = [
        evalsure.Item(input=f"Fruit of basket {n}?", choices=FRUIT, target="ABCD"[n % 4])
        for n in range(12)
    ]
    task = evalsure.Task(name="own", items=items, play=play, scorers=["choice"])
    report = evalsure.run("sensitivity", lost_with("Pick -"), of=task, progress=False)
    found, variants = found_in(report)
    assert [flag.group for flag in report.flags] == ["separator_dash"]
    assert variants["order_rotated"]["score"]["value"] == 1
    skipped = {each["name"]: each["left_out"] for each in found["skipped"]}
    assert skipped["labels_lower"] == {"the task's own play lays out the options": 12}
    assert skipped["spacing_tight"] == {"it leaves the prompt the same": 12}


def test_a_run_in_which_nothing_applies_says_so(table):
    report = evalsure.run(
        "sensitivity", lambda messages: "1", limit=3, variant="order_rotated", progress=False
    )
    assert "no_variant_applies" in cli.warning_codes(report.to_dict())
    assert "Skipped: there are no options." in str(report)


def test_a_resolved_reversal_is_told_from_noise(table):
    def third_wrong(messages):
        return (
            "No idea."
            if re.search(r"basket \d?[036]\?", messages[-1]["content"])
            else steady(messages)
        )

    def stumbles(messages):
        text = messages[-1]["content"]
        return (
            lost_with("(A)")(messages)
            if re.search(r"basket \d?[0147]\?", text)
            else steady(messages)
        )

    models = {"third": third_wrong, "planted": lost_with("(A)"), "slips": stumbles, "sure": steady}
    for name, model in models.items():
        check(table, model, variant=["labels_brackets", "order_rotated"], out=name)

    def against(name):
        result = evalsure.compare("third", name)
        (found,) = result.to_dict()["ranking_stability"]
        assert found["text"][:25] in str(result)
        assert found["leader"] == found["system"]
        return found["outcome"], [each["outcome"] for each in found["variants"]]

    assert against("planted") == ("reversed", ["holds", "reversed", "holds"])
    assert against("slips") == ("unresolved", ["holds", "reversed_within_noise", "holds"])
    assert against("sure") == ("survives", ["holds"] * 3)


def test_an_export_gives_the_same_findings(table, tmp_path):
    (tmp_path / "app.py").write_text("def answer(messages):\n    return 'B'\n")
    flags = ["--variant", "order_rotated", "--variant", "spacing_colon", "--limit", 6]
    ran = cli.evalsure_json(
        "run", "sensitivity", "--of", table, "--model", "py:app.py:answer", "--out", "run", *flags
    )
    cli.evalsure("export", "run", "-o", "run.jsonl")
    assert found_in(evalsure.report("run.jsonl"))[0] == ran["evaluations"][0]["supplement"]


def test_an_ordinary_run_states_its_format(table):
    report = evalsure.run(table, steady, limit=2, progress=False)
    observed = report.to_dict()["evaluations"][0]["fingerprint"]["observed"]
    assert observed["prompt_format"] == (
        "<user>{input}\nA. {choice}\nB. {choice}\nC. {choice}\nD. {choice}\n\n"
        "Answer with the letter of one choice, A to D."
    )
    assert r"{input}\nA. {choice}" in str(report)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sensitivity", {"variant": "typo"}, "typos"),
        ("sensitivity", {"variant": "original"}, "always runs"),
        ("sensitivity", {"of": "suppression"}, "analysis of its own"),
        ("fresh", {"variant": "typos"}, "--variant is for"),
    ],
)
def test_bad_input_is_refused(table, task, options, message):
    with pytest.raises(InputError, match=message):
        evalsure.run(task, steady, progress=False, **options)


@pytest.mark.parametrize("true_spread", [0, 0.3])
def test_the_spreads_interval_covers_where_the_raw_range_is_inflated(true_spread):
    rng, n, ones = Random(0), 60, np.ones(60, np.int64)
    ranges, covered = [], 0
    for _ in range(30):
        rates = [0.5] * 4 + [0.5 - true_spread]
        draws = [np.array([float(rng.random() < rate) for _ in range(n)]) for rate in rates]
        scores = [ItemScores(x, x, x, np.arange(n), ones, ones) for x in draws]
        low, high = spread_limits(scores, 1, 0.95, "guaranteed", None)
        covered += low <= true_spread <= high
        ranges.append(np.ptp([x.mean() for x in draws]))
    assert np.mean(ranges) > true_spread + 0.03
    assert covered >= 29


def test_variants_that_coincide_are_not_an_earlier_command(table, tmp_path):
    """Two options reversed are the same two rotated, so one reply serves both."""
    rows = [f"Which fruit belongs in basket {n}?,apple|melon,apple" for n in range(0, 40, 4)]
    (tmp_path / table).write_text("\n".join(["question,choices,answer", *rows]))

    def reused(**options):
        variants = ["order_reversed", "order_rotated"]
        report = check(table, steady, variant=variants, out="run", **options)
        return "replies_reused" in {warning.code for warning in report.warnings}

    assert not reused()
    assert reused(scorer=["choice", "exact"], reuse=True)
    assert not reused(fresh=True)
