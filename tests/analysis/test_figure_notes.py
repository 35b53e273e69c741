"""Beside a figure stand the level of chance, and a constant reply that it comes from."""

import csv
import re

import pytest

from support.cli import estimate, evalsure, evalsure_json
from support.server import Answer, serve

MODELS = """
import re

def first(messages):
    return "A"

def right(messages):
    return re.search(r"Pick (.)", messages[-1]["content"])[1]
"""


@pytest.fixture
def folder(tmp_path):
    """Half of the items have two choices and half have four, so guessing gets 3 in 8."""
    rows = [
        f"Pick {letter} in row {n},{letter},{choices}"
        for letters, choices in (("AB", "w,x,,"), ("ABCD", "w,x,y,z"))
        for n, letter in enumerate((letters * 10)[:20])
    ]
    (tmp_path / "picks.csv").write_text("\n".join(["question,answer,A,B,C,D", *rows]), "utf-8")
    (tmp_path / "models.py").write_text(MODELS, encoding="utf-8")
    return tmp_path


@pytest.mark.parametrize(
    ("model", "cell"),
    [("first", '37.5% (chance 37.5%; nearly always "A")'), ("right", "100% (chance 37.5%)")],
)
def test_multiple_choice_shows_chance_and_a_constant_letter(folder, model, cell):
    flags = ("--model", f"py:models.py:{model}", "--out", "run")
    found = estimate(evalsure_json("run", "picks.csv", *flags, cwd=folder))
    assert cell in evalsure("report", "run", cwd=folder).stdout
    assert (found["chance"], bool(found["note"])) == (3 / 8, model == "first")
    page = (folder / "run/report.html").read_text(encoding="utf-8")
    assert cell.replace('"', "&#34;") in page.replace("<small>", "")
    evalsure("report", "run", "-o", "figures.csv", cwd=folder)
    with (folder / "figures.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["chance"] == "0.375"


def test_an_audit_says_it_in_each_figures_place(tmp_path):
    def reply(request):
        return "Confidence: 90%" if "Confidence:" in request.prompt else "A"

    with serve(reply) as server:
        shown = evalsure("audit", "openai:test", "--base-url", server.url, cwd=tmp_path).stdout
    for measure in ("overconfidence", "format_spread"):
        assert re.search(rf'{measure} .*\(nearly always "A"\)', shown)


def test_an_audits_own_limit_decides_no_figure(tmp_path):
    with serve(lambda request: Answer("Let me think about", "length")) as server:
        flags = ("--base-url", server.url, "--acceptable", "50%")
        result = evalsure_json("audit", "openai:test", *flags, cwd=tmp_path, code=3)
    assert {request.body["max_tokens"] for request in server.requests} == {4096}
    assert (estimate(result)["value"], estimate(result)["note"][-10:]) == (None, "42 cut off")
