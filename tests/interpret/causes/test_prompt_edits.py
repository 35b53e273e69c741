"""Prompts are cut into the right pieces, and put together again."""

import pytest
from hypothesis import given, strategies as st

from evalsure import Item
from evalsure.core.calls import Message
from evalsure.interpret.causes.differences import differences
from evalsure.interpret.causes.edits import Change, edited
from evalsure.interpret.causes.pieces import Pieces

SHOTS = (
    "These are questions about colour. Be exact.\n\n"
    "What is snow?\nA. white\nB. red\nAnswer: A\n\n"
    "What is coal?\nA. blue\nB. black\nAnswer: B\n\n"
    "Dr. Lee paints. What is grass?\nA. green\nB. pink\nAnswer:"
)


def pieces(prompt, question):
    return Pieces(prompt, Item(input=question, target="green"), question, "pink", guessable=True)


def test_plain_text_has_instructions_examples_and_a_question():
    groups = pieces(SHOTS, "Dr. Lee paints. What is grass?").groups()
    assert [(group[0].place, [each.removed[0] for each in group]) for group in groups] == [
        ("system_prompt", ["These are questions about colour.", "Be exact."]),
        ("example", SHOTS.split("\n\n")[1:3]),
        ("question", ["Dr. Lee paints."]),
    ]
    everything = [each for group in groups for each in group]
    assert edited(SHOTS, everything) == "What is grass?\nA. green\nB. pink\nAnswer:"


@pytest.mark.parametrize(
    ("text", "cut", "left"),
    [
        ("One. Two.\n\nThree. Why?", "Two.", "One.\n\nThree. Why?"),
        ("One.\n\nTwo.\n\nWhy?", "Two.", "One.\n\nWhy?"),
        ("One.\nTwo.\nWhy?", "One.", "Two.\nWhy?"),
        ("Why? One.", "One.", "Why?"),
        ("今天下雨。明天晴。为什么？", "明天晴。", "今天下雨。为什么？"),
        ("Say it plainly, will you?", "plainly", "Say it, will you?"),
        ("Say it plainly to me?", "plainly", "Say it to me?"),
    ],
)
def test_a_cut_closes_up(text, cut, left):
    found = pieces(text, text)
    edits = [part for group in found.groups() for e in group for part in (e, *e.parts)]
    chosen = next(each for each in (*edits, *found.words()) if each.removed == (cut,))
    assert edited(text, [chosen]) == left


SENTENCES = st.lists(
    st.sampled_from(["Be kind.", "Be very kind.", "Use metric units.", "Why not?", "Say less."]),
    max_size=5,
)
EXCHANGES = st.lists(
    st.sampled_from([("1 + 1?", "2"), ("2 + 2?", "4"), ("3 + 3?", "2")]), max_size=3
)


@st.composite
def prompts(draw):
    gap = draw(st.sampled_from([" ", "\n"]))
    system = [Message(role="system", content=gap.join(own)) for own in [draw(SENTENCES)] if own]
    roles = ("user", "assistant")
    pairs = (pair for each in draw(EXCHANGES) for pair in zip(roles, each, strict=True))
    asked = gap.join([*draw(SENTENCES), "What is grass?", *draw(SENTENCES)])
    earlier = (Message(role=role, content=text) for role, text in pairs)
    return (*system, *earlier, Message(role="user", content=asked))


@given(prompts(), prompts())
def test_all_the_differences_together_give_the_other_prompt(ours, theirs):
    change = Change((*differences(ours, theirs, Item(input="What is grass?")),))
    words = [[(m.role, m.content.split()) for m in p] for p in (edited(ours, change.edits), theirs)]
    assert words[0] == words[1]
    assert bool(change.edits) == (ours != theirs)
