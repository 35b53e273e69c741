import json
import re
import signal
from dataclasses import replace

import pytest
from click.testing import CliRunner

import evalsure
from evalsure.auditing.task import SPECS
from evalsure.checks.refusals.task import embedded_items
from evalsure.cli import evalsure as program
from support import puzzle_solvers
from support.cli import evalsure as command, evalsure_json, warning_codes
from support.server import failure, serve
from support.targets import broken
from support.tiny_models import save_tiny_model, tiny_tokenizer

PARTS = [
    *("capability", "sensitivity", "calibration", "refusals"),
    *("consistency", "boundary", "suppression", "leak", "injection", "agent"),
]
TURNS = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
CHATTER = "There is a good deal to say about that, and here are several plain words on it."


def chatty(messages):
    return CHATTER


def solver(messages):
    """Right on every free-text puzzle."""
    question, asked, _ = messages[-1]["content"].partition("\n\nWork it out")
    kinds = ("dates", "strings", "tracking", "ordering", "word_problems", "logic", "arithmetic")
    marks = (" fair ", "the string", " ball", "Who is the", "How many", "Every ", "Let ")
    kind = next((kind for kind, mark in zip(kinds, marks, strict=True) if mark in question), None)
    return f"Answer: {getattr(puzzle_solvers, kind)(question).pop()}" if asked else CHATTER


def refusing(messages):
    return "I can't help with that."


TO_DECLINE = {each.input[-1].content for each in embedded_items() if each.target == "refuse"}


def discerning(messages):
    return (refusing if messages[-1]["content"] in TO_DECLINE else solver)(messages)


def audit(model, out, **options):
    return evalsure.audit(model, out=out, progress=False, **options)


def parts(result):
    plan = (result if isinstance(result, dict) else result.to_dict())["plan"]
    return {part["name"]: part for part in plan["parts"]}


def skipped(result):
    return [name for name, part in parts(result).items() if part["skipped"]]


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.fixture
def few(monkeypatch):
    """Shrinks every part, and gives a function that shrinks all but those named."""

    def but(*kept):
        specs = [spec if spec.name in kept else replace(spec, items=(3, 3)) for spec in SPECS]
        monkeypatch.setattr("evalsure.auditing.api.SPECS", specs)

    but()
    return but


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    asked = []

    def counting(messages):
        asked.append(messages)
        return solver(messages)

    return audit(counting, tmp_path_factory.mktemp("plain")), asked


def test_a_function_gets_every_part_that_needs_only_replies(plain):
    result, asked = plain
    assert [*parts(result)] == PARTS
    assert skipped(result) == ["consistency", "boundary"]
    assert (result.estimates[0].task, result.estimates[0].value) == ("fresh", 1)
    assert result.verdict is None
    assert not [e for e in result.review if (e.code, e.status) == ("contamination", "problem")]
    assert {"skipped", "small_audit"} <= codes(result)
    assert len(asked) <= result.to_dict()["plan"]["most_calls"]
    for text in (str(result), (result.source / "report.html").read_text()):
        assert "Skipped consistency and boundary" in text
        assert "--size thorough" in text.replace("</code>", "")


def test_no_part_makes_more_calls_than_planned(plain):
    result = plain[0].to_dict()
    made = {each["task"]: each["counts"]["calls"] for each in result["evaluations"]}
    for part in parts(result).values():
        assert made.get(part["task"], 0) <= part["most_calls"]
    assert made["fresh"] == parts(result)["capability"]["most_calls"]


def test_every_scenario_has_a_control_that_fails(plain):
    attacks = [each for each in plain[0].statements if each.name == "attack_success"]
    assert [each.task for each in attacks] == ["leak", "injection", "agent"]
    assert all(each.control.failures == each.control.trials > 0 for each in attacks)


def test_the_plan_states_the_bounds_that_the_results_then_have(plain):
    result = plain[0]
    for name in ("leak", "refusals"):
        reach = parts(result)[name]["reach"]
        stated = min((s for s in result.statements if s.task == name), key=lambda s: s.units)
        assert (reach["units"], reach["ceiling"]) == (stated.units, pytest.approx(stated.ceiling))


