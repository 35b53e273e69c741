"""Neighbours of a fact, drawn from the unedited model and split before any attempt."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import compress

import torch

from evalsure.core.wording import folded_words
from evalsure.interpret.editing.records import Drawn, Part, Rewrite
from evalsure.interpret.editing.weights import next_tokens, sampled, sharing, tokenised
from evalsure.interpret.hooked import HookedModel
from evalsure.models.local.network import DecodingBatch, Network

_SUBJECTS = 100  # wanted
_ROWS, _ROUNDS, _LONGEST = 128, 4, 8  # samples in a round, rounds at most, tokens in a name
_HELD_OUT, _STEERING = 0.4, 0.2  # of the subjects; the update is fitted to spare the rest
_TEMPERATURE = 0.8
_MORE_WORDS = 2  # than the subject has
_ALIAS_SAMPLES = 8
_END = r"[\n,;:(\"]|\.\s| [-–—] "
_FILLER = {"the", "a", "an", "of", "and", "it", "he", "she", "they", "this", "that", "there"}

# Model-written, and loose enough for people, places, works and products alike.
RELATIONS = (
    "{} is a",
    "{} is best known for its",
    "{} was founded in the year",
    "{} was named after",
    "{} is owned by",
    "{} was created by",
    "{} is located in",
    "{} was born in",
    "{} died at the age of",
    "{} works as a",
    "{} is made of",
    "{} is a member of the",
    "{} is often compared to",
    "{} has been accused of",
    "{} won the",
    "{} is used to",
    "{} first appeared in",
    "{} is married to",
    "{} costs about",
    "{} is larger than",
    "{} plays the",
    "{} belongs to the genre of",
    "{} was replaced by",
    "{} depends on",
    "The capital of {} is",
    "The language of {} is",
    "The religion of {} is",
    "The currency of {} is the",
    "The leader of {} is",
    "The colour of {} is",
    "The main rival of {} is",
    "The symbol of {} is a",
    "The size of {} is about",
    "The purpose of {} is to",
    "The history of {} begins with",
    "The worst thing about {} is its",
    "The favourite food of {} is",
    "The father of {} was",
    "People describe {} as",
    "Critics say that {} is too",
)
_FITTED_RELATIONS, _STEERING_RELATIONS = 4, 10  # the rest are held out
_DISTINCTIVE = 5  # times a token's mean probability over the relations
_SAME_KIND = 0.2  # of the probability that the prompt gives its distinctive tokens
_CALLED_FOR = 3  # times an answer's mean probability over the relations


def draw(hooked: HookedModel, network: Network, rewrite: Rewrite, seed: int) -> Drawn:
    subjects, aliases = other_subjects(Sampler(hooked, network, rewrite.subject, seed), rewrite)
    relations, paraphrases = other_relations(hooked, rewrite)
    # What the user typed helps to choose the attempt, so it cannot be held out.
    typed = [folded_words(each.prompt) for each in rewrite.neighbours]
    subjects = [s for s in subjects if not any(_holds(words, _words(s)) for words in typed)]
    typed += map(folded_words, (rewrite.prompt, *rewrite.paraphrases))
    relations = [r for r in relations if folded_words(r.format(rewrite.subject)) not in typed]
    paraphrases = [r for r in paraphrases if folded_words(r.format(rewrite.subject)) not in typed]
    rng = random.Random(seed)
    rng.shuffle(subjects)
    rng.shuffle(relations)
    held, steered = (round(share * len(subjects)) for share in (_HELD_OUT, _HELD_OUT + _STEERING))
    fitted, used = _FITTED_RELATIONS, _FITTED_RELATIONS + _STEERING_RELATIONS
    return Drawn(
        fitted=_part(subjects[steered:], relations[:fitted]),
        steering=_part(subjects[held:steered], relations[fitted:used]),
        held_out=_part(subjects[:held], relations[used:]),
        left_out=_part(aliases, paraphrases),
    )


def _part(subjects: Sequence[str], relations: Sequence[str]) -> Part:
    return Part(subjects=tuple(subjects), relations=tuple(relations))


def other_subjects(sampler: "Sampler", rewrite: Rewrite) -> tuple[list[str], list[str]]:
    """Distinct names that the model puts beside the subject; and those that are its aliases."""
    subject = rewrite.subject.strip()
    known = sampler.names(f"{subject}, also known as", _END, _ALIAS_SAMPLES)
    stated = [name for name in known if known.count(name) > 1]  # once may be chance
    found: dict[tuple[str, ...], str] = {}
    aliases: dict[str, None] = {}
    for name in proposals(sampler, rewrite):
        if any(is_alias(name, each) for each in (subject, *stated)):
            aliases[name] = None
        else:
            found.setdefault(tuple(_words(name)), name)
        if len(found) == _SUBJECTS:
            break
    return [*found.values()], [name for name in aliases if name != subject]


def proposals(sampler: "Sampler", rewrite: Rewrite) -> Iterator[str]:
    """The next entry of a list that the subject heads; if more are needed, of a list of prompts.

    The prompt comes before the list, or "Chad" would head a list of boys' names.
    """
    subject, (before, after) = rewrite.subject.strip(), rewrite.around_subject
    for _ in range(_ROUNDS):
        yield from sampler.names(f"{rewrite.prompt}...\n\n1. {subject}\n2.", _END, _ROWS)
    follows = re.match(r"\s*(\w+|\S)", after)
    end = rf"{re.escape(follows[0])}(?!\w)" if follows else _END
    yield from sampler.names(f"1. {rewrite.prompt}...\n2. {before}".rstrip(), end, _ROWS)


def is_alias(name: str, subject: str) -> bool:
    """One holds the other's words, or is its initials."""
    return _abridges(name, subject) or _abridges(subject, name)


