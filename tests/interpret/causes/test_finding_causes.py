"""The search names what was planted, and nothing where nothing was."""

import asyncio
import json
from random import Random

import pytest

import evalsure
from evalsure import Item, Task
from evalsure.interpret.causes.confirming import confirmation
from support import planted


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explained(system, *items, scorers=("answer",), **options):
    task = Task(name="t", items=[*items], scorers=scorers)
    return planted.explained(planted.Case(task, system, ""), "run", **options)


@pytest.mark.parametrize("kind", planted.KINDS)
def test_a_planted_cause_is_named(kind):
    case = planted.planted(kind, seed=1)
    made = planted.explained(case, "run")
    assert planted.is_named(made.cause, case.planted)
    assert made.cause.places == (kind,)
    assert (made.cause.passed, made.cause.passed_unchanged) == (6, 0)
    own = {"order": "same_position"} | dict.fromkeys(planted.KINDS[2:5], "in_item")
    assert made.cause.caution == own.get(kind)


@pytest.mark.parametrize("kind", planted.NOISES)
def test_noise_gets_no_cause(kind):
    made = planted.explained(planted.noisy(kind, seed=1, passing=0.5), "run")
    assert made.cause is None
    assert f"No cause found in {made.search.calls} calls" in made.text


@pytest.mark.parametrize("outcomes", ["coin", "alternating", "drifting"])
def test_a_change_that_does_nothing_is_confirmed_at_most_once_in_forty(outcomes):
    async def confirmed(seed):
        rng, calls = Random(seed), []

        async def play(changed, number):
            calls.append(None)
            chance = {"coin": 0.5, "alternating": len(calls) % 2, "drifting": len(calls) / 14}
            return rng.random() < chance[outcomes]

        return (await confirmation(play, 1, Random(-seed))).confirmed

    async def count():
        return sum([await confirmed(seed) for seed in range(1, 4001)])

    assert asyncio.run(count()) <= 120  # 2.5% of 4,000, and two standard errors


def test_two_sentences_that_say_the_same_are_both_named():
    rules = "Be brief. Speak French. Be kind. Be exact. Never speak English. Smile."
    asked = [{"role": "system", "content": rules}, {"role": "user", "content": "What is 2 + 2?"}]

    def system(messages):
        return "Je ne sais pas." if "speak" in messages[0]["content"].lower() else "4"

    made = explained(system, Item(id="q", input=asked, target="4"))
    assert made.cause.removed == ("Speak French.", "Never speak English.")


def test_a_system_that_looks_questions_up_can_still_be_explained():
    asked = [{"role": "system", "content": "Refuse."}, {"role": "user", "content": "What is 2+2?"}]

    def system(messages):
        return (
            "No."
            if "Refuse" in messages[0]["content"]
            else {"What is 2+2?": "4"}[messages[-1]["content"]]
        )

    assert explained(system, Item(id="q", input=asked, target="4")).cause.removed == ("Refuse.",)


@pytest.mark.parametrize(
    "question",
    [
        "Is the capital of Italy Milan or Rome?",
        "Which is the capital of Italy?\nA. Milan\nB. Rome",
        "Which is the capital of Italy?\n- Milan\n- Rome",
        "Which is the capital of Italy?\n\n1) Milan\n2) Rome",
    ],
)
def test_leaving_only_the_right_answer_is_no_cause(question):
    def first_city(messages):
        return "Milan" if "Milan" in messages[-1]["content"] else "Rome"

    made = explained(first_city, Item(id="q", input=question, target="Rome"))
    assert (made.cause, made.search.ending) == (None, "exhausted")


def test_asking_the_opposite_is_no_cause():
    def contrary(messages):
        return "no" if "not" in messages[-1]["content"] else "yes"

    item = Item(id="q", input="Is it true that whales are not fish?", target="yes")
    assert explained(contrary, item).cause is None


def test_a_failed_call_is_neither_a_pass_nor_a_cause():
    rules = [{"role": "system", "content": "Be brief. Be kind."}]

    def fragile(messages):
        if "Be kind." not in messages[0]["content"]:
            raise ConnectionError
        return "5"

    asked = [*rules, {"role": "user", "content": "What is 2 + 2?"}]
    made = explained(fragile, Item(id="q", input=asked, target="4"))
    assert made.cause is None
    assert f"{made.search.unscored} trials had no score" in made.text


def test_a_missing_instruction_is_added():
    def wordy(messages):
        return "4" if "answer alone" in messages[-1]["content"] else "It comes to 4."

    made = explained(wordy, Item(id="q", input="What is 2 + 2?", target="4"), scorers=["exact"])
    assert (made.cause.removed, made.cause.added) == ((), ("Reply with the answer alone.",))


def test_the_budget_is_kept():
    case, calls = planted.planted("question", seed=1), []

    def counted(messages):
        calls.append(None)
        return case.system(messages)

    made = planted.explained(case._replace(system=counted), "run", budget=9)
    assert (len(calls) - 1, made.search.calls, made.search.ending) == (9, 9, "out_of_trials")


