"""`sensitivity` tells a prompt's effect from chance, from position and from unreadable replies."""

import re
from pathlib import Path
from random import Random

import pytest

import evalsure
from support.cli import estimate, evalsure as command, evalsure_json, warning_codes

FRUIT = ("apple", "melon", "grape", "peach")
APP = """
import random, re

FRUIT, rng = ("apple", "melon", "grape", "peach"), random.Random(0)

def read(messages):
    text = messages[-1]["content"]
    right = FRUIT[int(re.search(r"(\\d+)[?]", text)[1]) % 4]
    options = re.findall(r"\\(?(\\w)[.)] (apple|melon|grape|peach)", text)
    return [l for l, _ in options], next(l for l, fruit in options if fruit == right)

def noisy(messages):
    labels, right = read(messages)
    return right if rng.random() < 0.75 else rng.choice([l for l in labels if l != right])

def noisy_and_lost(messages):
    return "No idea." if "(A)" in messages[-1]["content"] else noisy(messages)

def first(messages):
    labels, right = read(messages)
    return labels[0] if rng.random() < 0.8 else right

def rambling(messages):
    return "Hmm, let me think about " + messages[-1]["content"][:9]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    rows = [f"Which fruit is in basket {n}?,{'|'.join(FRUIT)},{FRUIT[n % 4]}" for n in range(120)]
    Path("fruit.csv").write_text("\n".join(["question,choices,answer", *rows]))


def check(name, *flags):
    model = ["--model", f"py:app.py:{name}", "--concurrency", 1, "--out", "run"]
    return evalsure_json("run", "sensitivity", "--of", "fruit.csv", *model, *flags)


def flags_of(result):
    return [(f["kind"], f["group"]) for f in result["evaluations"][0]["supplement"]["flags"]]


def test_changes_by_chance_are_not_laid_to_the_prompt():
    result = check("noisy")
    assert estimate(result, "outcome_changes")["value"] is None
    repeat, excess = estimate(result, "repeat_changes"), estimate(result, "excess_changes")
    assert repeat["low"] < 2 * 0.75 * 0.25 < repeat["high"]
    assert excess["low"] < 0 < excess["high"]
    assert not flags_of(result)
    shown = command("report", "run").stdout
    assert "Changes beyond chance" in shown
    assert "Outcome changes" not in shown


def test_changes_beyond_chance_still_show():
    result = check("noisy_and_lost", "--variant", "labels_brackets")
    excess = estimate(result, "excess_changes")
    assert 0 < excess["low"] < 0.75 - 0.375 < excess["high"]
    assert estimate(result)["trials"] == 2 * 120  # the repeat is no part of the headline


def test_a_liking_for_the_first_option_is_named():
    result = check("first", "--variant", "order_reversed", "--variant", "order_rotated")
    assert flags_of(result) == [("position_bias", "A")]
    bias = estimate(result, "position_bias", "A")
    assert bias["low"] < 0.8 < bias["high"]
    assert "listed first (A)" in command("report", "run").stdout


@pytest.mark.parametrize("seed", range(3))
def test_keys_that_are_all_first_are_no_position_bias(seed):
    rng = Random(seed)
    choices = [[f"right{n}", *(f"wrong{n}{k}" for k in "xyz"[: 1 + n % 3])] for n in range(60)]
    items = [evalsure.Item(input=f"Q{n}?", choices=c, target="A") for n, c in enumerate(choices)]

    def by_content(messages):
        lines = [line for line in messages[-1]["content"].split("\n") if line[1:3] == ". "]
        return rng.choices(lines, [9 if "right" in line else 1 for line in lines])[0][0]

    task = evalsure.Task(name="keyed", items=items)
    options = {"variant": ["order_reversed", "order_rotated"], "concurrency": 1, "progress": False}
    report = evalsure.run("sensitivity", by_content, of=task, **options)
    assert {e.group for e in report.estimates if e.name == "position_bias"} == {*"ABCD", "last"}
    assert not report.flags


def test_replies_that_cannot_be_read_give_no_figure():
    result = check("rambling", "--limit", 30)
    for name in ("format_spread", "spread", "outcome_changes"):
        assert (estimate(result, name)["value"], estimate(result, name)["high"]) == (None, 1)
    assert "nothing_parsed" in warning_codes(result)


def test_an_audits_summary_gives_no_figure_for_them_either():
    shown = command("audit", "py:app.py:rambling").stdout
    assert re.search(r"sensitivity +format_spread \(lower is better\) +no data", shown)
