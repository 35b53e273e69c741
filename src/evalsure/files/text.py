"""Opening a user's file: gzip, the text encoding, and the limits that every reader shares."""

import codecs
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, cast

from evalsure.core.errors import InputError
from evalsure.files.spool import opened

MIB = 2**20
MAX_RECORD = 16 * MIB  # one line or cell
MAX_DOCUMENT = 256 * MIB  # what is read whole: a JSON document or a workbook
MAX_DEPTH = 64
# A compressed file may unpack to this many times its size, within a floor and a ceiling.
MAX_RATIO, ALWAYS_UNPACKED, MAX_UNPACKED = 200, 64 * MIB, 2048 * MIB

UTF_8 = "utf-8-sig"  # with or without a byte-order mark
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# Under a chunk, in whole UTF-8 characters. A short one can be valid UTF-8 by chance, as "ß…" is.
_SAMPLE = re.compile(rb"[\x80-\xff].{0,1000000}[\x80-\xbf]{0,3}", re.DOTALL)
# Almost any bytes decode as Windows-1252. UTF-8, Cyrillic, East Asian, DOS and Macintosh text
# then has runs of accents, or symbols and capitals from 0x80-0x9F inside words.
_NOT_WESTERN = re.compile(
    r"[ÂÃ][\xa0-\xbf]|â€|ï»¿|[À-ÿ]{4}|[^\x00-\x7f]{6}"
    r"|[a-z][ƒ†‡ˆ‰ŠŒŽŸ]|[a-z][‚„][a-z]|[‚ƒ][^ -~]|[ŒŽŠ‹‰ˆ†‡]{2}"
    r"|([a-z][Â-Þ]|[Î-Ð]|[ÃÄÅ](?=.[a-z])|[à-ð][^\0-\x7fÀ-ÿ\xa0…–—’“”«»®™])[^\0-\x7fÀ-ÿ]"
)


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


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzip."""
    try:
        with opened(path) as file:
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


def encoding_of(parts: Iterator[bytes]) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252. Takes only as many parts as it needs to tell."""
    first = next(parts, b"")
    start = first[:4096]
    if start[:2] in (b"\xff\xfe", b"\xfe\xff") or start.count(0) > max(1, len(start) / 40):
        # Without surrogates, since the sample could end between the two of a pair.
        possible, sample = _WIDE, re.sub(rb"[\xd8-\xdf]", b"?", start)
    else:
        pairs = pairwise(chain([first], parts, [b""]))
        telling = next((part + more for part, more in pairs if not part.isascii()), b"")
        if not (accents := _SAMPLE.search(telling)):
            return UTF_8
        possible, sample = _NARROW, accents[0]

    from charset_normalizer import from_bytes

    # Its own ranking takes some valid UTF-8 for Windows-1252, and its threshold refuses Finnish.
    best = max(
        from_bytes(sample, cp_isolation=possible, threshold=math.inf, preemptive_behaviour=False),
        key=lambda m: (sum(map(str.isascii, str(m))), m.encoding == "utf_8"),
        default=None,
    )
    return best.encoding if best and best.encoding != "utf_8" else UTF_8


def text_file(path: Path) -> TextFile:
    encoding = encoding_of(chunks(path))
    decoder = codecs.getincrementaldecoder(encoding)()
    size, line, unbroken, overlong = 0, 1, 0, None
    for chunk in chunks(path):
        try:
            text = decoder.decode(chunk)
        except UnicodeDecodeError as error:
            raise _undecodable(path, line + error.object.count(b"\n", 0, error.start)) from None
        if "\0" in text:
            raise InputError(
                f"{path.name}: holds zero bytes, so it is damaged or is not text. "
                "Save it as CSV, JSON Lines, xlsx or Parquet."
            )
        if encoding == "cp1252" and (foreign := _NOT_WESTERN.search(text)):
            # Most often it is UTF-8 with a stray byte, which is then the place to show.
            stray = chunk.decode(errors="surrogateescape").encode(errors="replace")
            at = next((n for n, byte in enumerate(stray) if byte != chunk[n]), foreign.start())
            raise _undecodable(path, line + text.count("\n", 0, at))
        ending = "\n" if "\n" in text else "\r"
        first = text.find(ending)
        unbroken += len(text) if first < 0 else first
        if unbroken > MAX_RECORD:
            overlong = overlong or line
        if first >= 0:
            unbroken = len(text) - text.rfind(ending) - 1
        size += len(text)
        line += text.count(ending)
    if decoder.getstate()[0]:
        raise InputError(
            f"{path.name}:{line}: the file is cut off inside a character. Copy it again."
        )
    return TextFile(path, encoding, size, overlong)


def _undecodable(path: Path, line: int) -> InputError:
    return InputError(
        f"{path.name}:{line}: this is not UTF-8 text, and its encoding cannot be told. "
        "Save the whole file as UTF-8."
    )
