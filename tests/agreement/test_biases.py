"""Longer outputs and the judge's own really are better here, three times in four."""

from random import Random

import pytest

from support.agreement import agree, refusal, repeated, written
from support.cli import estimate

ROWS = 600


def either(rng, chance, value, other):
    return value if rng.random() < chance else other


def pairs(path, lean=None, judge_errs=0.15, rater_errs=0.0):
    rng, rows = Random(1), []
    for _ in range(ROWS):
        best = rng.choice((1, 2))
        longer, own = (either(rng, 0.75, best, 3 - best) for _ in range(2))
        row = {"label": either(rng, rater_errs, 3 - best, best)}
        for name, first in ("verdict", 1), ("swapped", 2):
            fair = either(rng, judge_errs, 3 - best, best)
            favourite = {"position_bias": first, "verbosity_bias": longer, "self_preference": own}
            row[name] = either(rng, 0.6, favourite.get(lean, fair), fair)
        for side in 1, 2:
            row[f"output_{side}"] = f"{rng.random():.8f}" + " and more" * (side == longer)
            row[f"by_{side}"] = "me" if side == own else "other"
        rows.append(row)
    flags = ("--rater", "label", "--verdict", "verdict", "--swapped", "swapped", "--own", "me")
    return agree(written(path / "pairs.jsonl", rows), *flags, *repeated("--author", "by_1", "by_2"))


def singles(path, lean=None):
    rng, rows = Random(2), []
    for n in range(2 * ROWS):
        good = rng.random() < 0.5
        long, own = (either(rng, 0.75, good, not good) for _ in range(2))
        fair = either(rng, 0.15, not good, good)
        favoured = {"verbosity_bias": long, "self_preference": own}.get(lean, fair)
        verdict = either(rng, 0.8, favoured, fair)
        text = f"{n:05}" + "x" * (rng.randrange(50) + 100 * long)
        label = "pass" if good else "fail"
        rows.append(
            {"label": label, "verdict": verdict, "output": text, "by": "me" if own else "x"}
        )
    flags = ("--rater", "label", "--verdict", "verdict", "--author", "by", "--own", "me")
    return agree(written(path / "singles.jsonl", rows), *flags)


@pytest.mark.parametrize("lean", ["position_bias", "verbosity_bias", "self_preference"])
def test_a_planted_bias_in_pairs_is_the_one_flagged(tmp_path, lean):
    result = pairs(tmp_path, lean)
    assert result["biases"] == [lean]
    # The lean decides 60% of verdicts; the rest follow the better output 85% of the time.
    planted = 0.6 if lean == "position_bias" else 0.6 + 0.4 * (0.75 * 0.85 + 0.25 * 0.15) - 0.75
    assert estimate(result, lean)["low"] < planted < estimate(result, lean)["high"]


@pytest.mark.parametrize(("judge", "rater"), [(0, 0), (0.15, 0), (0.4, 0), (0.15, 0.15)])
def test_a_fair_judge_of_pairs_is_not_flagged_however_noisy(tmp_path, judge, rater):
    assert pairs(tmp_path, judge_errs=judge, rater_errs=rater)["biases"] == []


@pytest.mark.parametrize("lean", [None, "verbosity_bias", "self_preference"])
def test_single_outputs(tmp_path, lean):
    assert singles(tmp_path, lean)["biases"] == ([lean] if lean else [])


def test_position_needs_no_labels_and_counts_units(tmp_path):
    flags = ("--verdict", "v", "--swapped", "s")
    rows = [{"v": 2, "s": 1, "input": f"q{n}"} for n in range(30)]
    result = agree(written(tmp_path / "t.jsonl", rows), *flags)
    assert (estimate(result, "position_bias")["value"], result["biases"]) == (-1, ["position_bias"])
    assert agree(written(tmp_path / "t.jsonl", rows[:3] * 10), *flags)["biases"] == []


def test_an_unknown_author_is_refused(tmp_path):
    path = written(tmp_path / "t.jsonl", [{"a": "pass", "j": "fail", "by": "llama"}] * 2)
    flags = ("--rater", "a", "--verdict", "j", "--author", "by", "--own", "lama")
    assert 'Did you mean "llama"' in refusal(path, *flags)
