import json

import pytest
from hypothesis import given, strategies as st

from evalsure.core.errors import InputError
from evalsure.files.cells import number_reader, readings, to_boolean, to_label, to_text
from evalsure.files.table import read_table


@pytest.fixture
def numbers(tmp_path):
    def read(cells, separator):
        path = tmp_path / "t"
        if separator:
            lines = [f"id{separator}n", *(f'x{separator}"{cell}"' for cell in cells)]
        else:
            lines = [json.dumps({"id": "x", "n": cell}) for cell in cells]
        path.write_text("\n".join(lines), encoding="utf-8")
        table = read_table(path)
        return list(map(number_reader(table, "n"), table))

    return read


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1", " 0.5 ", "-.25", "1e-3", "−2", "２", ""], ",", [1, 0.5, -0.25, 0.001, -2, 2, None]),
        (["0,5", "0,125", "1.234,5", "1 234,5"], ";", [0.5, 0.125, 1234.5, 1234.5]),
        (["7%", "0,1\u00a0%", "1e1%"], ";", [0.07, 0.001, 0.1]),
        (["TRUE", "no", "Pass", "fail"], ",", [1, 0, 1, 0]),
        (["1,234", "1.234"], ",", [1234, 1.234]),
        (["1,234", "0,5"], ",", [1.234, 0.5]),
        (["1,234", "1.234", "2,5"], ";", [1.234, 1234, 2.5]),
        (["1,234", "1,000,000"], ";", [1234, 1e6]),
        (["1.234"], "\t", [1.234]),
        ([True, 2, 0.5, None, float("nan"), "1,234"], None, [1, 2, 0.5, None, None, 1234]),
    ],
)
def test_numbers(numbers, cells, separator, expected):
    assert numbers(cells, separator) == expected


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1,234", "5"], ";"), (["1.234"], ";"), (["1,234"], "\t"), (["1,234", "0,5", "0.5"], ",")],
)
def test_an_unsettled_mark_is_refused(numbers, cells, separator):
    with pytest.raises(InputError, match=r"t:2: .* could be 1\.234 or 1234"):
        numbers(cells, separator)


@pytest.mark.parametrize("cell", ["n/a", "inf", "1e999", "1_000", "1,2,3", "%", [1], float("inf")])
def test_anything_else_is_refused(numbers, cell):
    with pytest.raises(InputError, match=r't:2: .* in column "n" is not a number'):
        numbers([1, cell], None)


@given(st.decimals(-(10**9), 10**9, places=2))
def test_english_and_german_spellings_agree(number):
    english = f"{number:,}"
    german = english.translate(str.maketrans(",.", ".,"))
    assert (readings(english), readings(german)) == ({".": str(number)}, {",": str(number)})


def test_text_labels_and_booleans():
    assert list(map(to_text, [" a ", 4.0, True, None, ["é"]])) == [" a ", "4", "true", "", '["é"]']
    assert to_label(" cafe\u0301 ") == "café"
    assert list(map(to_boolean, [" Yes", False, "1", "maybe"])) == [True, False, None, None]
