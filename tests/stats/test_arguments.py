import re
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

from evalsure import stats
from evalsure.core.errors import InputError

LABELS = {"among_flagged": (1, 5), "among_unflagged": (0, 5)}
REFUSED = [
    ("scores[1] is NaN", lambda: stats.interval([0, nan])),
    ("scores[0] is NaN or missing", lambda: stats.interval([None])),
    ("scores[1] is 1.5, outside the range 0 to 1", lambda: stats.upper_bound([0, 1.5])),
    ("scores[0] is -inf", lambda: stats.lower_bound([-inf])),
    ("scores is not an array of numbers", lambda: stats.interval(["1"])),
    ("scores is not an array of numbers", lambda: stats.interval([[1], [0, 1]])),
    ("scores has shape (1, 2)", lambda: stats.interval([[1, 0]])),
    ("confidence is 95", lambda: stats.interval([1], confidence=95)),
    ("confidence is 0.05", lambda: stats.upper_bound([1], confidence=0.05)),
    ("confidence is nan", lambda: stats.interval([], confidence=nan)),
    ("confidence is '0.9'", lambda: stats.interval([1], confidence="0.9")),
    ("Put the lower end first", lambda: stats.interval([1], range=(1, 1))),
    ("end of range is inf", lambda: stats.interval([1], range=(0, inf))),
    ("Give a pair", lambda: stats.interval([1], range=5)),
    ('Did you mean "wilson"', lambda: stats.interval([1], method="wilsen")),
    ("clusters has length 1", lambda: stats.interval([1, 0], clusters=["a"])),
    ("clusters has length 1", lambda: stats.interval([1, 0], clusters=np.array([3]))),
    ("clusters holds NaN", lambda: stats.interval([1, 0], clusters=np.array([nan, nan]))),
    ("clusters is not a list of labels", lambda: stats.interval([1], clusters=[[1]])),
    ("a cluster has 2", lambda: stats.interval([1, 0], clusters="aa", max_cluster_size=1)),
    ("groups has length 1", lambda: stats.macro_average([1, 0], ["a"])),
    ("null is 2", lambda: stats.p_value([1], 2)),
    ('alternative is "up"', lambda: stats.p_value([1], 0.5, alternative="up")),
    ("a has length 1 but b has length 2", lambda: stats.difference([1], [1, 0])),
    ("b[0] is 2.0", lambda: stats.difference([1], [2])),
    ("p_values[0] is NaN", lambda: stats.holm([nan])),
    ("events is 5, more than units", lambda: stats.binomial_interval(5, 4)),
    ("events is 1.5", lambda: stats.binomial_upper_bound(1.5, 4)),
    ("units is -1", lambda: stats.binomial_lower_bound(0, -1)),
    ("units is 1000", lambda: stats.binomial_upper_bound(0, 10**400)),
    ("more than trials", lambda: stats.effective_n(0, 0.1, units=9, trials=3)),
    ("rate is 2", lambda: stats.chance_of_no_failure(2, 3)),
    ("passes is more than samples", lambda: stats.pass_at_k([3], [4], 1)),
    ("samples has shape (2,)", lambda: stats.pass_at_k([3, 3], [1], 1)),
    ("passes holds 0.5", lambda: stats.pass_at_k(3, [0.5], 1)),
    ("k is 0", lambda: stats.pass_at_k(3, 1, 0)),
    ("samples is 0", lambda: stats.retry_interval([0], [0], 3)),
    ("failures is more than samples", lambda: stats.retry_interval([2], [3], 3)),
    ("do not line up", lambda: stats.retry_interval([2, 2], [1], 3)),
    ("acceptable is 0", lambda: stats.units_to_certify(0)),
    ("failures is -1", lambda: stats.units_to_certify(0.1, failures=-1)),
    ("relative_size is 0", lambda: stats.units_to_certify(0.1, relative_size=0)),
    ("more than 10^15 units", lambda: stats.units_to_certify(1e-30)),
    ("too close to acceptable", lambda: stats.units_to_decide(0.01, 0.01)),
    ("power is 80", lambda: stats.units_to_decide(0.01, 0, power=80)),
    ("Use guaranteed or normal", lambda: stats.units_for_half_width(0.1, method="wilson")),
    ("difference is 0", lambda: stats.units_to_detect(0, 0.3)),
    ("caught is 3", lambda: stats.detector_bound([0], caught=3, known_failures=2)),
    ("among_flagged[1] is 5", lambda: stats.corrected_rate(4, 100, **LABELS)),
    ("square table", lambda: stats.cohens_kappa([[1, 2, 3], [4, 5, 6]])),
    ("For kappa", lambda: stats.cohens_kappa([[1, 2], [3, 4]], confidence=0.99999)),
    ("best_case is above", lambda: stats.sequential_test([0], 0.1, best_case=[1])),
    ("best_case is above", lambda: stats.StoppingRule(0.1).add(0, best_case=1)),
    ("more than max_cluster_size", lambda: stats.StoppingRule(0.1).add(0, size=2)),
    ("is NaN", lambda: stats.StoppingRule(0.1).add(nan)),
]


@pytest.mark.parametrize(("message", "call"), REFUSED, ids=[message for message, _ in REFUSED])
def test_bad_arguments_are_named(message, call):
    with pytest.raises(InputError, match=re.escape(message)):
        call()


def test_rounding_past_the_range_is_forgiven():
    assert stats.interval([0.1 + 0.2], range=(0, 0.3)).value == 0.3


def test_the_manual_lists_every_name_and_its_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/methods.md").read_text(encoding="utf-8")
    assert [name for name in stats.__all__ if not re.search(rf"`{name}\b", page)] == []
    code, output = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.S).groups()
    exec(code, {})
    assert capsys.readouterr().out == output
