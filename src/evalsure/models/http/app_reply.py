"""Finding the parts of a reply in an application's JSON, by the paths of its system file."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from evalsure.core.calls import Reply
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.premises import Premise
from evalsure.core.wording import counted
from evalsure.models.http.transport import Unusable
from evalsure.models.reported import Misshapen, reply_from, shape_of
from evalsure.models.system import ReplyPaths, System
from evalsure.models.templates import as_text

Node = dict[str, Any]  # of a parsed expression

_ABSENT, _NULL, _FILLED = range(3)
_NO_ERROR = re.compile(r"\W*(none|null|false|0|ok|success|no.?errors?)?\W*", re.IGNORECASE)
_LISTS = ("context", "sources", "tool_calls")


class _Watched(TreeInterpreter):
    """Notes the most that each field of an expression met."""

    def __init__(self) -> None:
        super().__init__()
        self.met: dict[int, int] = {}

    def visit_field(self, node: Any, value: Any) -> object:
        has = isinstance(value, dict) and node["value"] in value
        found = super().visit_field(node, value)
        level = _ABSENT if not has else _NULL if found is None else _FILLED
        self.met[id(node)] = max(level, self.met.get(id(node), _ABSENT))
        return found


def _of_elements(node: Any, inside: bool = False) -> Iterator[Node]:
    """The fields that are asked of each element of a list, and have no stated alternative."""
    if not isinstance(node, dict):  # the bounds of a slice
        return
    kind, children = node["type"], node["children"]
    if kind == "field" and inside:
        yield node
    asked = [inside] * len(children)
    if kind in ("projection", "value_projection", "filter_projection"):
        asked[1:] = [True, False][: len(children) - 1]  # a filter may test that a field exists
    elif kind == "comparator":
        asked = [all(each.get("value", True) is not None for each in children)] * 2
    elif kind == "or_expression" or node.get("value") == "not_null":
        asked[:-1] = [False] * (len(children) - 1)
    for child, each in zip(children, asked, strict=True):
        yield from _of_elements(child, each)


class _Path:
    """JMESPath skips the elements that lack a field, so a misspelt one gives an empty list."""

    def __init__(self, text: str, place: str) -> None:
        try:
            self._tree = jmespath.compile(text).parsed
        except (JMESPathError, RecursionError):
            raise InputError(
                f"{place}: {text!r} is not a JMESPath expression. Write it as data.answer or "
                'sources[].text, with double quotes around a key such as "my-key".'
            ) from None
        self.text, self.place = text, place
        self._needed = [*_of_elements(self._tree)]
        self._watched = _Watched()
        self.seen = False  # whether any reply had all the keys that it asks for

    def find(self, payload: object) -> Any:
        """Raises `LookupError` with the cause if the path is wrong for this reply."""
        met = self._watched.met
        met.clear()
        try:
            found = self._watched.visit(self._tree, payload)
        except (JMESPathError, TypeError, RecursionError):
            raise LookupError("has a function that cannot be applied") from None
        least = _NULL if found else _FILLED
        for node in self._needed:
            if met.get(id(node), _FILLED) < least:
                raise LookupError(f'finds "{node["value"]}" in no element of the list')
        self.seen |= bool(found) or _ABSENT not in met.values()
        return found


class ReplyReader:
    def __init__(self, system: System, paths: ReplyPaths, redact: Callable[[str], str]) -> None:
        self._paths = {
            field: _Path(text, system.place("http", "reply", field))
            for field, text in paths.model_dump(exclude_none=True).items()
        }
        self._redact = redact
        self._replies = 0
        self._absent: Counter[str] = Counter()
        self._shapes: dict[str, str] = {}  # by field, of the first reply that lacked it
        self._unread = ""  # a filled list or object that no path names
        self._beside_errors = 0
        self._first_error = ""

    def read(self, payload: Any, stop: Sequence[str], latency: float) -> Reply:
        stated = "error" in self._paths
        usual = payload.get("error") if isinstance(payload, dict) else None
        error = self._said(self._find("error", payload) if stated else usual)
        if error and (stated or not self._has_answer(payload)):
            raise CallFailed("app_error", f"The application reported an error: {error}", own=True)
        fields = {
            key: self._find(key, payload) for key in self._paths.keys() - {"error", "session"}
        }
        try:
            reply = reply_from(fields, stop, latency)
        except Misshapen as wrong:
            found = fields[wrong.field]
            cause = f"gives {shape_of(found)}, not {wrong.wanted}"
            raise self._no_match(wrong.field, payload, None if found is None else cause) from None
        self._note(fields, payload, error)
        return reply

    def session_in(self, payload: object, known: object) -> object:
        """An application may name its conversation only once."""
        found = self._find("session", payload)
        if isinstance(found, str | int) and found != "":
            return found
        if known is None:
            raise self._no_match("session", payload)
        return known

    def premises(self) -> Iterator[Premise]:
        if lacking := [
            key for key in self._shapes if self._absent[key] or not self._paths[key].seen
        ]:
            causes = (self._lacking(key) for key in lacking)
            fix = "Correct the path."
            if any(key in _LISTS and "||" not in self._paths[key].text for key in lacking):
                fix += " If the application leaves out a list that is empty, end it with || `[]`."
            cause = f"{' '.join(causes)} Such a reply was {self._shapes[lacking[0]]}."
            yield Premise(code="path_not_matched", cause=cause, fix=fix, blocks="nothing")
        if self._unread and not self._paths["tool_calls"].seen:
            cause = (
                f'The path of "tool_calls" never matched, so no call was seen, while replies held '
                f'"{self._unread}", which no path reads.'
            )
            yield Premise(
                code="calls_may_be_unread",
                cause=cause,
                fix="Correct the path or, if it is right, add --waive paths.",
                blocks="support",
                waiver="paths",
                if_waived="The application is taken to have called no tool.",
            )
        if self._beside_errors:
            yield Premise(
                code="answer_with_error",
                cause=f"{counted(self._beside_errors, 'answer')} came with an error, and counted "
                f"as the application's own. The first error: {self._first_error}",
                fix='If such a call has failed, add error: error under "reply".',
                blocks="nothing",
            )

    def _lacking(self, field: str) -> str:
        count = self._absent[field] or self._replies
        return (
            f'The path of "{field}", {self._paths[field].text}, matched nothing in {count:,} of '
            f"{counted(self._replies, 'reply', 'replies')}."
        )

    def _note(self, fields: dict[str, Any], payload: object, error: str) -> None:
        self._replies += 1
        self._beside_errors += bool(error)
        self._first_error = self._first_error or error
        for field, value in fields.items():
            self._absent[field] += value is None
            if field == "tool_calls" and value is not None and not self._paths[field].seen:
                self._unread = self._unread or next(self._unread_in(payload), "")
            if field not in self._shapes and (value is None or not self._paths[field].seen):
                self._shapes[field] = self._redact(shape_of(payload))

    def _unread_in(self, payload: object) -> Iterator[str]:
        named = {field: re.findall(r"[\w-]+", each.text) for field, each in self._paths.items()}
        own, others = named.pop("tool_calls"), {*chain(*named.values())}
        for key, value in payload.items() if isinstance(payload, dict) else ():
            if key in others or (key in own and isinstance(value, dict)):
                yield from self._unread_in(value)
            elif value and isinstance(value, list | dict):
                yield self._redact(f"{key:.60}")

    def _find(self, field: str, payload: object) -> Any:
        try:
            return self._paths[field].find(payload)
        except LookupError as error:
            raise self._no_match(field, payload, str(error)) from None

    def _has_answer(self, payload: object) -> bool:
        try:
            return bool(as_text(self._paths["text"].find(payload)).strip())
        except LookupError:
            return False

    def _said(self, error: object) -> str:
        """Empty for the ways in which applications say that there was no error."""
        parts = error.values() if isinstance(error, dict) else [error]
        if all(not each or _NO_ERROR.fullmatch(as_text(each)[:40]) for each in parts):
            return ""
        return f"{self._redact(as_text(error)[:20_000])[:300]!r}."

    def _no_match(self, field: str, payload: object, cause: str | None = None) -> Unusable:
        path = self._paths[field]
        return Unusable(
            "no_match",
            f'{path.place}: the path of "{field}", {path.text}, {cause or "matches nothing"}. The '
            f"reply is {self._redact(shape_of(payload))}. Correct the path.",
        )
