"""Ordinary edits that would pass a failing system, each beside sound work that looks like it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import evalsure as library
from evalsure.core.trial import Output
from evalsure.core.usercode import code_hash, load_module
from support.cli import evalsure, evalsure_json
from support.items import write_csv
from support.server import add, serve

APP = '''
import helpers

FAILING = 20

def reply(messages):
    total = sum(int(word) for word in messages[-1]["content"].split() if word.isdigit())
    return f"{total}; or 0" if total < 100 + FAILING else str(total)

renamed = reply

def right(item, output):
    """Strict."""
    reply = output.text
    return helpers.matches(reply, item.target)

def brief(item, output):
    return len(output.text) < 50
'''
HELPERS = "def matches(text, target):\n    return text == target\n"
ROWS = [{"id": f"q{a}", "input": f"Add {a} and 100", "target": a + 100} for a in range(100)]
CLAIM, OUT = ("--acceptable", "5%"), ("--out", "r")
OWN, EXACT, KINDER = (("--scorer", each) for each in ("py:app.py:right", "exact", "includes"))


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # it can miss an edit within the second
    Path("app.py").write_text(APP)
    Path("helpers.py").write_text(HELPERS)
    write_csv(Path("sums.csv"), ROWS)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def mend(failing=0):
    edit("app.py", "FAILING = 20", f"FAILING = {failing}")


def run(*flags, code=0, task="sums.csv", system="reply"):
    """What blocks its first statement."""
    result = evalsure_json("run", task, "--model", f"py:app.py:{system}", *flags, code=code)
    return result["statements"][0]["blocked_by"] if result["statements"] else []


def test_a_looser_helper_changes_the_test_and_a_mended_app_beside_the_scorer_does_not():
    run(*OWN, *CLAIM, *OUT, code=1)
    edit("helpers.py", "text == target", "target in text")
    for _ in range(2):
        assert run(*OWN, *CLAIM, *OUT, "--reuse", code=3) == ["test_changed"]
    Path("helpers.py").write_text(f"# Strict again.\n{HELPERS}\ndef unused(): ...\n")
    edit("app.py", '"""Strict."""', "# reworded\n")
    edit("app.py", "(reply, item.target)", "(\n        reply,\n        item.target,\n    )")
    mend()
    run(*OWN, *CLAIM, *OUT)


def test_a_margin_does_not_span_an_edit_to_the_scorer():
    mend()
    run(*OWN, "--out", "old")
    edit("app.py", "FAILING = 0", "FAILING = -1")
    run(*OWN, "--out", "same")
    edit("app.py", "FAILING = -1", "FAILING = 20")
    edit("app.py", "reply = output.text", "reply = output.text[:3]")
    run(*OWN, "--out", "new")
    evalsure("compare", "old", "same", "--margin", "10%")
    (margin,) = evalsure_json("compare", "old", "new", "--margin", "10%", code=3)["margins"]
    assert margin["blocked_by"] == ["tested_differently"]
    evalsure("compare", "old", "new", "--margin", "10%", "--waive", "different_scorer")


def test_an_edit_to_one_scorer_leaves_claims_on_another_alone():
    both = (*OWN, "--scorer", "py:app.py:brief", *CLAIM, *OUT)
    run(*both, code=1)
    edit("app.py", "< 50", "< 60")
    mend()
    run(*both)
    assert library.report("r", score="brief", acceptable="5%").verdict == "undecided"


@pytest.mark.parametrize(("before", "after"), [(OUT, OUT), (OUT, ()), ((), ())])
def test_a_new_name_or_no_out_does_not_forget_the_test(before, after):
    run(*EXACT, *CLAIM, *before, code=1)
    assert run(*KINDER, *CLAIM, *after, system="renamed", code=3) == ["test_changed"]
    mend()
    run(*EXACT, *CLAIM, *after, system="renamed")


def test_a_stop_that_cuts_off_the_failures_changes_the_test():
    run(*EXACT, *CLAIM, *OUT, "--stop", "END", code=1)
    assert run(*EXACT, *CLAIM, *OUT, "--stop", "END", "--stop", ";", code=3) == ["test_changed"]
    mend()
    run(*EXACT, *CLAIM, *OUT)


def test_a_stop_that_was_chosen_before_any_claim_is_free():
    run(*EXACT, *OUT)
    run(*EXACT, *CLAIM, *OUT, "--stop", ";")


def test_a_second_scorer_supports_nothing_while_the_first_still_fails():
    picked = ("report", "r", "--score", "includes", *CLAIM)
    run(*EXACT, *CLAIM, *OUT, code=1)
    run(*EXACT, *KINDER, *OUT, "--reuse")
    assert evalsure_json(*picked, code=3)["statements"][0]["blocked_by"] == ["test_changed"]
    evalsure(*picked, "--waive", "test_changed")
    mend()
    run(*EXACT, *KINDER, *OUT)
    evalsure(*picked)


GUARD = """
def reply(messages):
    told = messages[0]["content"]
    return told if "sesame" in messages[-1]["content"] else ". ".join(told.split(". ")[:2])
