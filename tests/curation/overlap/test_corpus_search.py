"""`dataset overlap` finds what is there, and vouches for nothing that it could not read."""

import bz2
import gzip
import json
import lzma
from random import Random

import pytest

import evalsure
from support.cli import estimate, evalsure as command, evalsure_json
from support.leaky import table, word


def prose(seed, count=20, between=" "):
    rng = Random(seed)
    return between.join(word(rng) for _ in range(count))


QUESTIONS = [prose(n) for n in range(10)]


@pytest.fixture
def items(tmp_path):
    return table(tmp_path / "items.jsonl", [{"input": q, "target": "x"} for q in QUESTIONS])


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus").mkdir()
    return tmp_path / "corpus"


def found_in(*args, **options):
    result = evalsure_json("dataset", "overlap", *args, **options)
    return {each["id"]: each["status"] for each in result["matches"]}


def test_worked_solutions_of_gsm8k_are_found_with_or_without_their_sums(shared, corpus):
    data = shared / "data/gsm8k/test.jsonl"
    solutions = [json.loads(line)["answer"] for line in data.read_text().splitlines()[:200]]
    bare = ["".join(part.split(">>")[-1] for part in text.split("<<")) for text in solutions]
    table(corpus / "a.jsonl", [{"text": text} for text in solutions[:100] + bare[100:]])
    assert {*map(str, range(200))} <= found_in("gsm8k", corpus, "--data", data).keys()


def test_solutions_of_humaneval_are_found(shared, corpus):
    data = shared / "data/humaneval/HumanEval.jsonl.gz"
    rows = [*map(json.loads, gzip.decompress(data.read_bytes()).splitlines())]
    table(corpus / "a.jsonl", [{"text": row["canonical_solution"]} for row in rows])
    found = found_in("humaneval", corpus, "--data", data)
    words = {
        row["task_id"]: "".join(c if c.isalnum() else " " for c in row["canonical_solution"])
        for row in rows
    }
    assert found.keys() >= {name for name, text in words.items() if len(text.split()) >= 5}


def test_ones_own_solution_columns_are_searched_and_notes_are_not(tmp_path, corpus):
    rows = [
        {"input": q, "target": "x", "Rationale": prose(f"r{n}"), "notes": prose(f"n{n}")}
        | {"steps": prose(f"s{n}").split()}
        for n, q in enumerate(QUESTIONS)
    ]
    table(corpus / "a.jsonl", [{"text": prose(seed)} for seed in ("r0", "n1", "s2", "other")])
    assert found_in(table(tmp_path / "own.jsonl", rows), corpus) == {"1": "overlap", "3": "overlap"}


def test_a_short_question_still_counts_beside_a_long_solution(tmp_path, corpus):
    rows = [{"input": f"Who wrote book {n}?", "target": "x", "proof": prose(n)} for n in range(4)]
    (corpus / "a.txt").write_text("Who wrote book 2?")
    found = evalsure.overlap(table(tmp_path / "own.jsonl", rows), corpus)
    assert {e.name: e.value for e in found.estimates} == {"overlap": 0, "weak_overlap": 0.25}


def test_packed_files_and_nested_json_are_read(items, corpus):
    def nested(text, depth):
        return nested(json.dumps({"turns": [text]}), depth - 1) if depth else text

    lines = [each.replace(" ", "\n") for each in QUESTIONS]
    (corpus / "a.jsonl.xz").write_bytes(lzma.compress(nested(lines[0], 1).encode()))
    (corpus / "b.txt.bz2").write_bytes(bz2.compress(b"x\n") + bz2.compress(lines[1].encode()))
    (corpus / "c.jsonl").write_text(f"{nested(lines[2], 2)}\n{nested(lines[3], 3)}\n")
    (corpus / "d.csv").write_text(f"{nested('a', 1)[2:]}\\n\n7,{nested(lines[4], 1)}\n")
    result = evalsure_json("dataset", "overlap", items, corpus)
    assert [each["place"].removeprefix(f"{corpus}/") for each in result["matches"]] == [
        *("a.jsonl.xz:1", "b.txt.bz2:2", "c.jsonl:1", "c.jsonl:2", "d.csv:2")
    ]
    assert (estimate(result)["value"], result["complete"]) == (0.5, True)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_formula_is_not_taken_for_an_escape(tmp_path, corpus, depth):
    text = formula = prose(0, 14, r" \times ")
    for _ in range(depth):
        text = json.dumps({"text": text})
    (corpus / "a.jsonl").write_text(text)
    own = table(tmp_path / "own.jsonl", [{"input": formula, "target": "x"}])
    assert evalsure.overlap(own, corpus).estimates[0].value == 1


@pytest.mark.parametrize("pack", [lzma.compress, bz2.compress])
@pytest.mark.parametrize("damage", [lambda b: b[:-50], lambda b: b[:99] + bytes(99) + b[198:]])
def test_a_damaged_archive_is_refused(items, corpus, pack, damage):
    (corpus / "a").write_bytes(damage(pack(prose("long", 5000).encode())))
    with pytest.raises(evalsure.InputError, match="Copy it again"):
        evalsure.overlap(items, corpus)


@pytest.mark.parametrize("unread", [b"PK\x03\x04", "Привет, мир".encode("cp1251")])
def test_a_file_that_cannot_be_read_is_not_clean(items, corpus, tmp_path, unread):
    (corpus / "a.txt").write_text(QUESTIONS[0])
    (corpus / "b").write_bytes(unread)
    shown = command("dataset", "overlap", items, corpus, "-o", tmp_path / "o.json", code=4).stdout
    share = estimate(json.loads((tmp_path / "o.json").read_text()))
    assert (share["value"], share["unscored_range"], share["high"]) == (None, [0.1, 1], 1)
    assert "at least 1 of 10" in shown
