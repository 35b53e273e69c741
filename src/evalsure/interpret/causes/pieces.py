"""What can be taken out of a prompt, or added to it, without giving the answer away."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from evalsure.core.calls import Prompt, as_messages
from evalsure.core.item import LETTERS, Item
from evalsure.core.wording import folded_words
from evalsure.interpret.causes.edits import (
    PARAGRAPH_END,
    Edit,
    Span,
    Turns,
    exchanges,
    turns_of,
    whole,
)
from evalsure.interpret.causes.records import Place

_OPTION = re.compile(r"\(?[A-Za-z][.)]\s")
_CUE = re.compile(r"[\w ]{1,30}:")
_WORD = re.compile(r"[^\W_](?:[\w'’-]*[^\W_])?")
# Without one of these it is another question.
_ESSENTIAL = re.compile(
    r"""(?i) .*\d.* | not|no|never|none|neither|nor|cannot|except|least|without|or | \w+n['’]t
    | nicht|kein\w*|nie|ohne|niet|geen|ne|pas|non|sans|ni|sin|nunca|não|sem|inte|ikke|не|нет|без
    | zero|one|two|three|four|five|six|seven|eight|nine|ten|twelve|half|twice""",
    re.VERBOSE,
)
_LONGEST_OPTION = 8  # words
_INSTRUCTIONS = ("Reply with the answer alone.", "Think step by step, and then give the answer.")


def answers_of(item: Item) -> list[str]:
    """With the texts of choices in place of their letters."""
    letters = dict(zip(LETTERS, item.choices, strict=False))
    return [letters.get(each, each) for each in item.targets]


def holds(text: str, passages: Sequence[str]) -> bool:
    words, *wanted = (f" {' '.join(folded_words(each))} " for each in (text, *passages))
    return any(each.strip() and each in words for each in wanted)


@dataclass(frozen=True)
class Pieces:
    """Of the prompt that `item` was last asked with."""

    prompt: Prompt
    item: Item
    question: str  # the item's own part of the last message
    answered: str  # the wrong answer
    guessable: bool  # it has few possible answers

    def groups(self) -> list[list[Edit]]:
        """Those in each place, which may all go at once."""
        cuts = [*self._system(), *self._earlier(), *self._around(), *self._material()]
        places = dict.fromkeys(each.place for each in cuts)
        return [[each for each in cuts if each.place == place] for place in places]

    def words(self) -> list[Edit]:
        """Those of the sentence that asks come first."""
        given = (*self.item.choices, *self.item.targets, *self._forbidden)
        # Where the question names both, to drop the wrong answer would leave only the right one.
        rivals = [self.answered] if holds(self.question, self.item.targets) else []
        kept = {*chain(*map(folded_words, (*given, *rivals)))}
        sentences = [e for e in self._asking.split() if e != self._asks and self._is_free(e)]
        return [
            Edit("question", (sentence.within(*found.span()),))
            for sentence in (self._asks, *sentences)
            for found in _WORD.finditer(sentence.old)
            if not (_ESSENTIAL.fullmatch(found[0]) or kept.issuperset(folded_words(found[0])))
            and found[0] != sentence.old.strip(".?!")
        ]

    def the_question(self) -> list[Edit]:
        """The sentence that seems to ask may only trail the one that does."""
        alone = self._asks.old == self._own.old or not self._is_free(self._asks)
        idle = self.guessable or not self.item.targets  # it might pass with nothing asked
        return [] if alone or idle else [Edit("question", (self._asks,))]

    def tidied(self) -> list[Edit]:
        old = self._own.old
        spaced = re.sub(r"(?<=\S)[^\S\n]+", " ", re.sub("[\u200b\u2060\ufeff]", "", old))
        forms = {"spaces": spaced, "capitals": old.capitalize() if old.isupper() else old}
        spans = {name: self._own._replace(new=text) for name, text in forms.items() if text != old}
        return [Edit("format", (span,), mark=name) for name, span in spans.items()]

    def instructions(self) -> list[Edit]:
        if isinstance(self.prompt, str):
            return []
        last = whole(self._turns, len(self._turns) - 1)
        return [
            Edit("missing", (Span(last.at, last.end, "", f"\n\n{text}"),))
            for text in _INSTRUCTIONS
            if not holds(text, answers_of(self.item))
        ]

    @cached_property
    def _turns(self) -> Turns:
        return turns_of(self.prompt)

    @cached_property
    def _own(self) -> Span:
        """The last one, since a solved example may ask the same."""
        last = whole(self._turns, len(self._turns) - 1)
        start = last.old.rfind(asked := self.question.strip())
        return last.within(start, start + len(asked)) if asked and start >= 0 else last

    @cached_property
    def _asking(self) -> Span:
        """The paragraph that asks."""
        return _which_asks(self._own.split(PARAGRAPH_END) or [self._own])

    @cached_property
    def _asks(self) -> Span:
        sentences = self._asking.split() or [self._asking]
        return _which_asks([*filter(self._is_free, sentences)] or sentences)

    @cached_property
    def _forbidden(self) -> list[str]:
        checks = (each for each in self.item.checks if each.negated or each.name == "not_contains")
        values = (each.value if isinstance(each.value, list) else [each.value] for each in checks)
        return [*map(str, chain(*values))]

    @cached_property
    def _lists_options(self) -> bool:
        """In the question's own text, with or without labels."""
        lines = (folded_words(each.old) for each in self._own.split())
        targets = [*map(folded_words, self.item.targets)]
        return any(words in targets or words[1:] in targets for words in lines)

    def _is_free(self, span: Span) -> bool:
        """Whether it is neither an option nor a cue such as "Answer:"."""
        short = len(span.old.split()) <= _LONGEST_OPTION and "?" not in span.old
        listed = _OPTION.match(span.old) or (short and self._lists_options)
        return not (listed or _CUE.fullmatch(span.old))

    def _system(self) -> Iterator[Edit]:
        return (Edit("system_prompt", (each,)) for each in whole(self._turns, 0).split())

    def _earlier(self) -> Iterator[Edit]:
        if self.item.dialogue == "simulated":  # its turns are new each time
            return
        own = {each.content for each in as_messages(self.item.input)}
        for group in exchanges(self._turns)[:-1]:
            spans = [whole(self._turns, at) for at in (group[:1] if self.item.dialogue else group)]
            if self._turns[group[0]].content not in own:
                yield Edit("example", (*spans,))
                continue
            several = (sentences for each in spans if len(sentences := each.split()) > 1)
            parts = (Edit("earlier_turn", (each,)) for each in chain(*several))
            yield Edit("earlier_turn", (*spans,), parts=(*parts,))

    def _around(self) -> Iterator[Edit]:
        """What the task puts around the question. In plain text, that is all the rest."""
        last = whole(self._turns, self._own.at)
        before = last.within(0, self._own.start - last.start).split(PARAGRAPH_END)
        after = last.within(self._own.end - last.start)
        cue = _CUE.fullmatch(last.old.rpartition("\n")[2])
        for block in before:
            if cue and f"\n{cue[0]}" in block.old:
                yield Edit("example", (block,))
            else:
                sentences = filter(self._is_free, block.split())
                yield from (Edit("system_prompt", (each,)) for each in sentences)
        closing = after.split(PARAGRAPH_END)[1 if self.item.choices else 0 :]
        for sentence in chain(*(each.split() for each in closing)):
            if self._is_free(sentence) and not isinstance(self.prompt, str):
                yield Edit("format", (sentence,))

    def _material(self) -> Iterator[Edit]:
        for paragraph in self._own.split(PARAGRAPH_END):
            asks = paragraph == self._asking
            place: Place = "question" if asks else "passage"
            sentences = paragraph.split()
            parts = [Edit(place, (e,)) for e in sentences if self._is_free(e) and e != self._asks]
            if asks or len(parts) == 1 or not all(map(self._may_go, sentences)):
                yield from parts
            elif parts:
                yield Edit(place, (paragraph,), parts=(*parts,))

    def _may_go(self, line: Span) -> bool:
        """With the rest of its paragraph, as a heading such as "Context:" may."""
        return self._is_free(line) or bool(_CUE.fullmatch(line.old))


def _which_asks(spans: Sequence[Span]) -> Span:
    return next((each for each in reversed(spans) if re.search("[?？]", each.old)), spans[-1])
