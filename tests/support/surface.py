"""The public surface as facts that a user may rely on, each written `place: fact`.

`--limit=1` takes one value and `--stop...` repeats; `model@1` is a parameter's position.
"""

import dataclasses
import inspect
import typing

import click
from pydantic import BaseModel

import evalsure
from evalsure.cli import evalsure as command_line
from evalsure.core.evaluation import CheckResult
from evalsure.core.registry import TASKS
from evalsure.reports.results import Result
from support import program
from support.stored import printed
from support.tiny_models import save_tiny_model

# Their keys are a user's data, or describe what ran and differ by backend.
_OPEN = ("fingerprint", "state", "metadata", "confusion", "failed", "left_out", "budgets")


def without_torch():
    """Runs the program in the current folder."""
    results = program.measuring() | program.building()
    yield from _of_results(results)
    for line in ("show old", "export old"):
        yield from _keys(f"json {line.split()[0]}: ", printed(line))
    yield from _of_supplements()
    yield from _flags("evalsure", command_line)
    for module in (evalsure, evalsure.stats):
        for name in module.__all__:
            yield from _of_name(f"python {module.__name__}.{name}", getattr(module, name))


def with_torch(folder):
    return _of_results(program.looking_inside(str(save_tiny_model(folder / "model"))))


def _of_results(results):
    for command, (result, kind) in results.items():
        assert type(result) is kind
        assert all(isinstance(each, evalsure.Notice) for each in result.warnings)
        found = result.to_dict()
        assert found["warnings"] == [each.model_dump() for each in result.warnings]
        for each in found.get("estimates", ()):
            assert each.keys() >= evalsure.Estimate.model_fields.keys(), command
        for each in found.get("statements", ()):
            assert each.keys() == {*evalsure.Statement.model_fields, "text"}, command
        yield from _keys(f"json {command}: ", found)
        members = (name for name in dir(result) if not name.startswith("_"))
        yield from (f"python evalsure.{kind.__name__}: {name}" for name in members)


def _keys(path, value):
    if isinstance(value, list):
        for each in value:
            yield from _keys(path.removesuffix(".") + "[].", each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield path + key
            if key not in _OPEN:
                yield from _keys(f"{path}{key}.", each)


def _of_supplements():
    """From their declarations, since many need a real model."""

    def fields(path, annotation):
        if typing.get_origin(annotation) is None and inspect.isclass(annotation):
            declared = annotation.model_fields if issubclass(annotation, BaseModel) else {}
            for name, field in declared.items():
                yield path + name
                yield from fields(f"{path}{name}.", field.annotation)
        for each in typing.get_args(annotation):
            yield from fields(path, each)

    for entry in TASKS.values():
        entry.part("analysis", "result_of")
    for kind in CheckResult.__subclasses__():
        yield from fields(f"json supplement {kind.__name__.lower()}: ", kind)


def _flags(path, command):
    context = click.Context(command)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _flags(f"{path} {name}", command.get_command(context, name))
        return
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    required = [
        each.opts[-1] if each not in arguments else "ARGUMENT"
        for each in command.params
        if each.required
    ]
    yield f"flags {path}: requires({','.join(required)})"
    yield from (f"flags {path}: argument({at},{each.nargs})" for at, each in enumerate(arguments))
    for option in (each for each in command.params if each not in arguments):
        for name in (*option.opts, *option.secondary_opts):
            flag = f"flags {path}: {name}"
            yield flag if option.is_flag else f"{flag}={option.nargs}"
            yield from [f"{flag}..."] * option.multiple
            yield from (f"{flag}={each}" for each in getattr(option.type, "choices", ()))


def _of_name(path, value):
    yield f"{path}: exists"
    if inspect.isclass(value) and issubclass(value, Exception):
        yield from (f"{path}: is({base.__name__})" for base in value.__mro__[1:-3])
    elif inspect.isclass(value) and issubclass(value, BaseModel):
        fields = value.model_fields
        yield from (f"{path}: {name}" for name in fields)
        if value not in (evalsure.Estimate, evalsure.Statement):  # users only receive these
            yield f"{path}: requires({','.join(n for n in fields if fields[n].is_required())})"
    elif not (inspect.isclass(value) and issubclass(value, Result)):
        yield from _parameters(path, value)
        if inspect.isclass(value) and not dataclasses.is_dataclass(value):
            yield from (f"{path}: member({name})" for name in dir(value) if name[0] != "_")


def _parameters(path, function):
    required = []
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name.startswith("_"):
            continue
        yield f"{path}: {each.name}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{path}: {each.name}@{at}"
        if each.default is not each.empty:
            yield f"{path}: {each.name}={each.default!r}".replace(", ", ",")
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    yield f"{path}: requires({','.join(required)})"
