"""How far an update reaches drawn neighbours, which have no known answers to keep."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evalsure import stats
from evalsure.interpret.editing.records import (
    MAX_MOVE,
    HeldOut,
    Leak,
    Moved,
    Part,
    Rewrite,
)
from evalsure.interpret.editing.weights import answers, next_tokens
from evalsure.interpret.hooked import HookedModel
from evalsure.models.local.patches import Update, trying


class Watch:
    """Made on the unedited model, and read on an edited one.

    Another subject should not feel the edit at all, so any movement of its next token counts. The
    edited subject's other facts may follow from the new one, so only the answer's intrusion does.
    """

    def __init__(self, hooked: HookedModel, rewrite: Rewrite, part: Part) -> None:
        self._hooked, self._answer = hooked, rewrite.answer
        self._subjects = [rewrite.asked_of(each) for each in part.subjects]
        self._relations = [each.format(rewrite.subject.strip()) for each in part.relations]
        self._next, self._chances = self._next_tokens(), self._answer_chances()

    def subjects(self) -> Leak:
        return _leak(self._subjects, moved(self._next, self._next_tokens()))

    def relations(self) -> Leak:
        return _leak(self._relations, (self._answer_chances() - self._chances).clamp(min=0))

    def _next_tokens(self) -> Tensor:
        rows = [self._hooked.tokens(prompt) for prompt in self._subjects]
        return next_tokens(self._hooked.architecture, rows) if rows else torch.zeros(0, 1)

    def _answer_chances(self) -> Tensor:
        found = answers(self._hooked, [(prompt, self._answer) for prompt in self._relations])
        return torch.tensor([each.probability for each in found])


def moved(before: Tensor, after: Tensor) -> Tensor:
    """Total variation [rows]: the share of each row's probability that went to other tokens."""
    return (after - before).abs().sum(-1) / 2


def _leak(prompts: Sequence[str], moves: Tensor) -> Leak:
    sizes = moves.nan_to_num(nan=1).tolist()  # an edit that breaks the output has not kept it
    found = [Moved(prompt=p, moved=size) for p, size in zip(prompts, sizes, strict=True)]
    leaked = sorted((each for each in found if each.moved > MAX_MOVE), key=lambda m: -m.moved)
    return Leak(leaked=len(leaked), checked=len(found), prompts=tuple(leaked))


def read_held_out(hooked: HookedModel, rewrite: Rewrite, part: Part, update: Update) -> HeldOut:
    watch = Watch(hooked, rewrite, part)
    with trying(hooked.architecture.module, update):
        subjects, relations = watch.subjects(), watch.relations()
    # Each subject is asked once, so each is a unit. The relations share one subject: no interval.
    rate = stats.binomial_interval(subjects.leaked, subjects.checked)
    return HeldOut(subjects=subjects, low=rate.low, high=rate.high, relations=relations)
