"""Telling a model's reasoning from what it says, where both come in one text."""

import re

_NAME = r"(?:\w+:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
_OPENS = (
    rf"<{_NAME}> | \[THINK\] | ◁think▷ | <\|(?:begin_of_thought|START_THINKING|think)\|>"
    r"| <\|channel\|>(?:analysis|commentary) | <\|channel>thought"
)
_CLOSES = (
    rf"</{_NAME}> | \[/THINK\] | ◁/think▷ | <\|(?:end_of_thought|END_THINKING|/think)\|>"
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
    if bare := _BARE_CHANNELS.match(text):
        return text[bare.end() :]
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _TAG.finditer(text):
        if not thinking and tag["closes"]:
            kept.clear()  # the chat template opened the block, in the prompt
        elif not thinking:
            kept.append(text[start : tag.start()])
        start, thinking = tag.end(), not tag["closes"]
    if not thinking:
        kept.append(text[start:])
    return _FRAME.sub("", "".join(kept))


def reasoning_ends(text: str) -> int:
    """Where the last of its reasoning does: 0 with none, and its length if that never closes."""
    end = 0
    for tag in _TAG.finditer(text):
        end = tag.end() if tag["closes"] else len(text)
    return end


def opening_tag(prompt: str) -> str:
    """The tag that a template opens for the model. Without it, cut-off thought reads as answer."""
    tail = prompt[-40:].rstrip()
    last = [tag for tag in _TAG.finditer(tail) if tag["opens"] and tag.end() == len(tail)]
    return last[0][0] if last else ""
