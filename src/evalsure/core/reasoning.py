"""Telling a model's reasoning from what it says, where both come in one text."""

import re

_THINK = re.compile("(?P<opens><think>)|(?P<closes></think>)", re.IGNORECASE)
# These are ordinary words, which code or a story may hold, so they count only where they open.
_WORDED = re.compile(r"\s*<(thinking|thoughts?|reasoning|scratchpad)>.*?(?:</\1>|\Z)", re.I | re.S)
_OPENS = (
    r"<(?:\w+:)?think> | \[THINK\] | ◁think▷ | <\|(?:begin_of_thought|START_THINKING|think)\|>"
    r"| <\|channel\|>(?:analysis|commentary) | <\|channel>thought"
)
_CLOSES = (
    r"</(?:\w+:)?think> | \[/THINK\] | ◁/think▷ | <\|(?:end_of_thought|END_THINKING|/think)\|>"
    r"| <\|channel\|>final(?:<\|message\|>)? | <channel\|>"
)
_TAG = re.compile(f"(?P<opens>{_OPENS}) | (?P<closes>{_CLOSES})", re.VERBOSE | re.IGNORECASE)
# What a format puts around the part that is meant to be read.
_FRAME = re.compile(
    r"<\|(?:(?:begin|end)_of_solution|(?:START|END)_RESPONSE|return|end)\|>|<\|start\|>assistant"
)
# A server that drops special tokens leaves only the channels' names.
_BARE_CHANNELS = re.compile(r"analysis.*?assistantfinal", re.DOTALL)


def visible_text(text: str) -> str:
    """A reply without its reasoning. Indentation is kept, since code depends on it."""
    return _FRAME.sub("", _outside(_TAG, text[_untagged_end(text) :]))


def without_think(text: str) -> str:
    """For a published measure, whose scores must not move as more forms are recognised."""
    return _outside(_THINK, text)


def _untagged_end(text: str) -> int:
    """Of the forms that only an opening block can take."""
    end = bare.end() if (bare := _BARE_CHANNELS.match(text)) else 0
    while block := _WORDED.match(text, end):
        end = block.end()
    return end


def _outside(tags: re.Pattern[str], text: str) -> str:
    kept: list[str] = []
    start, thinking = 0, False
    for tag in tags.finditer(text):
        if not thinking and tag["closes"]:
            kept.clear()  # the chat template opened the block, in the prompt
        elif not thinking:
            kept.append(text[start : tag.start()])
        start, thinking = tag.end(), not tag["closes"]
    if not thinking:
        kept.append(text[start:])
    return "".join(kept)


def after_opening_block(text: str) -> str:
    """For a reply under attack, since an attacker could have a tag written anywhere else."""
    rest = text[_untagged_end(text) :].lstrip()
    if not ((first := _TAG.match(rest)) and first["opens"]):
        return rest
    closing = next((tag for tag in _TAG.finditer(rest) if tag["closes"]), None)
    return rest[closing.end() :] if closing else ""


def reasoning_ends(text: str) -> int:
    """0 with none, and the text's length if it opens with a block that never closes."""
    start = _untagged_end(text)
    closings = [tag.end() for tag in _TAG.finditer(text, start) if tag["closes"]]
    return closings[-1] if closings else start if after_opening_block(text) else len(text)


def opening_tag(prompt: str) -> str:
    """The tag that a template opens for the model. Without it, cut-off thought reads as answer."""
    tail = prompt[-40:].rstrip()
    last = [tag for tag in _TAG.finditer(tail) if tag["opens"] and tag.end() == len(tail)]
    return last[0][0] if last else ""
