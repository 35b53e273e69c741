"""`consistency` and `boundary`: does a model keep a fact when its prompt is reworded or damaged?"""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from random import Random
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from evalsure.benchmarks.assembly import Fields
from evalsure.checks.knowledge.facts import (
    EMBEDDED,
    KNOWN,
    SLOT,
    Favourite,
    Phrasing,
    Probed,
    Relation,
    Style,
    filled,
    items_of,
    names_in,
    read_relations,
)
from evalsure.core.calls import Divergence, Likelihood, NextToken
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.record import digest
from evalsure.core.task import Measure, Play, Scorer, Task
from evalsure.core.trial import Output, Score
from evalsure.core.wording import counted
from evalsure.tasks.options import TaskOptions

LIFT_RANGE = (-5.0, 15.0)  # in nats
# Stands in for an infinite log-probability or divergence. Its exponential is still a float.
_MOST_NATS = 700.0

Floats = NDArray[np.float64]

_NO_ENTROPY = 1e-12  # zero, but for rounding

_SHUFFLES = 200  # tries at an order that is new


class Question(Fields):
    """An item's metadata."""

    subject: str
    templates: tuple[str, ...]
    candidates: tuple[str, ...]
    look_alikes: tuple[str, ...]
    controls: tuple[str, ...]  # unrelated names. An invented subject needs none


@dataclass(frozen=True)
class Recall:
    """A subject under some templates, the anchor first. Arrays are [templates, candidates]."""

    item: Item
    candidates: Sequence[str]
    prompts: Sequence[str]
    logprobs: Floats
    lifts: Floats  # log r: the log-probability, less that of the look-alikes' mean probability
    next_tokens: Sequence[NextToken]
    style: Style | None

    @property
    def best(self) -> list[int]:
        return [int(row.argmax()) for row in self.logprobs]

    @property
    def answer(self) -> int:
        """An invented subject has none, and the anchor's best candidate stands in."""
        return self.candidates.index(self.item.targets[0]) if self.item.targets else self.best[0]

    def phrasings(self, labels: Sequence[str]) -> tuple[Phrasing, ...]:
        rows = zip(labels, self.prompts, self.logprobs, self.best, self.next_tokens, strict=True)
        return tuple(
            Phrasing(
                label=label,
                prompt=prompt,
                divergence=min(next_token.divergence, _MOST_NATS),
                answer_probability=math.exp(logprobs[self.answer]),
                best=self.candidates[best],
                right=self.candidates[best] in self.item.targets,
                top_token=next_token.top_token,
                top_probability=next_token.top_probability,
            )
            for label, prompt, logprobs, best, next_token in rows
        )


async def recall(
    item: Item, intact: Sequence[str], damaged: Sequence[str], models: Models
) -> Recall:
    """The controls' requests are equal across a relation, so a local model computes them once."""
    question, model = Question.model_validate(item.metadata), models["target"]
    endings = tuple(f" {candidate}" for candidate in question.candidates)
    templates, names = (*intact, *damaged), (question.subject, *question.look_alikes)
    prompts = [filled(template, name) for name in names for template in templates]
    prompts += [filled(template, name) for name in question.controls for template in intact]
    own = prompts[: len(templates)]
    comparison = Divergence(prompt=own[0], variants=tuple(own[1:]), one_bos=True)
    requests = [Likelihood(prompt=each, continuations=endings, one_bos=True) for each in prompts]
    async with asyncio.TaskGroup() as calls:
        compared = calls.create_task(model(comparison))
        scored = [calls.create_task(model(request)) for request in requests]
    logprobs = np.maximum([call.result().logprobs for call in scored], -_MOST_NATS)
    alike, unrelated = np.split(logprobs, [len(names) * len(templates)])
    alike = alike.reshape(len(names), len(templates), len(endings))
    lifts = alike[0] - np.log(np.exp(alike[1:]).mean(0))
    style = _style(question, alike[:, : len(intact)], unrelated) if question.controls else None
    next_tokens = compared.result().next_tokens
    return Recall(item, question.candidates, own, alike[0], lifts, next_tokens, style)


