"""Coverage and false alarms of the calibration error's interval, by simulation."""

from itertools import product

import numpy as np

from evalsure.checks.calibration.analysis import calibration_error

REPLICATES = 400
CONFIDENCES = {
    "uniform": lambda rng, size: rng.random(size),
    "high": lambda rng, size: rng.beta(8, 1, size),
    "round": lambda rng, size: rng.choice([0.7, 0.9, 0.95, 1.0], size),
}
# The chance of being right, at a confidence.
MODELS = {
    "calibrated": lambda sure: sure,
    "slightly over": lambda sure: 0.9 * sure,
    "far over": lambda sure: 0.5 * sure,
    "blind": lambda sure: np.full_like(sure, 0.5),
}
SIZES = [(20, 1), (100, 1), (500, 1), (50, 5)]  # units, and identical trials in each


def true_error(confidences, model):
    sure = CONFIDENCES[confidences](np.random.default_rng(0), 1_000_000)
    bins = np.minimum((sure * 10 + 1e-9).astype(int), 9)
    return np.abs(np.bincount(bins, sure - MODELS[model](sure))).sum() / len(sure)


def simulate(confidences, model, units, repeats, replicates=REPLICATES):
    """The share of intervals that hold the true error, and the share that exclude zero."""
    truth, rng = true_error(confidences, model), np.random.default_rng(1)
    covered = alarms = 0
    for seed in range(replicates):
        sure = CONFIDENCES[confidences](rng, units)
        right = (rng.random(units) < MODELS[model](sure)).astype(float)
        trials = (np.repeat(each, repeats) for each in (sure, right, np.arange(units)))
        found = calibration_error(*trials, seed=seed)
        covered += found.low <= truth <= found.high
        alarms += found.low > 0
    return covered / replicates, alarms / replicates


if __name__ == "__main__":
    print("model, confidences, units x repeats: coverage, share that excludes zero")
    for model, confidences, size in product(MODELS, CONFIDENCES, SIZES):
        coverage, alarms = simulate(confidences, model, *size)
        print(f"{model}, {confidences}, {size[0]} x {size[1]}: {coverage:.1%}, {alarms:.1%}")
