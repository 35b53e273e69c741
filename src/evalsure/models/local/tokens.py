"""Text to tokens and back: the BOS rule, where a continuation starts, where a reply stops."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from evalsure.core.errors import CallFailed
from evalsure.models.local.jobs import Tokens, shared_length

# A continuation is tokenised with the end of its context: from the last word that starts this
# far from the end, looked for within four times the distance.
_TAIL_CHARACTERS = 48
_LAST_WORD_START = re.compile(r".*\S(?= \w)", re.DOTALL)


class Tokenizer:
    """Wraps a transformers tokenizer."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        # The samples of one item arrive together.
        self._encode_prompt = lru_cache(maxsize=8)(self.plain)
        self._anchor = self.plain("a")
        # What the tokenizer puts before a text. What it puts after one would end the prompt.
        marked = backend.encode("a")
        starts = range(len(marked))
        at = next((i for i in starts if tuple(marked[i:][: len(self._anchor)]) == self._anchor), 0)
        self.bos: Tokens = tuple(marked[:at])

    def plain(self, text: str) -> Tokens:
        return tuple(self._backend.encode(text, add_special_tokens=False, verbose=False))

    def prompt(self, text: str) -> Tokens:
        """With the tokenizer's BOS unless the text has it already, and never empty."""
        return self._with_bos(self._encode_prompt(text)) or self._start()

    def with_one_bos(self, tokens: Tokens) -> Tokens:
        """Also where the tokenizer adds none: small models recall facts far better with one."""
        start = self.bos or self._start()
        return tokens if tokens[: len(start)] == start else start + tokens

    def split(
        self, context: str, continuations: Sequence[str], *, move_space: bool = True
    ) -> tuple[Tokens, tuple[Tokens, ...]]:
        """Tokenise each continuation together with its context, and cut where the context ends.

        Space at the end of the context belongs to the continuations, as in lm-eval. If a token
        straddles the cut, the cut moves back before it for all continuations alike, so that each
        is scored on the same text before it and they stay comparable.
        """
        if not all(continuations):
            raise _nothing_to_score()
        stem = context.rstrip() if move_space else context
        own = self._encode_prompt(stem)
        wholes = self._joined(stem, own, [context[len(stem) :] + text for text in continuations])
        own, wholes = self._with_bos(own), [self._with_bos(whole) for whole in wholes]
        cut = min(shared_length(own, whole) for whole in wholes)
        before, endings = own[:cut], tuple(whole[cut:] for whole in wholes)
        if not before:
            before = self._start()
            endings = tuple(ending[1:] if ending[:1] == before else ending for ending in endings)
        if not all(endings):
            raise _nothing_to_score()
        return before, endings

    def decode(self, tokens: Sequence[int], *, continuing: bool) -> str:
        """SentencePiece drops the space that starts a text, so one that continues is anchored."""
        if not continuing:
            return self._decode(tokens)
        return self._decode([*self._anchor, *tokens]).removeprefix(self._decode(self._anchor))

    def has_stop(self, tokens: Sequence[int], stop: Sequence[str], *, continuing: bool) -> bool:
        """Whether the last token completed a stop string. The cost does not grow with the text."""
        if not stop:
            return False
        # A token holds at least a byte, and a character at most four.
        reach = max(len(string.encode("utf-8", "replace")) for string in stop) + 4
        tail = self.decode(tokens[-reach:], continuing=True)
        # The tail may start inside a character, so only the whole text decides.
        if "\ufffd" not in tail and not any(string in tail for string in stop):
            return False
        text = self.decode(tokens, continuing=continuing)
        return any(string in text for string in stop)

    def _decode(self, tokens: Sequence[int]) -> str:
        # Special tokens stay: <think> and <tool_call> are special in some vocabularies.
        return str(self._backend.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _with_bos(self, tokens: Tokens) -> Tokens:
        return tokens if tokens[: len(self.bos)] == self.bos else self.bos + tokens

    def _start(self) -> Tokens:
        """What stands in for an empty context."""
        for token in (self._backend.bos_token_id, self._backend.eos_token_id):
            if token is not None:
                return (token,)
        raise CallFailed(
            "empty_prompt",
            "The prompt is empty, and the tokenizer has no token to start from. Give some text.",
            transient=False,
        )

    def _joined(self, stem: str, own: Tokens, endings: Sequence[str]) -> list[Tokens]:
        """The tokens of `stem` + each ending, without going over a long stem again for each."""
        start = max(0, len(stem) - 4 * _TAIL_CHARACTERS)
        if word := _LAST_WORD_START.match(stem, start, len(stem) - _TAIL_CHARACTERS):
            tail = stem[word.end() :]
            alone = self.plain(tail)
            joined = [self.plain(tail + ending) for ending in endings]
            # The first token may differ for starting a text. The rest must be the stem's own,
            # and no ending may reach back to their start.
            kept = len(own) - len(alone) + 1
            if own[kept:] == alone[1:] and all(shared_length(alone, j) > 2 for j in joined):
                return [own[:kept] + tokens[1:] for tokens in joined]
        return [self.plain(stem + ending) for ending in endings]


def _nothing_to_score() -> CallFailed:
    # Its log-probability would be 0, and beat every real choice.
    return CallFailed(
        "empty_continuation",
        "A continuation has no tokens, so it cannot be scored. Give every choice some text.",
        transient=False,
    )
