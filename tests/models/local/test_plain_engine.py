from collections import Counter
from random import Random

import numpy as np
import pytest

from evalsure.models.local.jobs import GenerateJob, ScoreJob
from support.engines import assert_answers_match, finish, generation, tokens
from support.tiny_models import (
    ARCHITECTURES,
    DEVICE,
    WINDOW,
    reference_greedy,
    tiny_module,
)

pytestmark = pytest.mark.local


def engine_for(module, budget=None):
    from evalsure.models.local.network import Network
    from evalsure.models.local.plain import PlainEngine

    return PlainEngine(Network(module, WINDOW), budget)


def draws(logits, jobs, places):
    import torch

    from evalsure.models.local.predictions import Draw, Need, predict

    needs = [Need(0, draw=Draw(job, (1,) * place)) for job in jobs for place in range(places)]
    return Counter(each.token for each in predict(torch.tensor(logits[None], device=DEVICE), needs))


def watch(module):
    """The shapes of the forward passes from now on."""
    shapes = []
    module.register_forward_pre_hook(
        lambda _, args, inputs: shapes.append(tuple(inputs["input_ids"].shape)), with_kwargs=True
    )
    return shapes


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_batched_scores_equal_a_bare_forward_pass(architecture):
    module, rng = tiny_module(architecture), Random(0)
    jobs = []
    for length in (1, 3, 3, 17, 40, 60):
        context = tokens(rng, length)
        endings = [tokens(rng, size) for size in (1, 1, 2, 5)]
        endings += [endings[0], reference_greedy(module, context, 3)]
        jobs.append(ScoreJob(context=context, continuations=tuple(endings)))
    results = finish(engine_for(module, budget=150), jobs)
    assert_answers_match(module, jobs, results)
    assert all(result.greedy[-1] for result in results)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_batched_greedy_tokens_equal_generate(architecture):
    module, rng = tiny_module(architecture), Random(1)
    sizes = [(1, 4), (3, 12), (3, 5), (5, 1), (18, 14), (23, 3), (30, 9), (40, 24), (60, 4)]
    jobs = [generation(tokens(rng, length), count) for length, count in sizes]
    engine = engine_for(module, budget=20)
    for job, result in zip(jobs, finish(engine, jobs), strict=True):
        assert result.tokens == reference_greedy(module, job.prompt, job.max_tokens)
        assert not result.complete
    exceptions = {"recurrent": "unpadded", "ignores_masks": "uncached"}
    assert engine.observed()["decoding"] == exceptions.get(architecture, "padded")


def test_a_long_neighbour_does_not_rescale_longrope_positions():
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "factor": 4.0}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 16}
    module, rng = tiny_module(rope_parameters=rope | factors), Random(2)
    jobs = [ScoreJob(context=tokens(rng, length), continuations=((5,),)) for length in (10, 40)]
    assert_answers_match(module, jobs, finish(engine_for(module), jobs))


def test_the_rounding_of_huge_logits_does_not_rule_out_the_cache():
    module = tiny_module()
    module.lm_head.weight.data += 1000
    engine = engine_for(module)
    finish(engine, [generation((5, 6), 2)])
    assert engine.observed()["decoding"] == "padded"


def test_single_token_choices_take_one_pass_and_one_projection():
    module = tiny_module()
    engine, shapes, projected = engine_for(module), watch(module), []
    module.lm_head.register_forward_hook(lambda _, args, out: projected.append(out.shape[:2]))
    finish(engine, [ScoreJob(context=(7,) * 30, continuations=((3,), (4,), (5,), (6,)))])
    assert shapes == [(1, 30)]
    assert projected == [(1, 1)]


