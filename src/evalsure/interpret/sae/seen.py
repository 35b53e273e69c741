"""Which text an autoencoder was trained on, kept as hashes so that none of it is measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

from evalsure.models.local.jobs import Tokens

BLOCK = 8  # tokens


@dataclass(frozen=True)
class SeenText:
    """Blocks, so that a text is known again however it is cut into passages."""

    blocks: frozenset[int]
    held_out: frozenset[int]  # whole passages, which may share a template with the rest

    @classmethod
    def of(cls, passages: Iterable[Tokens], held_out: Iterable[Tokens]) -> "SeenText":
        return cls(
            frozenset(
                _hashed(passage[start : start + BLOCK])
                for passage in passages
                for start in range(1, len(passage), BLOCK)
            ),
            frozenset(map(_hashed, held_out)),
        )

    def __contains__(self, passage: Tokens) -> bool:
        """If half of it was seen. A few stock phrases are in any text."""
        if _hashed(passage) in self.held_out:
            return False
        starts = range(1, max(2, len(passage) - BLOCK + 1))
        known = (at for at in starts if _hashed(passage[at : at + BLOCK]) in self.blocks)
        covered = {at + step for at in known for step in range(BLOCK)}
        return 2 * len(covered) >= len(passage) - 1


def _hashed(tokens: Tokens) -> int:
    return int.from_bytes(blake2b(repr([*tokens]).encode(), digest_size=8).digest(), signed=True)
