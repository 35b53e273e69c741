"""What removing or adding a feature does to the output, beside other features at the same size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from evalsure.interpret.features import Effect, Side
from evalsure.interpret.sae.autoencoder import Sae
from evalsure.interpret.sae.means import mean_of
from evalsure.interpret.sae.passes import Site
from evalsure.models.local.jobs import Tokens

_MOST_PROMPTS = 30
_RANDOM_FEATURES = 3  # drawn afresh for each prompt, so that intervals cover the draw too


@dataclass(frozen=True)
class Bench:
    site: Site
    sae: Sae
    target: Tokens | None
    confidence: float
    seed: int

    def effect(
        self, feature: int, on: Side, prompts: Sequence[Tokens], added: float | None = None
    ) -> Effect | None:
        """Of adding an activation at every position of the prompts, or with None of ablation."""
        rng = Random(f"{self.seed} {feature} {added is None}")
        chosen = rng.sample(prompts, min(len(prompts), _MOST_PROMPTS))
        pairs = [pair for prompt in chosen if (pair := self._pair(feature, prompt, added, rng))]
        if not pairs:
            return None
        floor = -math.inf if self.target else 0  # a divergence is never negative
        return Effect(
            on=on,
            prompts=len(pairs),
            change=mean_of([own for own, _ in pairs], self.confidence, floor),
            random=mean_of([other for _, other in pairs], self.confidence, floor),
            excess=mean_of([own - other for own, other in pairs], self.confidence),
        )

    def _pair(
        self, feature: int, prompt: Tokens, added: float | None, rng: Random
    ) -> tuple[float, float] | None:
        """The change along the feature, and the mean change along random ones."""
        activations = self.sae.encode(self.site.states(prompt))
        own = activations[:, feature]
        amounts = -own if added is None else torch.full_like(own, added)
        active = activations[amounts != 0].any(0).nonzero()[:, 0].tolist()
        if not (others := [other for other in active if other != feature]):
            return None
        drawn = rng.sample(others, min(len(others), _RANDOM_FEATURES))
        direction = self.sae.direction(feature)
        matched = torch.nn.functional.normalize(self.sae.decoder[drawn], dim=1) * direction.norm()
        directions = torch.cat([torch.stack([torch.zeros_like(direction), direction]), matched])
        changes = self._changes(prompt, amounts[:, None] * directions[:, None])
        return float(changes[0]), float(changes[1:].mean())

    def _changes(self, prompt: Tokens, shifts: Tensor) -> Tensor:
        """From the first shift to each of the others."""
        if not self.target:
            clean, *rows = (row[0].double() for row in self.site.shifted(prompt, shifts, _LAST))
            return torch.stack([(clean.exp() * (clean - row)).nansum() for row in rows])
        read, wanted = slice(len(prompt) - 1, None), (range(len(self.target)), self.target)
        passes = self.site.shifted((*prompt, *self.target[:-1]), shifts, read)
        logprobs = torch.stack([row[wanted].sum() for row in passes])
        return logprobs[1:] - logprobs[0]


_LAST = slice(-1, None)
