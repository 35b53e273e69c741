"""Reads the manual: its pages, their fenced blocks and their headings."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# After a prompt, the key of a CI step, variables or a folder.
_COMMAND = re.compile(r"^\s*(?:\$ |(?:- )?run: )?(?:\w+=\S+ )*(?:\S*/)?evalsure (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    comment: str  # just above the block, where readers do not see it
    language: str
    text: str


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(text, *languages):
    found = [Block(*parts) for parts in _FENCE.findall(text)]
    return [block for block in found if block.language in languages]


def prose(text):
    return _FENCE.sub("", text)


def section(text, heading):
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def anchors(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(text):
    """The arguments of each `evalsure` command, up to any pipe or redirection."""
    found = []
    fenced = [block.text for block in blocks(text, "sh", "bash", "console", "yaml", "")]
    indented = re.findall(r"(?<=\n\n)(?: {4}.*\n)+", prose(text))
    for line in _COMMAND.findall("".join(fenced + indented).replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        ends = [at for at, word in enumerate(words) if word in (">", ">>", "|", "&&", "||")]
        found.append(words[: min(ends, default=None)])
    return found
