"""What an application is sent: the URL, headers and body of its system file, filled in."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from yarl import URL

from evalsure.core.calls import Message
from evalsure.core.errors import CallFailed, InputError
from evalsure.models.http.endpoint import check_header, parsed_url
from evalsure.models.http.transport import Outgoing
from evalsure.models.system import Http, System
from evalsure.models.templates import ENV, LEFT_OUT, Template, as_text, filled, parsed

_ORIGIN = re.compile(r"[^/?#]*//[^/?#]*")
_KEPT = "%/:?&=@[]!$'()*+,;"  # what has a meaning in a URL as it is written


class RequestTemplate:
    def __init__(self, system: System, http: Http) -> None:
        self.environment = system.environment()
        self._method = http.method
        self.url, self._rest = _split(http.url, self.environment, system.place("http", "url"))
        self._origin = str(self.url.origin())
        self._body = parsed(http.body)
        headers = {name: Template.of(text) for name, text in http.headers.items()}
        self._varying = {
            name: each for name, each in headers.items() if set(each.names) - {*self.environment}
        }
        self.fixed_headers = {
            name: each.text(self.environment)
            for name, each in headers.items()
            if name not in self._varying
        }
        kinds = (text for name, text in http.headers.items() if name.lower() == "content-type")
        self._kind = next(kinds, "application/json").partition(";")[0].strip().lower()
        forms = {"application/x-www-form-urlencoded": dict, "text/plain": str}
        if not (self._kind.endswith("json") or isinstance(http.body, forms.get(self._kind, ()))):
            raise InputError(
                f"{system.place('http', 'headers')}: this body cannot be sent as {self._kind}. "
                "Use JSON, a form for fields or text/plain for one string, or call the "
                "application from a function: py:FILE:FUNCTION."
            )

    def outgoing(self, given: Mapping[str, Any]) -> Outgoing:
        values = {**self.environment, **given}
        escaped = {name: quote(as_text(values[name]), safe="") for name in self._rest.names}
        url = URL(self._origin + self._rest.text(escaped), encoded=True)
        return Outgoing(self._method, url, self._data(values), self._headers(values))

    def _data(self, values: Mapping[str, Any]) -> bytes | None:
        if self._body is None:
            return None
        body = filled(self._body, values)
        if self._kind.endswith("json"):
            return json.dumps(body).encode()
        if self._kind == "text/plain":
            return as_text(body).encode()
        return urlencode({key: as_text(each) for key, each in body.items()}).encode()

    def _headers(self, values: Mapping[str, Any]) -> dict[str, str]:
        headers = {
            name: each.text(values)
            for name, each in self._varying.items()
            if all(values[slot] is not LEFT_OUT for slot in each.names)
        }
        try:
            for name, text in headers.items():
                check_header(name, text)
        except InputError as error:  # one row's cell is at fault
            raise CallFailed("unsendable", str(error), transient=False) from None
        return headers


def _split(text: str, environment: Mapping[str, str], place: str) -> tuple[URL, Template]:
    """The URL up to its first value of a call, and all that follows its host."""
    written = Template.of(text.strip()).pieces
    pieces = [written[0]]
    for at in range(1, len(written), 2):
        name, after = written[at : at + 2]
        if not name.startswith(ENV):
            pieces += [name, after]
            continue
        # A variable may hold a part of the address, but in a query or a login it is one value.
        so_far, following = "".join(pieces[::2]), "".join(written[at + 1 :: 2])
        in_login = _ORIGIN.fullmatch(so_far) and re.match(r"[^/?#]*@", following)
        value = environment[name]
        value = quote(value, safe="") if "?" in so_far or in_login else value
        pieces[-1] += (value.rstrip("/") if after.startswith("/") else value) + after
    origin = _ORIGIN.match(pieces[0])
    if origin and len(pieces) > 1 and origin[0] == pieces[0]:
        raise InputError(
            f"{place}: {{{{ {pieces[1]} }}}} would choose the host, and so where the headers go. "
            "Put it in the path or the query."
        )
    url = parsed_url(origin[0] if origin else "", f"{place}: this", "http://localhost:8000/chat")
    pieces[0] = pieces[0].removeprefix(origin[0] if origin else "")
    pieces[::2] = [quote(each, safe=_KEPT) for each in pieces[::2]]
    return url.with_query(URL(pieces[0], encoded=True).query), Template(tuple(pieces))


def as_json(message: Message) -> dict[str, Any]:
    """As OpenAI's chat route takes it, which applications copy."""
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": each.id, "type": "function", "function": each.model_dump(exclude={"id"})}
            for each in message.tool_calls
        ]
    if message.tool_call_id is not None:
        fields["tool_call_id"] = message.tool_call_id
    return fields
