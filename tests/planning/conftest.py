import csv

import numpy as np
import pytest


@pytest.fixture
def table(tmp_path):
    """Writes a pilot: a row of scores for each item, with NaN for an unscored trial."""

    def write(scores, name="pilot", column="score", clusters=None):
        path = tmp_path / f"{name}.csv"
        with path.open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["id", column, *(() if clusters is None else ["cluster"])])
            for item, samples in enumerate(np.asarray(scores, float).reshape(len(scores), -1)):
                cluster = () if clusters is None else [f"c{clusters[item]}"]
                rows.writerows([f"q{item}", "" if np.isnan(x) else x, *cluster] for x in samples)
        return path

    return write


@pytest.fixture
def ask():
    """The JSON of the one answer to a question."""
    import evalsure

    def answer(question, **options):
        plans = evalsure.plan(**options).to_dict()["plans"]
        [found] = [each for each in plans if each["question"] == question]
        return found

    return answer
