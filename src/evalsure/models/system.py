"""Reading a system file: a name, and a model with its settings or an application's endpoint."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Prices
from evalsure.core.model import Fingerprint, ModelOptions
from evalsure.core.record import Record, Text, digest
from evalsure.core.secrets import marks_secret
from evalsure.files.documents import Lines, place_of, read_yaml_with_lines, validated_at
from evalsure.files.text import text_file
from evalsure.models.templates import (
    ENV,
    ROW,
    as_text,
    check_placeholders,
    environment_for,
    filled,
    names_in,
    parsed,
)

# One word with a slash or an ending, or anything that ends as a text file does.
_FILE_NAME = re.compile(r"\S+\.[A-Za-z0-9]{1,8}|\S*[/\\]\S*|[^\n]*\.(?i:txt|md|prompt|j2|jinja2?)")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_TEMPLATED = ("base_url", "headers", "body")
_FOR_HTTP = {"name", "http", "system_prompt", "prices"} | {
    *("model_version", "concurrency", "timeout", "retries")
}

# YAML reads a bare 2 as a number.
Word = Annotated[Text, BeforeValidator(lambda v: as_text(v) if isinstance(v, int | float) else v)]


class ReplyPaths(Record):
    """JMESPath expressions."""

    text: str
    context: str | None = None
    sources: str | None = None
    tool_calls: str | None = None
    usage: str | None = None
    cost: str | None = None
    session: str | None = None
    error: str | None = None


class Http(Record):
    url: str
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH"], BeforeValidator(lambda name: str(name).upper())
    ] = "POST"
    headers: dict[str, Word] = Field(default_factory=dict)
    body: JsonValue = None
    reply: ReplyPaths


class Stated(ModelOptions):
    """The keys of the file."""

    name: Word | None = Field(default=None, min_length=1, max_length=200)
    model: str | None = Field(default=None, min_length=1)
    http: Http | None = None
    key_env: str | None = None
    system_prompt: Text | None = None
    prices: Prices | None = None
    model_version: Word | None = None
    revision: Word | None = None
    headers: dict[str, Word] = Field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class System:
    path: Path
    stated: Stated
    lines: Lines

    @property
    def name(self) -> str:
        return self.stated.name or self.path.stem

    def place(self, *keys: str) -> str:
        return place_of(self.path, self.lines, *keys)

    @property
    def templates(self) -> dict[str, Any]:
        """The URL, headers and body as they are written, by their keys."""
        if http := self.stated.http:
            return {"url": http.url, "headers": http.headers, "body": http.body}
        return {key: getattr(self.stated, key) for key in _TEMPLATED}

    @property
    def reads_environment(self) -> bool:
        names = names_in(self.templates)
        return bool(self.stated.key_env) or any(each.startswith(ENV) for each in names)

    def environment(self) -> dict[str, str]:
        """By placeholder, such as "env.TOKEN"."""
        above = ("http",) if self.stated.http else ()
        found: dict[str, str] = {}
        for key, value in self.templates.items():
            found |= environment_for(value, self.place(*above, key))
        return found

    def options(self, flags: ModelOptions) -> ModelOptions:
        """The file's, under the flags."""
        own = {key: getattr(self.stated, key) for key in ModelOptions.model_fields}
        if not self.stated.http:
            own |= filled(parsed(self.templates), self.environment())
        if own["base_url"] and flags.base_url not in (None, own["base_url"]):
            raise InputError(
                f"{self.place('base_url')}: the file names its own server, which its keys are "
                "for. Leave out --base-url."
            )
        given = {key: getattr(flags, key) for key in flags.identity()}
        merged = {key: own[key] | given[key] for key in ("headers", "body") if key in given}
        return ModelOptions(**own | given | merged)

    def prompt(self) -> str | None:
        """A mistyped name of a file must not become the prompt."""
        if (given := self.stated.system_prompt) is None:
            return None
        place, text = self.place("system_prompt"), given.strip()
        path = self.path.parent / os.path.expanduser(text)  # noqa: PTH111 (Path's raises on "~text")
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            text = text_file(path).read().replace("\r\n", "\n").strip()
        elif _is_file_name(text):
            raise InputError(
                f'{place}: there is no file "{text}" beside {self.path.name}. Correct the name, '
                "or write the prompt itself as a sentence."
            )
        if not text:
            raise InputError(f"{place}: the system prompt is empty. Write one, or remove the key.")
        return text

    def sent(self) -> Fingerprint:
        """Hashes of the URL, headers and body. A credential may be changed without a new run."""
        templates = self.templates
        headers = templates["headers"].items()
        templates["headers"] = {name: "" if marks_secret(name) else each for name, each in headers}
        url = templates.get("url") or templates.get("base_url") or ""
        address = set(names_in(url.partition("?")[0].rpartition("@")[2]))
        used = set(names_in(templates))
        values = {
            name: value
            for name, value in self.environment().items()
            if name in address or (name in used and not marks_secret(name))
        }
        found: Fingerprint = {"request": digest(templates)} if any(templates.values()) else {}
        # Enough of a hash to tell a change, and too little to confirm a guess.
        return found | ({"environment": digest(values)[:8]} if values else {})


