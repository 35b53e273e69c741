"""What each variant does to a prompt, and what it must leave alone."""

import re

import pytest
from hypothesis import given, strategies as st

from evalsure.checks.sensitivity.variants import (
    LISTINGS,
    ORDERS,
    PERTURBATIONS,
    SKIPPED,
    Unfit,
    compared_as,
    perturbed,
    reordered,
)
from evalsure.core.item import LETTERS, Item
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import CheckOptions, TaskOptions
from support.playing import chain, request_for


def requests_of(form, item):
    variants = (each for each in form._variation.variants(item) if each.arm == "test")
    return {each.variant: request_for(form, each) for each in variants}


def small_mmlu(folder, example="Sky?,red,blue,green,pink,B"):
    for split, row in ("dev", example), ("test", "Grass?,red,blue,green,pink,C"):
        (folder / split).mkdir()
        (folder / split / f"art_{split}.csv").write_text(row)
    task = find_task("sensitivity", CheckOptions(of="mmlu", data=folder, shots=1))
    return chain(task), next(task.iter_items())


def test_examples_and_continuations_follow_the_format(tmp_path):
    forms, item = small_mmlu(tmp_path)
    sent = requests_of(forms["likelihood"], item)
    assert sent["labels_digits"].prompt.endswith(
        "Sky?\n1. red\n2. blue\n3. green\n4. pink\nAnswer: 2\n\n"
        "Grass?\n1. red\n2. blue\n3. green\n4. pink\nAnswer:"
    )
    assert sent["labels_digits"].continuations == (" 1", " 2", " 3", " 4")
    assert "pink\nAnswer:\nB\n\nGrass?" in sent["separator_newline"].prompt
    assert sent["separator_newline"].continuations == tuple("ABCD")
    assert sent["order_reversed"].prompt.endswith(
        "C. green\nD. pink\nAnswer: B\n\nGrass?\nA. pink\nB. green\nC. blue\nD. red\nAnswer:"
    )
    turns = requests_of(forms["chat"], item)["labels_lower"].prompt
    assert turns[1].content == "b"
    assert turns[2].content.endswith("d. pink\n\nAnswer with the letter of one choice, a to d.")


def test_an_example_that_names_labels_is_not_relabelled(tmp_path):
    forms, item = small_mmlu(tmp_path, "Sky?,red,blue,Both A and B,pink,B")
    original, *_ = forms["text"]._variation.variants(item)
    assert {"labels_lower", "labels_digits"} <= original.metadata[SKIPPED].keys()
    assert "labels_brackets" not in original.metadata[SKIPPED]


def test_a_changed_item_never_becomes_its_own_example(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("question,answer\nName the coldest season.,winter\nName a colour.,red\n")
    task = find_task("sensitivity", CheckOptions(data=table, shots=1))
    sent = requests_of(chain(task)["text"], next(task.iter_items()))
    assert sent.keys() >= PERTURBATIONS.keys()
    assert not any("winter" in request.prompt for request in sent.values())
    assert "\nQuestion -" in sent["separator_dash"].sampling.stop


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("fresh", None, {}),
        ("mmlu", "mmlu", {"subset": ("management",), "shots": 2}),
        ("arc", "arc-easy", {"shots": 1}),
        ("hellaswag", "hellaswag/hellaswag_val_1000.jsonl", {}),
        ("truthfulqa", "truthfulqa", {}),
        ("gsm8k", "gsm8k", {}),
        ("squad", "squad-xquad", {}),
        ("lambada", "lambada", {}),
        ("humaneval", "humaneval", {}),
    ],
)
def test_the_original_is_the_tasks_own_request_on_every_fallback(name, data, options, request):
    path = data and request.getfixturevalue("shared") / "data" / data
    own = chain(find_task(name, TaskOptions(data=path, **options)))
    checks = chain(find_task("sensitivity", CheckOptions(of=name, data=path, **options)))
    assert checks.keys() == own.keys()
    for need, form in own.items():
        item = next(form.iter_items())
        sent = requests_of(checks[need], item)
        assert sent.pop("original") == (usual := request_for(form, item))
        if (name, need) != ("truthfulqa", "likelihood"):  # its own play is judged afterwards
            assert compared_as(usual) not in map(compared_as, sent.values())


