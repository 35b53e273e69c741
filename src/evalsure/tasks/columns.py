"""Which column of a table plays which role."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile

from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS
from evalsure.datasets.context import context_columns
from evalsure.files.cells import readings, to_text
from evalsure.files.rows import Table, name_key

SYNONYMS = {
    "input": "inputs question questions prompt query problem instruction messages text "
    "user_input input_text",
    "turns": "",
    "user_goal": "",
    "target": "targets answer answers expected expected_answer expected_output correct_answer "
    "best_answer answer_key gold gold_answer ground_truth reference reference_answer ideal "
    "label output solution canonical_solution",
    "choices": "options answer_choices",
    "id": "item_id question_id task_id sample_id",
    "category": "subject topic",
    "cluster": "cluster_id group_id passage_id",
    "split": "",
    "arm": "",
    "variant": "",
    "system": "system_prompt system_message",
    "context": "",  # any number of columns: see `context_columns`
}
KNOWN_NAMES = [name for role, synonyms in SYNONYMS.items() for name in (role, *synonyms.split())]
# Beside a question, a text is what it is about. Beside an answer, a solution is the working.
_LESSER = {
    "input": ("inputtext", "userinput", "text", "instruction"),
    "target": ("solution", "canonicalsolution"),
}
_NUMBERS = [str(n) for n in range(len(LETTERS) + 1)]
# Each way to name a column for every choice: A, B, ...; option_a, ...; choice1, ...
_SERIES = [
    [prefix + label for label in labels]
    for prefix in ("option", "choice", "answer", "")
    for labels in (LETTERS, _NUMBERS, _NUMBERS[1:])
    if prefix or labels is LETTERS
]

# The user's own word on a role: a column, one for each choice, or None for "no such column".
Named = Mapping[str, str | tuple[str, ...] | None]


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str]
    choices: tuple[str, ...]  # where each choice has a column of its own
    # Shown with the input. They stay in the metadata too, for scorers and for --cluster.
    context: tuple[str, ...] = ()
    # Those whose place is settled; None if the user has said what the prompt holds.
    placed: frozenset[str] | None = None

    @property
    def used(self) -> set[str]:
        return {*self.roles.values(), *self.choices}


def assign_roles(
    table: Table, named: Named, in_prompt: Collection[str] | None, reserved: Collection[str] = ()
) -> Columns:
    """`in_prompt` holds the columns that a prompt template reads, if there is a template.

    The `reserved` columns get no role unless they are named for one.
    """
    roles = {role: table.column(name) for role, name in named.items() if isinstance(name, str)}
    choices, context = (
        tuple(map(table.column, several)) if isinstance(several := named.get(role), tuple) else ()
        for role in ("choices", "context")
    )
    context = (roles.pop("context"),) if "context" in roles else context
    taken = {*roles.values(), *choices, *context, *reserved}
    for role in SYNONYMS:
        if role in named or role == "context" or (role == "input" and in_prompt is not None):
            continue
        if found := _find_role(table, role, taken, in_prompt or ()):
            roles[role] = found
    if "turns" not in named and _counts_turns(table, roles.get("turns")):
        del roles["turns"]
    if "choices" not in named and "choices" not in roles:
        choices = _choice_columns(table, {*roles.values(), *(in_prompt or ())})
    if "input" not in roles and roles.keys() & {"turns", "user_goal"}:
        return Columns(roles, choices)
    if "input" not in roles and in_prompt is None:
        shown = ", ".join(f'"{column:.30}"' for column in table.columns[:12])
        raise InputError(
            f"{table.path.name}: no column is named input, question or prompt; found {shown}. "
            "Add or rename the header, or name the column in a YAML task: columns: {input: NAME}."
        )
    if in_prompt is not None or "context" in named:
        return Columns(roles, choices, context)
    placed = {*roles.values(), *choices, *reserved}
    free = [column for column in table.columns if column not in placed]
    answer = roles.get("target") or table.find("target", *SYNONYMS["target"].split())
    context = tuple(context_columns(table, roles["input"], answer, free))
    return Columns(roles, choices, context, frozenset({*placed, *context}))


def _counts_turns(table: Table, column: str | None) -> bool:
    cells = (to_text(row.values[column]).strip() for row in table) if column else ()
    return bool(column) and all(not cell or readings(cell) for cell in cells)


def _find_role(
    table: Table, role: str, taken: Collection[str], in_prompt: Collection[str]
) -> str | None:
    if (exact := table.find(role)) and exact not in taken:
        return exact
    found = [
        column
        for column in map(table.find, SYNONYMS[role].split())
        # What the prompt shows cannot be the answer.
        if column and column not in taken and not (role == "target" and column in in_prompt)
    ]
    for lesser in _LESSER.get(role, ()):
        found = [each for each in found if name_key(each) != lesser] or found
    if len(found) > 1:
        raise InputError(
            f'{table.path.name}: both "{found[0]}" and "{found[1]}" could be the {role}. Rename '
            f'the right one "{role}", or name it in a YAML task: columns: {{{role}: {found[0]}}}.'
        )
    return found[0] if found else None


def _choice_columns(table: Table, taken: Collection[str]) -> tuple[str, ...]:
    for series in _SERIES:
        found = tuple(filter(None, takewhile(bool, map(table.find, series))))
        if len(found) > 1 and not any(column in taken for column in found):
            return found
    return ()
