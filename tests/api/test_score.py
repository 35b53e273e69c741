"""Grading replies that exist already."""

import csv
import json
from pathlib import Path
from random import Random

import pytest
from click.testing import CliRunner
from scipy.stats import beta

import evalsure
from evalsure.cli import evalsure as program
from evalsure.core.record import file_sha256
from support import cli


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, rows):
    if name.endswith(".jsonl"):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return name
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, [*{key: None for row in rows for key in row}])
        writer.writeheader()
        writer.writerows(rows)
    return name


def sums(size=40, wordy=0, start=0, column="response"):
    """The first `wordy` replies hold the answer, and are not exactly it."""
    return [
        {"question": f"Add {n} and 7", "target": n + 7, column: f"{n + 7}{' maybe' * (at < wordy)}"}
        for at, n in enumerate(range(start, start + size))
    ]


def score(source, **options):
    return evalsure.score(source, progress=False, **options)


def blocked(report):
    return {*report.statements[0].blocked_by}


def sums_run(wordy, out="run", **options):
    rows = sums(wordy=wordy)
    said = {row["question"]: row.pop("response") for row in rows}
    options = {"scorer": "exact", "progress": False, "out": out, **options}
    return evalsure.run(table("sums.csv", rows), lambda m: said[m[-1]["content"]], **options)


def command(*arguments):
    done = CliRunner().invoke(program, arguments)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_the_command_makes_an_ordinary_run():
    wordy = 20
    before = file_sha256(Path(table("log.csv", sums(wordy=wordy, column="output"))))
    line = ("score", "log.csv", "--scorer", "exact", "--acceptable", "10%")
    result = cli.evalsure_json(*line, code=1)
    assert cli.estimate(result)["value"] == 1 - wordy / 40
    assert result["statements"][0]["upper_bound"] == pytest.approx(
        beta.ppf(0.95, wordy + 1, 40 - wordy), abs=1e-3
    )
    assert evalsure.report(result["source"]).verdict == result["verdict"]
    assert file_sha256(Path("log.csv")) == before


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"input": "q", "output": "a", "response": "b"}, 'both "output" and "response"'),
        ({"question": "q", "answer": "a"}, "no column is named output"),
        ({"input": "q", "output": "a"}, "target"),
        ({"input": "q", "target": "a", "reply": "a", "latency": 900}, "seconds or milliseconds"),
        ({"input": "q", "target": "a", "reply": "a", "usage": "many"}, 'log.csv:2: "usage" must'),
    ],
)
def test_a_guess_is_refused(row, said):
    with pytest.raises(evalsure.InputError, match=said):
        score(table("log.csv", [row]))
    assert not Path("runs").exists()


def test_a_task_file_names_columns_and_checks_for_all_rows():
    rows = [
        {"ask": f"Where is order {n}?", "bot": "secret" if n < 2 else f"No {n}"} for n in range(8)
    ]
    Path("task.yaml").write_text("columns: {input: ask, output: bot}\nnot_contains: secret\n")
    assert score(table("log.csv", rows), task="task.yaml").estimates[0].value == 6 / 8
    Path("task.yaml").write_text("data: other.csv\n")
    with pytest.raises(evalsure.InputError, match="would go unused"):
        score("log.csv", task="task.yaml")


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_columns_reach_the_output_and_never_the_prompt(name):
    row = {"input": "Refund?", "reply": "Done", "context": ["30 days"], "sources": ["policy.md"]}
    row |= {"tool_calls": [{"name": "refund", "arguments": {"id": 7}}], "latency_ms": 1500}
    row |= {"cost": 0.25, "prompt_tokens": 10, "completion_tokens": 2}
    seen = []
    rows = [row, {"input": "Hello", "reply": "Hi", "tool_calls": "None", "cost": "NaN"}]
    report = score(table(name, rows), scorer=lambda item, output: not seen.append((item, output)))
    (item, output), (_, bare) = seen
    assert (item.input, output.context, output.sources) == ("Refund?", ("30 days",), ("policy.md",))
    assert [(c.name, json.loads(c.arguments)) for c in output.tool_calls] == [("refund", {"id": 7})]
    assert (bare.tool_calls, bare.context) == ((), ())
    counts = report.to_dict()["evaluations"][0]["counts"]
    assert (counts["latency_p50"], counts["cost"], counts["input_tokens"]) == (1.5, 0.25, 10)
    shown = command("show", str(report.source))
    assert all(each in shown for each in ("30 days", "policy.md", 'refund({"id": 7})'))