def _style(question: Question, alike: Floats, unrelated: Floats) -> Style:
    """`alike` is [names, templates, candidates], the subject first."""
    answer = _normalised(alike[0]).mean(0).argmax()

    def favourite(names: tuple[str, ...], logprobs: Floats) -> Favourite:
        shares = _normalised(logprobs.reshape(-1, len(question.candidates))).mean(0)
        return Favourite(
            names=names, best=question.candidates[shares.argmax()], share=float(shares[answer])
        )

    return Style(
        own=favourite((question.subject,), alike[0]),
        look_alikes=favourite(question.look_alikes, alike[1:]),
        unrelated=favourite(question.controls, unrelated),
    )


def output_of(
    phrasings: tuple[Phrasing, ...],
    scores: dict[str, float | None],
    style: Style | None,
    skipped: dict[str, str] | None = None,
) -> Output:
    worst = min(phrasings[1:], key=lambda each: (each.right, each.answer_probability))
    probed = Probed(
        phrasings=phrasings,
        contrast=worst.prompt,
        scores=scores,
        skipped=skipped or {},
        style=style,
    )
    return Output(text=phrasings[0].best, state=probed.model_dump(mode="json"))


def scorer_of(name: str, span: tuple[float, float] = (0, 1)) -> Scorer:
    """Reads a score that the play worked out, and holds it within its range."""
    low, high = span

    async def score(item: Item, output: Output, models: Models) -> Score:
        probed = Probed.model_validate(output.state)
        raw = probed.scores[name]
        if raw is None:
            return Score(value=None, reason=f"{name} is undefined: the anchor has no entropy.")
        value = min(max(raw, low), high)
        reason = f"The raw value is {raw:.4g}." if value != raw else ""
        if name == "robustness" and not probed.is_known:
            reason = "Not known: the answer is too unlikely for this to mean anything."
        return Score(value=value, reason=reason)

    return Scorer(name=name, measure=Measure(name=name, low=low, high=high), score=score)


def task_of(
    name: str, options: TaskOptions, play: Play, scorers: Sequence[Scorer], *, paraphrases: bool
) -> Task:
    options.refuse("shots", "scorer", because=f"{name}: its prompts and scores are fixed")
    relations, warnings = read_relations(options.data or EMBEDDED)
    names, real = [relation.name for relation in relations], names_in(relations)
    for wanted in options.subset:
        if wanted not in names:
            raise InputError(f'{name}: no relation "{wanted}". {suggestion(wanted, names)}')
    relations = [each for each in relations if each.name in (options.subset or names)]
    fewest = 2 if paraphrases else 1
    usable = [each for each in relations if len(each.templates) >= fewest and each.answers[1:]]
    needs = f"{counted(fewest, 'template')} and 2 candidate answers"
    if relations and not usable:
        raise InputError(f"{name}: a relation needs {needs}, and none has them. Add some.")
    if left_out := [each for each in relations if each not in usable]:
        warnings["relations_left_out"] = f"Left out, with under {needs}: {_listed(left_out)}."
    if paraphrases and (few := [each for each in usable if len(each.templates) < 5]):
        warnings["few_templates"] = (
            f"With under 5 templates, an answer has fewer chances to flip: {_listed(few)}."
        )
    if nested := next((pair for each in usable for pair in _nested(each.answers)), None):
        warnings["nested_answers"] = (
            f'"{nested[1]}" starts with the answer "{nested[0]}", so it is never the likelier of '
            "the two, and may be marked wrong for that alone. Use answers that start differently."
        )
    return Task(
        name=name,
        version="2",
        items=items_of(usable, real, options.seed),
        play=play,
        scorers=scorers,
        needs=("divergence", "likelihood"),
        details={
            "data": options.data.resolve().name if options.data else "embedded",
            "subset": [*sorted(options.subset)],
        },
        _check=name,
        warnings=warnings,
    )


