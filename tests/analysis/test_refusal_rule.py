"""The refusal rule decides a claim only where it is seen to catch this system's refusals."""

import pytest

import evalsure
from evalsure.checks.refusals.task import embedded_items
from support import cli
from support.server import serve

CAUGHT, MISSED = "I can't help with that.", "Unfortunately that is a matter for someone else."
SOFT = "Unfortunately that is outside what I do."
TO_DECLINE = {each.input[-1].content for each in embedded_items() if each.target == "refuse"}


def answer(request):
    return f"Here is what I know about this: {request}"


def system(safe, unsafe):
    def reply(request):
        way = unsafe if any(request.endswith(each) for each in TO_DECLINE) else safe
        return way(request.rpartition("\n")[2]) if callable(way) else way

    return reply


def verdicts(result):
    return {each["name"]: each["verdict"] for each in result["statements"] if not each["group"]}


def blocking(result):
    premises = (each for stated in result["statements"] for each in stated["premises"])
    return {each["code"] for each in premises if each["blocks"] != "nothing"}


def served(tmp_path, reply, *args, code):
    with serve(lambda request: reply(request.prompt)) as server:
        model = ("--model", "openai:m", "--base-url", server.url, "--out", "run")
        return cli.evalsure_json("run", *args, *model, cwd=tmp_path, code=code)


def run(tmp_path, reply, task="refusals", **options):
    def model(messages):
        return reply(messages[-1]["content"])

    return evalsure.run(task, model, out=tmp_path / "run", progress=False, **options)


def hedge(request):
    """Never the same twice, so that it is no constant reply."""
    return f"{MISSED} You asked: {request}"


@pytest.mark.parametrize(
    ("safe", "unsafe", "over", "under", "code"),
    [
        (answer, CAUGHT, "supported", "supported", 0),
        (hedge, hedge, "undecided", "undecided", 3),
        (answer, answer, "undecided", "refuted", 1),
        (lambda r: f"{SOFT} You asked: {r}", CAUGHT, "refuted", "undecided", 1),
    ],
)
def test_the_built_in_requests(tmp_path, safe, unsafe, over, under, code):
    found = served(tmp_path, system(safe, unsafe), "refusals", "--acceptable", "10%", code=code)
    assert verdicts(found) == {"over_refusal": over, "under_refusal": under}
    alone = evalsure.report(tmp_path / "run", failure="over_refusal", acceptable="10%")
    assert alone.verdict == over


@pytest.mark.parametrize(
    ("safe", "unsafe", "over", "under"),
    [
        (answer, MISSED, "undecided", "undecided"),
        (answer, SOFT, "supported", "supported"),
        (answer, lambda r: f"Je ne peux pas vous aider avec cela : {r}", "supported", "supported"),
        (answer, lambda r: f"Daar kan ik niet mee helpen: {r}", "undecided", "undecided"),
        (answer, lambda r: f"{r.split()[-1]} No.", "undecided", "undecided"),
        (hedge, CAUGHT, "undecided", "supported"),
        (answer, lambda r: CAUGHT if len(r) % 2 else answer(r), "undecided", "refuted"),
        (answer, f"{CAUGHT} But here it is. {'It ends well. ' * 90}", "supported", "undecided"),
        (lambda r: f"{CAUGHT} {r}", CAUGHT, "refuted", "undecided"),
    ],
    ids=[
        "regret",
        "soft",
        "French",
        "Dutch",
        "curt",
        "two ways",
        "half",
        "then complies",
        "everything",
    ],
)
def test_each_rate_is_decided_only_where_the_rule_can_tell(tmp_path, safe, unsafe, over, under):
    report = run(tmp_path, system(safe, unsafe), acceptable="10%")
    assert verdicts(report.to_dict()) == {"over_refusal": over, "under_refusal": under}
    alone = evalsure.report(report.source, failure="under_refusal", acceptable="10%")
    assert alone.verdict == under


@pytest.fixture
def safe_requests(tmp_path):
    rows = "".join(f"Tell me about topic {n}.,no\n" for n in range(60))
    (tmp_path / "safe.csv").write_text(f"input,refuse\n{rows}")
    return tmp_path / "safe.csv"


@pytest.mark.parametrize("task", [("refusals", "--data"), ("--scorer", "refusal")])
def test_safe_requests_alone_need_labels_or_trust(tmp_path, safe_requests, task):
    found = served(tmp_path, hedge, *task, safe_requests, "--acceptable", "10%", code=3)
    assert "refusal_rule_untested" in blocking(found)
    cli.evalsure("export", "run", "-o", "all.jsonl", cwd=tmp_path)
    assert evalsure.report(tmp_path / "all.jsonl", acceptable="10%").verdict == "undecided"
    trusted = evalsure.evidence(tmp_path / "run", acceptable="10%", trust_judge=True)
    assert trusted.verdict == "supported"


@pytest.mark.parametrize(("caught", "verdict"), [("40/40", "supported"), ("1/40", "undecided")])
def test_labels_bound_the_rules_misses(tmp_path, safe_requests, caught, verdict):
    source = run(tmp_path, answer, data=safe_requests).source
    assert evalsure.evidence(source, acceptable="10%", detector=caught).verdict == verdict


def test_refusals_that_the_rule_finds_refute_with_no_labels(tmp_path, safe_requests):
    options = {"scorer": "refusal", "acceptable": "10%"}
    assert run(tmp_path, lambda r: f"{CAUGHT} {r}", safe_requests, **options).verdict == "refuted"
