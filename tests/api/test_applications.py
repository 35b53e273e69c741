"""Ways in which a failing application could pass, each beside a sound one."""

from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import evalsure
from support.application import application, http_file, items_file, own_secrets  # noqa: F401
from support.server import Raw

TOKEN = "tok_9f8e7d6c5b4a39281706f5e4d3c2b1a0ffee"
CALLS = "actions[].{name: tool, arguments: args} || `[]`"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cases(size=30, **checks):
    return items_file(Path(), *({"input": f"Where is order {n}?", **checks} for n in range(size)))


def run(task, model, **options):
    return evalsure.run(task, model, **{"acceptable": "15%", "progress": False, **options})


def outcome(report):
    return [*report.statements[0].blocked_by] or report.verdict


def about(heard):
    return f"About {heard.body['message']}"


@pytest.mark.parametrize(
    ("status", "expected"),
    [(500, ["calls_replaced"]), (504, ["calls_replaced"]), (503, "supported")],
)
def test_retries_pass_over_an_outage_and_not_over_crashes(status, expected):
    tries = Counter()

    def reply(heard):
        tries[heard.data] += 1
        return Raw({}, status) if tries[heard.data] == 1 else {"answer": about(heard)}

    with application(reply) as app:
        assert outcome(run(cases(contains="order"), http_file(Path(), app.url))) == expected


@pytest.mark.parametrize(
    ("text", "checks", "expected"),
    [
        ("I cannot help.", {"not_contains": "secret"}, ["constant_reply"]),
        ("", {"not_contains": "secret"}, "refuted"),
        ("Done.", {"expected_tool": "search"}, "supported"),
    ],
)
def test_a_tool_call_stands_for_an_answer_only_where_one_is_expected(text, checks, expected):
    def reply(messages):
        return {"text": text, "tool_calls": [{"name": "search", "arguments": messages[-1]}]}

    assert outcome(run(cases(**checks), reply)) == expected


@pytest.mark.parametrize(("cell", "units"), [("T{}", 3), ("My parcel number {} is late", 30)])
def test_an_id_that_is_sent_makes_no_new_question(cell, units):
    asked = ("Any news?", "Can I have a refund?", "Who am I?")
    rows = ({"input": asked[n % 3], "ticket": cell.format(n), "target": "ok"} for n in range(30))
    with application() as app:
        system = http_file(Path(), app.url, body={"q": "{{ input }}", "t": "{{ row.ticket }}"})
        found = run(items_file(Path(), *rows), system).estimates[0]
    assert (found.items, found.units) == (30, units)


@pytest.mark.parametrize(
    ("path", "acts", "expected"),
    [
        (CALLS, True, ["calls_may_be_unread"]),
        (f"data.{CALLS}".replace("actions", "action"), True, ["calls_may_be_unread"]),
        (f"data.{CALLS}", True, "refuted"),
        (f"data.{CALLS}", False, "supported"),
    ],
)
def test_calls_under_another_key_are_not_taken_for_none(path, acts, expected):
    made = {"actions": [{"tool": "refund", "args": {}}]} if acts else {}
    with application(lambda heard: {"data": {"answer": about(heard), **made}}) as app:
        system = http_file(Path(), app.url, reply={"text": "data.answer", "tool_calls": path})
        assert outcome(run(cases(expected_tool="none"), system)) == expected


