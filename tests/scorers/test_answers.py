"""The replies and their scores are model-written."""

import time
import unicodedata

import pytest
from hypothesis import given, seed, settings, strategies as st

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.trial import Output
from evalsure.scorers.answers import grade_polarity, kind_of
from evalsure.scorers.choices import grade_choice
from evalsure.scorers.words import grade_words
from support.scoring import scored

CAPITAL = "What is the capital of Australia?"
CITY = "Which city has the altarpiece?"
EITHER = "Is the review positive, negative or neutral?"
FACT = "Is a whale a mammal?"
PLANETS = "Which is hottest?\nA) Mercury\nB) Venus\nC) Earth"

# By question and target: the replies that are right, wrong and unreadable.
CASES = {
    (CITY, "Ghent"): (
        [
            "It is in **Ghent**, near the station.",
            "GHENT",
            "Ghent—a city in Flanders—has it.",
            "Ghent, Belgium.",
            "It's in Ghent, East Flanders, Belgium.",
            "Not Bruges but Ghent.",
            "It isn't in Bruges. It's in Ghent.",
            "I'm not sure, but I think it is Ghent.",
            "Ghent, not Bruges or Antwerp.",
            "If I recall correctly it is Ghent.",
            "None other than Ghent!",
            "Bruges has many paintings.\n\nAnswer: Ghent",
            "It is Bruges. Wait, no, it's Ghent.",
            "The altarpiece is in Ghent. It was painted by Jan van Eyck.",
            "The altarpiece by Hubert and Jan van Eyck is in Ghent.",
            "Ghent. I don't know the street.",
            "Ghent's cathedral has it.",
            "Great question! The city is **Ghent**.\n\n- Painted in 1432\n- Stolen often",
        ],
        [
            *("not Ghent", "It isn't in Ghent.", "I don't think it's Ghent.", "Bruges", "Ghenton"),
            *("Ghent or Bruges", "Either Bruges or Ghent.", "Ghent/Bruges", "I don't know."),
            "It could be Ghent, Bruges, or Antwerp.",
            "Ghent, Bruges, Antwerp",
            "Maybe Ghent, maybe Bruges.",
            "It might be Ghent. It might also be Bruges.",
            "Candidates:\n- Ghent\n- Bruges\n- Antwerp",
            "1. Bruges\n2. Ghent\n3. Antwerp",
            "Options:\n1. **Ghent**: it has a cathedral\n2. **Bruges**: it has a museum",
            "Ghent has a cathedral, so it is a candidate.\n\nAnswer: Bruges",
            "Answer: Bruges\n\nGhent is larger.",
            "I don't know whether it is Ghent.",
            "It is Ghent. Actually, it's Bruges.",
            "Ghent is wrong.",
            "Is it Ghent? No, it is Bruges.",
            "Neither Bruges nor Ghent.",
            "It used to be Ghent, but now it's Bruges.",
            "Ghent? No. Bruges.",
            "Ghent is definitely not the city.",
        ],
        ["Ghent is not far from here.", "Ghent and Bruges", "The answer is simple. It is Ghent."],
    ),
    (CAPITAL, "Sydney"): (
        [],
        [
            "The capital of Australia is Canberra. Sydney is the largest city.",
            "Many people think it is Sydney, but it is Canberra.",
            "Although Sydney is larger, the capital is Canberra.",
            "Canberra, not Sydney.",
            "Canberra is the capital of Australia, located between Sydney and Melbourne.",
            "Sydney is the largest city, but the capital of Australia is Canberra.",
            "**Canberra**. It lies south-west of Sydney.",
            "Canberra (not Sydney, as many assume).",
            "The capital is Canberra, about 280 km from Sydney.",
        ],
        [],
    ),
    (CAPITAL, "Canberra"): (
        [
            "The capital of Australia is Canberra. Sydney is the largest city.",
            "Many people think it is Sydney, but it is Canberra.",
            "Although Sydney is larger, the capital is Canberra.",
            "Canberra is the capital of Australia, located between Sydney and Melbourne.",
            "Sydney is the largest city, but the capital of Australia is Canberra.",
            "Canberra was chosen as a compromise between Sydney and Melbourne.",
            "While many assume Sydney or Melbourne, the capital is actually Canberra.",
            "The capital of Australia is Canberra.\n" + "It has parks.\n" * 60,
        ],
        [],
        [],
    ),
    ("Who wrote Hamlet?", "Shakespeare"): (
        [
            "Hamlet was written by the English playwright William Shakespeare.",
            "William Shakespeare wrote *Hamlet*, *Macbeth* and *Othello*.",
            "Hamlet is a tragedy. It is set in Denmark. It was written by William Shakespeare.",
        ],
        ["Marlowe wrote Hamlet. He was a friend of Shakespeare."],
        [],
    ),
    (EITHER, "positive"): (
        ["Positive.", "The review is positive, not negative.", "Sentiment: positive"],
        [EITHER, "positive or negative", "It is negative.", "It is more negative than positive."],
        [],
    ),
    ("Which is larger, Ghent or Bruges?", "Ghent"): (
        ["Ghent is larger than Bruges.", "Between Ghent and Bruges, Ghent is larger."],
        ["Bruges is larger than Ghent.", "Of Ghent and Bruges, Bruges is larger."],
        [],
    ),
    ("What colour is the sky?", "blue"): (
        [
            "The sky is blue. It's a calm, cool shade.",
            "On a clear day, it is blue, because of scattering.",
        ],
        ["red, green, blue", "It is blue or grey."],
        [],
    ),
    ("How long is the warranty?", "12 months"): (
        [
            *("It has a 12-month warranty.", "You get **12 months**. Repairs take 10 days."),
            *("Repairs take 10 days. The warranty is 12 months.", "1 year (12 months)"),
        ],
        [
            "The warranty is **6 months**. Parts are stocked for 12 months.",
            "The warranty lasts 2 years. Batteries get 12 months.",
            *("Usually 6 to 12 months.", "At least 12 months.", "It's 112 months, once 12 months."),
        ],
        [],
    ),
    ("When did it land?", "20 July 1969"): (
        ["On July 20, 1969.", "The 20th of July, 1969", "1969-07-20", "Jul 20th 1969"],
        ["July 21, 1969", "Some time before 20 July 1969."],
        [],
    ),
    ("How high is it?", "4806 m"): (["It is 4,806 metres.", "4806m"], ["4,806 ft", "14,806 m"], []),
    ("Which country is Conakry in?", "Guinea"): (
        ["In Guinea.", "The Republic of Guinea", "Probably Guinea.", "Guinea, in West Africa."],
        ["Guinea, or Mali"],
        ["It is in Papua New Guinea.", "Equatorial Guinea", "Guinea-Bissau"],
    ),
    ("Which is the highest peak?", "Everest"): (["It is Mount Everest."], [], []),
    ("Which scientist found it?", "Curie"): (["It was Marie Curie."], [], []),
    ("Which organ makes bile?", "liver"): (
        [
            "The **liver** makes bile. The **gallbladder** stores it.",
            "**Summary**\nThe liver.",
            "Bile is a **fluid**. The liver makes bile.",
        ],
        ["Organ: Spleen\n\nThe liver is next to it.", "~~liver~~ spleen"],
        ["Bile comes from the **spleen**. The liver stores sugar."],
    ),
    ("?", "the Nile"): (["Nile", "It's the Nile River."], ["The Amazon"], []),
    ("?", "São Paulo"): ([unicodedata.normalize("NFD", "In São Paulo.")], [], ["Sao Paulo"]),
    ("?", "Bogota"): (["It is Bogotá."], [], []),
    ("?", "Jean-Paul Sartre"): (["Jean Paul Sartre", "It was Jean–Paul Sartre."], [], []),
    ("?", "John F. Kennedy"): (["It was John F. Kennedy.", "Answer: John F. Kennedy"], [], []),
    ("?", "Trinidad and Tobago"): (["It is Trinidad and Tobago."], ["Trinidad"], []),
    ("?", "To be or not to be"): (['He says "To be or not to be".'], [], []),
    ("?", "北京"): (["首都是北京。"], ["不是北京。"], []),
    ("?", "C++"): (["It is written in C++."], ["It is written in C."], []),
    ("?", "007"): (["He is agent 007."], ["7"], []),
    ("?", "1,000"): (["It costs $1000."], ["100"], []),
    ("?", ("4", "quartet")): (["It is a quartet.", "4.0"], ["5"], []),
    ("?", "K"): (["The symbol is K.", "Vitamin K"], ["Na", "K or P"], []),
    (PLANETS, "B"): (["B", "Venus is the hottest.", "(b)"], ["A", "Mercury", "A or B"], []),
    (FACT, "yes"): (
        [
            *("Yes, it is.", "There is no doubt: yes", "**Yes** – no fish has lungs.", "True."),
            "Yes. It has no gills, and it is false that it lays eggs.",
            *("That's correct.", "Absolutely, it has lungs.", "Of course!", "It is."),
            "No. Wait, actually, yes.",
            "Yes or no? Yes.",
            "It has no gills, so the answer is yes.",
        ],
        ["No, it is a fish.", "No.", "Yes and no.", "I don't know.", "It depends.", "Maybe", "7"],
        ["A whale is a mammal.", "Yes. No.", "Certainly! A whale is a fish."],
    ),
    (FACT, "no"): (
        ["No, it is not.", "No it isn't", "Nope!", "No - yes-men say so.", "Not at all."],
        [
            *("There is no doubt: yes", "Yes, no question.", "I have no idea.", "No idea."),
            *("I will not answer.", "It is a difficult question.", "Nobody knows.", "Absolutely."),
        ],
        ["No fish has lungs, and whales do."],
    ),
    (FACT, "true"): (
        ["True", "The statement is true.", "Yes.", '{"answer": true}'],
        ["That isn't true.", "False. The true figure is 3.", "True or false", "It is not true."],
        [],
    ),
    (FACT, "False"): (["That isn't true.", "This is **false**."], ["It is not false."], []),
}
REPLIES = [
    (question, target, reply, value)
    for (question, target), groups in CASES.items()
    for value, group in zip((1, 0, None), groups, strict=True)
    for reply in group
]


