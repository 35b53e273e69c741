"""A failure from the inside: the lens, a diagnosis, and patching from a prompt that passes."""

from collections.abc import Callable, Sequence

import torch

from evalsure.core.errors import InputError
from evalsure.core.trial import Trial
from evalsure.interpret.cases import (
    Case,
    contrasts,
    trial_cases,
)
from evalsure.interpret.diagnosis import diagnose, diagnose_trial, is_guessable
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.patching import LEAST_GAP, Pass, patch, record
from evalsure.interpret.result import RIGHT, Explanation, Patching, View
from evalsure.interpret.steps import TraceOptions, warned, with_views
from evalsure.models.local.jobs import Tokens, shared_length

Contrast = tuple[Pass, Pass, int, int]  # the failing and passing runs, the answer and its rival


def look_inside(
    base: Explanation, hooked: HookedModel, trial: Trial, twin: Trial | None, tracing: TraceOptions
) -> Explanation:
    """`twin` is the same item under a changed prompt, where it passed."""
    made = with_views(base, hooked, trial_cases(hooked, trial, twin), tracing)
    right, *given = made.views
    if given and right.label == RIGHT and right.lens.layers[-1].rank > 1:
        diagnosis = diagnose_trial(hooked, trial, twin, right)
        made = made.model_copy(update={"diagnosis": diagnosis})
    if twin is None:
        return made
    return _patched(made, lambda: patch(hooked, *_of_twins(hooked, trial, twin), tracing.seed))


def look_at_prompts(
    base: Explanation,
    hooked: HookedModel,
    cases: Sequence[Case],
    tracing: TraceOptions,
    rival: str | None = None,
) -> Explanation:
    """One answer after one prompt or two. The prompt that favours it less is the failing one."""
    made = with_views(base, hooked, cases, tracing)
    weak, *strong = sorted(made.views, key=lambda view: view.lens.layers[-1].logprob)
    others = [Case(view.label, view.prompt_tokens, view.answer_tokens) for view in strong]
    if weak.lens.layers[-1].rank > 1 and not is_guessable(weak.prompt, weak.answer):
        diagnosis = diagnose(hooked, weak, others, [(tracing.subject or "").strip()])
        made = made.model_copy(update={"diagnosis": diagnosis})
    if not others:
        return made
    return _patched(
        made, lambda: patch(hooked, *_of_prompts(hooked, weak, others[0], rival), tracing.seed)
    )


def _patched(made: Explanation, patching: Callable[[], Patching]) -> Explanation:
    try:
        return made.model_copy(update={"patching": patching()})
    except InputError as error:  # the rest of the explanation stands
        return warned(made, "not_patched", f"Nothing was patched between the two prompts: {error}")


def _of_twins(hooked: HookedModel, trial: Trial, twin: Trial) -> Contrast:
    """At the first place where the twin's prompt turns the choice, or else at the last."""
    pairs = [pair for pair in contrasts(hooked, trial, twin) if pair[0].answer != pair[1].answer]
    if not pairs:
        raise InputError(
            "the model gives the same reply to both. If the choices were reordered, it keeps to a "
            "position and not to an answer."
        )
    for pair in pairs:
        found = failing, passing, answer, rival = _where_they_part(hooked, *pair)
        if passing.margin(answer, rival) > max(0, failing.margin(answer, rival) + LEAST_GAP):
            break
    return found


def _of_prompts(hooked: HookedModel, weak: View, strong: Case, rival: str | None) -> Contrast:
    if rival is None:
        wrong = strong.answer[: _departure(hooked, weak.prompt_tokens, strong.answer)]
    else:
        _, wrong = hooked.split(weak.prompt, rival)
    if wrong == strong.answer:
        raise InputError("the rival is the answer itself. Give another with --rival.")
    given = Case(weak.label, weak.prompt_tokens, wrong)
    first, second, answer, other = _where_they_part(hooked, strong, given)
    failing, passing = sorted((first, second), key=lambda each: each.margin(answer, other))
    return failing, passing, answer, other


@torch.no_grad()
def _departure(hooked: HookedModel, prompt: Tokens, answer: Tokens) -> int:
    """The first of the answer's tokens that the model would not choose; or 0."""
    logits = hooked.architecture.logits(hooked.ids(prompt, answer), slice(-len(answer), None))
    return shared_length(tuple(logits[0].argmax(-1).tolist()), answer) % len(answer)


def _where_they_part(hooked: HookedModel, right: Case, given: Case) -> Contrast:
    """Where one answer has ended, the likeliest other token after its prompt stands in."""
    cut = shared_length(right.answer, given.answer)
    failing, passing = (record(hooked, each.prompt + each.answer[:cut]) for each in (given, right))
    answer = right.answer[cut] if right.answer[cut:] else passing.likeliest_but(given.answer[cut])
    rival = given.answer[cut] if given.answer[cut:] else failing.likeliest_but(answer)
    return failing, passing, answer, rival
