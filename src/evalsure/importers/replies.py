"""A table of replies that exist already, taken apart into its questions and those replies."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from statistics import median
from typing import Any

from evalsure.core.calls import Reply
from evalsure.core.errors import InputError
from evalsure.core.trial import Failure
from evalsure.files.cells import number_reader, to_label, to_text
from evalsure.files.rows import Row, Table, name_key, name_words
from evalsure.importers.chats import Chat, chat_in, parsed, text_in
from evalsure.importers.failures import NO_SCORE, failure_columns
from evalsure.models.reported import Misshapen, reply_from

# Beside the reply's, the usual names of each role's column, in order of preference.
_USUAL = {
    "context": "context contexts retrieved_context retrieved_contexts retrieval_context retrieved",
    "sources": "sources retrieved_sources",
    "tool_calls": "tool_calls tools_called actions",
    "latency": "latency_ms duration_ms response_time_ms latency_s latency_seconds latency",
    "cost": "cost cost_usd total_cost",
    "usage": "usage token_usage",
    "input_tokens": "input_tokens prompt_tokens",
    "output_tokens": "output_tokens completion_tokens",
    "model": "model model_name model_id",
    "date": "timestamp created_at datetime date",
}
ROLES = ("output", *_USUAL)
NAMES = ["output", "response", "reply", *(n for names in _USUAL.values() for n in names.split())]

_REPLY = re.compile(
    r"(model|llm|ai|assistant|(chat)?bot|agent|app|actual|generated|predicted|final)*"
    r"(output|response|reply|completion|prediction|generation)(text|content)?"
    r"|(model|llm|ai|assistant|(chat)?bot|agent|app|actual|generated|predicted)+answer"
    r"|generatedtext"
)
_TARGETS = ("target", "expected", "expected_answer", "expected_output", "ground_truth", "reference")
_CHATS = ("messages", "conversation", "input", "prompt")
_LISTS = ("context", "sources", "tool_calls")
_NUMBERS = ("latency", "cost", "input_tokens", "output_tokens")
_A_NAME = re.compile(r"(\S+ ){0,2}\S*[^\s.!?。]")  # unlike a system prompt
_SAMPLED_ROWS = 2000
_MOST_SYSTEMS = 50
_SLOWEST = 100  # seconds; a usual latency above this is probably in milliseconds
_FIRST_DATE, _LAST_DATE = 10**9, 10**10  # in seconds since 1970


@dataclass(frozen=True)
class Log:
    """One system's rows."""

    system: str
    questions: Table  # without the columns that hold its replies
    replies: Callable[[], Iterator[Reply | Failure]]  # one for each of those rows
    date: datetime | None  # of the latest


def read_logs(table: Table, named: Mapping[str, str | None], taken: Collection[str]) -> list[Log]:
    """`named` is the user's word on some of `ROLES`. The `taken` columns have other roles."""
    reader = _Reader(table, named, taken)
    names = [*dict.fromkeys(filter(None, map(reader.system_of, table)))]
    if len(names) > _MOST_SYSTEMS:
        raise InputError(
            f'{table.path.name}: "{reader.naming[0]}" names {len(names):,} systems. To take all '
            'rows as one system\'s, rename it, or write "columns: {model: null}" in a YAML task.'
        )
    if not names[1:]:
        return [reader.log(names[0] if names else table.path.name.partition(".")[0], table.rows)]
    for row in (row for row in table if not reader.system_of(row)):
        raise InputError(f'{row.place}: "{reader.naming[0]}" is empty. Name the system asked.')

    def rows_of(name: str) -> Iterator[Row]:
        return (row for row in table if reader.system_of(row) == name)

    return [reader.log(name, partial(rows_of, name)) for name in names]


