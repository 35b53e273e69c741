"""What passes between the driver, the relay and the workers."""

import pickle
import struct
from typing import Any

from evalsure.core.errors import CallFailed, InputError, RunStopped
from evalsure.models.ray.protocol import WorkerLost

HEADER = struct.Struct("!Q")  # the length of a frame

# ("value", the value), or an error's kind and fields. Ray would wrap a raised error in its own.
Outcome = tuple[str, Any]

_BY_MESSAGE = {kind.__name__: kind for kind in (InputError, RunStopped, WorkerLost)}


def frame(*message: object) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def failure(error: Exception) -> Outcome:
    if isinstance(error, CallFailed):
        return "CallFailed", (error.code, str(error), error.transient)
    for name, kind in _BY_MESSAGE.items():
        if isinstance(error, kind):
            return name, str(error)
    return "RunStopped", f"The cluster failed ({type(error).__name__}: {error!s:.300})."


def unwrap(outcome: Outcome) -> Any:
    kind, content = outcome
    if kind == "value":
        return content
    if kind == "CallFailed":
        code, message, transient = content
        raise CallFailed(code, message, transient=transient)
    raise _BY_MESSAGE[kind](content)
