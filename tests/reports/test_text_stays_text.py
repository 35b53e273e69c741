import csv
import math
from html.parser import HTMLParser

import pytest
from hypothesis import given, strategies as st

import evalsure
from evalsure import Item, Task
from evalsure.core.wording import percent
from support import cli

HOSTILE = [
    "<img src=x onerror=alert(1)></script>",
    "=1+2",
    "[bold red]x[/] | ![a](http://127.0.0.1/a)",
    "\x1b[2J\x1b]0;title\x07\u202e\U000e0041",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    items = [Item(id=text, input=text, target="x", category=text) for text in HOSTILE]
    return evalsure.run(
        Task(name="<b>task</b>", items=items),
        lambda messages: messages[-1]["content"],
        out=tmp_path_factory.mktemp("hostile"),
    )


def test_in_a_page(report):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed((report.source / "report.html").read_text())
    assert "img" not in tags
    assert tags.count("script") == 1
    assert HOSTILE[0] in texts
    assert "\\U000e0041" in "".join(texts)


def test_in_a_terminal(report):
    for command in ("show", "report"):
        shown = cli.evalsure(command, report.source).stdout
        assert not set(shown) & set("\x1b\x07\u202e\U000e0041")
        assert "\\x1b[2J" in shown
        assert "[bold red]x[/]" in shown


def test_in_a_spreadsheet(report, tmp_path):
    report.save(tmp_path / "r.csv")
    groups = [row["group"] for row in csv.DictReader((tmp_path / "r.csv").read_text().splitlines())]
    assert "'=1+2" in groups


def test_in_markdown(report, tmp_path):
    from markdown_it import MarkdownIt

    report.save(tmp_path / "r.md")
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "r.md").read_text())
    assert not any(tag in page for tag in ("<img", "<a ", "<b>"))
    assert f">{HOSTILE[2]}</td>" in page


def test_a_rate_of_zero_is_never_shown_as_a_bare_percentage(report):
    assert "none passed" in str(report)
    assert " 0%" not in str(report)
    assert " 0.0%" not in str(report)


@given(st.floats(1e-9, 1 - 1e-9))
def test_bounds_round_outward_and_never_to_zero_or_all(rate):
    low, near, high = (float(percent(rate, way)[:-1]) for way in (math.floor, round, math.ceil))
    assert 0 < low <= near <= high < 100
    assert low - 1e-9 <= 100 * rate <= high + 1e-9
