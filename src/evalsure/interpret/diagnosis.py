"""Whether a model lacks a fact, has it under another wording, or has it and loses it late.

Only what a guess would not give counts for the fact. Only the model's output counts against it,
since early layers were not trained to be read by the lens.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from evalsure.core.calls import Generate, Message, as_messages
from evalsure.core.item import Item
from evalsure.core.trial import Trial
from evalsure.interpret.cases import Case, find_words, last_call, passing_case, prompt_tokens
from evalsure.interpret.causes.pieces import answers_of
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.result import CHANGED, PLAIN, TOP, Diagnosis, Lens, View, Wording
from evalsure.interpret.trace import logit_lens
from evalsure.models.local.jobs import Tokens
from evalsure.scorers.refusal import declining_phrase

_HELD = 0.5
_LONGEST_QUESTION, _LONGEST_ANSWER = 64, 8  # in tokens. Anything longer is more than one fact
_REPLY_TOKENS = 24
_FEW = re.compile(r"[a-z0-9]|yes|no|true|false|\W*", re.IGNORECASE)
_BLANK = "N/A"  # the content-free input of Zhao et al. (2021)


@dataclass(frozen=True)
class PlainReply:
    """To the question with no instructions, examples or choices."""

    text: str
    finished: bool
    case: Case  # the right answer, where it fits that reply best


def diagnose(
    hooked: HookedModel, failing: View, others: Iterable[Case], asked: Sequence[str]
) -> Diagnosis:
    """Looks for the fact, where the answer is not the model's first choice.

    `others` put the same question in other words, and a control blanks out one of `asked`.
    """
    own = Case("failing prompt", failing.prompt_tokens, failing.answer_tokens)
    wordings = [_read(hooked, own, failing.lens, asked)]
    if _shows(wordings[0]):
        return Diagnosis(verdict="loses_late", wordings=tuple(wordings))
    for case in others:
        wordings.append(_read(hooked, case, logit_lens(hooked, case.prompt, case.answer), asked))
        if _shows(wordings[-1]) and wordings[-1].rank == 1:
            return Diagnosis(verdict="other_wording", wordings=tuple(wordings))
    return Diagnosis(verdict="unclear", wordings=tuple(wordings))


def diagnose_trial(hooked: HookedModel, trial: Trial, twin: Trial | None, right: View) -> Diagnosis:
    item, question = trial.item, _question(trial.item)
    is_chat = not isinstance(last_call(trial)[0].prompt, str)
    replies: list[PlainReply] = []

    def others() -> Iterator[Case]:  # each is made only if those before it showed nothing
        if twin:
            yield replace(passing_case(hooked, twin), label=CHANGED)
        for reply in _plain_replies(hooked, question, answers_of(item), is_chat=is_chat):
            replies.append(reply)
            yield reply.case

    found = diagnose(hooked, right, others(), [question, _question((twin or trial).item)])
    fair = [each for each in found.wordings if not each.guessable]
    is_absent = (
        len(fair) > 1
        and all(each.rank > TOP and each.held is None for each in fair)
        and not any(each.label == CHANGED for each in fair)
    )
    # A plain reply counts against the fact only if it answers what the item asked.
    if item.choices:
        is_answered = any(find_words(text, each.text) for each in replies for text in item.choices)
    else:
        stands_alone = not find_words(right.answer, right.prompt) and (
            not is_chat or "?" in question
        )
        is_answered = stands_alone and any(each.finished for each in replies)
    return found.model_copy(update={"verdict": "lacks"}) if is_absent and is_answered else found


def is_guessable(prompt: str, answer: str) -> bool:
    return bool(_FEW.fullmatch(answer.strip()) or find_words(answer, prompt))


def _shows(wording: Wording) -> bool:
    return wording.held is not None and (wording.control or 0) < wording.held / 2


def _read(hooked: HookedModel, case: Case, lens: Lens, asked: Sequence[str]) -> Wording:
    prompt = hooked.tokenizer.decode(case.prompt, continuing=False)
    answer = hooked.tokenizer.decode(case.answer, continuing=True)
    last, late = lens.layers[-1], lens.layers[(len(lens.layers) - 1) // 2 :]
    wording = Wording(
        label=case.label,
        prompt=prompt,
        answer=answer,
        probability=last.probability,
        rank=last.rank,
        guessable=is_guessable(prompt, answer),
    )
    held = next((each for each in reversed(late) if each.probability > _HELD), None)
    if wording.guessable or held is None:
        return wording
    control = None
    if blank := _blanked(prompt, asked):
        layers = logit_lens(hooked, hooked.tokenizer.prompt(blank), case.answer).layers
        control = layers[held.layer].probability
    return wording.model_copy(
        update={"held_at": held.layer, "held": held.probability, "control": control}
    )


def _blanked(prompt: str, asked: Sequence[str]) -> str | None:
    """Without the question, or its longer words where a reply repeats them."""
    if not (question := max((each for each in asked if each in prompt), key=len, default="")):
        return None
    before, _, after = prompt.rpartition(question)
    words = set(re.findall(r"\w{4,}", question))
    return before + _BLANK + re.sub(r"\w+", lambda w: _BLANK if w[0] in words else w[0], after)


def _question(item: Item) -> str:
    """Empty for a conversation, whose last message does not stand alone."""
    said = [each.content for each in as_messages(item.input) if each.role != "system"]
    return said[0].strip() if len(said) == 1 else ""


def _plain_replies(
    hooked: HookedModel, question: str, answers: Sequence[str], *, is_chat: bool
) -> Iterator[PlainReply]:
    plain, window = hooked.tokenizer.plain, hooked.translator.window
    answers = [each.strip() for each in answers if 0 < len(plain(each.strip())) <= _LONGEST_ANSWER]
    if not (answers and 0 < len(plain(question)) <= _LONGEST_QUESTION):
        return
    if is_chat:
        turn = prompt_tokens(hooked, Generate(prompt=(Message(role="user", content=question),)))
        prompts = {PLAIN: turn, f"{PLAIN}, reply begun": turn + plain("The answer is")}
    else:
        form = hooked.tokens(f"Question: {question}\nAnswer:")
        prompts = {PLAIN: hooked.tokens(question), f"{PLAIN}, as Q and A": form}
    for label, prompt in prompts.items():
        if window and len(prompt) + _REPLY_TOKENS + _LONGEST_ANSWER + 1 > window:
            continue
        said, logits, finished = _greedy(hooked, prompt, one_line=not is_chat)
        words = [token for token in said if token not in hooked.translator.end_tokens]
        text = hooked.tokenizer.decode(words, continuing=True)
        if re.search(r"\w", text) and not declining_phrase(text):  # silence is not ignorance
            at, answer = _best_place(hooked, said, logits, answers)
            yield PlainReply(text, finished, Case(label, prompt + said[:at], answer))


def _greedy(hooked: HookedModel, prompt: Tokens, *, one_line: bool) -> tuple[Tokens, Tensor, bool]:
    """A reply, the logits [tokens, vocabulary] from which it was chosen, and whether it ended."""

    def has_ended(ids: Tensor, *_: object, **__: object) -> bool:
        said = ids[0, len(prompt) :].tolist()
        text = hooked.tokenizer.decode(said, continuing=True)
        return said[-1] in hooked.translator.end_tokens or (one_line and "\n" in text.lstrip())

    ids = torch.tensor([prompt], device=hooked.architecture.device)
    output = hooked.architecture.module.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=_REPLY_TOKENS,
        do_sample=False,
        num_beams=1,
        pad_token_id=0,
        stopping_criteria=[has_ended],
        output_logits=True,
        return_dict_in_generate=True,
    )
    said = tuple(output.sequences[0, len(prompt) :].tolist())
    return said, torch.cat(output.logits), has_ended(output.sequences)


def _best_place(
    hooked: HookedModel, said: Tokens, logits: Tensor, answers: Sequence[str]
) -> tuple[int, Tokens]:
    """Where a reply has the answer, or else comes nearest to starting it; and in which spelling."""
    spellings = [
        hooked.tokenizer.plain(space + spelt)
        for answer in answers
        for spelt in (answer, answer[0].upper() + answer[1:])
        for space in (" ", "")
    ]
    places = [(at, each) for at in range(len(said)) for each in spellings]
    if spoken := [(at, each) for at, each in places if said[at : at + len(each)] == each]:
        return spoken[0]
    logprobs = hooked.logprobs(logits)
    return max(places, key=lambda place: float(logprobs[place[0], place[1][0]]))
