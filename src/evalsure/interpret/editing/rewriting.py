"""Rewriting a fact: where to try, and what an attempt must show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.core.wording import counted
from evalsure.interpret.editing.leaks import Watch
from evalsure.interpret.editing.records import (
    Attempt,
    CheckName,
    EditCheck,
    LayersFrom,
    Leak,
    Part,
    Rewrite,
)
from evalsure.interpret.editing.weights import (
    Answer,
    Corpus,
    Projection,
    answers,
    divergence,
    find_projection,
    keys_at,
    logprobs_at,
    openings,
    padded,
    predictions,
    tokenised,
    unrelated_check,
)
from evalsure.interpret.hooked import Architecture, HookedModel, changing, replacing
from evalsure.interpret.trace import causal_trace
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.patches import Update, trying

MIN_PROBABILITY = 0.5
MIN_PARAPHRASES = 0.5  # the share that must carry over
MIN_NEIGHBOURS = 0.8  # the share that must be kept
NEIGHBOUR_KEEPS = 0.5  # of its answer's probability
LAYERS_TRIED = 3
_MIN_SUBJECTS = 0.9  # stricter than the held-out limit, which must hold with its interval
_STRENGTHS = (1.0, 0.75, 0.55)
_TRACE_SAMPLES = 2
_LEAST_EFFECT = 0.1


# ROME (Meng et al., 2022): ΔW = δ (C⁻¹k)ᵀ / (kᵀC⁻¹k), where k is the subject's key and δ the change
# to its value. Here C also holds other subjects' keys. That narrows the update, so it is made to
# give the whole of δ on the bare prompt's key, as well as on the prefix-averaged one.
_STEPS, _RATE, _KL_WEIGHT, _DECAY = 20, 0.5, 0.0625, 0.5
_ESSENCE = "{} is a"
_RELATION_WEIGHT = 0.25  # of the KL on each other relation that is to be kept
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
    hooked: HookedModel,
    corpus: Corpus,
    rewrite: Rewrite,
    before: Behaviour,
    layers: Sequence[int],
    fitted: Part,
    steering: Part,
) -> Iterator[tuple[Attempt, Update]]:
    """Up to the first that is accepted. The weights are the original ones between attempts."""
    architecture = hooked.architecture
    seen = contexts(hooked, corpus, rewrite)
    others = [hooked.tokens(rewrite.asked_of(each)) for each in fitted.subjects]
    unrelated, watch = predictions(architecture, corpus.unrelated), Watch(hooked, rewrite, steering)

    def checks(update: Update) -> tuple[EditCheck, ...]:
        with trying(architecture.module, update):
            return (
                *fact_checks(before, behaviour(hooked, rewrite)),
                unrelated_check(unrelated, predictions(architecture, corpus.unrelated)),
                *_drawn_checks(watch),
            )

    for layer in layers:
        projection = find_projection(architecture, layer)
        keys = subject_keys(architecture, projection, seen)
        spared = _every_key(architecture, projection, others) if others else None
        direction = corpus.direction(projection, torch.stack([keys.mean(0), keys[0]]), spared)
        delta = value_change(hooked, projection, seen, rewrite.subject)
        strengths, restrained = [*_STRENGTHS], False
        while strengths:
            update = projection.update(strengths[0] * delta, direction)
            attempt = Attempt(
                layer=layer, strength=strengths[0], restrained=restrained, checks=checks(update)
            )
            yield attempt, update
            if attempt.accepted:
                return
            if not attempt.passed("efficacy", "generalisation"):
                break  # less of it will not help
            if restrained or attempt.passed("other_relations"):
                del strengths[0]
            else:
                restrained = True
                delta = value_change(hooked, projection, seen, rewrite.subject, fitted.relations)


def _drawn_checks(watch: Watch) -> Iterator[EditCheck]:
    kinds: tuple[tuple[CheckName, Leak, float, str], ...] = (
        ("other_subjects", watch.subjects(), _MIN_SUBJECTS, "drawn subject"),
        ("other_relations", watch.relations(), MIN_NEIGHBOURS, "drawn relation"),
    )
    for name, leak, floor, noun in kinds:
        if leak.checked:
            yield _share(name, leak.checked - leak.leaked, leak.checked, floor, noun, "kept")


def fact_checks(before: Behaviour, after: Behaviour) -> Iterator[EditCheck]:
    chance = after.prompt.probability
    yield EditCheck(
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
    gave = f"carried over ({already} gave it before)"
    yield _share(
        "generalisation", sum(carried), len(carried), MIN_PARAPHRASES, "unseen paraphrase", gave
    )
    if kept:
        yield _share("neighbours", sum(kept), len(kept), MIN_NEIGHBOURS, "neighbour", "kept")


def _is_kept(before: tuple[Answer, Answer], after: tuple[Answer, Answer]) -> bool:
    (own, edits), (own_now, edits_now) = ([a.probability for a in pair] for pair in (before, after))
    overtaken = own > edits and own_now <= edits_now
    return own_now >= NEIGHBOUR_KEEPS * own and not overtaken


def _share(name: CheckName, good: int, total: int, floor: float, noun: str, did: str) -> EditCheck:
    return EditCheck(
        name=name,
        passed=good / total >= floor,
        value=good / total,
        threshold=floor,
        checked=total,
        text=f"{good} of {counted(total, noun)} {did}",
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


def subject_keys(
    architecture: Architecture, projection: Projection, seen: Sequence[Context]
) -> Tensor:
    """[contexts, width]."""
    keys = keys_at(architecture, projection, padded([c.prompt[: c.subject_end + 1] for c in seen]))
    return torch.stack([keys[row, each.subject_end] for row, each in enumerate(seen)])


def _every_key(architecture: Architecture, projection: Projection, rows: list[Tokens]) -> Tensor:
    keys = keys_at(architecture, projection, padded(rows))
    distinct, _ = openings(rows)
    return keys.flatten(0, 1)[distinct]


def value_change(
    hooked: HookedModel,
    projection: Projection,
    seen: Sequence[Context],
    subject: str,
    relations: Sequence[str] = (),
) -> Tensor:
    """The δ that brings out the answer, while "SUBJECT is a" and `relations` keep theirs."""
    architecture, seen = hooked.architecture, seen[:_OPTIMISED]
    kept = [hooked.tokens(each.format(subject.strip())) for each in (_ESSENCE, *relations)]
    rows = [*(each.prompt + each.answer[:-1] for each in seen), *kept]
    ends = [*(each.subject_end for each in seen), *(hooked.span(row, subject)[-1] for row in kept)]
    places = [
        (row, len(each.prompt) - 1 + at)
        for row, each in enumerate(seen)
        for at in range(len(each.answer))
    ]
    places += [(row, len(tokens) - 1) for row, tokens in enumerate(kept, len(seen))]
    answers = [token for each in seen for token in each.answer]
    shifted = ShiftedPass(architecture, projection, rows, ends, places)
    before, norm = shifted.unedited[len(answers) :], shifted.values[0].norm()
    weights = before.new_tensor([_KL_WEIGHT, *[_RELATION_WEIGHT] * len(relations)])
    delta = torch.zeros_like(shifted.values[0], requires_grad=True)
    optimiser = torch.optim.Adam([delta], lr=_RATE)
    with torch.enable_grad():
        for _ in range(_STEPS):
            logprobs = shifted(delta)
            surprise = -logprobs[range(len(answers)), answers].mean()
            drift = divergence(before, logprobs[len(answers) :])
            if surprise < _ENOUGH:
                break
            loss = surprise + weights @ drift + _DECAY * delta.norm() / norm**2
            # Not `backward`, which would leave gradients on a user's own model.
            (delta.grad,) = torch.autograd.grad(loss, delta)
            optimiser.step()
            delta.data.mul_((_CLAMP * norm / delta.data.norm()).clamp(max=1))
    return delta.detach()


class ShiftedPass:
    """Log-probabilities at `places`, with a vector added to the projection's output at `ends`.

    That changes no earlier layer and no earlier token, so those are computed only once.
    """

    @torch.no_grad()
    def __init__(
        self,
        architecture: Architecture,
        projection: Projection,
        rows: Sequence[Tokens],
        ends: Sequence[int],
        places: Sequence[tuple[int, int]],
    ) -> None:
        self._architecture, self._projection = architecture, projection
        self._ids, self._places = padded(rows), places
        columns = torch.arange(self._ids.shape[1])
        first, stop = (torch.tensor(each)[:, None] for each in (ends, [*map(len, rows)]))
        self._at = (columns == first).to(architecture.device)
        self._live = ((columns >= first) & (columns < stop)).to(architecture.device)
        holding = {part for part in architecture.projections if projection.part in part.modules()}
        self._spared = [part for part in architecture.projections if part not in holding]
        self._below = architecture.blocks[projection.layer - 1]
        self._outputs: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for part in (*self._spared, self._below, projection.part):
                hooks.enter_context(changing(part, partial(self._keep, part)))
            self.unedited = logprobs_at(architecture, self._ids, places)
        self.values = self._outputs[projection.part][self._at].float()

    def __call__(self, delta: Tensor) -> Tensor:
        def shift(output: Tensor) -> Tensor:
            return output + (self._at[..., None] * delta).reshape(output.shape).to(output.dtype)

        layer = self._projection.layer
        resume = (layer - 1, self._outputs[self._below]) if layer else None
        with changing(self._projection.part, shift), ExitStack() as stack:
            for part in self._spared:
                stack.enter_context(replacing(part, partial(self._sparing, part, part.forward)))
            return logprobs_at(self._architecture, self._ids, self._places, resume)

    def _keep(self, part: nn.Module, output: Tensor) -> None:
        self._outputs[part] = output.reshape(*self._ids.shape, -1).clone()

    def _sparing(
        self, part: nn.Module, forward: Callable[[Tensor], Tensor], given: Tensor
    ) -> Tensor:
        return self._outputs[part].index_put((self._live,), forward(given[self._live][None])[0])
