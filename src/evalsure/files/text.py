"""Opening a user's file: gzip, the text encoding, and the limits that every reader shares."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from evalsure.core.errors import InputError
from evalsure.files.rows import Spool

MIB = 2**20
MAX_RECORD = 16 * MIB  # one line or cell
MAX_DOCUMENT = 256 * MIB  # what is read whole: a JSON document or a workbook
MAX_DEPTH = 64
# A compressed file may unpack to this many times its size, within a floor and a ceiling.
MAX_RATIO, ALWAYS_UNPACKED, MAX_UNPACKED = 200, 64 * MIB, 2048 * MIB

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Western text has few accents in a row, and no symbols or capitals from 0x80-0x9F inside words.
# Cyrillic, East Asian, DOS and Macintosh text does, when it is taken for Windows-1252.
_NOT_WESTERN = re.compile(
    r"[À-ÿ]{4}|[^\x00-\x7f]{6}|[a-z][ƒ†‡ˆ‰ŠŒŽŸ]|[a-z][‚„][a-z]|[‚ƒ][^ -~]|[ŒŽŠ‹‰ˆ†‡]{2}"
)
_UTF8_AS_WESTERN = re.compile(r"[ÂÃ][\xa0-\xbf]|â€")


def check_unpacked(path: Path, size: int, ceiling: int = MAX_UNPACKED) -> None:
    limit = min(max(ALWAYS_UNPACKED, MAX_RATIO * path.stat().st_size), ceiling)
    if size > limit:
        raise InputError(
            f"{path.name}: unpacks to more than {limit // MIB} MiB, the limit for a compressed "
            "file of its size. Save it as uncompressed CSV or JSON Lines."
        )


def too_long(place: str) -> InputError:
    return InputError(
        f"{place}: this record is over the limit of {MAX_RECORD // MIB} MiB. "
        "Shorten it, or look for an unclosed quote or missing line breaks."
    )


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested more than {MAX_DEPTH} levels deep, the limit. Flatten it.")


_copies: ContextVar[dict[Path, Spool]] = ContextVar("copies")


@contextmanager
def read_once() -> Iterator[None]:
    """Inside, a file is opened once and read from a copy, so all its readers see one version."""
    token = _copies.set(_copies.get({}))
    try:
        yield
    finally:
        _copies.reset(token)


class _Copy(io.RawIOBase):
    """A spool as a file, with a position of its own."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._at = spool, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._spool.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        content = self._spool.read(self._at, len(buffer))
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)


def _opened(path: Path) -> io.BufferedReader:
    copies = _copies.get(None)
    if copies is None or path not in copies:
        if not path.exists():
            raise InputError(f"{path}: no such file. Check the path.")
        if not path.is_file():
            what = "a folder" if path.is_dir() else "a pipe or device, which cannot be read twice"
            raise InputError(f"{path}: this is {what}. Name a file.")
        if copies is None:
            return path.open("rb")
        copies[path] = _copied(path)
    return io.BufferedReader(_Copy(copies[path]), MIB // 16)


def _copied(path: Path) -> Spool:
    with path.open("rb", buffering=0) as file:
        spool, modified = Spool(), os.fstat(file.fileno()).st_mtime_ns
        parts = [*map(spool.write, iter(partial(file.read, MIB), b""))]
        if os.fstat(file.fileno()).st_mtime_ns != modified:  # a log that only grew is sound
            file.seek(0)
            if any(file.read(length) != spool.read(at, length) for at, length in parts):
                raise InputError(f"{path.name}: changed while it was being read.")
    return spool


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzip."""
    try:
        with _opened(path) as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path.name}: the gzip is cut off or damaged. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}).") from None


def chunks(path: Path, ceiling: int = MAX_UNPACKED) -> Iterator[bytes]:
    with open_bytes(path) as file:
        for chunk in iter(partial(file.read, MIB), b""):
            if isinstance(file, gzip.GzipFile):
                check_unpacked(path, file.tell(), ceiling)
            yield chunk


@dataclass(frozen=True)
class TextFile:
    """A file that has been checked to decode from end to end."""

    path: Path
    encoding: str
    size: int  # in characters
    overlong_line: int | None

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Every kind of line ending reads as "\\n"."""
        with open_bytes(self.path) as file, io.TextIOWrapper(file, self.encoding) as text:
            try:
                yield text
            except UnicodeError:
                raise InputError(f"{self.path.name}: changed while it was being read.") from None

    def check_lines(self) -> None:
        if self.overlong_line:
            raise too_long(f"{self.path.name}:{self.overlong_line}")

    def read(self, limit: int = MAX_DOCUMENT) -> str:
        if self.size > limit:
            raise InputError(
                f"{self.path.name}: over {limit // MIB} MiB, the limit for a document that is "
                "read whole. Save its rows as JSON Lines."
            )
        with self.open() as file:
            return file.read()


def text_file(path: Path) -> TextFile:
    with open_bytes(path) as file:
        encoding = marked_encoding(file.read(4096))
    try:
        return _scan(path, encoding or "utf-8")
    except _Undecodable as error:
        if not encoding:
            try:
                return _scan(path, "cp1252")
            except _Undecodable:
                pass
        raise InputError(
            f"{path.name}:{error.line}: this is not {(encoding or 'utf-8')[:6].upper().strip('-')} "
            "text, and its encoding cannot be told. Save the whole file as UTF-8."
        ) from None


def marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    # In UTF-16, separators and line breaks put a zero byte always on the same side.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    # One zero byte shows no such pattern, however short the file.
    if max(even, odd) > max(1, 4 * min(even, odd) + len(start) / 40):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


@dataclass
class _Undecodable(Exception):
    line: int


def _scan(path: Path, encoding: str) -> TextFile:
    size, line, unbroken, overlong = 0, 1, 0, None
    for text in _decoded(path, encoding):
        if "\0" in text:
            raise InputError(
                f"{path.name}: holds zero bytes, so it is damaged or is not text. "
                "Save it as CSV, JSON Lines, xlsx or Parquet."
            )
        if encoding == "cp1252" and (_NOT_WESTERN.search(text) or _UTF8_AS_WESTERN.search(text)):
            raise _Undecodable(line)
        ending = "\n" if "\n" in text else "\r"
        first = text.find(ending)
        unbroken += len(text) if first < 0 else first
        if unbroken > MAX_RECORD:
            overlong = overlong or line
        if first >= 0:
            unbroken = len(text) - text.rfind(ending) - 1
        size += len(text)
        line += text.count(ending)
    return TextFile(path, encoding, size, overlong)


def _decoded(path: Path, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line, ascii_only = 1, True
    for chunk in chunks(path):
        try:
            text = decoder.decode(chunk)
        except UnicodeDecodeError as error:
            raise _Undecodable(line + error.object.count(b"\n", 0, error.start)) from None
        line += text.count("\n")
        ascii_only = ascii_only and text.isascii()
        yield text
    if decoder.getstate()[0]:
        if encoding == "utf-8" and ascii_only:  # as in a Windows-1252 file that ends in "é"
            raise _Undecodable(line)
        raise InputError(
            f"{path.name}:{line}: the file is cut off inside a character. Copy it again."
        )
