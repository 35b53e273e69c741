"""The causal trace of Meng et al. (2022): noise on the subject, then one clean state put back."""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
from scipy.special import stdtrit
from torch import Tensor, nn

from evalsure.attribution.anatomy import Anatomy
from evalsure.attribution.patching import Patcher
from evalsure.attribution.specimen import Specimen
from evalsure.core.errors import InputError
from evalsure.core.explanation import KINDS, Cell, Grid, Kind, TokenEffect, Trace
from evalsure.models.local.jobs import Tokens

_NOISE_SCALE = 3
_LEAST_HARM = 0.2  # the share of the probability that noise must remove for effects to be defined
_LEAST_EFFECT = 0.1
_MOST_TOKENS = 64  # time grows with their square
_EMBEDDINGS_SAMPLED = 8192


@torch.no_grad()
def causal_trace(
    specimen: Specimen,
    prompt: Tokens,
    answer: Tokens,
    subject: range,
    *,
    kinds: Sequence[Kind] = KINDS,
    samples: int = 10,
    seed: int = 0,
) -> Trace:
    anatomy, positions = specimen.anatomy, range(subject.start, len(prompt))
    if len(positions) > _MOST_TOKENS:
        raise InputError(
            f"The prompt has {len(positions):,} tokens from the subject on, and a causal trace "
            f"takes up to {_MOST_TOKENS}. Shorten it, or leave out the subject."
        )
    patcher, parts = Patcher(specimen, prompt, answer), _parts(anatomy, kinds)
    noise = draw_noise(anatomy, patcher.length, subject, samples, seed)
    clean, states = patcher.clean(part for each in parts.values() for part in each)
    corrupted = patcher.noisy(noise)
    trace = Trace(
        tokens=tuple(specimen.spelt(prompt)),
        subject=tuple(subject),
        samples=samples,
        noise=_noise_level(anatomy),
        clean=clean,
        corrupted=float(corrupted.mean()),
        unsupported=tuple(kind for kind in kinds if kind not in parts),
    )
    if not parts or trace.corrupted >= (1 - _LEAST_HARM) * clean:
        return trace

    depth = len(anatomy.blocks)
    patches = [
        (layers.start, parts[kind][layers.start : layers.stop])
        for kind in parts
        for layers in _windows(kind, depth)
    ]
    restored = patcher.restored(noise, states, positions, patches)
    # [kinds, tokens, layers, samples]. Tokens before the subject are never corrupted.
    effects = torch.zeros(len(parts), len(prompt), depth, samples, dtype=torch.float64)
    gains = (restored - corrupted) / (clean - trace.corrupted)
    effects[:, subject.start :] = gains.view(len(parts), depth, -1, samples).transpose(1, 2)
    grids = tuple(
        Grid(kind=kind, window=_width(kind, depth), effects=each.mean(-1).tolist())
        for kind, each in zip(parts, effects, strict=True)
    )
    kind: Kind = "mlp" if "mlp" in parts else grids[0].kind
    best, layers = best_cell(kind, effects[[*parts].index(kind)], subject)
    site = best.layer if best.low > 0 and best.effect >= _LEAST_EFFECT else None
    return trace.model_copy(update={"grids": grids, "best": best, "site": site, "layers": layers})


@torch.no_grad()
def token_effects(
    specimen: Specimen, prompt: Tokens, answer: Tokens, *, samples: int = 10, seed: int = 0
) -> tuple[TokenEffect, ...]:
    """Noise on each of the prompt's last tokens alone.

    Not on the first: models park attention there, so it would matter whatever it is.
    """
    patcher, spelt = Patcher(specimen, prompt, answer), specimen.spelt(prompt)
    clean, _ = patcher.clean(())

    def effect(at: int) -> TokenEffect:
        noise = draw_noise(specimen.anatomy, patcher.length, range(at, at + 1), samples, seed)
        loss = 1 - float(patcher.noisy(noise).mean()) / clean
        return TokenEffect(position=at, token=spelt[at], loss=loss)

    return tuple(map(effect, range(1, len(prompt))[-_MOST_TOKENS:])) if clean else ()


def draw_noise(anatomy: Anatomy, length: int, where: range, samples: int, seed: int) -> Tensor:
    """[samples, length, width]. A subject gets the same noise wherever it stands in a prompt."""
    width = anatomy.embeddings(torch.zeros(1, 1, dtype=torch.long, device=anatomy.device)).shape[-1]
    noise = torch.zeros(samples, length, width)
    drawn = torch.randn(samples, len(where), width, generator=torch.Generator().manual_seed(seed))
    noise[:, where.start : where.stop] = _noise_level(anatomy) * drawn
    return noise.to(anatomy.device)


def best_cell(kind: Kind, effects: Tensor, subject: range) -> tuple[Cell, tuple[int, ...]]:
    """Of the subject's rows in `effects` [tokens, layers, samples]; and the layers, best first."""
    rows = effects[subject.start : subject.stop]
    means, row_of = rows.mean(-1).max(0)
    layers = means.argsort(descending=True, stable=True).tolist()
    best, *others = (rows[row_of[layer], layer] for layer in layers)
    # Bonferroni over the cells, since the best of many flatters itself.
    cells, effect = rows[..., 0].numel(), float(best.mean())
    margin = _margin(best, 0.05 / cells)
    rivals = (
        layer
        for layer, other in zip(layers[1:], others, strict=True)
        if float((best - other).mean()) <= _margin(best - other, 0.05 / len(others))
    )
    cell = Cell(
        kind=kind,
        position=subject[int(row_of[layers[0]])],
        layer=layers[0],
        effect=effect,
        low=effect - margin,
        high=effect + margin,
        rivals=tuple(sorted(rivals)),
    )
    return cell, tuple(layers)


def _margin(values: Tensor, alpha: float) -> float:
    """Half of Student's interval for their mean."""
    count = len(values)
    if count < 2:
        return math.inf
    return float(stdtrit(count - 1, 1 - alpha / 2)) * float(values.std()) / math.sqrt(count)


def _noise_level(anatomy: Anatomy) -> float:
    """From the embeddings as they come out, since some models scale them."""
    size = anatomy.module.get_input_embeddings().weight.shape[0]
    ids = torch.arange(0, size, math.ceil(size / _EMBEDDINGS_SAMPLED), device=anatomy.device)
    return _NOISE_SCALE * float(anatomy.embeddings(ids[None]).detach().float().std())


def _parts(anatomy: Anatomy, kinds: Sequence[Kind]) -> dict[Kind, list[nn.Module]]:
    """Each layer's part, for the kinds that every layer has."""
    finders = {"mlp": anatomy.mlp, "attention": anatomy.attention}
    parts: dict[Kind, list[nn.Module]] = {}
    for kind in kinds:
        find = finders.get(kind, anatomy.blocks.__getitem__)
        with suppress(InputError):
            parts[kind] = [find(layer) for layer in range(len(anatomy.blocks))]
    return parts


def _width(kind: Kind, depth: int) -> int:
    """The paper restores 10 layers of 48 at once. That would be most of a shallow model."""
    return 1 if kind == "residual" else min(10, math.ceil(depth / 4))


def _windows(kind: Kind, depth: int) -> list[range]:
    width = _width(kind, depth)
    starts = (layer - width // 2 for layer in range(depth))
    return [range(max(0, start), min(depth, start + width)) for start in starts]
