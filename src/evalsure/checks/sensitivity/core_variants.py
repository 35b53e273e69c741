"""The variants of a prompt that the sensitivity check tries, and how its items are marked."""

import re
from collections.abc import Callable

from evalsure.core.calls import Generate, Likelihood, Request
from evalsure.core.hashing import digest
from evalsure.core.item import Item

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
