"""Finds the features worth a look, in text or between two sets of prompts, and measures them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.interpret.features import Contrast, Feature, Features, Separation, Side
from evalsure.interpret.hooked import Specimen
from evalsure.interpret.sae.attribution_effects import Bench
from evalsure.interpret.sae.autoencoder import Sae
from evalsure.interpret.sae.conclusions import conclusion, search_warnings
from evalsure.interpret.sae.effects import quality_of, quality_warnings
from evalsure.interpret.sae.passes import Site
from evalsure.interpret.sae.profiles import profile
from evalsure.interpret.sae.separation import Ranking, rank_features
from evalsure.models.local.jobs import Tokens

_STEERED_TOKENS = 16  # of a passage of text, which has no natural end to measure at
_TEXT_UNKNOWN = Notice(
    code="sae_training_text_unknown",
    message="This autoencoder's files do not record its training text, so none could be left out "
    "of its quality. Give other text, or train it again.",
)


@dataclass(frozen=True)
class Search:
    features: Sequence[int] = ()  # to measure, in place of the strongest
    top: int = 3
    confidence: float = 0.95
    seed: int = 0


def contrast_features(
    specimen: Specimen,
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
    study = _Study(specimen, sae, {"flagged": kept[0], "controls": kept[1], "text": text}, target)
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
    specimen: Specimen,
    sae: Sae,
    text: Sequence[Tokens],
    *,
    held_out: Sequence[Tokens] = (),
    target: Tokens | None = None,
    search: Search | None = None,
) -> Features:
    """The features with the most activation on the text. Quality is on `held_out`, if given."""
    search = search or Search()
    study = _Study(specimen, sae, {"text": _distinct(text, ())}, target)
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
        specimen: Specimen,
        sae: Sae,
        sides: dict[Side, Sequence[Tokens]],
        target: Tokens | None,
    ) -> None:
        self.specimen, self.target = specimen, target
        self.sae, self.doubts = sae.fitted(specimen)
        self.site = Site(specimen.anatomy, sae.hook, sae.part(specimen.anatomy))
        self.sides = [side for side, passages in sides.items() for _ in passages]
        self.passages = [passage for passages in sides.values() for passage in passages]
        if not self.passages:
            raise InputError("There is no text to read. Give some.")
        for passage in self.passages:
            specimen.ids(passage, target or ())  # refuses what the model cannot read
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
        target = self.target and self.specimen.tokenizer.decode(self.target, continuing=True)
        found = Features(
            model=self.specimen.name,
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
            **profile(self.specimen, self.sae.direction(index), self.passages, firing),
        )