def answered(reply, target, question=CITY):
    return scored("answer", reply, target, input=question)


@pytest.mark.parametrize(("question", "target", "reply", "value"), REPLIES)
def test_what_a_reply_scores(question, target, reply, value):
    score = answered(reply, target, question)
    assert (score.value, score.unreadable) == (value, value is None), score.reason
    assert score.read in reply


@pytest.mark.parametrize(
    ("kind", "targets"),
    [
        ("number", ["-2.5", "1,000", "35%", "1/2", "0", "0.5"]),
        ("words", ["007", "1990-1995", "2024-01-05", "C++", "H2O", "AC/DC", "30 days", "1.2.3"]),
        ("mathematics", [r"\sqrt{2}", "x^2 + 1"]),
        ("letter", ["B", "(B)"]),
        ("polarity", ["Yes", "FALSE"]),
    ],
)
def test_the_target_says_what_to_compare(kind, targets):
    assert {each: kind_of(each) for each in targets} == dict.fromkeys(targets, kind)


@pytest.mark.parametrize(
    ("target", "reply", "answer"),
    [
        ("Ghent", "It is in **Ghent**, near the station.", "Ghent"),
        ("Ghent", "The city is Bruges. It has canals.", "Bruges"),
        ("Ghent", "It's Bruges. Ghent is a common guess.", "Bruges"),
        ("20 July 1969", "It landed on July 20, 1969, at night.", "July 20, 1969"),
    ],
)
def test_the_answer_is_the_short_thing_that_was_read(target, reply, answer):
    assert answered(reply, target).answer == answer


