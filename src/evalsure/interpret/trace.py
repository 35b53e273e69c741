"""The logit lens, and causal traces: corrupt a prompt, and put clean states back.

Meng et al. (2022) do the harm by noise on the subject. For a hedge, another question does it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import product

import torch
from scipy.special import stdtrit
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.interpret.hooked import Architecture, HookedModel, changing, replacing
from evalsure.interpret.result import (
    KINDS,
    Cell,
    Curve,
    Grid,
    HedgeTrace,
    Kind,
    Lens,
    LensLayer,
    TokenEffect,
    Trace,
    Window,
)
from evalsure.models.local.jobs import Tokens, shared_length

_NOISE_SCALE = 3
_LEAST_HARM = 0.2  # the share of the probability that noise must remove for effects to be defined
_LEAST_EFFECT = 0.1
_HALF = 0.5  # of the gap is asked of a hedge's site, which has no interval to vouch for it
_MOST_TOKENS = 64  # time grows with their square
_EMBEDDINGS_SAMPLED = 8192

_STATES_AT_ONCE = 64  # each becomes a row as long as the vocabulary


# Restoring a token at a layer leaves every earlier layer, and every earlier token, as in the noisy
# run. So a pass resumes from that layer, and each projection takes its earlier tokens from a
# record. The same holds where the states come from another prompt, and there is no noise.
Outputs = dict[nn.Module, Tensor]  # each [rows, tokens, width]
Patch = tuple[int, Sequence[nn.Module]]  # its first layer, and its parts

# These bound the memory, for prompts no longer than they are.
_TOKENS_RECORDED = 256
_TOKENS_IN_A_BATCH = 1024
_TOKENS_READ = 128


@torch.no_grad()
def causal_trace(
    hooked: HookedModel,
    prompt: Tokens,
    answer: Tokens,
    subject: range,
    *,
    kinds: Sequence[Kind] = KINDS,
    samples: int = 10,
    seed: int = 0,
) -> Trace:
    architecture, positions = hooked.architecture, range(subject.start, len(prompt))
    if len(positions) > _MOST_TOKENS:
        raise InputError(
            f"The prompt has {len(positions):,} tokens from the subject on, and a causal trace "
            f"takes up to {_MOST_TOKENS}. Shorten it, or leave out the subject."
        )
    patcher, parts = Patcher(hooked, prompt, answer), _parts(architecture, kinds)
    noise = draw_noise(architecture, patcher.length, subject, samples, seed)
    clean, states = patcher.clean(part for each in parts.values() for part in each)
    corrupted = patcher.noisy(noise)
    trace = Trace(
        tokens=tuple(hooked.spelt(prompt)),
        subject=tuple(subject),
        samples=samples,
        noise=_noise_level(architecture),
        clean=clean,
        corrupted=float(corrupted.mean()),
        unsupported=tuple(kind for kind in kinds if kind not in parts),
    )
    if not parts or trace.corrupted >= (1 - _LEAST_HARM) * clean:
        return trace

    depth = len(architecture.blocks)
    restored = patcher.restored(noise, states, positions, _patches(parts))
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
def hedge_trace(hooked: HookedModel, own: Tokens, neutral: Tokens, hedge: Tokens) -> HedgeTrace:
    """States after the `own` prompt are put into the `neutral` run, a layer or a window at a time.

    The prompts are aligned at their ends. Every token that they share there is patched at once, or
    failing that the last; and so are the hedge's own, after each of which its next one is read.
    """
    count = min(max(1, shared_length(own[::-1], neutral[::-1])), _MOST_TOKENS)
    patcher, parts = Patcher(hooked, neutral, hedge), _parts(hooked.architecture, KINDS)
    high, states = Patcher(hooked, own, hedge).clean(p for each in parts.values() for p in each)
    low, _ = patcher.clean(())
    trace = HedgeTrace(
        tokens=tuple(hooked.spelt(own[-count:])),
        own=high,
        neutral=low,
        unsupported=tuple(kind for kind in KINDS if kind not in parts),
    )
    if low >= (1 - _LEAST_HARM) * high:
        return trace

    patched = patcher.transplanted(states, len(neutral) - count, _patches(parts))
    effects = ((patched - low) / (high - low)).view(len(parts), -1).tolist()
    curves = tuple(
        Curve(kind=kind, window=_width(kind, len(each)), effects=each)
        for kind, each in zip(parts, effects, strict=True)
    )
    return trace.model_copy(update={"curves": curves, **_findings(*curves)})


def _findings(residual: Curve, *others: Curve) -> dict[str, object]:
    """The residual stream gathers all that came before it, so only the others can be a site."""
    windows = [
        Window(kind=curve.kind, layer=layer, effect=effect)
        for curve in others
        for layer, effect in enumerate(curve.effects)
    ]
    windows.sort(key=lambda each: -each.effect)
    return {
        "carried_from": stays_from([each >= _HALF for each in residual.effects]),
        "best": next(iter(windows), None),
        "sites": tuple(each for each in windows if each.effect >= _HALF),
    }


@torch.no_grad()
def token_effects(hooked: HookedModel, prompt: Tokens, answer: Tokens) -> tuple[TokenEffect, ...]:
    """Each of the prompt's last tokens is left out in turn.

    The trace's noise would not do: it is larger than an embedding, and harms the answer even on
    filler. Nor is the first token tried: models park attention there, whatever it is.
    """
    spelt = hooked.spelt(prompt)
    clean, _ = Patcher(hooked, prompt, answer).clean(())

    def effect(at: int) -> TokenEffect:
        without, _ = Patcher(hooked, prompt[:at] + prompt[at + 1 :], answer).clean(())
        return TokenEffect(position=at, token=spelt[at], loss=1 - without / clean)

    return tuple(map(effect, range(1, len(prompt))[-_MOST_TOKENS:])) if clean else ()


def draw_noise(
    architecture: Architecture, length: int, where: range, samples: int, seed: int
) -> Tensor:
    """[samples, length, width]. A subject gets the same noise wherever it stands in a prompt."""
    width = architecture.embeddings(
        torch.zeros(1, 1, dtype=torch.long, device=architecture.device)
    ).shape[-1]
    noise = torch.zeros(samples, length, width)
    drawn = torch.randn(samples, len(where), width, generator=torch.Generator().manual_seed(seed))
    noise[:, where.start : where.stop] = _noise_level(architecture) * drawn
    return noise.to(architecture.device)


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


def _noise_level(architecture: Architecture) -> float:
    """From the embeddings as they come out, since some models scale them."""
    size = architecture.module.get_input_embeddings().weight.shape[0]
    ids = torch.arange(0, size, math.ceil(size / _EMBEDDINGS_SAMPLED), device=architecture.device)
    return _NOISE_SCALE * float(architecture.embeddings(ids[None]).detach().float().std())


def _parts(architecture: Architecture, kinds: Sequence[Kind]) -> dict[Kind, list[nn.Module]]:
    """Each layer's part, for the kinds that every layer has."""
    finders = {"mlp": architecture.mlp, "attention": architecture.attention}
    parts: dict[Kind, list[nn.Module]] = {}
    for kind in kinds:
        find = finders.get(kind, architecture.blocks.__getitem__)
        with suppress(InputError):
            parts[kind] = [find(layer) for layer in range(len(architecture.blocks))]
    return parts


