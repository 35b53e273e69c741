"""What the two APIs share: connecting, adapting to refused fields, and finishing a reply."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from pydantic import JsonValue

from evalsure.core.calls import Generate, Reply, Request, Sampling, Usage, cut_at_stop
from evalsure.core.errors import CallFailed, RunStopped, asks_too_much, suggestion
from evalsure.core.model import (
    COMMON_OPTIONS,
    Capability,
    Fingerprint,
    ModelOptions,
    model_fingerprint,
    observed_premises,
)
from evalsure.core.premises import Premise
from evalsure.core.secrets import json_without_secrets, name_without_secrets
from evalsure.models.http.endpoint import Endpoint
from evalsure.models.http.failures import NoRoute, Rejected
from evalsure.models.http.stacks import Stack, identify, reach
from evalsure.models.http.transport import Json, Transport

_STOP_NOTE = "The server refused stop strings, so they were applied to the finished reply."
# Fields that a call can do without, and what that means for its result.
_DISPENSABLE = {
    "temperature": "The server refused temperature 0, so replies use its default and may vary.",
    "seed": "The server refused a seed, so samples cannot be drawn again.",
    "stop": _STOP_NOTE,
    "stop_sequences": _STOP_NOTE,
}
_RENAMED = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# Refusing a field, not its value: a server may ignore the other name, and then has no limit.
_UNKNOWN_FIELD = re.compile(
    "unsupported|not supported|unrecogni[sz]ed|unknown|unexpected|not permitted|deprecated",
    re.IGNORECASE,
)

SERVER_OPTIONS = (*COMMON_OPTIONS, "timeout", "base_url", "retries", "headers", "body")


class ServedModel(ABC):
    changes_unseen = True

    def __init__(self, model: str, endpoint: Endpoint, options: ModelOptions) -> None:
        self.name = f"{endpoint.service.prefix}:{name_without_secrets(model)}"
        self.concurrency = options.concurrency or Stack.concurrency
        self._model = model
        self._endpoint = endpoint
        self._options = options
        self._stack = Stack()
        self._listed: list[str] = []
        self._refused: set[str] = set()
        self._notes: dict[str, JsonValue] = {}
        self._opened: Transport | None = None

    @abstractmethod
    async def supports(self, capability: Capability) -> bool: ...

    @abstractmethod
    async def _answer(self, request: Request) -> Reply: ...

    async def open(self) -> Fingerprint:
        await self.close()
        self._opened = Transport(self._endpoint, self._options)
        try:
            listing = await reach(self._transport)
            self._stack = await identify(self._transport, listing, self._model)
        except BaseException:
            await self.close()
            raise
        self._listed = [str(entry["id"]) for entry in listing.models if "id" in entry]
        self.concurrency = self._options.concurrency or self._stack.concurrency
        self._transport.limit(self.concurrency)
        return model_fingerprint(
            self._endpoint.service.prefix,
            name_without_secrets(self._model),
            base_url=self._endpoint.address,
            model_version=self._options.model_version,
            **json.loads(json_without_secrets(json.dumps(self._stack.facts))),
        )

    async def __call__(self, request: Request) -> Reply:
        try:
            return await self._answer(request)
        except Rejected as error:
            ours = isinstance(request, Generate) and not request.sampling.sets_limit
            if ours and asks_too_much(error):  # the runner asks again for less
                raise
            await self._transport.rejected(error)
        except NoRoute as error:
            if not self._listed or self._model in self._listed:
                raise
            hint = self._endpoint.redact(suggestion(self._model, self._listed, most=10))
            raise RunStopped(f'{error} It does not list "{self._model}". {hint}') from None

    def observed(self) -> dict[str, JsonValue]:
        if "temperature" not in self._refused:
            return dict(self._notes)
        cause = _DISPENSABLE["temperature"]
        premise = Premise(code="temperature_refused", cause=cause, blocks="nothing")
        return self._notes | observed_premises(premise)

    async def close(self) -> None:
        if self._opened:
            await self._opened.close()

    @property
    def _transport(self) -> Transport:
        if self._opened is None:
            raise RuntimeError(f"{self.name} was used before open().")
        return self._opened

    async def _generate(
        self, path: str, body: Json, request: Generate, read: Callable[[Json], Json]
    ) -> Reply:
        """`read` turns a response into the fields of a `Reply`."""

        def finish(payload: Json, latency: float) -> Reply:
            return _finished(read(payload), request.sampling, latency)

        chosen = _chosen(request.sampling)
        refused = (self._refused - chosen) & body.keys()
        while True:
            sent = _adapted(body, refused)
            try:
                reply = await self._transport.post(path, sent, finish)
                break
            except Rejected as error:
                refused.add(self._culprit(error, (sent.keys() & body.keys()), chosen))
        # Only an answer shows that the right field was blamed.
        for field in refused - self._refused:
            self._refused.add(field)
            self._notes[field] = _DISPENSABLE.get(field) or f"Sent as {_RENAMED[field]}."
        return reply

    def _culprit(self, error: Rejected, sent: set[str], chosen: set[str]) -> str:
        """The field to drop or rename. Raises if there is none."""
        for field in sorted(sent & _RENAMED.keys()):
            if error.blames(field) and _UNKNOWN_FIELD.search(error.reason):
                return field
        for field in sorted((sent - chosen) & _DISPENSABLE.keys()):
            if error.blames(field):
                return field
        for field in sorted(chosen):
            if error.blames(field):
                flag = f"--{field.replace('_', '-')}"
                raise RunStopped(
                    f"{self.name} does not take this {field}. {error} Change or remove {flag}."
                ) from None
        raise error


def sampling_fields(sampling: Sampling) -> Json:
    """The fields that both APIs spell alike."""
    fields = {"temperature": sampling.temperature or 0}
    return fields if sampling.top_p is None else {**fields, "top_p": sampling.top_p}


def usage_of(read: Any, written: Any) -> Usage | None:
    """Counts that a server leaves out or garbles are unknown, not zero."""
    if all(type(count) is int and 0 <= count < 2**31 for count in (read, written)):
        return Usage(input_tokens=read, output_tokens=written)
    return None


def _chosen(sampling: Sampling) -> set[str]:
    """Settings that the user made, which must never be dropped."""
    return {field for field in ("temperature", "top_p") if getattr(sampling, field) is not None}


def _adapted(body: Json, refused: set[str]) -> Json:
    kept = {field: value for field, value in body.items() if field not in refused}
    return kept | {_RENAMED[field]: body[field] for field in refused & _RENAMED.keys()}


def _finished(fields: Json, sampling: Sampling, latency: float) -> Reply:
    if fields["stop_reason"] != "refusal":
        fields["text"], stopped = cut_at_stop(fields["text"], sampling.stop)
        if stopped and not fields["tool_calls"]:
            fields["stop_reason"] = "stop"
    if fields["stop_reason"] == "length" and not (fields["text"].strip() or fields["tool_calls"]):
        raise CallFailed(
            "truncated",
            f"The limit of {sampling.max_tokens} tokens, which includes any hidden reasoning, "
            "was reached before the reply began. Raise --max-tokens.",
        )
    return Reply(**fields, latency=latency)
