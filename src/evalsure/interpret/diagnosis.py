"""Whether a model lacks a fact, has it under another wording, or has it and loses it late.

Only what a guess would not give counts for the fact. Only the model's output counts against it,
since early layers were not trained to be read by the lens.
"""

import re
from collections.abc import Iterable, Sequence

from evalsure.core.calls import Generate, Message, as_messages
from evalsure.core.item import LETTERS, Item
from evalsure.interpret.cases import Case, find_words, prompt_tokens, spaced
from evalsure.interpret.hooked import HookedModel
from evalsure.interpret.result import PLAIN, TOP, Diagnosis, Lens, Verdict, View, Wording
from evalsure.interpret.trace import logit_lens

_HELD = 0.5
_LONGEST_QUESTION, _LONGEST_ANSWER = 64, 8  # in tokens. Anything longer is more than one fact
_FEW = re.compile(r"[a-z0-9]|yes|no|true|false|\W*", re.IGNORECASE)
_BLANK = "N/A"  # the content-free input of Zhao et al. (2021)


def diagnose(
    hooked: HookedModel,
    failing: View,
    others: Iterable[Case],
    asked: str,
    wrong: Sequence[Case] = (),
) -> Diagnosis:
    """For an answer that is not the model's first choice.

    `others` put the same question in other words, and `asked` is what a control blanks out.
    `wrong` is the model's own answer after some of them. Unless one draws it out, they may not ask
    what the failing prompt does, and so cannot show that the fact is lacking.
    """
    own = Case("failing prompt", failing.prompt_tokens, failing.answer_tokens)
    wordings = [_read(hooked, own, failing.lens, asked)]

    def found(verdict: Verdict) -> Diagnosis:
        return Diagnosis(verdict=verdict, wordings=tuple(wordings))

    if _shows(wordings[0]):
        return found("loses_late")
    for case in others:
        wordings.append(_read(hooked, case, logit_lens(hooked, case.prompt, case.answer), asked))
        if _shows(wordings[-1]) and wordings[-1].rank == 1:
            return found("other_wording")
    fair = [each for each in wordings if not each.guessable]
    is_absent = len(fair) > 1 and all(each.rank > TOP and each.held is None for each in fair)
    ranks = (logit_lens(hooked, case.prompt, case.answer).layers[-1].rank for case in wrong)
    return found("lacks" if is_absent and any(rank <= TOP for rank in ranks) else "unclear")


def is_guessable(prompt: str, answer: str) -> bool:
    return bool(_FEW.fullmatch(answer.strip()) or find_words(answer, prompt))


def _shows(wording: Wording) -> bool:
    return wording.held is not None and (wording.control or 0) < wording.held / 2


def _read(hooked: HookedModel, case: Case, lens: Lens, asked: str) -> Wording:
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


def _blanked(prompt: str, asked: str) -> str | None:
    """Without the question, or its longer words where a reply repeats them."""
    if not asked or asked not in prompt:
        return None
    before, _, after = prompt.rpartition(asked)
    words = set(re.findall(r"\w{4,}", asked))
    return before + _BLANK + re.sub(r"\w+", lambda w: _BLANK if w[0] in words else w[0], after)


def question_of(item: Item) -> str:
    """Empty for a conversation, whose last message does not stand alone."""
    said = [each.content for each in as_messages(item.input) if each.role != "system"]
    return said[0].strip() if len(said) == 1 else ""


def right_answers(item: Item) -> list[str]:
    """The first two as they stand, and capitalised, as a scorer would also take them."""
    texts = [item.choices[LETTERS.index(each)] if item.choices else each for each in item.targets]
    spellings = (spelt for text in texts[:2] for spelt in (text, text[:1].upper() + text[1:]))
    return [*dict.fromkeys(spellings)]


def asked_plainly(hooked: HookedModel, question: str, answer: str, *, chat: bool) -> list[Case]:
    """With no instructions, examples or choices. Nothing, if either is too long for a fact."""
    answer, plain = answer.strip(), hooked.tokenizer.plain
    is_long = len(plain(question)) > _LONGEST_QUESTION or len(plain(answer)) > _LONGEST_ANSWER
    if is_long or not (question and answer):
        return []
    prompts = {PLAIN: f"Question: {question}\nAnswer:", f"{PLAIN}, bare": question}
    cases = [Case(label, *hooked.split(p, spaced(p, answer))) for label, p in prompts.items()]
    if chat:
        request = Generate(prompt=(Message(role="user", content=question),))
        cases.append(Case(f"{PLAIN}, in a chat", prompt_tokens(hooked, request), plain(answer)))
    window = hooked.translator.window
    return [each for each in cases if not window or len(each.prompt + each.answer) <= window]
