"""Patching between two prompts, against plain hooks and one whole forward pass for each cell."""

import math

import pytest

from evalsure.core.model import ModelOptions
from support.tiny_models import (
    ARCHITECTURES,
    reference_greedy,
    reference_logprob,
    tiny_module,
    tiny_tokenizer,
)

pytestmark = pytest.mark.local

LONG, SHORT = (0, 40, 41, 42, 43, 60, 61), (0, 50, 51, 60, 61)


def hooked_of(module):
    from evalsure.interpret.hooked import open_hooked

    return open_hooked(module, ModelOptions(), tiny_tokenizer())


def traced(module, own, neutral, hedge):
    from evalsure.interpret.trace import hedge_trace

    return hedge_trace(hooked_of(module), own, neutral, hedge)


def said(trace):
    from evalsure.interpret.details import hedge_text
    from evalsure.interpret.result import View

    return hedge_text(trace, View.model_construct(answer="Sorry"))


def probability(module, prompt, hedge):
    return math.exp(reference_logprob(module, prompt, hedge)[0])


def patched(module, parts, own, neutral, hedge, count):
    """Its probability after `neutral`, with the last `count` outputs of `parts` replaced."""
    kept = {}

    def keep_then_replace(part, _, output):
        states = (output[0] if isinstance(output, tuple) else output)[0]
        states[-count:] = kept.setdefault(part, states[-count:].clone())

    hooks = [part.register_forward_hook(keep_then_replace) for part in parts]
    probability(module, own, hedge)
    found = probability(module, neutral, hedge)
    for hook in hooks:
        hook.remove()
    return found


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("own", "neutral", "shared"), [(LONG, SHORT, 2), (SHORT, LONG, 2), (LONG, (0, 50, 51), 1)]
)
def test_it_equals_the_cell_by_cell_one(architecture, own, neutral, shared, monkeypatch):
    monkeypatch.setattr("evalsure.interpret.trace._LEAST_HARM", -math.inf)  # whatever the gap
    depth = {"n_layer" if architecture in ("gpt2", "alibi") else "num_hidden_layers": 5}
    module = tiny_module(architecture, **depth)
    hedge = reference_greedy(module, own, 3)
    high, low = probability(module, own, hedge), probability(module, neutral, hedge)
    trace, architecture = traced(module, own, neutral, hedge), hooked_of(module).architecture
    assert (trace.own, trace.neutral) == pytest.approx((high, low), rel=1e-3, abs=0)
    assert len(trace.tokens) == shared
    assert [curve.window for curve in trace.curves] == [1, 2, 2][: 3 - len(trace.unsupported)]
    finders = {"residual": architecture.blocks.__getitem__, "mlp": architecture.mlp}
    for curve in trace.curves:
        find = finders.get(curve.kind, architecture.attention)
        windows = [[*map(find, range(max(0, at + 1 - curve.window), at + 1))] for at in range(5)]
        plain = [
            patched(architecture.module, each, own, neutral, hedge, shared + 2) for each in windows
        ]
        found = [low + effect * (high - low) for effect in curve.effects]
        assert found == pytest.approx(plain, rel=2e-3, abs=0)
    assert trace.curves[0].effects[-1] == pytest.approx(1, abs=1e-3)


def test_patching_every_mlp_and_attention_recovers_the_other_run():
    import torch

    from evalsure.interpret.trace import Patcher

    module = tiny_module(num_hidden_layers=3)
    hooked, hedge = hooked_of(module), reference_greedy(module, LONG, 3)
    parts = [
        find(at)
        for at in range(3)
        for find in (hooked.architecture.attention, hooked.architecture.mlp)
    ]
    with torch.no_grad():
        _, states = Patcher(hooked, LONG, hedge).clean(parts)
        (found,) = Patcher(hooked, SHORT, hedge).transplanted(states, 3, [(0, parts)]).tolist()
    assert found == pytest.approx(probability(module, LONG, hedge), rel=1e-4)
    assert found > 2 * probability(module, SHORT, hedge)


def reading_at(*layers):
    """Only these layers' attention writes anything, so only it can bring in the question."""
    module = tiny_module(num_hidden_layers=4, seed=1)
    for at, block in enumerate(module.model.layers):
        block.mlp.down_proj.weight.data.zero_()
        block.self_attn.o_proj.weight.data *= at in layers
    return module


@pytest.mark.parametrize("layer", [0, 2])
def test_a_planted_site_is_found(layer):
    module = reading_at(layer)
    trace = traced(module, LONG, SHORT, reference_greedy(module, LONG, 2))
    assert [(each.kind, each.layer) for each in trace.sites] == [("attention", layer)]
    assert trace.curves[0].effects == pytest.approx([0] * layer + [1] * (4 - layer), abs=1e-4)
    assert f"gap from layer {layer} on, and the attention at layer {layer} recovers" in said(trace)


def test_a_pull_spread_over_all_layers_has_no_clear_site():
    module = reading_at(0, 1, 2, 3)
    trace = traced(module, LONG, SHORT, reference_greedy(module, LONG, 4))
    assert (trace.sites, trace.best.kind) == ((), "attention")
    assert "no clear site" in said(trace)


def test_a_hedge_that_its_question_does_not_favour_is_not_traced():
    blind, module = reading_at(), reading_at(1)
    for trace in (
        traced(blind, LONG, SHORT, reference_greedy(blind, LONG, 2)),
        traced(module, LONG, SHORT, reference_greedy(module, SHORT, 2)),
    ):
        assert (trace.curves, trace.carried_from, trace.sites) == ((), None, ())
        assert "too little" in said(trace)
