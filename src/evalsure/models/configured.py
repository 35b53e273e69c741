"""A model as its system file sets it up: with a name, a system prompt and prices."""

from copy import copy

from pydantic import JsonValue

from evalsure.core.calls import (
    Divergence,
    Generate,
    Likelihood,
    Message,
    Prompt,
    Reply,
    Request,
    Rolling,
    as_messages,
)
from evalsure.core.evaluation import cost_of
from evalsure.core.model import Application, Capability, Fingerprint, Model
from evalsure.core.record import digest
from evalsure.models.system import System

_BETWEEN = "\n\n"


class Configured:
    def __init__(self, system: System, model: Model) -> None:
        self.name = system.name
        self.model = model
        self.concurrency = model.concurrency
        self.changes_unseen = model.changes_unseen
        self.prompt = system.prompt()
        self._prices = system.stated.prices
        known: Fingerprint = {
            "system_prompt": self.prompt and digest(self.prompt),
            "prices": self._prices.model_dump()
            if self._prices
            else None,  # stored replies hold costs
            "chat": system.stated.chat,
        }
        self._facts = {key: each for key, each in known.items() if each is not None} | system.sent()

    async def open(self) -> Fingerprint:
        fingerprint = await self.model.open()
        self.concurrency = self.model.concurrency
        return fingerprint | self._facts

    async def supports(self, capability: Capability) -> bool:
        return await self.model.supports(capability)

    async def __call__(self, request: Request) -> Reply:
        reply = await self.model(await with_prompt(request, self.prompt, self.model))
        if not self._prices:
            return reply
        return reply.model_copy(update={"cost": cost_of(reply, self._prices)})

    def observed(self) -> dict[str, JsonValue]:
        return self.model.observed()

    async def close(self) -> None:
        await self.model.close()


async def with_prompt(request: Request, text: str | None, model: Model) -> Request:
    """With the system prompt `text`, as `model` takes one."""
    harness = request.harness if isinstance(request, Generate | Likelihood) else None
    if not text or isinstance(request, Rolling) or (harness and not harness.takes_system):
        return request
    prompt, between = request.prompt, harness.after_system if harness else _BETWEEN
    if isinstance(request, Generate) and not await model.supports("text"):
        prompt = as_messages(prompt)
    update: dict[str, object] = {"prompt": _after(text, prompt, between)}
    if harness:
        update["harness"] = harness.model_copy(update={"needs_system": True})
    if isinstance(request, Divergence):
        update["variants"] = tuple(_after(text, each, _BETWEEN) for each in request.variants)
    return request.model_copy(update=update)


def _after(text: str, prompt: Prompt, between: str) -> Prompt:
    """Many chat templates take one system message, so an item's own joins the file's."""
    if isinstance(prompt, str):
        return f"{text}{between}{prompt}"
    own = [prompt[0].content] if prompt and prompt[0].role == "system" else []
    return (Message(role="system", content=between.join((text, *own))), *prompt[len(own) :])


class ConfiguredApplication(Configured, Application):
    def __init__(self, system: System, model: Model) -> None:
        assert isinstance(model, Application)
        super().__init__(system, model)
        self.keeps_state, self.restarts = model.keeps_state, model.restarts
        self.row_fields, self.runs_tools = model.row_fields, model.runs_tools
        self.takes_system, self.takes_history = model.takes_system, model.takes_history


def configured(system: System, model: Model) -> Model:
    kind = ConfiguredApplication if isinstance(model, Application) else Configured
    return kind(system, model)


def backend_of(model: Model) -> Model:
    return model.model if isinstance(model, Configured) else model


def prompt_of(model: Model) -> str | None:
    return model.prompt if isinstance(model, Configured) else None


def unprompted(model: Model) -> Model:
    """For a caller that puts the system prompt in each request itself."""
    if not (isinstance(model, Configured) and model.prompt):
        return model
    bare = copy(model)
    bare.prompt = None
    return bare
