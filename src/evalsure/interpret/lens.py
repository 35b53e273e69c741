"""The logit lens: what the model would say if it stopped after each block."""

import math
from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch import Tensor

from evalsure.interpret.anatomy import changing
from evalsure.interpret.hooked import Specimen
from evalsure.interpret.records import Lens, LensLayer
from evalsure.models.local.jobs import Tokens

_STATES_AT_ONCE = 64  # each becomes a row as long as the vocabulary


@torch.no_grad()
def logit_lens(specimen: Specimen, prompt: Tokens, answer: Tokens) -> Lens:
    """Each answer token is read after the ones before it, and their probabilities multiply."""
    anatomy, ids = specimen.anatomy, specimen.ids(prompt, answer)
    states: list[Tensor] = []
    with ExitStack() as stack:
        for block in anatomy.blocks:
            watch = changing(block, lambda out: states.append(out[0, -len(answer) :].clone()))
            stack.enter_context(watch)
        anatomy.logits(ids)
    wanted = torch.tensor(answer).repeat(len(states))
    chunks = zip(*_read(specimen, torch.cat(states), wanted), strict=True)
    logprobs, ranks, tops = (torch.cat(each).view(len(states), -1) for each in chunks)
    layers = tuple(
        LensLayer(
            layer=layer,
            probability=math.exp(logprob),
            logprob=logprob,
            rank=int(ranks[layer].max()),
            top=specimen.spelt((int(tops[layer, 0]),))[0],
        )
        for layer, logprob in enumerate(logprobs.sum(1).tolist())
    )
    peak = max(layers, key=lambda each: each.logprob).layer
    return Lens(
        layers=layers,
        peak=peak,
        peak_depth=(peak + 1) / len(layers),
        crystallises=stays_from([each.rank == 1 for each in layers]),
    )


def parting_layer(first: Lens, second: Lens) -> int | None:
    """The layer from which one side stays at least twice as likely as the other.

    It must also have a tenth of its final probability: early on, both are tiny and far apart.
    """
    low, high = sorted((first.layers, second.layers), key=lambda layers: layers[-1].logprob)
    floor = high[-1].logprob - math.log(10)
    pairs = zip(low, high, strict=True)
    return stays_from([b.logprob >= max(floor, a.logprob + math.log(2)) for a, b in pairs])


def _read(
    specimen: Specimen, states: Tensor, wanted: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For `states` [n, width]: each wanted token's log-probability and rank, and the top token."""
    for start in range(0, len(states), _STATES_AT_ONCE):
        chunk = slice(start, start + _STATES_AT_ONCE)
        logprobs = specimen.logprobs(specimen.anatomy.unembed(states[chunk]))
        own = logprobs.gather(1, wanted[chunk, None])
        yield own[:, 0], (logprobs > own).sum(1) + 1, logprobs.argmax(1)


def stays_from(holds: list[bool]) -> int | None:
    return next((layer for layer in range(len(holds)) if all(holds[layer:])), None)
