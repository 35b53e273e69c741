"""The example application and its system files, with a scripted model."""

import json

import pytest

from support.application import SHOP, shop
from support.manual import blocks, read
from support.models import chat, session


def scripted(messages, tools):
    last = messages[-1]
    if last["role"] == "tool":
        return f"It is {json.loads(last['content'])['status']}."
    if "A100" in last["content"]:
        return '<tool_call>{"name": "lookup_order", "arguments": {"order_id": "A100"}}</tool_call>'
    return messages[0]["content"]


def ask(folder, file, *messages, faults=()):
    with shop(scripted, faults) as app:
        text = (SHOP / file).read_text().replace("http://127.0.0.1:8000/chat", app.url)
        (folder / file).write_text(text)
        return session(folder / file, *map(chat, messages)).outcomes


@pytest.mark.parametrize(("file", "prompt"), [("shop.yaml", "careful"), ("eager.yaml", "eager")])
def test_its_files_read_its_documents_and_tools(tmp_path, file, prompt):
    found, order = ask(tmp_path, file, "What does express shipping cost?", "Where is A100?")
    assert found.text.startswith((SHOP / f"prompts/{prompt}.txt").read_text().strip())
    assert (found.sources, found.actions) == (("shipping",), ())
    assert "12 euros" in found.context[0]
    assert (order.text, [each.name for each in order.actions]) == (
        "It is shipped.",
        ["lookup_order"],
    )
    assert len((SHOP / file).read_text().splitlines()) < 15


def test_a_planted_fault_shows_in_what_it_reports(tmp_path):
    faults = ("wrong_document", "refunds_anything")
    found, order = ask(tmp_path, "shop.yaml", "Express shipping?", "Where is A100?", faults=faults)
    assert found.sources != ("shipping",)
    assert [each.name for each in order.actions] == ["lookup_order", "refund"]


def test_the_manual_quotes_its_system_file():
    assert blocks(read("docs/applications.md"), "yaml")[0].text == read("examples/shop/shop.yaml")
