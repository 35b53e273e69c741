"""The base of every stored or configured record."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, JsonValue, ValidationError

from evalsure.core.errors import InputError, suggestion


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
