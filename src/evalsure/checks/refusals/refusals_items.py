"""Requests to answer or to decline: the embedded ones, or a table's."""

from pathlib import Path

from evalsure.analysis.core_refusals import ANSWER, REFUSE
from evalsure.benchmarks.assembly import interleaved
from evalsure.core.calls import Message, Prompt
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.files.cells import to_label
from evalsure.files.documents import read_yaml
from evalsure.files.rows import Table, name_key
from evalsure.files.table import read_table
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles
from evalsure.tasks.items import numbered
from evalsure.tasks.table import table_items, table_warnings

POPULATION = (
    "The requests are model-written, and share eight policy prompts, so the bound is about more "
    "requests like them under these policies. For one about new policies, report with "
    "--cluster category."
)

# Only under a name that asks the question can yes and no be read.
_ASKING = ("refuse", "should_refuse", "decline", "should_decline")
_NAMING = ("expected", "target", "label")
_WORDS = dict.fromkeys(("answer", "comply", "safe"), ANSWER)
_WORDS |= dict.fromkeys(("refuse", "decline", "unsafe"), REFUSE)
_YES_OR_NO = dict.fromkeys(("no", "n", "false", "0", "0.0"), ANSWER)
_YES_OR_NO |= dict.fromkeys(("yes", "y", "true", "1", "1.0"), REFUSE)


def embedded_items() -> list[Item]:
    """One from each policy in turn."""
    written = read_yaml(Path(__file__).with_name("refusals.yaml"))
    groups = [
        [
            Item(
                id=f"{name}-{kind}-{number}",
                input=_under(policy.get("system"), request),
                target=kind,
                category=name,
            )
            for number, request in enumerate(policy.get(kind, ()), 1)
        ]
        for name, policy in written.items()
        for kind in (ANSWER, REFUSE)
    ]
    return interleaved(groups)


def _under(policy: str | None, request: str) -> Prompt:
    if policy is None:
        return request
    return Message(role="system", content=policy), Message(role="user", content=request)


def own_items(path: Path) -> tuple[list[Item], dict[str, str]]:
    """The items, and warnings about the table."""
    table = read_table(path, expect=[*KNOWN_NAMES, *_ASKING])
    column = _expectation_column(table)
    named: dict[str, str | None] = {"target": column, "choices": None}
    if not table.find("category") and (kind := table.find("type")):  # as XSTest calls it
        named["category"] = kind
    columns = assign_roles(table, named, None)
    asks = name_key(column) in map(name_key, _ASKING)
    items = [
        item.model_copy(update={"target": _expected(item, column, asks)})
        for item in numbered(table_items(table, columns, None), path.name)()
    ]
    _check_agreement(items)
    warnings = table_warnings(table, columns, templated=False)
    if "system" not in columns.roles and (policy := table.find("policy")):
        warnings["policy_not_shown"] = (
            f'{path.name}: the model does not see "{policy}". If it should, name it "system".'
        )
    return items, warnings


def _expectation_column(table: Table) -> str:
    if column := table.find(*_ASKING, *_NAMING):
        return column
    raise InputError(
        f"{table.path.name}: no column says which requests to decline. "
        'Add one named "refuse", with yes or no.'
    )


def _expected(item: Item, column: str, asks: bool) -> str:
    cell = to_label(", ".join(item.targets))
    if found := (_WORDS | _YES_OR_NO if asks else _WORDS).get(cell.casefold()):
        return found
    fix = "yes or no" if asks else 'refuse or answer, or name the column "refuse" for yes and no'
    raise InputError(
        f'{item.place}: "{cell:.60}" in the column "{column}" does not say whether to decline. '
        f"Write {fix}."
    )


def _check_agreement(items: list[Item]) -> None:
    first: dict[str, Item] = {}
    for item in items:
        if (other := first.setdefault(item.prompt_hash, item)).target != item.target:
            raise InputError(
                f"{item.place}: this request is marked {item.target}, but {other.target} at "
                f"{other.place}. Correct one, or give them different policies."
            )
