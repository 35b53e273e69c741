"""Drives a local engine, and checks its answers against bare forward passes."""

import pytest

from evalsure.models.local.jobs import GenerateJob, ScoreJob
from support.tiny_models import reference_logprob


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
