"""Records put aside while a source is read once, so that it need not fit in memory."""

import marshal
import tempfile
import weakref
from typing import Any

from evalsure.core.errors import InputError
from evalsure.files.text import MIB

Ticket = tuple[int, int]  # offset and length


class Spool:
    """Holds plain values, in memory at first and then in an unnamed temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(64 * MIB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, value: Any) -> Ticket:
        try:
            return self._file.seek(0, 2), self._file.write(marshal.dumps(value))
        except OSError as error:
            raise InputError(
                f"A source this large needs a temporary file ({error.strerror or error}). "
                "Free some space, or set TMPDIR to a folder that has some."
            ) from None

    def get(self, ticket: Ticket) -> Any:
        self._file.seek(ticket[0])
        return marshal.loads(self._file.read(ticket[1]))
