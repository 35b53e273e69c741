"""A small benchmark, and raters who fill in its sheets. All their labels are model-written."""

import csv
import json
import re

import openpyxl


def benchmark(folder, count=12, **fields):
    """Asks whether each number is even."""
    folder.mkdir(exist_ok=True)
    (folder / "card.yaml").write_text("name: parity\nguidelines: Zero counts as even.\n")
    write_items(folder, [{"id": f"q{n}", "input": f"Is {n} even?", **fields} for n in range(count)])
    return folder


def write_items(folder, items):
    (folder / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))


def json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def number_in(row):
    return int(re.search(r"\d+", row["input"])[0])


def parity(row):
    return "no" if number_in(row) % 2 else "yes"


def rows_of(sheet):
    if sheet.suffix == ".csv":
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    header, *rows = openpyxl.load_workbook(sheet)["Labelling"].values
    return [dict(zip(header, row, strict=True)) for row in rows]


def write_csv(path, rows, encoding="utf-8", delimiter=","):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def fill(sheet, rate=parity):
    rows = [row | {"label": rate(row)} for row in rows_of(sheet)]
    if sheet.suffix == ".csv":
        return write_csv(sheet, rows)
    book = openpyxl.load_workbook(sheet)
    for line, row in enumerate(rows, 2):
        book["Labelling"].cell(line, list(row).index("label") + 1, row["label"])
    book.save(sheet)
    return sheet
