"""Finds the features worth a look, in text or between two sets of prompts, and measures them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, p_text
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.result import (
    Contrast,
    Effect,
    Example,
    Feature,
    Features,
    Separation,
    Side,
)
from evalsure.interpret.sae.autoencoder import Sae
from evalsure.interpret.sae.effects import Bench, Site, explained, quality_of, quality_warnings
from evalsure.models.local.jobs import Tokens

_STEERED_TOKENS = 16  # of a passage of text, which has no natural end to measure at
_TEXT_UNKNOWN = Notice(
    code="sae_training_text_unknown",
    message="This autoencoder's files do not record its training text, so none could be left out "
    "of its quality. Give other text, or train it again.",
)

_UNEQUAL_LENGTH = 1.5
_PLACES = {"flagged": "flagged prompt", "controls": "control", "text": "passage"}

_EXAMPLES, _TOKENS = 3, 6
_BEFORE, _AFTER = 8, 3


# Each feature gets a standardised rank sum, and is judged against the largest of them all when the
# prompts' labels are shuffled: single-step max-T (Westfall and Young, 1993).
_PERMUTATIONS = 2000
_CHUNK = 2048  # features at a time
_TIE = 1e-9


@dataclass(frozen=True)
class Search:
    features: Sequence[int] = ()  # to measure, in place of the strongest
    top: int = 3
    confidence: float = 0.95
    seed: int = 0


def contrast_features(
    hooked: HookedModel,
    sae: Sae,
    flagged: Sequence[Tokens],
    controls: Sequence[Tokens],
    *,
    target: Tokens | None = None,
    text: Sequence[Tokens] = (),
    search: Search | None = None,
) -> Features:
    """The features that separate the two sets. `text` only adds to their examples."""
    search = search or Search()
    kept = _distinct(flagged, controls), _distinct(controls, flagged)
    if not all(kept):
        raise InputError("Give flagged prompts and controls that differ from each other.")
    study = _Study(hooked, sae, {"flagged": kept[0], "controls": kept[1], "text": text}, target)
    peaks = torch.stack(
        [study.sae.encode(s).amax(0).cpu() for s in study.of("flagged", "controls")]
    )
    ranking = rank_features(peaks, len(kept[0]), search.seed)
    alpha = round(1 - search.confidence, 12)
    # Many features can separate perfectly; among equals, the widest gap in activation leads.
    gaps = peaks[: len(kept[0])].mean(0) - peaks[len(kept[0]) :].mean(0)
    order = gaps.abs().argsort(descending=True, stable=True)
    order = order[ranking.strength[order].argsort(descending=True, stable=True)]
    separating = order[ranking.p_values[order] <= alpha].tolist()
    separation = Separation(
        flagged=len(kept[0]),
        controls=len(kept[1]),
        searched=ranking.searched,
        separating=separating,
        p_value=float(ranking.p_values.min()),
        permutations=ranking.permutations,
        exact=ranking.exact,
    )
    contrasts: dict[int, Contrast | None] = {
        index: _contrast(ranking, peaks, index, len(kept[0]), alpha)
        for index in study.checked(search.features) or separating[: search.top]
    }
    warnings = search_warnings(
        dropped=len(flagged) + len(controls) - len(peaks),
        lengths=(fmean(map(len, kept[0])) - 1, fmean(map(len, kept[1])) - 1),
        undecidable=ranking.smallest_p > alpha,
    )
    return study.report(contrasts, search, separation, warnings)


def text_features(
    hooked: HookedModel,
    sae: Sae,
    text: Sequence[Tokens],
    *,
    held_out: Sequence[Tokens] = (),
    target: Tokens | None = None,
    search: Search | None = None,
) -> Features:
    """The features with the most activation on the text. Quality is on `held_out`, if given."""
    search = search or Search()
    study = _Study(hooked, sae, {"text": _distinct(text, ())}, target)
    totals = torch.zeros_like(study.sae.encoder_bias)
    for states in study.of("text"):
        totals += study.sae.encode(states).sum(0)
    strongest = totals.topk(min(search.top, int(totals.count_nonzero()))).indices.tolist()
    chosen = dict.fromkeys(study.checked(search.features) or strongest)
    return study.report(chosen, search, None, [], held_out)


def _distinct(prompts: Sequence[Tokens], others: Sequence[Tokens]) -> list[Tokens]:
    """Repeats of a prompt are one piece of evidence, and a prompt on both sides is none."""
    shared = set(map(tuple, others))
    return [each for each in dict.fromkeys(map(tuple, prompts)) if each not in shared and each[1:]]


@dataclass(frozen=True)
class Ranking:
    """The tensors have one entry for each feature."""

    strength: Tensor
    auroc: Tensor
    p_values: Tensor
    searched: int
    permutations: int
    exact: bool
    smallest_p: float  # that a perfect separation could get, were it the only feature


def _contrast(ranking: Ranking, peaks: Tensor, index: int, flagged: int, alpha: float) -> Contrast:
    return Contrast(
        fires_on_flagged=int(peaks[:flagged, index].count_nonzero()),
        fires_on_controls=int(peaks[flagged:, index].count_nonzero()),
        auroc=float(ranking.auroc[index]),
        p_value=float(ranking.p_values[index]),
        separates=bool(ranking.p_values[index] <= alpha),
    )


class _Study:
    """A model's states on some passages, by side."""

    def __init__(
        self,
        hooked: HookedModel,
        sae: Sae,
        sides: dict[Side, Sequence[Tokens]],
        target: Tokens | None,
    ) -> None:
        self.hooked, self.target = hooked, target
        self.sae, self.doubts = sae.fitted(hooked)
        self.site = Site(hooked.architecture, sae.hook, sae.part(hooked.architecture))
        self.sides = [side for side, passages in sides.items() for _ in passages]
        self.passages = [passage for passages in sides.values() for passage in passages]
        if not self.passages:
            raise InputError("There is no text to read. Give some.")
        for passage in self.passages:
            hooked.ids(passage, target or ())  # refuses what the model cannot read
        self.states = [self.site.states(passage) for passage in self.passages]

    def of(self, *sides: Side) -> list[Tensor]:
        return [own for own, side in zip(self.states, self.sides, strict=True) if side in sides]

    def checked(self, features: Sequence[int]) -> list[int]:
        for feature in features:
            self.sae.direction(feature)
        return [*dict.fromkeys(features)]

    def report(
        self,
        contrasts: dict[int, Contrast | None],
        search: Search,
        separation: Separation | None,
        warnings: list[Notice],
        held_out: Sequence[Tokens] = (),
    ) -> Features:
        # The prompts come first. Where there are any, it is their reconstruction that matters.
        judged = slice(separation.flagged + separation.controls if separation else None)
        passages, states = self.passages[judged], self.states[judged]
        if held_out and held_out != passages:
            passages, states = [*held_out], [*map(self.site.states, held_out)]
        quality = quality_of(self.site, self.sae, passages, states, search.confidence)
        if self.sae.model_weights and not self.sae.seen:
            warnings = [*warnings, _TEXT_UNKNOWN]
        # Bonferroni: each feature has two effects that may be said to differ from random ones.
        each = 1 - (1 - search.confidence) / max(1, 2 * len(contrasts))
        bench = Bench(self.site, self.sae, self.target, each, search.seed)
        target = self.target and self.hooked.tokenizer.decode(self.target, continuing=True)
        found = Features(
            model=self.hooked.name,
            autoencoder=self.sae.described(),
            confidence=search.confidence,
            quality=quality,
            separation=separation,
            target=target or None,
            features=tuple(self._feature(bench, *pair) for pair in contrasts.items()),
            warnings=(*self.doubts, *quality_warnings(quality), *warnings),
            text="",
        )
        return found.model_copy(update={"text": conclusion(found)})

    def _feature(self, bench: Bench, index: int, contrast: Contrast | None) -> Feature:
        """It is removed on the side where it is stronger, and added on the other."""
        firing = [self.sae.encode(states)[:, index].cpu().clone() for states in self.states]
        strong: Side = "text"
        weak: Side = "text"
        if contrast:
            strong, weak = (
                ("flagged", "controls") if contrast.auroc >= 0.5 else ("controls", "flagged")
            )
        rows = [*zip(self.sides, self.passages, firing, strict=True)]
        fired = [(passage, own) for side, passage, own in rows if side == strong and own.any()]
        ablated = [
            passage if contrast else passage[: int(own.argmax()) + 2] for passage, own in fired
        ]
        end = None if contrast else _STEERED_TOKENS
        steered = [passage[:end] for side, passage, _ in rows if side == weak]
        usual = fmean(float(own.max()) for _, own in fired) if fired else 0
        return Feature(
            index=index,
            contrast=contrast,
            ablation=bench.effect(index, strong, _distinct(ablated, ())),
            steering=bench.effect(index, weak, _distinct(steered, ()), usual) if usual else None,
            **profile(self.hooked, self.sae.direction(index), self.passages, firing),
        )


