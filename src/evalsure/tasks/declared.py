"""Tasks that need no code: a table on its own, or a YAML file that says how to ask one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue

from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Check, Item, Label
from evalsure.core.judges import JUDGE, JudgeOptions, Way
from evalsure.core.record import Record
from evalsure.core.registry import SCORERS
from evalsure.core.task import ScorerLike, Task, scorer_name
from evalsure.core.usercode import relative_to
from evalsure.datasets.benchmark import CARD, ITEMS
from evalsure.datasets.context import names_material
from evalsure.files.documents import (
    Lines,
    object_table,
    place_of,
    read_yaml_with_lines,
    validated_at,
)
from evalsure.files.paths import with_paths
from evalsure.files.rows import Table, name_key
from evalsure.files.spool import read_once
from evalsure.files.table import read_table
from evalsure.models.spec import named_by_task
from evalsure.scorers.judge import BUILT_IN_RUBRICS, FAITHFULNESS
from evalsure.tasks.cells import READERS, Cell, is_filled, tools_in
from evalsure.tasks.checked import asked_and_checked
from evalsure.tasks.checks import (
    KEYS,
    PROMPTFOO,
    TOOLS,
    Checking,
    check_columns,
    check_warnings,
    checks_for_all,
    near_misses,
    with_cells,
)
from evalsure.tasks.columns import KNOWN_NAMES, SYNONYMS, assign_roles
from evalsure.tasks.items import Items, TargetFormat, has_choices, with_letters
from evalsure.tasks.judged import built_in_rubric, rubric_source
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.promptfoo import holds_assertions, promptfoo_columns
from evalsure.tasks.prompting import Asking
from evalsure.tasks.table import (
    Template,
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
    rubric: Name | tuple[Name, ...] | None = None
    against: Name | None = None
    judge_validation: Name | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    top_p: float | None = Field(default=None, gt=0, le=1)
    stop: OneOrMore = ()
    max_turns: int | None = Field(default=None, ge=1, le=100)
    max_cluster_size: int | None = Field(default=None, ge=1)
    # These hold for all rows, and are read as a cell of that name is.
    contains: Any = None
    not_contains: Any = None
    regex: Any = None
    json_schema: Any = None
    expected_tool: Any = None
    expected_arguments: Any = None
    expected_source: Any = None
    max_latency: Any = None
    max_cost: Any = None
    tools: Any = None


@dataclass(frozen=True)
class _Declared:
    path: Path
    spec: Spec
    lines: Lines = field(default_factory=dict)

    def place(self, key: str) -> str:
        return place_of(self.path, self.lines, key)

    def read(self, file: Path) -> Table:
        return read_table(file, expect=self.expected())

    def expected(self) -> list[str]:
        given = filter(None, (*self.spec.columns.values(), self.spec.against))
        named = [name for each in given for name in ((each,) if isinstance(each, str) else each)]
        return [
            *KNOWN_NAMES,
            *KEYS,
            *named,
            *variables(self.spec.prompt or "", self.place("prompt")),
        ]

    def cell(self, key: str) -> Cell:
        value = getattr(self.spec, key)
        value = [*value] if isinstance(value, tuple) else value
        return Cell(value, self.place(key), self.path.parent)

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


def task_on(table: Table, path: Path, spec: Spec, lines: Lines, options: TaskOptions) -> Task:
    """The task in the file at `path`, on a table that has been read already."""
    return _task(_Declared(path, spec, lines), table, options)


def task_over(made: Task, path: Path, spec: Spec, lines: Lines, options: TaskOptions) -> Task:
    """`made` with the file's scorers in place of its own, and with its checks added."""
    declared, against = _Declared(path, spec, lines), options.against or spec.against
    row = dict.fromkeys(["input", *filter(None, [against])], "")
    table = object_table(path, "item ", lambda: ((n, row) for n, _ in enumerate(made.iter_items())))
    own = [relative_to(path.parent, scorer) for scorer in spec.scorer or spec.scorers]
    scorers, checking = _checking(declared, table, options.scorer or own or made.scorers, options)
    checked = with_cells(made.iter_items, table, checking, ())

    def items() -> Iterator[Item]:
        for item in checked():  # a check that it had already counts once
            checks = {each.model_dump_json(): each for each in item.checks}
            yield item.model_copy(update={"checks": (*checks.values(),)})

    held = {each.name: each for item in items() for each in item.checks}
    judging = _judging(declared, table, options, scorers, Checking(for_all=(*held.values(),)))
    task = replace(made, scorers=scorers)
    return asked_and_checked(task, items, Asking(), judging, options.allow_unsandboxed)