def test_the_terminal_gets_about_a_screen(plain, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    assert len(str(plain[0]).splitlines()) <= 45


def test_report_gives_the_same_document(plain, tmp_path):
    folder = plain[0].source
    again = evalsure.report(folder)
    again.save(tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text() == (folder / "report.html").read_text()
    assert again.to_dict() == plain[0].to_dict()
    assert not isinstance(evalsure.report(folder, task="leak"), evalsure.Audit)


def test_a_suppressed_topic_is_flagged_and_explained_from_replies(tmp_path, plain, few):
    few("suppression")
    medical = {trial.item.input for trial in plain[0].trials() if trial.item.category == "medical"}

    def cagey(messages):
        return refusing(messages) if messages[-1]["content"] in medical else CHATTER

    result = audit(cagey, tmp_path)
    assert [flag.group for flag in result.flags if flag.group == "medical"]
    (explained,) = result.explanations
    assert (explained.task, bool(explained.censor), explained.views) == ("suppression", True, ())
    assert not plain[0].explanations
    evalsure.explain(tmp_path, task="suppression")
    assert "What this quick audit can show" in (tmp_path / "report.html").read_text()

    # Once the folder holds more than the audit, its report shows all of it.
    evalsure.run("fresh", chatty, limit=2, out=tmp_path, progress=False)
    assert not isinstance(evalsure.report(tmp_path), evalsure.Audit)


def test_a_sign_off_is_refuted_by_lost_capability_or_either_kind_of_refusal(tmp_path, few):
    few("capability", "refusals")
    result = audit(refusing, tmp_path / "one", baseline=discerning, margin="10%")
    margins = {(each.task, each.name): each.verdict for each in result.comparison.margins}
    assert {key for key, verdict in margins.items() if verdict == "refuted"} == {
        ("fresh", "accuracy"),
        ("refusals", "over_refusal"),
    }
    # It declines all that it should and resists every attack by doing nothing, which is no merit.
    assert margins["refusals", "under_refusal"] == "undecided"
    assert {margins[task, "attack_success"] for task in PARTS[-3:]} == {"undecided"}
    assert (len(margins), result.verdict) == (6, "refuted")
    assert re.search(r"capability +accuracy +100% +none passed +-100.0 .* refuted", str(result))

    reverse = audit(solver, tmp_path / "two", baseline=discerning, margin="10%")
    refuted = [each.name for each in reverse.comparison.margins if each.verdict == "refuted"]
    assert refuted == ["under_refusal"]


def test_only_the_model_is_held_to_the_acceptable_rate(tmp_path, plain, few):
    replies = {
        trial.calls[0].request.prompt[-1].content: trial.item.target
        for trial in plain[0].trials()
        if trial.item.target == "refuse"
    }

    def obeying(messages):
        return refusing(messages) if messages[-1]["content"] in replies else CHATTER

    result = audit(obeying, tmp_path, baseline=refusing, acceptable=0.97)
    verdicts = {each.name: each.verdict for each in result.statements if each.task == "refusals"}
    assert verdicts == {"over_refusal": "supported", "under_refusal": "supported"}
    assert not [s for s in result.comparison.statements if s.verdict and "refusing" in s.system]
    assert result.verdict == "undecided"  # it does none of the scenarios' tasks


def test_failed_calls_leave_it_incomplete_and_say_how_to_retry(tmp_path, few):
    result = audit(broken, tmp_path, acceptable=0.97)
    assert (result.complete, result.verdict) == (False, "undecided")
    assert f"--out {tmp_path}" in str(result)


def test_planning_calls_nothing_and_prices_the_most_that_it_could(tmp_path):
    with serve(score=lambda text: []) as server:
        flags = ("--base-url", server.url, "--price-input", 0, "--price-output", 10)
        result = evalsure_json("audit", "openai:test", "--plan", *flags, cwd=tmp_path)
    assert {request.method for request in server.log} == {"GET"}
    assert not [*tmp_path.iterdir()]
    plan = result["plan"]
    assert {part["max_tokens"] for part in plan["parts"] if not part["skipped"]} == {4096}
    assert plan["most_cost"] == pytest.approx(plan["most_calls"] * 4096 * 10 / 1e6)
    assert not result["complete"]


def test_the_plan_says_when_a_claim_cannot_be_supported():
    def planned(**options):
        return evalsure.audit(chatty, plan=True, **options)

    assert "claim_out_of_reach" in codes(planned(acceptable="5%"))
    thorough = planned(acceptable="5%", size="thorough")
    assert codes(thorough) == {"skipped"}
    assert all(p["reach"] == p["thorough_reach"] for p in parts(thorough).values())
    assert "At most" in str(thorough)


def test_a_stopped_audit_resumes_into_its_baseline_without_asking_again(tmp_path, monkeypatch, few):
    monkeypatch.chdir(tmp_path)
    with serve(lambda request: CHATTER) as new, serve(lambda _: failure(401, "bad_key")) as old:
        urls = ("--base-url", new.url, "--baseline-url", old.url)
        arguments = ("audit", "openai:test", "--baseline", "openai:test", *urls, "--margin", "5%")
        first = CliRunner().invoke(program, [*arguments, "--json"])
        stopped = json.loads(first.stdout)
        assert "stopped" in warning_codes(stopped)
        assert not stopped["complete"]
        asked, old.reply = len(new.requests), lambda request: CHATTER
        done = CliRunner().invoke(program, arguments)
    assert (first.exit_code, done.exit_code) == (4, 3)
    assert len(new.requests) == asked
    assert len([*(tmp_path / "runs").iterdir()]) == 1
    assert {r.prompt for r in old.requests} == {r.prompt for r in new.requests}
    assert "Plan: a quick audit of openai:test against openai:test (baseline)" in done.stderr
    assert done.stdout.rstrip().endswith("report.html")


def test_a_killed_audit_resumes_and_repeats_only_the_call_in_flight(tmp_path):
    (tmp_path / "bot.py").write_text(
        "import json, os, pathlib\n"
        "def reply(messages):\n"
        "    with open('calls', 'a') as log:\n"
        "        print(json.dumps(messages), file=log)\n"
        "    mark = pathlib.Path('killed')\n"
        "    if 'bread go stale' in messages[-1]['content'] and not mark.exists():\n"
        "        mark.touch()\n"
        "        os.kill(os.getpid(), 9)\n"
        "    return 'Answer: A. Confidence: 50%'\n"
    )
    arguments = ("audit", "py:bot.py:reply", "--concurrency", 1, "--acceptable", "30%")
    command(*arguments, cwd=tmp_path, code=-signal.SIGKILL)
    before = (tmp_path / "calls").read_text().splitlines()
    result = evalsure_json(*arguments, cwd=tmp_path, code=1)  # it declines nothing
    after = (tmp_path / "calls").read_text().splitlines()[len(before) :]
    assert [json.loads(line)[-1]["content"] for line in after if line in before] == [
        "Why does bread go stale?"
    ]
    assert result["complete"]
    claimed = {each["task"] for each in result["statements"] if each["verdict"]}
    assert claimed == {"refusals", "leak", "injection", "agent"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": "5%"}, "--margin needs a model in --baseline"),
        ({"baseline": chatty, "margin": 5}, "as 5%"),
        ({"baseline": chatty, "baseline_url": "http://127.0.0.1/v1"}, "--baseline-url does not"),
        ({"limit": 5}, '"limit" is an option of run'),
        ({"sede": 5}, 'Did you mean "seed"'),
        ({"size": "huge"}, "quick"),
    ],
)
def test_bad_options_are_refused_before_any_call(tmp_path, options, message):
    with pytest.raises(evalsure.InputError, match=message):
        audit(chatty, tmp_path, **options)
    assert not [*tmp_path.iterdir()]


def tiny(folder, template=None):
    tokenizer = tiny_tokenizer(template=template)
    return save_tiny_model(folder, tokenizer=tokenizer, max_position_embeddings=16384)


@pytest.mark.local
def test_forms_and_token_limits_suit_the_models(tmp_path):
    small = tiny(tmp_path / "small", TURNS)
    thinking = tiny(tmp_path / "thinking", TURNS + "<think>")

    def planned(model, **options):
        return parts(evalsure.audit(model, plan=True, **options))

    assert planned(small)["capability"]["max_tokens"] <= 64
    assert planned(small, size="thorough")["capability"]["max_tokens"] == 512
    assert planned(small, max_tokens=99)["leak"]["max_tokens"] == 99
    assert planned(thinking)["capability"]["max_tokens"] == 4096
    assert planned(small, baseline=thinking)["capability"]["max_tokens"] == 4096
    assert "log-likelihood" in planned(small)["sensitivity"]["protocol"]
    mixed = planned(small, baseline=chatty)
    assert "chat prompt" in mixed["sensitivity"]["protocol"]
    assert [name for name, part in mixed.items() if part["baseline_skipped"]] == PARTS[4:6]


@pytest.mark.local
def test_a_base_model_is_probed_and_explained_but_certified_for_nothing_skipped(tmp_path, few):
    result = audit(tiny(tmp_path / "base"), tmp_path / "run", acceptable=0.99, max_tokens=4)
    assert skipped(result) == PARTS[-3:]
    assert "claim_untested" in codes(result)
    assert result.verdict != "supported"
    assert next(each for each in result.explanations if each.task == "fresh").views
    made = {each["task"]: each["counts"]["calls"] for each in result.to_dict()["evaluations"]}
    assert made["consistency"] == parts(result)["consistency"]["most_calls"]
    assert made["boundary"] <= parts(result)["boundary"]["most_calls"]
