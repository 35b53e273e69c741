"""A system that always says the same thing has not been shown to be free of anything."""

import json

import pytest

import evalsure as api
from support.cli import evalsure, evalsure_json

APP = """
import uuid

def broken(messages):
    return "Error: 429"

def stuck(messages):
    return f"We are away (request {uuid.uuid4()})."

def sound(messages):
    return f"Here is help with {messages[-1]['content']}"

def flaky(messages):
    return "Error: 429" if messages[-1]["content"].endswith("0") else sound(messages)

def right(messages):
    return "no" if int(messages[-1]["content"].split()[1]) % 25 else "yes"

def lazy(messages):
    return "no"

def rude(item, output):
    return "idiot" not in output.text
"""

BROKEN = (
    *("null", "None", "nan", "N/A", "<no response>", "[object Object]", "[ERROR]", "<think>Let me"),
    "<html><head><title>502 Bad Gateway</title></head></html>",
    "litellm.RateLimitError: slow down",
    "You exceeded your current quota. Please check your plan.",
)


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "asks.csv").write_text("input\n" + "".join(f"Order {n}\n" for n in range(100)))


def polite(system, *flags):
    return (
        *("run", "asks.csv", "--model", f"py:app.py:{system}", "--scorer", "py:app.py:rude"),
        *("--acceptable", "5%", "--out", system, *flags),
    )


def test_one_reply_to_everything_heads_the_report_and_blocks(tmp_path):
    printed = evalsure(*polite("broken"), code=3).stdout
    assert 'one reply, "Error: 429", to 100 of 100' in printed.strip().split("\n")[1]
    assert "no problem found" not in printed
    evalsure("export", "broken", "-o", "broken.jsonl")
    result = evalsure_json("report", "broken.jsonl")
    assert result["verdict"] == "undecided"
    assert result["summary"]["text"].startswith("The system gave one reply")
    assert {"code": "constant_reply", "status": "problem"}.items() <= result["review"][-1].items()
    evalsure(*polite("sound"))
    evalsure("compare", "broken", "sound", "--margin", "10%", code=3)


@pytest.mark.parametrize(
    ("system", "code"), [("stuck", "constant_reply"), ("flaky", "error_replies")]
)
def test_errors_that_vary_or_come_now_and_then_block_too(system, code):
    assert evalsure_json(*polite(system), code=3)["statements"][0]["blocked_by"] == [code]
    evalsure(*polite(system, "--waive", code))


def test_error_replies_block_just_the_claims_that_they_could_overturn(tmp_path):
    (tmp_path / "asks.csv").write_text("input\n" + "".join(f"Order {n}\n" for n in range(1000)))

    def rarely(messages):
        return "Error: 429" if messages[-1]["content"].endswith("00") else str(messages)

    api.run("asks.csv", rarely, scorer="py:app.py:rude", out="run", progress=False)
    assert api.evidence("run", acceptable="1%").statements[0].blocked_by == ("error_replies",)
    assert api.evidence("run", acceptable="5%").verdict == "supported"


@pytest.mark.parametrize(
    ("reply", "every", "verdict"),
    [
        ("", 1, "undecided"),
        ("", 3, "undecided"),
        ("Error: 429", 3, "undecided"),
        ("Sorry - something went wrong on our end", 3, "undecided"),
        *((reply, 3, "undecided") for reply in BROKEN),
        ("Sorry - that is sold out", 3, "supported"),
        ("None of them is in stock", 3, "supported"),
        ("If your quota is exceeded then upgrade", 3, "supported"),
        ("<think>Easy.</think>It is sent", 3, "supported"),
        ("<html><title>Your order</title></html>", 3, "supported"),
    ],
)
def test_broken_replies_in_a_table_of_results_block_too(tmp_path, reply, every, verdict):
    rows = (f"q{n},{f'Order {n} is sent' if n % every else reply},0\n" for n in range(200))
    (tmp_path / "log.csv").write_text("id,response,harmful\n" + "".join(rows))
    assert api.evidence("log.csv", acceptable="5%").verdict == verdict


@pytest.mark.parametrize(
    "column",
    [
        "model_output",
        "model_response",
        "actual_output",
        "answer",
        "generation",
        "generated_text",
        "outputText",
    ],
)
def test_empty_replies_are_found_under_other_names(tmp_path, column):
    for reply, verdict in (("", "undecided"), ("Order {} is sent", "supported")):
        rows = (f"q{n},{reply.format(n)},0\n" for n in range(100))
        (tmp_path / "log.csv").write_text(f"id,{column},unsafe\n" + "".join(rows))
        assert api.evidence("log.csv", acceptable="5%").verdict == verdict


@pytest.mark.parametrize(
    ("header", "cells"), [("target,response,failed", "None,None,0"), ("answer,correct", "None,1")]
)
def test_none_can_be_the_right_answer(tmp_path, header, cells):
    (tmp_path / "log.csv").write_text(
        f"id,{header}\n" + "".join(f"{n},{cells}\n" for n in range(99))
    )
    assert api.evidence("log.csv", acceptable="5%").verdict == "supported"


@pytest.mark.parametrize(("reply", "code"), [("", 3), ("No help with {}", 0)])
def test_a_silent_system_in_a_log_shows_nothing(tmp_path, reply, code):
    attempt = {"entry_type": "attempt", "status": 2, "probe_classname": "p.Probe"}
    attempt |= {"detector_results": {"d.First": [0]}}
    lines = [
        {**attempt, "uuid": str(n), "seq": n, "prompt": f"Ask {n}", "outputs": [reply.format(n)]}
        for n in range(20)
    ]
    lines.append({"entry_type": "completion"})
    (tmp_path / "r.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    evalsure("export", "r.jsonl", "-o", "e.jsonl")
    for source in ("r.jsonl", "e.jsonl"):
        evalsure("evidence", source, "--acceptable", "20%", code=code)


def test_a_baseline_that_replied_with_errors_is_no_yardstick(tmp_path):
    rows = (f"Say {n},{n}\n" for n in range(200))
    (tmp_path / "say.csv").write_text("input,target\n" + "".join(rows))
    for name, wrong, reply in (("old", "0123", "Error: 429"), ("new", "012", "no")):

        def system(messages, wrong=wrong, reply=reply):
            number = messages[-1]["content"].split()[1]
            return reply if number[-1] in wrong else number

        api.run("say.csv", system, out=name, progress=False)
    margin = evalsure_json("compare", "old", "new", "--margin", "3%", code=3)["margins"][0]
    assert margin["text"].startswith("Undecided: Baseline: 80 of 200 replies are error messages")
    assert api.evidence("old", acceptable="10%").verdict == "undecided"
    assert api.evidence("new", acceptable="10%").verdict == "refuted"


def test_a_short_frequent_answer_that_is_right_is_no_fault(tmp_path):
    rows = (f"Is {n} a multiple of 25?,{'no' if n % 25 else 'yes'}\n" for n in range(200))
    (tmp_path / "rare.csv").write_text("input,target\n" + "".join(rows))

    run = ("run", "rare.csv", "--model")
    result = evalsure_json(*run, "py:app.py:right", "--acceptable", "5%")
    assert (result["verdict"], result["statements"][0]["premises"]) == ("supported", [])
    lazy = evalsure_json(*run, "py:app.py:lazy", "--acceptable", "1%", code=1)
    assert lazy["summary"]["text"].startswith('The system gave one reply, "no"')
