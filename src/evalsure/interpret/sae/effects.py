"""How well an autoencoder reconstructs a model's states, and what the model loses by it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, percent
from evalsure.interpret.features import Quality
from evalsure.interpret.sae.autoencoder import Sae
from evalsure.interpret.sae.means import mean_of
from evalsure.interpret.sae.passes import Site
from evalsure.models.local.jobs import Tokens

_ENOUGH_VARIANCE, _ENOUGH_LOSS = 0.7, 0.8
_SMALLEST_HARM = 0.01  # nats; a share of less than this would be noise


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