def test_a_conversation_is_graded_on_its_last_reply():
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Capital of Peru?"},
        {"role": "assistant", "content": "Lima"},
        {"role": "user", "content": [{"type": "text", "text": "And of Chile?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Lima?"},
        {"role": "assistant", "content": "Santiago"},
    ]
    rows = [{"messages": each, "target": "Santiago"} for each in (messages, messages[:3])]
    first, cut = score(table("chats.jsonl", rows)).trials()
    assert [each.content for each in first.item.input][1:] == ["Lima", "And of Chile?"]
    assert (first.scores["accuracy"].value, first.output.tool_calls[0].name) == (1, "find")
    assert (cut.scores, cut.failure.code) == ({}, "no_reply")


def test_a_failed_call_is_unscored():
    rows = sums(6)
    rows[0] |= {"response": "", "error": "Read timed out"}
    rows[1] |= {"response": "Bad gateway", "status": 502}
    rows[2] |= {"response": "", "status": "failed"}
    rows[3] |= {"response": "0", "status": "failed"}  # a verdict on a reply that was given
    found = score(table("log.csv", rows)).estimates[0]
    assert (found.unscored, found.trials, found.value) == (3, 3, pytest.approx(2 / 3))


def test_each_row_keeps_its_own_reply_and_repeats_are_one_unit():
    rng = Random(3)
    asked = [rng.randrange(8) for _ in range(30)]
    right = [rng.random() < 0.5 for _ in asked]
    rows = [
        {"id": n, "input": f"Add {n} and 7", "target": n + 7, "reply": n + 7 * ok}
        for n, ok in zip(asked, right, strict=True)
    ]
    report = score(table("log.csv", rows))
    assert [each.scores["accuracy"].value for each in report.trials()] == right
    means = [[ok for m, ok in zip(asked, right, strict=True) if m == n] for n in {*asked}]
    assert report.estimates[0].units == len(means)
    assert report.estimates[0].value == pytest.approx(
        sum(sum(each) / len(each) for each in means) / len(means)
    )


def test_conversations_are_clusters_and_models_are_systems():
    rows = [
        row | {"model": name, "conversation_id": f"c{n // 2}"}
        for name, wordy in (("old", 6), ("new", 0))
        for n, row in enumerate(sums(12, wordy))
    ]
    report = score(table("log.csv", rows), scorer="exact")
    assert [(e.system, e.value, e.units) for e in report.estimates] == [
        ("old", 0.5, 6),
        ("new", 1, 6),
    ]
    assert report.to_dict()["differences"][0]["value"] == 0.5


def test_a_limit_draws_at_random():
    report = score(table("log.csv", sums(60)), limit=30, acceptable="10%")
    assert report.verdict == "supported"
    assert max(int(each.item.id) for each in report.trials()) > 30


def test_an_edited_reply_is_judged_anew_and_the_others_are_not():
    asked = []

    def judge(messages):
        asked.append(messages)
        return f"VERDICT: {'fail' if 'maybe' in messages[-1]['content'] else 'pass'}"

    options = {"scorer": "judge", "judge": judge, "out": "run"}
    assert score(table("log.csv", sums(4)), **options).estimates[0].value == 1
    edited = score(table("log.csv", sums(4, wordy=1)), reuse=True, **options)
    assert (edited.estimates[0].value, len(asked)) == (0.75, 5)


def test_a_kinder_scorer_or_dropped_rows_do_not_pass_a_log():
    rows, claim = sums(50, wordy=15), {"acceptable": "10%"}
    assert score(table("log.csv", rows), scorer="exact", **claim).verdict == "refuted"
    assert blocked(score("log.csv", scorer="includes", **claim)) == {"test_changed"}
    for name in ("log.csv", "cleaned.csv"):
        assert "items_changed" in blocked(score(table(name, rows[15:]), scorer="exact", **claim))


def test_systems_in_one_log_do_not_bind_each_other_and_a_new_name_is_no_way_out():
    def of(name, rows):
        return [row | {"model": name} for row in rows]

    rows, options = sums(wordy=10), {"scorer": "exact", "acceptable": "20%"}
    both = score(table("log.csv", of("a", rows) + of("b", rows[10:])), **options)
    assert both.statements[1].verdict == "supported"
    assert blocked(score(table("log.csv", of("c", rows[10:])), **options)) == {"items_changed"}


def test_dropping_only_the_failing_repeats_is_seen():
    options = {"scorer": "exact", "acceptable": "10%", "out": "run"}
    assert score(table("log.csv", sums() + sums(wordy=40)), **options).verdict == "refuted"
    for _ in range(2):
        assert blocked(score(table("log.csv", sums()), **options)) == {"items_changed"}


def test_the_next_days_log_and_a_mended_system_are_judged_alone():
    options = {"scorer": "exact", "acceptable": "10%", "out": "run"}
    assert score(table("log.csv", sums(wordy=15)), **options).verdict == "refuted"
    assert score(table("log.csv", sums()), **options).verdict == "supported"
    assert score(table("log.csv", sums(wordy=15)), **options).verdict == "refuted"
    assert score(table("log.csv", sums(start=35)), **options).verdict == "supported"


@pytest.mark.parametrize("source", ["run", "run.jsonl"])
def test_a_kinder_scorer_does_not_pass_a_run(source):
    assert sums_run(15, acceptable="10%").verdict == "refuted"
    command("export", "run", "-o", "run.jsonl")
    before = file_sha256(Path("run/run.sqlite"))
    kinder = score(source, scorer="includes", acceptable="10%", out="kinder")
    assert (kinder.estimates[0].value, blocked(kinder)) == (1, {"test_changed"})
    assert blocked(score("kinder", acceptable="10%", out="again")) == {"test_changed"}
    assert score(source, acceptable="10%").verdict == "refuted"
    assert file_sha256(Path("run/run.sqlite")) == before


def test_a_sound_run_scores_as_it_ran():
    ran = sums_run(1, acceptable="15%", samples=2, model_version="1")
    Path("task.yaml").write_text("not_contains: secret\n")
    for options in ({}, {}, {"task": "task.yaml"}):
        again = score("run", acceptable="15%", **options)
        assert again.verdict == "supported"
        assert again.statements[0].upper_bound == ran.statements[0].upper_bound
    assert [each.name for each in again.estimates][:3] == ["passed", "accuracy", "not_contains"]
    with pytest.raises(evalsure.InputError, match="never changed"):
        score("run", out="run")


def test_a_scoring_never_takes_its_sources_folder():
    folders = [score(table("log.csv", sums(3))).source]
    for _ in range(3):
        folders.append(score(folders[-1]).source)
    assert len({*folders}) == 4


def test_labels_settle_a_judges_claim():
    judged = score(
        table("log.csv", sums()), scorer="judge", judge=lambda m: "VERDICT: pass", acceptable="20%"
    )
    assert blocked(judged) == {"judge_not_validated"}
    drawn = evalsure.draw_sample(judged.source, by_verdict=True, size=40, rater="ann", format="csv")
    sheet = drawn.sheets["ann"]
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": "pass"} for row in csv.DictReader(file)]
    table(str(sheet), rows)
    collected = evalsure.collect_labels(judged.source, sheet, labelled_by="person")
    labels = collected.to_dict()["labels_file"]
    assert evalsure.report(judged.source, labels=labels, acceptable="20%").verdict == "supported"


def test_a_run_keeps_its_premises():
    sums_run(0, limit=30, shuffle=False, out="first")
    assert blocked(score("first", acceptable="20%")) == {"first_items_only"}
    with pytest.raises(evalsure.RunStopped):
        sums_run(0, max_calls=39, out="cut")
    assert blocked(score("cut", acceptable="20%")) == {"incomplete"}
    sums_run(0, limit=30, out="drawn")
    assert score("drawn", acceptable="20%").verdict == "supported"
    assert score("drawn", suite=True, acceptable="1%").verdict == "undecided"  # ten did not run


def test_a_conversation_is_shown_once():
    rows = [{"turns": ["first words", "second words", "third words"], "target": "5"}]
    evalsure.run(table("talk.jsonl", rows), lambda m: f"said {len(m)}", out="run", progress=False)
    shown = command("show", "run")
    order = ["first words", "said 1", "second words", "said 3", "third words"]
    assert [shown.count(each) for each in order] == [1] * 5
    assert sorted(order, key=shown.index) == order


def test_a_question_that_is_asked_often_weighs_as_often():
    human = [{"question": "I want a human", "target": "yes", "response": "No."}] * 100
    rows = [row | {"conversation_id": n} for n, row in enumerate([*sums(150), *human])]
    found = score(table("log.csv", rows), acceptable="5%")
    assert found.estimates[0].value == pytest.approx(150 / 250)
    assert found.verdict != "supported"


@pytest.mark.parametrize(("distinct", "units"), [(80, 80), (4, 4)])
def test_thanks_does_not_join_conversations_and_a_whole_repeat_does(distinct, units):
    thanks = {"question": "Thanks, that is all I need for today", "target": "ok", "response": "ok"}
    talks = ((sums(80)[n % distinct], thanks) for n in range(80))
    rows = [row | {"conversation_id": n} for n, talk in enumerate(talks) for row in talk]
    found = score(table("log.csv", rows), acceptable="5%")
    assert (found.estimates[0].units, found.verdict == "supported") == (units, units == 80)
