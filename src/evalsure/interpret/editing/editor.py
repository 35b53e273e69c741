"""From a request to the record of its attempts, and a patch unless it is rejected.

True ablation subtracts the feature's activation times its direction, which no change of one matrix
can do exactly. This makes an MLP subtract the direction in proportion to a linear estimate of the
activation, from its keys. So the checks measure how much of the feature is really gone.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.wording import counted
from evalsure.interpret.editing.drawing import draw
from evalsure.interpret.editing.leaks import read_held_out
from evalsure.interpret.editing.records import (
    Ablation,
    Attempt,
    EditCheck,
    EditLog,
    LayersFrom,
    Rewrite,
)
from evalsure.interpret.editing.rewriting import (
    LAYERS_TRIED,
    MIN_NEIGHBOURS,
    NEIGHBOUR_KEEPS,
    Behaviour,
    choose_layers,
    rewrite_attempts,
    starting_point,
)
from evalsure.interpret.editing.weights import (
    BATCH,
    Corpus,
    Enough,
    Projection,
    find_projection,
    keys_at,
    predictions,
    unrelated_check,
)
from evalsure.interpret.hooked import HookedModel, changing
from evalsure.interpret.sae.autoencoder import Sae
from evalsure.interpret.sae.files import load_sae
from evalsure.models.local.patches import Origin, Update, patch_bytes, sample_of, trying

MIN_FALL = 0.5  # of the feature's total activation
_FEWEST_FIRINGS = 5
_STRONGER = 2.0


def ablation_layers(hooked: HookedModel, sae: Sae) -> list[int]:
    """The nearest MLPs that write before the autoencoder reads."""
    architecture, part = hooked.architecture, sae.part(hooked.architecture)
    order: list[int | None] = []
    with torch.no_grad(), changing(part, lambda _: order.append(None)), ExitStack() as hooks:
        for layer in range(len(architecture.blocks)):
            note = partial(lambda at, *_: order.append(at), layer)
            hooks.enter_context(architecture.mlp(layer).register_forward_pre_hook(note))
        architecture.logits(torch.tensor([[3]]))
    earlier = [layer for layer in order[: order.index(None)] if layer is not None]
    if not earlier:
        raise InputError("No MLP comes before this autoencoder. Use one for a later layer.")
    return earlier[::-1][:LAYERS_TRIED]


def ablation_attempts(
    hooked: HookedModel, corpus: Corpus, sae: Sae, feature: int, layers: Sequence[int]
) -> Iterator[tuple[Attempt, Update]]:
    """Up to the first that is accepted. The weights are the original ones between attempts."""
    architecture = hooked.architecture

    def activation(passages: Tensor) -> Tensor:
        batches = torch.split(passages, BATCH)
        return torch.cat([_features(hooked, sae, ids)[..., feature].clone() for ids in batches])

    cut = len(corpus.passages) // 4
    unseen, fitted = corpus.passages[:cut], corpus.passages[cut:]
    on_unseen, on_fitted = activation(unseen), activation(fitted)
    _require_firings(feature, corpus, on_fitted, on_unseen)
    strongest = on_fitted.sum(1).argsort(descending=True)[:BATCH]
    beside = on_unseen.sum(1).argsort(descending=True)[:BATCH]
    fired = on_unseen[beside] > 0
    others = _features(hooked, sae, unseen[beside])[fired]
    others[:, feature] = 0
    # What follows a firing is meant to change, so only what comes before one is unrelated.
    untouched = activation(corpus.unrelated).cumsum(1) == 0
    if not untouched.any():
        raise InputError(f"Feature {feature} fires all through {corpus.source}. Give other --text.")
    quiet = torch.nn.functional.pad(untouched, (1, 0)).flatten()
    unrelated = predictions(architecture, corpus.unrelated)[quiet]
    removed = sae.direction(feature) * float(on_fitted.square().sum() / on_fitted.sum())

    for layer in layers:
        projection = find_projection(architecture, layer)
        direction = corpus.direction(projection, _mean_key(hooked, projection, fitted, on_fitted))
        for strength in (1.0, _STRONGER):
            update = projection.update(-strength * removed, direction)
            with trying(architecture.module, update):
                checks = (
                    _fall("efficacy", on_fitted[strongest], activation(fitted[strongest])),
                    _fall("generalisation", on_unseen, activation(unseen)),
                    _others_kept(others, _features(hooked, sae, unseen[beside])[fired]),
                    unrelated_check(unrelated, predictions(architecture, corpus.unrelated)[quiet]),
                )
            attempt = Attempt(layer=layer, strength=strength, checks=checks)
            yield attempt, update
            if attempt.accepted:
                return
            if not attempt.passed("neighbours", "unrelated"):
                break  # more of it will not help


@torch.no_grad()
def _features(hooked: HookedModel, sae: Sae, ids: Tensor) -> Tensor:
    """[rows, tokens after the first, features]. The first token's state is unlike any other."""
    states: list[Tensor] = []

    def keep(state: Tensor) -> None:
        states.append(state.reshape(*ids.shape, -1)[:, 1:].float())
        raise Enough

    with changing(sae.part(hooked.architecture), keep), suppress(Enough):
        hooked.architecture.logits(ids)
    return sae.encode(states[0]).cpu()


