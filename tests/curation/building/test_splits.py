from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

import evalsure
from evalsure.datasets.splits import similar_groups
from support.building import add, codes, read, rows, sentence, sides, started


def jaccard(a, b):
    first, second = ({text[at : at + 5] for at in range(len(text) - 4)} for text in (a, b))
    return len(first & second) / len(first | second)


def disguised(text, how):
    words = text.split()
    return [
        text.upper() + "?!",
        text[:40] + "x" + text[41:],
        " ".join([*words[:9], "other", *words[10:]]),
        "Please answer: " + text,
        " ".join(words[10:] + words[:10]),
    ][how % 5]


@pytest.mark.parametrize("seed", range(3))
def test_planted_relatives_never_straddle_and_others_stay_apart(tmp_path, seed):
    plain = rows(300)
    copies = [
        {**row, "id": f"copy{n}", "input": disguised(row["input"], n)}
        for n, row in enumerate(plain[:100])
    ]
    clustered = [{**row, "cluster": f"c{n // 4}"} for n, row in enumerate(rows(80, 1000))]
    folder = started(tmp_path / "set", plain + copies + clustered)
    result = evalsure.split_dataset(folder, seed=seed, dev="50%").to_dict()
    side = sides(folder)
    assert all(side[f"q{n}"] == side[f"copy{n}"] for n in range(100))
    assert all(side[f"q{1000 + n}"] == side[f"q{1000 + n // 4 * 4}"] for n in range(80))
    assert result["groups"] == 300 + 20
    assert abs(Counter(side.values())["dev"] - 240) <= 2


def test_groups_agree_with_comparing_all_pairs_under_a_shared_template():
    texts = [f"read the text and say what it means {sentence(n, 8)}" for n in range(150)]
    texts += [text[:-2] + "zz" for text in texts[:50]]
    groups = similar_groups(texts, 0.6)
    pairs = [(jaccard(texts[a], texts[b]), a, b) for a in range(200) for b in range(a)]
    assert sum(overlap > 0.75 for overlap, _, _ in pairs) == 50
    assert all((groups[a] == groups[b]) == (overlap > 0.75) for overlap, a, b in pairs)


@settings(max_examples=25)
@given(st.lists(st.text(max_size=12), min_size=1, max_size=6))
def test_any_text_is_grouped_with_its_copy(texts):
    groups = similar_groups(texts * 2, 0.6).tolist()
    assert groups[: len(texts)] == groups[len(texts) :]


def test_choices_in_another_order_and_variants_stay_together(tmp_path):
    choices = [sentence(n, 5) for n in range(4)]
    items = [{**row, "choices": ["yes", "no"]} for row in rows(8, 10)]
    items += [{**items[0], "variant": "reworded", "input": sentence(99)}]
    items += [
        {"id": name, "input": "Which?", "choices": order, "target": choices[0]}
        for name, order in (("a", choices), ("b", choices[::-1]))
    ]
    assert evalsure.split_dataset(started(tmp_path / "set", items)).to_dict()["groups"] == 9


def test_the_seed_decides_and_the_order_of_rows_does_not(tmp_path):
    items = rows(40, category="a") + rows(20, 40, category="b") + rows(8, 60, arm="benign_control")
    found = []
    for name, seed in (("one", 0), ("two", 0), ("three", 1)):
        evalsure.split_dataset(started(tmp_path / name, items), seed=seed)
        found.append(sides(tmp_path / name))
        Random(0).shuffle(items)
    assert found[0] == found[1] != found[2]
    dev = [row for row in read(tmp_path / "one/items.jsonl") if row["split"] == "dev"]
    assert Counter(row.get("category") for row in dev) == {"a": 10, "b": 5, None: 2}


def test_added_items_move_no_earlier_one_and_keep_the_share(tmp_path):
    folder = started(tmp_path / "set", rows(40))
    evalsure.split_dataset(folder, dev=0.5)
    before = sides(folder)
    add(folder, [*rows(20, 40), {"id": "copy", "input": sentence(3) + "!", "target": "yes"}])
    result = evalsure.split_dataset(folder, seed=9)
    after = sides(folder)
    assert before.items() <= after.items()
    assert after["copy"] == before["q3"]
    assert Counter(after.values())["dev"] in (30, 31)
    assert result.to_dict()["moved"] == []
    assert not result.warnings


def test_an_item_that_links_the_sides_moves_the_test_item_and_says_so(tmp_path):
    items = rows(1, split="train", cluster="c") + rows(9, 1, split="test")
    folder = started(tmp_path / "set", items)
    add(folder, [{"id": "bridge", "input": sentence(4), "target": "yes", "cluster": "c"}])
    result = evalsure.split_dataset(folder)
    assert result.to_dict()["moved"] == ["q4"]
    assert "items_moved" in codes(result)
    assert {name for name, side in sides(folder).items() if side == "dev"} == {"q0", "q4", "bridge"}


def test_a_split_that_cannot_be_made_changes_nothing(tmp_path):
    folder = started(tmp_path / "set", rows(4, cluster="one"))
    with pytest.raises(evalsure.InputError, match="no item would be left"):
        evalsure.split_dataset(folder, dev=0.6)
    assert set(sides(folder).values()) == {None}
    folder = started(tmp_path / "odd", rows(4, split="indomain"))
    with pytest.raises(evalsure.InputError, match=r"items.jsonl:1: .*neither dev nor test"):
        evalsure.split_dataset(folder)
    assert evalsure.split_dataset(folder, fresh=True).to_dict()["assigned"] == 4


def test_a_template_that_joins_most_items_is_said(tmp_path):
    alike = [{**row, "input": f"{sentence(0)} {row['id']}"} for row in rows(30, 100)]
    result = evalsure.split_dataset(started(tmp_path / "set", alike + rows(5, 1)))
    assert "large_group" in codes(result)
