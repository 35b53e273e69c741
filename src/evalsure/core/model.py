"""What the runner needs of a model, whether local, served or a function."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol, runtime_checkable

from pydantic import AfterValidator, Field, JsonValue

from evalsure.core.calls import Generate, Message, Reply, Request
from evalsure.core.errors import InputError
from evalsure.core.premises import Premise
from evalsure.core.record import JsonObject, Record

Capability = Literal[
    "chat",
    "text",
    "likelihood",
    "divergence",
    "tools",
    "chat_likelihood",  # of a conversation's next turn
    "rolling",
    "prefill",  # it continues an assistant's turn
]
Fingerprint = dict[str, JsonValue]

UNKNOWN = "unknown"
REFERENCE = "reference"  # the role of a model that the target is measured against
PREMISES = "premises"  # a key of what is observed
SERVER_HINT = "For an OpenAI-compatible server, use --model openai:NAME --base-url URL."
COMMON_OPTIONS = ("model_version", "chat", "concurrency")  # those that every backend honours
_ALWAYS_STATED = ("weights", "tokenizer", "chat_template", "dtype", "quantisation", "stack")


def model_fingerprint(backend: str, model: str, **known: JsonValue) -> Fingerprint:
    """A model's identity. What the backend could not find out is recorded as unknown."""
    stated = {key: value for key, value in known.items() if value is not None}
    return {"backend": backend, "model": model, **dict.fromkeys(_ALWAYS_STATED, UNKNOWN), **stated}


def is_application(fingerprint: Mapping[str, JsonValue]) -> bool:
    """Whether it is of a system that no temperature, seed or token limit reaches."""
    return fingerprint.get("backend") in ("function", "http", "log")


def observed_premises(*premises: Premise) -> dict[str, JsonValue]:
    """Failed premises as a part of `Model.observed`. The run stores them with its own."""
    return {PREMISES: {each.code: each.identity() for each in premises}} if premises else {}


class ModelOptions(Record):
    """How to reach or load a model. None leaves the choice to the backend."""

    model_version: str | None = None
    # True offers tasks the chat interface alone; False, plain text alone.
    chat: bool | None = None
    concurrency: int | None = Field(default=None, ge=1, le=4096)
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    base_url: str | None = None
    retries: int | None = Field(default=None, ge=0, le=100)
    # For a server: added to each request, over evalsure's own. A null takes a field out.
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    body: JsonObject = Field(default_factory=dict, repr=False)
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    device: str | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    # Absolute, since the workers of a cluster have working folders of their own.
    patch: tuple[Annotated[Path, AfterValidator(Path.absolute)], ...] = ()

    def allow_only(self, *honoured: str, because: str) -> None:
        """A flag that a backend would ignore must not pass in silence."""
        for option in self.identity():
            if option not in honoured:
                hint = f" {SERVER_HINT}" if option == "base_url" else ""
                flag = option.replace("_", "-")
                raise InputError(f"{because}, so --{flag} does not apply. Remove it.{hint}")

    def require_chat(self, name: str) -> None:
        if self.chat is False:
            raise InputError(f"{name} takes only messages, so --no-chat does not apply. Remove it.")


@runtime_checkable
class Model(Protocol):
    name: str  # the system's name in reports
    concurrency: int  # how many calls are worth having in flight
    changes_unseen: bool  # its replies can change while its fingerprint does not

    async def open(self) -> Fingerprint:
        """Connect or locate the files, without generating anything.

        The fingerprint keys the journal: it holds everything known that can change a reply, and
        nothing that varies between two openings of the same model.
        """

    async def supports(self, capability: Capability) -> bool: ...

    async def __call__(self, request: Request) -> Reply:
        """Raises `CallFailed` if this call has no answer, `RunStopped` if no call will."""

    def observed(self) -> dict[str, JsonValue]:
        """What was learnt only by running it, such as a setting that the server refused.

        What bears on a verdict goes through `observed_premises`.
        """

    async def close(self) -> None:
        """Safe at any point, also after a failed `open` or with calls in flight."""


class Application:
    """The base of a model that is a whole system, with a prompt and limits of its own.

    Its requests come with a `turn`, if it keeps state or is sent cells.
    """

    keeps_state = False  # it remembers a session, so no conversation is taken up halfway
    restarts = 0  # how often a trial starts again, after a call failed within a conversation
    row_fields: tuple[str, ...] = ()  # the columns of an item that it is sent
    takes_system = True  # a system message would reach it
    takes_history = True  # and so would a second message of a conversation
    runs_tools = False  # it is known to run tools of its own, so it is offered none


Ask = Callable[[Request], Awaitable[Reply]]


class Caller(Protocol):
    """A model as one trial sees it: seeded, journalled and recorded."""

    async def __call__(self, request: Request) -> Reply: ...

    async def chat(self, prompt: str | Sequence[Message | Mapping[str, str]]) -> Reply:
        """Shorthand for a `Generate` request with a question or a conversation."""
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return await self(Generate(prompt=tuple(map(Message.model_validate, turns))))


# By role. The system under test is "target".
Models = Mapping[str, Caller]
