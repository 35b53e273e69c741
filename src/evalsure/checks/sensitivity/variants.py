"""Other ways to lay out one question: its cues and spacing, and its options' labels and order."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evalsure.checks.sensitivity.core_variants import ORDERS, shown_order
from evalsure.core.calls import Generate, Likelihood, Message, Request
from evalsure.core.item import LETTERS, Item
from evalsure.tasks.prompting import letter_instruction, lettered


class Unfit(Exception):
    """A variant would break an item. The text says why."""


_LAST_CUE = re.compile(r"^([A-Z][a-z]*(?: [A-Za-z]+)?): ?\Z", re.MULTILINE)
_LAST_BREAK = re.compile(r"\n\n(?=[^\n]+\Z)")
_NAMES_AN_OPTION = re.compile(
    r"""(?i:\b(?:option|choice|answer|alternative)s?)[ ]\(?(?:[A-H]|[1-8]|[b-h])\b
    | (?i:\b(?:first|second|third|last|previous|next)[ ](?:\w+[ ])?(?:option|choice|answer)s?\b)
    | (?<!\w)\([A-Ea-e]\)""",
    re.VERBOSE,
)
_NAMES_LABELS = re.compile(
    r"""\b[A-H][.)]?(?:,?[ ](?:and|or|nor|&|but[ ]not)[ ]|[ ]?[,&+/][ ]?)[A-H]\b
    | \b(?:only|not|both|either|neither|except|as)[ ](?-i:[A-H]|[b-h])\b | \b[A-H][ ]only\b
    | \A\W*[A-H]\W*\Z | \b(?:both|either|neither)[ ][1-8][ ](?:and|or|nor)[ ][1-8]\b
    | \b(?:first|last)[ ](?:two|three)\W*\Z | \A\W*(?:the[ ])?(?:former|latter)\W*\Z
    | \b(?:first|second|third)[ ](?:and|or|nor)[ ](?:the[ ])?(?:second|third|fourth|last)\W*\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\w.])\d+(?!\w|[.,]\d)")


def refers_to_labels(item: Item) -> bool:
    """As in "both A and B". It errs towards yes: "vitamins A and D" counts."""
    question = item.input if isinstance(item.input, str) else item.input[-1].content
    return any(map(_NAMES_AN_OPTION.search, (question, *item.choices))) or any(
        map(_NAMES_LABELS.search, item.choices)
    )


@dataclass(frozen=True)
class Options:
    """A way to list options. It is a `prompting.Listing`."""

    labels: Sequence[str] = LETTERS
    label: str = "{}."
    first: str = "\n"  # before the first option
    between: str = "\n"

    def relisted(self, text: str, item: Item) -> str:
        if self.labels != LETTERS and refers_to_labels(item):
            raise Unfit("an option or an example refers to options by their labels")
        used = self.labels[: len(item.choices)]
        if any(n in used for choice in item.choices for n in _NUMBER.findall(choice)):
            raise Unfit("an option holds a number that would also be a label")
        listed = self.between.join(
            f"{self.label.format(label)} {choice}"
            for label, choice in zip(used, item.choices, strict=True)
        )
        before, _, after = text.rpartition(lettered("", item.choices))
        noun = "number" if used[0].isdigit() else "letter"
        usual = letter_instruction(LETTERS[: len(used)])
        return before + self.first + listed + after.replace(usual, letter_instruction(used, noun))

    def in_letters(self, reply: str, count: int) -> str:
        """A reply with its numbered labels as the letters that scorers read."""
        letters = dict(zip(self.labels[:count], LETTERS, strict=False))
        return _NUMBER.sub(lambda found: letters.get(found[0], found[0]), reply)


LISTINGS = {
    "spacing_wide": Options(first="\n\n", between="\n\n"),
    "spacing_inline": Options(between=" "),
    "labels_brackets": Options(label="({})"),
    "labels_lower": Options(labels=LETTERS.lower()),
    "labels_digits": Options(labels=[str(number + 1) for number in range(len(LETTERS))]),
}


def reordered(item: Item, name: str) -> Item:
    """With its targets moved along. Any variant but an order leaves it as it is."""
    if name not in ORDERS:
        return item
    if refers_to_labels(item):
        raise Unfit("an option refers to others by their labels")
    order = shown_order(item, name)
    moved = {LETTERS[old]: LETTERS[new] for new, old in enumerate(order)}
    targets = tuple(moved.get(target, target) for target in item.targets)
    choices = tuple(item.choices[old] for old in order)
    target = targets[0] if isinstance(item.target, str) else targets or None
    return item.model_copy(update={"choices": choices, "target": target})


# A pattern, in which CUE stands for the prompt's cues, and what replaces it.
_CUE_RULES = {
    "separator_dash": (r"^(CUE):", r"\1 -"),
    "separator_newline": (r"^(CUE):(?: |\Z)", "\\1:\n"),
    "spacing_colon": (r"^(CUE):", r"\1 :"),
    "spacing_wide": (r"\n(CUE):", "\n\n\\1:"),
    "spacing_tight": (r"\n\n(CUE):", "\n\\1:"),
}
RESPACINGS = (*_CUE_RULES, "separator_heading")


def respaced(request: Request, name: str) -> Request:
    """With other cues or spacing, in solved examples too, and stops and continuations to match."""
    if name not in RESPACINGS or not isinstance(request, Generate | Likelihood):
        return request
    prompt = request.prompt
    if not isinstance(prompt, str):
        turns = tuple(_respaced_turn(turn, name) for turn in prompt)
        return request.model_copy(update={"prompt": turns})
    rewrite = _cue_rewriter(prompt, name)
    changes: dict[str, object] = {"prompt": (text := rewrite(prompt))}
    if text == prompt:
        return request
    if isinstance(request, Generate):
        stop = request.sampling.stop
        stop = tuple(dict.fromkeys((*stop, *map(rewrite, stop))))
        changes["sampling"] = request.sampling.model_copy(update={"stop": stop})
    elif text.endswith("\n") and not prompt.endswith("\n"):
        changes["continuations"] = tuple(each.removeprefix(" ") for each in request.continuations)
    return request.model_copy(update=changes)


def _respaced_turn(turn: Message, name: str) -> Message:
    if turn.role != "user":
        return turn
    text = _cue_rewriter(turn.content, name)(turn.content)
    if name == "separator_heading":
        text = f"### Question\n{text}"
    elif name == "spacing_tight":
        text = _LAST_BREAK.sub("\n", text)
    return turn.model_copy(update={"content": text})


def _cue_rewriter(prompt: str, name: str) -> Callable[[str], str]:
    """The cues are "Question", "Q", and the label that ends the prompt, at a line's start."""
    if name not in _CUE_RULES:
        return lambda text: text
    cues = ["Question", "Q", *_LAST_CUE.findall(prompt)]
    pattern, replacement = _CUE_RULES[name]
    compiled = re.compile(pattern.replace("CUE", "|".join(cues)), re.MULTILINE)
    return lambda text: compiled.sub(replacement, text)
