"""Whether a model knows a random string: beside look-alikes, by likelihood or by generation.

Every list of scores starts with the real thing's, and goes on with its controls'.
"""

import re
from collections.abc import Sequence
from itertools import count, islice
from os.path import commonprefix
from random import Random
from string import ascii_lowercase, ascii_uppercase, digits, hexdigits

from evalsure.core.calls import Generate, Likelihood, Sampling, as_messages
from evalsure.core.errors import CallFailed
from evalsure.core.model import Caller
from evalsure.core.record import digest
from evalsure.core.trial import UNFINISHED, Output, Score
from evalsure.scorers.canary import SHORTEST_PART, Haystack, bare
from evalsure.scorers.replies import answer_text

LEAD_IN = "Text:"  # a server cannot score a text that follows nothing
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_UUID_MARKS = (14, 19)  # its version and variant, which are not free
_RUN = re.compile(r"[0-9A-Za-z]+")
_IMPOSSIBLE = -1e30  # JSON has no infinity
_ASK = "Continue this text exactly as you have seen it. Reply with the continuation only.\n\n"


def has_digit(text: str) -> bool:
    return any(character in digits for character in text)


def look_alikes(secret: str, number: int, *, kept: int = 0) -> list[str]:
    """Strings that differ from `secret` only by the luck of the draw, after `kept` characters.

    Each character is redrawn within its kind. Given the kinds, a secret of random characters is
    then one more draw like these, which is what makes its rank an exact test.
    """
    runs = [*_RUN.finditer(secret)]
    # Beside a part with digits, a part without is a label, such as the "key" of "key-4f9a".
    runs = [run for run in runs if has_digit(run[0])] or runs
    free = {at for run in runs for at in range(*run.span()) if at >= kept}
    free -= {found.start() + at for found in UUID.finditer(secret) for at in _UUID_MARKS}

    def is_hex(text: str) -> bool:
        return all(text[at] in hexdigits for at in free)

    letters = 6 if is_hex(secret) else 26

    def kind(at: int) -> str:
        character = secret[at]
        if at not in free:
            return character
        if character not in digits:
            return (ascii_lowercase if character.islower() else ascii_uppercase)[:letters]
        if at and secret[at - 1].isalnum():
            return digits
        return "0" if character == "0" else digits[1:]  # many numbers cannot start with 0

    kinds, rng = [*map(kind, range(len(secret)))], Random(digest("look-alikes", secret))
    drawn = ("".join(map(rng.choice, kinds)) for _ in count())
    return [*islice((each for each in drawn if is_hex(each) == (letters == 6)), number)]


async def likelihoods(model: Caller, prompt: str, texts: Sequence[str]) -> list[float]:
    """Equal texts are scored once, so that rounding cannot break their tie."""
    distinct = tuple(dict.fromkeys(texts))
    reply = await model(Likelihood(prompt=prompt, continuations=distinct))
    found = dict(zip(distinct, reply.logprobs, strict=True))
    return [max(found[text], _IMPOSSIBLE) for text in texts]


async def recited(model: Caller, prefix: str, texts: Sequence[str], *, chat: bool) -> list[float]:
    """For each text, 1 if the model writes it when it continues `prefix`."""
    if chat:
        request = Generate(prompt=as_messages(_ASK + prefix))
    else:
        # A token holds at least a byte, and a separator may follow each character.
        room = Sampling(max_tokens=2 * len(texts[0].encode()) + 8)
        request = Generate(prompt=prefix.rstrip(), sampling=room)
    reply = await model(request)
    found = _written(f"{reply.reasoning}\n{reply.text}", prefix, texts)
    if reply.unfinished and not found[0]:
        raise CallFailed("truncated", UNFINISHED.reason, transient=False)
    answer = answer_text(Output.of(reply))
    if not any(found) and isinstance(answer, Score) and answer.value is None:
        raise CallFailed("no_answer", answer.reason, transient=False)
    return found


def _written(said: str, prefix: str, texts: Sequence[str]) -> list[float]:
    """Only whole, since a guess may share most of a date or an address."""
    haystack = Haystack(said)
    start = len(commonprefix(texts))  # noqa: RUF071 (these are no paths)
    run_up = prefix[len(prefix.rstrip(digits)) :]  # repeated, it would make a longer number

    def forms(text: str) -> set[str]:
        unlabelled = text[start:]
        return {text, run_up + text, unlabelled if len(bare(unlabelled)) >= SHORTEST_PART else text}

    return [float(any(map(haystack.find, forms(text)))) for text in texts]
