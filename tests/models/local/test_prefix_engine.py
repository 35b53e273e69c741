from functools import cache
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

from evalsure.models.local.jobs import ScoreJob
from support.engines import (
    assert_answers_match,
    assert_close_in_half_precision,
    finish,
    generation,
    tokens,
)
from support.tiny_models import WINDOW, tiny_module

pytestmark = pytest.mark.local


def tree_network(module, layouts=None):
    from evalsure.models.local.network import Network
    from evalsure.models.local.tree_network import TreeNetwork

    network = TreeNetwork(Network(module, WINDOW), layouts)
    assert network.holds()
    return network


def engine_for(module, layouts=None, **limits):
    from evalsure.models.local.prefix import PrefixEngine

    return PrefixEngine(tree_network(module, layouts), **limits)


def mixed_jobs(rng):
    """Enough replies after one prefix for attention to split into shared and own parts."""
    shots = tokens(rng, 20)
    endings = ((3,), (3, 4, 5), (3, 4), tokens(rng, 6))
    return [
        *(ScoreJob(context=shots[:n] + tokens(rng, n), continuations=endings) for n in (1, 5, 20)),
        *(generation(shots + tokens(rng, rng.randrange(12, 20)), 4) for _ in range(14)),
    ]


@cache
def shared_network(architecture):
    return tree_network(tiny_module(architecture))


sequences = st.lists(st.integers(3, 5), min_size=1, max_size=6).map(tuple)
prompts = st.builds(lambda n, end: tuple(range(10, 10 + n)) + end, st.integers(0, 12), sequences)
any_job = st.one_of(
    st.builds(generation, prompts, st.integers(1, 5)),
    st.builds(
        ScoreJob,
        context=prompts,
        continuations=st.lists(sequences, min_size=1, max_size=3).map(tuple),
    ),
)


@settings(max_examples=60, deadline=None)
@given(
    architecture=st.sampled_from(["llama", "sliding_window"]),
    # A job, the steps before the next one comes, and whether it is cancelled after them.
    arrivals=st.lists(st.tuples(any_job, st.integers(0, 3), st.booleans()), max_size=8),
    budget=st.sampled_from([1, 3, 7, 512]),
    slots=st.sampled_from([1, 24, 40, 1000]),
)
def test_any_tree_schedule_and_budget_gives_the_bare_answers(architecture, arrivals, budget, slots):
    from evalsure.models.local.prefix import PrefixEngine

    network = shared_network(architecture)
    engine = PrefixEngine(network, budget, slots)
    results, wanted = {}, []
    for job, steps, is_cancelled in arrivals:
        engine.add(job)
        for _ in range(steps):
            results.update(engine.step())
        if is_cancelled and job not in results:
            engine.cancel(job)
        else:
            wanted.append(job)
    for _ in range(400):
        results.update(engine.step() if len(results) < len(wanted) else [])
    assert results.keys() == set(wanted)
    assert engine.step() == []
    assert_answers_match(network.network.module, wanted, [results[job] for job in wanted])


@pytest.mark.parametrize("budget", [5, 512])
def test_each_distinct_prefix_is_computed_once(budget):
    module, rng = tiny_module(), Random(0)
    engine, fed, projected = engine_for(module, budget=budget), [], []
    module.model.embed_tokens.register_forward_hook(lambda _, args, out: fed.append(out.shape[1]))
    module.lm_head.register_forward_hook(lambda _, args, out: projected.append(out.shape[1]))
    jobs = [
        *mixed_jobs(rng)[:3],
        *(generation((9,) * 30, 6, temperature=1, seed=s) for s in range(8)),
    ]
    results = finish(engine, jobs)

    texts = [(job.context, end) for job in jobs[:3] for end in job.continuations]
    texts += [
        (job.prompt, result.tokens) for job, result in zip(jobs[3:], results[3:], strict=True)
    ]
    prefixes = {(a + b)[:n] for a, b in texts for n in range(1, len(a + b))}
    read = {a + b[:n] for a, b in texts for n in range(len(b))}
    observed = engine.observed()
    assert observed["tokens_computed"] == sum(fed) == len(prefixes)
    assert observed["positions_read"] == sum(projected) == len(read)
    assert observed["tokens_requested"] == sum(len(a + b) - 1 for a, b in texts)
    assert max(fed) <= budget


def test_a_later_turn_reuses_the_prompt_and_the_reply():
    module = tiny_module()
    engine, first = engine_for(module), generation(tokens(Random(1), 20), 10)
    (reply,) = finish(engine, [first])
    second = generation(first.prompt + reply.tokens + (7, 8), 1)
    assert_answers_match(module, [second], finish(engine, [second]))
    assert engine.observed()["tokens_computed"] == len(second.prompt)


