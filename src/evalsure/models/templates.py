"""The placeholders of a system file, such as {{ input }}.

A template is split once, and values are put between its pieces. So no value is ever read as a
template, or as the JSON around it.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evalsure.core.errors import InputError, suggestion
from evalsure.core.secrets import add_private

ENV, ROW = "env.", "row."
LEFT_OUT: Any = object()  # as a value: the key that would hold it is not sent

_PLACEHOLDER = re.compile(r"\{\{(?!\{)(.*?)\}\}", re.DOTALL)
_ELSEWHERE = {"prompt": "input", "sessionId": "session"}  # promptfoo's names


@dataclass(frozen=True)
class Template:
    pieces: tuple[str, ...]  # text and names by turns, with text first and last

    @classmethod
    def of(cls, text: str) -> "Template":
        pieces = _PLACEHOLDER.split(text)
        return cls(tuple(each.strip() if at % 2 else each for at, each in enumerate(pieces)))

    @property
    def names(self) -> tuple[str, ...]:
        return self.pieces[1::2]

    def value(self, values: Mapping[str, Any]) -> Any:
        """A placeholder that stands alone keeps its value's type."""
        if self.pieces[::2] == ("", ""):
            return values[self.pieces[1]]
        return self.text(values)

    def text(self, values: Mapping[str, Any]) -> str:
        pieces = enumerate(self.pieces)
        return "".join(as_text(values[each]) if at % 2 else each for at, each in pieces)


def as_text(value: object) -> str:
    if value is None or value is LEFT_OUT:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parsed(value: Any) -> Any:
    """JSON with a `Template` in place of each string."""
    if isinstance(value, dict):
        return {key: parsed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(parsed, value)]
    return Template.of(value) if isinstance(value, str) else value


def filled(value: Any, values: Mapping[str, Any]) -> Any:
    """The JSON that `parsed` stands for."""
    if isinstance(value, Template):
        return value.value(values)
    if isinstance(value, dict):
        pairs = ((key, filled(each, values)) for key, each in value.items())
        return {key: each for key, each in pairs if each is not LEFT_OUT}
    if isinstance(value, list):
        found = (filled(each, values) for each in value)
        return [None if each is LEFT_OUT else each for each in found]
    return value


def names_in(value: Any) -> Iterator[str]:
    """Of the placeholders in the strings of JSON."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from names_in(each)
    elif isinstance(value, str):
        yield from Template.of(value).names


def check_placeholders(value: Any, known: Collection[str], place: str) -> None:
    """`known` may hold the prefixes `ENV` and `ROW`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else ():
            if "{{" in key:
                raise InputError(f'{place}: the key "{key}" holds a placeholder. Only values can.')
        for each in value.values() if isinstance(value, dict) else value:
            check_placeholders(each, known, place)
    elif isinstance(value, str):
        template = Template.of(value)
        if any("{{" in text for text in template.pieces[::2]):
            raise InputError(f'{place}: a "{{{{" is not closed. Write it as {{{{ NAME }}}}.')
        for name in template.names:
            prefix, dot, rest = name.partition(".")
            if prefix + dot not in known or (dot and not rest):
                raise InputError(
                    f"{place}: {{{{ {name} }}}} is not known here. {_hint(name, known)}"
                )


def _hint(name: str, known: Collection[str]) -> str:
    spelt = [{ENV: "env.NAME", ROW: "row.COLUMN"}.get(each, each) for each in known]
    return suggestion(_ELSEWHERE.get(name, name), spelt) if spelt else "Write the value itself."


def environment_for(value: Any, place: str) -> dict[str, str]:
    """The variables that its placeholders name. From now on their values are in no output."""
    found = {}
    for name in (each for each in names_in(value) if each.startswith(ENV)):
        variable = name.removeprefix(ENV)
        if not (text := os.environ.get(variable, "").strip()):
            raise InputError(f"{place}: the environment variable {variable} is not set. Set it.")
        add_private(text, variable)
        found[name] = text
    return found
