"""What there is to look at: an answer after a prompt, typed in or taken from a trial."""

import re
import unicodedata
from dataclasses import dataclass

import torch

from evalsure.core.calls import Generate, Likelihood, Reply, opening_tag
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS
from evalsure.core.trial import Trial
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.result import GIVEN, PASSING, RIGHT, TokenEffect, View
from evalsure.interpret.trace import causal_trace, logit_lens, token_effects
from evalsure.models.local.jobs import ScoreJob, Tokens, shared_length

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


def trial_cases(hooked: HookedModel, trial: Trial, twin: Trial | None = None) -> list[Case]:
    """The right answer, and the model's if it differs, after the tokens of the trial's own call.

    A `twin` that passed shows where in a reply the answer belongs, or stands in for a target.
    """
    request, reply = last_call(trial)
    if isinstance(request, Likelihood) and trial.item.targets:
        right, given = _ranked(hooked, trial, request, reply)
    elif isinstance(request, Generate) and trial.item.targets:
        right, given = _generated(hooked, trial, request, reply, twin)
    elif twin and (parted := _parted(hooked, trial, twin)) and parted[0].answer:
        passing, given = parted
        right = Case(PASSING, given.prompt, passing.answer)
    else:
        raise InputError(f'Item "{trial.item.id}" has no target, so it has no answer to follow.')
    is_same = (right.prompt, right.answer) == (given.prompt, given.answer)
    return [right] if is_same or not given.answer else [right, given]


def contrasts(hooked: HookedModel, trial: Trial, twin: Trial) -> list[tuple[Case, Case]]:
    """What the twin and the trial said, each after its own prompt, at the places worth patching.

    The first place is the answer, with the failing reply's lead after both prompts. But that lead
    may settle the answer already, so the second is where the two replies begin to differ.
    """
    (request, reply), (other, _) = last_call(trial), last_call(twin)
    pairs = []
    if trial.item.targets and isinstance(request, Generate) and isinstance(other, Generate):
        lead, read = _reading(trial, reply, twin)
        spoken = _spoken(twin)
        right = _answering(hooked, other, lead, spoken[1] if spoken else twin.item.targets[0])
        pairs.append((right, in_reply(hooked, GIVEN, request, lead, read)))
    elif trial.item.targets:
        pairs.append((passing_case(hooked, twin), trial_cases(hooked, trial)[-1]))
    if parted := _parted(hooked, trial, twin):
        pairs.append(parted)
    return pairs


def passing_case(hooked: HookedModel, twin: Trial) -> Case:
    """The right answer where, and as, the twin gave it."""
    request, _ = last_call(twin)
    if isinstance(request, Generate) and (spoken := _spoken(twin)):
        return in_reply(hooked, RIGHT, request, *spoken)
    return trial_cases(hooked, twin)[0]


def find_words(words: str, text: str) -> re.Match[str] | None:
    """Whatever their case, and not inside a longer word or number."""
    pattern = rf"(?<![A-Za-z0-9]){re.escape(words.strip())}(?![A-Za-z0-9])"
    return re.search(pattern, text, re.IGNORECASE) if words.strip() else None


def _spoken(trial: Trial) -> tuple[str, str] | None:
    """A reply up to its first mention of a target, and that mention."""
    _, reply = last_call(trial)
    if trial.item.choices:  # the letter A is also a word, so the scorer's reading decides
        return None
    found = next(filter(None, (find_words(each, reply.text) for each in trial.item.targets)), None)
    return (reply.text[: found.start()], found[0]) if found else None


def _parted(hooked: HookedModel, trial: Trial, twin: Trial) -> tuple[Case, Case] | None:
    """The twin's reply and the trial's, from their first tokens that differ."""
    whole = []
    for label, (request, reply) in ((PASSING, last_call(twin)), (GIVEN, last_call(trial))):
        if not isinstance(request, Generate):
            return None
        text = reply.text
        if not isinstance(request.prompt, str):
            text = text.removeprefix(opening_tag(_prompt_text(hooked, request)))
        whole.append(in_reply(hooked, label, request, "", text))
    cut = shared_length(whole[0].answer, whole[1].answer)
    passing, given = (
        Case(each.label, each.prompt + each.answer[:cut], each.answer[cut:][:_REPLY_TOKENS])
        for each in whole
    )
    return passing, given


def last_call(trial: Trial) -> tuple[Generate | Likelihood, Reply]:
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


def _reading(trial: Trial, reply: Reply, twin: Trial | None) -> tuple[str, str]:
    """The reply up to its answer, which may follow the model's reasoning; and that answer."""
    read = next((score.answer for score in trial.scores.values() if score.answer), "").strip()
    at = reply.text.rfind(read) if read else -1
    if at < 0:
        at, read = len(reply.text) - len(reply.text.lstrip()), reply.text.strip()
    # A scorer may take the whole reply for the answer, where the twin's shows its opening words.
    opening, _ = (_spoken(twin) if twin else None) or ("", "")
    if reply.text.startswith(opening) and at < len(opening) < at + len(read):
        return opening, read[len(opening) - at :]
    return reply.text[:at], read


def _answering(hooked: HookedModel, request: Generate, lead: str, answer: str) -> Case:
    if not lead and isinstance(request.prompt, str):
        answer = spaced(request.prompt, answer)
    return in_reply(hooked, RIGHT, request, lead, answer)


def _generated(
    hooked: HookedModel, trial: Trial, request: Generate, reply: Reply, twin: Trial | None
) -> tuple[Case, Case]:
    """Both stand where the scorer read its answer."""
    lead, read = _reading(trial, reply, twin)
    right = _answering(hooked, request, lead, trial.item.targets[0])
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
