"""Scoring one reply, as the runner would."""

import asyncio

from evalsure.core.item import Item
from evalsure.core.trial import Output
from evalsure.scorers.resolve import resolve_scorers


def scored(scorer, reply, target=None, **fields):
    (found,) = resolve_scorers([scorer])
    item = Item(id="q", target=target, origin="items.csv:7", **{"input": "?"} | fields)
    if found.check:
        found.check(item)
    output = Output(text=reply) if isinstance(reply, str) else reply
    score = asyncio.run(found.score(item, output, {}))
    assert score.reason.endswith(".")
    assert len(score.reason) < 500
    return score
