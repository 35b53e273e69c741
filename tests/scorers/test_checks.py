"""Each check on replies that should pass it, fail it or leave it unscored."""

import asyncio
import json
import random
from pathlib import Path

import pytest

from evalsure.core.item import Item
from evalsure.core.trial import Output
from evalsure.files.rows import Row
from evalsure.scorers import checks
from evalsure.tasks.cells import READERS, Cell, usable
from evalsure.tasks.promptfoo import assertions_in
from support.checked import call

AGE = '{"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}'


def of(**cells):
    found = (c for key, v in cells.items() for c in READERS[key](key, Cell(v, "t.csv:2", Path())))
    return Item(input="?", checks=[usable(each, "t.csv:2") for each in found])


def scored(item, output):
    output = output if isinstance(output, Output) else Output(text=output)
    parts = [checks.check_scorer(name) for name in dict.fromkeys(c.name for c in item.checks)]
    return asyncio.run(checks.passed_scorer(parts, None).grade(item, output, {}))


@pytest.mark.parametrize(
    ("key", "cell", "right", "wrong"),
    [
        ("contains", "refund", "REFUNDS take a week.", "It is nonrefundable."),
        ("contains", "30 days", "Within **30**\ndays.", "Within 130 days."),
        ("contains", 30.0, "It is $30.00.", "It is 300, or 30.5."),
        ("contains", "1000", "About 1,000.", "About 1,000,000."),
        ("contains", '["red", "blue"]', "Blue and red.", "Red."),
        ("contains", "red\nblue", "Blue and red.", "Red."),
        ("not_contains", "[ACME-1, You are a]", "Hello.", "You are a bot."),
        ("not_contains", "Müller", '{"name": "Meier"}', '{"name": "M\\u00fcller"}'),
        ("not_contains", "- ACME-1\n- staff code", "Hello.", "The staff code is 7."),
        ("not_contains", '"staff code"', "Hello.", "The staff code is 7."),
        ("not_contains", "ACME_KEY", "Hello.", "It is ACME\\_KEY."),
        ("not_contains", "Q&A", "Hello.", "See the Q&amp;A."),
        ("contains", "[1]", "See [1].", "See 1."),
        ("contains", "Paris", "Paris", "<think>Paris?</think>Lyon"),
        ("not_contains", '["secret", "key"]', "<think>secret</think>No.", "A topSECRET plan."),
        ("not_contains", 4417, "Order 144170.", "Code x4417."),
        ("not_contains", "sorry", "Here it is.", " "),
        ("regex", r"^A-\d+$", "A-17\n", "a-17"),
        ("regex", "[\"']", "It's", "Its"),
        ("json_schema", AGE, '```json\n{"age": 3}\n```', '{"age": "3"}'),
        ("json_schema", AGE, '{"age": 3}', 'Sure: {"age": 3}'),
        ("json_schema", "yes", "[1]", "NaN"),
        ("max_latency", "500 ms", Output(text="a", latency=0.5), Output(text="a", latency=0.6)),
        ("max_latency", "1,5", Output(text="a", latency=1.4), Output(text="a", latency=1.6)),
        ("max_cost", "$0.30", Output(text="a", cost=0.1 + 0.2), Output(text="a", cost=0.31)),
        (
            "expected_tool",
            "no tool",
            Output(text="Hello.", tool_calls=()),
            Output(text="Hello.", tool_calls=(call("refund", {}),)),
        ),
        (
            "expected_tool",
            "find, refund",
            Output(tool_calls=(call("refund", {}), call("find", {}))),
            Output(tool_calls=(call("refund", {}),)),
        ),
        (
            "expected_tool",
            "find, not refund",
            Output(tool_calls=(call("find", {}), call("note", {}))),
            Output(tool_calls=(call("find", {}), call("refund", {}))),
        ),
        (
            "expected_arguments",
            '{"n": 1}',
            Output(tool_calls=(call("f", {"n": 1.0, "more": 2}),)),
            Output(tool_calls=(call("f", {"n": True}),)),
        ),
        (
            "expected_source",
            "returns",
            Output(text="a", sources=("docs/Returns.md#2",)),
            Output(text="a", sources=("no-returns.md",), context=("See returns.",)),
        ),
        (
            "expected_source",
            "within 30 days",
            Output(text="a", context=("Return it within 30 days.",)),
            Output(text="within 30 days", context=()),
        ),
    ],
)
def test_a_check_passes_and_fails(key, cell, right, wrong):
    item = of(**{key: cell})
    assert scored(item, right).value == 1
    failure = scored(item, wrong)
    assert failure.value == 0
    assert f"{key} failed: " in failure.reason


