"""Evalsure's statistical methods, on plain arrays and counts. The submodules are internal."""

from evalsure.stats.agreement import (
    cohens_kappa,
    corrected_rate,
    detector_bound,
    fleiss_kappa,
    krippendorff_alpha,
)
from evalsure.stats.attempts import pass_at_k, retry_interval, risk_under_retries
from evalsure.stats.comparisons import Difference, difference, holm
from evalsure.stats.intervals import (
    Interval,
    binomial_interval,
    binomial_lower_bound,
    binomial_upper_bound,
    chance_of_no_failure,
    effective_n,
    interval,
    lower_bound,
    macro_average,
    p_value,
    upper_bound,
)
from evalsure.stats.planning import (
    detectable_difference,
    expected_half_width,
    units_for_half_width,
    units_to_certify,
    units_to_decide,
    units_to_detect,
)
from evalsure.stats.ranking import auroc
from evalsure.stats.stopping import Decision, StoppingRule, sequential_test

__all__ = [
    "Decision",
    "Difference",
    "Interval",
    "StoppingRule",
    "auroc",
    "binomial_interval",
    "binomial_lower_bound",
    "binomial_upper_bound",
    "chance_of_no_failure",
    "cohens_kappa",
    "corrected_rate",
    "detectable_difference",
    "detector_bound",
    "difference",
    "effective_n",
    "expected_half_width",
    "fleiss_kappa",
    "holm",
    "interval",
    "krippendorff_alpha",
    "lower_bound",
    "macro_average",
    "p_value",
    "pass_at_k",
    "retry_interval",
    "risk_under_retries",
    "sequential_test",
    "units_for_half_width",
    "units_to_certify",
    "units_to_decide",
    "units_to_detect",
    "upper_bound",
]