def _patches(parts: dict[Kind, list[nn.Module]]) -> list[Patch]:
    return [
        (layers.start, each[layers.start : layers.stop])
        for kind, each in parts.items()
        for layers in _windows(kind, len(each))
    ]


def _width(kind: Kind, depth: int) -> int:
    """The paper restores 10 layers of 48 at once. That would be most of a shallow model."""
    return 1 if kind == "residual" else min(10, math.ceil(depth / 4))


def _windows(kind: Kind, depth: int) -> list[range]:
    width = _width(kind, depth)
    starts = (layer - width // 2 for layer in range(depth))
    return [range(max(0, start), min(depth, start + width)) for start in starts]


@torch.no_grad()
def logit_lens(hooked: HookedModel, prompt: Tokens, answer: Tokens) -> Lens:
    """Each answer token is read after the ones before it, and their probabilities multiply."""
    architecture, ids = hooked.architecture, hooked.ids(prompt, answer)
    states: list[Tensor] = []
    with ExitStack() as stack:
        for block in architecture.blocks:
            watch = changing(block, lambda out: states.append(out[0, -len(answer) :].clone()))
            stack.enter_context(watch)
        architecture.logits(ids)
    wanted = torch.tensor(answer).repeat(len(states))
    chunks = zip(*_read(hooked, torch.cat(states), wanted), strict=True)
    logprobs, ranks, tops = (torch.cat(each).view(len(states), -1) for each in chunks)
    layers = tuple(
        LensLayer(
            layer=layer,
            probability=math.exp(logprob),
            logprob=logprob,
            rank=int(ranks[layer].max()),
            top=hooked.spelt((int(tops[layer, 0]),))[0],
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
    hooked: HookedModel, states: Tensor, wanted: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For `states` [n, width]: each wanted token's log-probability and rank, and the top token."""
    for start in range(0, len(states), _STATES_AT_ONCE):
        chunk = slice(start, start + _STATES_AT_ONCE)
        logprobs = hooked.logprobs(hooked.architecture.unembed(states[chunk]))
        own = logprobs.gather(1, wanted[chunk, None])
        yield own[:, 0], (logprobs > own).sum(1) + 1, logprobs.argmax(1)


def stays_from(holds: list[bool]) -> int | None:
    return next((layer for layer in range(len(holds)) if all(holds[layer:])), None)


class Patcher:
    """For one prompt and answer. Probabilities are of the whole answer, in float64."""

    def __init__(self, hooked: HookedModel, prompt: Tokens, answer: Tokens) -> None:
        self.hooked, self.architecture = hooked, hooked.architecture
        self.ids = hooked.ids(prompt, answer)
        self.length = self.ids.shape[1]
        self._answer = torch.tensor(answer)
        self._rows = max(1, min(_TOKENS_IN_A_BATCH // self.length, _TOKENS_READ // len(answer)))

    def clean(self, parts: Iterable[nn.Module]) -> tuple[float, Outputs]:
        with self._recording(parts, rows=1) as outputs:
            return float(self._probabilities(1)), outputs

    def noisy(self, noise: Tensor) -> Tensor:
        """[rows], with `noise` [rows, tokens, width] added to the embeddings."""
        return torch.cat([self._with_noise(rows) for rows in torch.split(noise, self._rows)])

    def restored(
        self, noise: Tensor, clean: Outputs, positions: range, patches: Sequence[Patch]
    ) -> Tensor:
        """[patches, positions, noise samples]."""
        groups = torch.split(noise, max(1, min(self._rows, _TOKENS_RECORDED // self.length)))
        return torch.cat([self._sweep(each, clean, positions, patches) for each in groups], dim=2)

    def transplanted(self, other: Outputs, start: int, patches: Sequence[Patch]) -> Tensor:
        """[patches], with every token from `start` on taken from the end of another run."""
        aligned = {
            part: nn.functional.pad(states[:, start - self.length :], (0, 0, start, 0))
            for part, states in other.items()
        }
        silence = torch.zeros(1, self.length, 1, device=self.architecture.device)
        return self._sweep(
            silence, aligned, range(start, start + 1), patches, onward=True
        ).flatten()

    def _sweep(
        self,
        noise: Tensor,
        clean: Outputs,
        positions: range,
        patches: Sequence[Patch],
        *,
        onward: bool = False,
    ) -> Tensor:
        blocks, projections = self.architecture.blocks, self.architecture.projections
        with self._recording([*blocks, *projections], len(noise)) as noisy:
            self._with_noise(noise)
        cells = torch.tensor(
            [*product(positions, range(len(noise)))], device=self.architecture.device
        )

        def run(layer: int, parts: Sequence[nn.Module], batch: Tensor) -> Tensor:
            position, sample = batch.unbind(1)
            token = torch.arange(self.length, device=batch.device)
            live = token >= position[:, None]
            at = live if onward else token == position[:, None]
            with ExitStack() as stack:
                for part in projections:
                    sparing = partial(_sparing, part.forward, noisy[part], sample, live)
                    stack.enter_context(replacing(part, sparing))
                if parts[0] is blocks[layer]:
                    resume = layer, _restore(clean[parts[0]], at, noisy[parts[0]][sample])
                    return self._with_noise(noise[sample], resume)
                for part in parts:
                    stack.enter_context(changing(part, partial(_restore, clean[part], at)))
                before = (layer - 1, noisy[blocks[layer - 1]][sample]) if layer else None
                return self._with_noise(noise[sample], before)

        found = [
            run(*patch, batch) for patch in patches for batch in torch.split(cells, self._rows)
        ]
        return torch.cat(found).view(len(patches), len(positions), len(noise))

    def _with_noise(self, noise: Tensor, resume: tuple[int, Tensor] | None = None) -> Tensor:
        with changing(self.architecture.embeddings, lambda out: out + noise.to(out)):
            return self._probabilities(len(noise), resume)

    def _probabilities(self, rows: int, resume: tuple[int, Tensor] | None = None) -> Tensor:
        read = slice(-len(self._answer), None)
        logits = self.architecture.logits(self.ids.repeat(rows, 1), read, resume)
        logprobs = self.hooked.logprobs(logits)
        return logprobs[:, torch.arange(len(self._answer)), self._answer].sum(1).exp()

    @contextmanager
    def _recording(self, parts: Iterable[nn.Module], rows: int) -> Iterator[Outputs]:
        outputs: Outputs = {}

        def keep(part: nn.Module, output: Tensor) -> None:
            outputs[part] = output.reshape(rows, self.length, -1).clone()

        with ExitStack() as stack:
            for part in parts:
                stack.enter_context(changing(part, partial(keep, part)))
            yield outputs


def _restore(clean: Tensor, at: Tensor, output: Tensor) -> Tensor:
    """`at` [rows, tokens] marks what is restored. Some MLPs see rows and tokens as one axis."""
    return torch.where(at[..., None], clean, output.reshape(*at.shape, -1)).view(output.shape)


def _sparing(
    forward: Callable[[Tensor], Tensor], noisy: Tensor, sample: Tensor, live: Tensor, given: Tensor
) -> Tensor:
    output = noisy.index_select(0, sample)
    output[live] = forward(given[live][None])[0]
    return output
