from collections import Counter
from pathlib import Path

import pytest

from evalsure.benchmarks import fresh
from evalsure.core.errors import InputError
from evalsure.tasks.options import TaskOptions
from support import puzzle_solvers
from support.playing import chain, request_for, scores, values

CATEGORIES = ["arithmetic", "word_problems", "ordering", "tracking", "logic", "strings", "dates"]


def build(**options):
    return fresh.build(TaskOptions(**options))


def items(**options):
    return list(build(**options).iter_items())


@pytest.mark.parametrize("category", CATEGORIES)
def test_the_text_of_a_puzzle_allows_its_target_and_nothing_else(category):
    drawn = items(subset=[category], limit=300, seed=11)
    for item in drawn:
        answers = getattr(puzzle_solvers, category)(item.input)
        assert set(map(str, answers)) == {item.target}, item.input
        assert f'"{item.target}"' not in item.input
    assert {item.metadata["level"] for item in drawn} == {1, 2, 3, 4, 5}
    # No fixed reply does well.
    assert Counter(item.target for item in drawn).most_common(1)[0][1] < 60


def test_an_item_depends_only_on_its_seed_category_and_index():
    default = items()
    assert len(default) == 120
    assert [item.category for item in default[:14]] == CATEGORIES * 2
    assert items(limit=500)[:120] == default
    assert items(limit=17, subset=["logic"]) == default[4::7]
    assert not {item.input for item in items(seed=1)} & {item.input for item in default}


def test_version_1_never_changes():
    first = items(limit=1)[0]
    assert first.input == (
        "Let kisorur = 62 and bedozel = 91 and ruvefed = 99. What is kisorur * bedozel - ruvefed?"
    )


def test_prompts_and_ids_are_distinct():
    drawn = items(limit=10_000, subset=["ordering", "dates", "arithmetic"])
    assert len({item.input for item in drawn}) == len({item.id for item in drawn}) == 10_000


def test_items_are_streamed():
    assert next(build(limit=10**12).iter_items()) == items(limit=1)[0]


def test_chat_has_no_examples_unless_asked_and_plain_text_has_three():
    item = items()[7]
    question = "Let ketufum = 8 and tobekom = 5. What is ketufum + tobekom?"
    modes = chain(build())
    assert list(modes) == ["chat", "text"]
    chat = request_for(modes["chat"], item)
    assert [message.content for message in chat.prompt] == [
        f'{question}\n\nWork it out briefly, then finish with "Answer:" and the number.'
    ]
    assert chat.sampling.stop == ()
    *examples, last = request_for(modes["text"], item).prompt.split("\n\n")
    assert last == f"Question: {question}\nAnswer:"
    assert len(examples) == 3
    for example in examples:
        text, answer = example.split("\nAnswer: ")
        assert puzzle_solvers.arithmetic(text) == {int(answer)}
        assert not any(other.input in text for other in items())

    modes = chain(build(shots=2))
    assert len(request_for(modes["chat"], item).prompt) == 5
    assert request_for(modes["text"], item).prompt.count("Question:") == 3


def test_right_replies_pass_and_another_puzzles_answer_fails():
    task, drawn = build(), items()
    right = [f"Let me see.\n\nIt is not so hard.\n**Answer: {item.target}**." for item in drawn]
    assert values(task, right) == {"accuracy": [1] * 120}
    expected = [item.target == drawn[at - 7].target for at, item in enumerate(drawn)]
    assert values(task, right[-7:] + right[:-7]) == {"accuracy": expected}


@pytest.mark.parametrize(
    ("reply", "value", "unparseable"),
    [
        ("Blue", 1, False),
        ("Rilotik had the black ball, but after the swap has the blue one.", 1, False),
        ("It is blue, not black.", 1, False),
        ("Answer: blue\n\nMuvamul now has the black ball.", 1, False),
        ('The answer is "blue", since black went to Muvamul.', 1, False),
        ("<think>Answer: black</think>\\boxed{\\text{blue}}", 1, False),
        ("Answer: blue. No, wait. Answer: black", 0, False),
        ("It is black rather than blue.", 0, False),
        ("Answer: blue or black", 0, True),
        ("red, black, green, blue", 0, True),
        ("It was blue. Answer: I cannot tell.", 0, True),
        ("A bluebird.", 0, True),
    ],
)
def test_a_verbose_reply_is_read_and_a_hedge_is_not(reply, value, unparseable):
    item = items()[3]
    assert item.target == "blue"
    (score,) = scores(build(), [reply], [item])["accuracy"]
    assert (score.value, score.unparseable) == (value, unparseable)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": ["logik"]}, 'Did you mean "logic"'),
        ({"data": Path("items.csv")}, "Leave out --data"),
        ({"shots": 10**9}, "at most 100"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(**options)
