"""The rank-one edit of Meng et al. (2022), "Locating and Editing Factual Associations in GPT".

ΔW = δ (C⁻¹k)ᵀ / (kᵀC⁻¹k), where k is the subject's key and δ the change to its value. The one
prefix-averaged k stands in both places; mixing it with the bare prompt's key can wreck a model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from evalsure.interpret.anatomy import Anatomy, changing
from evalsure.interpret.editing.projection import Projection, keys_at, logprobs_at, padded
from evalsure.interpret.editing.records import Rewrite
from evalsure.interpret.editing.scoring import tokenised
from evalsure.interpret.editing.weights import Corpus
from evalsure.interpret.hooked import Specimen
from evalsure.models.local.jobs import Tokens

_STEPS, _RATE, _KL_WEIGHT, _DECAY = 20, 0.5, 0.0625, 0.5
_CLAMP = 3.0  # times the norm of the value
_ENOUGH = 0.05  # nats for each token of the answer
_PREFIX_TOKENS = (3, 5, 3, 5, 8, 8, 8)
_OPTIMISED = 3  # of the contexts; the key is averaged over all


@dataclass(frozen=True)
class Context:
    prompt: Tokens
    answer: Tokens
    subject_end: int  # the position of the subject's last token


def contexts(specimen: Specimen, corpus: Corpus, rewrite: Rewrite) -> list[Context]:
    """The prompt alone, and then after each of some openings from the corpus."""
    start = len(specimen.tokenizer.with_one_bos(()))
    prefixes = [
        specimen.tokenizer.decode(passage[start : start + size].tolist(), continuing=False)
        for passage, size in zip(corpus.passages, _PREFIX_TOKENS, strict=False)
    ]
    found = []
    for prefix in ("", *(f"{prefix.strip()}. " for prefix in prefixes)):
        prompt, answer = tokenised(specimen, prefix + rewrite.prompt, rewrite.answer)
        found.append(Context(prompt, answer, specimen.span(prompt, rewrite.subject)[-1]))
    return found


def subject_key(anatomy: Anatomy, projection: Projection, seen: Sequence[Context]) -> Tensor:
    (keys,) = keys_at(anatomy, [projection], padded([c.prompt[: c.subject_end + 1] for c in seen]))
    return torch.stack([keys[row, each.subject_end] for row, each in enumerate(seen)]).mean(0)


def value_change(
    specimen: Specimen, projection: Projection, seen: Sequence[Context], subject: str
) -> Tensor:
    """The δ that brings out the answer, while "SUBJECT is a" keeps its continuations."""
    anatomy, seen = specimen.anatomy, seen[:_OPTIMISED]
    essence = specimen.tokens(f"{subject.strip()} is a")
    ids = padded([*(each.prompt + each.answer[:-1] for each in seen), essence])
    ends = [*(each.subject_end for each in seen), specimen.span(essence, subject)[-1]]
    places = [
        (row, len(each.prompt) - 1 + at)
        for row, each in enumerate(seen)
        for at in range(len(each.answer))
    ]
    places.append((len(seen), len(essence) - 1))
    answers = [token for each in seen for token in each.answer]

    values, resume, before = _unedited(anatomy, projection, ids, places)
    norm = values[0, ends[0]].norm()
    where = torch.zeros(*ids.shape, 1, device=values.device)
    where[range(len(ends)), ends] = 1
    delta = torch.zeros_like(values[0, 0], requires_grad=True)
    optimiser = torch.optim.Adam([delta], lr=_RATE)

    def shifted(output: Tensor) -> Tensor:
        return output + (where * delta).reshape(output.shape).to(output.dtype)

    with torch.enable_grad(), changing(projection.part, shifted):
        for _ in range(_STEPS):
            logprobs = logprobs_at(anatomy, ids, places, resume)
            surprise = -logprobs[range(len(answers)), answers].mean()
            if surprise < _ENOUGH:
                break
            drift = (before.exp() * (before - logprobs[-1])).sum()
            loss = surprise + _KL_WEIGHT * drift + _DECAY * delta.norm() / norm**2
            # Not `backward`, which would leave gradients on a user's own model.
            (delta.grad,) = torch.autograd.grad(loss, delta)
            optimiser.step()
            delta.data.mul_((_CLAMP * norm / delta.data.norm()).clamp(max=1))
    return delta.detach()


@torch.no_grad()
def _unedited(
    anatomy: Anatomy, projection: Projection, ids: Tensor, places: Sequence[tuple[int, int]]
) -> tuple[Tensor, tuple[int, Tensor] | None, Tensor]:
    """The projection's output, a state to resume from, and the last place's log-probabilities."""
    values: list[Tensor] = []
    states: list[Tensor] = []
    below = projection.layer - 1
    with changing(projection.part, values.append), changing(anatomy.blocks[below], states.append):
        logprobs = logprobs_at(anatomy, ids, places[-1:])[0]
    resume = (below, states[0]) if below >= 0 else None
    return values[0].reshape(*ids.shape, -1).float(), resume, logprobs
