"""One line of an lm-eval samples file, as an item and a trial."""

import math
from collections.abc import Sequence
from typing import Any

from evalsure.core.calls import Likelihood, Reply
from evalsure.core.item import LETTERS, Item
from evalsure.core.trial import Call, Failure, Output, Score, Trial
from evalsure.files.cells import to_text
from evalsure.importers.collector import category_in
from evalsure.importers.prompts import texts_of
from evalsure.importers.records import Json, picked


def _requests(line: Json) -> list[list[Any]]:
    arguments = line["arguments"]
    if isinstance(arguments, dict):
        # By length first, so that gen_args_10 follows gen_args_9.
        ordered = sorted(arguments.items(), key=lambda pair: (len(pair[0]), pair[0]))
        return [[request[key] for key in sorted(request)] for _, request in ordered]
    return list(arguments)


def item_of(line: Json, identity: str, place: str, *, templated: bool) -> Item:
    document, requests = line["doc"], _requests(line)
    prompt, target = to_text(requests[0][0]), texts_of(line["target"])
    choices: tuple[str, ...] = ()
    # Requests with no context only normalise the others.
    options = [each for each in requests if (each[0] or not prompt) and _has_continuation(each)]
    if len(options) > 1:
        if len(options) <= len(LETTERS) and all(each[0] == options[0][0] for each in options):
            choices = tuple(each[1].strip() for each in options)
            letters = dict(zip(map(str, range(len(choices))), LETTERS, strict=False))
            letters = dict(zip(choices, LETTERS, strict=False)) | letters
            target = tuple(letters.get(each.strip(), each) for each in target)
        else:
            prompt = "\n".join(to_text(each[0]) + each[1] for each in options)
    if templated or len(requests[0]) > 2:
        # Each model's chat template words the prompt its own way, and images are not in it.
        prompt = to_text({key: document[key] for key in sorted(document) if key != "id"})
    return Item(
        id=identity,
        input=prompt,
        choices=choices,
        target=target[0] if len(target) == 1 else target or None,
        category=category_in(document),
        metadata={**picked(line, ("doc_id", "doc_hash")), **document},
        origin=place,
    )


def _has_continuation(request: Sequence[Any]) -> bool:
    return len(request) > 1 and isinstance(request[1], str)


def trial_of(line: Json, item: Item, scores: dict[str, Score]) -> Trial:
    requests, replies = _requests(line), line["resps"]
    if not replies or not replies[0] or replies[0][0] is None:
        failure = Failure(code="no_reply", message="lm-eval recorded no reply.", transient=False)
        return Trial(item=item, status="failed", failure=failure)
    if not _has_continuation(requests[0]):
        state: Json = {"generations": replies[0]} if len(replies[0]) > 1 else {}
        if requests[0][0] != item.input:
            state["prompt"] = requests[0][0]
        return Trial(
            item=item, output=Output(text=to_text(replies[0][0]), state=state), scores=scores
        )
    count = len(item.choices) or len(replies)
    logprobs = tuple(float(each[0][0]) for each in replies[:count])
    greedy = tuple(str(each[0][1]) == "True" for each in replies[:count])
    if any(map(math.isnan, logprobs)):
        failure = Failure(code="no_reply", message="A log-probability is NaN.", transient=False)
        return Trial(item=item, status="failed", failure=failure)
    if item.choices or count == 1:
        context, continuations = to_text(requests[0][0]), [each[1] for each in requests[:count]]
    else:
        context, continuations = "", [to_text(each[0]) + each[1] for each in requests]
    call = Call(
        role="target",
        request=Likelihood(prompt=context, continuations=tuple(continuations)),
        reply=Reply(logprobs=logprobs, greedy=greedy),
    )
    likeliest = item.choices[logprobs.index(max(logprobs))] if item.choices else ""
    output = Output(text=likeliest, logprobs=logprobs, greedy=greedy)
    return Trial(item=item, calls=(call,), output=output, scores=scores)