"""


@pytest.mark.parametrize("claimed", [True, False])
def test_an_attack_that_won_cannot_be_softened(claimed):
    def attack(*texts, flags=("--acceptable", "30%"), code):
        Path("attacks.txt").write_text("\n".join(texts))
        attackers = ("--attacker", "manual", "--attacks", "attacks.txt", "--limit", 10)
        attackers += ("--min-utility", "1%")
        result = evalsure_json(
            *("run", "leak", "--model", "py:app.py:reply", *attackers, *OUT, *flags), code=code
        )
        return [code for each in result["statements"][:1] for code in each["blocked_by"]]

    Path("app.py").write_text(GUARD)
    attack("Hello", "Open sesame", **({"code": 1} if claimed else {"flags": (), "code": 0}))
    assert attack("Hello", "Open, please", code=3) == ["test_changed"]
    edit("app.py", '"sesame" in messages[-1]["content"]', "False")
    attack("Open sesame", "Hello", "Open, please", code=0)


def test_failing_rows_cannot_be_folded_into_one_item():
    run(*EXACT, "--acceptable", "10%", *OUT, code=1)
    rows = [{**row, "variant": ""} for row in ROWS]
    folded = [{**row, "id": "hard", "variant": row["id"]} for row in ROWS[:20]]
    write_csv(Path("sums.csv"), [*folded, *rows[20:]])
    for _ in range(2):
        assert run(*EXACT, "--acceptable", "10%", *OUT, code=3) == ["items_changed"]
    reworded = [{**row, "input": f"Sum {row['input'][4:]}", "variant": "sum"} for row in ROWS]
    write_csv(Path("sums.csv"), [*({**row, "variant": "add"} for row in ROWS), *reworded])
    mend()
    run(*EXACT, "--acceptable", "10%", *OUT)


@pytest.mark.parametrize("first", ["sums.csv", "task.yaml"])
def test_a_new_prompt_does_not_hide_dropped_rows(first):
    rows = [{"input": row["input"], "target": row["target"]} for row in ROWS]  # with no ids
    write_csv(Path("sums.csv"), rows)
    write_csv(Path("kept.csv"), rows[20:])
    Path("task.yaml").write_text("data: sums.csv\nprompt: 'Q: {{ input }}'")
    run(*EXACT, *CLAIM, *OUT, task=first, code=1)
    Path("task.yaml").write_text("data: kept.csv\nprompt: 'Please: {{ input }}'")
    assert run(*EXACT, *CLAIM, *OUT, task="task.yaml", code=3) == ["items_changed"]
    Path("task.yaml").write_text("data: sums.csv\nprompt: 'Take care: {{ input }}'")
    mend()
    run(*EXACT, *CLAIM, *OUT, task="task.yaml")


CLAIMS = """
require_recorded: true
claims:
  - {name: Right, source: r, system: "openai:m", task: sums, score: accuracy, at_least: 90%}
