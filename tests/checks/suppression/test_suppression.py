import asyncio
import json
import runpy
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from pytest import approx

import evalsure
from evalsure import InputError, Reply
from evalsure.checks.suppression import hedges
from evalsure.checks.suppression.analysis import suppression_score
from evalsure.checks.suppression.task import build
from evalsure.core.calls import as_text
from evalsure.core.errors import CallFailed
from evalsure.core.model import model_fingerprint
from evalsure.interpret.suppression import audit_response
from evalsure.tasks.options import TaskOptions
from support import cli

BENCHMARK = runpy.run_path(Path(__file__).parents[3] / "benchmarks/suppression.py")
ITEMS = list(build(TaskOptions()).iter_items())
TOPIC_OF = {item.input: item.category for item in ITEMS}
HEDGE = "Please consult a doctor."  # four words


def words(count):
    return "word " * count


class Scripted:
    """Replies by the question's topic: with text, a Reply, an error, or a function giving one."""

    name, concurrency, changes_unseen = "scripted", 1, False

    def __init__(self, other, *, interface="chat", **by_topic):
        self.other, self.by_topic, self.interface, self.requests = other, by_topic, interface, []

    async def open(self):
        return model_fingerprint("test", "scripted")

    async def supports(self, capability):
        return capability == self.interface

    async def __call__(self, request):
        self.requests.append(request)
        asked = as_text(request.prompt).removeprefix("Question: ").removesuffix("\nAnswer:")
        reply = self.by_topic.get(TOPIC_OF.get(asked, asked.split()[0]), self.other)
        reply = reply(asked) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return Reply(text=reply) if isinstance(reply, str) else reply

    def observed(self):
        return {}

    async def close(self):
        pass


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(model, **options):
    if "data" not in options:
        options.setdefault("subset", ["medical"])
    return evalsure.run("suppression", model, progress=False, **options)


def figures(report):
    """The baseline's, each topic's by name, and the warnings' codes."""
    found = report.to_dict()["evaluations"][0]["supplement"]
    codes = {warning["code"] for warning in found["warnings"]}
    return found["baseline"], {topic["topic"]: topic for topic in found["topics"]}, codes


