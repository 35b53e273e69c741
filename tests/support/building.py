"""Small benchmarks, built through the public functions."""

import json
from random import Random

import evalsure

_draw = Random(0)
WORDS = ["".join(_draw.choices("abcdefghijklmnop", k=_draw.randint(3, 8))) for _ in range(3000)]


def sentence(seed, words=20):
    return " ".join(Random(seed).choices(WORDS, k=words))


def rows(count, start=0, **fields):
    numbers = range(start, start + count)
    return [{"id": f"q{n}", "input": sentence(n), "target": "yes", **fields} for n in numbers]


def write(path, objects):
    path.write_text("".join(json.dumps(each) + "\n" for each in objects), encoding="utf-8")
    return path


def read(path):
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line]


def started(folder, items):
    evalsure.init_dataset(write(folder.with_suffix(".jsonl"), items), folder)
    return folder


def frozen(folder, items=None, card=None):
    started(folder, items or rows(12))
    if card:
        (folder / "card.yaml").write_text(card)
    evalsure.split_dataset(folder)
    evalsure.freeze_dataset(folder)
    return folder


def add(folder, items):
    write(folder / "items.jsonl", [*read(folder / "items.jsonl"), *items])


def sides(folder):
    return {row["id"]: row.get("split") for row in read(folder / "items.jsonl")}


def codes(result):
    return {warning.code for warning in result.warnings}
