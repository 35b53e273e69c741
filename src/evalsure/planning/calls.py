"""The calls and the cost that each way of deciding a claim can be expected to take."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from evalsure import stats
from evalsure.analysis.differences import Paired, check_margin
from evalsure.analysis.failures import shortfall
from evalsure.analysis.stopping import LATER_SHARE
from evalsure.core.errors import InputError
from evalsure.core.record import Record
from evalsure.core.task import Measure
from evalsure.core.twins import Codes
from evalsure.planning.pilots import MOST_ITEMS, Answer, Pilot, Questions
from evalsure.stats.anytime import NEARLY_ONE
from evalsure.stats.arguments import Floats
from evalsure.stats.intervals import p_value_of
from evalsure.stats.stopping import stakes_for, suite_limits
from evalsure.stats.units import Sample

Method = Literal["fixed", "until_decided", "equal_clusters", "suite"]

_USUAL_DISAGREEMENT = 0.2
_MOST_DRAWS, _UNITS_DRAWN = 200, 2_000_000


class Way(Record):
    method: Method
    calls: int
    decided: float  # the chance of a verdict
    cost: float | None


class Calls(Answer):
    question: Literal["calls"] = "calls"
    confidence: float
    acceptable: float | None
    margin: float | None
    items: int
    assumes: str
    ways: tuple[Way, ...]


@dataclass(frozen=True)
class _Population:
    """Kinds of unit. Scores run from 0, the best, to 1, and a margin's tie is 1/2."""

    means: Floats
    sizes: Codes
    chances: Floats | None = None

    @classmethod
    def like(cls, scores: Floats, units: Codes) -> "_Population":
        known = ~np.isnan(scores)
        if not known.any():
            raise InputError("The pilots have no scored item in common. Give --disagreement.")
        sizes = np.bincount(units[known])
        return cls(
            np.bincount(units[known], scores[known])[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]
        )


def calls_for_rate(asked: Questions, pilot: Pilot | None) -> Calls:
    assert asked.acceptable
    rate = asked.rate or 0
    units = _Population(np.array([0.0, 1]), np.ones(2, np.int64), np.array([1 - rate, rate]))
    assumes = f"that {rate * 100:g}% of the items fail"
    if pilot and not rate:
        failed = shortfall(pilot.scores.observed, pilot.scored.setup.measures[0])
        units, assumes = _Population.like(failed, pilot.scores.unit), "results like the pilot's"
    return _calls(asked, pilot, units, assumes, asked.items or 0, None)


def calls_for_margin(asked: Questions, pilot: Pilot | None, paired: Paired | None) -> Calls:
    assert asked.margin is not None
    measure = pilot.scored.setup.measures[0] if pilot else Measure(name="a rate")
    check_margin(asked.margin, measure)
    width, share = measure.high - measure.low, asked.disagreement or _USUAL_DISAGREEMENT
    step, share = (min(asked.sd / width, 1), 1) if asked.sd else (1, share)
    chances = np.array([share / 2, 1 - share, share / 2])
    units = _Population((1 + step * np.array([-1, 0, 1])) / 2, np.ones(3, np.int64), chances)
    differ = f"by a standard deviation of {asked.sd:g}" if asked.sd else f"on {share:.0%} of items"
    assumes = f"that the systems are equally good, and differ {differ}"
    if paired and not (asked.sd or asked.disagreement):
        units = _Population.like((1 - paired.gains / width) / 2, paired.baseline.unit)
        assumes = "differences like the pilots'"
    items = asked.items or _enough(units, asked.margin / width, asked)
    return _calls(asked, pilot, units, assumes, items, asked.margin / width)


def _enough(units: _Population, margin: float, asked: Questions) -> int:
    """The items at which a fixed test of equal systems has the power asked for."""
    mean = np.average(units.means, weights=units.chances)
    sd = 2 * math.sqrt(np.average((units.means - mean) ** 2, weights=units.chances))
    one_sided = max(0.5, 2 * asked.confidence - 1)
    needed = stats.units_to_detect(max(margin, 1e-3), sd, power=asked.power, confidence=one_sided)
    if (items := needed * int(units.sizes.max())) > MOST_ITEMS:
        raise InputError(f"That margin takes over {MOST_ITEMS:,} items. Give --items, or widen it.")
    return items


def _calls(
    asked: Questions,
    pilot: Pilot | None,
    units: _Population,
    assumes: str,
    items: int,
    margin: float | None,
) -> Calls:
    each, price = 1.0, asked.price_per_call
    if pilot and (counts := pilot.findings.counts).calls:
        each = counts.calls / len(pilot.scores.unit)
        price = price or (counts.cost and counts.cost / counts.calls)
    limit = (asked.acceptable or 0) if margin is None else (1 + margin) / 2
    methods: list[Method] = ["fixed", "until_decided", "suite"]
    if units.sizes.min() < units.sizes.max():
        methods.insert(2, "equal_clusters")
    number = max(1, round(items / np.average(units.sizes, weights=units.chances)))
    shape = (min(_MOST_DRAWS, _UNITS_DRAWN // number), number)
    drawn = np.random.default_rng(0).choice(len(units.means), shape, p=units.chances)
    run = partial(_run, limit=limit, alpha=1 - asked.confidence, is_margin=margin is not None)
    ways = []
    for method in methods:
        ended = [run(method, units.means[one], units.sizes[one]) for one in drawn]
        share, decided = np.mean(ended, axis=0).tolist()
        calls = round(share * items * each)
        ways.append(Way(method=method, calls=calls, decided=decided, cost=price and price * calls))
    return Calls(
        **(pilot.subject if pilot else Answer()).model_dump(exclude={"question"}),
        confidence=asked.confidence,
        acceptable=asked.acceptable if margin is None else None,
        margin=None if margin is None else asked.margin,
        items=items,
        assumes=assumes,
        ways=tuple(ways),
    )


def _run(
    method: Method, means: Floats, sizes: Codes, *, limit: float, alpha: float, is_margin: bool
) -> tuple[float, bool]:
    """One simulated run: the share of its items that it asks, and whether it decides."""
    counted = np.ones_like(sizes) if method == "equal_clusters" else sizes
    t, early, late = np.full(len(means), limit), alpha, 0.0
    stakes = stakes_for(limit, margin=is_margin, suite=method == "suite")
    if method == "suite":
        t = suite_limits(limit, means * sizes, sizes, int(sizes.sum()))
    elif method == "fixed":
        stakes, late = [], alpha
    elif is_margin:
        early, late = alpha * LATER_SHARE, alpha * (1 - LATER_SHARE)
    won = np.append(((t < 0) | (t > 1))[1:], method == "suite")
    t = np.clip(t, 1 - NEARLY_ONE, NEARLY_ONE)
    for own, payoffs in zip(stakes, ((t - means) / (1 - t), (means - t) / t), strict=False):
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log1p(np.outer(own, payoffs * counted / counted.max())).cumsum(axis=1)
            won |= np.exp(logs).mean(axis=0) >= 1 / early
    if won.any():
        return float(sizes[: won.argmax() + 1].sum() / sizes.sum()), True
    clusters = np.repeat(np.arange(len(means)), counted)
    sample = Sample.of(means[clusters], clusters, (0, 1), None)
    # The approximate test is quick, and the guaranteed one hardly ever decides where it does not.
    test = partial(p_value_of, sample, limit, "less" if (sample.value or 0) < limit else "greater")
    return 1.0, test("normal") <= late and test("guaranteed") <= late
