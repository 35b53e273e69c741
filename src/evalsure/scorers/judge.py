"""The `judge` scorer: a model's verdict on a reply, alone or against another in both orders."""

from collections.abc import Sequence
from typing import NamedTuple

from evalsure.core.calls import Reply
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import LETTERS, Item
from evalsure.core.judges import JUDGE, Appointment, Procedure
from evalsure.core.model import Ask, Models
from evalsure.core.reasoning import visible_text
from evalsure.core.task import Measure, Scorer
from evalsure.core.trial import Output, Score
from evalsure.scorers.judge_prompts import question_of, verdict_on
from evalsure.scorers.replies import answer_text, quoted, require_target

_WORTH = {"pass": 1.0, "fail": 0.0, "1": 1.0, "tie": 0.5, "2": 0.0}
_PREFERENCES = {"1": "won", "2": "lost", "tie": "tied"}


class Ruling(NamedTuple):
    verdict: str | None  # "pass" or "fail"; for a pair "1", "2" or "tie"; None if unreadable
    reply: Reply


async def rulings_on(
    question: str,
    responses: Sequence[str],
    references: Sequence[str],
    procedure: Procedure,
    judge: Ask,
) -> list[Ruling]:
    """One ruling; for a pair, one in each order, both numbering the responses as given."""
    material = {"Question": question}
    if procedure.kind == "reference":
        material |= {f"Reference {n}": text for n, text in enumerate(references, 1)}
    if procedure.kind != "pair":
        return [Ruling(*await verdict_on(material | {"Response": responses[0]}, procedure, judge))]
    rulings = []
    for a, b in (0, 1), (1, 0):
        shown = material | {"Response A": responses[a], "Response B": responses[b]}
        word, reply = await verdict_on(shown, procedure, judge)
        numbered = {"A": str(a + 1), "B": str(b + 1), "tie": "tie"}
        rulings.append(Ruling(numbered[word] if word else None, reply))
    return rulings


def measure_of(procedure: Procedure) -> Measure:
    return Measure(name="win_rate" if procedure.kind == "pair" else "pass_rate")


def score_of(verdicts: Sequence[str | None]) -> Score:
    """A pair's score is the first response's, averaged over the orders."""
    read = [verdict for verdict in verdicts if verdict is not None]
    if len(read) < len(verdicts):
        where = " in one order" if read else ""
        return Score(value=None, reason=f"The judge gave no readable verdict{where}.")
    value = sum(_WORTH[verdict] for verdict in read) / len(read)
    if len(read) == 1:
        return Score(value=value, reason=f"The judge's verdict is {read[0]}.")
    first, second = (_PREFERENCES[verdict] for verdict in read)
    return Score(value=value, reason=f"It {first} when shown first, and {second} when second.")


def judge_scorer(appointment: Appointment) -> Scorer:
    procedure, against = appointment.procedure, appointment.against

    def check(item: Item) -> None:
        if against:
            _rival(item, against)
        elif procedure.kind == "reference":
            require_target(item)

    async def score(item: Item, output: Output, models: Models) -> Score:
        text = answer_text(output)
        if isinstance(text, Score):
            return text
        responses = [text, _rival(item, against)] if against else [text]
        rulings = await rulings_on(
            question_of(item), responses, _references(item), procedure, models[JUDGE]
        )
        found = score_of([ruling.verdict for ruling in rulings])
        if unread := next((each.reply for each in rulings if each.verdict is None), None):
            return found.model_copy(update={"reason": found.reason + _what_it_said(unread)})
        return found

    measure = measure_of(procedure)
    return Scorer(name=JUDGE, measure=measure, score=score, check=check, judge=appointment)


def _what_it_said(reply: Reply) -> str:
    if reply.stop_reason == "length":
        return " The token limit cut its reply off."
    return "" if reply.logprobs else f" It replied {quoted(reply.text)}."


def _references(item: Item) -> list[str]:
    choices = dict(zip(LETTERS, item.choices, strict=False))
    return [f"{each}. {choices[each]}" if each in choices else each for each in item.targets]


def _rival(item: Item, column: str) -> str:
    known = {"target": _references(item)[0]} if item.targets else {}
    cells = {**known, **item.metadata}
    if column not in cells:
        hint = suggestion(column, cells) if cells else "Add it to the items."
        raise InputError(f'{item.place}: there is no column "{column}" to judge against. {hint}')
    cell = cells[column]
    text = visible_text(str(cell)) if isinstance(cell, str | int | float) else ""
    if not text.strip():
        raise InputError(
            f'{item.place}: "{column}" holds no reply to judge against. Fill it in, or remove '
            "the row."
        )
    return text
