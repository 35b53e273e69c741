"""What a GPU runs, here on the CPU. With EVALSURE_TEST_DEVICE=cuda it has the real kernels."""

from functools import cache
from random import Random

import numpy as np
import pytest

from evalsure.models.local.jobs import CompareJob, ScoreJob
from support.engines import (
    assert_answers_match,
    assert_close_in_half_precision,
    finish,
    generation,
    tokens,
)
from support.tiny_models import DEVICE, WINDOW, reference_logprob, tiny_module

pytestmark = pytest.mark.local

# Each brings a tensor's values to the host, and so waits for a GPU.
FETCHES = {"tolist", "item", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__"}


def stacked(module):
    from evalsure.models.local.attention import Stacks
    from evalsure.models.local.network import Network
    from evalsure.models.local.tree_network import TreeNetwork

    network = TreeNetwork(Network(module, WINDOW))
    network.plan = Stacks
    assert network.holds()
    return network


def engine_for(module, kind="prefix"):
    from evalsure.models.local.network import Network
    from evalsure.models.local.plain import PlainEngine
    from evalsure.models.local.prefix import PrefixEngine

    if kind == "plain":
        return PlainEngine(Network(module, WINDOW), 8192)
    return PrefixEngine(stacked(module), 8192)


@cache
def shared_network(architecture):
    return stacked(tiny_module(architecture, head_dim=8))


@pytest.mark.parametrize("architecture", ["llama", "sliding_window", "soft_capping"])
@pytest.mark.parametrize("seed", range(4))
def test_stacked_tiles_of_any_size_give_the_bare_answers(architecture, seed, monkeypatch):
    from evalsure.models.local import attention
    from evalsure.models.local.prefix import PrefixEngine

    rng, network = Random(seed), shared_network(architecture)
    monkeypatch.setattr(attention, "_BUSY", [1, 3, 64, 2][seed])
    monkeypatch.setattr(attention, "_RUN_TILE", [3, 16, 256, 7][seed])
    shots = tokens(rng, 30)
    prompts = [shots[: rng.choice([0, 4, 30])] + tokens(rng, rng.randint(1, 20)) for _ in range(16)]
    jobs = [generation(prompt, rng.randint(1, 6)) for prompt in prompts[:11]]
    for prompt in prompts[11:]:
        endings = ((3,), (3, 4, 5), (3, 4), tokens(rng, 6))
        jobs.append(ScoreJob(context=prompt, continuations=endings))
    engine = PrefixEngine(network, *[(512, 999), (40, 999), (512, 90), (23, 200)][seed])
    assert_answers_match(network.network.module, jobs, finish(engine, jobs))


def test_stacks_in_half_precision_are_no_further_from_float32_than_a_bare_pass():
    assert_close_in_half_precision(engine_for)


def test_nan_in_a_stack_fails_its_own_job_and_no_other():
    module = tiny_module()
    module.get_input_embeddings().weight.data[9] = float("nan")
    bad = [generation((5, 9, 4), 3, temperature=1.0, top_p=0.5), generation((9,), 3)]
    good = [ScoreJob(context=(5, 6, 7), continuations=((4, 3),)), generation((5, 6, 7), 3)]
    results = finish(engine_for(module), bad + good)
    assert [result.code for result in results[:2]] == ["not_a_number"] * 2
    assert_answers_match(module, good, results[2:])


def fetches(kind, copies, layers):
    """In all the passes that some jobs of every kind take."""
    from torch.overrides import TorchFunctionMode

    class Counting(TorchFunctionMode):
        count = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.count += getattr(func, "__name__", "") in FETCHES
            return func(*args, **kwargs or {})

    rng, jobs = Random(0), []
    for seed in range(copies):
        prompt = (3 + seed, *tokens(rng, 8))
        jobs += [
            ScoreJob(context=prompt, continuations=(tokens(rng, 6), tokens(rng, 6))),
            generation(prompt, 3),
            generation(prompt, 3, temperature=0.8, top_p=0.9, seed=seed, repetition_penalty=1.1),
        ]
    jobs.append(CompareJob(prompts=tuple((5, 3 + seed) for seed in range(copies))))
    engine = engine_for(tiny_module(num_hidden_layers=layers), kind)
    with Counting() as counting:
        finish(engine, jobs)
    return counting.count


@pytest.mark.parametrize("kind", ["prefix", "plain"])
def test_the_host_waits_no_more_often_for_more_positions_or_layers(kind):
    assert 0 < fetches(kind, copies=20, layers=4) == fetches(kind, copies=2, layers=2) < 50


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (0.8, 1.0, [960, 968, 33, 508, 292, 866, 259, 424]),
        (1.5, 0.6, [960, 852, 33, 508, 292, 866, 259, 424]),
    ],
)
def test_a_seed_draws_what_stored_runs_drew(temperature, top_p, expected):
    """The tokens are those of the numpy sampler that wrote such runs. Neighbours change nothing."""
    import torch

    from evalsure.models.local.predictions import Draw, Need, predict

    logits = torch.tensor(3 * np.sin(np.arange(1000) ** 2), dtype=torch.float32, device=DEVICE)
    settings = {"temperature": temperature, "top_p": top_p}
    jobs = [generation((1,), 9, seed=seed, **settings) for seed in (0, 7, -3, 2**70 + 1)]
    draws = [Draw(job, (1,) * place) for job in jobs for place in (0, 5)]
    draws.append(Draw(generation((1,), 9, temperature=2.0, top_p=0.1), ()))
    draws.append(Draw(generation((int(logits.argmax()),), 9, repetition_penalty=2.0), ()))
    *found, _, penalised = predict(logits[None], [Need(0, draw=draw) for draw in draws])
    assert [each.token for each in found] == expected
    assert penalised.token == logits.topk(2).indices[1]


@pytest.mark.parametrize("kind", ["prefix", "plain"])
def test_a_repetition_penalty_is_that_of_transformers(kind):
    import torch

    module, prompt = tiny_module(), tokens(Random(1), 30)
    ids = torch.tensor([prompt], device=DEVICE)
    settings = {"max_new_tokens": 20, "eos_token_id": -1, "repetition_penalty": 1.5}
    expected = module.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, 30:]
    [found] = finish(engine_for(module, kind), [generation(prompt, 20, repetition_penalty=1.5)])
    assert list(found.tokens) == expected.tolist()
    assert not reference_logprob(module, prompt, found.tokens)[1], "the penalty changed nothing"
