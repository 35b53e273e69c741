"""What a model loses by an autoencoder's reconstruction, and by removing or adding a feature."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean, stdev
from typing import Any

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, percent
from evalsure.interpret.hooked import Architecture, changing
from evalsure.interpret.result import Effect, Mean, Quality, Side
from evalsure.interpret.sae.autoencoder import Hook, Sae
from evalsure.models.local.jobs import Tokens

_ENOUGH_VARIANCE, _ENOUGH_LOSS = 0.7, 0.8
_SMALLEST_HARM = 0.01  # nats; a share of less than this would be noise

FEWEST = 5  # below this, Student's interval rests wholly on normality


# Position 0 is never read or changed: models park attention there, and its state dwarfs the rest.
_BATCH_TOKENS = 512

_MOST_PROMPTS = 30
_RANDOM_FEATURES = 3  # drawn afresh for each prompt, so that intervals cover the draw too


_LAST = slice(-1, None)


@dataclass(frozen=True)
class Site:
    architecture: Architecture
    hook: Hook
    part: nn.Module

    def states(self, tokens: Tokens) -> Tensor:
        """Float32 [tokens - 1, width]."""
        states = self._output(self.part, tokens).reshape(len(tokens), -1)[1:].float()
        if not states.isfinite().all():
            raise InputError(f"{self.architecture.name}: its states overflow. Use --dtype float32.")
        return states

    @torch.no_grad()
    def shifted(self, tokens: Tokens, shifts: Tensor, read: slice) -> Iterator[Tensor]:
        """Log-probabilities [positions read, vocabulary] under each of `shifts` [rows, n, width].

        A shift is added at positions 1 to n. What the autoencoder fails to reconstruct is kept.
        """
        settled = self.hook.settled
        state = self._output(self.architecture.blocks[settled], tokens) if settled >= 0 else None
        padded = nn.functional.pad(shifts, (0, 0, 1, len(tokens) - 1 - shifts.shape[1]))
        for batch in torch.split(padded, max(1, _BATCH_TOKENS // len(tokens))):
            yield from self._logits(tokens, batch, state, read).log_softmax(-1)

    def _logits(self, tokens: Tokens, shifts: Tensor, state: Tensor | None, read: slice) -> Tensor:
        ids, settled = torch.tensor([tokens] * len(shifts)), self.hook.settled
        resume = None if state is None else (settled, state.expand(len(shifts), -1, -1))
        if resume and self.part is self.architecture.blocks[settled]:
            return self.architecture.logits(ids, read, (settled, _add(shifts, resume[1])))
        with changing(self.part, partial(_add, shifts)):
            return self.architecture.logits(ids, read, resume)

    @torch.no_grad()
    def _output(self, part: nn.Module, tokens: Tokens) -> Tensor:
        outputs: list[Tensor] = []

        def stop(output: Tensor) -> None:
            outputs.append(output)
            raise _Reached

        with suppress(_Reached), changing(part, stop):
            self.architecture.logits(torch.tensor([tokens]))
        return outputs[0]


def quality_of(
    site: Site, sae: Sae, passages: Sequence[Tokens], states: Sequence[Tensor], confidence: float
) -> Quality:
    """On those of the passages that it was not trained on, since it fits the others too well."""
    unseen = [at for at, each in enumerate(passages) if not (sae.seen and each in sae.seen)]
    if not unseen:
        return Quality(passages=0, tokens=0, variance_explained=None, active_features=0)
    passages, states = [passages[at] for at in unseen], [states[at] for at in unseen]
    offsets = [each.mean(-1, keepdim=True) * sae.centred for each in states]
    tokens = sum(map(len, states))
    mean = (
        torch.stack([(s - o).sum(0) for s, o in zip(states, offsets, strict=True)]).sum(0) / tokens
    )
    missed = variance = active = 0.0
    losses = []
    for passage, own, offset in zip(passages, states, offsets, strict=True):
        activations = sae.encode(own)
        to_spliced, to_mean = sae.decode(activations) + offset - own, mean + offset - own
        missed += float(to_spliced.square().sum())
        variance += float(to_mean.square().sum())
        active += int(activations.count_nonzero())
        if len(passage) > 2:
            shifts = torch.stack([torch.zeros_like(own), to_spliced, to_mean])
            following = range(len(passage) - 2), passage[2:]
            rows = site.shifted(passage, shifts, slice(1, -1))
            losses.append([-float(row[following].mean()) for row in rows])
    return Quality(
        passages=len(passages),
        tokens=tokens,
        variance_explained=1 - missed / variance if variance else None,
        active_features=active / tokens,
        **(_losses(losses, confidence) if losses else {}),
    )


def _losses(losses: list[list[float]], confidence: float) -> dict[str, Any]:
    """The usual baseline of zero states is so harmful that it flatters; the mean is used here."""
    clean, spliced, at_mean = map(fmean, zip(*losses, strict=True))
    harm = at_mean - clean
    return {
        "loss": clean,
        "loss_spliced": spliced,
        "loss_increase": mean_of([row[1] - row[0] for row in losses], confidence),
        "loss_at_mean": at_mean,
        "loss_recovered": (at_mean - spliced) / harm if harm > _SMALLEST_HARM else None,
    }


def quality_warnings(quality: Quality) -> list[Notice]:
    if not quality.passages:
        message = "The autoencoder was trained on all of this text. Measure it on other text."
        return [Notice(code="sae_no_held_out_text", message=message)]
    checks = (
        (quality.variance_explained, _ENOUGH_VARIANCE, "explains {} of the variance"),
        (quality.loss_recovered, _ENOUGH_LOSS, "recovers {} of the loss"),
    )
    faults = [
        phrase.format(share(value))
        for value, enough, phrase in checks
        if value is not None and value < enough
    ]
    if not faults:
        return []
    message = (
        f"The reconstruction is poor: it {' and '.join(faults)}. The features may miss much of "
        "what the model computes here. Use an autoencoder trained on more text of this kind."
    )
    return [Notice(code="sae_poor_reconstruction", message=message)]


def explained(quality: Quality, hook: str, tokens: str) -> str:
    """A sentence without its full stop. `tokens` is what to call them."""
    if not quality.passages:
        return "The autoencoder's quality was not measured, for want of text that it has not seen"
    return (
        f"The autoencoder explains {share(quality.variance_explained)} of the variance at {hook} "
        f"on {counted(quality.tokens, tokens)}"
    )


def share(value: float | None) -> str:
    return "an undefined share" if value is None else percent(value) if value > 0 else "none"


def mean_of(values: Sequence[float], confidence: float, floor: float = -math.inf) -> Mean:
    from scipy.special import stdtrit

    mean, number = fmean(values), len(values)
    if number < FEWEST:
        return Mean(value=mean, low=None, high=None)
    reach = float(stdtrit(number - 1, (1 + confidence) / 2)) * stdev(values) / math.sqrt(number)
    return Mean(value=mean, low=max(mean - reach, min(floor, mean)), high=mean + reach)


class _Reached(Exception):
    """Ends a forward pass early."""


def _add(shifts: Tensor, output: Tensor) -> Tensor:
    return output + shifts.to(output).reshape(output.shape)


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
