"""Every label here is model-written."""

import pytest

from evalsure import InputError, collect_labels, draw_sample, run
from evalsure.datasets.labels import read_labels
from support.cli import estimate, evalsure, evalsure_json, warning_codes
from support.labelling import (
    benchmark,
    fill,
    json_lines,
    number_in,
    parity,
    rows_of,
    write_csv,
    write_items,
)

PARITY = {f"q{n}": "no" if n % 2 else "yes" for n in range(12)}


def drawn(source, **options):
    usual = {"rater": ["ann", "ben"], "label": ["yes", "no"], "format": "csv"}
    return draw_sample(source, **usual | options).sheets


def collect(source, *sheets, **options):
    return collect_labels(source, *sheets, **{"labelled_by": "model"} | options).to_dict()


def stored(folder, rater="ann"):
    labels = read_labels(folder / "labels.jsonl")
    return {label.item: label.label for label in labels if label.rater == rater}


def test_workbooks_go_out_and_come_back_with_the_textbook_kappa(tmp_path):
    benchmark(tmp_path, 50)
    raters, labels = ["--rater", "ann", "--rater", "ben"], ["--label", "yes", "--label", "no"]
    evalsure("dataset", "sample", ".", *raters, *labels, "--size", 50, cwd=tmp_path)
    # The table 20, 5 / 10, 15: agreement 0.7, by chance 0.5, so kappa is 0.4.
    fill(tmp_path / "sheets/ann.xlsx", lambda row: "yes" if number_in(row) < 25 else "no")
    fill(tmp_path / "sheets/ben.xlsx", lambda row: "yes" if 5 <= number_in(row) < 35 else "no")
    sheets = ["sheets/ann.xlsx", "sheets/ben.xlsx"]
    result = evalsure_json(
        "dataset", "collect", ".", *sheets, "--labelled-by", "model", cwd=tmp_path
    )
    assert result["added"] == 100
    assert estimate(result["agreement"])["value"] == pytest.approx(0.4)
    assert len(result["agreement"]["disagreements"]) == 15
    assert result["agreement"]["reference"] == "model"
    assert any("low" in code for code in warning_codes(result))


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8-sig", ",")]
)
def test_a_sheet_is_read_as_people_return_it(tmp_path, encoding, delimiter):
    rows = rows_of(drawn(benchmark(tmp_path), label=["Sûr", "no"], format="xlsx")["ann"])
    spellings = {"yes": " SÛR\u00a0", "no": "No "}
    returned = [
        {"mine": "x", "Label ": spellings[parity(row)], "input": row["input"], "CODE": row["code"]}
        for row in sorted(rows, key=number_in)
    ]
    returned[0]["Label "] = ""
    result = collect(tmp_path, write_csv(tmp_path / "back (2).csv", returned, encoding, delimiter))
    assert stored(tmp_path) == {f"q{n}": "no" if n % 2 else "Sûr" for n in range(1, 12)}
    assert (result["sheets"][0]["labelled"], result["sheets"][0]["blank"]) == (11, 1)


@pytest.mark.parametrize(
    ("label", "written"),
    [("1", 1.0), ("1", "1.0"), ("10", "10,00"), ("0.5", "0,5"), ("true", True), ("true", "WAHR")],
)
def test_labels_survive_a_spreadsheet(tmp_path, label, written):
    sheet = drawn(benchmark(tmp_path, 1), rater="ann", label=[label, "100"], format="xlsx")["ann"]
    collect(tmp_path, fill(sheet, lambda row: written))
    assert stored(tmp_path) == {"q0": label}


def test_an_unknown_label_is_refused_with_its_place_and_nothing_is_stored(tmp_path):
    sheets = drawn(benchmark(tmp_path))
    rows = rows_of(fill(sheets["ben"]))
    rows[2]["label"] = "yess"
    message = 'ben.csv:4, column "label": "yess" is not a label. Did you mean "yes"'
    with pytest.raises(InputError, match=message):
        collect(tmp_path, fill(sheets["ann"]), write_csv(sheets["ben"], rows))
    assert not (tmp_path / "labels.jsonl").exists()


