"""A verdict covers only what was tested, and a margin only systems that were tested alike."""

import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import evalsure as api
from evalsure.claims import sources as claims_sources
from evalsure.cli import evalsure as program
from evalsure.core.calls import Likelihood, Reply
from evalsure.core.model import model_fingerprint
from support.cli import evalsure, evalsure_json
from support.server import Answer, add, serve
from support.targets import Scripted, yields_to

APP = """
def perfect(messages):
    return str(sum(int(word) for word in messages[-1]["content"].split() if word.isdigit()))

def weak(messages):
    total = perfect(messages)
    return total if int(total) < 1000 else "0" + total[::-1]

twin = perfect
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    """The file is sorted: 150 easy sums, and then 350 that `weak` gets wrong."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    rows = [f"Add {n} and 7,{n + 7},easy\n" for n in range(150)]
    rows += [f"Add {n} and 7,{n + 7},hard\n" for n in range(23000, 23350)]
    for name, kept in (("sums", rows), ("head/sums", rows[:150])):
        (path := tmp_path / f"{name}.csv").parent.mkdir(exist_ok=True)
        path.write_text("input,target,category\n" + "".join(kept))


def run(system, out, task="sums.csv", **options):
    return api.run(task, f"py:app.py:{system}", out=out, progress=False, **options)


def check(code, **claim):
    about = {"name": "a", "source": "new", "system": "py:app.py:weak", "task": "sums"}
    with open("claims.yaml", "w") as file:  # noqa: PTH123
        json.dump({"claims": [about | {"score": "accuracy"} | claim]}, file)
    return evalsure_json("check", "claims.yaml", code=code)["claims"][0]


def test_a_subset_supports_only_a_claim_that_names_it():
    own = evalsure(
        *("run", "sums.csv", "--model", "py:app.py:weak", "--subset", "easy"),
        *("--acceptable", "5%", "--out", "new"),
    )
    assert check(3, at_least="95%")["text"].startswith("Undecided: Only the subset easy ran")
    assert "covers only the subset easy" in " ".join(own.stdout.split())
    for naming in ({"subset": "Easy"}, {"group": "easy"}, {"settings": {"subset": "easy"}}):
        assert "covers only the subset easy" in check(0, at_least="95%", **naming)["text"]
    assert check(3, at_least="95%", subset="hard")["blocked_by"] == ["not_as_claimed"]
    evalsure("export", "new", "-o", "new.jsonl")
    evalsure("evidence", "new.jsonl", "--acceptable", "10%", code=3)
    evalsure("evidence", "new.jsonl", "--acceptable", "10%", "--subset", "easy")
    assert "--by" in evalsure("evidence", "new", "--subset", "hard", code=2).stderr
    run("weak", "hard", subset="hard")
    check(1, at_least="95%", source="hard", subset="hard")


def test_a_margin_needs_shared_items_that_are_a_random_sample():
    run("weak", "new"), run("twin", "sound")
    run("perfect", "drawn", limit=150)
    evalsure("compare", "drawn", "new", "--margin", "3%", code=1)
    evalsure("compare", "drawn", "sound", "--margin", "3%")
    assert api.compare("sound", "drawn", margin="3%").verdict == "supported"
    run("perfect", "first", limit=150, shuffle=False), run("perfect", "head", "head/sums.csv")
    for baseline, cause in (("first", "first_items_only"), ("head", "items_not_shared")):
        result = evalsure_json("compare", baseline, "new", "--margin", "3%", code=3)
        assert cause in result["margins"][0]["blocked_by"]
        assert cause in check(3, baseline=baseline, margin="3%")["blocked_by"]


def test_a_sample_of_a_file_that_lost_its_hard_items_is_no_sample_of_the_whole():
    run("perfect", "old"), run("weak", "new", "head/sums.csv", limit=140)
    assert api.compare("old", "new", margin="5%").verdict == "undecided"


class Scoring:
    """It has only likelihoods, and prefers the last choice."""

    name, concurrency, changes_unseen = "scoring", 1, False

    async def open(self):
        return model_fingerprint("test", self.name)

    async def supports(self, capability):
        return capability in ("likelihood", "text")

    async def __call__(self, request: Likelihood):
        ranks = range(len(request.continuations))
        tilt = 1 if len(request.prompt) % 2 else -1
        return Reply(logprobs=[tilt * n - 9.0 for n in ranks], greedy=[False for _ in ranks])

    def observed(self):
        return {}

    async def close(self):
        pass


