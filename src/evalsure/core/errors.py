"""Failures that are not bugs. Each message names the place, the cause and the fix."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from evalsure.core.wording import listed


class EvalsureError(Exception):
    """Base of the errors that are shown to the user without a traceback."""


class InputError(EvalsureError, ValueError):
    """A file, an option or an argument cannot be used as it is."""


class RunStopped(EvalsureError):
    """The run cannot go on (a bad key, no quota, a full disk), but can be resumed."""

    folder: Path | None = None  # holds what was finished, if the run got that far


class CallFailed(EvalsureError):
    """One model call gave no answer. Its trial is unscored, and the run goes on.

    `transient` says whether the same call might succeed later. With `own`, the cause may be the
    system's work on this very prompt, and no outage, so a later reply may be a better one.
    """

    def __init__(
        self, code: str, message: str, *, transient: bool = True, own: bool = False
    ) -> None:
        super().__init__(message)
        self.code = code
        self.transient = transient
        self.own = own


def asks_too_much(error: CallFailed) -> bool:
    """Whether the call might be answered with a lower token limit."""
    said = str(error).lower()
    named = re.search(r"max\w{0,12}tokens|(output|completion) tokens", said)
    return error.code == "prompt_too_long" or (error.code == "rejected" and bool(named))


def install_hint(extras: str) -> str:
    """Pip reads the extras of the copy that is installed, wherever that came from."""
    return f'Add it with: pip install "evalsure[{extras}]"'


def suggestion(name: str, known: Iterable[str], most: int = 30) -> str:
    """The sentence that follows "unknown name": the closest known one, or a list of them."""
    names = list(known)
    for spelt in (name, name.lower()):
        if close := get_close_matches(spelt, names, n=1, cutoff=0.7):
            return f'Did you mean "{close[0]}"?'
    return f"Choose from: {listed(names, most)}." if names else "It has none."
