"""Parquet files, read a batch at a time as JSON values."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalsure.core.errors import InputError
from evalsure.files.rows import Row, Table, trimmed
from evalsure.files.spool import spooled
from evalsure.files.text import (
    MAX_DEPTH,
    MAX_DOCUMENT,
    MAX_RECORD,
    check_unpacked,
    chunks,
    open_bytes,
    too_deep,
    too_long,
)

_BATCH_ROWS = 1024


def read_parquet(path: Path) -> Table:
    with _open(path) as file:
        _check_declared(path, file.metadata)
        columns = tuple(trimmed(name) for name in file.schema_arrow.names)
    if len(set(columns)) < len(columns):
        raise InputError(f"{path.name}: two columns have the same name. Rename one.")
    source = f"{path.name}, row "

    def rows() -> Iterator[Row]:
        line = unpacked = 0
        with _open(path) as file:
            for batch in _batches(file):
                for array in batch.columns:
                    unpacked += _unpacked_size(array, f"{source}{line + 1} onwards")
                check_unpacked(path, unpacked)
                for cells in zip(*map(_values, batch.columns), strict=True):
                    line += 1
                    if cells.count(None) < len(cells):
                        yield Row(source, line, dict(zip(columns, cells, strict=True)))

    return Table(path, columns, spooled(rows()))


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """Text is left in its dictionaries, so that its size is known before it is expanded."""
    with open_bytes(path) as file, refusing_damage(path.name):
        packed = isinstance(file, gzip.GzipFile)
        source = io.BytesIO(b"".join(chunks(path, MAX_DOCUMENT))) if packed else file
        metadata = pq.read_metadata(source)
        leaves = [metadata.schema.column(n) for n in range(metadata.num_columns)]
        if any(leaf.path.count(".") > MAX_DEPTH for leaf in leaves):
            raise too_deep(path.name)
        paths = [leaf.path for leaf in leaves]
        yield pq.ParquetFile(source, metadata=metadata, read_dictionary=paths)


@contextmanager
def refusing_damage(place: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{place}: this Parquet file is cut off or damaged ({str(error).strip():.100}). "
            "Copy it again."
        ) from None


def _batches(file: Any) -> Iterator[Any]:
    # Each row group has dictionaries of its own, which one batch of nested values cannot mix.
    for group in range(file.num_row_groups):
        yield from file.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False)


def _check_declared(path: Path, metadata: Any) -> None:
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    parts = [group.column(n) for group in groups for n in range(group.num_columns)]
    # A run of equal values takes no space until it is read.
    check_unpacked(path, sum(part.total_uncompressed_size + 4 * part.num_values for part in parts))


def _unpacked_size(array: Any, place: str) -> int:
    if pa.types.is_struct(array.type):
        return sum(_unpacked_size(field, place) for field in array.flatten())
    if pa.types.is_nested(array.type):
        return _unpacked_size(array.values, place)
    if not pa.types.is_dictionary(array.type):
        return int(array.nbytes)
    lengths = pc.binary_length(array.dictionary).take(array.indices)
    if (pc.max(lengths).as_py() or 0) > MAX_RECORD:
        raise too_long(place)
    return int(pc.sum(lengths).as_py() or 0)


def _values(array: Any) -> list[Any]:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_float32(array.type):  # 0.1, not 0.10000000149011612
        array = array.cast(pa.string()).cast(pa.float64())
    values: list[Any] = array.to_pylist()
    plain = (pa.types.is_string, pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return values if any(test(array.type) for test in plain) else list(map(_as_json, values))


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(inner) for inner in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return str(value).removesuffix(" 00:00:00")  # dates, times and decimals
