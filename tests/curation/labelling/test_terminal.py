"""Every label here is model-written."""

import pytest
from click.testing import CliRunner

from evalsure import draw_sample
from evalsure.curation.cli import label
from evalsure.curation.labelling.api import Terminal, label_sample
from evalsure.datasets.labels import read_labels
from support.labelling import benchmark, number_in, rows_of, write_items


@pytest.fixture
def order(tmp_path):
    """The items of ann's sheet."""
    sample = draw_sample(benchmark(tmp_path), rater="ann", label=["yes", "no"], size=4)
    return [f"q{number_in(row)}" for row in rows_of(sample.sheets["ann"])]


def piped(folder, text, *flags, code=0):
    done = CliRunner().invoke(label, [str(folder), "--rater", "ann", *flags], input=text)
    assert done.exit_code == code, done.output
    return done.output


def stored(folder):
    return {label.item: label.label for label in read_labels(folder / "labels.jsonl")}


def test_skip_undo_and_resume(tmp_path, order):
    piped(tmp_path, "yes\n/undo\nNO // unsure\n\nyes\n", "--labelled-by", "model")
    assert stored(tmp_path) == {order[0]: "no", order[2]: "yes"}
    first = read_labels(tmp_path / "labels.jsonl")[0]
    assert (first.note, first.labelled_by) == ("unsure", "model")
    output = piped(tmp_path, "/undo\nno\nyes\nno\n", "--labelled-by", "model")
    assert stored(tmp_path) == dict(zip(order, ["no", "yes", "no", "no"], strict=True))
    assert "4 of 4 labelled" in output


def test_piped_labels_need_their_kind(tmp_path, order):
    assert "--labelled-by person or model" in piped(tmp_path, "yes\n", code=2)
    assert not (tmp_path / "labels.jsonl").exists()


def test_a_bad_piped_line_stops_before_labels_can_shift(tmp_path, order):
    assert '"y" is not a label' in piped(tmp_path, "no\ny\nno\n", "--labelled-by", "model", code=2)
    assert stored(tmp_path) == {order[0]: "no"}


def test_at_a_keyboard_each_label_is_saved_at_once_and_the_last_can_be_undone(tmp_path, order):
    lines, saved = iter(["y", "maybe", "n", "y", "y", "/undo", "n", ""]), []

    def ask(prompt):
        saved.append(len(stored(tmp_path)) if saved else 0)
        return next(lines)

    label_sample(tmp_path, Terminal(list, ask, typed=True), rater="ann", labelled_by="model")
    assert saved == [0, 1, 1, 2, 3, 4, 3, 4]
    assert stored(tmp_path) == dict(zip(order, ["yes", "no", "yes", "no"], strict=True))


def test_it_draws_its_own_sample_and_spells_out_control_characters(tmp_path):
    write_items(benchmark(tmp_path), [{"input": "a\x1b[2J\u202eb [red]", "target": "SECRET"}])
    output = piped(tmp_path, "b\n", "--labelled-by", "model", "--label", "a", "--label", "b")
    assert "a\\x1b[2J\\u202eb [red]" in output
    assert "SECRET" not in output
    assert stored(tmp_path) == {"1": "b"}
