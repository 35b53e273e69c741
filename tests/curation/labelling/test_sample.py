import zipfile
from collections import Counter

import openpyxl
import pytest

from evalsure import InputError, draw_sample, run
from support.labelling import benchmark, fill, number_in, rows_of, write_items

USUAL = {"rater": ["ann", "ben"], "label": ["yes", "no"]}


def drawn(source, **options):
    return draw_sample(source, **USUAL | options).sheets


def numbers(sheet):
    return [number_in(row) for row in rows_of(sheet)]


def test_raters_get_the_same_items_in_their_own_order(tmp_path):
    sheets = drawn(benchmark(tmp_path, 60), size=20)
    ann, ben = numbers(sheets["ann"]), numbers(sheets["ben"])
    assert len(set(ann)) == 20
    assert set(ann) == set(ben)
    assert ann not in (ben, sorted(ann))


def test_the_seed_decides_and_a_larger_sample_holds_the_smaller(tmp_path):
    def sample(**options):
        return numbers(drawn(benchmark(tmp_path, 60), format="csv", **options)["ann"])

    first = sample(size=10)
    assert sample(size=10) == first
    assert set(sample(size=10, seed=1)) != set(first)
    assert set(sample(size=20)) > set(first)


def test_every_item_is_as_likely_to_be_drawn(tmp_path):
    benchmark(tmp_path, 4)
    counts = Counter()
    for seed in range(100):
        (tmp_path / "labels.samples.json").unlink(missing_ok=True)
        sheet = drawn(tmp_path, rater="ann", size=2, seed=seed, format="csv")["ann"]
        counts.update(numbers(sheet))
        sheet.unlink()
        (sheet.parent / "guidelines.txt").unlink()
    assert all(35 <= counts[n] <= 65 for n in range(4))  # three standard deviations


def test_a_workbook_holds_nothing_but_the_question(tmp_path):
    hidden = {"target": "HIDDEN", "category": "HIDDEN", "split": "HIDDEN", "score": "HIDDEN"}
    hidden["system"] = "HIDDEN"
    benchmark(tmp_path)
    write_items(tmp_path, [{"id": f"HIDDEN{n}", "input": f"{n}?", **hidden} for n in range(5)])
    sheet = drawn(tmp_path)["ann"]
    with zipfile.ZipFile(sheet) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"HIDDEN" not in content
    assert b"Zero counts as even." in content
    book = openpyxl.load_workbook(sheet)
    [drop_down] = book["Labelling"].data_validations.dataValidation
    assert (str(drop_down.sqref), drop_down.formula1) == ("C2:C6", "Values!$A$1:$A$2")
    assert list(book["Values"].values) == [("yes",), ("no",)]


def test_a_column_is_shown_only_on_request(tmp_path):
    benchmark(tmp_path, context="A passage.")
    assert rows_of(drawn(tmp_path, show="Context")["ann"])[0]["Context (given)"] == "A passage."
    with pytest.raises(InputError, match='Did you mean "context"'):
        drawn(tmp_path, show="contex")


def test_text_stays_text(tmp_path):
    benchmark(tmp_path)
    texts = ["=1+1", "#N/A", "007", "a\x1b[2Jb\x00", "@x", "東京\uffff"]
    write_items(tmp_path, [{"input": text} for text in texts])
    page = openpyxl.load_workbook(drawn(tmp_path)["ann"])["Labelling"]
    cells = page["B"][1:]
    assert {cell.data_type for cell in cells} == {"s"}
    shown = {"=1+1", "#N/A", "007", "a\\x1b[2Jb\\x00", "@x", "東京\\uffff"}
    assert {cell.value for cell in cells} == shown
    assert {row["input"] for row in rows_of(drawn(tmp_path, format="csv")["ann"])} > {
        "'=1+1",
        "'@x",
    }


@pytest.mark.parametrize("form", ["xlsx", "csv"])
def test_a_long_text_goes_on_in_further_cells(tmp_path, form):
    benchmark(tmp_path)
    text = "😀" * 20_000 + "x" * 20_000 + "END"
    write_items(tmp_path, [{"input": text}])
    result = draw_sample(tmp_path, **USUAL, format=form)
    [row] = rows_of(result.sheets["ann"])
    parts = [cell for name, cell in row.items() if name.startswith("input")]
    assert "".join(parts) == text
    assert max(len(part.encode("utf-16-le")) // 2 for part in parts) <= 32_767
    assert [warning.code for warning in result.warnings] == ["long_texts"]


@pytest.mark.parametrize("form", ["xlsx", "csv"])
def test_a_sheet_with_work_is_never_overwritten(tmp_path, form):
    drawn(benchmark(tmp_path), format=form)
    sheets = drawn(tmp_path, format=form, size=5)  # blank sheets may be replaced
    fill(sheets["ben"])
    before = [sheet.read_bytes() for sheet in sheets.values()]
    with pytest.raises(InputError, match=f"ben.{form} may hold someone's work"):
        drawn(tmp_path, format=form, size=7)
    assert [sheet.read_bytes() for sheet in sheets.values()] == before


def test_a_run_shows_its_replies_and_counts_failed_calls(tmp_path):
    def model(prompt):
        if "Is 3 " in str(prompt):
            raise RuntimeError("down")
        return "yes"

    items = benchmark(tmp_path / "b", 5, target="no") / "items.jsonl"
    run(items, model=model, out=tmp_path / "run")
    result = draw_sample(tmp_path / "run", rater="ann")
    rows = rows_of(result.sheets["ann"])
    assert [*rows[0]] == ["code", "input", "reply", "label", "note"]
    assert sorted(map(number_in, rows)) == [0, 1, 2, 4]
    assert result.to_dict()["labels"] == ["pass", "fail"]
    assert "trials_without_reply" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": []}, "say which labels"),
        ({"label": ["yes"]}, "at least two labels"),
        ({"label": ["1", "1.0"]}, "could not be told apart"),
        ({"label": ["=a", "b"]}, "could not be typed"),
        ({"rater": ["Ann", "ann"]}, "no sheet of their own"),
        ({"rater": ["../"]}, "no sheet of their own"),
        ({"size": 0}, '"size" is 0'),
        ({"system": "x"}, "pick from a run"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        drawn(benchmark(tmp_path), **options)
    assert not (tmp_path / "sheets").exists()


def test_one_id_for_two_texts_is_refused(tmp_path):
    write_items(benchmark(tmp_path), [{"id": "a", "input": "1"}, {"id": "a", "input": "2"}])
    with pytest.raises(InputError, match=r"items.jsonl:2: item a occurs twice"):
        drawn(tmp_path)