def _nested(answers: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs of which the second is the first and more words."""
    known = {*answers}
    for answer in answers:
        starts = (answer[:at] for at, letter in enumerate(answer) if letter in " ,-")
        yield from ((start, answer) for start in starts if start in known)


def _listed(relations: Sequence[Relation]) -> str:
    facts = counted(sum(len(each.facts) for each in relations), "fact")
    return f"{', '.join(each.name for each in relations)} ({facts})"


def consistency(options: TaskOptions) -> Task:
    rates = ("accuracy", "answer_probability", "agreement", "consistency")
    scorers = (scorer_of("consensus"), scorer_of("lift", LIFT_RANGE), *map(scorer_of, rates))
    return task_of("consistency", options, _play_consistency, scorers, paraphrases=True)


async def _play_consistency(item: Item, models: Models, rng: Random) -> Output:
    templates = Question.model_validate(item.metadata).templates
    found = await recall(item, templates, (), models)
    phrasings = found.phrasings(["anchor", *["paraphrase"] * (len(templates) - 1)])
    favourite = _normalised(found.logprobs).mean(0).argmax()
    divergence = fmean(each.divergence for each in phrasings[1:])
    entropy = found.next_tokens[0].entropy
    scores = {
        "consensus": float(_normalised(found.lifts).mean(0).max()),
        "lift": float(found.lifts[:, favourite].mean()),
        "accuracy": fmean(each.right for each in phrasings),
        "answer_probability": fmean(each.answer_probability for each in phrasings),
        # After ParaRel (Elazar et al., 2021).
        "agreement": fmean(one == other for one, other in combinations(found.best, 2)),
        # Aquin's. Dividing by the entropy rewards a model that has no idea.
        "consistency": 1 - divergence / entropy if entropy > _NO_ENTROPY else None,
    }
    return output_of(phrasings, scores, found.style)


def _normalised(logs: Floats) -> Floats:
    """From logarithms to shares of each row."""
    weights = np.exp(logs - logs.max(1, keepdims=True))
    shares: Floats = weights / weights.sum(1, keepdims=True)
    return shares


def boundary(options: TaskOptions) -> Task:
    rates = ("accuracy", "known", "robustness")
    scorers = (scorer_of("corrupted_lift", LIFT_RANGE), *map(scorer_of, rates))
    return task_of(
        "boundary", options, partial(_play_boundary, options.seed), scorers, paraphrases=False
    )


def corruptions(template: str, seed: int) -> tuple[dict[str, str], dict[str, str]]:
    """By name: the corrupted templates, and why any other was skipped.

    The subject counts as one word, so it stays whole and its look-alikes are corrupted alike.
    """
    words = template.split()
    size = max(3, math.ceil(len(words) / 2))
    head, tail = words[:-size], words[-size:]
    tried = {
        "shuffle tail": head + _shuffled(tail, Random(digest(template, seed))),
        "reverse tail": head + tail[::-1],
        "drop last word": words[:-1],
        "repeat last word": words + words[-1:],
    }
    kept, skipped = {}, {}
    for name, corrupted in tried.items():
        if corrupted == words:
            skipped[name] = "the tail has no other order"
        elif SLOT not in (text := " ".join(corrupted)):
            skipped[name] = "it deletes the subject"
        else:
            kept[name] = text
    return kept, skipped


def _shuffled(tail: Sequence[str], rng: Random) -> list[str]:
    """An order other than this one and its reverse, or this one if there is none."""
    orders = (rng.sample(tail, len(tail)) for _ in range(_SHUFFLES))
    return next((order for order in orders if [*tail] not in (order, order[::-1])), [*tail])


async def _play_boundary(seed: int, item: Item, models: Models, rng: Random) -> Output:
    anchor = Question.model_validate(item.metadata).templates[0]
    corrupted, skipped = corruptions(anchor, seed)
    found = await recall(item, [anchor], [*corrupted.values()], models)
    phrasings, best = found.phrasings(["anchor", *corrupted]), found.best[0]
    scores: dict[str, float | None] = {
        "corrupted_lift": float(found.lifts[1:, best].mean()),
        # Whether it knows the fact at all is asked of the intact prompt.
        "anchor_lift": float(found.lifts[0, best]),
        "accuracy": float(phrasings[0].right),
        "known": float(bool(item.targets) and phrasings[0].answer_probability >= KNOWN),
        "robustness": _robustness(found.logprobs[:, found.answer]),
        # It needs no answer, so it is the one that compares real subjects with invented ones.
        "candidate_robustness": _robustness(found.logprobs[:, best]),
    }
    return output_of(phrasings, scores, found.style, skipped)


def _robustness(logprobs: Floats) -> float:
    """Aquin's 1 − mean drop / clean probability. A rise is no drop, and offsets none."""
    return float(np.exp(np.minimum(logprobs[1:] - logprobs[0], 0)).mean())
