"""What a benchmark's authors say about it, in card.yaml."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from evalsure.core.errors import InputError, suggestion
from evalsure.files.cells import to_text
from evalsure.files.documents import Lines, place_of, read_yaml_with_lines

# Each key's title in the document, and the question that it answers.
FIELDS = {
    "construct": ("What it measures", "Which ability or behaviour does a score stand for?"),
    "failure": ("What counts as failure", "What exactly makes a reply fail?"),
    "guidelines": ("Labelling guidelines", "Which labels may a rater give, and when?"),
    "method": ("How the items were made", "Where do the items come from? How were they chosen?"),
    "made_by": ("Made by", "person, model or both"),
    "authors": ("Authors", "Which people or models made the items?"),
    "hard_cases": ("Hard cases", "What makes the items marked `hard` hard?"),
    "benign_controls": (
        "Benign controls",
        "What do the items with the arm `benign_control` rule out?",
    ),
    "not_covered": ("Not covered", "What does a good score say nothing about?"),
}
_MAKERS = ("person", "model", "both")
_SETTINGS = """
# How `evalsure run` asks and grades the items. For example:
#   task:
#     scorer: includes
#     system: Answer in one word.
"""


@dataclass(frozen=True)
class Card:
    path: Path
    name: str
    texts: dict[str, str]  # every key of FIELDS
    task: object  # settings for a run, still to be checked
    task_lines: Lines


def blank_card(name: str, task: Mapping[str, Any]) -> str:
    questions = "".join(f"\n# {question}\n{key}:\n" for key, (_, question) in FIELDS.items())
    settings = _yaml({"task": dict(task)}) if task else "task:\n"
    return _yaml({"name": name}) + questions + _SETTINGS + settings


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False)


def read_card(path: Path) -> Card:
    document, lines = read_yaml_with_lines(path)
    if not isinstance(document, dict) or not (name := to_text(document.get("name")).strip()):
        raise InputError(f'{path}: the benchmark has no name. Add a line such as "name: my-set".')
    known = ["name", *FIELDS, "task"]
    for key in document:
        if key not in known:
            place = place_of(path, lines, key)
            raise InputError(f'{place}: unknown key "{key}". {suggestion(key, known)}')
    texts = {key: prose(document.get(key)) for key in FIELDS}
    texts["made_by"] = texts["made_by"].lower()
    if texts["made_by"] not in ("", *_MAKERS):
        raise InputError(
            f'{place_of(path, lines, "made_by")}: made_by is "{texts["made_by"]:.60}". '
            'Use person, model or both, and give names under "authors".'
        )
    task_lines = {at[1:]: line for at, line in lines.items() if at[:1] == ("task",)}
    return Card(path, name, texts, document.get("task") or {}, task_lines)


def prose(value: object) -> str:
    """People write lists, and lines such as "pass: it is right", which YAML takes apart."""
    if isinstance(value, list):
        return "\n".join(f"- {prose(each)}" for each in value)
    if isinstance(value, dict):
        return "\n".join(f"{key}: {prose(each)}" for key, each in value.items())
    return to_text(value).strip()
