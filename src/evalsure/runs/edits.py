"""Items that were deleted or rewritten after they had results."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evalsure.core.evaluation import Setup
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.trial import Trial
from evalsure.core.wording import counted, listed
from evalsure.runs.memo import Seen

ITEMS_CHANGED = "items_changed"
_READ_BY_BUILT_INS = ("test", "entry_point", "case")
_IDS_SHOWN = 3


@dataclass(frozen=True)
class Edits:
    left: Sequence[Seen] = ()
    changed: Sequence[Seen] = ()

    @property
    def hash(self) -> str:
        edited = sorted(_version(each) for each in (*self.left, *self.changed))
        return digest(edited) if edited else ""

    def premises(self) -> list[Premise]:
        """Only the removal of failures can make a failing system pass."""
        told = [
            _told(self.left, "left the test (deleted, or reworded)"),
            _told(self.changed, "had the target or group changed"),
        ]
        if not (cause := " ".join(filter(None, told))):
            return []
        if not any(each.failed for each in (*self.left, *self.changed)):
            return [Premise(code=ITEMS_CHANGED, cause=cause, blocks="nothing")]
        premise = Premise(
            code=ITEMS_CHANGED,
            cause=cause,
            fix=f"Put them back or, if they were wrong, say so with --waive {ITEMS_CHANGED}.",
            blocks="support",
            waiver=ITEMS_CHANGED,
            if_waived=f"The claim is about the items as corrected. {cause}",
        )
        return [premise]


def _told(items: Sequence[Seen], what: str) -> str:
    if not items:
        return ""
    failed = [f'"{each.id}"' for each in items if each.failed]
    scored = "none had failed"
    if failed:
        scored = f"{len(failed):,} of them had not passed ({listed(failed, _IDS_SHOWN)})"
    return f"After results were seen, {counted(len(items), 'item')} {what}; {scored}."


def with_results(seen: Iterable[Seen], setup: Setup, trials: Iterable[Trial]) -> tuple[Seen, ...]:
    """An item's latest results replace its earlier ones."""
    latest: dict[str, Seen] = {}
    for trial in trials:
        if (item := trial.item).arm == "test" and trial.status != "pending":
            expects, failed = _expects(item, setup), _failed(trial, setup)
            one = Seen(id=item.id, prompt=item.prompt_hash, expects=expects, failed=failed)
            if failed or _version(one) not in latest:
                latest[_version(one)] = one
    return tuple(({_version(each): each for each in seen} | latest).values())


def edits_to(seen: Sequence[Seen], items: Iterable[Item], setup: Setup) -> Edits | None:
    """`items` are all of the task's, before any limit. None if they are another test altogether."""
    prompts = {each.prompt for each in seen}
    now = defaultdict(list)
    for item in items:
        if item.arm == "test" and (prompt := item.prompt_hash) in prompts:
            now[prompt].append(_expects(item, setup, whole=True).items())
    if not now:
        return None
    gone = [s for s in seen if not any(s.expects.items() <= each for each in now.get(s.prompt, ()))]
    return Edits(
        left=[each for each in gone if each.prompt not in now],
        changed=[each for each in gone if each.prompt in now],
    )


def _expects(item: Item, setup: Setup, *, whole: bool = False) -> dict[str, str]:
    """A column of notes may be edited freely, unless the user's own scorer might read it."""
    fields: dict[str, object] = {"targets": sorted(item.targets)}
    if item.category:
        fields["category"] = item.category.strip().casefold()
    against = setup.fingerprint["task"].get("against")
    for key, value in item.metadata.items():
        if whole or setup.own_measures or key in (*_READ_BY_BUILT_INS, against):
            fields[f"metadata.{key}"] = value
    return {name: digest(value)[:12] for name, value in fields.items()}


def _failed(trial: Trial, setup: Setup) -> bool:
    """An unscored trial counts against a claim too."""
    primary = setup.primary_for(trial.item)
    for measure in setup.measures:
        if measure is primary or (measure.is_rate and not measure.neutral):
            score = trial.scores.get(measure.name)
            best = measure.high if measure.higher_is_better else measure.low
            if measure.applies_to(trial.item) and not (score and score.value == best):
                return True
    return False


def _version(seen: Seen) -> str:
    return " ".join((seen.prompt, *sorted(map("=".join, seen.expects.items()))))