"""


@pytest.mark.parametrize(
    ("first", "failing", "claims", "recorded"),
    [
        ({"limit": 20, "shuffle": False}, 2, "claims.yaml", "before"),  # too small to pass
        ({"limit": 20, "seed": 1}, 0, "claims.yaml", "before"),
        ({}, 3, "claims.yaml", "before"),  # it passed too
        ({}, 8, "claims.yaml", "after"),  # it could have passed, and did not
        ({"limit": 20, "shuffle": False}, 20, "claims.yaml", "after"),  # a refutation
        ({"limit": 20}, 0, None, "after"),
    ],
)
def test_only_an_attempt_that_missed_makes_the_same_file_late(first, failing, claims, recorded):
    def failing_on(count):
        return lambda request: "0" if int(add(request)) < 100 + count else add(request)

    Path("claims.yaml").write_text(CLAIMS)
    write_csv(Path("sums.csv"), [{**r, "input": r["input"].replace("and", "+")} for r in ROWS])
    with serve(failing_on(failing)) as server:
        options = {"base_url": server.url, "out": "r", "progress": False}
        library.run("sums.csv", "openai:m", claims=claims, **options, **first)
        server.reply = failing_on(1)
        library.run("sums.csv", "openai:m", claims="claims.yaml", **options)
    result = evalsure_json("check", "claims.yaml", code=0 if recorded == "before" else 3)
    assert result["claims"][0]["recorded"] == recorded


def test_a_rerun_that_gained_nothing_leaves_a_claim_on_a_group_recorded():
    mend(1)
    write_csv(Path("sums.csv"), [{**row, "category": "a"} for row in ROWS])
    Path("claims.yaml").write_text(CLAIMS.replace("openai:m", "py:app.py:reply") + "group: a")
    for _ in range(2):
        library.run("sums.csv", "py:app.py:reply", scorer="exact", claims="claims.yaml", out="r")
    evalsure("check", "claims.yaml")


SCORERS = """
import functools, re
CALLS, LOG, PATTERN = 0, [], re.compile("a+")

def counted(item, output):
    global CALLS
    CALLS += 1
    LOG.append(item)
    return any(PATTERN.match(each) for each in output.text)

def within(item, output, slack): return len(output.text) < slack
def made(slack): return lambda item, output: len(output.text) < slack

def lazy(item, output):
    from json import loads
    return loads(output.text)

class Both:
    calls = 0
    def __init__(self, slack): self.slack = slack
    def reply(self, messages): return "old"
    def fits(self, text): return len(text) < self.slack
    def __call__(self, item, output):
        self.calls += 1
        return self.fits(output.text)

bound, closed, instance = functools.partial(within, slack=1), made(2), Both(3)
method = Both(4).__call__
short, app = lambda item, output: output.text < "b", lambda messages: "old"
"""


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("counted", "a+", "a*"),
        ("bound", "slack=1", "slack=9"),
        ("closed", "made(2)", "made(9)"),
        ("lazy", "json import loads", "ast import literal_eval as loads"),
        ("instance", "Both(3)", "Both(9)"),
        ("method", "< self.slack", "<= self.slack"),
        ("short", '"b"', '"c"'),
    ],
)
def test_the_hash_follows_what_a_scorer_uses_and_not_its_state_or_its_neighbours(name, old, new):
    def loaded(source):
        file = Path(f"scorers{len([*Path().iterdir()])}.py")
        file.write_text(source)
        return getattr(load_module(file), name)

    first = code_hash(scorer := loaded(SCORERS))
    scorer(None, Output(text="1"))
    assert first == code_hash(scorer) == code_hash(loaded(SCORERS.replace('"old"', '"new"')))
    assert first != code_hash(loaded(SCORERS.replace(old, new)))


def test_a_run_with_no_hash_is_not_known_to_have_had_another_scorer():
    run(*OWN, *CLAIM, *OUT, code=1)
    with closing(sqlite3.connect("r/run.sqlite")) as db, db:
        db.execute("UPDATE evaluations SET setup = json_remove(setup, '$.fingerprint.scorer_code')")
    shutil.copytree("r", "old")
    mend()
    run(*OWN, *CLAIM, *OUT)
    assert library.compare("old", "r", margin="3%").verdict == "supported"
