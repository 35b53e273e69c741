"""Plays a task's items against a scripted model, without the runner."""

import asyncio
import importlib
from random import Random

from evalsure.core.calls import Reply
from evalsure.scorers.resolve import resolve_scorers
from evalsure.tasks.options import TaskOptions


def benchmark(name, data=None, **options):
    module = importlib.import_module(f"evalsure.benchmarks.{name}")
    return module.build(TaskOptions(data=data, **options))


def chain(task):
    """The task and its fallbacks, by the capability that each needs."""
    return {task.needs[0]: task, **(chain(task.fallback) if task.fallback else {})}


async def _play(task, item, answer):
    requests = []

    async def model(request):
        requests.append(request)
        reply = answer(request) if callable(answer) else answer
        return Reply(text=reply) if isinstance(reply, str) else reply

    output = await task.play(item, {"target": model}, Random(0))
    (request,) = requests
    return request, output


def request_for(task, item):
    def anything(request):
        return Reply(logprobs=(-1.0,) * len(getattr(request, "continuations", ())))

    return asyncio.run(_play(task, item, anything))[0]


def scores(task, answers, items=None):
    """By measure, the score of each item. An answer is text, a Reply or a function of a request."""
    scorers = resolve_scorers(task.scorers)
    found = {scorer.measure.name: [] for scorer in scorers}

    async def run():
        for item, answer in zip(items or task.iter_items(), answers, strict=True):
            _, output = await _play(task, item, answer)
            for scorer in scorers:
                if scorer.check:
                    scorer.check(item)
                found[scorer.measure.name].append(await scorer.score(item, output, {}))

    asyncio.run(run())
    return found


def values(task, answers, items=None):
    return {
        name: [score.value for score in found]
        for name, found in scores(task, answers, items).items()
    }
