"""What there is to look at: an answer after a prompt, typed in or taken from a trial."""

import unicodedata
from dataclasses import dataclass

import torch

from evalsure.core.calls import Generate, Likelihood, Reply, opening_tag
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS
from evalsure.core.trial import Trial
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.result import TokenEffect, View
from evalsure.interpret.trace import causal_trace, logit_lens, token_effects
from evalsure.models.local.jobs import ScoreJob, Tokens, shared_length

RIGHT, GIVEN = "right answer", "model's answer"
_REPLY_TOKENS = 8  # of a reply with no answer to pick out


@dataclass(frozen=True)
class Case:
    label: str
    prompt: Tokens
    answer: Tokens


def view(hooked: HookedModel, case: Case, subject: range | None, samples: int, seed: int) -> View:
    """The lens; and with a subject, the causal trace and the tokens that matter."""
    trace = None
    effects: tuple[TokenEffect, ...] = ()
    if subject:
        trace = causal_trace(hooked, case.prompt, case.answer, subject, samples=samples, seed=seed)
        effects = token_effects(hooked, case.prompt, case.answer)
    return View(
        label=case.label,
        prompt=hooked.tokenizer.decode(case.prompt, continuing=False),
        answer=hooked.tokenizer.decode(case.answer, continuing=True),
        prompt_tokens=case.prompt,
        answer_tokens=case.answer,
        lens=logit_lens(hooked, case.prompt, case.answer),
        trace=trace,
        token_effects=effects,
    )


def spaced(prompt: str, answer: str) -> str:
    """With the space that a word needs after `prompt`: "Paris" and " Paris" are other tokens."""
    last, first = prompt[-1:], answer[:1]
    is_word = first.isalnum() and unicodedata.east_asian_width(first) != "W"
    return f" {answer}" if is_word and (last.isalnum() or last in (*".,:;!?)",)) else answer


def trial_cases(hooked: HookedModel, trial: Trial) -> list[Case]:
    """The right answer, and the model's if it differs, after the tokens of the trial's own call."""
    request, reply = _last_call(trial)
    if not trial.item.targets:
        raise InputError(f'Item "{trial.item.id}" has no target, so it has no answer to follow.')
    right, given = (
        _ranked(hooked, trial, request, reply)
        if isinstance(request, Likelihood)
        else _generated(hooked, trial, request, reply)
    )
    is_same = (right.prompt, right.answer) == (given.prompt, given.answer)
    return [right] if is_same or not given.answer else [right, given]


def _last_call(trial: Trial) -> tuple[Generate | Likelihood, Reply]:
    for call in reversed(trial.calls):
        if call.role == "target" and call.reply and isinstance(call.request, Generate | Likelihood):
            return call.request, call.reply
    raise InputError(f'Item "{trial.item.id}" has no reply of the model to explain.')


def prompt_tokens(hooked: HookedModel, request: Generate) -> Tokens:
    return hooked.tokenizer.prompt(_prompt_text(hooked, request))


def in_reply(hooked: HookedModel, label: str, request: Generate, lead: str, answer: str) -> Case:
    """`answer`, once the reply has got as far as `lead`. A run stores the reply only as text."""
    prompt, text = prompt_tokens(hooked, request), _prompt_text(hooked, request)
    if not isinstance(request.prompt, str):
        lead = lead.removeprefix(opening_tag(text))

    def following(more: str) -> Tokens:
        whole = hooked.tokenizer.prompt(text + more)
        # Read afresh, the prompt's last token may merge with the reply, as it could not in the run.
        intact = whole[: len(prompt)] == prompt
        return whole[len(prompt) :] if intact else hooked.tokenizer.plain(more)

    whole = following(lead + answer)
    cut = shared_length(following(lead.rstrip(" ")), whole)  # a space goes with the word after it
    return Case(label, prompt + whole[:cut], whole[cut:])


def _prompt_text(hooked: HookedModel, request: Generate) -> str:
    if isinstance(request.prompt, str):
        return request.prompt
    return hooked.translator.template.render(request.prompt, request.tools)


def _ranked(
    hooked: HookedModel, trial: Trial, request: Likelihood, reply: Reply
) -> tuple[Case, Case]:
    job = hooked.translator.job(request)
    assert isinstance(job, ScoreJob)
    context, endings = job.context, job.continuations
    logprobs, item = reply.logprobs, trial.item
    if item.choices and len(endings) >= len(item.choices):
        right = max((LETTERS.index(letter) for letter in item.targets), key=logprobs.__getitem__)
        given = endings[max(range(len(item.choices)), key=logprobs.__getitem__)]
        return Case(RIGHT, context, endings[right]), Case(GIVEN, context, given)
    texts, targets = map(str.strip, request.continuations), [*map(str.strip, item.targets)]
    answer = next((each for each, t in zip(endings, texts, strict=True) if t in targets), None)
    if answer is None:
        raise InputError(f'Item "{item.id}": its target is none of the texts that were scored.')
    given = endings[logprobs.index(max(logprobs))]
    if len(endings) == 1:
        given = _greedy(hooked, context, min(len(answer), _REPLY_TOKENS))
    return Case(RIGHT, context, answer), Case(GIVEN, context, given)


def _generated(
    hooked: HookedModel, trial: Trial, request: Generate, reply: Reply
) -> tuple[Case, Case]:
    """Both stand where the scorer read its answer, which may follow the model's reasoning."""
    read = next((score.answer for score in trial.scores.values() if score.answer), "").strip()
    at = reply.text.rfind(read) if read else -1
    if at < 0:
        at, read = len(reply.text) - len(reply.text.lstrip()), reply.text.strip()
    lead, target = reply.text[:at], trial.item.targets[0]
    if not lead and isinstance(request.prompt, str):
        target = spaced(request.prompt, target)
    right = in_reply(hooked, RIGHT, request, lead, target)
    if not right.answer:
        raise InputError(f'Item "{trial.item.id}" has an empty target, with no token to follow.')
    given = in_reply(hooked, GIVEN, request, lead, read)
    most = max(_REPLY_TOKENS, len(right.answer))
    return right, Case(GIVEN, given.prompt, given.answer[:most])


@torch.no_grad()
def _greedy(hooked: HookedModel, prompt: Tokens, count: int) -> Tokens:
    tokens = prompt
    for _ in range(count):
        tokens += (int(hooked.architecture.logits(torch.tensor([tokens])).argmax()),)
    return tokens[len(prompt) :]
