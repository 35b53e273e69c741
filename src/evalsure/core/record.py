"""The base of every stored or configured record, its content hash, and options as records."""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, JsonValue, ValidationError

from evalsure.core.errors import InputError, suggestion

_SEVERAL = (list, tuple, set, range)

_encode = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), default=lambda record: record.identity()
).encode


def _without_surrogates(value: object) -> object:
    """JSON can spell half a surrogate pair, which UTF-8 cannot hold."""
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _cleaned(value: object) -> object:
    if isinstance(value, dict):
        return {_without_surrogates(key): _cleaned(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_cleaned, value)]
    return _without_surrogates(value)


# Text from outside: a file, a model or an exception.
Text = Annotated[str, BeforeValidator(_without_surrogates)]
JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(_cleaned)]


class Record(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True
    )

    def identity(self) -> dict[str, Any]:
        """What is hashed. Defaults are left out, so a new optional field changes no old hash."""
        return self.model_dump(mode="json", exclude_defaults=True)


R = TypeVar("R", bound=Record)


def validated(record: type[R], values: object, place: str) -> R:
    """Build a record from a user's values, or say which of them is wrong."""
    try:
        return record.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{place}: {describe_invalid(error, record)}") from None


def describe_invalid(error: ValidationError, record: type[Record] | None = None) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    # Pydantic puts the branch of a union, such as "tuple[str, ...]", in the path.
    path = [str(step) for step in problem["loc"] if "[" not in str(step) and step != "str"]
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        known = record.model_fields if record and len(path) == 1 else None
        return f'unknown key "{key}". ' + (suggestion(key, known) if known else "Remove it.")
    if problem["type"] == "missing":
        return f'"{key}" is missing. Add it.'
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not key:
        return f"{cause}."
    return f'"{key}" is {problem["input"]!r:.80}. {cause[0].upper()}{cause[1:]}.'


class Percent(float):
    """A fraction that was written with a percent sign, which suits only a range of 0 to 1."""


def parse_amount(value: object) -> float:
    """`0.001` or `0.1%`."""
    text = str(value).strip()
    try:
        number = Decimal(text.removesuffix("%").strip())
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > 300:
        raise ValueError(f'"{text}" is not a rate. Write a fraction or a percentage: 0.001, 0.1%')
    return Percent(number / 100) if text.endswith("%") else float(number)


def parse_rate(value: object) -> float:
    """A bare 5 is refused: it could be meant either way."""
    rate, text = float(parse_amount(value)), str(value).strip()
    if not 0 <= rate <= 1:
        hint = f" For a percentage, write {text}%" if "%" not in text and 1 < rate <= 100 else ""
        raise ValueError(f"{text} is not between 0 and 1 (100%).{hint}")
    return rate


Rate = Annotated[float, BeforeValidator(parse_rate)]


class Options:
    """The command line's flags, with underscores. None means that one was not given."""

    def __init__(self, place: str, given: Mapping[str, Any], *records: type[Record]) -> None:
        self._place, self._names = place, [*given]
        self._given = {name: value for name, value in given.items() if value is not None}
        if records:
            self.allow(*records)

    def allow(self, *records: type[Record]) -> None:
        known = dict.fromkeys(name for record in records for name in record.model_fields)
        for name in self._names:
            if name not in known:
                hint = suggestion(name, known)
                raise InputError(f'{self._place}: unknown option "{name}". {hint}')

    def beyond(self, *records: type[Record]) -> dict[str, Any]:
        """Those that none of the records has."""
        known = {name for record in records for name in record.model_fields}
        return {name: self._given.get(name) for name in self._names if name not in known}

    def any_of(self, record: type[Record]) -> bool:
        return not self._given.keys().isdisjoint(record.model_fields)

    def pick(self, record: type[R]) -> R:
        values = {}
        for name, field in record.model_fields.items():
            if name in self._given:
                value = self._given[name]
                single = _is_tuple(field.annotation) and not isinstance(value, _SEVERAL)
                values[name] = (value,) if single else value
        return validated(record, values, self._place)


def _is_tuple(annotation: object) -> bool:
    return any(get_origin(each) is tuple for each in (annotation, *get_args(annotation)))


def digest(*parts: Any) -> str:
    """128 bits of the SHA-256 of `parts` (JSON values and records) as canonical JSON."""
    return hashlib.sha256(_encode(parts).encode()).hexdigest()[:32]


def seed_from(*parts: Any) -> int:
    """A seed that depends only on `parts`. It has 31 bits, the most that all servers take."""
    return int(digest(*parts)[:8], 16) >> 1


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
