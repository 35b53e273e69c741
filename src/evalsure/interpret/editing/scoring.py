"""How a model, as it stands, answers prompts and reads unrelated text."""

from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import east_asian_width

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.interpret.anatomy import Anatomy
from evalsure.interpret.editing.projection import logprobs_at, padded
from evalsure.interpret.editing.records import EditCheck
from evalsure.interpret.hooked import Specimen
from evalsure.models.local.jobs import Tokens

MAX_DRIFT = 0.02  # nats of KL for each token of unrelated text
_ROWS = 16


@dataclass(frozen=True)
class Answer:
    probability: float  # of all its tokens
    is_top: bool  # greedy decoding would give it


def tokenised(specimen: Specimen, prompt: str, answer: str) -> tuple[Tokens, Tokens]:
    """A space goes between the two, unless one is there or the script uses none."""
    joined = prompt[-1].isspace() or answer[0].isspace() or east_asian_width(prompt[-1]) in "WF"
    context, ending = specimen.split(prompt, answer if joined else f" {answer}")
    if (window := specimen.translator.window) and len(context + ending) > window:
        raise InputError(
            f'"{prompt[:40]}...": with its answer it has {len(context + ending):,} tokens, and '
            f"{specimen.name} reads {window:,}. Shorten it."
        )
    return context, ending


@torch.no_grad()
def answers(specimen: Specimen, pairs: Sequence[tuple[str, str]]) -> list[Answer]:
    """For each prompt and answer. One-token answers to one prompt share a row."""
    cut = [tokenised(specimen, *pair) for pair in pairs]
    rows = sorted({prompt + answer[:-1] for prompt, answer in cut}, key=lambda r: (len(r), r))
    found: dict[tuple[Tokens, Tokens], Answer] = {}
    for start in range(0, len(rows), _ROWS):
        batch = rows[start : start + _ROWS]
        asked = [(prompt, answer) for prompt, answer in cut if prompt + answer[:-1] in batch]
        places = [
            (batch.index(prompt + answer[:-1]), len(prompt) - 1 + at)
            for prompt, answer in asked
            for at in range(len(answer))
        ]
        logprobs = logprobs_at(specimen.anatomy, padded(batch), places)
        pieces = torch.split(logprobs, [len(answer) for _, answer in asked])
        for (prompt, answer), piece in zip(asked, pieces, strict=True):
            chance = piece[range(len(answer)), list(answer)].double().sum().exp()
            found[prompt, answer] = Answer(
                float(chance), tuple(piece.argmax(-1).tolist()) == answer
            )
    return [found[pair] for pair in cut]


@torch.no_grad()
def predictions(anatomy: Anatomy, passages: Tensor) -> Tensor:
    """Log-probabilities [tokens, vocabulary] after every token."""
    return anatomy.logits(passages, slice(None)).log_softmax(-1).flatten(0, 1)


def unrelated_check(before: Tensor, after: Tensor) -> EditCheck:
    terms = torch.where(before.exp() > 0, before.exp() * (before - after), 0)
    drift = float(terms.sum(-1).mean().clamp(min=0))
    return EditCheck(
        name="unrelated",
        passed=drift <= MAX_DRIFT,
        value=drift,
        threshold=MAX_DRIFT,
        checked=len(before),
        text=f"mean KL {drift:.2g} nats over {len(before)} tokens of unrelated text",
    )
