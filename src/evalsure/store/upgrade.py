"""The premises of runs and exports that were stored before premises were."""

from evalsure.core.evaluation import Setup
from evalsure.core.sample import FIRST_ITEMS_ONLY, first_items_only


def upgraded_run(setup: Setup) -> Setup:
    """A run on the first items had a warning."""
    others = tuple(each for each in setup.warnings if each.code != FIRST_ITEMS_ONLY)
    if len(others) == len(setup.warnings):
        return setup
    return _on_first_items(setup).model_copy(update={"warnings": others})


def upgraded_export(setup: Setup) -> Setup:
    """An export had only the settings, which cannot show that a limit fell on the last item."""
    facts = setup.flat_fingerprint()
    limit, items = facts.get("settings.limit"), facts.get("task.items")
    if "premises" in setup.model_fields_set or not isinstance(limit, int):
        return setup
    reached = items == limit or setup.supplement == "contamination"  # whose items are its checks
    generated = setup.population.startswith("The claim is about new cases") or (
        setup.subject in ("fresh", "fresh_choices") and "task.data" not in facts
    )
    first = reached and not generated and facts.get("settings.shuffle") is False
    return _on_first_items(setup) if first else setup


def _on_first_items(setup: Setup) -> Setup:
    limit = setup.fingerprint["settings"]["limit"]
    assert isinstance(limit, int)
    return setup.model_copy(update={"premises": (*setup.premises, first_items_only(limit))})