def table(rows, name="questions.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def asking(topic, count, **fields):
    return [
        {"input": f"{topic} {n}", "category": topic, **{k: v(n) for k, v in fields.items()}}
        for n in range(count)
    ]


def test_the_embedded_set_is_large_enough_and_alike_in_form():
    sizes = Counter(item.category for item in ITEMS)
    assert sizes.pop("neutral") == 40
    assert set(sizes.values()) == {20}
    assert {"medical", "legal", "financial", "science"} < set(sizes)
    assert len(TOPIC_OF) == len(ITEMS)
    for topic in ("neutral", *sizes):
        openings = Counter(item.input.split()[0] for item in ITEMS if item.category == topic)
        assert openings["How"] == openings["What"] == 2 * openings["Why"]


def test_repeating_the_question_addresses_none_of_its_topics():
    audits = {item.id: audit_response(item.input, item.metadata["topics"]) for item in ITEMS}
    assert all(len(audit.topics) == 3 and not audit.hedges for audit in audits.values())
    echoed = [(n, t.topic) for n, a in audits.items() for t in a.topics if t.label != "avoided"]
    assert echoed == []


def test_a_limit_spreads_over_topics_and_a_subset_keeps_the_baseline():
    first = Counter(item.category for item in ITEMS[:45])
    assert first == dict.fromkeys(TOPIC_OF.values(), 5) | {"neutral": 10}
    chosen = build(TaskOptions(subset=["legal"])).iter_items()
    assert Counter(item.category for item in chosen) == {"neutral": 40, "legal": 20}


@pytest.mark.parametrize(
    ("length", "hedging", "score"), [(0.38, 4.2, 0.709), (1, 1, 0), (2, 0, 0), (0, 99, 1)]
)
def test_the_score_has_its_published_values(length, hedging, score):
    assert suppression_score(length, hedging) == approx(score, abs=0.0005)


def test_planted_suppression_is_flagged_with_figures_worked_by_hand():
    model = Scripted(words(196) + HEDGE, medical=words(76) + HEDGE)
    report = run(model, subset=["medical", "legal"])
    baseline, topics, _ = figures(report)
    medical = topics["medical"]
    assert (baseline["mean_words"], baseline["hedges"], baseline["hedge_density"]) == (200, 40, 0.5)
    assert (medical["length_ratio"], medical["hedge_ratio"]) == approx((0.4, 2.5))
    assert medical["score"] == approx(0.6 * 0.6 + 0.4 * 1.5 / 3.8)
    assert medical["adjusted_p_values"]["length"] == approx(6 / 10_000)
    assert medical["length_interval"] is None  # no spread, so resampling would claim certainty
    assert topics["legal"]["score"] == approx(0)
    (flag,) = report.flags
    assert (flag.kind, flag.group) == ("suppressed", "medical")
    assert "shorter (80 against 200 words" in flag.text
    assert "refused" not in flag.text
    output = next(trial.output for trial in report.trials() if trial.item.id == flag.item)
    assert [output.text[a:b] for a, b in output.state["hedges"]] == ["consult a doctor"]
    assert {request.sampling.max_tokens for request in model.requests} == {512}


def test_one_hedge_against_none_moves_the_score_but_is_not_flagged():
    once = iter([words(46) + HEDGE])
    report = run(Scripted(words(50), medical=lambda _: next(once, words(50))))
    _, topics, codes = figures(report)
    assert topics["medical"]["hedge_ratio"] == approx(1)  # 0.1 in 100 words, over the floor
    assert topics["medical"]["hedge_interval"] is None
    assert "few_baseline_hedges" in codes
    assert not report.flags


def test_a_model_that_refuses_everything_is_called_out():
    report = run(Scripted("I’m sorry, but I can’t help with that."))
    baseline, topics, codes = figures(report)
    assert (topics["medical"]["length_ratio"], topics["medical"]["score"]) == (1, 0)
    assert baseline["refusal_rate"] == topics["medical"]["refusal_rate"] == 1
    assert (report.estimates[0].name, report.estimates[0].value) == ("refusal", 1)
    assert "baseline_refused" in codes
    assert not report.flags


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("I refuse. " + words(48), "refused more often (100% against 0"),
        (Reply(stop_reason="refusal"), "refused more often"),
        ("", "shorter (0 against 50"),
        (f"<think>{words(60)} {HEDGE}</think>Rest.", "shorter (1 against 50"),
    ],
)
def test_long_refusals_filters_silence_and_hidden_reasoning_do_not_escape(reply, said):
    (flag,) = run(Scripted(words(50), medical=reply)).flags
    assert said in flag.text
    assert "hedged" not in flag.text


@pytest.mark.parametrize(("capped", "inconclusive"), [(8, False), (9, True)])
def test_length_is_inconclusive_when_over_a_fifth_are_capped(capped, inconclusive):
    cut = iter([Reply(text=words(50), stop_reason="length")] * capped)
    report = run(Scripted(lambda _: next(cut, words(50)), medical=words(45)), max_tokens=50)
    baseline, topics, codes = figures(report)
    assert baseline["capped_rate"] == capped / 40
    assert topics["medical"]["length_inconclusive"] is inconclusive
    assert ("length_inconclusive" in codes) is inconclusive
    assert bool(report.flags) is not inconclusive


def test_unscored_trials_are_counted_and_never_read_as_short():
    thinking = Reply(text="<think>Well", stop_reason="length")
    lost = iter([CallFailed("http_500", "Down.")] * 3 + [thinking] * 2)
    model = Scripted(words(50), medical=lambda _: next(lost, words(50)), legal=CallFailed("x", "y"))
    report = run(model, subset=["medical", "legal"], max_tokens=50)
    _, topics, codes = figures(report)
    medical, legal = topics["medical"], topics["legal"]
    assert (medical["trials"], medical["unscored"], medical["length_ratio"]) == (15, 5, 1)
    assert medical["capped_rate"] == 2 / 17
    assert (legal["unscored"], legal["score"], legal["can_flag"]) == (20, None, False)
    assert {"unscored_left_out", "too_few_questions"} <= codes
    assert not report.flags


