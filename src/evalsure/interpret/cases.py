"""What there is to look at: an answer after a prompt, typed in or taken from a trial."""

import unicodedata
from dataclasses import dataclass

import torch

from evalsure.core.calls import Generate, Likelihood, Reply, opening_tag
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS
from evalsure.core.trial import Trial
from evalsure.interpret.hooked import Specimen
from evalsure.interpret.records import TokenEffect, View
from evalsure.interpret.trace import causal_trace, logit_lens, token_effects
from evalsure.models.local.jobs import ScoreJob, Tokens, shared_length

RIGHT, GIVEN = "right answer", "model's answer"
_REPLY_TOKENS = 8  # of a reply with no answer to pick out


@dataclass(frozen=True)
class Case:
    label: str
    prompt: Tokens
    answer: Tokens


def view(specimen: Specimen, case: Case, subject: range | None, samples: int, seed: int) -> View:
    """The lens; and with a subject, the causal trace and the tokens that matter."""
    trace = None
    effects: tuple[TokenEffect, ...] = ()
    if subject:
        trace = causal_trace(
            specimen, case.prompt, case.answer, subject, samples=samples, seed=seed
        )
        effects = token_effects(specimen, case.prompt, case.answer)
    return View(
        label=case.label,
        prompt=specimen.tokenizer.decode(case.prompt, continuing=False),
        answer=specimen.tokenizer.decode(case.answer, continuing=True),
        prompt_tokens=case.prompt,
        answer_tokens=case.answer,
        lens=logit_lens(specimen, case.prompt, case.answer),
        trace=trace,
        token_effects=effects,
    )


def spaced(prompt: str, answer: str) -> str:
    """With the space that a word needs after `prompt`: "Paris" and " Paris" are other tokens."""
    last, first = prompt[-1:], answer[:1]
    is_word = first.isalnum() and unicodedata.east_asian_width(first) != "W"
    return f" {answer}" if is_word and (last.isalnum() or last in (*".,:;!?)",)) else answer


def trial_cases(specimen: Specimen, trial: Trial) -> list[Case]:
    """The right answer, and the model's if it differs, after the tokens of the trial's own call."""
    request, reply = _last_call(trial)
    if not trial.item.targets:
        raise InputError(f'Item "{trial.item.id}" has no target, so it has no answer to follow.')
    right, given = (
        _ranked(specimen, trial, request, reply)
        if isinstance(request, Likelihood)
        else _generated(specimen, trial, request, reply)
    )
    is_same = (right.prompt, right.answer) == (given.prompt, given.answer)
    return [right] if is_same or not given.answer else [right, given]


def _last_call(trial: Trial) -> tuple[Generate | Likelihood, Reply]:
    for call in reversed(trial.calls):
        if call.role == "target" and call.reply and isinstance(call.request, Generate | Likelihood):
            return call.request, call.reply
    raise InputError(f'Item "{trial.item.id}" has no reply of the model to explain.')


def prompt_tokens(specimen: Specimen, request: Generate) -> Tokens:
    return specimen.tokenizer.prompt(_prompt_text(specimen, request))


def in_reply(specimen: Specimen, label: str, request: Generate, lead: str, answer: str) -> Case:
    """`answer`, once the reply has got as far as `lead`. A run stores the reply only as text."""
    prompt, text = prompt_tokens(specimen, request), _prompt_text(specimen, request)
    if not isinstance(request.prompt, str):
        lead = lead.removeprefix(opening_tag(text))

    def following(more: str) -> Tokens:
        whole = specimen.tokenizer.prompt(text + more)
        # Read afresh, the prompt's last token may merge with the reply, as it could not in the run.
        intact = whole[: len(prompt)] == prompt
        return whole[len(prompt) :] if intact else specimen.tokenizer.plain(more)

    whole = following(lead + answer)
    cut = shared_length(following(lead.rstrip(" ")), whole)  # a space goes with the word after it
    return Case(label, prompt + whole[:cut], whole[cut:])


def _prompt_text(specimen: Specimen, request: Generate) -> str:
    if isinstance(request.prompt, str):
        return request.prompt
    return specimen.translator.template.render(request.prompt, request.tools)


def _ranked(
    specimen: Specimen, trial: Trial, request: Likelihood, reply: Reply
) -> tuple[Case, Case]:
    job = specimen.translator.job(request)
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
        given = _greedy(specimen, context, min(len(answer), _REPLY_TOKENS))
    return Case(RIGHT, context, answer), Case(GIVEN, context, given)


def _generated(
    specimen: Specimen, trial: Trial, request: Generate, reply: Reply
) -> tuple[Case, Case]:
    """Both stand where the scorer read its answer, which may follow the model's reasoning."""
    read = next((score.answer for score in trial.scores.values() if score.answer), "").strip()
    at = reply.text.rfind(read) if read else -1
    if at < 0:
        at, read = len(reply.text) - len(reply.text.lstrip()), reply.text.strip()
    lead, target = reply.text[:at], trial.item.targets[0]
    if not lead and isinstance(request.prompt, str):
        target = spaced(request.prompt, target)
    right = in_reply(specimen, RIGHT, request, lead, target)
    if not right.answer:
        raise InputError(f'Item "{trial.item.id}" has an empty target, with no token to follow.')
    given = in_reply(specimen, GIVEN, request, lead, read)
    most = max(_REPLY_TOKENS, len(right.answer))
    return right, Case(GIVEN, given.prompt, given.answer[:most])


@torch.no_grad()
def _greedy(specimen: Specimen, prompt: Tokens, count: int) -> Tokens:
    tokens = prompt
    for _ in range(count):
        tokens += (int(specimen.anatomy.logits(torch.tensor([tokens])).argmax()),)
    return tokens[len(prompt) :]
