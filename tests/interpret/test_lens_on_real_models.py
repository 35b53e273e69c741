"""Each real model is loaded once."""

import json

import pytest

from evalsure.core.model import ModelOptions
from support.tiny_models import reference_logprob

pytestmark = pytest.mark.local


@pytest.fixture(
    scope="module", params=["gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"]
)
def specimen(request):
    from evalsure.interpret.hooked import open_specimen

    return open_specimen(request.param, ModelOptions())


@pytest.mark.parametrize("specimen", ["gpt2"], indirect=True)
def test_the_lens_matches_transformer_lens(specimen, shared):
    from evalsure.interpret.trace import logit_lens

    reference = json.loads((shared / "reference/attribution.json").read_text())
    cases = reference["models"]["openai-community/gpt2"]["logit_lens"]
    assert cases
    for case in cases:
        prompt, answer = specimen.split(case["prompt"], case["answer"], bos=case["bos"])
        assert (list(prompt), answer) == (case["input_ids"], (case["answer_id"],))
        found = [layer.probability for layer in logit_lens(specimen, prompt, answer).layers]
        tolerance = reference["tolerance"]["probability_relative"]
        assert found == pytest.approx(case["probability_by_layer"], rel=tolerance, abs=0)


def test_the_last_layer_is_the_output(specimen):
    from evalsure.interpret.trace import logit_lens

    prompt, answer = specimen.split("The war ended in", " May of 1945")
    expected, greedy = reference_logprob(specimen.anatomy.module, prompt, answer)
    last = logit_lens(specimen, prompt, answer).layers[-1]
    assert (last.logprob, last.rank == 1) == (pytest.approx(expected, abs=2e-3), greedy)


def test_restoring_everything_recovers_the_clean_run(specimen):
    import torch

    from evalsure.interpret.trace import Patcher, draw_noise
    from support.tracing import restored_probabilities

    anatomy, (prompt, answer) = (
        specimen.anatomy,
        specimen.split("People in Italy speak", " Italian"),
    )
    noise = draw_noise(anatomy, len(prompt), specimen.span(prompt, "Italy"), 2, 0)
    blocks, patcher = anatomy.blocks, Patcher(specimen, prompt, answer)
    with torch.no_grad():
        clean, states = patcher.clean(blocks)
        assert patcher.noisy(noise).mean() < clean / 2
        last = range(len(prompt) - 1, len(prompt))
        at_the_end = patcher.restored(noise, states, last, [(len(blocks) - 1, blocks[-1:])])
    cells = [(position, 0) for position in range(len(prompt))]
    _, at_the_start = restored_probabilities(anatomy.module, blocks, prompt, answer, noise, cells)
    recovered = [*at_the_end.flatten().tolist(), *at_the_start.tolist()]
    assert recovered == pytest.approx([clean] * 4, rel=2e-3)