def conclusion(found: Features) -> str:
    quality, separation = found.quality, found.separation
    sentences = [f"{explained(quality, found.autoencoder.hook, 'token')}."]
    if any(warning.code == "sae_training_text_unknown" for warning in found.warnings):
        sentences.append("That is too good if it was trained on this text.")
    if separation:
        undecidable = any(warning.code == "too_few_prompts" for warning in found.warnings)
        sentences.append(_search(separation, undecidable))
    if found.features:
        sentences.append(_effects(found.features[0], found.target))
    return " ".join(sentences)


def search_warnings(
    *, dropped: int, lengths: tuple[float, float], undecidable: bool
) -> list[Notice]:
    messages = {}
    if dropped:
        messages["prompts_dropped"] = (
            f"Left out as empty, repeated or on both sides: {counted(dropped, 'prompt')}."
        )
    if max(lengths) > _UNEQUAL_LENGTH * min(lengths):
        messages["lengths_differ"] = (
            f"Flagged prompts average {lengths[0]:.1f} tokens and controls {lengths[1]:.1f}, so a "
            "feature may separate them by length alone. Use controls of similar length."
        )
    if undecidable:
        messages["too_few_prompts"] = (
            "With so few prompts no feature could pass the test at this confidence level, however "
            "well it separated them. Give 20 or more on each side."
        )
    return [Notice(code=code, message=message) for code, message in messages.items()]


