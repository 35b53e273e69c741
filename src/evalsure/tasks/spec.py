"""The keys of a YAML task file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Label
from evalsure.core.judges import Way
from evalsure.core.record import Record
from evalsure.files.documents import Lines, place_of, validated_at
from evalsure.tasks.choices import TargetFormat
from evalsure.tasks.columns import SYNONYMS

Name = Annotated[Label, Field(min_length=1)]
OneOrMore = Annotated[
    tuple[Name, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class Spec(Record):
    name: Name | None = None
    version: Name = "1"
    data: Name | None = None
    items: list[Any] | None = None
    columns: dict[str, Name | tuple[Name, ...] | None] = Field(default_factory=dict)
    target_format: TargetFormat | None = None
    prompt: Name | None = None
    system: Label = ""
    shots: int = Field(default=0, ge=0)
    examples: Name | None = None
    scorer: OneOrMore = ()
    scorers: OneOrMore = ()
    judge: Name | None = None
    judge_url: Name | None = None
    judge_by: Way | None = None
    rubric: Name | None = None
    against: Name | None = None
    judge_validation: Name | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    top_p: float | None = Field(default=None, gt=0, le=1)
    stop: OneOrMore = ()
    max_cluster_size: int | None = Field(default=None, ge=1)


def parse_spec(document: object, path: Path, lines: Lines) -> Spec:
    if not isinstance(document, dict):
        raise InputError(
            f'{path.name}: this is not a task. Start with a line such as "data: items.csv".'
        )
    if "judge_key_env" in document:
        raise InputError(
            f"{place_of(path, lines, 'judge_key_env')}: a task file cannot choose which of your "
            "keys is sent. Remove this, and give --judge-key-env if you trust the judge's host."
        )
    spec = validated_at(Spec, {key: v for key, v in document.items() if v is not None}, path, lines)
    for role, name in spec.columns.items():
        place = place_of(path, lines, "columns", role)
        if role not in SYNONYMS:
            raise InputError(f'{place}: unknown role "{role}". {suggestion(role, SYNONYMS)}')
        if isinstance(name, tuple) and role not in ("choices", "context"):
            raise InputError(f"{place}: the {role} is one column, not a list. Name one.")
    given = spec.model_fields_set | {f"columns.{role}" for role in spec.columns}
    in_prompt = ((f"columns.{role}", "prompt") for role in ("input", "context"))
    for one, other in ("data", "items"), ("scorer", "scorers"), *in_prompt:
        if {one, other} <= given:
            place = place_of(path, lines, other)
            raise InputError(f'{place}: "{one}" and "{other}" do the same job. Keep one.')
    return spec
