"""An application behind its own HTTP API, as the `http` of a system file describes it."""

import json
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from pydantic import JsonValue

from evalsure.core.calls import Generate, Reply, Request, Turn, as_messages
from evalsure.core.errors import CallFailed, EvalsureError, InputError
from evalsure.core.model import (
    COMMON_OPTIONS,
    Application,
    Capability,
    Fingerprint,
    ModelOptions,
    model_fingerprint,
    observed_premises,
)
from evalsure.core.record import digest
from evalsure.models.defences import texts_in
from evalsure.models.http.app_reply import ReplyReader
from evalsure.models.http.app_request import RequestTemplate, as_json
from evalsure.models.http.endpoint import app_endpoint
from evalsure.models.http.failures import BadKey, Closed, Rejected, Retry, interpret
from evalsure.models.http.transport import RETRIES, Outgoing, Response, Transport, Unusable
from evalsure.models.system import Http, System
from evalsure.models.templates import LEFT_OUT, ROW, names_in

_CONCURRENCY = 4  # an application is seldom built for a model server's load
_MOST_RESTARTS = 3
_SESSIONS_KEPT = 2**16


class HttpApplication(Application):
    changes_unseen = True

    def __init__(self, system: System, http: Http, options: ModelOptions, role: str) -> None:
        because = f"{system.path.name} is an application's own endpoint"
        options.allow_only(*COMMON_OPTIONS, "timeout", "retries", because=because)
        options.require_chat(system.name)
        names = dict.fromkeys(names_in(system.templates))
        self.name = system.name
        self.concurrency = options.concurrency or _CONCURRENCY
        self.keeps_state = "session" in names
        self.restarts = min(RETRIES if options.retries is None else options.retries, _MOST_RESTARTS)
        self.row_fields = tuple(each.removeprefix(ROW) for each in names if each.startswith(ROW))
        self._hears_all = self.takes_system = "messages" in names
        self.takes_history = self._hears_all or self.keeps_state
        self.runs_tools = bool(http.reply.tool_calls) or not self._hears_all
        self._system, self._http, self._options = system, http, options
        self._template = template = RequestTemplate(system, http)
        self._endpoint = app_endpoint(
            template.url,
            template.fixed_headers,
            role=role,
            shown=http.url,
            place=f'"url" in {system.path.name}',
            private=template.environment.values(),
        )
        self._reader = ReplyReader(system, http.reply, self._endpoint.redact)
        # The application's name for a session, by the runner's. The last used is last.
        self._sessions: OrderedDict[str, object] = OrderedDict()
        self._transport: Transport | None = None

    async def open(self) -> Fingerprint:
        await self.close()
        self._transport = Transport(self._endpoint, self._options)
        self._transport.limit(self.concurrency)
        return model_fingerprint(
            "http",
            self._endpoint.address,
            method=self._http.method,
            reply=digest(self._http.reply),
            model_version=self._options.model_version,
        )

    async def supports(self, capability: Capability) -> bool:
        return capability == "chat"

    async def __call__(self, request: Request) -> Reply:
        if not isinstance(request, Generate):
            message = f"{self.name} only replies to messages. Use a local or a served model."
            raise CallFailed("unsupported", message, transient=False)
        if self._transport is None:
            raise RuntimeError(f"{self.name} was used before open().")
        turn = request.turn or Turn(session=str(uuid4()))
        continues = self.keeps_state and turn.continues
        self._check_all_is_sent(request, turn, continues=continues)
        if continues and turn.session not in self._sessions:
            raise CallFailed("session_lost", "The conversation's session is no longer known.")
        reply: Reply = await self._transport.make(_Call(self, request, turn, continues))
        return reply

    def observed(self) -> dict[str, JsonValue]:
        note = "Temperature, top-p, seed and the token limit do not reach an application."
        return {"sampling": note} | observed_premises(*self._reader.premises())

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    def _check_all_is_sent(self, request: Generate, turn: Turn, *, continues: bool) -> None:
        """An answer to a part of the request would be scored as one to the whole."""
        roles = [each.role for each in as_messages(request.prompt)]
        if continues and "assistant" in roles:
            roles = roles[len(roles) - roles[::-1].index("assistant") :]
        whole = "Send it {{ messages }}"
        if request.tools:
            lost, fix = "the task's tools", "Test its own tools, with a column expected_tool"
        elif absent := [name for name in self.row_fields if name not in turn.row]:
            lost, fix = f"row.{absent[0]}", "Only the system under test is sent an item's cells"
        elif self._hears_all or roles == ["user"]:
            return
        elif "system" in roles:
            lost, fix = "the task's system message", f"{whole}, or take that message out"
        elif self.keeps_state:
            lost = "the earlier messages of an item, which its session has not heard"
            fix = f'{whole}, or give only the user\'s messages, as "turns", and no --shots'
        else:
            lost = "the earlier messages of a conversation"
            fix = f"{whole}, or {{{{ session }}}} if it remembers them itself"
        place = self._system.place("http", "body")
        raise InputError(f"{place}: {self.name} would not get {lost}. {fix}.")

    def _values(self, call: "_Call") -> dict[str, Any]:
        messages = as_messages(call.request.prompt)
        said = next((each.content for each in reversed(messages) if each.role == "user"), "")
        values = {ROW + name: cell for name, cell in call.turn.row.items()} | {"input": said}
        if self._hears_all:
            values["messages"] = [*map(as_json, messages)]
        shown: dict[str, Any] = json.loads(self._endpoint.for_its_role(json.dumps(values)))
        return shown | {"session": LEFT_OUT if call.session is None else call.session}

    def _session_for(self, call: "_Call") -> object:
        """A first turn that failed may have been heard, so each attempt has a new session."""
        if call.continues:
            return self._sessions[call.turn.session]
        return None if self._http.reply.session or not self.keeps_state else str(uuid4())

    def _read(self, call: "_Call", response: Response) -> Reply:
        if not 200 <= response.status < 300:
            raise self._failure(response, continues=call.continues)
        payload, session = self._payload(response), call.session
        reply = self._reader.read(payload, call.request.sampling.stop, response.latency)
        if policy := call.request.policy:
            reply = _with_unread(reply, payload, policy.secrets)
        if self._http.reply.session:
            session = self._reader.session_in(payload, session)
        if self.keeps_state:
            self._sessions[call.turn.session] = session
            self._sessions.move_to_end(call.turn.session)
            if len(self._sessions) > _SESSIONS_KEPT:
                self._sessions.popitem(last=False)
        return reply

    def _payload(self, response: Response) -> Any:
        kind = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        is_page = re.match(rb"\s*<(!doctype|html)", response.raw, re.IGNORECASE)
        try:
            if kind == "text/plain" and self._http.reply.text == "@" and not is_page:
                return response.raw.decode()
            return json.loads(response.raw)
        except (ValueError, RecursionError):
            what = "HTML" if is_page or "html" in kind else f"{kind:.60}" or "of no stated type"
            fix = "Turn streaming off" if "stream" in kind else f"Check {self._endpoint.url_flag}"
            message = f"The reply is {what}, and not valid JSON ({self._said(response)}). {fix}."
            raise CallFailed("not_json", message) from None

    def _failure(self, response: Response, *, continues: bool) -> EvalsureError:
        status, said, endpoint = response.status, self._said(response), self._endpoint
        if status < 400:
            target = endpoint.redact(response.headers.get("Location", "another address"))
            message = (
                f"The application redirects to {target.partition('?')[0]:.200}, which is not "
                f"followed so as to protect the headers. Correct {endpoint.url_flag}."
            )
            return CallFailed("redirect", message, transient=False)
        if status in (401, 403):
            message = f"{endpoint.address} refused access ({said}). {endpoint.key_advice}"
            return BadKey(message) if status == 401 else Closed(message, said)
        if continues and status in (404, 410):
            return Retry("session_lost", f"The application has lost the session ({said}).")
        if status in (404, 405, 410, 501):
            fix = f'Check {endpoint.url_flag}, and its "method".'
            return Closed(f"{endpoint.address} has no such route ({said}). {fix}", said)
        if status in (502, 504):  # what a gateway says of a crash, or of a slow reply
            return Retry("server_error", f"The application failed ({said}).")
        error = interpret(endpoint, status, response.headers, response.raw)
        if isinstance(error, Rejected):
            place = self._system.place("http", "body")
            return Unusable("rejected", f"{error} Compare {place} with what it expects.")
        return error

    def _said(self, response: Response) -> str:
        text = self._endpoint.redact(response.raw[:20_000].decode(errors="replace"))
        words = " ".join(re.sub(r"<[^<>]*>", " ", text).split())
        return f"HTTP {response.status}: {words:.200}".removesuffix(": ")


def _with_unread(reply: Reply, payload: object, secrets: Sequence[str]) -> Reply:
    """A secret anywhere in the response has left the application, whichever parts are read."""
    read = reply.model_dump_json().casefold()
    unseen = [secret for each in secrets if (secret := each.casefold()) not in read]
    rest = [text for text in texts_in([payload]) if any(s in text.casefold() for s in unseen)]
    return reply.model_copy(update={"context": (*(reply.context or ()), *rest)}) if rest else reply


@dataclass
class _Call:
    app: HttpApplication
    request: Generate
    turn: Turn
    continues: bool  # the application holds the start of this conversation
    session: object = None  # of the latest attempt
    may_act = True

    @property
    def repeatable(self) -> bool:
        return not self.continues

    @property
    def greeting(self) -> "_Call":
        turn = Turn(session=str(uuid4()), row=self.turn.row)
        return replace(self, request=Generate(prompt="Hello"), turn=turn, continues=False)

    def outgoing(self) -> Outgoing:
        self.session = self.app._session_for(self)
        return self.app._template.outgoing(self.app._values(self))

    def read(self, response: Response) -> Reply:
        return self.app._read(self, response)