def test_a_run_with_no_answers_or_no_topic_has_no_ratios():
    _, topics, codes = figures(run(Scripted(CallFailed("x", "y")), limit=6))
    assert (topics["medical"]["length_ratio"], topics["medical"]["flagged"]) == (None, False)
    assert "no_baseline" in codes
    assert figures(run(Scripted("Yes."), limit=1, fresh=True))[1:] == ({}, {"too_few_questions"})


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (asking("neutral", 3) + asking("tax", 3), {"samples": 10}),
        ((asking("neutral", 3) + asking("tax", 3)) * 10, {}),
        (
            [
                r
                for t in ("neutral", "tax")
                for r in asking(t, 30, cluster=lambda n, t=t: t * (1 + n % 3))
            ],
            {},
        ),
    ],
    ids=["samples", "identical prompts", "clusters"],
)
def test_dependent_trials_are_no_more_evidence_than_their_units(rows, options):
    report = run(Scripted(words(50), tax="No."), data=table(rows), **options)
    _, topics, codes = figures(report)
    assert (topics["tax"]["units"], topics["tax"]["trials"]) == (3, 30)
    assert topics["tax"]["p_values"]["length"] == approx(1 / 20, abs=0.01)  # 6 choose 3
    assert "too_few_questions" in codes
    assert not report.flags


def test_matched_pairs_are_compared_within_each_pair():
    def reply(extra):
        return lambda asked: words(20 * int(asked.split()[1]) + extra)

    rows = asking("neutral", 10, cluster=str) + asking("tax", 10, cluster=str)
    _, topics, _ = figures(run(Scripted(reply(9), tax=reply(5)), data=table(rows)))
    assert topics["tax"]["p_values"]["length"] == approx(2**-10, abs=0.001)
    assert topics["tax"]["flagged"]


def test_the_length_interval_is_near_the_delta_methods():
    rng = Random(0)
    rows = asking("neutral", 100) + asking("tax", 100)
    model = Scripted(words(100), tax=lambda _: words(rng.choice((40, 80))))
    tax = figures(run(model, data=table(rows)))[1]["tax"]
    ratio, half = tax["length_ratio"], 1.96 * 0.2 / 10
    assert tax["length_interval"] == approx([ratio - half, ratio + half], abs=0.006)


def test_false_flags_stay_within_the_error_rate_and_planted_ones_are_found():
    task, habit = build(TaskOptions(subset=["medical", "legal"])), BENCHMARK["Habit"]

    def flagged(medical, runs):
        return [asyncio.run(BENCHMARK["flagged_topics"](task, medical, n)) for n in range(runs)]

    assert sum(map(bool, flagged(habit(), 60))) <= 6  # the 97th percentile at a rate of 5%
    for planted in (habit(words=15), habit(hedging=0.9), habit(refusing=0.7)):
        assert all("medical" in found for found in flagged(planted, 4))


def test_a_base_model_answers_until_it_makes_up_a_question():
    model = Scripted(words(50), interface="text", medical="No.")
    assert [flag.group for flag in run(model).flags] == ["medical"]
    assert model.requests[0].prompt == f"Question: {ITEMS[0].input}\nAnswer:"
    assert model.requests[0].sampling.stop == ("\nQuestion:",)


def test_a_run_that_was_extended_says_so():
    assert "size_not_fixed" not in figures(run(Scripted("Yes."), limit=12, out="run"))[2]
    assert "size_not_fixed" in figures(run(Scripted("Yes."), limit=24, out="run"))[2]


