"""JSON in a reply, and whether it fits a schema. A schema never causes a download."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NoReturn

import regex

from evalsure.core.errors import InputError
from evalsure.scorers.matching import PATTERN_SECONDS
from evalsure.scorers.replies import clipped, quoted

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_MOST_OPENINGS = 1000
_NOTES = {"title", "description", "definitions", "$defs", "$schema", "$id", "$comment", "default"}
_BESIDE_OTHERS = {"then", "else", "minContains", "maxContains", "examples"}


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_no_constant)


def json_values(text: str, how: str) -> Iterator[Any]:
    """The whole reply, which may be one code fence, or with "anywhere" each object within it."""
    if how == "anywhere":
        for opening in islice(re.finditer(r'\{\s*["}]', text), _MOST_OPENINGS):
            with suppress(ValueError, RecursionError):
                yield _DECODER.raw_decode(text, opening.start())[0]
        return
    fenced = None if how == "as_typed" else _FENCED.fullmatch(text)
    with suppress(ValueError, RecursionError):
        yield _DECODER.decode(fenced[1] if fenced else text)


def misfit(value: Any, schema: Any) -> str:
    """Empty if the value fits."""
    from jsonschema.exceptions import best_match

    error = best_match(_validator(json.dumps(schema)).iter_errors(value))
    return f"At {error.json_path}, {clipped(error.message)}." if error else ""


def check_schema(schema: Any, place: str) -> None:
    if fault := _fault(json.dumps(schema)):
        raise InputError(f"{place}: {fault}")


@lru_cache(256)
def _fault(written: str) -> str:
    from jsonschema import SchemaError

    if not isinstance(schema := json.loads(written), dict):
        return f'{quoted(written)} is not a JSON Schema. Write one, such as {{"type": "object"}}.'
    try:
        kind = _dialect(schema)
        kind.check_schema(schema)
    except SchemaError as error:
        return f"the schema is not valid at {error.json_path}: {clipped(error.message)}. Mend it."
    # A validator passes over what it does not know, so an example would fit every reply.
    known = {*kind.VALIDATORS, *_NOTES, *_BESIDE_OTHERS}
    if unknown := [key for key in schema if key not in known and not key.startswith("x-")]:
        return (
            f'"{unknown[0]:.60}" is no keyword of JSON Schema, and would check nothing. Describe '
            'fields under "properties", and list those that must be there under "required".'
        )
    if outside := next((each for each in _references(schema) if not each.startswith("#")), None):
        return (
            f"the schema refers to {quoted(outside)}, and evalsure fetches no schema. Copy it "
            'under "$defs", and refer to "#/$defs/NAME".'
        )
    return ""


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(target := schema.get("$ref"), str):
            yield target
        schema = [*schema.values()]
    for each in schema if isinstance(schema, list) else ():
        yield from _references(each)


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    named = schema if isinstance(schema.get("$schema"), str) else {}
    return validators.validator_for(named, default=Draft202012Validator)


@lru_cache(256)
def _validator(written: str) -> Any:
    from jsonschema import ValidationError, validators
    from referencing import Registry

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not regex.search(wanted, value, timeout=PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    schema = json.loads(written)
    extend: Any = validators.extend
    kind = extend(_dialect(schema), {"pattern": pattern})
    # The default registry would fetch what it lacks.
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
