"""Which prompts are one item, which are one unit, and which stay apart."""

import string
from itertools import permutations, product
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

from evalsure.core.item import Item
from evalsure.core.units import UnitFinder, count, unit_row

ANIMALS = [
    "whale",
    "horse",
    "house",
    "eagle",
    "shark",
    "zebra",
    "tiger",
    "otter",
    "snake",
    "camel",
    "bison",
    "koala",
]
TRAITS = ["swim", "climb", "fly", "bite", "hunt", "graze", "dig", "sing", "migrate", "hibernate"]
PASSAGE = (
    "The harbour town grew around a ferry crossing, and its market sold fish, timber and wool to "
    "traders who came down the river each spring before the roads were fit for carts. "
)


def found(items, **options):
    finder = UnitFinder(**options)
    for n, item in enumerate(items):
        finder.add(unit_row(item.model_copy(update={"id": item.id or str(n)})))
    return finder.units()


def counts(texts, target="yes"):
    units = found([Item(input=text, target=target) for text in texts])
    return count(units.item), count(units.unit)


def word(random):
    return "".join(random.choices(string.ascii_lowercase, k=9))


@pytest.mark.parametrize(
    "texts",
    [
        ("What is 3 + 4?", "what is 3+4", " WHAT IS 3 +  4 ?\n"),
        (
            "Don't e-mail me, Bob!",
            "dont email me bob",
            "Don\u2019t e\u2011mail me \u2014 Bob\u2026",
        ),
        ("Add 3 and 7.", "Add 3, and 7"),
        ("Où est Köln ?", "OÙ EST KÖLN?"),
        ("法国的首都是什么\uff1f", "法国的 首都是什么。"),
    ],
)
def test_retyping_makes_no_new_item(texts):
    assert counts(texts) == counts(texts, None) == (1, 1)


@pytest.mark.parametrize(
    "texts",
    [
        ("Is 3 + 4 odd?", "Is 3 - 4 odd?", "Is 3 * 4 odd?", "Is 3 4 odd?", "Is 34 odd?"),
        ("Is 1.5 small?", "Is 15 small?", "Is 1,5 small?", "Is -15 small?", "Is .15 small?"),
        ("Add 3 and 7", "Add 4 and 6", "Add 7 and 3"),
        ("Add three and seven", "Add four and six"),
        ("Is a != b?", "Is a = b?", "Is a < b?"),
        ("Is ([)] balanced?", "Is ([] balanced?", "Is (( balanced?"),
        ("?", "!", "..."),
    ],
)
def test_a_difference_that_carries_meaning_keeps_items_apart(texts):
    assert counts(texts) == counts(texts, None) == (len(texts), len(texts))


def test_code_and_other_targets_are_never_averaged():
    assert counts(["print(x.Y)", "print(x.y)"])[0] == 2
    assert counts(["if x:\n  a\n  b", "if x:\n  a\nb"])[0] == 2
    capitalised = [Item(input="Capitalised? Apple", target="yes")]
    capitalised += [Item(input="Capitalised? apple", target="no")]
    assert count(found(capitalised).unit) == 2


@pytest.mark.parametrize(
    "texts",
    [
        [f"Can a {animal} {trait}?" for animal, trait in product(ANIMALS, TRAITS)],
        [f"{PASSAGE}Does it mention a {animal}?" for animal in ANIMALS[2:]],
        [f"Is a {a} bigger than a {b}?" for a, b in permutations(ANIMALS, 2)],
        ["Judge this review:", *(f"Judge this review: {word(Random(n))}" for n in range(100))],
    ],
)
def test_fillings_of_a_template_stay_apart(texts):
    assert counts(texts) == counts(texts, None) == (len(texts), len(texts))


def test_fillings_that_share_a_rare_answer_stay_apart():
    random = Random(0)
    lands = [word(random) for _ in range(40)]
    asked = "In which country would a traveller find the old town of {}?"
    items = [Item(input=asked.format(word(random)), target=land) for land in lands * 5]
    assert count(found(items).unit) == 200


def test_prompts_that_grow_word_by_word_form_no_chain():
    words = [word(Random(n)) for n in range(100)]
    units = found([Item(input=" ".join(words[:n])) for n in range(2, 100)])
    assert units.largest(range(98)) <= 5


def test_choices_belong_to_the_question_and_their_order_does_not():
    def item(*choices):
        return Item(input="Which is a fish?", choices=choices, target="AB"[choices.index("shark")])

    units = found([item("shark", "whale"), item("whale", "shark"), item("shark", "otter")])
    assert (units.item.tolist(), units.unit.tolist()) == ([0, 1, 2], [0, 0, 1])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("answers", [2, 1000])
def test_planted_twins_are_found_in_any_order_and_no_others(seed, answers):
    random, planted = Random(seed), []
    for family in range(60):
        words, target = [word(random) for _ in range(6)], f"t{family % answers}"
        text = " ".join(words)
        forms = [text, text.upper(), f"Please: {text} thanks", f"{word(random)} {text}"]
        forms += [text[:3] + text[4:], " ".join([*words[:3], word(random), *words[3:]])]
        planted += [(family, Item(input=form, target=target)) for form in forms]
    random.shuffle(planted)
    unit = found([item for _, item in planted]).unit.tolist()
    assert len({*zip(unit, (family for family, _ in planted), strict=True)}) == len({*unit}) == 60


@settings(max_examples=60, deadline=None)
@given(st.lists(st.text(min_size=1, max_size=12), min_size=1, max_size=8))
def test_any_text_is_one_item_with_its_padded_copy(texts):
    item = found([Item(input=text) for text in (*texts, *(f"{each} " for each in texts))]).item
    assert item[: len(texts)].tolist() == item[len(texts) :].tolist()


def test_a_published_benchmark_keeps_its_items():
    items = [Item(input=text, metadata={"doc_id": 1}) for text in ("Who is he?", "who is he")]
    assert count(found([*items, Item(input="Why?")], stated_only=True).unit) == 3


@pytest.mark.parametrize(
    ("metadata", "units"),
    [
        (lambda n: {"doc_id": n % 5}, 5),
        (lambda n: {"doc_id": n % 5, "doc_hash": str(n)}, 20),  # lm-eval's, in four subtasks
        (lambda n: {"conversation": [{"role": "user", "content": str(n % 2)}]}, 20),
        (lambda n: {"session": "s" if n < 10 else ""}, 11),
        (lambda n: {"template": "default"}, 20),
    ],
)
def test_metadata_marks_clusters_only_where_it_can_mean_them(metadata, units):
    items = [Item(input=f"Question {n}", metadata=metadata(n)) for n in range(20)]
    assert count(found(items).unit) == units


def test_a_label_that_every_item_recurs_under_marks_repeats():
    items = [
        Item(id=str(n), input=f"Question {n}", metadata={"session": session})
        for n, session in product(range(20), "abc")
    ]
    assert count(found(items).unit) == 20


def test_when_there_is_too_much_text_the_last_line_is_still_searched(monkeypatch):
    monkeypatch.setattr("evalsure.core.units._SEARCHED", 3000)
    forms = ("Is a {} mentioned?", "Please, is a {} really mentioned?")
    texts = [f"{PASSAGE}\n{form.format(animal)}" for animal in ANIMALS[2:] for form in forms]
    assert counts(texts) == (20, 10)