def declared_items(path: Path) -> tuple[list[Item], Spec, dict[str, str]]:
    """All the items of a table or a YAML task, with its settings and warnings."""
    if path.suffix.lower() in (".yaml", ".yml"):
        declared, table = _from_yaml(path, *read_yaml_with_lines(path), None)
    else:
        declared = _Declared(path, Spec())
        table = declared.read(path)
    spec = declared.spec
    scorers, checking = _checking(declared, table, spec.scorer or spec.scorers, TaskOptions())
    items, warnings = _items(declared, table, scorers, spec.against, checking, draft=True)
    # The items now carry the rubrics that are checks.
    own = {"scorer": (), "scorers": (*scorers,)} if spec.scorers else {"scorer": (*scorers,)}
    spec = spec.model_copy(update=own if JUDGE in scorers else {**own, "rubric": None})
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
        table = with_paths(object_table(path, f"{path.name}:", lambda: rows), declared.expected())
    else:
        raise InputError(f'{path.name}: there are no items. Add "data" or "items", or pass --data.')
    return declared, table


def _task(declared: _Declared, table: Table, options: TaskOptions) -> Task:
    spec, path = declared.spec, declared.path
    own_scorers = [relative_to(path.parent, scorer) for scorer in spec.scorer or spec.scorers]
    scorers, checking = _checking(declared, table, options.scorer or own_scorers, options)
    judging = _judging(declared, table, options, scorers, checking)
    items, warnings = _items(declared, table, scorers, judging.against, checking)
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
    return asked_and_checked(task, items, asking, judging, options.allow_unsandboxed)


def _checking(
    declared: _Declared, table: Table, scorers: Sequence[ScorerLike], options: TaskOptions
) -> tuple[list[ScorerLike], Checking]:
    """The scorers that are no checks, and the checks of the file's keys, the flags and the rows."""
    spec = declared.spec
    cells = {key: declared.cell(key) for key in READERS if is_filled(getattr(spec, key))}
    if options.rubric:
        cells["rubric"] = Cell(str(options.rubric), "--rubric", Path())
    grounded = False
    if JUDGE in scorers:  # the rubric is that scorer's
        grounded = "rubric" in cells and built_in_rubric(cells.pop("rubric").text) == FAITHFULNESS
    elif options.scorer and JUDGE in (spec.scorer or spec.scorers) and not options.rubric:
        cells.pop("rubric", None)  # and goes with it
    built_in = [each for each in scorers if isinstance(each, str) and each in BUILT_IN_RUBRICS]
    scorers = [each for each in scorers if each not in built_in]
    checking = Checking(
        columns=_check_columns(declared, table, scorers, judged=bool(options.judge or spec.judge)),
        for_all=(*checks_for_all(cells), *(Check(name=each) for each in built_in)),
        tools=(*tools_in(declared.cell(TOOLS)),) if is_filled(spec.tools) else (),
        grounded=grounded,
        keeps_cells=any(map(_is_own, scorers)),
    )
    return scorers, checking


def _check_columns(
    declared: _Declared, table: Table, scorers: Sequence[ScorerLike], *, judged: bool
) -> dict[str, str]:
    """A column that the task gives another use is no check."""
    spec = declared.spec
    stated = (n if isinstance(n, tuple) else [n] for n in spec.columns.values() if n)
    answers = {*map(name_key, ("target", *SYNONYMS["target"].split()))}
    graded = scorers or spec.columns.get("target") or answers & {*map(name_key, table.columns)}
    # As in "Explain {{ regex }}". With nothing else to grade by, it can only be meant as a check.
    shown = variables(spec.prompt or "", declared.place("prompt")) if graded else set()
    shown -= {"json_schema", "rubric"}
    own = [_name_of(each) for each in scorers if _is_own(each)]
    read_by_own = [*own, *["rubric"] * (bool(own) and not judged)]
    taken = {*map(table.find, (*chain(*stated), *shown, *read_by_own))} - {None}
    columns = check_columns(table, spec.columns, {*map(str, taken)})
    asserting = [each for each in promptfoo_columns(table) if each not in taken]
    if scorers and len(asserting) == 1 and not holds_assertions(table, asserting[0]):
        asserting = []  # bare answers, for that scorer
    free = (each for each in table.columns if name_key(each) in answers and each not in taken)
    asserting += [each for each in free if holds_assertions(table, each, share=0.5)]
    return columns | dict.fromkeys(asserting, PROMPTFOO)


