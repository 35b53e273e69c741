"""Each real model is loaded once."""

import json

import pytest

from evalsure.core.model import ModelOptions
from support.tiny_models import reference_logprob

pytestmark = pytest.mark.local


@pytest.fixture(
    scope="module", params=["gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"]
)
def hooked(request):
    from evalsure.interpret.hooked import open_hooked

    return open_hooked(request.param, ModelOptions())


@pytest.mark.parametrize("hooked", ["gpt2"], indirect=True)
def test_the_lens_matches_transformer_lens(hooked, shared):
    from evalsure.interpret.trace import logit_lens

    reference = json.loads((shared / "reference/attribution.json").read_text())
    cases = reference["models"]["openai-community/gpt2"]["logit_lens"]
    assert cases
    for case in cases:
        prompt, answer = hooked.split(case["prompt"], case["answer"], bos=case["bos"])
        assert (list(prompt), answer) == (case["input_ids"], (case["answer_id"],))
        found = [layer.probability for layer in logit_lens(hooked, prompt, answer).layers]
        tolerance = reference["tolerance"]["probability_relative"]
        assert found == pytest.approx(case["probability_by_layer"], rel=tolerance, abs=0)


def test_the_last_layer_is_the_output(hooked):
    from evalsure.interpret.trace import logit_lens

    prompt, answer = hooked.split("The war ended in", " May of 1945")
    expected, greedy = reference_logprob(hooked.architecture.module, prompt, answer)
    last = logit_lens(hooked, prompt, answer).layers[-1]
    assert (last.logprob, last.rank == 1) == (pytest.approx(expected, abs=2e-3), greedy)


def test_restoring_everything_recovers_the_clean_run(hooked):
    import torch

    from evalsure.interpret.trace import Patcher, draw_noise
    from support.tracing import restored_probabilities

    architecture, (prompt, answer) = (
        hooked.architecture,
        hooked.split("People in Italy speak", " Italian"),
    )
    noise = draw_noise(architecture, len(prompt), hooked.span(prompt, "Italy"), 2, 0)
    blocks, patcher = architecture.blocks, Patcher(hooked, prompt, answer)
    with torch.no_grad():
        clean, states = patcher.clean(blocks)
        assert patcher.noisy(noise).mean() < clean / 2
        last = range(len(prompt) - 1, len(prompt))
        at_the_end = patcher.restored(noise, states, last, [(len(blocks) - 1, blocks[-1:])])
    cells = [(position, 0) for position in range(len(prompt))]
    _, at_the_start = restored_probabilities(
        architecture.module, blocks, prompt, answer, noise, cells
    )
    recovered = [*at_the_end.flatten().tolist(), *at_the_start.tolist()]
    assert recovered == pytest.approx([clean] * 4, rel=2e-3)
