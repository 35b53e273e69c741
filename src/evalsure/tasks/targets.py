"""The right answers in a table's target column."""

import re
from collections.abc import Callable
from itertools import islice, permutations

from evalsure.core.errors import InputError
from evalsure.files.cells import is_empty, to_text
from evalsure.files.rows import Row, Table, name_key
from evalsure.tasks.choices import written_list

PLURALS = ("targets", "answers")
# [1, 2] is as likely an interval or a sorted list, and [[...]] and [{...}] are data.
_QUOTED_LIST = re.compile(r"""\[[^\[{'"]*['"].*\]""", re.DOTALL)
_STRING = r"""'[^'\\]*'|"[^"\\]*\""""
_NUMPY_LIST = re.compile(rf"\[(?:{_STRING})(?:\s+(?:{_STRING}))+\]")
_ASKS_FOR_A_LIST = re.compile(
    r"\b(sort(?! of)|reorder|deduplicate|(json|python) (list|array)|list (all|every|each))\b"
    r"|\b(as|into|return|output|give|write) an? (\w+ )?(list|array)\b"
    r"|(^|[.!?:] )(list|reverse)\b(?!:)",
    re.IGNORECASE | re.MULTILINE,
)
_PROMPTFOO = re.compile(r"__expected\d*")
_CHECK = re.compile(
    r"(not-)?((i?contains|is|model-graded|context)(-[a-z-]+)?|equals|regex|starts-with|llm-rubric"
    r"|grade|g-eval|factuality|answer-relevance|similar|levenshtein|rouge-n|bleu|classifier|cost"
    r"|latency|perplexity|moderation|webhook|javascript|python|fn|eval|file)(\([\d.]+\))?:"
    r"|(not-)?(is|contains)-(json|sql|xml|html|refusal)$|(cost|latency)\([\d.]+\)$"
)
_SAMPLED_ROWS = 200


def alternatives_in(cell: object, column: str) -> list[object] | None:
    """None if the cell is not written as a list of answers."""
    if isinstance(cell, dict):  # as SQuAD and TriviaQA give them
        cell = cell.get("text", cell.get("aliases"))
        return cell if isinstance(cell, list) else None
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    if _NUMPY_LIST.fullmatch(text := cell.strip()):
        return [each[1:-1] for each in re.findall(_STRING, text)]
    listed = name_key(column) in PLURALS or _QUOTED_LIST.fullmatch(text)
    return [*found] if listed and (found := written_list(text)) is not None else None


def holds_lists(table: Table, column: str | None) -> bool:
    cells = (row.values[column] for row in table) if column else ()
    return any(to_text(cell).lstrip().startswith("[") for cell in cells)


def lists_are_answers(table: Table, column: str, question_in: Callable[[Row], str]) -> bool:
    """Whether each list is the one right answer, as in sorting."""
    if name_key(column) in PLURALS:
        return False
    whole = []
    for row in islice(table, _SAMPLED_ROWS):
        cell = row.values[column]
        if isinstance(cell, dict) or not (members := alternatives_in(cell, column)):
            continue
        question = question_in(row)
        picked = isinstance(cell, str) and _are_picked_from(question, [*map(to_text, members)])
        whole.append(picked or bool(_ASKS_FOR_A_LIST.search(question)))
    return 2 * sum(whole) > len(whole)


def _are_picked_from(question: str, members: list[str]) -> bool:
    """Wordings of one answer overlap, or are not all in the question."""
    return (
        len(members) > 1
        and all(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", question) for each in members)
        and not any(a in b for a, b in permutations(members[:20], 2))
    )


def target_in(cell: object, column: str, place: str, *, whole: bool) -> str | tuple[str, ...]:
    """With `whole`, a list is one answer."""
    listed = None if whole else alternatives_in(cell, column)
    answers = [cell] if listed is None else listed
    if not answers or any(map(is_empty, answers)):
        raise InputError(
            f'{place}: the target (column "{column}") is empty. Fill it in, or remove the row.'
        )
    # Space around one line is padding; in code it is indentation.
    texts = tuple(text if "\n" in text.strip() else text.strip() for text in map(to_text, answers))
    return texts if len(texts) > 1 else texts[0]


def refuse_checks(table: Table, target: str | None) -> None:
    """As an answer to match, promptfoo's "contains: Paris" would fail every reply."""
    for column in table.columns:
        if _PROMPTFOO.fullmatch(column):
            rows, needed = list(table), 1
        elif column == target:
            rows = list(islice(table, _SAMPLED_ROWS))
            needed = len(rows) // 2 + 1
        else:
            continue
        checks = [row for row in rows if _CHECK.match(to_text(row.values[column]).strip())]
        if len(checks) >= needed:
            raise InputError(
                f'{checks[0].place}: "{to_text(checks[0].values[column]):.60}" in the column '
                f'"{column}" is a promptfoo check, which evalsure does not run. Put the bare '
                'answers in a column named "target", remove this one, and pick a scorer, such as '
                "--scorer includes. Or run promptfoo, and give its output to `evalsure report`."
            )