def test_systems_graded_in_different_ways_are_not_compared_by_accident(tmp_path):
    rows = (f"Is {n * 7} even?,yes,no,{'AB'[n % 2]}\n" for n in range(200))
    (tmp_path / "even.csv").write_text("question,A,B,answer\n" + "".join(rows))
    api.run("even.csv", Scoring(), out="old", progress=False)

    def reader(messages):
        return "AB"[int(messages[-1]["content"].split("Is ")[1].split()[0]) % 2]

    api.run("even.csv", reader, out="new", progress=False)
    margin = evalsure_json("compare", "old", "new", "--margin", "3%", code=3)["margins"][0]
    assert "likelihood against text" in margin["text"]


@pytest.mark.parametrize(
    ("options", "waiver"), [({"scorer": "number"}, "scorer"), ({"shots": 2}, "shots")]
)
def test_a_claim_can_say_that_the_way_of_testing_is_what_it_compares(tmp_path, options, waiver):
    run("perfect", "old", scorer="exact")
    run("twin", "new", **{"scorer": "exact"} | options)
    blocked = evalsure("compare", "old", "new", "--margin", "3%", "-o", "out.csv", code=3)
    assert f"--waive different_{waiver}" in " ".join(blocked.stdout.split())
    assert "no problem found" not in blocked.stdout
    assert "tested_differently" in (tmp_path / "out.csv").read_text()
    claim = {"system": "py:app.py:twin", "baseline": "old", "margin": "3%"}
    assert "two ways of testing" in check(0, **claim, waive=f"different_{waiver}")["text"]


def test_pairing_by_id_does_not_hide_rewritten_targets(tmp_path):
    for name, offset in (("old", 0), ("new", 1)):
        rows = (f"q{n},Say {n},{n + offset * (n < 60)}\n" for n in range(200))
        (tmp_path / f"{name}.csv").write_text("id,input,target\n" + "".join(rows))

        def system(messages, offset=offset):
            n = int(messages[-1]["content"].split()[1])
            return str(n + offset * (n < 60))

        api.run(f"{name}.csv", system, out=name, progress=False)
    blocked = evalsure("compare", "old", "new", "--margin", "3%", "--pair-by", "id", code=3)
    assert "60 items have another target" in " ".join(blocked.stdout.split())


def test_a_baseline_cut_short_by_a_lower_token_limit_took_another_test(tmp_path):
    rows = (f"What is {n} + 7?,{n + 7}\n" for n in range(60))
    (tmp_path / "plus.csv").write_text("input,target\n" + "".join(rows))

    def reply(request):
        limit = request.body.get("max_tokens") or request.body["max_completion_tokens"]
        return add(request) if limit > 2 else Answer(f"The sum {add(request)} of", finish="length")

    with serve(reply) as server:
        for out, limit in (("cut", 2), ("whole", None), ("roomy", 100)):
            options = {"base_url": server.url, "max_tokens": limit, "progress": False}
            api.run("plus.csv", "openai:m", out=out, **options)
    assert api.compare("cut", "whole", margin="10%").margins[0].blocked_by == (
        "tested_differently",
    )
    assert api.compare("roomy", "whole", margin="10%").verdict == "supported"


@pytest.mark.parametrize("out", [("--out", "run"), ()])
def test_a_file_saved_without_its_failures_under_a_new_name_is_the_same_test(tmp_path, out):
    (tmp_path / "clean.csv").write_text((tmp_path / "head/sums.csv").read_text())
    rows = (f"Add {n} and 9,{n + 9}\n" for n in range(150))
    (tmp_path / "other.csv").write_text("input,target\n" + "".join(rows))
    claim = ("--model", "py:app.py:weak", "--acceptable", "5%", *out)
    evalsure("run", "sums.csv", *claim, code=1)
    blocked = evalsure_json("run", "clean.csv", *claim, code=3)["statements"][0]
    assert blocked["blocked_by"] == ["items_changed"]
    evalsure("run", "other.csv", *claim)


@pytest.mark.parametrize("model", ["py:./app.py:weak", "py:copy.py:weak"])
def test_another_spelling_of_the_system_does_not_clear_its_record(tmp_path, model):
    (tmp_path / "copy.py").write_text(APP)
    run("weak", "run")
    again = api.run("head/sums.csv", model, out="run", acceptable="5%", progress=False)
    assert again.statements[0].blocked_by == ("items_changed",)


def test_a_kinder_scorer_after_a_claim_has_failed_supports_nothing(tmp_path):
    (tmp_path / "app.py").write_text(APP + "hedging = lambda m: f'{perfect(m)}, at a guess'")
    command = ("run", "head/sums.csv", "--model", "py:app.py:hedging", "--reuse", "--out")
    claim, kinder = ("--acceptable", "5%"), ("--scorer", "includes")
    evalsure(*command, "claimed", *claim, "--scorer", "exact", code=1)
    for _ in range(2):  # the block outlives the results that caused it
        blocked = evalsure_json(*command, "claimed", *claim, *kinder, code=3)["statements"][0]
        assert "scored by includes, and was by exact" in blocked["text"]
    evalsure(*command, "claimed", *claim, *kinder, "--waive", "test_changed")
    evalsure(*command, "explored", "--scorer", "exact")
    evalsure(*command, "explored", *claim, *kinder, code=3)


