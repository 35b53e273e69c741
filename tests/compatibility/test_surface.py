"""No public name, parameter, flag or JSON key may vanish or change. Additions pass."""

import inspect
import json
import re
from pathlib import Path

import pytest

import evalsure
from support import program, surface

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def lost(name, facts):
    places = json.loads((HERE / name).read_text(encoding="utf-8"))
    return sorted({f"{place}: {fact}" for place in places for fact in places[place]} - {*facts})


def test_nothing_recorded_is_lost():
    facts = {*surface.without_torch()}
    assert lost("surface.json", facts) == []
    planted = ["flags evalsure run: --limit=1", "json report: estimates[].low"]
    assert lost("surface.json", facts - {*planted} | {"json report: new"}) == planted


@pytest.mark.local
def test_nothing_recorded_of_local_models_is_lost(tmp_path):
    assert lost("surface_local.json", surface.with_torch(tmp_path)) == []


@pytest.mark.parametrize(
    "part", [program.a_task_of_its_own, program.a_scenario_of_its_own, program.statistics]
)
def test_the_rest_of_the_program_works(part):
    part()


def test_the_program_and_the_manual_cover_every_name():
    source, docs = inspect.getsource(program), HERE.parents[1] / "docs"
    for module, page in ((evalsure, "python.md"), (evalsure.stats, "methods.md")):
        manual = (docs / page).read_text(encoding="utf-8")
        assert [name for name in module.__all__ if not re.search(rf"`{name}\b", manual)] == []
    unused = [name for name in evalsure.__all__ if f"evalsure.{name}" not in source]
    unused += [name for name in evalsure.stats.__all__ if f"stats.{name}" not in source]
    assert unused == []
