"""Rewriting a fact: where to try, and what an attempt must show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from evalsure.core.errors import InputError
from evalsure.core.wording import counted
from evalsure.interpret.editing.projection import find_projection
from evalsure.interpret.editing.records import Attempt, EditCheck, LayersFrom, Rewrite
from evalsure.interpret.editing.rome import contexts, subject_key, value_change
from evalsure.interpret.editing.scoring import (
    Answer,
    answers,
    predictions,
    tokenised,
    unrelated_check,
)
from evalsure.interpret.editing.weights import Corpus
from evalsure.interpret.hooked import Specimen
from evalsure.interpret.trace import causal_trace
from evalsure.models.local.patches import Update, trying

MIN_PROBABILITY = 0.5
MIN_PARAPHRASES = 0.5  # the share that must carry over
MIN_NEIGHBOURS = 0.8  # the share that must be kept
NEIGHBOUR_KEEPS = 0.5  # of its answer's probability
LAYERS_TRIED = 3
_GENTLER = 0.6
_TRACE_SAMPLES = 2
_LEAST_EFFECT = 0.1


@dataclass(frozen=True)
class Behaviour:
    prompt: Answer
    paraphrases: Sequence[Answer]
    neighbours: Sequence[tuple[Answer, Answer]]  # its own answer, and the edit's


def behaviour(specimen: Specimen, rewrite: Rewrite) -> Behaviour:
    asked = [(prompt, rewrite.answer) for prompt in (rewrite.prompt, *rewrite.paraphrases)]
    others = [
        (n.prompt, answer) for n in rewrite.neighbours for answer in (n.answer, rewrite.answer)
    ]
    found = answers(specimen, asked + others)
    rest = found[len(asked) :]
    return Behaviour(found[0], found[1 : len(asked)], [*zip(rest[::2], rest[1::2], strict=True)])


def starting_point(specimen: Specimen, rewrite: Rewrite) -> Behaviour:
    before = behaviour(specimen, rewrite)
    if before.prompt.probability > MIN_PROBABILITY:
        raise InputError(
            f'{specimen.name} already answers "{rewrite.answer}" (probability '
            f"{before.prompt.probability:.2f}), so an edit could not be seen to work. Give a "
            "prompt that it gets wrong."
        )
    return before


def choose_layers(specimen: Specimen, rewrite: Rewrite, seed: int) -> tuple[list[int], LayersFrom]:
    """By a quick trace of the present answer; failing that, about a quarter of the way up."""
    anatomy = specimen.anatomy
    prompt, old = tokenised(specimen, rewrite.prompt, rewrite.old_answer or rewrite.answer)
    if rewrite.old_answer is None:
        with torch.no_grad():
            old = (int(anatomy.logits(torch.tensor([prompt])).argmax()),)
    subject = specimen.span(prompt, rewrite.subject)
    trace = causal_trace(
        specimen, prompt, old, subject, kinds=("mlp",), samples=_TRACE_SAMPLES, seed=seed
    )
    # No attention follows the last MLP, to carry its output away from the subject.
    last = max(len(anatomy.blocks) - 1, 1)
    # So few samples cannot establish a site. They only say what to try, and the checks decide.
    if trace.best and trace.best.effect >= _LEAST_EFFECT and trace.best.layer < last:
        return [layer for layer in trace.layers if layer < last][:LAYERS_TRIED], "trace"
    usual = [len(anatomy.blocks) * twelfths // 12 for twelfths in (3, 5, 1)]
    return [*dict.fromkeys(usual)], "default"


def rewrite_attempts(
    specimen: Specimen, corpus: Corpus, rewrite: Rewrite, before: Behaviour, layers: Sequence[int]
) -> Iterator[tuple[Attempt, Update]]:
    """Up to the first that is accepted. The weights are the original ones between attempts."""
    anatomy = specimen.anatomy
    seen = contexts(specimen, corpus, rewrite)
    unrelated = predictions(anatomy, corpus.unrelated)
    for layer in layers:
        projection = find_projection(anatomy, layer)
        direction = corpus.direction(projection, subject_key(anatomy, projection, seen))
        delta = value_change(specimen, projection, seen, rewrite.subject)
        for strength in (1.0, _GENTLER):
            update = projection.update(strength * delta, direction)
            with trying(anatomy.module, update):
                checks = (
                    *fact_checks(before, behaviour(specimen, rewrite)),
                    unrelated_check(unrelated, predictions(anatomy, corpus.unrelated)),
                )
            attempt = Attempt(layer=layer, strength=strength, checks=checks)
            yield attempt, update
            if attempt.accepted:
                return
            if not attempt.passed("efficacy", "generalisation"):
                break  # less of it will not help


def fact_checks(before: Behaviour, after: Behaviour) -> tuple[EditCheck, ...]:
    chance = after.prompt.probability
    efficacy = EditCheck(
        name="efficacy",
        passed=chance > MIN_PROBABILITY,
        value=chance,
        threshold=MIN_PROBABILITY,
        checked=1,
        text=f"the answer's probability went from {before.prompt.probability:.2g} to {chance:.3g}",
    )
    carried = [
        new.is_top and new.probability > old.probability
        for old, new in zip(before.paraphrases, after.paraphrases, strict=True)
    ]
    kept = [_is_kept(*pair) for pair in zip(before.neighbours, after.neighbours, strict=True)]
    already = sum(old.is_top for old in before.paraphrases)
    gave = f"{counted(len(carried), 'unseen paraphrase')} carried over ({already} gave it before)"
    return (
        efficacy,
        _share("generalisation", carried, MIN_PARAPHRASES, gave),
        _share("neighbours", kept, MIN_NEIGHBOURS, f"{counted(len(kept), 'neighbour')} kept"),
    )


def _is_kept(before: tuple[Answer, Answer], after: tuple[Answer, Answer]) -> bool:
    (own, edits), (own_now, edits_now) = ([a.probability for a in pair] for pair in (before, after))
    overtaken = own > edits and own_now <= edits_now
    return own_now >= NEIGHBOUR_KEEPS * own and not overtaken


def _share(
    name: Literal["generalisation", "neighbours"], good: Sequence[bool], floor: float, what: str
) -> EditCheck:
    share = sum(good) / len(good)
    return EditCheck(
        name=name,
        passed=share >= floor,
        value=share,
        threshold=floor,
        checked=len(good),
        text=f"{sum(good)} of {what}",
    )
