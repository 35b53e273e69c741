"""The lens and the trace on tiny models, against plain forward passes."""

import math

import pytest

from evalsure.core.errors import InputError
from evalsure.core.model import ModelOptions
from evalsure.interpret.result import Lens, LensLayer
from support.tiny_models import (
    ARCHITECTURES,
    reference_greedy,
    reference_logprob,
    tiny_module,
    tiny_tokenizer,
)

pytestmark = pytest.mark.local

PROMPT, SUBJECT = (0, 40, 41, 42, 43, 44), range(2, 4)


def hooked_of(module):
    from evalsure.interpret.hooked import open_hooked

    return open_hooked(module, ModelOptions(), tiny_tokenizer())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_lens_layer_is_the_model_cut_off_there(architecture):
    from evalsure.interpret.trace import logit_lens

    module, answer = tiny_module(architecture), (50, 60, 70)
    lens = logit_lens(hooked_of(module), PROMPT, answer)
    shallow = tiny_module(architecture, num_hidden_layers=1) if architecture == "llama" else None
    if shallow:
        shallow.load_state_dict(module.state_dict(), strict=False)
        expected = reference_logprob(shallow, PROMPT, answer)[0]
        assert lens.layers[0].logprob == pytest.approx(expected, abs=1e-4)
    whole = math.exp(reference_logprob(module, PROMPT, answer)[0])
    assert lens.layers[-1].probability == pytest.approx(whole, rel=1e-4)


def test_only_a_greedy_answer_crystallises():
    from evalsure.interpret.trace import logit_lens

    module = tiny_module()
    hooked, greedy = hooked_of(module), reference_greedy(module, PROMPT, 2)
    assert logit_lens(hooked, PROMPT, greedy).crystallises is not None
    astray = logit_lens(hooked, PROMPT, (greedy[0], greedy[1] + 1))
    assert astray.crystallises is None
    assert astray.layers[-1].rank > 1


@pytest.mark.parametrize(
    ("other", "layer"),
    [
        ([1e-9, 1e-9, 0.2, 0.01], 3),  # the early gap closes again
        ([1e-9, 1e-9, 1e-3, 0.01], 2),  # early on, neither is likely enough to count
        ([1e-9, 1e-9, 1e-3, 0.4], None),
    ],
)
def test_where_two_lenses_part(other, layer):
    from evalsure.interpret.trace import parting_layer

    def lens(chances):
        layers = [
            LensLayer(layer=at, probability=p, logprob=math.log(p), rank=1, top="")
            for at, p in enumerate(chances)
        ]
        return Lens(layers=layers, peak=0, peak_depth=0, crystallises=None)

    first = lens([1e-6, 1e-4, 0.3, 0.6])
    assert parting_layer(first, lens(other)) == parting_layer(lens(other), first) == layer


def deep_module(architecture):
    from transformers import AutoConfig, AutoModelForCausalLM

    if architecture != "opt":  # whose MLP sees rows and tokens as one axis
        depth = {"n_layer" if architecture in ("gpt2", "alibi") else "num_hidden_layers": 5}
        return tiny_module(architecture, **depth)
    import torch

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "ffn_dim": 64, "num_attention_heads": 4, "num_hidden_layers": 5}
    config = AutoConfig.for_model("opt", vocab_size=400, init_std=0.3, **sizes)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "opt"])
def test_the_batched_trace_equals_the_cell_by_cell_one(architecture, monkeypatch):
    import numpy as np

    from evalsure.interpret import trace
    from evalsure.interpret.trace import causal_trace, draw_noise
    from support.tracing import cell_by_cell

    # Small enough that both the samples and the cells are split unevenly.
    monkeypatch.setattr(trace, "_TOKENS_RECORDED", 14)
    monkeypatch.setattr(trace, "_TOKENS_IN_A_BATCH", 35)
    monkeypatch.setattr("evalsure.interpret.trace._LEAST_HARM", -9)
    module = deep_module(architecture)
    hooked, answer = hooked_of(module), reference_greedy(module, PROMPT, 2)
    layers = hooked.architecture
    trace = causal_trace(hooked, PROMPT, answer, SUBJECT, samples=3, seed=5)
    noise = draw_noise(layers, len(PROMPT) + 1, SUBJECT, 3, 5)
    assert trace.unsupported == (("mlp", "attention") if architecture == "recurrent" else ())
    assert [grid.window for grid in trace.grids] == [1, 2, 2][: 3 - len(trace.unsupported)]
    finders = {"residual": layers.blocks.__getitem__, "mlp": layers.mlp}
    for grid in trace.grids:
        parts = [*map(finders.get(grid.kind, layers.attention), range(5))]
        plain = cell_by_cell(layers.module, parts, PROMPT, answer, noise, window=grid.window)
        assert np.array(grid.effects) == pytest.approx(np.array(plain), abs=2e-3)


def test_blooms_parts_leave_out_the_residual_stream():
    architecture = hooked_of(tiny_module("alibi")).architecture
    assert architecture.mlp(0) is architecture.blocks[0].mlp.dense_4h_to_h
    assert architecture.attention(0) is architecture.blocks[0].self_attention.dense


def planted(layer):
    """Only this layer's MLP and the last attention write anything, and they outweigh the rest."""
    module = tiny_module(num_hidden_layers=4, seed=1)
    for at, block in enumerate(module.model.layers):
        block.mlp.down_proj.weight.data *= 30 * (at == layer)
        block.self_attn.o_proj.weight.data *= 300 * (at == 3)
    return module


