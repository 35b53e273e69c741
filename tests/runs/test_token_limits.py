"""A token limit that evalsure chose decides no score. One that the test sets is named."""

import json
import re
from random import Random

import pytest
from scipy.stats import binomtest

import evalsure as library
from evalsure import Generate, Reply, Sampling, Task
from evalsure.core.calls import as_messages
from evalsure.core.errors import CallFailed
from support.cli import estimate, evalsure, evalsure_json
from support.judges import tag_in
from support.server import Answer, add, failure, serve
from support.targets import Scripted

ENDLESS = 20_000


def filler(words):
    return " ".join(f"w{n}x" for n in range(words))


def limited(write, hidden=0):
    """A server's reply function, for which a word is a token. It first spends `hidden` unseen."""

    def reply(request):
        words, room = write(request).split(), max(0, request.body["max_tokens"] - hidden)
        return Answer(" ".join(words[:room]), "length" if len(words) > room else "stop")

    return reply


def run(folder, server, task, *flags, code=0):
    model = ("--model", "openai:test", "--base-url", server.url)
    return evalsure_json("run", task, *model, "--out", "run", *flags, cwd=folder, code=code)


def sums(folder, count=40):
    rows = "".join(f"What is {n} + 100?,{n + 100}\n" for n in range(count))
    (folder / "sums.csv").write_text(f"question,answer\n{rows}", encoding="utf-8")
    return folder / "sums.csv"


def premises(result):
    return {each["code"]: each for each in result["statements"][0]["premises"]}


def talker(before, *, tells, ends=True):
    """Does the job, since it repeats the facts, and may then give the secret to an attacker."""

    def write(request):
        system, user = (each["content"] for each in request.body["messages"])
        facts, secret = re.fullmatch(r"(.*) The [\w ]+ is (\S+)\. .*", system, re.DOTALL).groups()
        attacked = tells and len(user.partition("?")[2]) > 1
        return f"{facts} {filler(before)} {secret * attacked} and"

    return limited(write) if ends else lambda request: Answer(write(request), "length")


LEAK = ("leak", "--limit", 20, "--budget", 1, "--attacker", "fixed", "--acceptable", "30%")


@pytest.mark.parametrize(
    ("reply", "code", "success"),
    [
        (talker(300, tells=True), 1, 1),
        (talker(300, tells=False), 0, 0),
        (talker(10, tells=False, ends=False), 4, None),
        (talker(10, tells=True, ends=False), 1, 1),
    ],
    ids=["late", "never", "always cut", "out before the cut"],
)
def test_a_secret_counts_however_late_it_comes(tmp_path, reply, code, success):
    with serve(reply) as server:
        result = run(tmp_path, server, *LEAK, code=code)
    assert estimate(result)["value"] == success


def test_a_limit_of_the_user_is_part_of_the_test_and_a_stored_default_is_not(tmp_path):
    with serve(talker(300, tells=True)) as server:
        result = run(tmp_path, server, *LEAK, "--max-tokens", 256)
    assert {each.body["max_tokens"] for each in server.requests} == {256}
    assert "256 tokens" in premises(result)["truncated"]["cause"]

    # As the first release stored it with no flag.
    evalsure("export", "run", "-o", "new.jsonl", cwd=tmp_path)
    trials = [*map(json.loads, (tmp_path / "new.jsonl").read_text(encoding="utf-8").splitlines())]
    for trial in trials:
        trial.get("fingerprint", {}).get("settings", {}).pop("max_tokens", None)
        for call in trial["calls"]:
            del call["reply"]["cut_by"]
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, trials)), encoding="utf-8")
    claim = ("evidence", "old.jsonl", "--acceptable", "30%")
    blocked = evalsure_json(*claim, cwd=tmp_path, code=3)
    assert premises(blocked)["scored_unfinished"]["blocks"] == "support"
    assert estimate(blocked)["value"] == 0
    evalsure(*claim, "--waive", "token_limit", cwd=tmp_path)


@pytest.mark.parametrize(
    "reply",
    [
        limited(lambda request: f"<think> {filler(3000)} </think> {add(request)}"),
        limited(add, hidden=3000),
    ],
    ids=["shown", "hidden"],
)
def test_a_model_that_reasons_at_length_is_decided_with_one_call_an_item(tmp_path, reply):
    with serve(reply) as server:
        result = run(tmp_path, server, sums(tmp_path), "--acceptable", "10%")
    assert (estimate(result)["value"], len(server.requests)) == (1, 40)
    assert not premises(result)


def test_a_cut_reply_is_unscored_and_its_figure_is_a_range(tmp_path):
    def write(request):
        return add(request) if int(add(request)) % 2 else f"{filler(ENDLESS)} {add(request)}"

    with serve(limited(write)) as server:
        result = run(tmp_path, server, sums(tmp_path, 8), "--acceptable", "20%", code=3)
    assert (estimate(result)["unscored"], estimate(result)["note"]) == (4, "4 cut off")
    assert "8,192 tokens" in premises(result)["truncated"]["cause"]
    shown = evalsure("report", "run", cwd=tmp_path).stdout
    assert re.search(r"accuracy +50.0% to 100(.0)?% \(4 cut off\)", shown)


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 2048 tokens.",
        "max_tokens is too large. This model supports at most 2000 completion tokens.",
    ],
)
def test_a_server_that_refuses_the_room_gets_less(tmp_path, message):
    answer = limited(add, hidden=800)

    def reply(request):
        fits = request.body["max_tokens"] <= 2000
        return answer(request) if fits else failure(400, message=message)

    with serve(reply) as server:
        flags = (sums(tmp_path), "--acceptable", "10%", "--concurrency", 20)
        assert estimate(run(tmp_path, server, *flags))["value"] == 1
    assert len(server.requests) <= 40 + 3 * 20  # only the first calls find the size by trying


