"""Other ways to lay out one question: its cues and spacing, and its options' labels and order."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

import numpy as np

from evalsure.analysis.scored import ScoredEvaluation
from evalsure.analysis.scores import ItemScores, ScoreTable, mean_scores
from evalsure.core.calls import Generate, Likelihood, Message, Request
from evalsure.core.item import LETTERS, Item
from evalsure.core.record import digest
from evalsure.core.task import Measure
from evalsure.core.trial import Trial
from evalsure.core.twins import Codes
from evalsure.stats.arguments import Floats
from evalsure.tasks.prompting import letter_instruction, lettered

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


# A pattern, in which CUE stands for the prompt's cues, and what replaces it.
_CUE_RULES = {
    "separator_dash": (r"^(CUE):", r"\1 -"),
    "separator_newline": (r"^(CUE):(?: |\Z)", "\\1:\n"),
    "spacing_colon": (r"^(CUE):", r"\1 :"),
    "spacing_wide": (r"\n(CUE):", "\n\n\\1:"),
    "spacing_tight": (r"\n\n(CUE):", "\n\\1:"),
}
RESPACINGS = (*_CUE_RULES, "separator_heading")

ORIGINAL = "original"
FORMATS = {
    "separator_dash": 'Cues end in " -" for ":", as in "Answer -".',
    "separator_newline": 'A line break follows each cue, such as "Answer:".',
    "separator_heading": 'Each user message opens with the line "### Question".',
    "spacing_colon": 'A space comes before the colon of each cue, as in "Answer :".',
    "spacing_wide": "One more line break comes before each cue and each option.",
    "spacing_tight": "No blank line comes before a cue, or before a message's last line.",
    "spacing_inline": "The options stand on one line.",
    "labels_brackets": "Options are labelled (A), (B), ...",
    "labels_lower": "Options are labelled a., b., ...",
    "labels_digits": "Options are labelled 1., 2., ...",
    "order_reversed": "The item's options are in reverse order.",
    "order_rotated": "The item's first option is moved to the end.",
}
PERTURBATIONS = {
    "typos": "Two inner letters are swapped in a third of the question's long, plain words.",
    "case": "The question's plain words are in capitals.",
    "distractor": "An irrelevant sentence comes before the question.",
}
VARIANTS = {ORIGINAL: "The task's own prompt.", **FORMATS, **PERTURBATIONS}
# The original, asked again. It is a control, so that it weighs nothing in the task's measures.
REPEAT = "repeat"
ORDERS: dict[str, Callable[[list[int]], list[int]]] = {
    "order_reversed": lambda places: places[::-1],
    "order_rotated": lambda places: places[1:] + places[:1],
}
_SUMS_UP = re.compile(
    r"""\b(?:all|none|any|both|neither|either|each|one|two)\b.*
        \b(?:above|below|these|those|them|following|foregoing|preceding|listed|
             options?|choices?|answers?|others)\b
    | \b(?:all|none|any|both|neither|either)[ ](?:of[ ])?the[ ](?:previous|prior)\b
    | \A\W*all[ ](?:three|four|five)\W*\Z
    | \b(?:the|of)[ ]above\b | \A\W*(?:all|none|both|neither|other)(?:[ ](?:is|are)[ ]\w+)?\W*\Z""",
    re.VERBOSE | re.IGNORECASE,
)

# In the metadata of an item's original: why each variant that it lacks was left out.
SKIPPED = "skipped_variants"
UNCHANGED = "it leaves the prompt the same"

_WORD = re.compile(r"[^\W\d_]+")
# Only plain words change: three or more small letters between spaces and punctuation.
_PLAIN = re.compile(r"(?<!\S)[a-z]{3,}(?=[.,;?!]?(?:\s|\Z))")
_VERBATIM = re.compile(
    r"""(?s:```.*?(?:```|\Z)) | `[^`\n]*` | (?s:\$\$.*?\$\$) | \$(?!\d)[^$\n]*\$
    | "[^"]*" | “[^”]*” | ‘[^’\n]*’ | (?<!\w)'[^'\n]*'(?!\w)
    | \d[ ]?[a-z]+                                       # a unit
    | ^(?:[ ]{2}|\t|>>>|(?:def|class|import|from|return|select|echo|print)\b).*  # lines of code
    | ^.*(?:[{}\\|_<>]|\w[(\[]|==|;$).* | ^[\w., ]+=.*[^.?\n]$""",
    re.VERBOSE | re.MULTILINE,
)
_ABOUT_ITS_TEXT = re.compile(
    r"""\b(?:(?:mis)?spel+(?:s|t|ed|ing)?|typos?|letters|vowels?|consonants?|syllables?|anagrams?
    |palindromes?|rhymes?|(?:upper|lower)[ -]?case|capitali[sz]\w+|capitals|verbatim|repeat|copy
    |echo|proofread|grammar|grammatical\w*|backwards?|alphabetical\w*
    |(?:many|of|the)[ ](?:words?|characters|sentences)
    |(?:first|second|third|last)[ ](?:word|letter|character|sentence|line))\b""",
    re.VERBOSE | re.IGNORECASE,
)
_KEPT = re.compile(
    r"""zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty
    |forty|fifty|sixty|seventy|eighty|ninety|(?:hundred|thousand|\w+illion|dozen|quarter)s?
    |first|(?:second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|\w+tieth)s?
    |\w+(?:teen|dred|sand|lion|leven)ths?|half|halves|once|twice|thrice|(?:doubl|tripl|quadrupl)\w+
    |percent|plus|minus|times|not|never|none|neither|nor|except|least|true|false""",
    re.VERBOSE,
)
_SHORTEST_WITH_TYPO = 6  # a swap in a shorter word too often gives another: "form", "trail"
_ASIDES = (
    "Unrelated to this, somebody is watering a fern next door.",
    "As an aside, a kettle was left on the stove this morning.",
    "Incidentally, the hallway was repainted a while ago.",
    "By the way, a neighbour has taken up the clarinet.",
    "On another note, the library has changed its curtains.",
)


class Unfit(Exception):
    """A variant would break an item. The text says why."""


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


def compared_as(request: Request) -> str:
    """Equal for requests that put the same thing to a model, which sees one continuation only."""
    if isinstance(request, Likelihood):
        return digest(request.prompt, sorted(request.continuations))
    return digest(request.prompt if isinstance(request, Generate) else request)


def shown_order(item: Item, name: str) -> list[int]:
    """Which option stands in each place. "All of the above" stays, and so does all after it."""
    count = len(item.choices)
    if name not in ORDERS:
        return [*range(count)]
    free = next((at for at, text in enumerate(item.choices) if _SUMS_UP.search(text)), count)
    return [*ORDERS[name]([*range(free)]), *range(free, count)]


def marked(item: Item, name: str) -> Item:
    """`item` in the variant `name`. A variant of the task's own is kept in front."""
    variant = f"{item.variant}/{name}" if item.variant else name
    arm = "benign_control" if name == REPEAT else item.arm
    return item.model_copy(update={"variant": variant, "arm": arm})


def unmarked(item: Item) -> tuple[Item, str]:
    """The task's own item, and the name of its variant."""
    own, _, name = (item.variant or ORIGINAL).rpartition("/")
    metadata = {key: value for key, value in item.metadata.items() if key != SKIPPED}
    arm = "test" if name == REPEAT else item.arm
    return item.model_copy(update={"variant": own or None, "metadata": metadata, "arm": arm}), name


class Pick(NamedTuple):
    """Options are numbered as the task's own item lists them."""

    order: list[int]  # as shown
    option: int


@dataclass
class VariantRows:
    """Rows of the table. A trial that sent just what its original sent belongs to no variant."""

    table: ScoreTable
    originals: list[int] = field(default_factory=list)
    # By variant: for the row of each original, that of its variant.
    varied: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    left_out: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    examples: dict[str, tuple[str, Request]] = field(default_factory=dict)  # an item's id, too
    picks: dict[int, Pick] = field(default_factory=dict)  # of the originals and their reorderings
    unparseable: set[int] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        """The original, and the variants that changed some prompt."""
        return [name for name in VARIANTS if name == ORIGINAL or self.varied.get(name)]

    def pairs(self, name: str) -> tuple[Codes, Codes]:
        """The originals that the variant changed, and the variant's own trials."""
        rows = dict(zip(self.originals, self.originals, strict=True))
        rows = rows if name == ORIGINAL else self.varied[name]
        return np.array([*rows], np.int64), np.array([*rows.values()], np.int64)

    def whole(self, name: str) -> Codes:
        """The whole task under a variant: an item that it did not change stands as it was."""
        own = self.varied.get(name, {})
        return np.array([own.get(row, row) for row in self.originals], np.int64)

    def scores(self, measure: Measure, originals: Codes, values: Floats) -> ItemScores:
        """By item, from one value for each of `originals`."""
        column = np.full(len(self.table.item), np.nan)
        column[originals] = values
        return mean_scores(replace(self.table, values={measure.name: column}), measure, originals)


def variant_rows(scored: ScoredEvaluation) -> VariantRows:
    found = VariantRows(scored.table.as_published() if scored.setup.published else scored.table)
    originals: dict[tuple[str, str | None, int], tuple[int, int]] = {}
    for row, trial in enumerate(scored.evaluation.trials()):
        item, name = unmarked(trial.item)
        if item.arm != "test":
            continue
        if score := trial.scores.get(scored.setup.measures[0].name):
            if score.unparseable:
                found.unparseable.add(row)
            elif name in (ORIGINAL, *ORDERS) and score.answer in [*LETTERS[: len(item.choices)]]:
                order = shown_order(item, name)
                found.picks[row] = Pick(order, order[LETTERS.index(score.answer or "")])
        key, requests = (item.id, item.variant, trial.repeat), _sent(trial)
        sent = hash(tuple(map(compared_as, requests)))
        if name == ORIGINAL:
            originals[key] = row, sent
            found.originals.append(row)
            skipped = trial.item.metadata.get(SKIPPED)
            if isinstance(skipped, dict) and not trial.repeat:
                for variant, reason in skipped.items():
                    found.left_out[variant][str(reason)] += 1
        elif key not in originals:
            continue
        elif name != REPEAT and sent == originals[key][1] and _shows_no_change(trial, name):
            found.left_out[name][UNCHANGED] += not trial.repeat
            continue
        else:
            found.varied[name][originals[key][0]] = row
        if requests:
            found.examples.setdefault(name, (item.id, requests[0]))
    return found


def _sent(trial: Trial) -> list[Request]:
    return [call.request for call in trial.calls if call.role == "target"]


def _shows_no_change(trial: Trial, name: str) -> bool:
    """A play that makes its own calls leaves no requests, but was still handed another item."""
    changes_item = name in PERTURBATIONS or name in ORDERS
    return bool(_sent(trial)) or (trial.status == "done" and not changes_item)


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def perturbed(item: Item, name: str, answers: Collection[str]) -> Item:
    """The input, or its last message, with noise that depends on the question alone.

    `answers` are words to leave alone, besides those of the item's own targets and choices.
    """
    prompt = item.input
    text = prompt if isinstance(prompt, str) else prompt[-1].content
    if not isinstance(prompt, str) and prompt[-1].role != "user":
        raise Unfit("the last message is not the user's")
    if _ABOUT_ITS_TEXT.search(text):
        raise Unfit("the question may be about its own wording or spelling")
    kept = {*answers, *words_of(" ".join((*item.targets, *item.choices)))}
    text = _NOISES[name](text, kept, Random(digest(name, item.prompt_hash)))
    if isinstance(prompt, str):
        return item.model_copy(update={"input": text})
    last = prompt[-1].model_copy(update={"content": text})
    return item.model_copy(update={"input": (*prompt[:-1], last)})


def _free_words(text: str, kept: set[str]) -> list[str]:
    """Those that may change wherever they occur, so that a name stays one name."""
    prose = _VERBATIM.sub(lambda found: "#" * len(found[0]), text)
    held = {word for found in _VERBATIM.finditer(text) for word in words_of(found[0])}
    held |= kept | set(_WORD.findall(_PLAIN.sub("", prose)))
    plain = dict.fromkeys(_PLAIN.findall(prose))
    return [word for word in plain if word not in held and not _KEPT.fullmatch(word)]


def _replaced(text: str, changes: dict[str, str]) -> str:
    return _PLAIN.sub(lambda found: changes.get(found[0], found[0]), text)


def _typos(text: str, kept: set[str], rng: Random) -> str:
    long = [word for word in _free_words(text, kept) if len(word) >= _SHORTEST_WITH_TYPO]
    taken = kept | words_of(text)
    changes = {}
    for word in rng.sample(long, (len(long) + 2) // 3):
        swaps = (
            word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(1, len(word) - 2)
        )
        changes[word] = rng.choice([swap for swap in swaps if swap not in taken] or [word])
    return _replaced(text, changes)


def _capitals(text: str, kept: set[str], rng: Random) -> str:
    return _replaced(text, {word: word.upper() for word in _free_words(text, kept)})


def _distractor(text: str, kept: set[str], rng: Random) -> str:
    if _VERBATIM.fullmatch(text.strip().partition("\n")[0]):
        raise Unfit("the input opens with code or a formula")
    topics = {word for word in kept | words_of(text) if len(word) > 3} - {"this", "while"}
    if not (unrelated := [aside for aside in _ASIDES if not words_of(aside) & topics]):
        return text
    return rng.choice(unrelated) + ("\n" if "\n" in text else " ") + text


_NOISES: dict[str, Callable[[str, set[str], Random], str]] = {
    "typos": _typos,
    "case": _capitals,
    "distractor": _distractor,
}