def _is_file_name(text: str) -> bool:
    """A sentence in Chinese or Japanese has no spaces either."""
    one_word = re.fullmatch(r"[\w-]+", text, re.ASCII)
    return bool(one_word or _FILE_NAME.fullmatch(text))


def read_system(path: Path) -> System:
    document, lines = read_yaml_with_lines(path)
    if not isinstance(document, dict) or not document.keys() & Stated.model_fields.keys():
        raise InputError(
            f'{path.name}: this is not a system file. It needs a "name", and "model" or "http".'
        )
    document = {key: value for key, value in document.items() if value is not None}
    if patches := document.get("patch"):
        listed = patches if isinstance(patches, list) else [patches]
        document["patch"] = [path.parent / Path(str(each)).expanduser() for each in listed]
    if isinstance(http := document.get("http"), dict):
        document["http"] = _http(http, path, _below("http", lines))
    system = System(path, validated_at(Stated, document, path, lines), lines)
    _check(system)
    return system


def _http(http: dict[str, Any], path: Path, lines: Lines) -> Http:
    """Each level is read by itself, so that a misspelt key gets a suggestion."""
    for key in sorted(http.keys() & _FOR_HTTP):
        raise InputError(f'{place_of(path, lines, key)}: put "{key}" beside "http", not under it.')
    http = {key: value for key, value in http.items() if value is not None}
    if isinstance(reply := http.get("reply"), str):
        reply = {"text": reply}
    if not isinstance(reply, dict):
        known = {**http, "reply": {"text": "@"}}
        validated_at(Http, known, path, lines)  # a misspelt key comes first
        raise InputError(
            f"{place_of(path, lines, 'reply')}: say where the answer is in the application's "
            'JSON. Under "http", add a line such as reply: {text: answer}.'
        )
    paths = validated_at(ReplyPaths, reply, path, _below("reply", lines))
    return validated_at(Http, {**http, "reply": paths}, path, lines)


def _below(key: str, lines: Lines) -> Lines:
    return {at[1:]: line for at, line in lines.items() if at[:1] == (key,)}


def _check(system: System) -> None:
    stated = system.stated
    if bool(stated.model) == bool(stated.http):
        raise InputError(
            f'{system.path.name}: give either "model", such as openai:NAME, or "http" for an '
            "application's own endpoint."
        )
    for key in ("name", "model", "key_env", "model_version"):
        check_placeholders(getattr(stated, key), (), system.place(key))
    for name in system.templates["headers"]:
        if not _HEADER_NAME.fullmatch(name):
            raise InputError(f"{system.path.name}: {name!r} cannot be a header's name. Correct it.")
    if stated.http:
        _check_http(system, stated.http)
    else:
        for key, value in system.templates.items():
            check_placeholders(value, (ENV,), system.place(key))


def _check_http(system: System, http: Http) -> None:
    for key in sorted(system.stated.model_fields_set - _FOR_HTTP):
        fix = 'Put it under "http"' if key in Http.model_fields else "Remove it"
        raise InputError(f'{system.place(key)}: "{key}" is for a "model". {fix}.')
    for key, value in system.templates.items():
        said = () if key == "headers" else ("input", "messages")
        check_placeholders(value, (*said, "session", ROW, ENV), system.place("http", key))
    names, body = set(names_in(system.templates)), system.place("http", "body")
    if not names & {"input", "messages"}:
        raise InputError(
            f"{body}: nothing sends the user's message. Add a field to the body, such as "
            'message: "{{ input }}".'
        )
    if isinstance(http.body, str) and http.body.lstrip().startswith(('{"', '{ "', "{\n", "[")):
        raise InputError(f"{body}: the body is one string. Write its JSON without quotes around.")
    if http.method == "GET" and http.body is not None:
        raise InputError(f"{body}: a GET request has no body. Put its fields in the URL's query.")
    if http.reply.session and "session" not in names:
        raise InputError(
            f"{system.place('http', 'reply', 'session')}: the session is never sent back. Add "
            "{{ session }} where the application expects it."
        )
    if system.stated.system_prompt is not None and "messages" not in names:
        raise InputError(
            f"{system.place('system_prompt')}: the application would not get this prompt. Send "
            "it {{ messages }}, or write the prompt in the body."
        )
