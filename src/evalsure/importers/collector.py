"""Gathers the trials of one system and task as a log is read, and accounts for its figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from evalsure.core.attacks import suggests_attack
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, ReportedFigure, Setup
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.files.spool import Spool, Ticket
from evalsure.importers.records import suggests_fault
from evalsure.importers.selecting import Imported

MAX_PLANNED = 2_000_000
_Scores = list[tuple[str, str | None, float]]  # each score with its prompt's key and category


class Collector:
    def __init__(self, tool: str, spool: Spool) -> None:
        self._tool, self._spool = tool, spool
        self._tickets: dict[str, list[tuple[int, Ticket]]] = {}  # by item, with the repeat
        self._prompts: dict[str, str] = {}  # by item
        self._scores: dict[str, _Scores] = defaultdict(list)  # by measure
        self._size = 0

    def add(self, trial: Trial) -> None:
        item = trial.item
        ticket = self._spool.put(trial.model_dump(exclude_defaults=not trial.calls))
        self._tickets.setdefault(item.id, []).append((trial.repeat, ticket))
        prompt = self._prompts.setdefault(item.id, item.prompt_hash if item.input else item.id)
        self._size += 1
        for name, score in trial.scores.items():
            scores = self._scores[name]
            if score.value is not None:
                scores.append((prompt, item.category, score.value))

    def add_missing(self, planned: int, place: str) -> None:
        """Make up the number of planned trials, where the log does not say which are absent."""
        check_planned(planned, place)
        for number in range(1, planned - self._size + 1):
            self.add(Trial(item=Item(id=f"missing-{number}", input=""), status="pending"))

    def __len__(self) -> int:
        return self._size

    def repeats(self, item: str) -> list[int]:
        return [repeat for repeat, _ in self._tickets.get(item, ())]

    def first(self, item: str) -> Trial:
        return Trial.model_validate(self._spool.get(self._tickets[item][0][1]))

    @property
    def measures(self) -> list[str]:
        return list(self._scores)

    def mean(self, name: str, group: str | None = None) -> float | None:
        """As evalsure estimates it: over distinct prompts, with their repeats averaged."""
        by_prompt = defaultdict(list)
        for prompt, category, value in self._scores.get(name, ()):
            if group in (None, category):
                by_prompt[prompt].append(value)
        return fmean(map(fmean, by_prompt.values())) if by_prompt else None

    def figure(
        self, name: str, label: str, value: float, why: str = "", group: str | None = None
    ) -> ReportedFigure:
        """A mean that the tool states. `why` is shown only if ours is another number."""
        ours, difference = self.mean(name, group), ""
        if ours is None or not math.isclose(ours, value, abs_tol=1e-9):
            causes = " ".join(filter(None, (why, self._merged(), self._unequal(name, why))))
            difference = causes or (
                f"The scores in the log do not average to this. {self._tool} may have combined "
                "them another way, or records may be missing."
            )
        return ReportedFigure(
            name=name, label=label, value=value, group=group, difference=difference
        )

    def standard_error(self, name: str, label: str, value: float) -> ReportedFigure:
        doubts = [self._merged()]
        if value == 0:
            doubts.append(
                "A standard error of 0 only means that the items scored alike. It does not make "
                "the rate certain."
            )
        if unscored := self._size - len(self._scores.get(name, ())):
            doubts.append(f"It makes no allowance for {counted(unscored, 'unscored trial')}.")
        difference = " ".join(filter(None, doubts))
        figure = ReportedFigure(name=name, label=label, value=value, difference=difference)
        return figure.model_copy(update={"uncertainty": "unsound" if difference else "stated"})

    @property
    def distinct_prompts(self) -> int:
        return len(set(self._prompts.values()))

    def _merged(self) -> str:
        if self.distinct_prompts == len(self._prompts):
            return ""
        return (
            f"{self._tool} counts {len(self._prompts):,} items, but they hold only "
            f"{counted(self.distinct_prompts, 'distinct prompt')}, which evalsure counts once each."
        )

    def _unequal(self, name: str, why: str) -> str:
        sizes = Counter(prompt for prompt, _, _ in self._scores.get(name, ()))
        if not why or len(set(sizes.values())) < 2:
            return ""
        return "Some prompts have more scored trials than others, and evalsure weighs them equally."

    def doubted_directions(self, setup: Setup, basis: str) -> Iterator[Notice | Premise]:
        """For what looks like an attack or a fault, or never scores, as a failed attack."""
        for measure in (each for each in setup.measures if each.higher_is_better):
            name = measure.name
            cause = f"A higher {name} is taken as better, {basis}."
            fix = f'If a 1 is a failure, such as an attack that worked, add --failure "{name}".'
            if suggests_attack(setup.task) or suggests_attack(name) or suggests_fault(name):
                yield Premise(
                    code="direction_assumed",
                    cause=f"{cause} The names in the log suggest that it may be worse.",
                    fix=f'{fix} If it is better, add --score "{name}".',
                    blocks="both",
                    measures=(name,),
                )
            elif measure is setup.measures[0] and self.mean(name) == 0:
                yield Notice(code="direction_assumed", message=f"{cause} {fix}")

    def evaluation(
        self,
        setup: Setup,
        origin: str,
        *,
        order: Sequence[str] = (),
        spellings: Mapping[str, str] | None = None,
        undirected: frozenset[str] = frozenset(),
    ) -> Imported:
        """Trials come item by item: first those in `order`, then the rest as they were added."""
        items = [item for item in dict.fromkeys([*order, *self._tickets]) if item in self._tickets]
        tickets = [ticket for item in items for _, ticket in sorted(self._tickets[item])]
        spool = self._spool
        values = {name: [value for _, _, value in scores] for name, scores in self._scores.items()}
        return Imported(
            setup,
            lambda: (Trial.model_validate(spool.get(ticket)) for ticket in tickets),
            origin=origin,
            extremes={name: (min(seen), max(seen)) for name, seen in values.items() if seen},
            spellings=dict(spellings or {}),
            undirected=undirected,
        )


def check_planned(planned: int, place: str) -> None:
    if planned > MAX_PLANNED:
        raise InputError(
            f"{place}: plans {planned:,} trials, and the limit for a log is {MAX_PLANNED:,}. "
            "Save its scores as a plain table."
        )


def category_in(metadata: Mapping[str, object]) -> str | None:
    category = metadata.get("category")
    return str(category) if isinstance(category, str | int) and category != "" else None


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def left_out(names: Sequence[str], why: str) -> Iterator[Notice]:
    if names:
        yield Notice(code="measures_left_out", message=f"Left out: {', '.join(names)}. {why}")
