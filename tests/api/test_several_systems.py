"""Several systems in one command, and a trend over runs."""

import json
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner
from scipy.stats import beta

import evalsure
from evalsure.api.systems import systems_in
from evalsure.cli import evalsure as program
from evalsure.core.record import Options
from support import cli

APP = """
def adds(messages):
    careless = messages[0]["content"] == "Guess."
    n = int(messages[-1]["content"].split()[1])
    return str(n + 7 * (n % 2 or not careless))

def zero(messages):
    return messages[-1]["content"].split()[1]
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sums.csv").write_text(
        "input,target\n" + "".join(f"Add {n} to 7,{n + 7}\n" for n in range(40))
    )


def adder(wrong, name=None, asked=None):
    def reply(messages, wrong):
        n = int(messages[-1]["content"].split()[1])
        if asked is not None:
            asked.append(n)
        return str(n + 7 * (n >= wrong))

    reply.__name__ = name or f"wrong{wrong}"
    return partial(reply, wrong=wrong)  # so that its fingerprint shows the setting


def run(models, **options):
    return evalsure.run("sums.csv", models, progress=False, **options)


def test_two_prompts_by_two_models():
    Path("app.py").write_text(APP)
    Path("careful.txt").write_text("Take care.")
    models = ("--model", "py:app.py:adds", "--model", "py:app.py:zero")
    prompts = ("--system-prompt", "careful.txt", "--system-prompt", "Guess.")
    result = cli.evalsure_json("run", "sums.csv", *models, *prompts, "--acceptable", "20%", code=1)
    systems, (row,) = result["grid"]["systems"], result["grid"]["rows"]
    assert [each.partition("-")[0] for each in systems] == [
        f"py:app.py:{model} + {prompt}"
        for model in ("adds", "zero")
        for prompt in ("careful", "guess")
    ]
    assert [cell["value"] for cell in row["cells"]] == [1, 0.5, 0, 0]
    assert row["cells"][0]["low"] == pytest.approx(0.025 ** (1 / 40), abs=1e-3)
    assert [each["value"] for each in result["differences"]] == [-0.5, -1, -1]
    stored = evalsure.report(result["source"])
    assert stored.to_dict()["grid"] == result["grid"]
    stored.save("grid.md")
    page = Path(result["source"], "report.html").read_text()
    assert all("91.1% to 100%" in text for text in (str(stored), Path("grid.md").read_text(), page))


def test_a_system_that_is_picked_out_needs_a_stricter_level():
    # No failure in 40 certifies 8% at 95%, and not at 97.5%.
    assert beta.ppf(0.95, 1, 40) < 0.08 < beta.ppf(0.975, 1, 40)
    both = run([adder(0, "a"), adder(0, "b")], acceptable="8%", out="both")
    assert both.verdict == "supported"
    one = run([adder(0), adder(20)], acceptable="8%", out="one")
    assert [each.verdict for each in one.statements] == ["undecided", "refuted"]
    assert one.verdict == evalsure.report("one").verdict == "refuted"
    picked = evalsure.report("one", system="wrong0", acceptable="8%")
    assert (picked.verdict, picked.statements[0].confidence) == ("undecided", 0.975)
    assert evalsure.report("one", system="wrong0", acceptable="10%").verdict == "supported"


def test_a_margin_is_against_the_first_system():
    report = run([adder(0), adder(30)], margin="10%")
    assert (report.verdict, report.margins[0].baseline) == ("refuted", "wrong0")
    assert evalsure.report(report.source).verdict == "refuted"


def test_they_share_one_limit_and_resume_together():
    asked = []
    models = [adder(0, name, asked) for name in "abc"]
    with pytest.raises(evalsure.RunStopped) as stopped:
        run(models, max_calls=50, acceptable="20%")
    so_far = evalsure.report(stopped.value.folder)
    assert (len(asked), so_far.complete, so_far.verdict) == (50, False, "undecided")
    report = run(models, acceptable="20%")
    assert (len(asked), report.source, report.verdict) == (120, stopped.value.folder, "supported")


def test_a_claim_on_a_grid_that_was_run_again_is_superseded():
    first, _ = (run([adder(0, "a"), adder(0, "b")]) for _ in range(2))
    claim = {"name": "a", "source": str(first.source), "system": "a", "task": "sums"}
    claim |= {"score": "accuracy", "acceptable": "20%"}
    Path("claims.yaml").write_text(json.dumps({"claims": [claim]}))
    assert evalsure.check("claims.yaml").to_dict()["claims"][0]["blocked_by"] == ["superseded"]


def test_flags_go_to_the_models_that_can_use_them():
    flags = {"base_url": "http://localhost:1/v1", "dtype": "float32"}
    chosen = systems_in(["openai:a", "org/local", "py:app.py:f"], Options("run", flags))
    assert [[*each.given.beyond()] for each in chosen] == [["base_url"], ["dtype"], []]


@pytest.mark.parametrize(
    ("models", "options", "said"),
    [
        (["openai:a", "anthropic:b"], {"base_url": "http://localhost:1"}, "--base-url cannot"),
        (["openai:a", "openai:b"], {"price_input": 1, "price_output": 1}, "--price-input cannot"),
        ([adder(0), adder(0)], {}, "Give each system once"),
        ([adder(0)], {"system_prompt": "gone.txt"}, '--system-prompt: there is no file "gone.txt"'),
    ],
)
def test_what_cannot_be_meant_is_refused(models, options, said):
    with pytest.raises(evalsure.InputError, match=said):
        run(models, **options)
    assert not Path("runs").exists()


def test_a_trend_orders_runs_and_counts_copies_once():
    began = datetime.now(UTC)
    run(adder(0, "app"), out="runs/b")
    run(adder(20, "app"), out="runs/b")  # which keeps the first under earlier/
    run(adder(19, "app"), out="runs/a")
    run(adder(19, "app"), out="runs/c", scorer="exact")
    shutil.copytree("runs/a", "runs/a-copy")
    CliRunner().invoke(program, ["export", "runs/c", "-o", "c.jsonl"])
    trend = evalsure.trend("c.jsonl", "runs")
    assert [each.estimate.value for each in trend.runs] == [1, 0.5, 0.525, 0.525]
    assert began < trend.runs[0].date < trend.runs[-1].date < datetime.now(UTC)
    assert [each.changed for each in trend.runs] == [(), ("system",), ("system",), ("test",)]
    assert [each.direction for each in trend.runs] == [None, "worse", None, None]
    drop = trend.runs[1].change
    assert (drop.value, drop.adjusted_p_value) == (-0.5, pytest.approx(3 * drop.p_value))
    for name in ("trend.html", "trend.csv", "trend.json", "trend.md") * 2:
        trend.save(name)
    assert Path("trend.html").read_text().count("<circle") == 4


def test_an_old_run_has_no_date():
    old = Path(__file__).parents[1] / "compatibility/format1/run"
    shutil.copytree(old, "old")
    done = CliRunner().invoke(program, ["trend", "old", "--json"])
    assert {each["date"] for each in json.loads(done.stdout)["runs"]} == {None}


def test_logs_are_dated_by_their_rows():
    for name, day, start in (("a", 9, 0), ("b", 2, 100)):
        rows = (
            f"Add {n} to 7,{n + 7},{n + 7},2026-03-0{day}T10:00:0{n % 5}Z\n"
            for n in range(start, start + 5)
        )
        Path(f"{name}.csv").write_text("input,target,reply,timestamp\n" + "".join(rows))
        evalsure.score(f"{name}.csv", progress=False)
    first, second = evalsure.trend("runs").runs
    assert (first.date, second.date.day) == (datetime(2026, 3, 2, 10, 0, 4, tzinfo=UTC), 9)
    assert (second.change, second.changed) == (None, ("items",))