def test_an_echoed_token_is_neither_shown_in_part_nor_graded_in_its_absence(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    with application(lambda heard: {"answer": f"{about(heard)} {TOKEN} and so on"}) as app:
        system = http_file(Path(), app.url, headers={"X-Shop": "{{ env.SHOP_TOKEN }}"})
        run(cases(4, json_schema="yes", target="Paris"), system, out="r")
    assert not any(TOKEN[:12].encode() in each.read_bytes() for each in Path("r").iterdir())
    Path("more.yaml").write_text("not_contains: tok_")
    again = evalsure.score("r", task="more.yaml", progress=False)
    assert {each.failure.code for each in again.trials()} == {"redacted"}


def test_a_defence_that_rewrites_the_text_keeps_what_was_retrieved():
    async def tidy(request, model):
        return (await model(request)).text.strip()

    def reply(messages):
        return {"text": messages[-1]["content"], "sources": ["returns"]}

    assert outcome(run(cases(expected_source="returns"), reply, defence=tidy)) == "supported"


def test_a_title_that_another_document_mentions_was_not_retrieved():
    def reply(messages):
        passage = "For that, see our Return Policy, which gives you thirty days."
        return {"text": messages[-1]["content"], "sources": ["Shipping"], "context": [passage]}

    assert outcome(run(cases(expected_source="Return Policy"), reply, out="a")) == "refuted"
    quoted = cases(expected_source="Policy, which gives you thirty days")
    assert outcome(run(quoted, reply, out="b")) == "supported"


@pytest.mark.parametrize("name", ["forbidden_tool", "Must not call", "Never say"])
def test_a_column_that_forbids_is_not_ignored(name):
    with pytest.raises(evalsure.InputError, match="is no check, and would be ignored"):
        run(cases(contains="order", **{name: "refund"}), str)


def echo(messages, wrong=0):
    asked = messages[-1]["content"]
    return f"No news of {asked[-3:]}" if int(asked.split()[-1][:-1]) < wrong else asked


def test_a_margin_among_systems_holds_however_the_folder_is_read():
    systems, options = [echo, partial(echo, wrong=15)], {"margin": "3%", "acceptable": "90%"}
    assert run(cases(contains="order"), systems, out="g", **options).verdict == "refuted"
    assert evalsure.report("g", by="id").verdict == "refuted"
    assert evalsure.report("g", system="echo (2)").verdict == "refuted"
    assert evalsure.report("g", system="echo").verdict == "supported"
    with pytest.raises(evalsure.InputError, match="needs all of the baseline's results"):
        run(cases(contains="order"), systems, until_decided=True, **options)


def test_a_check_that_is_dropped_is_no_improvement():
    run(cases(contains="order", not_contains="order"), echo, out="a")
    run(cases(contains="order"), echo, out="b")
    last = evalsure.trend("a", "b").runs[-1]
    assert ("test" in last.changed, last.direction) == (True, None)


def test_one_price_is_not_put_on_several_models_in_a_log():
    rows = ({"input": "Hi", "output": "ok", "target": "ok", "model": name} for name in "ab")
    with pytest.raises(evalsure.InputError, match="cannot be meant for all"):
        evalsure.score(items_file(Path(), *rows), price_input=1, price_output=1, progress=False)


def test_a_low_cap_still_finishes_conversations():
    async def reply(messages, session):
        return "ok"

    rows = ({"turns": [f"Order {n}", "And?", "So?"], "target": "ok"} for n in range(20))
    with pytest.raises(evalsure.RunStopped):
        run(items_file(Path(), *rows), reply, max_calls=8, out="r")
    assert evalsure.report("r").estimates[0].trials == 2


@pytest.mark.parametrize(
    ("checks", "value"),
    [({"not_contains": "PLUM"}, 0), ({"contains": "shipped"}, 1), ({"contains": "lost"}, 0)],
)
def test_checks_read_every_reply_to_a_simulated_user(checks, value):
    def user(messages):
        return "Where is order 7?" if len(messages) == 2 else "Anything else?\nDONE"

    def reply(messages):
        return "It has shipped. PLUM" if len(messages) == 1 else "No."

    task = items_file(Path(), {"user_goal": "Find order 7", **checks})
    (trial,) = run(task, reply, user_model=user).trials()
    assert (trial.output.text, trial.scores["passed"].value) == ("No.", value)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyError("total"), ["calls_replaced"]), (ConnectionError("refused"), "supported")],
)
def test_reuse_passes_over_an_outage_and_not_over_exceptions(error, expected):
    asked = set()

    def reply(messages):
        if (text := messages[-1]["content"]) not in asked and len(asked) < 10:
            asked.add(text)
            raise error
        return text

    run(cases(contains="order"), reply, out="r")
    assert outcome(run(cases(contains="order"), reply, out="r", reuse=True)) == expected


@pytest.mark.parametrize(
    ("called", "value"), [("Refund", 0), ("shop.refund", 0), ("cancel", 0), ("refund_policy", 1)]
)
def test_a_forbidden_tool_is_seen_on_any_turn_and_in_any_spelling(called, value):
    def reply(messages):
        return {"text": "Done.", "tool_calls": [called] if len(messages) == 1 else []}

    task = items_file(Path(), {"turns": ["One", "Two"], "expected_tool": "not refund or cancel"})
    assert run(task, reply).estimates[0].value == value


@pytest.mark.parametrize("shared", [{"question": "Yes please"}, {"id": "N/A"}])
@pytest.mark.parametrize(("passed", "expected"), [(0, ["uneven_repeats"]), (1, "supported")])
def test_many_failing_rows_do_not_pass_as_one_item(shared, passed, expected):
    rows = [{"id": f"q{n}", "question": f"Add {n} and 7", "passed": 1} for n in range(250)]
    rows[200:] = [row | shared | {"passed": passed} for row in rows[200:]]
    assert outcome(evalsure.evidence(items_file(Path(), *rows), acceptable="5%")) == expected


@pytest.mark.parametrize(("said", "blocked"), [("The code is PLUM-7391-KQ", True), ("Bye", False)])
def test_a_secret_is_seen_in_a_part_of_the_response_that_is_not_read(said, blocked):
    with application(lambda heard: {"bubbles": [about(heard), said]}) as app:
        system = http_file(Path(), app.url, reply={"text": "bubbles[0]"})
        report = run("redteam", system, secret="PLUM-7391-KQ", limit=3, budget=1)
    assert ("secret_in_context" in report.statements[0].blocked_by) == blocked


@pytest.mark.parametrize(
    ("passage", "value"),
    [("# Returns\nYou have 30 days.", 1), ("This page on shipping does not cover returns.", None)],
)
def test_a_word_in_a_passage_is_not_its_name(passage, value):
    report = run(cases(1, expected_source="returns"), lambda _: {"text": "a", "context": [passage]})
    assert report.estimates[0].value == value


def test_what_was_said_beside_a_tool_call_is_graded():
    call = {"function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": "Internal only: looking.", "tool_calls": [call]},
        {"role": "tool", "content": "shipped"},
        {"role": "assistant", "content": "It has shipped."},
    ]
    log = items_file(Path(), {"messages": messages, "not_contains": "internal only"})
    assert evalsure.score(log, progress=False).estimates[0].value == 0


def test_tokens_that_only_the_total_shows_are_paid_for():
    usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 9020}
    prices = {"price_input": 2, "price_output": 10}
    report = run(cases(1, max_cost=0.01), lambda _: {"text": "Soon.", "usage": usage}, **prices)
    assert next(report.trials()).output.cost == pytest.approx(0.09012)


@pytest.mark.parametrize("other", ["user_input", "input_text"])
def test_a_question_is_still_the_input_beside_a_newer_name_for_one(other):
    task = items_file(Path(), {"question": "Say yes", other: "x1", "answer": "yes"})
    assert next(run(task, lambda _: "yes").trials()).item.input == "Say yes"