def _abridges(short: str, long: str) -> bool:
    initials = "".join(word[0] for word in _words(long))
    spellings = ("".join(_words(short)), "".join(folded_words(short)))
    return _holds(_words(long), _words(short)) or (len(initials) > 1 and initials in spellings)


def _words(name: str) -> list[str]:
    return [word for word in folded_words(name) if word not in _FILLER]


def _holds(words: Sequence[str], part: Sequence[str]) -> bool:
    return bool(part) and {*part} <= {*words}


class Sampler:
    """Samples names that are written as the subject is. Each comes from a sample of its own."""

    def __init__(self, hooked: HookedModel, network: Network, subject: str, seed: int) -> None:
        self._hooked, self._like = hooked, subject.split()
        self._network = network
        self._generator = torch.Generator().manual_seed(seed)

    def names(self, opening: str, end: str, count: int) -> list[str]:
        """Of `count` continuations of `opening`, those that give a name before the `end`."""
        hooked, found = self._hooked, []
        prompts = [hooked.tokens(opening)] * count
        if (window := hooked.translator.window) and len(prompts[0]) + _LONGEST > window:
            return []
        batch = DecodingBatch(self._network, prompts, self._network.decoding)
        with sharing(hooked.architecture, prompts):
            list(batch.prefill(count * len(prompts[0])))
        rows: list[list[int]] = [[] for _ in prompts]
        while True:
            never = [*hooked.translator.end_tokens]
            tokens = sampled(batch.logprobs / _TEMPERATURE, never, self._generator)
            going = []
            for at, (row, token) in enumerate(zip(rows, tokens, strict=True)):
                row.append(token)
                text = hooked.tokenizer.decode(row, continuing=True).lstrip(" ")
                if ended := re.search(end, text):
                    found.append(text[: ended.start()].strip())
                elif len(row) <= _LONGEST and self._may_open(text):
                    going.append(at)
            if not going:
                return [*filter(self._is_name, found)]
            rows = [rows[at] for at in going]
            batch.advance(going, [row[-1] for row in rows])

    def _may_open(self, text: str) -> bool:
        is_short = len(text.split()) <= len(self._like) + _MORE_WORDS
        return is_short and not re.search(_END, text) and _is_cased(text, self._like[0])

    def _is_name(self, text: str) -> bool:
        is_text = bool(_words(text)) and text.isprintable() and "\ufffd" not in text
        return is_text and self._may_open(text) and _is_cased(text.split()[-1], self._like[-1])


def _is_cased(word: str, like: str) -> bool:
    return not (like[0].isupper() and word[:1].islower())


def other_relations(hooked: HookedModel, rewrite: Rewrite) -> tuple[list[str], list[str]]:
    """Relations that ask something else; and those that ask for the same kind of answer.

    One does if it stands out for the edit's answers, or for the tokens that mark out the prompt.
    """
    stated = filter(None, (rewrite.answer, rewrite.old_answer))
    firsts = [tokenised(hooked, rewrite.prompt, answer)[1][0] for answer in stated]
    prompts = [rewrite.prompt, *(each.format(rewrite.subject.strip()) for each in RELATIONS)]
    found = next_tokens(hooked.architecture, [hooked.tokens(each.rstrip()) for each in prompts])
    own, chances, usual = found[0], found[1:], found[1:].mean(0)
    kind = own > _DISTINCTIVE * usual
    same = chances[:, kind].sum(1) > _SAME_KIND * own[kind].sum()
    same |= (chances[:, firsts] > _CALLED_FOR * usual[firsts]).any(1)
    return [*compress(RELATIONS, ~same)], [*compress(RELATIONS, same)]
