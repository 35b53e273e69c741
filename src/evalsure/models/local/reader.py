"""The logits of a whole window, a part at a time: at 8,192 tokens they would take gigabytes.

Windows share no prefix, so each gets a bare forward pass. That is also what keeps a sum over
thousands of tokens within 0.001 of lm-eval's.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from threading import RLock
from typing import Any

import torch
from torch import Tensor

from evalsure.models.local.jobs import Tokens
from evalsure.models.local.network import Network
from evalsure.models.rolling import Window

_LOGITS = 2**24  # held at once


class Reader:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._module = network.module
        self.rows = max(1, _LOGITS // network.vocabulary)
        # Held for any use of the module, since another model's thread may read it as a reference.
        self.turn = RLock()

    def logits(self, window: Window, rows: int) -> Iterator[Tensor]:
        """In float32, for the window's targets: in parts [at most `rows`, vocabulary]."""
        fed = window.tokens[:-1]
        # Parts of nearly equal size, since a product with very few rows rounds in another way.
        parts = math.ceil(window.scored / rows)
        if len(fed) > rows and self._has_separate_head:
            return self._by_parts(fed, window.scored, parts)
        return (part.float() for part in self._run(fed)[-window.scored :].tensor_split(parts))

    def _by_parts(self, fed: Tokens, scored: int, parts: int) -> Iterator[Tensor]:
        """Each part takes the place of one token's state, so what follows the head applies."""
        states: list[Tensor] = []

        def keep(state: Tensor) -> Tensor:
            states.append(state)
            return state[:, :1]

        self._run(fed, keep)
        for part in states[0][:, -scored:].tensor_split(parts, dim=1):
            yield self._run(fed[:1], lambda _, part=part: part).float()

    @cached_property
    def _has_separate_head(self) -> bool:
        sample = self._network.sample
        return self._network.agrees(
            lambda: torch.cat([*self._by_parts(sample, 4, 2)]), [5, 6, 7, 8]
        )

    @torch.inference_mode()
    def _run(self, fed: Tokens, to_head: Callable[..., Tensor] | None = None) -> Tensor:
        ids = torch.tensor([fed], device=self._network.device)
        if to_head is None:
            output: Any = self._module(input_ids=ids, use_cache=False)
        else:
            head = self._module.get_output_embeddings()
            with head.register_forward_pre_hook(lambda _, inputs: to_head(inputs[0])):
                output = self._module(input_ids=ids, use_cache=False)
        logits: Tensor = output.logits[0]
        return logits
