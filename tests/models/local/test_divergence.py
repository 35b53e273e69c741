"""Comparing next-token distributions, and starting with one BOS."""

import json
import math

import pytest

from evalsure.core.calls import Divergence, Likelihood
from evalsure.core.record import digest
from evalsure.models.local.jobs import CompareJob, ScoreJob
from support.engines import finish
from support.models import session
from support.tiny_models import (
    WINDOW,
    reference_logprob,
    save_tiny_model,
    tiny_module,
    tiny_tokenizer,
)

pytestmark = pytest.mark.local

# One is a prefix of the anchor, one extends it, one repeats it, and one shares nothing.
PROMPTS = ((5, 6, 7, 8), (5, 6, 7), (5, 6, 7, 8, 8), (5, 6, 7, 8), (9,))


def bare(module, prompts):
    """Each prompt's KL from the first, entropy, top token and its probability, by scipy."""
    import torch
    from scipy.stats import entropy

    with torch.no_grad():
        rows = [module(torch.tensor([each]).to(module.device)).logits[0, -1] for each in prompts]
    rows = [row.double().softmax(-1).cpu().numpy() for row in rows]
    return [(entropy(rows[0], row), entropy(row), row.argmax(), row.max()) for row in rows]


def engine_for(kind, module, budget=None):
    from evalsure.models.local.network import Network
    from evalsure.models.local.plain import PlainEngine
    from evalsure.models.local.prefix import PrefixEngine
    from evalsure.models.local.tree_network import TreeNetwork

    network = Network(module, WINDOW)
    if kind == "plain":
        return PlainEngine(network, budget)
    tree = TreeNetwork(network)
    assert tree.holds()
    return PrefixEngine(tree, budget)


@pytest.mark.parametrize("budget", [None, 2])
@pytest.mark.parametrize("kind", ["plain", "prefix"])
def test_both_engines_equal_bare_passes(kind, budget):
    module = tiny_module()
    engine = engine_for(kind, module, budget)
    jobs = [CompareJob(prompts=PROMPTS), CompareJob(prompts=PROMPTS[::-1])]
    results = finish(engine, [*jobs, ScoreJob(context=PROMPTS[0], continuations=((3,),))])
    for job, found in zip(jobs, results, strict=False):
        rows = zip(found.divergences, found.entropies, found.best, found.highest, strict=True)
        assert list(rows) == [pytest.approx(row, abs=1e-4) for row in bare(module, job.prompts)]
    if (kind, budget) == ("prefix", None):
        assert engine.observed()["tokens_computed"] == 6  # the distinct prefixes


@pytest.mark.parametrize("kind", ["plain", "prefix"])
def test_a_variant_that_gives_nan_fails_its_call_alone(kind):
    module = tiny_module()
    engine = engine_for(kind, module)
    module.get_input_embeddings().weight.data[9] = math.nan
    bad, good = finish(engine, [CompareJob(prompts=PROMPTS), CompareJob(prompts=PROMPTS[:2])])
    assert bad.code == "not_a_number"
    assert good.divergences[1] > 0


@pytest.mark.parametrize("marks", ["$A", "<s> $A"])
def test_there_is_exactly_one_bos_whatever_the_tokenizer_adds(marks, tmp_path):
    tokenizer = tiny_tokenizer(marks=marks)
    folder = save_tiny_model(tmp_path, tokenizer=tokenizer)
    module, text = tiny_module(), "The capital of France is"
    ids, ending = (tokenizer.encode(t, add_special_tokens=False) for t in (text, " Paris"))
    scored, marked, compared, too_long = session(
        str(folder),
        Likelihood(prompt=text, continuations=(" Paris",), one_bos=True),
        Likelihood(prompt=f"<s>{text}", continuations=(" Paris",), one_bos=True),
        Divergence(prompt=text, variants=(f"<s>{text}",), one_bos=True),
        Divergence(prompt=text, variants=(text * WINDOW,)),
    ).outcomes
    expected = reference_logprob(module, [0, *ids], ending)[0]
    assert [*scored.logprobs, *marked.logprobs] == pytest.approx([expected] * 2, abs=1e-4)
    ((_, entropy, best, _),) = bare(module, [[0, *ids]])
    for each in compared.next_tokens:
        assert (each.divergence, each.entropy) == pytest.approx((0, entropy), abs=1e-4)
        assert each.top_token == tokenizer.decode([best])
    assert too_long.code == "prompt_too_long"


def test_equal_requests_in_flight_are_computed_once(tmp_path):
    request = Likelihood(prompt="The capital of France is", continuations=(" Paris",))
    folder = str(save_tiny_model(tmp_path))
    once, many = (session(folder, *[request] * n, together=True) for n in (1, 30))
    assert [each.logprobs for each in many.outcomes] == [once.only.logprobs] * 30
    assert many.model.observed()["tokens_requested"] == once.model.observed()["tokens_requested"]


def test_earlier_requests_keep_their_hashes():
    request = Likelihood(prompt="a", continuations=("b",))
    assert digest(request) == digest({"prompt": "a", "continuations": ["b"]})


def test_gpt2_matches_transformer_lens(shared):
    reference = json.loads((shared / "reference/attribution.json").read_text())
    cases = reference["models"]["openai-community/gpt2"]["kl"]
    requests = [
        Divergence(prompt=case["anchor"], variants=(case["variant"],), one_bos=case["bos"])
        for case in cases
    ]
    for case, reply in zip(cases, session("gpt2", *requests, together=True).outcomes, strict=True):
        anchor, variant = reply.next_tokens
        assert variant.divergence == pytest.approx(case["kl_nats"], abs=1e-3)
        assert anchor.entropy == pytest.approx(case["anchor_entropy_nats"], abs=1e-3)


# Pythia's logits exceed 1,000, so float32 rounds them in the fourth decimal.
@pytest.mark.parametrize(
    ("name", "tolerance"), [("EleutherAI/pythia-70m", 5e-3), ("HuggingFaceTB/SmolLM2-135M", 1e-3)]
)
def test_other_real_models_match_bare_passes(name, tolerance, monkeypatch):
    from transformers import AutoTokenizer

    from evalsure.models.local import loading

    loaded, load = [], loading.load
    monkeypatch.setattr(loading, "load", lambda setup: loaded.append(load(setup)) or loaded[0])
    texts = ("The capital of France is", "Q: What is the capital of France? A:", "The capital of")
    reply = session(name, Divergence(prompt=texts[0], variants=texts[1:], one_bos=True)).only
    module = loaded[0][1].module
    tokenizer = AutoTokenizer.from_pretrained(module.name_or_path)
    prompts = [[tokenizer.bos_token_id, *tokenizer.encode(text)] for text in texts]
    for found, expected in zip(reply.next_tokens, bare(module, prompts), strict=True):
        assert (found.divergence, found.entropy) == pytest.approx(expected[:2], abs=tolerance)
        assert found.top_token == tokenizer.decode([expected[2]])
