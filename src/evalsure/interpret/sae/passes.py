"""Reading the states at a hook, and running on from there with them changed.

Position 0 is never read or changed: models park attention there, and its state dwarfs the rest.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.interpret.anatomy import Anatomy, changing
from evalsure.interpret.sae.hooks import Hook
from evalsure.models.local.jobs import Tokens

_BATCH_TOKENS = 512


class _Reached(Exception):
    """Ends a forward pass early."""


@dataclass(frozen=True)
class Site:
    anatomy: Anatomy
    hook: Hook
    part: nn.Module

    def states(self, tokens: Tokens) -> Tensor:
        """Float32 [tokens - 1, width]."""
        states = self._output(self.part, tokens).reshape(len(tokens), -1)[1:].float()
        if not states.isfinite().all():
            raise InputError(f"{self.anatomy.name}: its states overflow. Use --dtype float32.")
        return states

    @torch.no_grad()
    def shifted(self, tokens: Tokens, shifts: Tensor, read: slice) -> Iterator[Tensor]:
        """Log-probabilities [positions read, vocabulary] under each of `shifts` [rows, n, width].

        A shift is added at positions 1 to n. What the autoencoder fails to reconstruct is kept.
        """
        settled = self.hook.settled
        state = self._output(self.anatomy.blocks[settled], tokens) if settled >= 0 else None
        padded = nn.functional.pad(shifts, (0, 0, 1, len(tokens) - 1 - shifts.shape[1]))
        for batch in torch.split(padded, max(1, _BATCH_TOKENS // len(tokens))):
            yield from self._logits(tokens, batch, state, read).log_softmax(-1)

    def _logits(self, tokens: Tokens, shifts: Tensor, state: Tensor | None, read: slice) -> Tensor:
        ids, settled = torch.tensor([tokens] * len(shifts)), self.hook.settled
        resume = None if state is None else (settled, state.expand(len(shifts), -1, -1))
        if resume and self.part is self.anatomy.blocks[settled]:
            return self.anatomy.logits(ids, read, (settled, _add(shifts, resume[1])))
        with changing(self.part, partial(_add, shifts)):
            return self.anatomy.logits(ids, read, resume)

    @torch.no_grad()
    def _output(self, part: nn.Module, tokens: Tokens) -> Tensor:
        outputs: list[Tensor] = []

        def stop(output: Tensor) -> None:
            outputs.append(output)
            raise _Reached

        with suppress(_Reached), changing(part, stop):
            self.anatomy.logits(torch.tensor([tokens]))
        return outputs[0]


def _add(shifts: Tensor, output: Tensor) -> Tensor:
    return output + shifts.to(output).reshape(output.shape)
