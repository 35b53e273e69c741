"""How far an update reaches drawn neighbours, which have no known answers to keep."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evalsure import stats
from evalsure.interpret.editing.records import MAX_MOVE, Drawn, HeldOut, Leak, Moved, Part, Rewrite
from evalsure.interpret.editing.weights import answers, next_tokens, tokenised
from evalsure.interpret.hooked import HookedModel
from evalsure.models.local.patches import Update, trying

_FOLLOWED = 6  # tokens of the answer


class Watch:
    """Made on the unedited model, and read on an edited one.

    Another subject should not feel the edit at all, so any movement of its reply counts. The
    edited subject's other facts may follow from the new one, so only the answer's intrusion does.
    """

    def __init__(self, hooked: HookedModel, rewrite: Rewrite, part: Part) -> None:
        self._hooked, self._answer = hooked, rewrite.answer
        self._subjects = [rewrite.asked_of(each) for each in part.subjects]
        self._relations = [each.format(rewrite.subject.strip()) for each in part.relations]
        self._replies, self._chances = self._reply_chances(), self._answer_chances()

    def subjects(self) -> Leak:
        pairs = zip(self._replies, self._reply_chances(), strict=True)
        return _leak(self._subjects, torch.tensor([float(moved(*pair)) for pair in pairs]))

    def relations(self) -> Leak:
        return _leak(self._relations, (self._answer_chances() - self._chances).clamp(min=0))

    def _reply_chances(self) -> list[Tensor]:
        """For each subject, the probability of every reply, cut where it leaves the new answer.

        The next token alone would hide a leak of "the Rhine", or of a year after a bare space.
        """
        cut = [tokenised(self._hooked, prompt, self._answer) for prompt in self._subjects]
        paths = [answer[:_FOLLOWED] for _, answer in cut]
        rows = [
            prompt + answer[:at] for prompt, answer in cut for at in range(len(answer))[:_FOLLOWED]
        ]
        if not rows:
            return []
        found = torch.split(next_tokens(self._hooked.architecture, rows), [*map(len, paths)])
        for path, chances in zip(paths, found, strict=True):
            for at, token in enumerate(path[:-1]):
                chances[at + 1] *= chances[at, token]
                chances[at, token] = 0
        return [chances.flatten() for chances in found]

    def _answer_chances(self) -> Tensor:
        found = answers(self._hooked, [(prompt, self._answer) for prompt in self._relations])
        return torch.tensor([each.probability for each in found])


def moved(before: Tensor, after: Tensor) -> Tensor:
    """Total variation, along the last axis: the share of the probability that went elsewhere."""
    return (after - before).abs().sum(-1) / 2


def _leak(prompts: Sequence[str], moves: Tensor) -> Leak:
    sizes = moves.nan_to_num(nan=1).tolist()  # an edit that breaks the output has not kept it
    found = [Moved(prompt=p, moved=size) for p, size in zip(prompts, sizes, strict=True)]
    leaked = sorted((each for each in found if each.moved > MAX_MOVE), key=lambda m: -m.moved)
    return Leak(leaked=len(leaked), checked=len(found), prompts=tuple(leaked))


def read_held_out(hooked: HookedModel, rewrite: Rewrite, drawn: Drawn, update: Update) -> HeldOut:
    watch, doubtful = (Watch(hooked, rewrite, part) for part in (drawn.held_out, drawn.left_out))
    with trying(hooked.architecture.module, update):
        subjects, relations = watch.subjects(), watch.relations()
        changed = (*doubtful.relations().prompts, *doubtful.subjects().prompts)
    # Each subject is asked once, so each is a unit. The relations share one subject: no interval.
    rate = stats.binomial_interval(subjects.leaked, subjects.checked)
    return HeldOut(
        subjects=subjects, low=rate.low, high=rate.high, relations=relations, left_out=changed
    )
