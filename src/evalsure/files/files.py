"""Writing a file whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from evalsure.core.errors import InputError


def write_whole(path: Path, chunks: Iterable[str] | bytes) -> None:
    """A failure, such as a full disk, leaves any earlier file at `path` as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming over a device or a pipe, such as /dev/stdout, would destroy it.
        direct = path.exists() and not path.is_file()
        try:
            with (path if direct else draft).open("w", encoding="utf-8", newline="") as file:
                if isinstance(chunks, bytes):
                    file.buffer.write(chunks)
                else:
                    file.writelines(chunks)
            if not direct:
                draft.replace(path.resolve())
        finally:
            if draft.exists():
                draft.unlink()
    except OSError as error:
        raise InputError(
            f"{path} could not be written: {error.strerror}. Fix that, or choose another path."
        ) from None
