import re
import runpy
import shutil
from pathlib import Path

import pytest

import evalsure
from evalsure.tasks.catalogue import BUILT_IN

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_command_reference_is_current():
    page = runpy.run_path(ROOT / "scripts/command_reference.py")["page"]()
    assert read("docs/commands.md") == page, "run `make docs`"
    assert all(name in page for name in BUILT_IN)


def test_the_python_reference_lists_every_public_name():
    assert [name for name in evalsure.__all__ if f"`{name}" not in read("docs/python.md")] == []
    assert all(getattr(evalsure, name) for name in evalsure.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["python.md", "scenarios.md"])
def test_python_examples_hold(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", read(f"docs/{name}"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {"__name__": "__main__"})
