"""The engines on real models, each loaded once, against bare forward passes."""

import asyncio

import pytest

from evalsure.core.calls import Generate, Likelihood, Sampling
from evalsure.core.model import ModelOptions
from evalsure.models.local.model import LocalModel
from support.tiny_models import reference_logprob

pytestmark = pytest.mark.local

SHOTS = "Q: Capital of France?\nA: Paris\n\nQ: Capital of Japan?\nA: Tokyo\n\n"
PROMPTS = [f"{SHOTS}Q: Capital of {place}?\nA:" for place in ("Italy", "South Africa", "Peru")]
CHOICES = (" Rome", " Lima, on the coast")
MORE_CHOICES = tuple(
    f" {word} and so on" for word in ("One", "Cairo", "Blue", "Never", "Nine", "Oslo")
)
PYTHIA = "EleutherAI/pythia-70m"
NEW_TOKENS = 6


def answers(name, choices, monkeypatch):
    """The replies, what was observed, and the module and tokenizer that gave them."""
    from transformers import AutoTokenizer

    from evalsure.models.local import loading

    loaded, load = [], loading.load
    monkeypatch.setattr(loading, "load", lambda setup: loaded.append(load(setup)) or loaded[0])
    requests = [Likelihood(prompt=prompt, continuations=choices) for prompt in PROMPTS]
    requests += [Generate(prompt=p, sampling=Sampling(max_tokens=NEW_TOKENS)) for p in PROMPTS]

    async def main():
        model = LocalModel(name, ModelOptions(device="cpu"))
        await model.open()
        try:
            return await asyncio.gather(*map(model, requests)), model.observed()
        finally:
            await model.close()

    replies, observed = asyncio.run(main())
    module = loaded[0][1].module
    return replies, observed, module, AutoTokenizer.from_pretrained(module.name_or_path)


def bare_logprobs(module, tokenizer, choices):
    pairs = [(prompt, choice) for prompt in PROMPTS for choice in choices]
    return [reference_logprob(module, *map(tokenizer.encode, pair))[0] for pair in pairs]


@pytest.mark.parametrize("name", ["gpt2", PYTHIA, "HuggingFaceTB/SmolLM2-135M"])
def test_answers_equal_a_bare_forward_pass(name, monkeypatch):
    choices = CHOICES + MORE_CHOICES if name == PYTHIA else CHOICES
    replies, observed, module, tokenizer = answers(name, choices, monkeypatch)
    # Pythia rounds so coarsely that sharing would move its log-likelihoods by up to 0.005.
    assert observed["engine"] == ("plain" if name == PYTHIA else "prefix")
    assert name == PYTHIA or observed["tokens_computed"] < observed["tokens_requested"] / 2
    assert observed["load_seconds"] > 0

    for prompt, reply in zip(PROMPTS, replies[len(PROMPTS) :], strict=True):
        assert reply.usage.output_tokens == NEW_TOKENS
        assert reference_logprob(module, *map(tokenizer.encode, (prompt, reply.text)))[1]

    ours = [logprob for reply in replies[: len(PROMPTS)] for logprob in reply.logprobs]
    bare = bare_logprobs(module, tokenizer, choices)
    assert ours == pytest.approx(bare, abs=1e-3)
