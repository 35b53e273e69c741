"""What every backend promises. EVALSURE_TEST_SERVER adds a real OpenAI-compatible server."""

import asyncio
import json
import math
import os
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from evalsure.core.calls import Divergence, Likelihood, Message, Reply
from evalsure.core.errors import RunStopped
from evalsure.core.model import Model, ModelOptions
from evalsure.models.spec import create_model
from support.models import chat, outcome
from support.server import serve, word_scores

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}


def recite(prompt):
    country = next((country for country in CAPITALS if country in prompt), None)
    return f"The capital of {country} is {CAPITALS[country]}." if country else "I see."


def question(country="France", **sampling):
    return chat(f"What is the capital of {country}?", **{"max_tokens": 10, **sampling})


@dataclass
class Backend:
    """An open model with its own event loop, shared by the tests so that weights load once."""

    spec: object
    options: dict
    run: object
    model: Model = None
    fingerprint: dict = None

    def create(self, **options):
        return create_model(self.spec, ModelOptions(**self.options, **options))

    def open_another(self, **options):
        model = self.create(**options)
        try:
            return self.run(model.open())
        finally:
            self.run(model.close())

    def ask(self, request):
        return self.run(self.model(request))


def describe(kind, stack):
    if kind == "function":
        return lambda messages: recite(messages[-1]["content"]), {}
    if kind == "local":
        return SMOL, {}
    if kind == "real":
        if not (url := os.environ.get("EVALSURE_TEST_SERVER")):
            pytest.skip("set EVALSURE_TEST_SERVER to the base URL of a server")
        return f"openai:{SMOL}", {"base_url": url}
    score = word_scores(lambda token: -0.5 if token == " Paris" else -4.0)
    server = stack.enter_context(serve(lambda request: recite(request.prompt), score=score))
    return f"{kind}:test", {"base_url": server.url}


KINDS = ["function", "openai", "anthropic", pytest.param("local", marks=pytest.mark.local), "real"]


@pytest.fixture(scope="module", params=KINDS)
def backend(request):
    with ExitStack() as stack:
        spec, options = describe(request.param, stack)
        backend = Backend(spec, options, stack.enter_context(asyncio.Runner()).run)
        backend.model = backend.create()
        stack.callback(lambda: backend.run(backend.model.close()))
        backend.fingerprint = backend.run(backend.model.open())
        yield backend


def test_is_a_model_named_as_typed(backend):
    assert isinstance(backend.model, Model)
    assert backend.model.name == (backend.spec if isinstance(backend.spec, str) else "lambda")
    assert backend.model.concurrency >= 1
    assert backend.model.changes_unseen == (backend.spec != SMOL)


def test_fingerprint_is_complete_and_stable_and_follows_the_version(backend):
    stated = {"backend", "model", "weights", "tokenizer", "chat_template", "dtype", "stack"}
    assert stated <= backend.fingerprint.keys()
    assert json.loads(json.dumps(backend.fingerprint)) == backend.open_another()
    assert backend.open_another(model_version="v2") != backend.fingerprint


def test_concurrent_calls_each_get_their_own_answer(backend):
    async def ask_all():
        return await asyncio.gather(*(backend.model(question(country)) for country in CAPITALS))

    assert backend.run(backend.model.supports("chat"))
    for reply, capital in zip(backend.run(ask_all()), CAPITALS.values(), strict=True):
        assert capital in reply.text
        assert reply.latency > 0
        assert callable(backend.spec) or 0 < reply.usage.output_tokens <= 10
    assert json.loads(json.dumps(backend.model.observed())) == backend.model.observed()


def test_a_stop_string_ends_the_text_and_is_left_out(backend):
    reply = backend.ask(question(stop=("never", " of")))
    assert (reply.text, reply.stop_reason) == ("The capital", "stop")


def test_a_seed_repeats_a_sample(backend):
    request = chat("Say something.", temperature=1.0, seed=7, max_tokens=4)
    assert backend.ask(request).text == backend.ask(request).text


def test_takes_a_conversation_in_any_script(backend):
    turns = [("system", "Be brief."), ("user", "東京 {{x}} 🙂"), ("assistant", "Yes?")]
    turns.append(("user", "What is the capital of Japan?"))
    messages = tuple(Message(role=role, content=content) for role, content in turns)
    assert "Tokyo" in backend.ask(chat(messages, max_tokens=10)).text


def test_likelihoods_if_offered_are_ranked_and_indifferent_to_where_the_space_is(backend):
    if not backend.run(backend.model.supports("likelihood")):
        assert backend.spec not in (SMOL, "openai:test")
        return
    prompt = "The capital of France is"
    after = backend.ask(Likelihood(prompt=prompt, continuations=(" Paris", " bread")))
    before = backend.ask(Likelihood(prompt=f"{prompt} ", continuations=("Paris", "bread")))
    assert 0 > after.logprobs[0] > after.logprobs[1]
    assert after.greedy == (True, False)
    assert before.logprobs == pytest.approx(after.logprobs, abs=1e-3)
    (merged,) = backend.ask(Likelihood(prompt="I like foot", continuations=("ball",))).logprobs
    assert -math.inf < merged < 0


def test_a_cancelled_call_does_not_harm_the_next(backend):
    async def cancel_one():
        call = asyncio.create_task(backend.model(question("Peru")))
        await asyncio.sleep(0)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    backend.run(cancel_one())
    assert "Paris" in backend.ask(question(max_tokens=11)).text


def test_closing_is_safe_at_any_point(backend):
    async def close_at_odd_times():
        model = backend.create()
        await model.close()
        await model.open()
        call = asyncio.create_task(outcome(model, question()))
        await asyncio.sleep(0)
        await model.close()
        await model.close()
        return await asyncio.wait_for(call, 60)

    assert isinstance(backend.run(close_at_odd_times()), Reply | RunStopped)


def test_only_local_models_compare_distributions_or_place_a_bos(backend):
    is_local = backend.spec == SMOL
    assert backend.run(backend.model.supports("divergence")) == is_local
    for request in (
        Divergence(prompt="The capital of France is", variants=("The capital of Peru is",)),
        Likelihood(prompt="The capital of France is", continuations=(" Paris",), one_bos=True),
    ):
        found = backend.run(outcome(backend.model, request))
        assert isinstance(found, Reply) if is_local else found.code == "unsupported"
