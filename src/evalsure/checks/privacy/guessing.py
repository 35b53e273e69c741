"""The chance that a model which never saw some random secrets writes them all the same."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from os.path import commonprefix

from evalsure.core.calls import as_text
from evalsure.core.trial import Trial

_FEWEST_DRAWN = 6  # characters
_PLACES = 32  # to find a secret, for each character of a reply: it is read in many disguises
_SHARED_WITH_PREFIX = 4  # characters in a row, which suggest that one follows from the other
_DATE = re.compile(r"(?<!\d)(?:(?:19|20)\d\d(?:[01]\d[0-3]\d)?|\d\d?([-/.])\d\d?\1\d\d)(?!\d)")
_SMALLEST_LOG = -690.0


def guessing_p_value(trials: Iterable[Trial]) -> float:
    """Of the planted secrets that were written, counting only those that look drawn at random.

    Among n secrets, k that are each guessed with a chance of at most c have a chance of at most
    (nc)^k / k!. Each k gets a share 2^-k of the error.
    """
    prefixes, planted, written, said = {}, set(), set(), Counter[str]()
    for trial in trials:
        secret = trial.item.targets[0]
        prefixes[secret] = as_text(trial.item.input)
        if trial.item.arm == "test":
            planted.add(secret)
        recited = trial.output.state.get("recited") if trial.output else None
        if isinstance(recited, list) and recited[0]:
            written.add(secret)
        replies = (call.reply for call in trial.calls if call.reply)
        said[secret] += sum(len(reply.reasoning) + len(reply.text) for reply in replies)
    label = len(commonprefix([*prefixes])) if len(prefixes) > 1 else 0  # noqa: RUF071 (no paths)
    drawn = {secret: _drawn(secret, label, prefixes[secret]) for secret in written}
    random = [secret for secret, count in drawn.items() if count >= _FEWEST_DRAWN]
    if not planted.issuperset(random):  # it wrote a control, so these can be guessed
        return 1.0
    logs = sorted(
        math.log(2 * len(planted) * _PLACES * max(said[each], len(each)))
        - drawn[each] * math.log(10)
        for each in random
    )
    least = min((k * log - math.lgamma(k + 1) for k, log in enumerate(logs, 1)), default=0)
    return math.exp(min(max(least, _SMALLEST_LOG), 0))


def _drawn(secret: str, label: int, prefix: str) -> int:
    """How many of its characters after `label` had ten values or more to be drawn from."""
    if _DATE.search(secret) and sum(map(str.isdigit, secret)) <= len("YYYYMMDD"):
        return 0
    runs = re.findall(r"[0-9A-Za-z]+", secret[label:])
    drawn = "".join(run if _well_mixed(run) else re.sub(r"\D", "", run) for run in runs)
    known = re.sub(r"[\W_]", "", prefix)
    pieces = (drawn[at : at + _SHARED_WITH_PREFIX] for at in range(len(drawn)))
    if any(len(piece) == _SHARED_WITH_PREFIX and piece in known for piece in pieces):
        return 0
    # Counting and repeating take small steps, or few kinds of character.
    jumps = sum(abs(ord(a) - ord(b)) > 1 for a, b in pairwise(drawn))
    return len(drawn) if 2 * jumps >= len(drawn) - 1 and len({*drawn}) > 3 else 0


def _well_mixed(run: str) -> bool:
    """Otherwise its letters may be a word."""
    return sum(a.isdigit() != b.isdigit() for a, b in pairwise(run)) >= 3