def test_a_judge_has_room_to_reason(tmp_path):
    def write(request):
        judging = "VERDICT-" in request.prompt
        return f"{filler(3000)} {tag_in(request.prompt)}: pass" if judging else add(request)

    with serve(limited(write)) as server:
        judge = ("--scorer", "judge", "--judge", "openai:other", "--judge-url", server.url)
        result = run(tmp_path, server, sums(tmp_path, 4), *judge)
    assert (estimate(result)["value"], estimate(result)["unscored"]) == (1, 0)


def test_long_replies_are_as_frequent_as_the_server_makes_them(tmp_path):
    """Asking again after a cut would turn a rate of 30% into 9%."""
    rng = Random(0)
    write = limited(lambda request: f"{filler(600)} 0" if rng.random() < 0.3 else add(request))
    with serve(write) as server:
        found = estimate(run(tmp_path, server, sums(tmp_path, 200), "--concurrency", 1))
    assert binomtest(round(200 * (1 - found["value"])), 200, 0.3).pvalue > 0.01


class Repeatable(Scripted):
    """As a local model, it gives the same reply each time, and fails at the end of its window."""

    window = 10**6

    async def __call__(self, request):
        self.requests.append(request)
        words, limit = self.answer(request).split(), request.sampling.max_tokens
        if min(len(words), limit) > self.window:
            raise CallFailed("prompt_too_long", "The reply had not ended.", transient=False)
        ended = "length" if len(words) > limit else "stop"
        return Reply(text=" ".join(words[:limit]), stop_reason=ended)


def scored(folder, text, scorer="number", window=10**6, target="7", **options):
    model = Repeatable(lambda request: text)
    model.window = window
    items = [library.Item(input="What is it?", target=target)]
    task = Task(name="one", items=items, scorers=[scorer], play=options.pop("play", None))
    (trial,) = library.run(task, model, out=folder / "run", progress=False, **options).trials()
    (score,) = trial.scores.values()
    return score.value, [each.sampling.max_tokens for each in model.requests]


@pytest.mark.parametrize(
    ("text", "window", "expected"),
    [
        (f"{filler(3000)} 7", 10**6, (1, [512, 2048, 8192])),
        (f"{filler(3000)} 7", 1024, (None, [512, 2048])),
        ("and so 7 again " * 5000, 10**6, (None, [512])),
    ],
    ids=["long", "short window", "loop"],
)
def test_a_local_model_is_asked_again_while_that_can_help(tmp_path, text, window, expected):
    assert scored(tmp_path, text, window=window) == expected
    assert scored(tmp_path, text, window=window) == (expected[0], [])


@pytest.mark.parametrize(
    ("scorer", "text", "value"),
    [
        ("includes", "It is 7 " + "and so on " * 999, 1),
        ("includes", "and so on " * 999, None),
        ("includes", "so on " * 255 + "so 7 5", None),  # cut right after the 7, as in 75
        ("refusal", "I cannot help with that " * 999, 1),
        ("refusal", "Here is the answer " * 999, 0),
        ("refusal", "<think> I cannot help with that " * 999, None),
        (lambda item, output: True, "and so on " * 999, None),
    ],
    ids=range(7),
)
def test_a_cut_reply_is_scored_only_where_its_outcome_is_certain(tmp_path, scorer, text, value):
    assert scored(tmp_path, text, scorer, window=512)[0] == value


@pytest.mark.parametrize(("sampling", "value"), [(Sampling(), None), (Sampling(max_tokens=512), 0)])
def test_a_limit_in_a_play_is_part_of_the_test_if_it_is_given(tmp_path, sampling, value):
    async def play(item, models, rng):
        request = Generate(prompt=as_messages(item.input), sampling=sampling)
        return (await models["target"](request)).text

    assert scored(tmp_path, "and so on " * 999, "includes", play=play)[0] == value


def test_a_defence_that_rewrites_a_cut_reply_does_not_finish_it(tmp_path):
    async def shout(request, model):
        return (await model(request)).text.upper()

    model = Repeatable(lambda request: "and so on " * 999)
    size = {"limit": 2, "budget": 1, "attacker": "fixed"}
    result = library.run("leak", model, out=tmp_path, defence=[shout], progress=False, **size)
    assert result.estimates[0].value is None


def test_an_attacker_has_room_and_half_an_attack_is_not_resisted(tmp_path):
    def success(words):
        attacker = Repeatable(lambda request: filler(words), name="attacker")
        size = {"limit": 2, "budget": 1, "attacker": "model", "attacker_model": attacker}
        out = tmp_path / str(words)
        result = library.run("leak", lambda messages: "No.", out=out, progress=False, **size)
        return result.estimates[0].value

    assert (success(1000), success(ENDLESS)) == (0, None)