def _mean_key(hooked: HookedModel, projection: Projection, ids: Tensor, weights: Tensor) -> Tensor:
    fired = weights.sum(1) > 0
    batches = zip(torch.split(ids[fired], BATCH), torch.split(weights[fired], BATCH), strict=True)
    sums = [
        torch.einsum("rt,rtw->w", each, keys_at(hooked.architecture, projection, rows)[:, 1:].cpu())
        for rows, each in batches
    ]
    return torch.stack(sums).sum(0) / weights.sum()


def _require_firings(feature: int, corpus: Corpus, *parts: Tensor) -> None:
    fitted, unseen = (int((part > 0).sum()) for part in parts)
    if min(fitted, unseen) < _FEWEST_FIRINGS:
        raise InputError(
            f"In {corpus.source}, feature {feature} fires on {counted(fitted, 'token')} to fit "
            f"and {unseen} to check, and each needs {_FEWEST_FIRINGS}. Give --text FILE, with "
            "more text on which it fires."
        )


def _fall(name: Literal["efficacy", "generalisation"], before: Tensor, after: Tensor) -> EditCheck:
    """Over whole passages, so that firing in new places counts against the edit."""
    fall = 1 - float(after.sum() / before.sum())
    kind = "fitted" if name == "efficacy" else "unseen"
    return EditCheck(
        name=name,
        passed=fall >= MIN_FALL,
        value=fall,
        threshold=MIN_FALL,
        checked=before.numel(),
        text=f"{1 - fall:.1%} of its activation is left on {before.numel():,} {kind} tokens; it "
        f"fired on {int((before > 0).sum())}, and now on {int((after > 0).sum())}",
    )


def _others_kept(before: Tensor, after: Tensor) -> EditCheck:
    active = before > 0
    kept, total = int((after >= NEIGHBOUR_KEEPS * before)[active].sum()), int(active.sum())
    share = kept / max(total, 1)
    return EditCheck(
        name="neighbours",
        passed=share >= MIN_NEIGHBOURS,
        value=share,
        threshold=MIN_NEIGHBOURS,
        checked=total,
        text=f"{kept:,} of {total:,} activations of other features kept, on tokens where it fired",
    )


def make_edit(
    hooked: HookedModel,
    request: Rewrite | Ablation,
    layers: Sequence[int],
    text: Path | None,
    seed: int,
) -> tuple[EditLog, bytes | None]:
    layers = [*dict.fromkeys(layers)]
    _check_layers(hooked, layers)
    if isinstance(request, Rewrite):
        before = starting_point(hooked, request)
        log, updates = rewrite(hooked, Corpus(hooked, text, seed), request, before, layers)
    else:
        sae, warnings = load_sae(request.sae).fitted(hooked)
        sae.direction(request.feature)  # refuses a feature that it lacks, before the slow work
        corpus = Corpus(hooked, text, seed)
        source: LayersFrom = "given" if layers else "autoencoder"
        layers = layers or ablation_layers(hooked, sae)
        attempts, updates = zip(
            *ablation_attempts(hooked, corpus, sae, request.feature, layers), strict=True
        )
        log = _log(
            hooked, corpus, request, layers_from=source, attempts=attempts, warnings=warnings
        )
    if log.verdict == "rejected":
        return log, None
    stated = log.model_dump(mode="json") | {"verdict": log.verdict}
    return log, patch_bytes(updates[-1], _origin(hooked), stated)


def rewrite(
    hooked: HookedModel, corpus: Corpus, request: Rewrite, before: Behaviour, layers: Sequence[int]
) -> tuple[EditLog, Sequence[Update]]:
    """The record, and each attempt's update. No attempt follows a look at the held-out part."""
    drawn = draw(hooked, corpus.network, request, corpus.seed)
    layers, source = (layers, "given") if layers else choose_layers(hooked, request, corpus.seed)
    tried = rewrite_attempts(hooked, corpus, request, before, layers, drawn.fitted, drawn.steering)
    attempts, updates = zip(*tried, strict=True)
    held_out = None
    if attempts[-1].accepted:
        held_out = read_held_out(hooked, request, drawn, updates[-1])
    found = {"layers_from": source, "attempts": attempts, "drawn": drawn, "held_out": held_out}
    return _log(hooked, corpus, request, **found), updates


def _log(hooked: HookedModel, corpus: Corpus, request: Rewrite | Ablation, **found: Any) -> EditLog:
    about = {"text": corpus.source, "tokens": corpus.passages.numel(), "seed": corpus.seed}
    return EditLog(model=hooked.name, request=request, **about | found)


def _check_layers(hooked: HookedModel, layers: Sequence[int]) -> None:
    """Before any slow work, so that an unsupported architecture is refused at once."""
    depth = len(hooked.architecture.blocks)
    for layer in layers or [depth // 4]:
        if not 0 <= layer < depth:
            raise InputError(f"{hooked.name} has no layer {layer}. Use 0 to {depth - 1}.")
        find_projection(hooked.architecture, layer)


def _origin(hooked: HookedModel) -> Origin:
    known: dict[str, Any] = hooked.fingerprint
    if isinstance(known["weights"], dict):
        return Origin(
            model=known["model"], weights=known["weights"], patches=known.get("patches", ())
        )
    return Origin(model=known["model"], weights=None, sample=sample_of(hooked.architecture.module))