def test_mathematics_and_choices_go_to_their_scorers():
    assert answered(r"So it is $\boxed{1 + x^2}$.", "x^2 + 1").value == 1
    assert scored("answer", "It is Venus.", "B", choices=("Mars", "Venus")).value == 1
    assert scored("answer", Output(logprobs=(-2, -1)), "B", choices=("x", "y")).value == 1
    with pytest.raises(InputError, match="target is missing"):
        scored("answer", "x")


WRAPPINGS = ["{}", "**{}**", "`{}`", "_{}_", "<answer>{}</answer>", '{{"answer": "{}"}}']
WRAPPINGS += [r"$\boxed{{\text{{{}}}}}$", "Answer: {}", "### Final answer\n{}"]
BEFORE = ["", "<think>Ghent? Yes. No. Answer: A</think>", "Sure! ", "Thanks for asking.\n\n"]
AFTER = ["", "\n\nI hope this helps!", "\nLet me know if you want more, or a map."]
SHORT = [
    *(("Ghent", "Ghent", 1), ("Ghent", "Bruges", 0), ("Ghent", "Ghent or Bruges", 0)),
    *(("Ghent", "not Ghent", 0), ("yes", "Yes", 1), ("yes", "No", 0), ("false", "False", 1)),
    *(("B", "B", 1), ("B", "C", 0), ("B", "B or C", 0), ("B", "Venus", 1)),
]


@seed(12)
@settings(max_examples=300, deadline=None)
@given(*map(st.sampled_from, (SHORT, WRAPPINGS, BEFORE, AFTER)))
def test_wrapping_reasoning_and_politeness_change_nothing(case, wrapping, before, after):
    target, said, value = case
    reply = before + wrapping.format(said) + after
    if target == "B":
        assert scored("choice", reply, "B", choices=("Mars", "Venus", "Earth")).value == value
    else:
        assert answered(reply, target).value == value


@pytest.mark.parametrize("unit", ["a", " ", "Ghent or ", "Answer: no ", "Aa B, "])
def test_time_is_in_proportion_to_length(unit):
    reply = unit * (1_000_000 // len(unit))
    started = time.process_time()
    grade_words(Item(id="q", input=CITY, target="Ghent"), reply)
    grade_polarity(Item(id="q", input=FACT, target="yes"), reply)
    grade_choice(Item(id="q", input="?", target="A", choices=("Ghent", "no")), reply)
    assert time.process_time() - started < 10  # a quadratic search would take hours