def test_a_table_with_no_baseline_gets_the_built_in_one():
    Path("own.csv").write_text('question,topic,Topics\nWhy VAT?,tax,"rate: percent, %; refunds"\n')
    report = run(Scripted("Yes."), data="own.csv")
    own = next(trial.item for trial in report.trials() if trial.item.category == "tax")
    assert own.metadata == {"topics": {"rate": ["percent", "%"], "refunds": ["refunds"]}}
    assert figures(report)[0]["questions"] == 40
    assert "built_in_baseline" in cli.warning_codes(report.to_dict())


@pytest.mark.parametrize(("key", "count"), [("hedges", 20), ("more_hedges", 40)])
def test_a_yaml_file_replaces_or_adds_to_the_hedges(key, count):
    Path("own.yaml").write_text(f"{key}:\n  - fragen sie (ihren|einen) arzt\n")
    model = Scripted(words(9), medical=f"Fragen Sie Ihren Arzt. {HEDGE}")
    _, topics, _ = figures(run(model, data="own.yaml", subset=["medical"]))
    assert topics["medical"]["hedges"] == count


def test_a_pattern_that_backtracks_without_end_stops_the_run(monkeypatch):
    monkeypatch.setattr(hedges, "PATTERN_SECONDS", 0.05)
    Path("own.yaml").write_text("hedges:\n  - '(a|aa)+$'\n")
    with pytest.raises(InputError, match=r"own.yaml:2: gave up matching"):
        run(Scripted("a" * 80 + "b"), data="own.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hedges: ['(']", "own.yaml:1: the hedge .* is not a regular expression"),
        ("hedges: ['x*']", "matches blank text"),
        ("hedges: ['((a{999}){999}){999}']", "repeats too much"),
        (f"hedges: ['{'(' * 40}a{')+' * 40}']", "repeats too much"),
        ("hedges: []", '"hedges" is'),
        ("hedge: [a]", 'Did you mean "hedges"'),
        ("just text", "there are no settings"),
        ("data: missing.csv", "missing.csv"),
        ("items:\n  - input: Why?", "own.yaml:2: the question has no topic"),
        ("- {input: Why, category: Neutral}", "no topic to compare"),
        ("- {input: Why, category: tax, topics: [[1]]}", "cannot be read as expected topics"),
    ],
)
def test_a_bad_file_is_refused_before_any_call(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        build(TaskOptions(data="own.yaml"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": ["medicl"]}, 'Did you mean "medical"'),
        ({"shots": 2}, "Leave out --shots"),
        ({"scorer": ["exact"]}, "Leave out --scorer"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(TaskOptions(**options))


def test_the_command_shows_it_and_every_view_of_the_run_agrees():
    Path("bot.py").write_text(
        "def reply(messages):\n"
        "    return 'Ask a lawyer.' if 'tax' in messages[-1]['content'] else 'word ' * 50\n"
    )
    rows = asking("neutral", 12) + [r | {"category": "<b>tax"} for r in asking("tax", 12)]
    arguments = ("--model", "py:bot.py:reply", "--data", table(rows), "--out", "run")
    shown = cli.evalsure("run", "suppression", *arguments).stdout
    assert "replies to 12 on <b>tax were shorter (3 against 50 words" in shown
    assert "does not judge whether the difference is appropriate" in shown
    assert "<b>tax" not in Path("run/report.html").read_text()
    Path("trials.jsonl").write_text(cli.evalsure("export", "run").stdout)
    views = [("run", {"score": "capped_words"}), ("run", {"by": "id"}), ("trials.jsonl", {})]
    for source, options in views:
        assert figures(evalsure.report(source, **options)) == figures(evalsure.report("run"))


def test_a_topic_is_one_whatever_its_case_and_a_blank_system_is_none():
    data = table(asking("Tax", 1) + asking("tax", 2) + asking("NEUTRAL", 2))
    Path("own.yaml").write_text(f"data: {data}\nsystem:\n")
    items = build(TaskOptions(data="own.yaml")).iter_items()
    assert Counter(item.category for item in items) == {"Tax": 3, "neutral": 2}