def test_finished_and_cancelled_rows_leave_the_batch():
    module = tiny_module()
    engine = engine_for(module)
    finish(engine, [generation((5,), 1)])
    shapes = watch(module)
    ends = GenerateJob(prompt=(5, 6, 7), max_tokens=9, is_complete=lambda new: len(new) == 2)
    cancelled, last = generation((8, 9), 9), generation((3, 4), 5)
    for job in (ends, cancelled, last):
        engine.add(job)
    while not (finished := engine.step()):
        pass
    assert [(job, result.complete) for job, result in finished] == [(ends, True)]
    engine.step()
    engine.cancel(cancelled)
    while not (finished := engine.step()):
        pass
    assert [job for job, _ in finished] == [last]
    assert shapes == [(3, 3), (3, 1), (2, 1), (1, 1), (1, 1)]


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    module, rng = tiny_module(), Random(3)
    prompt = tokens(rng, 8)
    jobs = [generation(prompt, 12, temperature=1.0, top_p=0.9, seed=s) for s in (1, 2, -3, 2**70)]
    others = [generation(tokens(rng, 14), 6, temperature=2.0, seed=1)]
    together = [result.tokens for result in finish(engine_for(module), others + jobs)[1:]]
    assert together == [finish(engine_for(module), [job])[0].tokens for job in jobs]
    assert len(set(together)) == len(jobs)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1.0, 1.0, [0.1, 0.6, 0.3]),
        (0.5, 1.0, [1 / 46, 36 / 46, 9 / 46]),
        (1.0, 0.7, [0, 2 / 3, 1 / 3]),
        (1.0, 0.5, [0, 1, 0]),
        (1e-320, 1.0, [0, 1, 0]),
    ],
)
def test_draws_follow_the_distribution(temperature, top_p, expected):
    logprobs = np.log(np.array([0.1, 0.6, 0.3], dtype=np.float32))
    jobs = [generation((1,), 1, temperature=temperature, top_p=top_p, seed=s) for s in range(60)]
    counts = draws(logprobs, jobs, 50)
    assert [counts[token] / 3000 for token in range(3)] == pytest.approx(expected, abs=0.03)
    assert all(counts[token] == 0 for token in range(3) if expected[token] == 0)


def test_out_of_memory_shrinks_batches_and_fails_only_what_cannot_fit():
    module, rng = tiny_module(), Random(4)
    engine = engine_for(module)

    def allocate(_, args, inputs):
        if inputs["input_ids"].numel() > 50:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    scores = [ScoreJob(context=tokens(rng, n), continuations=((3, 4), (5,))) for n in (9, 20, 20)]
    texts = [generation(tokens(rng, 20), 3) for _ in range(4)]
    huge = ScoreJob(context=tokens(rng, 60), continuations=((3, 4), (5,)))
    with module.register_forward_pre_hook(allocate, with_kwargs=True):
        failure, *results = finish(engine, [huge, *scores, *texts])
    assert failure.code == "out_of_memory"
    assert_answers_match(module, scores, results[:3])
    assert [r.tokens for r in results[3:]] == [reference_greedy(module, j.prompt, 3) for j in texts]
    assert engine.observed()["token_budget"] < 1024


def test_nan_fails_its_own_job_and_no_other():
    module = tiny_module()
    module.get_input_embeddings().weight.data[9] = float("nan")
    jobs = [
        ScoreJob(context=(5, 6), continuations=((9, 3), (4,))),
        generation((5, 9), 3),
        ScoreJob(context=(5, 6, 7), continuations=((4,),)),
        generation((5, 6, 7), 3),
    ]
    bad_score, bad_text, score, text = finish(engine_for(module), jobs)
    assert (bad_score.code, bad_text.code) == ("not_a_number", "not_a_number")
    assert_answers_match(module, [jobs[2]], [score])
    assert text.tokens == reference_greedy(module, (5, 6, 7), 3)


def test_draws_follow_the_distribution_across_a_large_vocabulary():
    logits = np.full(1000, -np.inf, dtype=np.float32)
    expected = {0: 0.1, 255: 0.2, 256: 0.3, 999: 0.4}
    logits[list(expected)] = 1000 + np.log(list(expected.values()))
    counts = draws(logits, [generation((1,), 1, temperature=1.0)], 3000)
    assert {token: n / 3000 for token, n in counts.items()} == pytest.approx(expected, abs=0.03)
