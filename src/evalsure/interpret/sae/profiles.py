"""Where a feature fires, and which tokens its direction promotes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from evalsure.interpret.features import Example
from evalsure.interpret.hooked import Specimen
from evalsure.models.local.jobs import Tokens

_EXAMPLES, _TOKENS = 3, 6
_BEFORE, _AFTER = 8, 3


def profile(
    specimen: Specimen, direction: Tensor, passages: Sequence[Tokens], firing: Sequence[Tensor]
) -> dict[str, Any]:
    """Fields of a `Feature`. `firing` has each passage's activations from position 1."""
    totals: dict[int, float] = defaultdict(float)
    for passage, activations in zip(passages, firing, strict=True):
        for at in activations.nonzero()[:, 0].tolist():
            totals[passage[at + 1]] += float(activations[at])
    strongest = sorted(zip(passages, firing, strict=True), key=lambda pair: -float(pair[1].max()))
    tokens = sorted(totals, key=lambda token: -totals[token])[:_TOKENS]
    return {
        "frequency": float((torch.cat(list(firing)) > 0).double().mean()),
        "examples": [_example(specimen, *pair) for pair in strongest[:_EXAMPLES] if pair[1].any()],
        "fires_on": specimen.spelt(tuple(tokens)),
        "promotes": specimen.spelt(_promoted(specimen, direction)),
    }


def _example(specimen: Specimen, passage: Tokens, activations: Tensor) -> Example:
    at = int(activations.argmax()) + 1
    pieces = passage[max(1, at - _BEFORE) : at], passage[at : at + 1], passage[at + 1 :][:_AFTER]
    before, token, after = (specimen.tokenizer.decode(each, continuing=True) for each in pieces)
    return Example(activation=float(activations.max()), before=before, token=token, after=after)


@torch.no_grad()
def _promoted(specimen: Specimen, direction: Tensor) -> Tokens:
    # Taking away the opposite direction's logits cancels the final norm's bias, which would put
    # the same common tokens first for every feature.
    unit = torch.nn.functional.normalize(direction, dim=0) * len(direction) ** 0.5
    up, down = specimen.anatomy.unembed(
        torch.stack([unit, -unit]).to(specimen.anatomy.module.dtype)
    )
    return tuple((up - down).topk(_TOKENS).indices.tolist())
