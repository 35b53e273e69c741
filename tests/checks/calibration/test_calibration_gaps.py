"""Calibration is not read from replies that hold no answer, nor from a chosen few."""

from pathlib import Path

import pytest

from support.cli import estimate, evalsure_json

APP = """
import re

def rambling(messages):
    return "Confidence: 90%" if len(messages) > 1 else "Well, it depends."

def sure_only_when_right(messages):
    n = int(re.search(r"\\d+", messages[0]["content"])[0])
    if len(messages) > 1:
        return "Confidence: 100%" if n % 2 else "Very high."
    return "A" if n % 2 else "B"
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    rows = (f"Which is number {n}?,oak|elm|fir,A" for n in range(200))
    Path("q.csv").write_text("\n".join(["question,choices,answer", *rows]))
    return lambda name: evalsure_json(
        "run", "calibration", "--data", "q.csv", "--model", f"py:app.py:{name}"
    )


def test_unreadable_replies_are_no_overconfidence(check):
    result = check("rambling")
    assert estimate(result, "overconfidence")["value"] is None
    assert not result["evaluations"][0]["supplement"]["flags"]


def test_the_errors_interval_allows_for_answers_with_no_confidence(check):
    error = check("sure_only_when_right")["evaluations"][0]["supplement"]["error"]
    assert error["high"] >= 0.5  # what it would be if "Very high" meant 100%
