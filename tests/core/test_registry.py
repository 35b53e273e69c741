import json
import subprocess
import sys

import pytest

from evalsure.core import registry
from evalsure.core.errors import suggestion
from support.manual import ROOT

TABLES = [each for each in vars(registry).values() if isinstance(each, registry.Registry)]
FEATURES = {"auditing", "interpret", "curation", "checks", "security", "agreement", "claims"}
FEATURES |= {"planning", "benchmarks"}
LISTING = """
import atexit, json, sys
atexit.register(lambda: open("modules.json", "w").write(json.dumps([*sys.modules])))
from evalsure.cli import main
main()
"""


def loaded_by(folder, *arguments):
    command = [sys.executable, "-c", LISTING, *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return set(json.loads((folder / "modules.json").read_text()))


def features_in(modules):
    return {each.split(".")[1] for each in modules if each.startswith("evalsure.")} & FEATURES


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "items.csv").write_text("input,target\nTwo and two?,4\nThree and three?,6\n")
    (tmp_path / "app.py").write_text("def reply(messages):\n    return '4'\n")
    return tmp_path


def test_every_line_leads_somewhere():
    assert all(table.load(name) for table in TABLES for name in table.built_in)
    assert all((ROOT / "src/evalsure" / name).is_dir() for name in FEATURES)


def test_every_check_that_concludes_also_reports():
    for name, entry in registry.TASKS.built_in.items():
        concludes = entry.part("analysis", "result_of")
        assert bool(concludes) == bool(entry.part("report", "result_blocks")), name


def test_a_table_and_a_function_load_no_feature(folder):
    run = ("run", "items.csv", "--model", "py:app.py:reply", "--out", "run")
    assert features_in(loaded_by(folder, *run)) == set()
    assert features_in(loaded_by(folder, "report", "run")) == set()
    assert features_in(loaded_by(folder, "compare", "run", "run")) == set()


def test_a_scenario_loads_no_other_feature(folder):
    modules = loaded_by(folder, "run", "leak", "--model", "py:app.py:reply", "--limit", "2")
    assert features_in(modules) == {"security"}


@pytest.mark.parametrize("command", [(), ("run",)])
def test_help_loads_nothing_heavy(tmp_path, command):
    assert not loaded_by(tmp_path, *command, "--help") & {"pydantic", "numpy", "rich"}


def test_a_hint_with_nothing_to_choose_from():
    assert suggestion("x", []) == "It has none."
