"""Opening a model and calling it, for the tests of the backends."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from evalsure.core.calls import Generate, Sampling, as_messages
from evalsure.core.errors import EvalsureError
from evalsure.core.model import ModelOptions
from evalsure.models.spec import create_model


def chat(prompt="What is 2 + 3?", tools=(), **sampling):
    return Generate(prompt=as_messages(prompt), sampling=Sampling(**sampling), tools=tools)


@asynccontextmanager
async def opened(spec, **options):
    model = create_model(spec, ModelOptions(**options))
    try:
        await model.open()
        yield model
    finally:
        await model.close()


async def outcome(model, request):
    """The reply, or the error that was raised in its place."""
    try:
        return await model(request)
    except EvalsureError as error:
        return error


@dataclass
class Session:
    model: object
    fingerprint: dict
    capabilities: set
    outcomes: list

    @property
    def only(self):
        (single,) = self.outcomes
        return single


def session(spec, *requests, together=False, asking=(), **options):
    """Open a model, ask for capabilities, make the calls in turn or together, and close it."""

    async def run():
        model = create_model(spec, ModelOptions(**options))
        try:
            fingerprint = await model.open()
            capabilities = {one for one in asking if await model.supports(one)}
            if together:
                outcomes = await asyncio.gather(*(outcome(model, one) for one in requests))
            else:
                outcomes = [await outcome(model, one) for one in requests]
        finally:
            await model.close()
        return Session(model, fingerprint, capabilities, outcomes)

    return asyncio.run(run())
