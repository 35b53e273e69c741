"""Drives a local engine, and checks its answers against bare forward passes."""

from random import Random

import pytest

from evalsure.models.local.jobs import GenerateJob, ScoreJob
from support.tiny_models import reference_logprob, tiny_module


def finish(engine, jobs):
    for job in jobs:
        engine.add(job)
    results = {}
    for _ in range(2000):
        results.update(engine.step())
        if len(results) == len(jobs):
            return [results[job] for job in jobs]
    pytest.fail("the engine never finished")


def tokens(rng, count):
    # Small ids, so that the ids of padding and of the end token often occur in the text.
    return tuple(rng.randrange(rng.choice([3, 200])) for _ in range(count))


def generation(prompt, max_tokens, **settings):
    return GenerateJob(
        prompt=prompt, max_tokens=max_tokens, is_complete=lambda _: False, **settings
    )


def assert_answers_match(module, jobs, results):
    for job, result in zip(jobs, results, strict=True):
        if isinstance(job, ScoreJob):
            bare = [reference_logprob(module, job.context, ending) for ending in job.continuations]
            assert result.logprobs == pytest.approx([logprob for logprob, _ in bare], abs=1e-3)
            assert list(result.greedy) == [greedy for _, greedy in bare]
        else:
            assert len(result.tokens) == job.max_tokens
            assert reference_logprob(module, job.prompt, result.tokens)[1], "not the greedy tokens"


def assert_close_in_half_precision(engine_for):
    """Not much further from float32 than a bare pass is."""
    module, exact, rng = tiny_module().bfloat16(), tiny_module().bfloat16().float(), Random(5)
    jobs = [ScoreJob(context=tokens(rng, 20), continuations=(tokens(rng, 3),)) for _ in range(40)]
    ours = bare = 0
    for job, result in zip(jobs, finish(engine_for(module), jobs), strict=True):
        expected, _ = reference_logprob(exact, job.context, *job.continuations)
        ours += abs(result.logprobs[0] - expected)
        bare += abs(reference_logprob(module, job.context, *job.continuations)[0] - expected)
    assert ours < 1.5 * bare
