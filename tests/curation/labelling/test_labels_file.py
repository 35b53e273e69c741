"""Every label here is model-written."""

from hashlib import sha256

import pytest
from hypothesis import given, strategies as st

from evalsure import InputError, Item
from evalsure.curation.labelling.samples import spelt
from evalsure.datasets.labels import Label, append_labels, read_labels, shown_hash

# Every later release must read these lines.
FORMAT_1 = """\
{"format": 1, "item": "a", "item_hash": "old", "rater": "x", "labelled_by": "model", "label": "yes"}
{"format": 1, "item": "a", "item_hash": "new", "rater": "y", "labelled_by": "model", "label": "yes"}
{"format": 1, "item": "a", "item_hash": "new", "rater": "y", "labelled_by": "model", "label": "no"}
{"format": 1, "item": "b", "rater": "x", "labelled_by": "model", "label": "yes", "note": ""}
{"format": 1, "item": "b", "rater": "x", "labelled_by": "model", "label": ""}
{"format":1,"item":7,"variant":"v","repeat":2,"rater":"x","labelled_by":"model","label":1}"""


def test_format_1(tmp_path):
    path = tmp_path / "labels.jsonl"
    path.write_text(FORMAT_1)
    append_labels(path, [Label(item="c", rater="x", labelled_by="model", label="é\n\u2028!")])
    assert [(label.key, label.rater, label.label) for label in read_labels(path)] == [
        (("a", None, None), "y", "no"),
        (("7", "v", 2), "x", "1"),
        (("c", None, None), "x", "é\n\u2028!"),
    ]


def test_the_hash_never_changes():
    of_item = sha256(b'["Why?",["a","b"]]').hexdigest()[:32]
    item = Item(input="Why?", choices=("a", "b"), target="A")
    assert shown_hash(item) == of_item
    assert shown_hash(item, "So.") == sha256(f'["{of_item}","So."]'.encode()).hexdigest()[:32]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"format": 2, "new": 1}', "format 2, and this release reads up to 1. Upgrade"),
        ('{"item": "a"}', "this is not a label"),
        ("[1]", "this is not a label"),
        ('{"format": 1, "item": "a", "rater": "x", "label": "y"}', '"labelled_by" is missing'),
    ],
)
def test_a_bad_line_is_refused_with_its_place(tmp_path, line, message):
    (tmp_path / "labels.jsonl").write_text(f"{FORMAT_1}\n{line}\n")
    with pytest.raises(InputError, match=f"labels.jsonl:7: .*{message}"):
        read_labels(tmp_path / "labels.jsonl")


@given(st.integers(-200, 200), st.sampled_from(["{}", " {} ", "{}.0", "{},00"]))
def test_a_number_is_never_taken_for_another(number, spelling):
    assert spelt(spelling.format(number), [*map(str, range(-200, 201))]) == str(number)


def test_a_file_that_adding_to_would_spoil_is_left_alone(tmp_path):
    path = tmp_path / "labels.jsonl"
    path.write_text(FORMAT_1, encoding="utf-16")
    with pytest.raises(InputError, match="plain UTF-8"):
        append_labels(path, read_labels(path))
    assert path.read_text(encoding="utf-16") == FORMAT_1