def _search(separation: Separation, undecidable: bool) -> str:
    sets = f"{counted(separation.flagged, 'flagged prompt')} from "
    sets += counted(separation.controls, "control")
    if undecidable:
        return f"There are too few prompts to tell whether any feature separates {sets}."
    test = f"{p_text(separation.p_value)}, corrected for searching {separation.searched:,}"
    if not (number := len(separation.separating)):
        return f"No feature separates {sets} by more than chance would (best {test})."
    verb = "separates" if number == 1 else "separate"
    return (
        f"{counted(number, 'feature')} {verb} {sets}; the strongest is "
        f"{separation.separating[0]} ({test})."
    )


def _effects(feature: Feature, target: str | None) -> str:
    if not (feature.ablation and feature.steering):
        cause = "fires nowhere here" if not feature.frequency else "has too little to compare with"
        return f"Feature {feature.index} {cause}, so its effects were not all measured."
    what = f'the log-probability of "{target}" by' if target else "the next token by a KL of"
    sign = "+" if target else ""
    ablation, steering = feature.ablation, feature.steering
    return (
        f"Ablating feature {feature.index} on {_where(ablation)} moves {what} "
        f"{ablation.change.value:{sign}.3f} nats, {_against(ablation, sign)}; adding it to "
        f"{_where(steering)}, {steering.change.value:{sign}.3f}, {_against(steering, sign)}."
    )