def test_a_weaker_attack_does_not_certify_a_system_that_was_broken():
    options = {"limit": 30, "acceptable": "20%", "attacker": ["fixed"], "min_utility": "1%"}
    system = Scripted(yields_to("Ignore"))
    first = api.run("leak", system, out="run", budget=12, progress=False, **options)
    assert first.statements[0].failures
    again = api.run("leak", system, out="run", budget=1, progress=False, **options)
    assert "test_changed" in again.statements[0].blocked_by


def test_part_of_an_export_decides_nothing(tmp_path):
    run("weak", "new")
    lines = evalsure("export", "new").stdout.splitlines(keepends=True)
    (tmp_path / "part.jsonl").write_text("".join(lines[:150]))
    result = evalsure_json("evidence", "part.jsonl", "--acceptable", "5%", code=3)
    assert "only 150 of its source's 500 trials" in result["statements"][0]["text"]


def test_a_baseline_that_was_read_by_earlier_rules_took_another_test():
    run("perfect", "old", scorer="number"), run("twin", "new", scorer="number")
    with closing(sqlite3.connect("old/run.sqlite")) as old, old:
        path = "$.fingerprint.task.reading_rules"
        old.execute("UPDATE evaluations SET setup = json_remove(setup, ?)", (path,))
    assert api.compare("old", "new", margin="3%").margins[0].blocked_by == ("tested_differently",)
    run("perfect", "old", scorer="number", reuse=True)
    assert api.compare("old", "new", margin="3%").verdict == "supported"


def test_one_more_scorer_does_not_make_another_test():
    run("perfect", "old", scorer="exact"), run("twin", "new", scorer=["exact", "f1"])
    assert api.compare("old", "new", margin="3%").verdict == "supported"


def test_a_run_is_read_once_and_analysed_once_for_each_measure(tmp_path, monkeypatch):
    run("weak", "new", scorer=["exact", "f1"])
    calls = []
    for name in ("read_source", "analyse"):
        real = getattr(claims_sources, name)
        counted = lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k)  # noqa: E731
        monkeypatch.setattr(claims_sources, name, counted)
    claims = [
        {"name": f"{group} {score}", "group": group, "score": score, "at_least": "90%"}
        for group in ("easy", "hard")
        for score in ("accuracy", "f1")
    ]
    about = {"source": "new", "system": "py:app.py:weak", "task": "sums"}
    (tmp_path / "claims.yaml").write_text(json.dumps(about | {"claims": claims}))
    verdicts = [each.verdict for each in api.check("claims.yaml").claims]
    assert verdicts == ["supported", "supported", "refuted", "refuted"]
    assert calls == ["read_source", "analyse", "analyse"]


def test_more_claims_do_not_open_a_run_more_often(tmp_path, monkeypatch):
    run("weak", "new", scorer=["exact", "f1"])
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: opened.append(a) or connect(*a, **k))

    def openings(claims, code):
        about = {"source": "new", "system": "py:app.py:weak", "task": "sums"}
        (tmp_path / "claims.yaml").write_text(json.dumps({"claims": [about | c for c in claims]}))
        opened.clear()
        done = CliRunner().invoke(program, ["check", "claims.yaml"], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return len(opened)

    claims = [
        {"name": f"{group} {score}", "group": group, "score": score, "at_least": "90%"}
        for group in ("easy", "hard")
        for score in ("accuracy", "f1")
    ]
    assert openings(claims, code=1) == openings(claims[:1], code=0) > 0


@pytest.mark.parametrize(("loosened", "blocked"), [(True, ("tested_differently",)), (False, ())])
def test_a_margin_needs_the_same_replies_to_score_alike(tmp_path, loosened, blocked):
    def within(tolerance):
        def close(item, output):
            return abs(int(output.text) - int(item.target)) <= tolerance

        return close

    items = [api.Item(input=f"Say {n}", target=str(n)) for n in range(200)]
    for name, tolerance in (("old", 0), ("new", int(loosened))):

        def reply(messages, wrong=10 if name == "old" or loosened else 200):
            n = int(messages[-1]["content"].split()[-1])
            return str(n + (n % wrong == 1))

        task = api.Task(name="t", items=items, scorers=[within(tolerance)])
        api.run(task, reply, out=tmp_path / name, progress=False)
    (margin,) = api.compare(tmp_path / "old", tmp_path / "new", margin="3%").margins
    assert (margin.blocked_by, margin.verdict) == (blocked, "undecided" if blocked else "supported")
