import re

import pytest

from evalsure import CallFailed, Item, Task, run, scorer
from support.agreement import agree, refusal, written
from support.cli import estimate, evalsure, warning_codes


def label(item, rater, given, kind="person", **more):
    return {
        "format": 1,
        "item": str(item),
        "rater": rater,
        "labelled_by": kind,
        "label": given,
        **more,
    }


def echo(messages):
    if (text := messages[-1]["content"]) == "9":
        raise CallFailed("down", "No answer.", transient=False)
    return text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`small` passes 0 to 5 and `leak` fires on 6 to 8. The call for 9 fails."""

    def small(item, output):
        return int(output.text) < 6

    leak = scorer(lambda item, output: int(output.text) >= 6, name="leak", higher_is_better=False)
    items = [Item(id=n, input=str(n), metadata={"gold": n < 5}) for n in range(10)]
    path = tmp_path_factory.mktemp("agree") / "run"
    run(Task(name="echo", items=items, scorers=[small, leak]), echo, out=path, progress=False)
    return path


@pytest.fixture
def labels(tmp_path):
    rows = [label(n, "ann", "pass" if n < 5 else "fail", repeat=0) for n in range(10)]
    return written(tmp_path / "labels.jsonl", rows)


@pytest.mark.parametrize("flags", [(), ("--verdict", "leak"), ("--keep-unreadable",)])
def test_any_scorer_is_held_against_labels(folder, labels, flags):
    result = agree(folder, "--labels", labels, *flags)
    agreement, sensitivity = (estimate(result, name) for name in ("agreement", "sensitivity"))
    assert (agreement["value"], agreement["unscored"]) == (pytest.approx(8 / 9), 1)
    assert (sensitivity["value"], result["detector"]) == (0.75, "3/5")
    assert (result["reference"], result["positive"]) == ("person", ["fail"])
    assert warning_codes(result) == {"incomplete"}


def test_metadata_are_columns_and_an_export_gives_the_same(folder, tmp_path):
    evalsure("export", folder, "-o", tmp_path / "trials.jsonl")
    first, second = (agree(each, "--rater", "gold") for each in (folder, tmp_path / "trials.jsonl"))
    assert estimate(first, "agreement")["value"] == pytest.approx(8 / 9)
    assert first["estimates"] == second["estimates"]


def test_labels_of_other_replies_are_left_out(folder, tmp_path):
    stale = [label(0, "ann", "fail", repeat=0, item_hash="0" * 64), label(77, "ann", "fail")]
    path = written(tmp_path / "labels.jsonl", [*stale, label(1, "ann", "pass")])
    result = agree(folder, "--labels", path)
    assert estimate(result, "agreement")["trials"] == 1
    assert "labels_unmatched" in warning_codes(result)
    assert "none of its labels" in refusal(folder, "--labels", written(path, stale))


def test_a_labels_file_says_who_labelled(tmp_path):
    kinds = {"ann": "person", "bob": "person", "llm": "model"}
    rows = [label(n, name, "xy"[n % 2], kind) for n in range(8) for name, kind in kinds.items()]
    path = written(tmp_path / "labels.jsonl", rows)
    together, judged = agree(path, "--labelled-by", "person"), agree(path, "--verdict", "llm")
    assert (together["reference"], warning_codes(together)) == ("model", {"model_labels"})
    assert (judged["reference"], judged["raters"]) == ("person", ["ann", "bob"])
    assert estimate(judged)["value"] == 1


def test_a_judging_run_needs_only_the_rater(tmp_path):
    def always_first(messages):
        return re.search(r"VERDICT-\w+", messages[-1]["content"])[0] + ": A"

    rows = [
        {"input": f"q{n}", "output_1": "a", "output_2": "bb", "label": 1 + n % 2} for n in range(20)
    ]
    data, path = written(tmp_path / "pairs.jsonl", rows), tmp_path / "run"
    run("judging", always_first, data=data, out=path, progress=False)
    result = agree(path, "--rater", "label")
    assert estimate(result, "agreement")["value"] == 0.5
    assert result["biases"] == ["position_bias"]
    assert estimate(result, "verbosity_bias")["value"] == 0
    assert result["judge_identity"]
    other = agree(path, "--rater", "label", "--verdict", "order_consistency")
    assert other["judge_identity"] is None
