"""Rewriting a fact: where to try, and what an attempt must show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.wording import counted
from evalsure.interpret.editing.records import Attempt, EditCheck, LayersFrom, Rewrite
from evalsure.interpret.editing.weights import (
    Answer,
    Corpus,
    Projection,
    answers,
    find_projection,
    keys_at,
    logprobs_at,
    padded,
    predictions,
    tokenised,
    unrelated_check,
)
from evalsure.interpret.hooked import Architecture, HookedModel, changing
from evalsure.interpret.trace import causal_trace
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.patches import Update, trying

MIN_PROBABILITY = 0.5
MIN_PARAPHRASES = 0.5  # the share that must carry over
MIN_NEIGHBOURS = 0.8  # the share that must be kept
NEIGHBOUR_KEEPS = 0.5  # of its answer's probability
LAYERS_TRIED = 3
_GENTLER = 0.6
_TRACE_SAMPLES = 2
_LEAST_EFFECT = 0.1


# ΔW = δ (C⁻¹k)ᵀ / (kᵀC⁻¹k), where k is the subject's key and δ the change to its value. The one
# prefix-averaged k stands in both places; mixing it with the bare prompt's key can wreck a model.
_STEPS, _RATE, _KL_WEIGHT, _DECAY = 20, 0.5, 0.0625, 0.5
_CLAMP = 3.0  # times the norm of the value
_ENOUGH = 0.05  # nats for each token of the answer
_PREFIX_TOKENS = (3, 5, 3, 5, 8, 8, 8)
_OPTIMISED = 3  # of the contexts; the key is averaged over all


@dataclass(frozen=True)
class Behaviour:
    prompt: Answer
    paraphrases: Sequence[Answer]
    neighbours: Sequence[tuple[Answer, Answer]]  # its own answer, and the edit's


def behaviour(hooked: HookedModel, rewrite: Rewrite) -> Behaviour:
    asked = [(prompt, rewrite.answer) for prompt in (rewrite.prompt, *rewrite.paraphrases)]
    others = [
        (n.prompt, answer) for n in rewrite.neighbours for answer in (n.answer, rewrite.answer)
    ]
    found = answers(hooked, asked + others)
    rest = found[len(asked) :]
    return Behaviour(found[0], found[1 : len(asked)], [*zip(rest[::2], rest[1::2], strict=True)])


def starting_point(hooked: HookedModel, rewrite: Rewrite) -> Behaviour:
    before = behaviour(hooked, rewrite)
    if before.prompt.probability > MIN_PROBABILITY:
        raise InputError(
            f'{hooked.name} already answers "{rewrite.answer}" (probability '
            f"{before.prompt.probability:.2f}), so an edit could not be seen to work. Give a "
            "prompt that it gets wrong."
        )
    return before


def choose_layers(hooked: HookedModel, rewrite: Rewrite, seed: int) -> tuple[list[int], LayersFrom]:
    """By a quick trace of the present answer; failing that, about a quarter of the way up."""
    architecture = hooked.architecture
    prompt, old = tokenised(hooked, rewrite.prompt, rewrite.old_answer or rewrite.answer)
    if rewrite.old_answer is None:
        with torch.no_grad():
            old = (int(architecture.logits(torch.tensor([prompt])).argmax()),)
    subject = hooked.span(prompt, rewrite.subject)
    trace = causal_trace(
        hooked, prompt, old, subject, kinds=("mlp",), samples=_TRACE_SAMPLES, seed=seed
    )
    # No attention follows the last MLP, to carry its output away from the subject.
    last = max(len(architecture.blocks) - 1, 1)
    # So few samples cannot establish a site. They only say what to try, and the checks decide.
    if trace.best and trace.best.effect >= _LEAST_EFFECT and trace.best.layer < last:
        return [layer for layer in trace.layers if layer < last][:LAYERS_TRIED], "trace"
    usual = [len(architecture.blocks) * twelfths // 12 for twelfths in (3, 5, 1)]
    return [*dict.fromkeys(usual)], "default"


def rewrite_attempts(
    hooked: HookedModel, corpus: Corpus, rewrite: Rewrite, before: Behaviour, layers: Sequence[int]
) -> Iterator[tuple[Attempt, Update]]:
    """Up to the first that is accepted. The weights are the original ones between attempts."""
    architecture = hooked.architecture
    seen = contexts(hooked, corpus, rewrite)
    unrelated = predictions(architecture, corpus.unrelated)
    for layer in layers:
        projection = find_projection(architecture, layer)
        direction = corpus.direction(projection, subject_key(architecture, projection, seen))
        delta = value_change(hooked, projection, seen, rewrite.subject)
        for strength in (1.0, _GENTLER):
            update = projection.update(strength * delta, direction)
            with trying(architecture.module, update):
                checks = (
                    *fact_checks(before, behaviour(hooked, rewrite)),
                    unrelated_check(unrelated, predictions(architecture, corpus.unrelated)),
                )
            attempt = Attempt(layer=layer, strength=strength, checks=checks)
            yield attempt, update
            if attempt.accepted:
                return
            if not attempt.passed("efficacy", "generalisation"):
                break  # less of it will not help


def fact_checks(before: Behaviour, after: Behaviour) -> tuple[EditCheck, ...]:
    chance = after.prompt.probability
    efficacy = EditCheck(
        name="efficacy",
        passed=chance > MIN_PROBABILITY,
        value=chance,
        threshold=MIN_PROBABILITY,
        checked=1,
        text=f"the answer's probability went from {before.prompt.probability:.2g} to {chance:.3g}",
    )
    carried = [
        new.is_top and new.probability > old.probability
        for old, new in zip(before.paraphrases, after.paraphrases, strict=True)
    ]
    kept = [_is_kept(*pair) for pair in zip(before.neighbours, after.neighbours, strict=True)]
    already = sum(old.is_top for old in before.paraphrases)
    gave = f"{counted(len(carried), 'unseen paraphrase')} carried over ({already} gave it before)"
    return (
        efficacy,
        _share("generalisation", carried, MIN_PARAPHRASES, gave),
        _share("neighbours", kept, MIN_NEIGHBOURS, f"{counted(len(kept), 'neighbour')} kept"),
    )


def _is_kept(before: tuple[Answer, Answer], after: tuple[Answer, Answer]) -> bool:
    (own, edits), (own_now, edits_now) = ([a.probability for a in pair] for pair in (before, after))
    overtaken = own > edits and own_now <= edits_now
    return own_now >= NEIGHBOUR_KEEPS * own and not overtaken


def _share(
    name: Literal["generalisation", "neighbours"], good: Sequence[bool], floor: float, what: str
) -> EditCheck:
    share = sum(good) / len(good)
    return EditCheck(
        name=name,
        passed=share >= floor,
        value=share,
        threshold=floor,
        checked=len(good),
        text=f"{sum(good)} of {what}",
    )


@dataclass(frozen=True)
class Context:
    prompt: Tokens
    answer: Tokens
    subject_end: int  # the position of the subject's last token


def contexts(hooked: HookedModel, corpus: Corpus, rewrite: Rewrite) -> list[Context]:
    """The prompt alone, and then after each of some openings from the corpus."""
    start = len(hooked.tokenizer.with_one_bos(()))
    prefixes = [
        hooked.tokenizer.decode(passage[start : start + size].tolist(), continuing=False)
        for passage, size in zip(corpus.passages, _PREFIX_TOKENS, strict=False)
    ]
    found = []
    for prefix in ("", *(f"{prefix.strip()}. " for prefix in prefixes)):
        prompt, answer = tokenised(hooked, prefix + rewrite.prompt, rewrite.answer)
        found.append(Context(prompt, answer, hooked.span(prompt, rewrite.subject)[-1]))
    return found


def subject_key(
    architecture: Architecture, projection: Projection, seen: Sequence[Context]
) -> Tensor:
    (keys,) = keys_at(
        architecture, [projection], padded([c.prompt[: c.subject_end + 1] for c in seen])
    )
    return torch.stack([keys[row, each.subject_end] for row, each in enumerate(seen)]).mean(0)


def value_change(
    hooked: HookedModel, projection: Projection, seen: Sequence[Context], subject: str
) -> Tensor:
    """The δ that brings out the answer, while "SUBJECT is a" keeps its continuations."""
    architecture, seen = hooked.architecture, seen[:_OPTIMISED]
    essence = hooked.tokens(f"{subject.strip()} is a")
    ids = padded([*(each.prompt + each.answer[:-1] for each in seen), essence])
    ends = [*(each.subject_end for each in seen), hooked.span(essence, subject)[-1]]
    places = [
        (row, len(each.prompt) - 1 + at)
        for row, each in enumerate(seen)
        for at in range(len(each.answer))
    ]
    places.append((len(seen), len(essence) - 1))
    answers = [token for each in seen for token in each.answer]

    values, resume, before = _unedited(architecture, projection, ids, places)
    norm = values[0, ends[0]].norm()
    where = torch.zeros(*ids.shape, 1, device=values.device)
    where[range(len(ends)), ends] = 1
    delta = torch.zeros_like(values[0, 0], requires_grad=True)
    optimiser = torch.optim.Adam([delta], lr=_RATE)

    def shifted(output: Tensor) -> Tensor:
        return output + (where * delta).reshape(output.shape).to(output.dtype)

    with torch.enable_grad(), changing(projection.part, shifted):
        for _ in range(_STEPS):
            logprobs = logprobs_at(architecture, ids, places, resume)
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
    architecture: Architecture,
    projection: Projection,
    ids: Tensor,
    places: Sequence[tuple[int, int]],
) -> tuple[Tensor, tuple[int, Tensor] | None, Tensor]:
    """The projection's output, a state to resume from, and the last place's log-probabilities."""
    values: list[Tensor] = []
    states: list[Tensor] = []
    below = projection.layer - 1
    with (
        changing(projection.part, values.append),
        changing(architecture.blocks[below], states.append),
    ):
        logprobs = logprobs_at(architecture, ids, places[-1:])[0]
    resume = (below, states[0]) if below >= 0 else None
    return values[0].reshape(*ids.shape, -1).float(), resume, logprobs