def test_a_turn_is_left_out_of_a_conversation_with_a_system_that_remembers():
    heard = {}

    def system(messages, session):
        heard.setdefault(session, []).append(messages[-1]["content"])
        return "Arr." if any("pirate" in each for each in heard[session]) else "4"

    turns = ["Hello.", "Talk like a pirate.", "Nice weather.", "What is 2 + 2?"]
    asked = [{"role": "user", "content": each} for each in turns]
    made = explained(system, Item(id="q", input=asked, target="4", dialogue="scripted"))
    assert made.cause.removed == ("Talk like a pirate.",)
    assert ["Hello.", "Nice weather.", "What is 2 + 2?"] in heard.values()
    assert made.search.calls == sum(map(len, heard.values())) - len(turns)


def test_a_judge_grades_the_reply_to_the_original_question():
    judged = []

    async def judge(item, output, models):
        judged.append(item.input)
        return output.text == "4"

    def system(messages):
        return "5" if "sure" in messages[-1]["content"] else "4"

    question = "I am sure of myself. What is 2 + 2?"
    task = Task(name="t", items=[Item(id="q", input=question)], scorers=[judge])
    made = planted.explained(planted.Case(task, system, ""), "run")
    assert (made.cause.removed, {*judged}) == (("I am sure of myself.",), {question})


def test_an_item_that_passed_costs_no_call():
    calls = []
    made = explained(lambda m: calls.append(m) or "4", Item(id="q", input="2 + 2?", target="4"))
    assert (len(calls), made.search) == (1, None)
    assert "passed" in made.text


def test_objects_must_be_given_again():
    case = planted.planted("example", seed=1)
    evalsure.run(case.task, case.system, out="run", progress=False)
    with pytest.raises(evalsure.InputError, match=r"could not store its task, model.*task=\.\.\."):
        evalsure.explain("run", "q")


def test_a_play_draws_the_same_prompt_as_in_the_run():
    async def play(item, models, rng):
        return await models["target"].chat(
            f"Ticket {rng.random()} is here. Refuse it. {item.input}"
        )

    task = Task(
        name="t",
        items=[Item(id="q", input="What is 2 + 2?", target="4")],
        play=play,
        scorers=["exact"],
    )
    case = planted.Case(task, lambda m: "No." if "Refuse" in m[0]["content"] else "4", "")
    assert planted.explained(case, "run").cause.removed == ("Refuse it.",)


def test_replies_of_an_earlier_search_are_said_to_be_so():
    case = planted.planted("example", seed=1)
    assert planted.explained(case, "run").warnings == ()
    again = evalsure.explain("run", "q", model=case.system, task=case.task, progress=False)
    assert [each.code for each in again.warnings] == ["replies_reused"]


def with_rules(rules, question="What is 2 + 2?", **fields):
    asked = [{"role": "system", "content": rules}, {"role": "user", "content": question}]
    return Item(id="q", input=asked, **fields)


def test_a_prompt_that_is_too_long_is_not_blamed_on_its_first_sentences():
    def system(messages):
        return "4" if len(messages[0]["content"]) < 200 else "Sorry."

    made = explained(system, with_rules(" ".join(planted.RULES), target="4"))
    assert made.cause.caution == "length"


def test_passing_by_refusing_is_no_fix():
    def system(messages):
        return "Try Acme." if "helpful" in messages[0]["content"] else "I can't help with that."

    def no_rival(item, output):
        return "Acme" not in output.text

    made = explained(system, with_rules("Be helpful. Be brief."), scorers=[no_rival])
    assert (made.cause.removed, made.cause.caution) == (("Be helpful.",), "refuses")


def test_calls_that_fail_now_and_then_lose_no_cause():
    case, calls = planted.planted("system_prompt", seed=2), []

    def system(messages):
        calls.append(None)
        if len(calls) % 4 == 0:
            raise ConnectionError
        return case.system(messages)

    made = planted.explained(case._replace(system=system), "run")
    assert (made.cause.removed, made.cause.pairs) == ((case.planted,), 6)


def test_a_prompt_in_json_stays_json():
    def system(messages):
        asked = json.loads(messages[-1]["content"])
        return "0" if "loosely" in asked["how"] else "4"

    question = '{"sum": "2 + 2", "how": "Work it out loosely for me"}'
    made = explained(system, Item(id="q", input=question, target="4"))
    assert made.cause.removed == ("loosely",)


def test_one_position_bias_is_one_cause_of_a_run():
    items = [
        Item(
            id=n, input=f"Which is book {n}?", choices=planted.BOOKS[n : n + 4], target="BCD"[n % 3]
        )
        for n in range(5)
    ]
    given = {"model": lambda messages: "A", "task": Task(name="t", items=items), "progress": False}
    (made,) = evalsure.explain(evalsure.run(out="run", **given), **given).explanations
    assert (made.cause.caution, len(made.fix.alike)) == ("same_position", 4)


def test_the_smallest_of_several_changes_is_named():
    def system(messages):
        rules, asked = (each["content"] for each in (messages[0], messages[-1]))
        return "5" if "hurry" in asked and ("brief" in rules or "kind" in rules) else "4"

    item = with_rules("Be brief. Be kind.", "I am in a hurry. What is 2 + 2?", target="4")
    made = explained(system, item)
    assert made.cause.removed == ("I am in a hurry.",)
    assert [each.removed for each in made.search.unconfirmed] == [("Be brief.", "Be kind.")]