def _where(effect: Effect) -> str:
    return counted(effect.prompts, _PLACES[effect.on])


def _against(effect: Effect, sign: str) -> str:
    low, high = effect.excess.low, effect.excess.high
    random = f"random features ({effect.random.value:{sign}.3f})"
    if low is None or high is None:
        return f"too few to compare with {random}"
    return f"{'not told apart' if low <= 0 <= high else 'which differs'} from {random}"


def profile(
    hooked: HookedModel, direction: Tensor, passages: Sequence[Tokens], firing: Sequence[Tensor]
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
        "examples": [_example(hooked, *pair) for pair in strongest[:_EXAMPLES] if pair[1].any()],
        "fires_on": hooked.spelt(tuple(tokens)),
        "promotes": hooked.spelt(_promoted(hooked, direction)),
    }


def _example(hooked: HookedModel, passage: Tokens, activations: Tensor) -> Example:
    at = int(activations.argmax()) + 1
    pieces = passage[max(1, at - _BEFORE) : at], passage[at : at + 1], passage[at + 1 :][:_AFTER]
    before, token, after = (hooked.tokenizer.decode(each, continuing=True) for each in pieces)
    return Example(activation=float(activations.max()), before=before, token=token, after=after)


@torch.no_grad()
def _promoted(hooked: HookedModel, direction: Tensor) -> Tokens:
    # Taking away the opposite direction's logits cancels the final norm's bias, which would put
    # the same common tokens first for every feature.
    unit = torch.nn.functional.normalize(direction, dim=0) * len(direction) ** 0.5
    up, down = hooked.architecture.unembed(
        torch.stack([unit, -unit]).to(hooked.architecture.module.dtype)
    )
    return tuple((up - down).topk(_TOKENS).indices.tolist())


def rank_features(peaks: Tensor, flagged: int, seed: int) -> Ranking:
    """`peaks` is [prompts, features], with the flagged prompts first."""
    prompts, size = peaks.shape
    splits, exact = _splits(prompts, flagged, seed)
    varying = (peaks != peaks[0]).any(0).nonzero()[:, 0]
    strength, auroc = torch.zeros(size).double(), torch.full((size,), 0.5).double()
    largest = torch.zeros(len(splits)).double()
    for start in range(0, len(varying), _CHUNK):
        chunk = varying[start : start + _CHUNK]
        ranks = _centred_ranks(peaks[:, chunk].T.contiguous())
        sums = splits @ ranks.T
        scores = sums.abs() / ranks.norm(dim=1)
        largest = largest.maximum(scores.amax(1))
        strength[chunk] = scores[0]
        auroc[chunk] = 0.5 + sums[0] / (flagged * (prompts - flagged))
    below = torch.searchsorted(largest.sort().values, strength - _TIE)
    # Sides of one size can be swapped, so the mirror of a split ties with it.
    ties = 2 if exact and 2 * flagged == prompts else 1
    return Ranking(
        strength=strength,
        auroc=auroc,
        p_values=(len(splits) - below).double() / len(splits),
        searched=len(varying),
        permutations=len(splits),
        exact=exact,
        smallest_p=ties / len(splits),
    )


def _splits(prompts: int, flagged: int, seed: int) -> tuple[Tensor, bool]:
    """Rows of 1 for flagged and 0 for control. The true split is the first, and counts."""
    exact = math.comb(prompts, flagged) <= _PERMUTATIONS
    if exact:
        chosen = torch.tensor([*combinations(range(prompts), flagged)])
    else:
        draws = torch.rand(_PERMUTATIONS, prompts, generator=torch.Generator().manual_seed(seed))
        chosen = draws.argsort()[:, :flagged]
        chosen[0] = torch.arange(flagged)
    return torch.zeros(len(chosen), prompts).double().scatter(1, chosen, 1.0), exact


def _centred_ranks(values: Tensor) -> Tensor:
    """Along each row, with ties at their middle rank."""
    ordered = values.sort().values
    ends = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    return (ends - values.shape[1]).double() / 2
