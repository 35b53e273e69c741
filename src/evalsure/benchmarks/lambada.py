"""LAMBADA: predict the last word of a passage from a novel."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalsure.benchmarks.assembly import (
    Dataset,
    Fields,
    Mode,
    Split,
    benchmark,
    checked,
    rows,
    solved_examples,
)
from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.task import Measure, Scorer, Task
from evalsure.core.trial import Output, Score
from evalsure.scorers.replies import text_scorer
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import (
    BY_LIKELIHOOD,
    CHAT,
    COMPLETION,
    FROM_TEXT,
    Layout,
    generate,
    rank,
)

DATASET = Dataset(
    repo="EleutherAI/lambada_openai",
    test=Split("default/test/default.parquet", ("lambada_test.jsonl", "data/lambada_test.jsonl")),
)
# In nats. A mean has bounds that hold only if its terms have a range.
NLL_CAP = 30.0


class _Row(Fields):
    text: str


def build(options: TaskOptions) -> Task:
    options.refuse("subset", because="lambada has no subsets")
    shots = options.shots or 0
    source = DATASET.locate(options.data)
    items = list(_items(source.test))
    examples, warnings = solved_examples((), items, shots, "lambada")
    text = Layout(question=lambda item: item.input, examples=examples)
    chat = Layout(
        question=lambda item: (
            f"{item.input} ____\n\nWhich word fills the blank? Reply with that word alone."
        ),
        examples=examples,
    )
    nll = Measure(name="nll", higher_is_better=False, high=NLL_CAP)
    scorers = (
        Scorer(name="greedy", measure=Measure(name="accuracy"), score=_is_greedy),
        Scorer(name="nll", measure=nll, score=_capped_nll),
    )
    reply = generate(chat.messages, Sampling())
    completion = generate(text.text, Sampling(max_tokens=16))
    return benchmark(
        "lambada",
        version="1",
        items=items,
        modes=[
            Mode("likelihood", BY_LIKELIHOOD, rank(text, lambda item: item.targets), scorers),
            # 'The word is "x"' and the passage repeated in full both end in the answer.
            Mode("chat", f"{FROM_TEXT}, {CHAT}", reply, (_word_scorer(last=True),)),
            Mode("text", f"{FROM_TEXT}, {COMPLETION}", completion, (_word_scorer(last=False),)),
        ],
        details={**source.details, "shots": shots},
        warnings=warnings,
    )


def _items(files: Sequence[Path]) -> Iterator[Item]:
    for number, (place, row) in enumerate(checked(_Row, rows(files))):
        passage, _, word = row.text.rpartition(" ")
        if not passage.strip() or not word.strip():
            raise InputError(f"{place}: the text must end in a space and a last word. Correct it.")
        yield Item(id=str(number), input=passage, target=word, origin=place)


async def _is_greedy(item: Item, output: Output, models: Models) -> Score:
    if not output.greedy or math.isnan(output.logprobs[0]):
        return Score(value=None, reason="The model did not say which tokens it finds likeliest.")
    verb = "gives" if output.greedy[0] else "does not give"
    return Score(value=output.greedy[0], reason=f'Greedy decoding {verb} "{item.target}".')


async def _capped_nll(item: Item, output: Output, models: Models) -> Score:
    nll = -output.logprobs[0]
    if math.isnan(nll) or nll == -math.inf:
        return Score(value=None, reason=f"Error: the model gave a log-probability of {-nll}.")
    capped = f", counted as {NLL_CAP:g}" if nll > NLL_CAP else ""
    reason = f'"{item.target}" has a negative log-likelihood of {nll:.3f}{capped}.'
    return Score(value=min(max(nll, 0), NLL_CAP), reason=reason)


def _word_scorer(*, last: bool) -> Scorer:
    def grade(item: Item, text: str) -> Score:
        # A few targets hold a line break, and so two words.
        wanted, words = (re.findall(r"[^\W_]+", it.casefold()) for it in (item.targets[0], text))
        if not words:
            return Score(value=0, reason="The reply holds no word.", unparseable=True)
        given = words[-len(wanted) :] if last else words[: len(wanted)]
        answer = " ".join(given)[:200]
        reason = f'Read "{answer}"; expected "{" ".join(wanted)}".'
        return Score(value=bool(wanted) and given == wanted, reason=reason, answer=answer)

    return text_scorer("word", "accuracy", grade)