def test_the_least_recently_used_prefix_goes_first():
    engine = engine_for(tiny_module(), slots=20)

    def cost(token):
        before = engine.observed()["tokens_computed"]
        finish(engine, [generation((token,) * 10, 1)])
        return engine.observed()["tokens_computed"] - before

    assert [cost(token) for token in (3, 4, 3, 5, 3, 4)] == [10, 10, 1, 10, 1, 10]


def test_a_short_job_overtakes_a_long_one_and_a_flood_starves_none():
    engine = engine_for(tiny_module(), budget=4, slots=30)
    long, short, big = generation((5,), 9), generation((6,), 1), generation((200,) * 28, 2)
    engine.add(long)
    engine.step()
    engine.add(short)
    assert [job for job, _ in engine.step()] == [short]
    engine.add(big)
    finished = {}
    for token in range(3, 33):
        engine.add(generation((token, 7), 3))
        finished.update(engine.step())
    assert {long, big} <= finished.keys()


def test_a_sample_depends_on_its_seed_and_not_on_its_batch_or_engine():
    from evalsure.models.local.network import Network
    from evalsure.models.local.plain import PlainEngine

    module = tiny_module()
    jobs = [generation((5, 6, 7), 14, temperature=1.0, top_p=0.9, seed=s) for s in range(12)]
    together = [result.tokens for result in finish(engine_for(module), jobs)]
    plain = PlainEngine(Network(module, WINDOW))
    assert together == [finish(plain, [job])[0].tokens for job in jobs]
    assert len(set(together)) == len(jobs)


def test_a_torch_without_the_cpus_fused_kernel_gives_the_same_answers(monkeypatch):
    monkeypatch.setattr("evalsure.models.local.attention._FLASH", None)
    module, jobs = tiny_module(), mixed_jobs(Random(2))
    assert_answers_match(module, jobs, finish(engine_for(module), jobs))


def test_out_of_memory_shrinks_passes_and_loses_no_reply():
    module, passes = tiny_module(), []
    engine, jobs = engine_for(module, budget=512), mixed_jobs(Random(3))

    def allocate(_, args):
        passes.append(args[0].shape[1])
        if passes[-1] > 50 or len(passes) == 12:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    before = engine.observed()
    with module.model.layers[1].mlp.register_forward_pre_hook(allocate):
        results = finish(engine, jobs)
    assert_answers_match(module, jobs, results)
    assert engine.observed()["token_budget"] == 16
    assert engine.observed()["cache_tokens"] == before["cache_tokens"] // 32


def test_a_job_that_never_fits_fails_alone():
    module = tiny_module()
    engine = engine_for(module, budget=512)

    def allocate(_, args, inputs):
        if inputs["position_ids"].max() > 30:
            raise MemoryError

    jobs = [generation((3,) * 40, 2), generation((3,) * 9, 3), generation((4,) * 9, 3)]
    with module.register_forward_pre_hook(allocate, with_kwargs=True):
        failure, *results = finish(engine, jobs)
    assert failure.code == "out_of_memory"
    assert_answers_match(module, jobs[1:], results)
    assert engine.observed()["token_budget"] == 512


@pytest.mark.parametrize("budget", [2, 512])
def test_nan_fails_its_own_job_and_no_other(budget):
    module = tiny_module()
    module.get_input_embeddings().weight.data[9] = float("nan")
    engine = engine_for(module, budget=budget)
    bad = [ScoreJob(context=(5, 6), continuations=((9, 3), (4,))), generation((5, 9, 4, 4), 3)]
    good = [ScoreJob(context=(5, 6, 7), continuations=((4,),)), generation((5, 6, 7), 3)]
    for _ in range(2):  # the second time, from the tree
        results = finish(engine, bad + good)
        assert [result.code for result in results[:2]] == ["not_a_number"] * 2
        assert_answers_match(module, good, results[2:])