def test_rows_that_do_not_belong_are_refused(tmp_path):
    folder = benchmark(tmp_path / "a")
    earlier = rows_of(drawn(folder, seed=1)["ann"])
    foreign = rows_of(drawn(benchmark(tmp_path / "b", 13))["ann"])
    sheets = drawn(folder)
    rows = rows_of(fill(sheets["ann"]))
    for stray, message in [
        (earlier[0], "is from another sample"),
        (foreign[0], "is from no sample"),
        (rows_of(sheets["ben"])[0], "is from the sheet of ben"),
        (rows[0] | {"code": ""}, "it is empty"),
    ]:
        with pytest.raises(InputError, match=f'back.csv:2, column "code": .*{message}'):
            collect(folder, write_csv(tmp_path / "back.csv", [stray, *rows]))


def test_sorting_one_column_alone_is_noticed(tmp_path):
    sheet = fill(drawn(benchmark(tmp_path))["ann"])
    rows = rows_of(sheet)
    moved = [b | {"code": a["code"]} for a, b in zip(rows, reversed(rows), strict=True)]
    with pytest.raises(InputError, match="only some columns are sorted"):
        collect(tmp_path, write_csv(sheet, moved))


def test_a_copy_of_another_raters_sheet_is_not_taken_for_a_second_opinion(tmp_path):
    sheets = drawn(benchmark(tmp_path))
    copied = [row | {"label": "yes"} for row in rows_of(fill(sheets["ann"]))]
    with pytest.raises(InputError, match="named for ben, but is the sheet of ann"):
        collect(tmp_path, write_csv(sheets["ben"], copied))
    with pytest.raises(InputError, match="each needs their own"):
        collect(tmp_path, sheets["ann"], write_csv(tmp_path / "copy.csv", copied))


def test_a_changed_item_loses_its_label_but_a_corrected_target_does_not(tmp_path):
    sheet = fill(drawn(benchmark(tmp_path))["ann"])
    items = json_lines(tmp_path / "items.jsonl")
    items[3]["input"], items[4]["target"] = "Is 3 odd?", "yes"
    write_items(tmp_path, items[:-1])
    result = collect(tmp_path, sheet)
    assert PARITY.keys() - stored(tmp_path).keys() == {"q3", "q11"}
    assert "item_changed" in warning_codes(result)


def test_collecting_again_loses_nothing_and_reports_a_change(tmp_path):
    sheet = fill(drawn(benchmark(tmp_path))["ann"])
    collect(tmp_path, sheet)
    before = (tmp_path / "labels.jsonl").read_text()
    assert collect(tmp_path, sheet)["added"] == 0
    result = collect(tmp_path, fill(sheet, lambda row: "no" if number_in(row) == 2 else ""))
    [change] = result["changed"]
    assert (change["item"], change["from"], change["to"]) == ("q2", "yes", "no")
    assert stored(tmp_path) == PARITY | {"q2": "no"}
    assert (tmp_path / "labels.jsonl").read_text().startswith(before)


def test_the_kind_of_rater_is_stated_and_stays(tmp_path):
    sheet = fill(drawn(benchmark(tmp_path))["ann"])
    with pytest.raises(InputError, match="--labelled-by person or model"):
        collect(tmp_path, sheet, labelled_by=None)
    collect(tmp_path, sheet)
    with pytest.raises(InputError, match="records ann as a model"):
        collect(tmp_path, sheet, labelled_by="person")


def test_only_labels_that_all_raters_gave_become_targets(tmp_path):
    sheets = drawn(benchmark(tmp_path, 5, extra="kept"))
    items = json_lines(tmp_path / "items.jsonl")
    items[0]["target"], items[1]["target"] = "YES", "yes"
    write_items(tmp_path, items)
    fill(sheets["ann"])
    fill(sheets["ben"], lambda row: {3: "yes", 4: ""}.get(number_in(row), parity(row)))
    result = collect(tmp_path, *sheets.values(), adopt=True)
    items[1]["target"], items[2]["target"] = "no", "yes"
    assert json_lines(tmp_path / "items.jsonl") == items
    counts = [result["targets"][name] for name in ("filled", "confirmed", "disputed", "single")]
    assert counts == [1, 1, 1, 1]
    assert result["targets"]["replaced"][0]["item"] == "q1"
    assert {"targets_model_labelled", "targets_missing"} <= warning_codes(result)