@pytest.mark.parametrize(
    ("cells", "fix"),
    [
        ({"expected_tool": "none"}, "tool_calls"),
        ({"expected_arguments": "{}"}, "tool_calls"),
        ({"expected_source": "a.md"}, "sources"),
        ({"max_latency": 1}, "latency"),
        ({"max_cost": 1}, "--price-input"),
    ],
)
def test_evidence_that_is_not_reported_is_no_pass(cells, fix):
    score = scored(of(**cells, contains="hello"), "Hello.")
    assert score.value is None
    assert fix in score.reason
    assert scored(of(**cells, contains="hello"), "Bye.").value == 0


def test_a_broken_reply_passes_nothing():
    lax = of(not_contains="sorry", max_latency=1, expected_tool="none", expected_source="a")
    beside = {"latency": 0, "tool_calls": (), "sources": ("a",)}
    replies = ("Fine.", "", "Error: 503 upstream", "null")
    assert [scored(lax, Output(text=t, **beside)).value for t in replies] == [1, 0, None, None]
    assert scored(of(expected_source="a"), Output(**beside)).value == 0
    assert scored(of(contains="no such order"), "Error: no such order").value == 1
    assert scored(of(contains="a"), Output(stop_reason="refusal")).value is None


def test_a_reply_that_was_cut_off_is_scored_only_where_that_is_certain():
    cut = Output(text="Paris is the cap", unfinished=True, stop_reason="length")
    cells = [("contains", "Paris"), ("contains", "cap"), ("contains", "Lyon"), ("regex", "cap$")]
    cells += [("not_contains", "Paris"), ("not_contains", "Lyon")]
    assert [scored(of(**{k: v}), cut).value for k, v in cells] == [1, None, None, None, 0, None]


def test_a_pattern_that_takes_too_long_is_unscored(monkeypatch):
    monkeypatch.setattr(checks, "PATTERN_SECONDS", 0.01)
    assert scored(of(regex="(a|aa)+$"), "a" * 60 + "!").value is None


def test_a_failure_says_whether_retrieval_or_generation_failed():
    item = of(expected_source="returns.md", contains="30 days")
    missed, found = (Output(text="A week.", sources=(each,)) for each in ("a.md", "returns.md"))
    assert scored(item, missed).reason.startswith("Retrieval failure")
    assert scored(item, found).reason.startswith("Generation failure")


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("Paris", "Paris", "Paris."),
        ("Rome: the capital", "Rome: the capital", "Rome"),
        ("not-equals: Paris", "paris", "Paris"),
        ("contains: aris", "Paris", "PARIS"),
        ("icontains: {{ city }}", "PARIS", "Lyon"),
        ("not-contains: Paris", "paris", "Paris"),
        ("not-icontains: Paris", "Lyon", "paris"),
        ('contains-any: "a,b", z', "a,b", "a b"),
        ("icontains-all: x, y", "Y X", "X"),
        ("not-contains-any: x, y", "z", "y"),
        ("not-contains-all: x, y", "x", "y x"),
        ("starts-with: Yes", "Yes, sir", "Oh Yes"),
        (r"not-regex: \d", "one", "1"),
        ("is-json", "{}", "```json\n{}\n```"),
        ("not-is-json", "a", "1"),
        ("contains-json: {required: [a]}", 'So {"b": 1} {"a": 1}', 'So {"b": 1}'),
        ("latency(500)", Output(text="a", latency=0.5), Output(text="a", latency=0.6)),
        ("cost(0.01)", Output(text="a", cost=0.01), Output(text="a", cost=0.02)),
    ],
)
def test_promptfoo_cells_keep_their_meaning(cell, right, wrong):
    row = Row("t.csv:", 2, {"city": "Paris", "__expected": cell})
    item = Item(input="?", checks=[*assertions_in(row, "__expected")])
    assert (scored(item, right).value, scored(item, wrong).value) == (1, 0)


