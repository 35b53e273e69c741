"""Tasks that need no code: a table on its own, or a YAML file that says how to ask one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue

from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item, Label
from evalsure.core.judges import JUDGE, JudgeOptions, Way
from evalsure.core.record import Record
from evalsure.core.task import ScorerLike, Task
from evalsure.datasets.benchmark import CARD, ITEMS
from evalsure.files.documents import (
    Lines,
    object_table,
    place_of,
    read_yaml_with_lines,
    validated_at,
)
from evalsure.files.rows import Table
from evalsure.files.spool import read_once
from evalsure.files.table import read_table
from evalsure.tasks.columns import KNOWN_NAMES, SYNONYMS, assign_roles
from evalsure.tasks.items import Items, TargetFormat, has_choices, with_letters
from evalsure.tasks.judged import rubric_source, with_judge
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import Asking, ask
from evalsure.tasks.scripted import relative_to
from evalsure.tasks.table import (
    compile_template,
    holds_lists,
    list_warnings,
    shows,
    table_items,
    table_warnings,
    variables,
    with_decimal_points,
)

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
    max_turns: int | None = Field(default=None, ge=1, le=100)
    max_cluster_size: int | None = Field(default=None, ge=1)


@dataclass(frozen=True)
class _Declared:
    path: Path
    spec: Spec
    lines: Lines = field(default_factory=dict)

    def place(self, key: str) -> str:
        return place_of(self.path, self.lines, key)

    def read(self, file: Path) -> Table:
        named = [name for name in self.spec.columns.values() if isinstance(name, str)]
        used = variables(self.spec.prompt or "", self.place("prompt"))
        return read_table(file, expect=[*KNOWN_NAMES, *named, *used])

    def beside(self, key: str, name: str) -> Path:
        file = self.path.parent / Path(name).expanduser()
        if not file.exists():
            raise InputError(
                f"{self.place(key)}: there is no file {file}. Give its path from the task's folder."
            )
        return file


def table_task(path: Path, options: TaskOptions) -> Task:
    declared = _Declared(path, Spec())
    return _task(declared, declared.read(path), options)


def declared_items(path: Path) -> tuple[list[Item], Spec, dict[str, str]]:
    """All the items of a table or a YAML task, with its settings and warnings."""
    if path.suffix.lower() in (".yaml", ".yml"):
        declared, table = _from_yaml(path, *read_yaml_with_lines(path), None)
    else:
        declared = _Declared(path, Spec())
        table = declared.read(path)
    spec = declared.spec
    items, warnings = _items(declared, table, spec.scorer or spec.scorers, spec.against, draft=True)
    return [*items()], spec, warnings


@read_once()
def yaml_task(path: Path, document: object, lines: Lines, options: TaskOptions) -> Task:
    return _task(*_from_yaml(path, document, lines, options.data), options)


def _from_yaml(
    path: Path, document: object, lines: Lines, data: Path | None
) -> tuple[_Declared, Table]:
    if isinstance(document, list):  # nothing but items
        document, lines = {"items": document}, {("items", *at): n for at, n in lines.items()}
    spec = parse_spec(document, path, lines)
    declared = _Declared(path, spec, lines)
    if data:
        table = declared.read(data)
    elif spec.data:
        table = declared.read(declared.beside("data", spec.data))
    elif spec.items is not None:
        rows = [(lines.get(("items", n), lines["items",]), row) for n, row in enumerate(spec.items)]
        table = object_table(path, f"{path.name}:", lambda: rows)
    else:
        raise InputError(f'{path.name}: there are no items. Add "data" or "items", or pass --data.')
    return declared, table


def _task(declared: _Declared, table: Table, options: TaskOptions) -> Task:
    spec, path = declared.spec, declared.path
    own_scorers = [relative_to(path.parent, scorer) for scorer in spec.scorer or spec.scorers]
    scorers = options.scorer or own_scorers
    judging = _judging(declared, table, options, scorers)
    items, warnings = _items(declared, table, scorers, judging.against)
    if table.path.name == ITEMS and table.path.with_name(CARD).is_file():
        warnings["use_not_logged"] = (
            f"{table.path} ran as a plain table: unverified, and with no use of a test split "
            "logged. Name the benchmark's folder instead."
        )
    details: dict[str, JsonValue] = {"data": table.path.name}
    if spec.prompt:
        details["prompt"] = spec.prompt
    shots = spec.shots if options.shots is None else options.shots
    examples = None
    if spec.examples and shots:
        examples = _examples(declared, declared.beside("examples", spec.examples), items, scorers)
        details["examples"] = Path(spec.examples).name
    elif spec.examples and options.shots is None and "shots" not in spec.model_fields_set:
        raise InputError(f'{declared.place("examples")}: add "shots", the number to show.')
    task = Task(
        name=spec.name or Path(path.name.removesuffix(".gz")).stem,
        version=spec.version,
        items=items,
        scorers=scorers,
        details=details,
        max_cluster_size=spec.max_cluster_size,
        warnings=warnings,
    )
    sampling = spec.model_dump(include=set(Sampling.model_fields), exclude_none=True)
    asking = Asking(
        system=spec.system,
        sampling=Sampling(**sampling),
        shots=shots,
        examples=examples,
        subset=options.subset,
        verbatim=spec.prompt is not None,
        max_turns=options.max_turns or spec.max_turns,
    )
    return with_judge(ask(task, items, asking), judging)


def _judging(
    declared: _Declared, table: Table, options: TaskOptions, scorers: Sequence[ScorerLike]
) -> JudgeOptions:
    """The file's keys about a judge, under the flags."""
    spec, folder, keys = declared.spec, declared.path.parent, set(JudgeOptions.model_fields)
    stated = spec.model_dump(include=keys, exclude_none=True)
    if JUDGE not in scorers:
        if stated and not options.scorer:
            key = min(stated)
            raise InputError(f'{declared.place(key)}: "{key}" has no use. Add "scorer: judge".')
        return JudgeOptions()
    if options.judge is not None:
        stated.pop("judge_url", None)  # it is another model's
    elif spec.judge:
        stated["judge"] = relative_to(folder, spec.judge)
    if spec.rubric:
        stated["rubric"] = rubric_source(spec.rubric, folder)
    if spec.judge_validation and not options.judge_validation:
        stated["judge_validation"] = declared.beside("judge_validation", spec.judge_validation)
    stated |= {key: value for key in keys if (value := getattr(options, key)) is not None}
    if against := stated.get("against"):
        stated["against"] = table.column(against)
    return JudgeOptions(**stated)