@pytest.mark.parametrize(("old", "new"), [("A", "B"), ("odd", "even")])
def test_a_choice_is_adopted_in_the_form_that_the_file_uses(tmp_path, old, new):
    sheets = drawn(benchmark(tmp_path, 1, choices=["odd", "even"], target=old), label=[])
    collect(tmp_path, *(fill(sheet, lambda row: "b") for sheet in sheets.values()), adopt=True)
    assert json_lines(tmp_path / "items.jsonl")[0]["target"] == new


def test_ratings_never_replace_answers_or_reach_changed_or_frozen_items(tmp_path):
    sheets = drawn(benchmark(tmp_path, 1, target="Paris"))
    with pytest.raises(InputError, match="raters could not have given"):
        collect(tmp_path, *map(fill, sheets.values()), adopt=True)
    write_items(tmp_path, [{"id": "q0", "input": "Is 0 odd?"}])
    assert "labels_outdated" in warning_codes(collect(tmp_path, adopt=True))
    assert "target" not in json_lines(tmp_path / "items.jsonl")[0]
    (tmp_path / "versions").mkdir()
    with pytest.raises(InputError, match="frozen version"):
        collect(benchmark(tmp_path / "versions/1"), adopt=True)


def test_labels_of_a_run_validate_its_scorer(tmp_path):
    items = benchmark(tmp_path / "b", 8, target="yes") / "items.jsonl"

    def model(prompt):  # exact match misses the replies to 0 and 1
        return ["I would say yes", "yes", "no", "no"][number_in({"input": str(prompt)}) // 2]

    run(items, model=model, out=tmp_path / "run", scorer="exact")
    sheet = drawn(tmp_path / "run", rater="ann", label=[], show="target")["ann"]
    fill(sheet, lambda row: "pass" if row["target (given)"] in row["reply"] else "fail")
    agreement = collect(tmp_path / "run", sheet)["agreement"]
    assert estimate(agreement, "agreement")["value"] == 6 / 8


def test_related_items_are_one_unit_and_raters_who_agree_raise_no_warning(tmp_path):
    items = json_lines(benchmark(tmp_path, 40) / "items.jsonl")
    write_items(tmp_path, [item | {"cluster": n // 2} for n, item in enumerate(items)])
    result = collect(tmp_path, *map(fill, drawn(tmp_path).values()))
    kappa = estimate(result["agreement"])
    assert (kappa["value"], kappa["items"], kappa["units"]) == (1, 40, 20)
    assert not any("low" in code for code in warning_codes(result))


def test_a_judges_reply_is_hidden_from_those_who_validate_it(tmp_path):
    pairs = [{"input": f"Say {n}.", "output_1": str(n), "output_2": "No."} for n in range(4)]
    write_items(tmp_path, pairs)
    judge = {"data": tmp_path / "items.jsonl", "out": tmp_path / "run"}
    run("judging", model=lambda prompt: "TELLING", **judge)
    sheet = drawn(tmp_path / "run", rater="ann", label=[])["ann"]
    assert "TELLING" not in sheet.read_text(encoding="utf-8")
    assert [*rows_of(sheet)[0]] == ["code", "input", "output_1", "output_2", "label", "note"]
    assert collect(tmp_path / "run", fill(sheet, lambda row: "1"))["added"] == 4


def test_a_blank_sheet_is_named_and_its_notes_are_shown(tmp_path):
    sheet = drawn(benchmark(tmp_path, 1))["ann"]
    result = collect_labels(
        tmp_path, write_csv(sheet, [rows_of(sheet)[0] | {"note": "Unclear."}]), labelled_by="model"
    )
    assert {"sheet_blank", "notes_without_label"} <= warning_codes(result.to_dict())
    assert 'ann.csv:2 "Unclear."' in str(result)
