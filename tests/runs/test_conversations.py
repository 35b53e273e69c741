"""Conversations with an application that keeps state, which must never hear one from halfway."""

import json
from collections import defaultdict
from pathlib import Path
from random import Random

import pytest

import evalsure
from evalsure.core.model import Application, model_fingerprint
from support.cli import estimate, evalsure_json
from support.items import write_csv
from support.server import serve


class Till(Application):
    """Replies with the total of the numbers that it has heard in a session."""

    name, concurrency, changes_unseen, keeps_state = "till", 3, True, True

    def __init__(self, fails=lambda text: False, restarts=0):
        self.heard, self.fails, self.restarts = defaultdict(list), fails, restarts

    async def open(self):
        return model_fingerprint("test", "till")

    async def supports(self, capability):
        return capability == "chat"

    async def __call__(self, request):
        heard = self.heard[request.turn.session]
        assert request.turn.continues == bool(heard)
        heard.append(request.prompt[-1].content)
        if self.fails(heard[-1]):  # after it has taken the message in
            raise evalsure.CallFailed("timeout", "No reply.")
        extra = sum(map(int, request.turn.row.values()))
        return evalsure.Reply(text=str(extra + sum(int(each.split()[-1]) for each in heard)))

    def observed(self):
        return {}

    async def close(self):
        pass


SCRIPTS = [[f"Add {n}", f"Then {100 + n}", f"Last {200 + n}"] for n in range(12)]


@pytest.fixture(autouse=True)
def _talks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"turns": json.dumps(each), "target": 300 + 3 * n} for n, each in enumerate(SCRIPTS)]
    write_csv(Path("talks.csv"), rows)


def run(model, task="talks.csv", **options):
    return evalsure.run(task, model, **{"out": "r", "progress": False, **options})


def is_a_start(heard):
    return any(heard == script[: len(heard)] for script in SCRIPTS)


def test_a_conversation_is_one_unit_with_a_session_of_its_own():
    found = run(app := Till(), samples=2).estimates[0]
    assert (found.value, found.trials, found.units) == (1, 24, 12)
    assert sorted(app.heard.values()) == sorted(SCRIPTS * 2)


@pytest.mark.parametrize("seed", range(4))
def test_however_calls_fail_or_runs_stop_each_session_hears_a_start(seed):
    rng = Random(seed)
    app = Till(fails=lambda text: rng.random() < 0.2, restarts=seed % 2)
    for _ in range(3):
        with pytest.raises(evalsure.RunStopped):
            run(app, max_calls=rng.randint(4, 8))
    app.fails = lambda text: False
    found = run(app).estimates[0]
    assert (found.value, found.unscored) == (1, 0)
    assert all(map(is_a_start, app.heard.values()))


@pytest.mark.parametrize(("restarts", "unscored"), [(0, 1), (1, 1), (2, 0)])
def test_a_failed_turn_starts_again_only_so_often(restarts, unscored):
    outcomes = iter([True, True, False])
    app = Till(fails=lambda text: text == "Then 105" and next(outcomes), restarts=restarts)
    found = run(app).estimates[0]
    assert (found.value, found.unscored) == (1, unscored)
    assert [each[0] for each in app.heard.values()].count("Add 5") == restarts + 1


def test_only_the_conversation_that_failed_is_asked_again():
    run(Till(fails=lambda text: text == "Last 203"))
    assert run(app := Till(), reuse=True).estimates[0].unscored == 0
    assert [*app.heard.values()] == [SCRIPTS[3]]


def test_rows_that_send_other_cells_are_other_items():
    app = Till()
    app.row_fields = ("credit",)
    rows = [{"input": "Add 1", "Credit": n, "target": 1} for n in (0, 5, 6)]
    write_csv(Path("credit.csv"), [*rows, {"input": "Now take 2", "Credit": 0, "target": 2}])
    assert run(app, "credit.csv").estimates[0].value == 0.5
    write_csv(Path("credit.csv"), [row | {"Credit": 0} for row in rows])
    assert run(app, "credit.csv", reuse=True).estimates[0].value == 1
    with pytest.raises(evalsure.InputError, match=r'talks.csv:2: till is sent "row.credit"'):
        run(app)


TYPED = ['He said "hi", {then} left', "Two\nlines"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"turns": json.dumps(TYPED)}, TYPED),
        ({"turns": repr(TYPED)}, TYPED),
        ({"turns": json.dumps([{"role": "user", "content": each} for each in TYPED])}, TYPED),
        ({"turns": "[urgent] One\r\n\r\nTwo"}, ["[urgent] One", "Two"]),
        ({"input": "One", "turns": "Two"}, ["One", "Two"]),
        ({"input": "One", "turns": "One\nTwo"}, ["One", "Two"]),
        ({"input": "One", "turns": ""}, ["One"]),
        ({"input": "One", "turns": "3"}, ["One"]),
    ],
)
def test_turns_as_people_write_them(row, expected):
    write_csv(Path("one.csv"), [row | {"target": "ok"}])
    asked = []
    run(lambda messages: asked.append(messages) or "ok", "one.csv")
    assert [each["content"] for each in asked[-1] if each["role"] == "user"] == expected
    assert len(asked) == len(expected)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"turns": '["One", "Two"'}, {}, "one.csv:2: the turns .* are not one"),
        ({"turns": '["One", " "]'}, {}, "one of the turns is empty"),
        ({"turns": '[{"role": "assistant", "content": "Hi"}]'}, {}, "only what the user says"),
        ({"user_goal": "A refund"}, {}, "Add --user-model"),
        ({"turns": "One"}, {"max_turns": 2}, "--max-turns is for items with"),
    ],
)
def test_bad_conversations_are_refused(row, options, message):
    write_csv(Path("one.csv"), [row | {"target": "ok"}])
    with pytest.raises(evalsure.InputError, match=message):
        run(Till(), "one.csv", **options)


def customer(messages):
    """Goes on until the till shows the number in its goal."""
    wanted = messages[0]["content"].split("Reach ")[1].split()[0]
    return "DONE." if messages[-1]["content"] == wanted else "Add 1"


def test_a_simulated_user_pursues_its_goal_within_its_turns():
    rows = [{"input": "", "user_goal": f"Reach {n}", "target": n} for n in (1, 3, 9)]
    write_csv(Path("goals.csv"), [*rows, {"input": "Add 8", "user_goal": "Reach 9", "target": 9}])
    report = run(app := Till(), "goals.csv", user_model=customer, max_turns=4, acceptable="1%")
    assert [each.output.text for each in report.trials()] == ["1", "3", "4", "9"]
    assert not any("Reach" in text for heard in app.heard.values() for text in heard)
    assert "simulated_user" in [each.code for each in report.statements[0].premises]


@pytest.mark.parametrize("user", [lambda messages: "DONE", lambda messages: 1 / 0])
def test_a_user_that_fails_leaves_the_trial_unscored(user):
    write_csv(Path("goals.csv"), [{"user_goal": "Reach 1", "target": 1}])
    assert run(Till(), "goals.csv", user_model=user).estimates[0].unscored == 1


def test_a_served_model_and_its_judge_get_the_whole_history():
    def reply(request):
        if request.body["model"] == "judge":
            return f"Verdict: {'pass' if 'Assistant: 3 messages' in request.prompt else 'fail'}"
        return f"{len(request.body['messages'])} messages"

    with serve(reply) as server:
        judge = ("--scorer", "judge", "--judge", "openai:judge", "--judge-url", server.url)
        model = ("--model", "openai:m", "--base-url", server.url)
        assert estimate(evalsure_json("run", "talks.csv", *model, *judge))["value"] == 1