def _items(
    declared: _Declared,
    table: Table,
    scorers: Sequence[ScorerLike],
    against: str | None = None,
    *,
    draft: bool = False,
) -> tuple[Items, dict[str, str]]:
    spec = declared.spec
    template = (
        compile_template(spec.prompt, table, declared.place("prompt")) if spec.prompt else None
    )
    in_prompt = template.columns if template else None
    columns = assign_roles(table, spec.columns, in_prompt, [against] if against else [])
    choosing = bool(columns.choices) or "choices" in columns.roles
    target = columns.roles.get("target")
    if template and target and shows(spec.prompt or "", template, target):
        raise InputError(
            f'{declared.place("prompt")}: the prompt reads "{target}", the column of targets, and '
            "so shows the model its answer. Take it out. To offer the answer among others, name "
            'them as choices under "columns".'
        )
    whole = spec.target_format == "text" and not choosing and holds_lists(table, target)
    items = table_items(
        table, columns, template, draft=draft, lists="whole" if whole else "by_question"
    )
    if choosing:
        items = with_letters(items, spec.target_format)
    warnings = table_warnings(table, columns, templated=template is not None)
    if target and not whole:
        warnings |= list_warnings(items, table, target)
    if spec.target_format and not whole and not has_choices(items):
        raise InputError(
            f"{declared.place('target_format')}: target_format is for multiple choice, and "
            f'{table.path.name} has no choices. Name them under "columns", or remove it.'
        )
    reads_numbers = not scorers or "number" in scorers or "answer" in scorers
    if "target" in columns.roles and reads_numbers:
        items, respelt = with_decimal_points(items, table, columns.roles["target"])
        warnings |= respelt
    return items, warnings


def _examples(
    declared: _Declared, file: Path, items: Items, scorers: Sequence[ScorerLike]
) -> Items:
    examples, _ = _items(declared, declared.read(file), scorers)
    if not next(examples()).targets or has_choices(examples) != has_choices(items):
        raise InputError(
            f"{file.name}: examples need targets, and choices only if the items have them. "
            "Give it the same columns as the items."
        )
    return examples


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


def items_in(path: Path) -> Callable[[], Iterator[Item]]:
    table = read_table(path, expect=KNOWN_NAMES)
    # Items may have no targets yet, and a column "system" may name the system under test.
    named = {"target": None, "system": table.find("system_prompt", "system_message")}
    columns = assign_roles(table, named, None)
    return table_items(table, columns, None)
