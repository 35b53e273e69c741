"""A sparse autoencoder's quality and features, as blocks."""

import json
import math
from collections.abc import Iterable, Iterator

from evalsure.core.wording import counted, exact_percent, p_figure, percent, rounded
from evalsure.interpret.result import (
    Autoencoder,
    Effect,
    Feature,
    Features,
    Mean,
    Quality,
    Separation,
    Training,
)
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph, Table

_KINDS = {"standard": "standard", "topk": "TopK", "jumprelu": "JumpReLU"}


def feature_blocks(found: Features) -> Iterator[Block]:
    yield Heading(f"Features of {found.model}", 2)
    yield Facts([_described(found.autoencoder), *_quality(found.quality, found.confidence)])
    if found.separation and found.features:
        yield from _contrasts(found.features, found.separation)
    for feature in found.features:
        yield Heading(f"Feature {feature.index}", 2)
        yield Facts([*_profile(feature)])
    yield from _effects(found)
    yield from (Paragraph(warning.message, "warning") for warning in found.warnings)
    yield Paragraph(found.text)


def training_blocks(training: Training) -> Iterator[Block]:
    yield Heading(f"A sparse autoencoder for {training.model}")
    trained = f"{training.tokens:,} tokens, {counted(training.epochs, 'epoch')}"
    yield Facts(
        [
            _described(training.autoencoder),
            ("Trained on", f"{trained}, seed {training.seed}"),
            ("Dead features", f"{training.dead_features:,}"),
            *_quality(training.quality, training.confidence, "Held out"),
        ]
    )
    yield from (Paragraph(warning.message, "warning") for warning in training.warnings)
    yield Paragraph(training.text)


def _described(sae: Autoencoder) -> tuple[str, str]:
    kind = _KINDS[sae.architecture] + (f" (k = {sae.k})" if sae.k else "")
    place = sae.hook + (", centred" if sae.centred else "")
    return "Autoencoder", f"{sae.source}: {kind}, {sae.features:,} features, at {place}"


def _quality(quality: Quality, confidence: float, label: str = "Read") -> Iterator[tuple[str, str]]:
    if not quality.passages:
        yield "Quality", "not measured: it was trained on all of this text"
        return
    yield label, f"{counted(quality.tokens, 'token')} in {counted(quality.passages, 'passage')}"
    yield "Variance explained", _share(quality.variance_explained)
    yield "Active features", f"{quality.active_features:.1f} a token"
    if increase := quality.loss_increase:
        yield (
            "Loss (nats)",
            f"{quality.loss:.3f} unchanged, {quality.loss_spliced:.3f} with the reconstruction, "
            f"{quality.loss_at_mean:.3f} with the mean state",
        )
        note = (
            "" if increase.low is None else f", an approximate {exact_percent(confidence)} interval"
        )
        yield "Loss added", _mean(increase) + note
        yield "Loss recovered", _share(quality.loss_recovered)


def _contrasts(features: Iterable[Feature], separation: Separation) -> Iterator[Block]:
    rows = [
        [
            str(feature.index),
            f"{contrast.fires_on_flagged}/{separation.flagged}",
            f"{contrast.fires_on_controls}/{separation.controls}",
            f"{contrast.auroc:.2f}",
            p_figure(contrast.p_value),
            "yes" if contrast.separates else "not significantly",
        ]
        for feature in features
        if (contrast := feature.contrast)
    ]
    columns = ["Feature", "Fires on flagged", "On controls", "AUROC", "Corrected p", "Separates"]
    yield Table(columns, rows)
    yield Paragraph(
        f"Method: max-statistic test of {counted(separation.searched, 'feature')} over "
        f"{'all ' if separation.exact else ''}{separation.permutations:,} permutations, if prompts "
        "are independent. A feature picked for its AUROC will score lower on new prompts.",
        "note",
    )


def _profile(feature: Feature) -> Iterator[tuple[str, str]]:
    where = f"{percent(feature.frequency)} of tokens: {_quoted(feature.fires_on)}"
    yield "Fires on", where if feature.frequency else "no token here"
    yield "Promotes", _quoted(feature.promotes)
    for example in feature.examples:
        text = f"{example.before}[[{example.token}]]{example.after}"
        yield f"At {example.activation:.3g}", _quoted([text])


def _effects(found: Features) -> Iterator[Block]:
    rows = [
        [str(feature.index), name, *_effect(effect)]
        for feature in found.features
        for name, effect in (("ablated", feature.ablation), ("added", feature.steering))
        if effect
    ]
    if not rows:
        return
    what = f"the log-probability of {_quoted([found.target])}" if found.target else "the next token"
    yield Heading(f"Effects on {what}{'' if found.target else ', as KL divergence'} (nats)", 2)
    columns = ["Feature", "Is", "On", "Prompts", "Effect", "Random features", "Difference"]
    yield Table(columns, rows, text_columns=3)
    yield Paragraph(
        "Method: Student's intervals over prompts (approximate), widened so that those of all the "
        f"differences hold together at {exact_percent(found.confidence)}.",
        "note",
    )


def _effect(effect: Effect) -> list[str]:
    means = effect.change, effect.random, effect.excess
    return [effect.on, str(effect.prompts), *map(_mean, means)]


def _mean(mean: Mean) -> str:
    if mean.low is None or mean.high is None:
        return f"{mean.value:.3f} (too few for an interval)"
    low, high = rounded(mean.low, 3, math.floor), rounded(mean.high, 3, math.ceil)
    return f"{mean.value:.3f} ({low} to {high})"


def _share(value: float | None) -> str:
    return "undefined" if value is None else percent(value)


def _quoted(texts: Iterable[str]) -> str:
    """Spaces and line breaks are part of a token."""
    return " ".join(json.dumps(text, ensure_ascii=False) for text in texts)
