"""Trains a small TopK autoencoder (Gao et al., 2024) on a block's output, held in memory.

Unlike theirs it has no auxiliary loss. Its features start at states drawn from the text instead,
which keeps most of them alive over so short a training.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.result import Training
from evalsure.interpret.sae.autoencoder import Hook, Sae, SeenText, weights_of
from evalsure.interpret.sae.effects import Site, explained, quality_of, quality_warnings
from evalsure.interpret.sae.files import save_topk
from evalsure.models.local.jobs import Tokens

# Passes a sequence through, showing progress under a label.
Track = Callable[[Sequence[Any], str], Iterable[Any]]

_BATCH, _RATE = 256, 1e-3
_FEWEST_TOKENS = 500
_HELD_OUT, _MOST_HELD_OUT = 10, 200  # one passage in ten
_MOST_BYTES = 8 * 2**30
_CONFIDENCE = 0.95


@dataclass(frozen=True, kw_only=True)
class Recipe:
    layer: int
    features: int
    k: int
    epochs: int
    seed: int


def train(
    hooked: HookedModel, passages: Sequence[Tokens], recipe: Recipe, folder: Path, track: Track
) -> Training:
    _check(hooked, passages, recipe)
    hook = Hook(recipe.layer, "resid_post")
    site = Site(hooked.architecture, hook, hook.part(hooked.architecture))
    # The end of the text is held out, as passages at random would have neighbours in training.
    cut = len(passages) - min(math.ceil(len(passages) / _HELD_OUT), _MOST_HELD_OUT)
    states = torch.cat([site.states(each) for each in track(passages[:cut], "Reading")])
    weights, dead = fit(states, recipe, track)
    sae = Sae(
        source=str(folder),
        hook=hook,
        k=recipe.k,
        model=hooked.name,
        model_weights=weights_of(hooked),
        seen=SeenText.of(passages[:cut], passages[cut:]),
        **weights,  # type: ignore[arg-type]
    )
    save_topk(sae, folder, context=max(map(len, passages)))
    held_out = passages[cut:]
    quality = quality_of(site, sae, held_out, [*map(site.states, held_out)], _CONFIDENCE)
    demonstration = (
        f"This autoencoder is of demonstration quality: it saw {len(states):,} tokens, where "
        "published ones see hundreds of millions. Its features hold for text like this at best."
    )
    return Training(
        model=hooked.name,
        autoencoder=sae.described(),
        confidence=_CONFIDENCE,
        tokens=len(states),
        epochs=recipe.epochs,
        seed=recipe.seed,
        dead_features=dead,
        quality=quality,
        warnings=(
            Notice(code="sae_demonstration", message=demonstration),
            *quality_warnings(quality),
        ),
        text=f"{explained(quality, str(hook), 'held-out token')}; {dead:,} of its {sae.size:,} "
        "features are dead.",
    )


@torch.enable_grad()
def fit(states: Tensor, recipe: Recipe, track: Track) -> tuple[dict[str, Tensor], int]:
    """The weights by their names in `Sae`, and the number of dead features. Alters `states`."""
    generator = torch.Generator().manual_seed(recipe.seed)
    centre = states.mean(0)
    scale = float(states.sub_(centre).std()) or 1.0
    states /= scale
    encoder, bias, decoder, offset = weights = _start(states, recipe, generator)
    optimiser = torch.optim.Adam(weights, lr=_RATE, fused=states.device.type != "mps" or None)
    epochs = [torch.randperm(len(states), generator=generator) for _ in range(recipe.epochs)]
    steps = [
        (epoch, rows) for epoch, order in enumerate(epochs) for rows in torch.split(order, _BATCH)
    ]
    alive = torch.zeros_like(bias, dtype=torch.bool)
    for step, (epoch, rows) in enumerate(track(steps, "Training")):
        batch = states[rows]
        kept = ((batch - offset.detach()) @ encoder + bias).topk(recipe.k, sorted=False)
        sizes = kept.values.relu()
        rebuilt = embedding_bag(kept.indices, decoder, per_sample_weights=sizes, mode="sum")
        optimiser.zero_grad()
        (rebuilt + offset - batch).square().mean().backward()  # type: ignore[no-untyped-call]
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / len(steps)))
        optimiser.step()
        with torch.no_grad():
            decoder /= decoder.norm(dim=1, keepdim=True)
        if epoch == recipe.epochs - 1:
            alive[kept.indices[sizes > 0]] = True
    # Back to the model's own scale, so that no normalisation is needed on loading.
    return {
        "encoder": encoder.detach(),
        "encoder_bias": bias.detach() * scale,
        "decoder": decoder.detach(),
        "decoder_bias": offset.detach() * scale + centre,
    }, int((~alive).sum())


def _start(states: Tensor, recipe: Recipe, generator: torch.Generator) -> list[Tensor]:
    drawn = states[torch.randint(len(states), (recipe.features,), generator=generator)]
    noise = torch.randn(drawn.shape, generator=generator).to(drawn)
    decoder = normalize(normalize(drawn, dim=1) + normalize(noise, dim=1), dim=1)
    # The k nearest directions overlap, so their sum overshoots; the encoder starts scaled to fit.
    sample = states[torch.randint(len(states), (_BATCH,), generator=generator)]
    kept = (sample @ decoder.T).topk(recipe.k)
    rebuilt = embedding_bag(
        kept.indices, decoder, per_sample_weights=kept.values.relu(), mode="sum"
    )
    encoder = decoder.T.contiguous() * (rebuilt * sample).sum() / (rebuilt.square().sum() + 1e-30)
    biases = states.new_zeros(recipe.features), states.new_zeros(states.shape[1])
    return [each.requires_grad_() for each in (encoder, biases[0], decoder, biases[1])]


def _check(hooked: HookedModel, passages: Sequence[Tokens], recipe: Recipe) -> None:
    layers, tokens = len(hooked.architecture.blocks), sum(len(each) - 1 for each in passages)
    if recipe.layer >= layers:
        raise InputError(f"{hooked.name} has no layer {recipe.layer}. Use 0 to {layers - 1}.")
    if recipe.k > recipe.features:
        raise InputError(f"--k is {recipe.k}, above the {recipe.features} features. Lower it.")
    if tokens < _FEWEST_TOKENS:
        raise InputError(
            f"There are {tokens} tokens of distinct text, too few to train on. Give at least "
            f"{_FEWEST_TOKENS}, and better 20,000 or more."
        )
    # The states are held twice while they are joined; two matrices each have three companions.
    width = hooked.architecture.module.config.get_text_config().hidden_size
    if (needed := 4 * width * (2 * tokens + 8 * recipe.features)) > _MOST_BYTES:
        raise InputError(
            f"Training would need {needed / 2**30:.1f} GiB, over the limit of "
            f"{_MOST_BYTES // 2**30}. Lower --tokens or --features, or train with SAELens."
        )
