"""The replies that a token limit cut off, whose limit it was, and what that does to a verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from evalsure.core.calls import Generate, Sampling
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Blocks, Premise
from evalsure.core.task import Measure
from evalsure.core.trial import Call, Trial
from evalsure.core.wording import counted
from evalsure.scorers.matching import INCLUDES
from evalsure.scorers.refusal import REFUSAL

# "earlier" is evalsure's own limit, in a stored run that scored such a reply as it stood.
Whose = Literal["evalsure", "test", "earlier"]

_WAIVER = "token_limit"
_CERTAIN = {each.name: each.is_certain for each in (INCLUDES, REFUSAL)}


class Cuts:
    """Sees each trial once."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._facts = setup.flat_fingerprint()
        self._row = -1
        self._replies: Counter[Whose] = Counter()
        self._limits: defaultdict[Whose, set[int]] = defaultdict(set)
        self._unscored = 0
        self._zeros = 0
        self._favoured: defaultdict[str, set[Blocks]] = defaultdict(set)
        # By measure, the trials whose score evalsure's own limit took away or decided.
        self.rows: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, trial: Trial) -> int:
        """How many of the system's replies were cut off."""
        self._row += 1
        cut = [*self._cut(trial)]
        if not cut:
            return 0
        for whose, limit in cut:
            self._replies[whose] += 1
            self._limits[whose].update([limit] if limit else [])
        owners = {whose for whose, _ in cut}
        values = {name: score.value for name, score in trial.scores.items()}
        measures = [each for each in self._setup.measures if each.applies_to(trial.item)]
        if "evalsure" in owners:
            lost = [each.name for each in measures if values.get(each.name) is None]
            self._unscored += bool(lost)
            for name in lost:
                self.rows[name].append(self._row)
        elif "earlier" in owners:
            for measure in measures:
                self._add_scored(trial, measure, values.get(measure.name))
        else:
            self._zeros += bool(measures) and values.get(measures[0].name) == 0
        return len(cut)

    def _cut(self, trial: Trial) -> Iterator[tuple[Whose, int | None]]:
        calls = [each for each in trial.calls if each.role == "target"]
        cut = [each for each in calls if each.reply and each.reply.stop_reason == "length"]
        for call in cut:
            assert call.reply is not None
            yield call.reply.cut_by or self._unmarked(call), self._limit(call)
        if cut:
            return
        if trial.failure and trial.failure.code == "truncated":  # a server gave no text at all
            yield "evalsure", self._limit(calls[-1]) if calls else None  # unscored under any limit
        elif trial.output and trial.output.stop_reason == "length":  # imported, with no calls
            yield "test", None

    def _limit(self, call: Call) -> int | None:
        """None reaches a function, and a log's requests are rebuilt."""
        sent = self._setup.size and self._facts.get("model.backend") != "function"
        request = call.request
        return request.sampling.max_tokens if sent and isinstance(request, Generate) else None

    def _unmarked(self, call: Call) -> Whose:
        """Whose limit it was, for a reply that does not say."""
        setup, facts, limit = self._setup, self._facts, self._limit(call)
        if limit is None:
            return "test"
        if "settings.max_tokens" in facts:
            words = (setup.command or "").replace("=", " ").split()
            return "earlier" if words[1:2] == ["audit"] and "--max-tokens" not in words else "test"
        is_text = isinstance(call.request.prompt, str)
        if is_text and (setup.published or setup.supplement in ("privacy", "contamination")):
            return "test"
        built_in = setup.published or setup.supplement or setup.task == "fresh"
        return "earlier" if built_in or limit == Sampling().max_tokens else "test"

    def _add_scored(self, trial: Trial, measure: Measure, value: float | None) -> None:
        if value is None or self._was_certain(trial, measure, value):
            return
        self.rows[measure.name].append(self._row)
        worst, best = (measure.low, measure.high)[:: 1 if measure.higher_is_better else -1]
        if value != worst:
            self._favoured[measure.name].add("support")
        if value != best:
            self._favoured[measure.name].add("refutation")

    def _was_certain(self, trial: Trial, measure: Measure, value: float) -> bool:
        if self._setup.engagement or self._setup.supplement == "privacy":
            return value == 1  # what has happened stays so
        names = self._facts.get("task.scorers")
        scorers = zip(self._setup.measures, names if isinstance(names, list) else (), strict=False)
        rule = next((_CERTAIN.get(str(name)) for each, name in scorers if each is measure), None)
        return bool(rule and trial.output and rule(trial.item, trial.output))

    @property
    def by_the_test(self) -> int:
        return self._replies["test"]

    def premises(self) -> Iterator[Premise]:
        if self._unscored:
            yield Premise(
                code="truncated",
                cause=f"A {self._cut_off('evalsure')}, which leaves "
                f"{counted(self._unscored, 'trial')} unscored.",
                fix="Give a higher --max-tokens. A limit that you give is part of the test, so a "
                "reply that reaches it is scored as it stands.",
                blocks="nothing",  # the bounds hold whatever those trials would have scored
            )
        if self._replies["test"]:
            zeros = f"; {counted(self._zeros, 'trial')} scored 0 on an unfinished reply"
            yield Premise(
                code="token_limit" if self._unscored else "truncated",
                cause=f"The test's {self._cut_off('test')}{zeros * bool(self._zeros)}. Each is "
                "scored as it stands, so nothing is shown of what would have followed.",
                blocks="nothing",
            )
        yield from self._earlier()

    def _earlier(self) -> Iterator[Premise]:
        blocked: defaultdict[Blocks, list[str]] = defaultdict(list)
        for name, sides in self._favoured.items():
            blocked["both" if len(sides) > 1 else next(iter(sides))].append(name)
        for blocks, names in blocked.items():
            yield Premise(
                code="scored_unfinished",
                cause=f"evalsure's own {self._cut_off('earlier')}, and this run scored them as if "
                "they had ended.",
                fix=f"Run it again with --fresh, or accept the limit with --waive {_WAIVER}.",
                blocks=blocks,
                measures=tuple(names),
                waiver=_WAIVER,
                if_waived=f"The test's {self._cut_off('earlier')}, each scored as it stands.",
            )

    def _cut_off(self, whose: Whose) -> str:
        limits = sorted(self._limits[whose])
        size = " to ".join(f"{each:,}" for each in sorted({*limits[:1], *limits[-1:]}))
        limit = f"limit of {size} tokens" if limits else "token limit"
        return f"{limit} cut off {counted(self._replies[whose], 'reply', 'replies')}"
