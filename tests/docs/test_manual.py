import re
import runpy

import pytest

import evalsure
from evalsure.core.registry import TASKS
from support.manual import PAGES, ROOT, anchors, prose, read


def broken_links(text, page):
    def resolves(target):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        return path.exists() and (not anchor or anchor in anchors(read(path)))

    targets = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(text))
    return [target for target in targets if not resolves(target)]


def test_the_command_reference_is_current():
    page = runpy.run_path(ROOT / "scripts/command_reference.py")["page"]()
    assert read("docs/commands.md") == page, "run `make docs`"
    assert all(name in page for name in TASKS)


def test_the_python_reference_lists_every_public_name():
    assert [name for name in evalsure.__all__ if f"`{name}" not in read("docs/python.md")] == []
    assert all(getattr(evalsure, name) for name in evalsure.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(read(page), page) == []


def test_a_broken_link_is_found():
    text = "[a](gone.md) [b](runs.md#gone) [c](#gone) [d](methods.md#evalsurestats) [e](#f1)"
    assert broken_links(text, ROOT / "docs/scorers.md") == ["gone.md", "runs.md#gone", "#gone"]


def test_the_readme_links_every_page():
    readme = read("README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