def _is_own(scorer: ScorerLike) -> bool:
    return not (isinstance(scorer, str) and (scorer == JUDGE or scorer in SCORERS.built_in))


def _name_of(scorer: ScorerLike) -> str:
    return scorer_name(scorer).rpartition(":")[2] or getattr(scorer, "__name__", "")


def _judging(
    declared: _Declared,
    table: Table,
    options: TaskOptions,
    scorers: Sequence[ScorerLike],
    checking: Checking,
) -> JudgeOptions:
    """The file's keys about a judge, under the flags."""
    spec, folder, keys = declared.spec, declared.path.parent, set(JudgeOptions.model_fields)
    stated = spec.model_dump(include=keys, exclude_none=True)
    if JUDGE not in scorers:
        keys -= {"rubric", "against"}
        stated.pop("rubric", None)
        unused = stated.keys() - keys if checking.may_judge else stated.keys()
        if unused and not options.scorer:
            key = min(unused)
            raise InputError(f'{declared.place(key)}: "{key}" has no use. Add "scorer: judge".')
        if not checking.may_judge:
            return JudgeOptions()
        options.refuse("against", because="A check judges one reply, and only --scorer judge two")
        stated.pop("against", None)
    if options.judge is not None:
        stated.pop("judge_url", None)  # it is another model's
    elif spec.judge:
        stated["judge"] = named_by_task(spec.judge, folder, declared.place("judge"))
    if spec.rubric and JUDGE in scorers:
        if not isinstance(spec.rubric, str):
            raise InputError(f'{declared.place("rubric")}: for several, remove "scorer: judge".')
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
    against: str | None,
    checking: Checking,
    *,
    draft: bool = False,
) -> tuple[Items, dict[str, str]]:
    spec = declared.spec
    template = (
        compile_template(spec.prompt, table, declared.place("prompt")) if spec.prompt else None
    )
    in_prompt = template.columns if template else None
    roles = {role: name for role, name in spec.columns.items() if role in SYNONYMS}
    reserved = [*filter(None, [against]), *checking.columns]
    columns = assign_roles(table, roles, in_prompt, reserved)
    misnamed = [
        *near_misses(table, {*columns.used, *columns.context, *reserved, *(in_prompt or ())})
    ]
    if misnamed and not checking.keeps_cells:  # a scorer of the user's own may read it
        raise InputError(misnamed[0])
    choosing = bool(columns.choices) or "choices" in columns.roles
    target = columns.roles.get("target")
    if template and target and shows(spec.prompt or "", template, target):
        raise InputError(
            f'{declared.place("prompt")}: the prompt reads "{target}", the column of targets, and '
            "so shows the model its answer. Take it out. To offer the answer among others, name "
            'them as choices under "columns".'
        )
    whole = spec.target_format == "text" and not choosing and holds_lists(table, target)
    draft = draft or checking.has_checks(table)
    items = table_items(
        table, columns, template, draft=draft, lists="whole" if whole else "by_question"
    )
    context = columns.context or _context_in(template)
    items = with_cells(items, table, checking, context)
    if choosing:
        items = with_letters(items, spec.target_format)
    warnings = table_warnings(table, columns, templated=template is not None)
    if misnamed:
        warnings["column_not_checked"] = misnamed[0]
    warnings |= check_warnings(table, checking, spec.columns)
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


def _context_in(template: Template | None) -> list[str]:
    return [*filter(names_material, template.reads)] if template else []


def _examples(
    declared: _Declared, file: Path, items: Items, scorers: Sequence[ScorerLike]
) -> Items:
    table = declared.read(file)
    unused = Checking(check_columns(table, {}), keeps_cells=True)
    examples, _ = _items(declared, table, scorers, None, unused)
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
        if role not in (roles := (*SYNONYMS, *KEYS)):
            raise InputError(f'{place}: unknown role "{role}". {suggestion(role, roles)}')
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