@given(
    st.lists(st.sampled_from(["oak", "elm", "ash", "fir", "yew"]), min_size=2, unique=True),
    st.data(),
)
def test_a_new_order_keeps_the_right_answers(choices, data):
    right = data.draw(st.sets(st.sampled_from(choices), min_size=1))
    targets = tuple(LETTERS[choices.index(each)] for each in right)
    for name in ORDERS:
        item = reordered(Item(input="Tree?", choices=choices, target=targets), name)
        assert list(item.choices) != choices
        assert {item.choices[LETTERS.index(each)] for each in item.targets} == right


@pytest.mark.parametrize("last", ["All of the above", "None of these.", "Neither", "all the above"])
def test_an_option_that_sums_up_stays_in_place(last):
    item = reordered(
        Item(input="?", choices=("oak", "elm", last, "fir"), target="C"), "order_reversed"
    )
    assert (item.choices, item.target) == (("elm", "oak", last, "fir"), "C")


@pytest.mark.parametrize(
    "choice", ["Both A and B", "a and c", "(a) or (b)", "A, B", "B only", "Options 1 and 2", "C"]
)
def test_options_that_name_labels_are_neither_moved_nor_relabelled(choice):
    item = Item(input="?", choices=("oak", "elm", "fir", choice), target="D")
    with pytest.raises(Unfit):
        reordered(item, "order_rotated")
    with pytest.raises(Unfit):
        LISTINGS["labels_digits"].relisted("", item)


def test_numbered_labels_are_never_confused_with_numbers():
    digits = LISTINGS["labels_digits"]
    assert digits.in_letters("Of 12, 2.5 or 7: option 3.", 4) == "Of 12, 2.5 or 7: option C."
    with pytest.raises(Unfit):
        digits.relisted("", Item(input="?", choices=("2", "7")))


KEPT = [
    *("1,250.5", "twelve", "thirteen", "30 minutes", "Marianne", "except", "`sorted(values)`"),
    *('"exactly these"', "$alpha beta$", "```\nreturn something\n```", "\n    indented program\n"),
    *("purple", "negative", "\ntotal = compute(numbers)\n", "example.org/longer"),
]


@given(st.permutations(KEPT), st.sampled_from([*PERTURBATIONS]))
def test_noise_spares_numbers_code_names_and_answers(parts, name):
    item = Item(input="Consider something ordinary \n" + " between ".join(parts), target="purple")
    noisy = perturbed(item, name, {"negative"})
    assert noisy.input != item.input
    assert all(part in noisy.input for part in parts)
    assert re.findall(r"\d", noisy.input) == re.findall(r"\d", item.input)
    assert (
        perturbed(item.model_copy(update={"id": "other"}), name, {"negative"}).input == noisy.input
    )


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_a_question_about_its_own_text_gets_no_noise(name):
    with pytest.raises(Unfit):
        perturbed(Item(input="How many letters are in strawberry?"), name, ())


@pytest.mark.parametrize("last", ["All of the previous", "None of the prior", "All three"])
def test_an_option_that_looks_back_stays_last(last):
    item = Item(id="a", input="Which?", choices=("cats", "dogs", "owls", last), target="D")
    shown = reordered(item, "order_reversed")
    assert (shown.choices, shown.target) == (("owls", "dogs", "cats", last), "D")


@pytest.mark.parametrize("last", ["The latter", "Both the first and the second"])
def test_options_named_by_their_place_are_not_reordered(last):
    item = Item(id="a", input="Which?", choices=("cats", "dogs", last), target="C")
    with pytest.raises(Unfit):
        reordered(item, "order_reversed")
