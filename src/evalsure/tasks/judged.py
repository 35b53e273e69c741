"""Giving a task's `judge` scorer its model, rubric and validation."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.judges import (
    JUDGE,
    Figure,
    JudgeConfig,
    JudgeOptions,
    Procedure,
    Validation,
    Way,
)
from evalsure.core.record import file_sha256, validated
from evalsure.core.task import Scorer, Task
from evalsure.files.documents import read_json
from evalsure.files.text import text_file
from evalsure.models.spec import is_local
from evalsure.scorers.judge import BUILT_IN_RUBRICS, DEFAULT_RUBRICS, FAITHFULNESS, judge_scorer

_LONGEST_RUBRIC = 20_000
_FILE_NAME = re.compile(r"\S+\.[A-Za-z]{1,5}|[.~]*/\S+")

_FIGURES = ("agreement", "kappa", "sensitivity", "specificity")
_REMEDY = "Make one with: evalsure agree RUN --rater COLUMN -o FILE.json"


def with_judge(task: Task, options: JudgeOptions) -> Task:
    """The task and its fallbacks, with a scorer in place of the name "judge"."""
    if not any(JUDGE in form.scorers for form in _forms(task)):
        return task
    if options.judge is None:
        raise InputError(f"{task.name}: the judge scorer needs a model. Add --judge MODEL.")
    # Beside checks, only some rows need have a target.
    first = next((each for each in task.iter_items() if each.targets or not each.checks), None)
    procedure = procedure_for(
        task.name,
        options,
        way_of(options),
        paired=options.against is not None,
        referenced=bool(first and first.targets),
    )
    scorer = judge_scorer(
        JudgeConfig(
            procedure=procedure,
            model=options.judge,
            url=options.judge_url,
            against=options.against,
            validation=validation_in(options),
        )
    )

    def bound(form: Task) -> Task:
        scorers = tuple(scorer if each == JUDGE else each for each in form.scorers)
        return replace(form, scorers=scorers, fallback=form.fallback and bound(form.fallback))

    return bound(task)


def judge_config_in(task: Task) -> JudgeConfig | None:
    scorers = (each for form in _forms(task) for each in form.scorers)
    return next((each.judge for each in scorers if isinstance(each, Scorer) and each.judge), None)


def procedure_for(
    task: str, options: JudgeOptions, way: Way, *, paired: bool, referenced: bool
) -> Procedure:
    rubric = None if options.rubric is None else rubric_text(options.rubric)
    if name := built_in_rubric(rubric):
        if paired:
            raise InputError(f"{task}: {name} judges one reply, and no pair. Write a rubric.")
        return built_in_procedure(name, way)
    if paired:
        return Procedure(kind="pair", rubric=rubric or DEFAULT_RUBRICS["pair"], way=way)
    if referenced:
        return Procedure(kind="reference", rubric=rubric or DEFAULT_RUBRICS["reference"], way=way)
    if rubric is None:
        raise InputError(
            f"{task}: the judge has nothing to go by. Add --rubric, --against or a target column."
        )
    return Procedure(kind="rubric", rubric=rubric, way=way)


def built_in_rubric(text: object) -> str | None:
    name = str(text).strip().casefold()
    return name if name in BUILT_IN_RUBRICS else None


def built_in_procedure(name: str, way: Way) -> Procedure:
    rubric = BUILT_IN_RUBRICS[name]
    return Procedure(kind="context" if name == FAITHFULNESS else "rubric", rubric=rubric, way=way)


def validation_in(options: JudgeOptions) -> Validation | None:
    return read_validation(options.judge_validation) if options.judge_validation else None


def rubric_source(rubric: str, folder: Path = Path()) -> str | Path:
    """A path if it names a file or looks meant to: a mistyped name must not become the rubric."""
    path = folder / os.path.expanduser(rubric)  # noqa: PTH111 (Path's raises on "~text")
    # Path.is_file raises on an overlong name.
    return path if os.path.isfile(path) or _FILE_NAME.fullmatch(rubric) else rubric  # noqa: PTH113


def rubric_text(given: str | Path) -> str:
    source = rubric_source(given) if isinstance(given, str) else given
    text = (text_file(source).read() if isinstance(source, Path) else source).strip()
    if not 0 < len(text) <= _LONGEST_RUBRIC:
        place = source.name if isinstance(source, Path) else "--rubric"
        raise InputError(
            f"{place}: the rubric has {len(text):,} characters. Say what a good response does, "
            f"in at most {_LONGEST_RUBRIC:,}."
        )
    return text


def way_of(options: JudgeOptions) -> Way:
    """Only a local model scores continuations through its chat template."""
    return options.judge_by or ("likelihood" if is_local(options.judge) else "text")


def _forms(task: Task) -> Iterator[Task]:
    yield task
    if task.fallback:
        yield from _forms(task.fallback)


def read_validation(path: Path) -> Validation:
    document = read_json(path)
    estimates = document.get("estimates") if isinstance(document, dict) else None
    if not isinstance(estimates, list) or "judge_identity" not in document:
        raise InputError(f"{path.name}: this is not a judge's validation. {_REMEDY}")
    if document["judge_identity"] is None:
        raise InputError(
            f"{path.name}: its verdicts did not come from a run with a judge, so nothing shows "
            f"which judge it is about. {_REMEDY}"
        )
    if _warns(document, "labels_follow_verdicts"):
        raise InputError(
            f"{path.name}: its rows were picked for labelling by their verdict, which distorts "
            "its figures. Label a random sample, as `evalsure dataset sample` draws it."
        )
    overall = [each for each in estimates if isinstance(each, dict) and not each.get("group")]
    figures = {}
    for name in _FIGURES:
        # The judge's own figures come before any between raters.
        found = next((each for each in overall if each.get("name") == name), {})
        if found.get("value") is not None:
            figures[name] = {key: found[key] for key in Figure.model_fields if key in found}
    if "agreement" not in figures:
        raise InputError(f"{path.name}: it compares no verdict with a label. {_REMEDY}")
    stated = {
        "file": path.name,
        "sha256": file_sha256(path),
        "judge_identity": document["judge_identity"],
        "reference": document.get("reference") or "unknown",
        "figures": figures,
        "items_changed": _warns(document, "items_changed"),
    }
    if isinstance(errors := document.get("judge_errors"), dict):
        stated |= {key: errors.get(key) for key in ("caught", "false_alarms")}
    return validated(Validation, stated, path.name)


def _warns(document: dict[str, Any], code: str) -> bool:
    warnings = found if isinstance(found := document.get("warnings"), list) else []
    return any(isinstance(each, dict) and each.get("code") == code for each in warnings)
