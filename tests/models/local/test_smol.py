"""The known traps, on a real model that is loaded once."""

import asyncio
import math

import pytest

from evalsure.core.calls import Generate, Likelihood, Message, Sampling, Tool
from evalsure.core.errors import CallFailed
from evalsure.core.model import ModelOptions
from evalsure.models.local.model import LocalModel

pytestmark = pytest.mark.local

# Smol's padding token also ends turns, so this prompt is full of it.
QUESTION = (Message(role="user", content="What is the capital of France? Answer in one word."),)


@pytest.fixture(scope="module")
def smol():
    model = LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct", ModelOptions(device="cpu"))
    asyncio.run(model.open())
    yield model
    asyncio.run(model.close())


def ask(model, *requests):
    async def main():
        return await asyncio.gather(*map(model, requests))

    return asyncio.run(main())


def test_a_trailing_space_changes_nothing(smol):
    replies = ask(
        smol,
        Likelihood(prompt="The capital of France is", continuations=(" Paris", " Rome")),
        Likelihood(prompt="The capital of France is ", continuations=("Paris", "Rome")),
    )
    for reply in replies:
        assert reply.logprobs[0] == pytest.approx(-0.756, abs=1e-3)
        assert reply.greedy == (True, False)


def test_a_merged_token_is_scored_whole(smol):
    merged, whole = ask(
        smol,
        Likelihood(prompt="I like foot", continuations=("ball",)),
        Likelihood(prompt="I like", continuations=(" football",)),
    )
    assert -math.inf < merged.logprobs[0] < 0
    assert merged.logprobs == pytest.approx(whole.logprobs, abs=1e-3)


def test_plain_text_gets_no_bos(smol):
    (reply,) = ask(smol, Generate(prompt="Hi", sampling=Sampling(max_tokens=1)))
    assert reply.usage.input_tokens == 1
    assert smol.observed()["adds_bos"] is False


def test_only_a_greedy_reply_is_recalled(smol):
    def work(temperature):
        sampling = Sampling(max_tokens=2, temperature=temperature, seed=3)
        before = smol.observed().get("positions_read", 0)
        ask(smol, Generate(prompt="Once upon a", sampling=sampling))
        return smol.observed()["positions_read"] - before

    assert [work(None), work(None), work(1.0), work(1.0)] == [2, 0, 2, 2]


def test_a_batch_changes_no_answer(smol):
    requests = [
        request
        for prompt in ("One two three", "one two three four five " * 12, QUESTION)
        for request in (
            Likelihood(prompt=prompt, continuations=(" four", " and so on")),
            Generate(prompt=prompt, sampling=Sampling(max_tokens=4)),
        )
    ]
    for request, batched in zip(requests, ask(smol, *requests), strict=True):
        if isinstance(request, Generate):  # or the reply above would merely be recalled
            request = request.model_copy(update={"sampling": Sampling(max_tokens=4, seed=1)})
        (alone,) = ask(smol, request)
        assert batched.logprobs == pytest.approx(alone.logprobs, abs=1e-3)
        assert batched.text == alone.text
    assert smol.observed()["engine"] == "prefix"


def test_a_chat_reply_ends_with_its_turn(smol):
    (reply,) = ask(smol, Generate(prompt=QUESTION, sampling=Sampling(max_tokens=30)))
    assert reply.stop_reason == "stop"
    assert "Paris" in reply.text
    assert "<|" not in reply.text


def test_tools_are_refused_rather_than_dropped(smol):
    assert not asyncio.run(smol.supports("tools"))
    with pytest.raises(CallFailed, match="does not put tools"):
        ask(smol, Generate(prompt=QUESTION, tools=(Tool(name="search"),)))