@pytest.mark.parametrize("layer", [0, 2])
def test_a_planted_site_is_found(layer):
    from evalsure.interpret.trace import causal_trace, token_effects

    module, prompt = planted(layer), (0, 40, 41)
    hooked, answer = hooked_of(module), reference_greedy(module, prompt, 1)
    trace = causal_trace(hooked, prompt, answer, range(2, 3))
    assert (trace.site, trace.layers[0], trace.best.rivals) == (layer, layer, ())
    assert trace.grids[0].effects[-1][-1] == pytest.approx(1, abs=1e-4)
    assert token_effects(hooked, prompt, answer)[-1].loss > 0.5


def test_a_subject_that_the_answer_ignores_leaves_the_trace_undefined():
    from evalsure.interpret.trace import causal_trace, token_effects

    module = tiny_module()
    for block in module.model.layers:
        block.self_attn.o_proj.weight.data.zero_()
    hooked, answer = hooked_of(module), reference_greedy(module, PROMPT, 1)
    trace = causal_trace(hooked, PROMPT, answer, SUBJECT)
    assert (trace.grids, trace.best, trace.site) == ((), None, None)
    losses = [each.loss for each in token_effects(hooked, PROMPT, answer)]
    assert losses[:-1] == pytest.approx([0] * 4, abs=1e-4)
    assert losses[-1] > 0.5


def test_the_best_of_many_idle_cells_is_seldom_called_clear():
    import torch

    from evalsure.interpret.trace import best_cell

    effects = torch.randn(400, 4, 12, 10, generator=torch.Generator().manual_seed(0))
    assert sum(best_cell("mlp", each, range(4))[0].low > 0 for each in effects) <= 20


def test_a_loaded_model_is_left_as_it_was():
    import torch

    import evalsure

    module = tiny_module("gpt2")

    def steer(_, __, output):
        return output + torch.arange(32) / 8

    module.transformer.h[1].register_forward_hook(steer)
    asked = {"prompt": "The capital of France is", "answer": " Paris", "subject": "France"}
    module.train().lm_head.weight.requires_grad_(False)

    def state():
        parts = [(m.training, [*m._forward_hooks], [*vars(m)]) for m in module.modules()]
        return parts, [(w.requires_grad, w.grad, w.sum().item()) for w in module.parameters()]

    before = state()
    result = evalsure.explain(model=module, tokenizer=tiny_tokenizer(), **asked)
    assert state() == before
    view = result.explanations[0].views[0]
    expected, _ = reference_logprob(module.eval(), view.prompt_tokens, view.answer_tokens)
    assert result.lens[-1].logprob == pytest.approx(expected, abs=1e-4)


def test_a_bridge_lends_its_model_and_tokenizer():
    from types import SimpleNamespace

    from evalsure.interpret.hooked import open_hooked

    module = tiny_module()
    bridge = SimpleNamespace(original_model=module, tokenizer=tiny_tokenizer())
    weight = open_hooked(bridge, ModelOptions()).architecture.embeddings.weight
    assert weight.data_ptr() == module.get_input_embeddings().weight.data_ptr()


def test_refusals():
    from evalsure.interpret.hooked import open_hooked
    from evalsure.interpret.trace import logit_lens

    with pytest.raises(InputError, match="of type function"):
        open_hooked(lambda messages: "", ModelOptions())
    with pytest.raises(InputError, match="Pass it as tokenizer="):
        open_hooked(tiny_module(), ModelOptions())
    with pytest.raises(InputError, match="not a causal language model"):
        hooked_of(tiny_module().model)
    with pytest.raises(InputError, match=r"window of .* is 64"):
        logit_lens(hooked_of(tiny_module()), (5,) * 70, (6,))
    odd = tiny_module()
    odd.config.num_hidden_layers = 3
    with pytest.raises(InputError, match="llama architecture is not supported"):
        hooked_of(odd)


def test_a_token_matters_by_what_is_lost_without_it():
    from evalsure.interpret.trace import token_effects

    module, prompt = tiny_module(), (0, 40, 41, 42)
    answer = reference_greedy(module, prompt, 2)
    clean = reference_logprob(module, prompt, answer)[0]
    without = [(0, 41, 42), (0, 40, 42), (0, 40, 41)]
    expected = [1 - math.exp(reference_logprob(module, p, answer)[0] - clean) for p in without]
    losses = [each.loss for each in token_effects(hooked_of(module), prompt, answer)]
    assert losses == pytest.approx(expected, abs=1e-4)


def test_a_hook_that_works_in_place_does_not_act_again_on_a_resumed_pass():
    import torch

    from evalsure.interpret.trace import logit_lens

    module = tiny_module()
    for block in module.model.layers:
        block.register_forward_hook(lambda _, __, output: output.add_(torch.arange(32) / 8))
    lens = logit_lens(hooked_of(module), PROMPT, (50,))
    expected, _ = reference_logprob(module, PROMPT, (50,))
    assert lens.layers[-1].logprob == pytest.approx(expected, abs=1e-4)


def test_a_hook_that_a_resumed_pass_would_skip_is_refused():
    import torch

    from evalsure.interpret.hooked import changing

    architecture, ids = hooked_of(tiny_module()).architecture, torch.tensor([PROMPT])
    resume = 0, torch.ones(1, len(PROMPT), 32)
    plain = architecture.logits(ids, resume=resume)
    for part in (architecture.blocks[0], architecture.mlp(0)):
        with changing(part, torch.zeros_like), pytest.raises(ValueError, match="block 0"):
            architecture.logits(ids, resume=resume)
    with changing(architecture.mlp(1), torch.zeros_like):
        assert not torch.allclose(architecture.logits(ids, resume=resume), plain)
    assert torch.equal(architecture.logits(ids, resume=resume), plain)
