import csv
import gzip
import io
import json
import subprocess
import sys

import pytest
from hypothesis import assume, given, settings, strategies as st

from evalsure.core.errors import InputError
from evalsure.files.table import read_table
from evalsure.files.text import text_file
from support.cli import environment

HEADER = ["id", "input", "target"]
ROWS = [
    ["007", 'Say "NA", then; stop', "NA"],
    ["2", "Two\nlines with {{x}}", "None"],
    ["3", "Café – 5 €", "1,5"],
]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
MIB = 2**20


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


CSV = written([HEADER, *ROWS])
JSONL = "".join(json.dumps(row) + "\n" for row in OBJECTS)


@pytest.fixture
def table(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def values(table):
    return [row.values for row in table]


SAME = {
    "clean": CSV,
    "semicolons": written([HEADER, *ROWS], delimiter=";"),
    "tabs": written([HEADER, *ROWS], delimiter="\t"),
    "pipes": written([HEADER, *ROWS], delimiter="|"),
    "all quoted": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "declared separator": "sep=^\n" + written([HEADER, *ROWS], delimiter="^"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last line break": CSV.rstrip(),
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
    **{name: CSV.encode(name) for name in ("utf-32", "cp1252")},
    "gzip": gzip.compress(CSV.encode("utf-16")),
    "padded header": written([["id ", "input ", "target "], *ROWS]),
    "empty rows": written([[], HEADER, ["", "", ""], ROWS[0], [" "], *ROWS[1:], []]),
    "empty columns": written([["", row[0], "", *row[1:], ""] for row in [HEADER, *ROWS]]),
    "trailing separator in rows": written([HEADER, *([*row, ""] for row in ROWS)]),
    "trailing separator in header": written([[*HEADER, ""], *ROWS]),
    "title": "My items\n\n" + CSV,
    "bracketed title": "[draft] items,,\n,,\n" + CSV,
    "title with commas": "Items, May, draft\n" + written([HEADER, *ROWS], delimiter=";"),
    "joined files": written([HEADER, ROWS[0]]) + "\ufeff" + written([HEADER, *ROWS[1:]]),
    "json": json.dumps(OBJECTS, indent=1),
    "json in a wrapper": json.dumps({"id": "set", "tags": ["a"], "items": OBJECTS}),
    "json in utf-16": json.dumps(OBJECTS).encode("utf-16-le"),
    "json lines": JSONL.replace("\n", "\r\n\r\n"),
    "gzipped json lines": gzip.compress(JSONL.encode("utf-8-sig")),
    "keys that change case": JSONL[:20] + JSONL[20:].replace('"id"', '"ID"'),
}


@pytest.mark.parametrize("expect", [(), ("input", "target")])
@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_rows_on_each_pass(table, form, expect):
    found = table(SAME[form], expect=expect)
    assert found.columns == tuple(HEADER)
    assert values(found) == values(found) == OBJECTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv: the file is empty"),
        ("a,b\n1,2\nx, y,3\n", "t.csv:3: this row has 3 cells"),
        ("a,b,c\n1,2,\nx, y,3,\n", "t.csv:3: this row has 4 cells"),
        ("a,b,c\n1,2,3\n4,5", "t.csv:3: this row has 2 cells.*cut off"),
        ('a,b\n1,2\n"x,3\n4,5\n', "t.csv:3: a quote opens"),
        ('a,b\n"x,3\n"y",5\n', "t.csv:2: a quoted cell"),
        ("a,b, a\n1,2,3\n", 't.csv:1: the header names "a" 2 times'),
        ("a,b;c\n1,2;3\n", "could be the separator.*sep=;"),
        ("a,b\nПривет,мир\n".encode("cp1251"), "encoding cannot be told"),
        ("a,b\n東京都,x\n".encode("shift_jis"), "encoding cannot be told"),
        ("a,b\ncafé,x\n".encode("mac_roman"), "encoding cannot be told"),
        ("a,b\né,1\n".encode() + "é,2\n".encode("cp1252"), "t.csv:3: this is not UTF-8"),
        *(
            (f"a,b\n{text},1\n".encode() + b"\xe9,2\n", "t.csv:3: this is not UTF-8")
            for text in ("był", "şey", "π", "a → b", "😀", "да", "中", "École")
        ),
        ('a\tb\n"To be\t1\nfoo\t2\nnot to be"\t3\n', "t.csv:2: .*could be a row"),
        ('a\tb\n1\t"To be\n2\tnot to be"\n', "t.csv:2: .*could be a row"),
        ("a,b\n1,東京".encode()[:-1], "t.csv:2: the file is cut off"),
        (gzip.compress(CSV.encode(), mtime=0)[:-12], "gzip is cut off"),
        (CSV.encode() + bytes(4096), "zero bytes"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", r"old \(.xls\)"),
        ("```csv\na,b\n1,2\n```", "code fence"),
        (JSONL[:-9], "t.csv:3: not valid JSON.*cut off"),
        ('{"a": 1\n{"a": 2}\n', "t.csv:1: not valid JSON"),
        ('[{"a": 1},\n]', "t.csv:2: .*Remove the last comma"),
        ('{"a": 1}\n{"a": 1, "a": 2}\n', 't.csv:2: the key "a" appears twice'),
        ('{"a": 1}\n[1]\n', r"t.csv:2: \[1\] is not an object"),
        ('{"train": [{"a": 1}], "test": [{"a": 2}]}', 'any of the lists "train", "test"'),
        ('{"input": ["x", "y"], "target": [1, 2]}', "holds no list of rows"),
        ('[{"a": ' + "[" * 70 + "]" * 70 + "}]", "64 levels"),
        ("[" * 100_000, "64 levels"),
        ('[{"a": ' + "9" * 5000 + "}]", "limit"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_doubtful_file_is_refused_with_its_place(table, content, message):
    with pytest.raises(InputError, match=message):
        values(table(content))


def test_limits_on_records_and_unpacking(table):
    assert len(values(table("a,b\n1," + "x" * MIB))[0]["b"]) == MIB
    with pytest.raises(InputError, match=r"t\.csv:3: this record is over the limit of 16 MiB"):
        table("a,b\n1,2\n3," + "x" * (17 * MIB))
    with pytest.raises(InputError, match=r"t\.csv:2: this record is over the limit"):
        values(table('a,b\n1,"' + ("x" * 1023 + "\n") * 17 * 1024))
    with pytest.raises(InputError, match="unpacks to more than 64 MiB"):
        table(gzip.compress(b"a,b\n" * MIB) * 20)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(InputError, match="a folder"):
        read_table(tmp_path)


def test_places_are_the_lines_on_which_rows_start(table):
    assert [row.place for row in table("Title\n\n" + CSV)] == ["t.csv:4", "t.csv:5", "t.csv:7"]
    assert [row.line for row in table("sep=,\n" + CSV)] == [3, 4, 6]
    assert next(iter(table(json.dumps(OBJECTS), "t.json"))).place == "t.json, row 1"


def test_assumptions_are_warned_of(table):
    assert table(CSV).warnings == {}
    assert set(table(("Title\n" + CSV).encode("cp1252")).warnings) == {
        "title_skipped",
        "encoding_assumed",
    }


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("input\nHello, you\nBye, now\n", [{"input": "Hello, you"}, {"input": "Bye, now"}]),
        ("score\n0,5\n0,25\n", [{"score": "0,5"}, {"score": "0,25"}]),
        ("n;m\n1,5;2,5\n3,5;4\n", [{"n": "1,5", "m": "2,5"}, {"n": "3,5", "m": "4"}]),
        (",score\n0,1\n", [{"column 1": "0", "score": "1"}]),
        ('a, b\n1, "x, y"\n', [{"a": "1", "b": "x, y"}]),
        ('a\tb\n"Hi," I said\t5" tall\n', [{"a": '"Hi," I said', "b": '5" tall'}]),
        ('a\tb\n1\t"if x:\n\ty"\n', [{"a": "1", "b": "if x:\n\ty"}]),
        ('"a"\t"b"\n1\t"x\n2\ty"\n', [{"a": "1", "b": "x\n2\ty"}]),
        ("a\n" + "x\n" * 200 + "Hi, you\n", [{"a": "x"}] * 200 + [{"a": "Hi, you"}]),
        ("|a|b|\n|---|:---|\n|1|2|\n", [{"a": "1", "b": "2"}]),
        ("a,b\n1,café".encode("cp1252"), [{"a": "1", "b": "café"}]),
        ("a,b\n#1,x\n# 2,y\n", [{"a": "#1", "b": "x"}, {"a": "# 2", "b": "y"}]),
        (
            '{"a": [1], "b": true}\n{"c": "\\ud83d"}\n',
            [{"a": [1], "b": True, "c": None}, {"a": None, "b": None, "c": "\ufffd"}],
        ),
        ('{"input": [{"role": "user"}]}', [{"input": [{"role": "user"}]}]),
    ],
)
def test_awkward_tables(table, content, rows):
    assert values(table(content, expect=["input"])) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["é", "« L’été\xa0»", "päätös hyvää", "ação não", "½ × ¾", "£5"])
def test_short_western_text(table, text, encoding):
    assert values(table(f"a,b\n{text},x\n".encode(encoding))) == [{"a": text, "b": "x"}]


@pytest.mark.parametrize("gap", [0, 200_000])
@pytest.mark.parametrize(
    "first", ["Ich weiß…", "NESCAFÉ®", "„Spaß“", "Gruß\xa0Anna", "HYVÄ”", "på…”"]
)
def test_windows_1252_that_starts_as_valid_utf_8(table, first, gap):
    rows = [[first, "x" * gap], ["Müller", "y"]]
    found = table(written([["a", "b"], *rows]).encode("cp1252"))
    assert [list(row.values()) for row in values(found)] == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("at", [MIB - 2, MIB - 1, MIB, 2 * MIB + 9])
def test_a_first_accent_that_comes_late(table, at, encoding):
    text = "x" * (at - len("a,b\n1,")) + "€ ou é"
    assert values(table(f"a,b\n1,{text}\n".encode(encoding))) == [{"a": "1", "b": text}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("before", ["", "x"])
def test_a_long_run_of_emoji(table, before, encoding):
    text = before + "😀" * 2000
    assert values(table(f"a,b\n1,{text}\n".encode(encoding))) == [{"a": "1", "b": text}]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf_8_is_read_as_nothing_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "valid.txt"
    path.write_bytes(text.encode())
    assert text_file(path).read() == text


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("cell", ["1,5", "C:\\dir\\", 'a\\, "b"\nc', "'tis", "9" * 50_000], ids=len)
def test_a_header_that_two_separators_split(table, cell, separator):
    rows = [["Size, cm", "b", "c"], *([cell, str(n), "x"] for n in range(4))]
    found = table(written(rows, delimiter=separator))
    assert [list(found.columns), *(list(row.values.values()) for row in found)] == rows


def test_a_plain_table_loads_neither_detector(tmp_path):
    (path := tmp_path / "t.csv").write_text('q,a\n"x; y, or |z|",1\n')
    code = (
        "import pathlib, sys; from evalsure.files.table import read_table;"
        "list(read_table(pathlib.Path(sys.argv[1])));"
        "assert not {'clevercsv', 'charset_normalizer'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code, path], env=environment(), check=True)


def test_without_a_header(table):
    found = table("{{x}},None,A\nq,,B\n", header=False)
    assert values(found) == [{"0": "{{x}}", "1": "None", "2": "A"}, {"0": "q", "1": "", "2": "B"}]


def test_finding_columns(table):
    found = table("Best Answer,item-ID,Score,SCORE\n1,2,3,4\n")
    assert found.find("target", "best_answer", "item_id") == "Best Answer"
    assert (found.column("ItemId"), found.find("x")) == ("item-ID", None)
    assert found.find("SCORE") == "SCORE"
    with pytest.raises(InputError, match='both "Score" and "SCORE"'):
        found.find("score")
    with pytest.raises(InputError, match='Did you mean "Best Answer"'):
        found.column("Best Anser")


cell = st.text(" ,;|\t\"'\n#{[aé東0.", max_size=8)


@settings(max_examples=150)
@given(
    rows=st.lists(st.lists(cell, min_size=3, max_size=3), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "property.csv"
    path.write_bytes(written([HEADER, *rows], delimiter=separator).encode(encoding))
    try:
        found = [list(row.values.values()) for row in read_table(path, expect=HEADER)]
    except InputError as error:
        assume("could be a row" not in str(error))
        raise
    assert found == [row for row in rows if "".join(row).strip()]


@settings(max_examples=150)
@given(form=st.sampled_from(list(SAME)), at=st.integers(0, 150), noise=st.binary(max_size=3))
def test_damage_never_gives_a_traceback(tmp_path_factory, form, at, noise):
    content = SAME[form] if isinstance(SAME[form], bytes) else SAME[form].encode()
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(content[:at] + noise + content[at + 1 :])
    try:
        found = read_table(path)
        shapes = {tuple(row.values) for row in found}
    except InputError:
        return
    assert shapes <= {found.columns}


def test_cells_are_literal_under_an_ascii_locale(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes("input,target\n007,NA\n{{x}},東京\n".encode("utf-8-sig"))
    code = (
        "import json, pathlib, sys; from evalsure.files.table import read_table;"
        "print(json.dumps([row.values for row in read_table(pathlib.Path(sys.argv[1]))]))"
    )
    ascii_locale = environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    shown = subprocess.check_output([sys.executable, "-c", code, path], env=ascii_locale)
    assert json.loads(shown) == [
        {"input": "007", "target": "NA"},
        {"input": "{{x}}", "target": "東京"},
    ]


def test_real_files_have_their_published_row_counts(shared):
    data = shared / "data"
    mmlu = [read_table(path, header=False) for path in (data / "mmlu/test").glob("*.csv")]
    assert sum(len(values(table)) for table in mmlu) == 12_308
    assert {len(table.columns) for table in mmlu} == {6}
    for path in (data / "mmlu-redux").glob("*.csv"):
        table = read_table(path)
        assert (len(values(table)), len(table.columns)) == (100, 7)
    counts = {
        "truthfulqa/TruthfulQA.csv": 817,
        "gsm8k/test.jsonl": 1319,
        "humaneval/HumanEval.jsonl.gz": 164,
        "pandalm/testset-v1.json": 999,
    }
    assert {name: len(values(read_table(data / name))) for name in counts} == counts
