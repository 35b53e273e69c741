"""A corpus of any size, as a stream of pieces of bounded length."""

import bz2
import io
import json
import lzma
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from evalsure.core.errors import InputError
from evalsure.files.text import MIB, UTF_8, encoding_of, open_bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE = 2**18  # characters
_REREAD = 2**13  # of them start the next piece too, so that no match is lost at a cut
_LONG_LINE = 1000
_PARQUET_ROWS = 64
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_XZ, _BZIP2 = re.compile(rb"\xfd7zXZ"), re.compile(rb"BZh\d(1AY|\x17rE)")
_PACKED = (".gz", ".zst", ".xz", ".bz2")
_NESTING = 3  # how many times over JSON may have been put into a string
_NOT_TEXT = re.compile(rb"PK\x03\x04|%PDF-|\xfd7zXZ|BZh\d1AY|PAR1\x15|version https://git-lfs")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"')
_ESCAPE = r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
_ESCAPES = re.compile(f"{_ESCAPE}(?:{_ESCAPE})*")  # a literal start speeds the search


class Piece(NamedTuple):
    """A document, or a part of one that may start or end in the middle of a word."""

    text: str
    source: str  # "web.jsonl:", or "web.parquet, row "
    line: int
    column: int = 0
    one_record: bool = False  # its line breaks are not the file's
    cut_before: bool = False
    cut_after: bool = False

    def place(self, at: int) -> str:
        breaks = 0 if self.one_record else self.text.count("\n", 0, at)
        column = at - self.text.rfind("\n", 0, at) - 1 if breaks else self.column + at
        near = f", near character {column + 1:,}" if column > _LONG_LINE else ""
        return f"{self.source}{self.line + breaks}{near}"


class _NotText(InputError):
    """Refused if it was named, and skipped if it was found in a folder."""


@dataclass
class Corpus:
    """What has been read so far is counted here."""

    paths: Sequence[Path]
    item_sources: Sequence[Path] = ()
    files: int = 0
    characters: int = 0
    skipped: list[str] = field(default_factory=list)
    garbled: list[str] = field(default_factory=list)
    of_items: list[str] = field(default_factory=list)  # read, and also among `item_sources`

    def __post_init__(self) -> None:
        for path in self.paths:
            if not path.exists():
                raise InputError(f"{path}: no such file or folder. Check the path.")

    @property
    def unread(self) -> list[str]:
        """The files that could hold a copy which no search would find."""
        return [*self.skipped, *self.garbled]

    def __iter__(self) -> Iterator[Piece]:
        for path in self.paths:
            for file in _files_in(path) if path.is_dir() else [path]:
                try:
                    yield from self._counted(file)
                except _NotText:
                    if file == path:
                        raise
                    self.skipped.append(str(file))

    def _counted(self, file: Path) -> Iterator[Piece]:
        size = undecoded = 0
        for piece in _pieces(file):
            size += max(0, len(piece.text) - _REREAD * piece.cut_before)
            undecoded += piece.text.count("\ufffd")
            yield piece
            yield from _nested(piece)
        self.files += 1
        if any(file.resolve().is_relative_to(each.resolve()) for each in self.item_sources):
            self.of_items.append(str(file))
        self.characters += size
        if undecoded > size / 1000:
            self.garbled.append(str(file))


def _files_in(folder: Path) -> Iterator[Path]:
    """Hidden files are left out. A folder that links lead to twice is read once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}).")

    seen = set()
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(files) if not name.startswith("."))


def _pieces(path: Path) -> Iterator[Piece]:
    with _unpacked(path) as file:
        start = file.read(4096)
    if start.startswith(b"PAR1\x15") and path.suffix not in _PACKED:
        yield from _parquet(path)
        return
    # A stray byte must not turn a corpus into Windows-1252. What is not UTF-8 counts as garbled.
    encoding = encoding_of(iter([start])).replace("cp1252", UTF_8)
    if _NOT_TEXT.match(start) or "\0" in start.decode(encoding, "replace"):
        raise _NotText(
            f"{path}: this is not text, JSON Lines or Parquet, plain or with gzip, zstd, xz or "
            "bzip2. Unpack or convert it."
        )
    escaped = _JSON_START.match(start) or {".json", ".jsonl", ".ndjson"} & {*path.suffixes}
    with _unpacked(path) as file, io.TextIOWrapper(file, encoding, "replace") as text:
        if escaped:
            yield from _json_lines(text, f"{path}:")
        else:
            yield from _windows(iter(partial(text.read, PIECE), ""), f"{path}:", 1, False)


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    with open_bytes(path) as file:
        start = file.read(8)
        file.seek(0)
        stream: io.BufferedIOBase
        if _ZSTD.match(start):
            form, stream = "zstd", zstd.ZstdFile(file)
        elif _XZ.match(start):
            form, stream = "xz", lzma.LZMAFile(file)  # noqa: SIM115
        elif _BZIP2.match(start):
            form, stream = "bzip2", bz2.BZ2File(file)
        else:
            yield file
            return
        try:
            with stream:
                yield cast(IO[bytes], stream)
        except (OSError, EOFError, lzma.LZMAError, zstd.ZstdError) as error:
            raise InputError(
                f"{path}: the {form} cannot be read ({error}). Copy it again, or unpack it."
            ) from None


def _windows(parts: Iterator[str], source: str, line: int, one_record: bool) -> Iterator[Piece]:
    text, column, cut = next(parts, ""), 0, False
    for more in parts:
        yield Piece(text, source, line, column, one_record, cut, True)
        done = text[:-_REREAD]
        breaks = 0 if one_record else done.count("\n")
        line += breaks
        column = len(done) - done.rfind("\n") - 1 if breaks else column + len(done)
        text, cut = text[-_REREAD:] + more, True
    yield Piece(text, source, line, column, one_record, cut)


def _json_lines(file: IO[str], source: str) -> Iterator[Piece]:
    """Lines are unescaped, not parsed, so that one of any length takes little memory."""

    def parts(part: str) -> Iterator[str]:
        yield part
        while not part.endswith("\n") and (part := file.readline(PIECE)):
            yield part

    for line, start in enumerate(iter(partial(file.readline, PIECE), ""), 1):
        for piece in _windows(parts(start), source, line, True):
            yield piece._replace(text=_ESCAPES.sub(_unescaped, piece.text))


def _unescaped(escapes: re.Match[str]) -> str:
    text: str = json.loads(f'"{escapes[0]}"')
    return text


def _nested(piece: Piece) -> Iterator[Piece]:
    """The text with further escapes undone, for JSON inside a field or a cell.

    Each layer is searched, since "\\times" in a formula looks like an escape too.
    """
    text = piece.text
    for _ in range(_NESTING):
        # A new line break would shift the lines that a match is placed by.
        text, escapes = _ESCAPES.subn(lambda found: _unescaped(found).replace("\n", " "), text)
        if not escapes:
            return
        yield piece._replace(text=text)


def _parquet(path: Path) -> Iterator[Piece]:
    import pyarrow.parquet as pq

    from evalsure.files.parquet import refusing_damage

    with (
        refusing_damage(str(path)),
        pq.ParquetFile(path, buffer_size=MIB, pre_buffer=False) as file,
    ):
        batches = file.iter_batches(_PARQUET_ROWS, use_threads=False)
        for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
            text = "\n".join(_strings(row))
            parts = (text[at : at + PIECE] for at in range(0, len(text), PIECE))
            yield from _windows(parts, f"{path}, row ", number, True)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes):
        yield value.decode("utf-8", "replace")
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
