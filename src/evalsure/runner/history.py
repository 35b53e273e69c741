"""What a run inherits from its earlier self: the sizes at which it was seen, and its claims."""

from collections.abc import Iterator

from evalsure.core.evaluation import Registration, Setup
from evalsure.core.hashing import seed_from
from evalsure.core.item import Item
from evalsure.store.plan import Plan
from evalsure.store.reader import StoredEvaluation

_AFTER_EARLIER_ITEMS = 1 << 40


def with_history(setup: Setup, old: StoredEvaluation | None, claims: str | None) -> Setup:
    """`old` has the same recipe. `claims` is the hash of a claims file."""
    looks = old.setup.looks if old else ()
    registered = old.setup.claims if old else ()
    if old and old.played and (size := old.setup.size):
        look = size.model_copy(update={"units": min(size.units, old.played)})
        looks = tuple(dict.fromkeys((*looks, look)))
    if claims and claims not in {each.sha256 for each in registered}:
        registered += (Registration(sha256=claims, before_results=not looks),)
    stoppable = setup.until_decided or bool(old and looks and old.setup.until_decided)
    return setup.model_copy(
        update={"looks": looks, "claims": registered, "until_decided": stoppable}
    )


def ranked_items(plan: Plan, old: StoredEvaluation | None, seed: int) -> Iterator[tuple[Item, int]]:
    """A random order that extends the earlier run, so that running again is no second chance."""
    earlier = {}
    if old and (old.finished or old.setup.until_decided):
        earlier = {identity: rank for rank, identity in enumerate(old.identities())}
    for row in plan.rows():
        item = Item.model_validate_json(row.record)
        drawn = _AFTER_EARLIER_ITEMS + seed_from("order", seed, item.cluster or item.prompt_hash)
        yield item, earlier.get(row.identity, drawn)
