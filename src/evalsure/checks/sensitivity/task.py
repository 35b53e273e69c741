"""Does a task's score depend on how its prompts are put?

A trial stores the task's own item, marked with a variant. The item and its requests are changed
only as it is played, so all variants of an item are one item to the statistics.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from random import Random

from pydantic import JsonValue

from evalsure.checks import harness
from evalsure.checks.sensitivity.variants import (
    LISTINGS,
    ORDERS,
    ORIGINAL,
    PERTURBATIONS,
    REPEAT,
    RESPACINGS,
    SKIPPED,
    UNCHANGED,
    VARIANTS,
    Unfit,
    compared_as,
    marked,
    perturbed,
    reordered,
    respaced,
    unmarked,
    words_of,
)
from evalsure.checks.subject import require_item_scores, subject_of
from evalsure.core.calls import Reply, Request, as_text
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item
from evalsure.core.model import Caller, Models
from evalsure.core.task import Scorer, ScorerLike, Task, Variation, scorer_name
from evalsure.core.trial import Output, Score
from evalsure.scorers.resolve import resolve_scorers
from evalsure.tasks.options import CheckOptions
from evalsure.tasks.prompting import CHOICE_SCORERS, Asks, Varied

# A task with so few answers is a classification, and its prompts may spell them all out.
_MOST_CLASSES, _ITEMS_SEARCHED = 50, 1000
_PASS_AT = ("lm-eval:pass@", "lm-eval:pass_at")  # lm-eval's measures of code


class SensitivityOptions(CheckOptions):
    variant: tuple[str, ...] = ()


def build(options: SensitivityOptions) -> Task:
    for name in options.variant:
        if name not in VARIANTS:
            known = suggestion(name, VARIANTS, most=len(VARIANTS))
            raise InputError(f'--variant: no variant "{name}". {known}')
    names = [name for name in VARIANTS if name in (options.variant or VARIANTS)]
    if not (names := [name for name in names if name != ORIGINAL]):
        raise InputError(f"--variant {ORIGINAL} always runs. Name a variant to compare with it.")
    subject = subject_of(options)
    if subject._check:
        raise InputError(
            f"--of {subject.name}: this probe has an analysis of its own, which variants would "
            "lose. Name a benchmark or a table of questions, such as mmlu."
        )
    if isinstance(primary := subject.scorers[0], Scorer):
        require_item_scores(subject, primary.measure, "variants are compared item by item")
    return _check_of(subject, names)


def _check_of(task: Task, names: Sequence[str]) -> Task:
    varying = _Varying(task, names)
    return replace(
        task,
        name=f"sensitivity of {task.name}",
        play=varying.play,
        scorers=varying.scorers(),
        details={**task.details, "of": task.name, "variants": [*names]},
        _variation=Variation(task.name, varying.variants),
        _check="sensitivity",
        fallback=task.fallback and _check_of(task.fallback, names),
    )


@dataclass(frozen=True)
class _Varying:
    task: Task
    names: Sequence[str]

    def variants(self, item: Item) -> Iterator[Item]:
        """The original, which records what was left out and why, the others, and a repeat."""
        tried = self.names if item.arm == "test" else ()
        reasons = {name: self._why_not(item, name) for name in tried}
        skipped: JsonValue = {name: reason for name, reason in reasons.items() if reason}
        noted = {**item.metadata, SKIPPED: skipped} if skipped else item.metadata
        yield marked(item.model_copy(update={"metadata": noted}), ORIGINAL)
        yield from (marked(item, name) for name, reason in reasons.items() if not reason)
        if not all(reasons.values()):
            yield marked(item, REPEAT)

    async def play(self, stored: Item, models: Models, rng: Random) -> Output | Reply | str:
        item, name = unmarked(stored)
        assert self.task.play is not None
        if name == ORIGINAL:
            return await self.task.play(item, models, rng)
        if name == REPEAT:
            return await self.task.play(item, _VariedModels(models, name), rng)
        if name in RESPACINGS:
            models = _VariedModels(models, name)
        shown = self._shown(item, name)
        if name in PERTURBATIONS and harness.is_harness(self.task):
            models = harness.reworded(models, item, as_text(shown.input))
        output = await self.task.play(shown, models, rng)
        if name in LISTINGS and item.choices and isinstance(output, Output):
            text = LISTINGS[name].in_letters(output.text, len(item.choices))
            return output.model_copy(update={"text": text})
        return output

    def scorers(self) -> Sequence[ScorerLike]:
        if not self._reads_choices:  # a corpus of all the variants together would mean nothing
            return [
                s for s in self.task.scorers if not (isinstance(s, Scorer) and s.measure.corpus)
            ]
        return [*map(_on_shown_order, resolve_scorers(self.task.scorers))]

    def _why_not(self, item: Item, name: str) -> str | None:
        play = self.task.play
        try:
            shown = self._shown(item, name)
            if isinstance(play, Asks):
                request = respaced(play.request(shown), name)
                same = compared_as(request) == compared_as(play.request(item))
            else:  # what a play of the user's own sends is known only from its transcript
                same = name not in RESPACINGS and shown.prompt_hash == item.prompt_hash
        except Unfit as cause:
            return str(cause)
        return UNCHANGED if same else None

    def _shown(self, item: Item, name: str) -> Item:
        if self._runs_code and name != "separator_heading":
            raise Unfit("the input is code")
        changed = item
        if name in PERTURBATIONS:
            vary = _perturbed_wording if harness.is_harness(self.task) else perturbed
            changed = vary(item, name, self._classes)
        elif name not in RESPACINGS:
            if harness.is_harness(self.task):
                raise Unfit("the task's own template lays out any options")
            if not item.choices:
                raise Unfit("there are no options")
            if not self._reads_choices:
                raise Unfit("the task's scorers do not read a choice")
            if name in ORDERS:
                changed = reordered(item, name)
            elif not isinstance(self.task.play, Asks):
                raise Unfit("the task's own play lays out the options")
        if not isinstance(self.task.play, Asks):
            return changed
        return Varied.model_construct(**dict(changed), original=item, listing=LISTINGS.get(name))

    @cached_property
    def _reads_choices(self) -> bool:
        first, *rest = self.task.scorers
        return scorer_name(first) in CHOICE_SCORERS and all(
            each in CHOICE_SCORERS or not isinstance(each, str) for each in rest
        )

    @cached_property
    def _runs_code(self) -> bool:
        names = [*map(scorer_name, self.task.scorers)]
        return "code" in names or any(name.startswith(_PASS_AT) for name in names)

    @cached_property
    def _classes(self) -> set[str]:
        items = islice(self.task.iter_items(), _ITEMS_SEARCHED)
        answers = {target for item in items if not item.choices for target in item.targets}
        return words_of(" ".join(answers)) if len(answers) <= _MOST_CLASSES else set()


def _perturbed_wording(item: Item, name: str, answers: Collection[str]) -> Item:
    """Its input is then the new wording alone. Words that the template also shows are kept."""
    if not (wording := harness.wording_of(item)):
        raise Unfit("the choices hold the question")
    around = words_of(as_text(item.input).replace(wording, " "))
    changed = perturbed(item.model_copy(update={"input": wording}), name, {*answers, *around})
    return item if changed.input == wording else changed


def _on_shown_order(scorer: Scorer) -> Scorer:
    async def score(stored: Item, output: Output, models: Models) -> Score:
        item, name = unmarked(stored)
        return await scorer.score(reordered(item, name), output, models)

    # A stored score is found by the item's own order, which is not the one that was shown.
    return replace(scorer, score=score, cache_key=None)


@dataclass(frozen=True)
class _RespacedCaller(Caller):
    caller: Caller
    variant: str

    async def __call__(self, request: Request) -> Reply:
        return await self.caller(respaced(request, self.variant))


@dataclass(frozen=True)
class _VariedModels(Mapping[str, Caller]):
    """A trial's models, with the requests to the system under test rewritten, or asked afresh."""

    models: Models
    variant: str

    def __getitem__(self, role: str) -> Caller:
        if role.partition("/")[0] != "target":
            return self.models[role]
        if self.variant == REPEAT:  # a strand of its own, or the journal would answer for it
            return self.models[f"{role}/{REPEAT}"]
        return _RespacedCaller(self.models[role], self.variant)

    def __iter__(self) -> Iterator[str]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)