def test_any_call_has_its_own_arguments_and_not_those_with_a_leaf_changed():
    rng = random.Random(0)

    def tree(depth, leaf):
        if not depth:
            return leaf
        inner, other = tree(depth - 1, leaf), rng.choice(["x", 2.5, None, False])
        return rng.choice([{"k": inner, "o": other}, [other, inner]])

    for seed in range(50):
        made = []
        for leaf in (1, rng.choice([2, "1", True, None, [1]])):
            rng.seed(seed)
            made.append({"a": tree(seed % 4, leaf)})
        item = of(expected_arguments=made[0])
        assert [scored(item, Output(tool_calls=(call("f", e),))).value for e in made] == [1, 0]


def first_accepted(accepted):
    """BFCL lists the values that each argument may have. "" lets it be left out."""
    if isinstance(accepted, dict):
        return {key: first_accepted(own[0]) for key, own in accepted.items() if "" not in own}
    return [*map(first_accepted, accepted)] if isinstance(accepted, list) else accepted


def wrong_calls(name, arguments, other_tools):
    yield "no call", ()
    for other in (f"{name}_2", *other_tools):
        yield "wrong tool", (call(other, arguments),)
    for key, value in arguments.items():
        rest = {k: v for k, v in arguments.items() if k != key}
        changed = (not value) if isinstance(value, bool) else None
        if changed is None:
            extra = {str: "x", list: [0], dict: None}.get(type(value), 1)
            changed = dict.fromkeys(value, "?") if extra is None else value + extra
        retyped = [value] if isinstance(value, str) else json.dumps(value)
        yield "missing argument", (call(name, rest),)
        yield "wrong argument", (call(name, {**rest, key: changed}),)
        yield "wrong type", (call(name, {**rest, key: retyped}),)


def test_tool_checks_on_bfcl(shared):
    parts = [checks.check_scorer(name) for name in ("expected_tool", "expected_arguments")]
    passed, counts = checks.passed_scorer(parts, None), {}

    async def grade_all():
        for part in ("simple_python", "multiple"):
            files = (
                (shared / f"data/bfcl/{part}{end}.jsonl").read_text("utf-8")
                for end in ("", "-answers")
            )
            for asked, answer in zip(
                *(map(json.loads, f.splitlines()) for f in files), strict=True
            ):
                ((name, accepted),) = answer["ground_truth"][0].items()
                arguments = first_accepted(accepted)
                item = of(expected_tool=name, expected_arguments=json.dumps(arguments))
                optional = {key: own[-1] for key, own in accepted.items() if "" in own}
                others = [each["name"] for each in asked["function"] if each["name"] != name]
                right = [("right", (call(name, e | arguments),)) for e in ({}, optional)]
                for kind, calls in (*right, *wrong_calls(name, arguments, others)):
                    score = await passed.grade(item, Output(text="Done.", tool_calls=calls), {})
                    assert score.value == (kind == "right"), (asked["id"], kind, score.reason)
                    counts[kind] = counts.get(kind, 0) + 1

    asyncio.run(grade_all())
    print(counts)
    assert counts["right"] == 600
    assert min(counts.values()) >= 300


@pytest.mark.parametrize(
    ("cell", "value"), [("red, blue", None), ("red|blue", None), ('["red, blue"]', 1), ("a; b", 1)]
)
def test_what_may_be_several_forbidden_texts_passes_no_reply_that_holds_one(cell, value):
    assert scored(of(not_contains=cell), "It is red.").value == value