@pytest.mark.parametrize("layout", ["stored", "fbgemm", "onednn"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_packed_weights_give_the_same_answers_and_follow_a_change(architecture, layout):
    import torch

    from evalsure.models.local.products import Layouts

    module, jobs = tiny_module(architecture).bfloat16().float(), mixed_jobs(Random(4))[:5]
    engine = engine_for(module, Layouts(layout, layout), budget=16)
    if engine.observed()["weight_layouts"]["few_rows"] != layout:
        pytest.skip(f"this build of torch has no {layout}")
    assert engine.observed()["packed_weights"] == (layout != "stored")
    before = finish(engine, jobs)
    assert_answers_match(module, jobs, before)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            if ".0.mlp" in name:
                weight += 0.1 * torch.arange(weight.numel()).view_as(weight).to(weight).sin()
    after = finish(engine, jobs)
    assert_answers_match(module, jobs, after)
    assert after[0].logprobs != pytest.approx(before[0].logprobs, abs=1e-2)


def test_a_replaced_layer_is_noticed():
    module, jobs = tiny_module(), mixed_jobs(Random(4))[:5]
    engine = engine_for(module)
    finish(engine, jobs)
    module.model.layers[0].mlp = tiny_module(seed=1).model.layers[0].mlp
    assert_answers_match(module, jobs, finish(engine, jobs))


def test_a_model_that_takes_no_positions_is_kept_off_the_tree_in_half_precision():
    from transformers import AutoModelForCausalLM, BartConfig

    from evalsure.models.local.network import Network
    from evalsure.models.local.tree_network import TreeNetwork

    config = BartConfig(
        vocab_size=320,
        d_model=32,
        decoder_layers=2,
        decoder_attention_heads=4,
        decoder_ffn_dim=64,
        encoder_layers=2,
    )
    module = AutoModelForCausalLM.from_config(config).bfloat16().eval()
    assert not TreeNetwork(Network(module, None)).holds()


def test_weights_are_kept_in_16_bits_only_if_nothing_is_lost():
    import torch

    from evalsure.models.local.products import LAYOUTS

    weight = tiny_module().lm_head.weight.detach()
    assert LAYOUTS["fbgemm"](weight, None) is None
    assert LAYOUTS["fbgemm"](torch.full((4, 4), 2.0**20), None) is None
    assert LAYOUTS["fbgemm"](weight.bfloat16() * 2.0**-20, None) is None


def test_a_layout_that_is_wrong_or_missing_is_not_chosen(monkeypatch):
    import torch

    from evalsure.models.local import products

    def wrong(weight, bias):
        return lambda rows: rows.new_zeros(1, 1, len(weight))

    def missing(weight, bias):
        return torch.ops.mkldnn.no_such_call(weight)

    monkeypatch.setitem(products.LAYOUTS, "fbgemm", wrong)
    monkeypatch.setitem(products.LAYOUTS, "onednn", missing)
    monkeypatch.setattr(products, "_TRIAL_WEIGHTS", 1000)
    assert products.choose_layouts(products.linear_layers(tiny_module())) == products.Layouts()


def test_half_precision_is_no_further_from_float32_than_a_bare_pass():
    assert_close_in_half_precision(engine_for)


def test_between_steps_the_module_is_ordinary_and_hooks_act_on_the_engine():
    import torch

    module, jobs = tiny_module(), mixed_jobs(Random(6))[:5]
    attributes = [set(vars(part)) for part in module.modules()], module.config.to_dict()
    engine = engine_for(module)
    before = finish(engine, jobs)
    assert ([set(vars(part)) for part in module.modules()], module.config.to_dict()) == attributes

    ids, untouched = torch.tensor([jobs[2].context], device=module.device), tiny_module()
    for each in (module, untouched):
        each(ids, labels=ids).loss.backward()
    for ours, theirs in zip(module.parameters(), untouched.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)

    with module.model.layers[0].mlp.down_proj.register_forward_hook(lambda _, args, out: -out):
        engine.refresh()
        hooked = finish(engine, jobs)
        assert_answers_match(module, jobs, hooked)
    assert hooked[0].logprobs != pytest.approx(before[0].logprobs, abs=1e-2)


LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 16,
    "short_factor": [1.0] * 4,
    "long_factor": [8.0] * 4,
    "factor": 4.0,
}


@pytest.mark.parametrize(
    ("architecture", "changes", "expected"),
    [
        ("llama", {}, "prefix"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "prefix"),
        # Longer than the check on loading, and shorter than the prompts.
        ("sliding_window", {"sliding_window": 24}, "prefix"),
        ("soft_capping", {"sliding_window": 12, "attn_logit_softcapping": 0.1}, "prefix"),
        ("alibi", {}, "plain"),
        ("recurrent", {}, "plain"),
        ("ignores_masks", {}, "plain"),
        ("llama", {"rope_parameters": LONGROPE}, "plain"),
    ],
)
def test_each_architecture_gets_an_engine_with_the_bare_answers(architecture, changes, expected):
    from evalsure.models.local import loading
    from evalsure.models.local.network import Network

    module, jobs = tiny_module(architecture, **changes), mixed_jobs(Random(7))
    engine = loading.engine_for(Network(module, WINDOW))
    assert engine.observed()["engine"] == expected
    jobs = jobs if expected == "prefix" else jobs[:5]
    assert_answers_match(module, jobs, finish(engine, jobs))
    assert engine.observed()["tokens_computed"] > engine.observed()["positions_read"] > 0