class _Reader:
    def __init__(
        self, table: Table, named: Mapping[str, str | None], taken: Collection[str]
    ) -> None:
        self._table, self._sample = table, [*islice(table, _SAMPLED_ROWS)]
        if not self._sample:
            raise InputError(f"{table.path.name}: there are no rows under the header. Add some.")
        self._roles = roles = {role: table.column(name) for role, name in named.items() if name}
        taken = {*taken, *roles.values()}
        for role, usual in _USUAL.items():
            found = (each for each in map(table.find, usual.split()) if each and each not in taken)
            if role not in named and (column := next(found, None)):
                roles[role] = column
        chats = (each for each in map(table.find, _CHATS) if each and each != roles.get("output"))
        self._chat = next(
            (c for c in chats if any(self._chat_in(r, c) for r in self._sample)), None
        )
        if "output" not in named and (column := self._reply_column(taken)):
            roles["output"] = column
        self.naming = [*self._system_columns(taken), *filter(None, [roles.get("model")])]
        cells = {
            c: [to_label(row.values[c]).lower() for row in self._sample] for c in table.columns
        }
        self._failing = failure_columns(table, cells, [roles.get("output") or self._chat or ""])
        self._numbers = {
            role: number_reader(table, roles[role]) for role in _NUMBERS & roles.keys()
        }
        self._per_second = self._latency_unit()
        # A blank cell is an empty list only in a log that is seen to record the list.
        self._recorded = {role for row in table for role, has in self._lists(row).items() if has}

    def system_of(self, row: Row) -> str:
        return " + ".join(filter(None, (to_label(row.values[each]) for each in self.naming)))

    def log(self, system: str, rows: Callable[[], Iterator[Row]]) -> Log:
        own = {*(column for role, column in self._roles.items() if role != "date"), *self.naming}
        names = {column: column for column in self._table.columns if column not in own}
        if self._chat and not self._table.find("messages", "input", "prompt", "question"):
            names[self._chat] = "messages"

        def question(row: Row) -> Row:
            values = {name: row.values[column] for column, name in names.items()}
            if self._chat and (chat := self._chat_in(row, self._chat)):
                values[names[self._chat]] = chat.prompt
            return Row(row.source, row.line, values)

        questions = replace(
            self._table, columns=(*names.values(),), rows=lambda: map(question, rows())
        )
        dates = (_date(row.values.get(self._roles.get("date", ""))) for row in rows())
        latest = max(filter(None, dates), default=None)
        return Log(system, questions, lambda: map(self._reply, rows()), latest)

    def _chat_in(self, row: Row, column: str | None) -> Chat | None:
        return chat_in(row.values[column], row.place) if column else None

    def _reply_column(self, taken: Collection[str]) -> str | None:
        """Elsewhere, "output" and "answer" are names for the target, so neither is guessed at."""
        table, name = self._table, self._table.path.name
        found = [c for c in table.columns if c not in taken and _REPLY.fullmatch(name_key(c))]
        if found[1:]:
            raise InputError(
                f'{name}: both "{found[0]}" and "{found[1]}" could be the reply. If one is the '
                'right answer, rename it "target". Or name the reply in a --task file: '
                f"columns: {{output: {found[1]}}}."
            )
        chats = (self._chat_in(row, self._chat) for row in self._sample)
        if found or any(chat and chat.reply is not None for chat in chats):
            return found[0] if found else None
        if (answer := table.find("answer")) and answer not in taken and table.find(*_TARGETS):
            return answer
        shown = ", ".join(f'"{column:.30}"' for column in table.columns[:12])
        raise InputError(
            f"{name}: no column is named output, response or reply; found {shown}. Rename the one "
            "that holds the replies, or name it in a --task file: columns: {output: NAME}."
        )

    def _system_columns(self, taken: Collection[str]) -> Iterator[str]:
        if (column := self._table.find("system_name", "system")) and column not in taken:
            cells = [*filter(None, (to_label(row.values[column]) for row in self._sample))]
            if cells and all(map(_A_NAME.fullmatch, cells)):
                yield column

    def _latency_unit(self) -> int:
        if not (column := self._roles.get("latency")):
            return 1
        unit = "".join(name_words(column)[-1:])
        if unit in ("ms", "millis", "milliseconds"):
            return 1000
        usual = median(
            [*filter(None, (self._number(row, "latency") for row in self._sample))] or [0]
        )
        if usual > _SLOWEST and unit not in ("s", "sec", "seconds"):
            raise InputError(
                f'{self._table.path.name}: "{column}" is usually about {usual:g}, which could be '
                'seconds or milliseconds. Rename it "latency_ms" or "latency_s".'
            )
        return 1

    def _cell(self, row: Row, role: str) -> object:
        """None also for the words that programs write for nothing, such as NaN."""
        cell = row.values[self._roles[role]] if role in self._roles else None
        return None if isinstance(cell, str) and cell.strip().lower() in NO_SCORE else parsed(cell)

    def _number(self, row: Row, role: str) -> float | None:
        return None if self._cell(row, role) is None else self._numbers[role](row)

    def _lists(self, row: Row) -> dict[str, Any]:
        found = {role: self._cell(row, role) for role in _LISTS}
        if "tool_calls" not in self._roles and (chat := self._chat_in(row, self._chat)):
            found["tool_calls"] = chat.calls or None
        return found

    def _text(self, row: Row) -> str | None:
        chat = self._chat_in(row, self._chat)
        said = chat.reply if chat else None
        if "output" not in self._roles:
            return said
        text = text_in(row.values[column := self._roles["output"]])
        if said is not None and text and text.strip() != said.strip():
            raise InputError(
                f'{row.place}: "{self._chat}" ends in a reply, and "{column}" holds another. If '
                'that is the right answer, rename it "target". Otherwise remove one of them.'
            )
        return text if said is None else said

    def _reply(self, row: Row) -> Reply | Failure:
        text, remark = self._text(row), self._failing.remark(row.values)
        fields = self._lists(row)
        if not ((text or "").strip() or fields["tool_calls"]):
            # With no reply to judge, "failed" is no verdict, and an error no reason for one.
            remark = replace(self._failing, of_calls=self._failing.statuses).remark(row.values)
            if remark and remark.kind != "cut":
                remark = remark._replace(kind="failed")
            elif text is None:
                return Failure(code="no_reply", message="The log has no reply.", transient=False)
        if remark and remark.kind == "failed":
            return Failure(code="logged_error", message=remark.text[:1000], transient=False)
        fields |= {role: [] for role in self._recorded if fields[role] is None}
        reply = self._with_figures(row, fields | {"text": text or ""})
        cut = {"stop_reason": "length", "cut_by": "test"}
        return reply.model_copy(update=cut) if remark and remark.kind == "cut" else reply

    def _with_figures(self, row: Row, fields: dict[str, Any]) -> Reply:
        numbers = {role: self._number(row, role) for role in self._numbers}
        for role, number in numbers.items():
            if number is not None and not 0 <= number < 2**31:
                raise InputError(f'{row.place}: "{self._roles[role]}" is {number:g}. Correct it.')
        counts = {role: numbers.get(role) for role in ("input_tokens", "output_tokens")}
        usage = self._cell(row, "usage") or counts
        try:
            reply = reply_from(fields | {"usage": usage, "cost": numbers.get("cost")}, (), 0)
        except Misshapen as error:
            column = self._roles.get(error.field, self._chat)
            raise InputError(
                f'{row.place}: "{column}" must be {error.wanted}. Correct it, or leave the column '
                f"out in a YAML task: columns: {{{error.field}: null}}."
            ) from None
        latency = numbers.get("latency")
        return reply.model_copy(update={"latency": latency and latency / self._per_second})


def _date(cell: object) -> datetime | None:
    """Only forms that are read alike everywhere. With no zone, it is taken as UTC."""
    text = to_text(cell).strip()
    with suppress(ValueError):
        for seconds in (float(text), float(text) / 1000):
            if _FIRST_DATE < seconds < _LAST_DATE:
                return datetime.fromtimestamp(seconds, UTC)
    with suppress(ValueError, OverflowError):
        date = datetime.fromisoformat(text)
        return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    return None
