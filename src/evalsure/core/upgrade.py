"""The premises of runs and exports that were stored before premises were."""

from evalsure.core.evaluation import Setup
from evalsure.core.premises import subset_premise
from evalsure.core.sample import FIRST_ITEMS_ONLY, first_items_only

_PUZZLES = ("fresh", "fresh_choices")
# With no --subset, these tasks recorded all of their parts, which were this many.
_PARTS = {"arc": 2, **dict.fromkeys(_PUZZLES, 7)}


def upgraded_run(setup: Setup) -> Setup:
    """A run on the first items had a warning."""
    others = tuple(each for each in setup.warnings if each.code != FIRST_ITEMS_ONLY)
    return _upgraded(setup.model_copy(update={"warnings": others}), first=others != setup.warnings)


def upgraded_export(setup: Setup) -> Setup:
    """An export had only the settings, which cannot show that a limit fell on the last item."""
    facts = setup.flat_fingerprint()
    limit = facts.get("settings.limit")
    # The items of a contamination run are its checks.
    reached = facts.get("task.items") == limit or setup.supplement == "contamination"
    generated = setup.population.startswith("The claim is about new cases") or (
        setup.subject in _PUZZLES and "task.data" not in facts
    )
    first = bool(limit) and reached and not generated and facts.get("settings.shuffle") is False
    return _upgraded(setup, first=first)


def _upgraded(setup: Setup, *, first: bool) -> Setup:
    if "premises" in setup.model_fields_set:
        return setup
    facts = setup.flat_fingerprint()
    limit, subset = facts.get("settings.limit"), facts.get("task.subset")
    premises = [first_items_only(limit)] if first and isinstance(limit, int) else []
    if subset and isinstance(subset, list) and len(subset) != _PARTS.get(setup.subject):
        premises.append(subset_premise([*map(str, subset)]))
    return setup.model_copy(update={"premises": tuple(premises)})
