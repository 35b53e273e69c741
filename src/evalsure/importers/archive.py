"""Inspect's .eval file: a zip whose members use Zstandard, which `zipfile` cannot unpack."""

import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from evalsure.core.errors import InputError
from evalsure.files.documents import parse_json
from evalsure.files.text import MAX_DOCUMENT, MIB, check_unpacked

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_SIGNATURE = b"PK\x03\x04"
_STORED, _DEFLATED, _ZSTANDARD = 0, 8, 93
_SIZES_FOLLOW = 0x08


class _Member(NamedTuple):
    offset: int
    method: int
    checksum: int
    packed: int
    size: int


class Archive:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file = path, file
        self._length = path.stat().st_size
        self.cut_off = False
        # A member that was written again, as on a retry, replaces the earlier one.
        try:
            with zipfile.ZipFile(file) as archive:
                self.members = {
                    m.filename: _Member(
                        m.header_offset, m.compress_type, m.CRC, m.compress_size, m.file_size
                    )
                    for m in archive.infolist()
                }
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            self.members, self.cut_off = dict(self._walk()), True

    def _walk(self) -> Iterator[tuple[str, _Member]]:
        """A kill can leave the members without the directory that follows them."""
        offset = 0
        while header := self._header(offset):
            flags, method, checksum, packed, size, name = header
            end = self._file.tell() + packed
            if flags & _SIZES_FOLLOW or not packed or end > self._length:
                return
            yield name, _Member(offset, method, checksum, packed, size)
            offset = end

    def _header(self, offset: int) -> tuple[int, int, int, int, int, str] | None:
        """Leaves the file at the member's data."""
        self._file.seek(max(offset, 0))
        written = self._file.read(_LOCAL_HEADER.size)
        if len(written) < _LOCAL_HEADER.size or not written.startswith(_SIGNATURE):
            return None
        _, flags, method, checksum, packed, size, name, extra = _LOCAL_HEADER.unpack(written)
        name = self._file.read(name + extra)[:name].decode(errors="replace")
        return flags, method, checksum, packed, size, name

    def check_size(self) -> None:
        sizes = [member.size for member in self.members.values()]
        if max(sizes) > MAX_DOCUMENT:
            raise InputError(
                f"{self._path.name}: a record in it is over the limit of {MAX_DOCUMENT // MIB} "
                "MiB. Save its scores as a plain table."
            )
        check_unpacked(self._path, sum(sizes), ceiling=sys.maxsize)  # one is held at a time

    def read(self, name: str) -> Any:
        import zstandard

        member, place = self.members[name], f"{self._path.name}/{name}"
        packed = (
            self._file.read(min(member.packed, self._length))
            if self._header(member.offset)
            else b""
        )
        try:
            # Never more than the declared size, which has been checked.
            if member.method == _ZSTANDARD:
                unpacker = zstandard.ZstdDecompressor()
                reader = unpacker.stream_reader(io.BytesIO(packed), read_across_frames=True)
                content = reader.read(member.size + 1)
            elif member.method == _DEFLATED:
                content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.size + 1)
            else:
                content = packed if member.method == _STORED else b""
        except (zstandard.ZstdError, zlib.error):
            content = b""
        if len(content) != member.size or zlib.crc32(content) != member.checksum:
            raise InputError(f"{place}: this record is damaged. Copy the log again.")
        return parse_json(content.decode(errors="replace"), place)
