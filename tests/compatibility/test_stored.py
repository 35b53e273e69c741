"""What the first release wrote must open, report and resume for good. Never remake these files."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from pytest import approx
from scipy.stats import binomtest

import evalsure
from evalsure.cli import evalsure as command_line
from evalsure.models.local.patches import read_patches
from support.stored import FORMAT_1, RUNS, figures, printed

RECORDED = json.loads((FORMAT_1 / "figures.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))


def assert_as_recorded(source):
    found = figures(printed(f"report {source}"))
    for name, recorded in RECORDED.items():
        assert found[name] == approx(recorded, abs=1e-6), name


def test_the_run_is_of_format_1_and_names_no_machine():
    with closing(sqlite3.connect("run/run.sqlite")) as run:
        assert run.execute("PRAGMA user_version").fetchone() == (1,)
    assert printed("report run")["evaluations"][-1]["dataset"]["folder"] == "benchmark"


@pytest.mark.parametrize(
    ("name", "events", "units"),
    [("sums / accuracy", 6, 8), ("judged / pass_rate", 3, 8), ("leak / attack_success", 3, 3)],
)
def test_the_recorded_figures_are_those_that_the_scripts_give(name, events, units):
    exact = binomtest(events, units).proportion_ci()
    assert RECORDED[name][:3] == approx([events / units, *exact], abs=1e-6)


@pytest.mark.parametrize("source", ["run", "export.jsonl"])
def test_a_source_gives_the_recorded_figures(source):
    assert_as_recorded(source)
    evalsure.report(source).save("page.html")
    assert "What is twice 7?" in Path("page.html").read_text(encoding="utf-8")


def test_an_export_holds_all_that_it_did():
    lines = Path("export.jsonl").read_text(encoding="utf-8").splitlines()

    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(within, old, new))
        return old == new

    assert within([*map(json.loads, lines)], printed("export run")["trials"])


def test_an_export_to_two_places_is_refused():
    done = CliRunner().invoke(command_line, ["export", "run", "-o", "a.jsonl", "-o", "b.jsonl"])
    assert (done.exit_code, [*Path().glob("?.jsonl")]) == (2, [])


def test_the_run_resumes_with_no_call_and_no_new_use():
    for line in RUNS:
        assert printed(f"{line} --reuse")["complete"]
    assert not Path("calls.log").exists()
    assert not Path("run/earlier").exists()
    assert printed("dataset card benchmark")["test_uses"] == 1
    assert_as_recorded("run")


def test_extending_the_run_makes_only_the_new_calls():
    printed(RUNS[0].replace("--samples 2", "--samples 3 --reuse"))
    assert len(Path("calls.log").read_text(encoding="utf-8").split()) == 8


def test_the_benchmark_is_intact_and_keeps_its_labels():
    assert printed("dataset verify benchmark")["intact"]
    kappa = printed("dataset collect benchmark")["agreement"]["estimates"][0]
    assert (kappa["value"], kappa["units"]) == (approx((7 / 8 - 1 / 2) / (1 / 2)), 8)
    printed(RUNS[-1].replace("--out run", "--out another"))
    assert printed("dataset card benchmark")["test_uses"] == 2


def test_sheets_that_were_handed_out_can_still_be_collected():
    Path("benchmark/labels.jsonl").unlink()
    collected = printed("dataset collect benchmark benchmark/sheets/first.csv --labelled-by model")
    assert collected["added"] == 8


def test_the_patch_is_read():
    (patch,) = read_patches([Path("patch.safetensors")])
    assert np.outer(patch.update.left, patch.update.right).tolist() == [[3, 4, 5], [6, 8, 10]]
