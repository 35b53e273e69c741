"""The one reader for every table. The format is told from the content."""

import re
from collections.abc import Collection
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.files.delimited import read_delimited
from evalsure.files.objects import read_objects
from evalsure.files.rows import Row, Table
from evalsure.files.text import TextFile, open_bytes, text_file

__all__ = ["Row", "Table", "read_table"]

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Office file",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"version https://git-lfs": "a Git LFS pointer, not the data (run git lfs pull)",
    b"<!DOCTYPE": "a web page",
    b"<?xml": "XML",
    b"```": "inside a Markdown code fence (remove the ``` lines)",
}
# A CSV can start with a bracket too, as in "[draft] Items" or "{{x}}".
_JSON_START = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[\]{"])""")


def read_table(path: Path, *, header: bool = True, expect: Collection[str] = ()) -> Table:
    """Read CSV, TSV, JSON, JSON Lines, xlsx or Parquet, gzipped or not.

    `expect` holds column names that the caller hopes for. They help to find the header under a
    title, the separator and the sheet. With `header=False`, columns are "0", "1" and so on.
    A fault in a row may be raised only when iteration reaches it.
    """
    with open_bytes(path) as file:
        start = file.read(32)
    if start.startswith(b"PK\x03\x04"):
        from evalsure.files.workbook import read_workbook

        return read_workbook(path, header, expect)
    if start.startswith(b"PAR1\x15"):
        from evalsure.files.parquet import read_parquet

        return read_parquet(path)
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{path.name}: this is {what}. Use CSV, JSON Lines, xlsx or Parquet.")
    text = text_file(path)
    table = read_objects(text, expect) if _is_json(text) else read_delimited(text, header, expect)
    if text.encoding == "cp1252":
        table.warnings["encoding_assumed"] = (
            f"{path.name} is not UTF-8 and was read as Windows-1252. "
            "If its accents look wrong, save it as UTF-8."
        )
    return table


def _is_json(file: TextFile) -> bool:
    with file.open() as text:
        start = text.read(4096)
    named = not {".json", ".jsonl", ".ndjson"}.isdisjoint(file.path.suffixes)
    return bool(_JSON_START.match(start)) or (named and start.lstrip().startswith(("{", "[", "/")))
