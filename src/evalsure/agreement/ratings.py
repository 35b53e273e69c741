"""From a source's columns and the user's flags to ratings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from evalsure.agreement.analysis import NONE, Mask, Origin, Ratings
from evalsure.agreement.sources import AgreeOptions, RatedTable, units_of
from evalsure.core.errors import InputError, suggestion
from evalsure.core.evaluation import Notice
from evalsure.core.task import Measure
from evalsure.core.wording import counted
from evalsure.files.cells import to_boolean, to_label, to_text
from evalsure.stats.agreement import MOST_LABELS
from evalsure.stats.arguments import Ints

UNREADABLE = "(unreadable)"
_PAIRED_TEXTS = (("output_1", "output_2"), ("response_1", "response_2"))
_TEXTS = ("output", "response", "completion")
_FOR_A_JUDGE = ("swapped", "positive", "threshold", "keep_unreadable", "text", "author")

_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d{1,25})?([eE][-+]?\d{1,3})?", re.ASCII)
_GRADES = {
    **dict.fromkeys(("pass", "passed", "correct"), True),
    **dict.fromkeys(("fail", "failed", "incorrect"), False),
}
_ANSWERS = ("yes", "no", "true", "false")
_PAIR = ("1", "2", "tie")


def settled(source: RatedTable, options: AgreeOptions) -> AgreeOptions:
    """With the columns that the source itself gives, under the names that it has for them."""
    verdict, swapped = options.verdict, options.swapped
    if source.setup and not verdict:
        state = {name for row in source.rows for name in row.values["state"]}
        if "verdict" in state:
            verdict, swapped = "verdict", swapped or ("swapped" if "swapped" in state else None)
        elif options.labels or len(options.rater) == 1:
            verdict = source.setup.measures[0].name
    verdict, swapped = (name and source.name(name) for name in (verdict, swapped))
    raters = [*map(source.name, options.rater)]
    raters = raters or [name for name in source.labels if name not in (verdict, swapped)]
    place = source.table.path.name
    for name, times in Counter(filter(None, [*raters, verdict, swapped])).items():
        if times > 1:
            raise InputError(f'{place}: "{name}" is named twice. Give each column one part.')
    changed = options.model_dump(exclude_defaults=True)
    if not verdict and (flag := next((name for name in _FOR_A_JUDGE if name in changed), None)):
        raise InputError(f"--{flag.replace('_', '-')} is about a judge. Name its --verdict COL.")
    if len(raters) + bool(verdict) + bool(swapped) < 2:
        found = suggestion("", [*source.labels] or source.table.columns)
        raise InputError(
            f"{place}: agreement takes two. Give --rater COL twice, or with --verdict COL. {found}"
        )
    own = options.own or (source.judge and source.judge.model)
    columns = {"rater": (*raters,), "verdict": verdict, "swapped": swapped}
    return options.model_copy(update={**columns, "own": own})


def measure_of(source: RatedTable, column: str | None) -> Measure | None:
    measures = source.setup.measures if source.setup else ()
    return next((each for each in measures if column in (each.name, f"scores.{each.name}")), None)


def ratings_of(source: RatedTable, options: AgreeOptions) -> tuple[Ratings, list[Notice]]:
    rated = {name: source.cells(name) for name in options.rater}
    named = filter(None, (options.verdict, options.swapped))
    judged = {name: _verdict_cells(source, name, options.threshold) for name in named}
    measure = measure_of(source, options.verdict)
    vocabulary = Vocabulary(
        (cell for cells in rated.values() for cell in cells),
        (cell for cells in judged.values() for cell in cells),
        options.map,
        one_is_good=measure.higher_is_better if measure and not measure.neutral else None,
    )
    raters = {name: vocabulary.codes(cells) for name, cells in rated.items()}
    for name in (name for name, codes in raters.items() if (codes == NONE).all()):
        raise InputError(f'{source.table.path.name}: "{name}" holds no labels. Fill it in.')
    verdicts = {name: vocabulary.codes(cells) for name, cells in judged.items()}
    texts = options.text or _usual_texts(source)
    failure = () if vocabulary.failure is None else (vocabulary.failure,)
    ratings = Ratings(
        task=source.setup.task if source.setup else source.table.path.name,
        ids=tuple(_shown_id(*key) for key in source.keys),
        unit=units_of(source, options.cluster, texts),
        labels=vocabulary.labels,
        raters=raters,
        origin=_origin(source, options),
        judge=options.verdict or "",
        verdict=verdicts.get(options.verdict or ""),
        swapped=verdicts.get(options.swapped or ""),
        positive=tuple(map(vocabulary.named, options.positive)) or (failure if judged else ()),
        failure=vocabulary.failure,
        pair=vocabulary.pair if options.swapped or 2 in (len(texts), len(options.author)) else None,
    )
    if judged:
        ratings = replace(ratings, traits=dict(_traits(source, options, ratings, texts)))
    notices = [
        _unreadable(name, [judged[name][row] for row in rows], ratings, options)
        for name, codes in verdicts.items()
        if (rows := np.flatnonzero(_unread(source, codes)).tolist())
    ]
    if notices and options.keep_unreadable:
        ratings = _unreadable_kept(source, ratings)
    return ratings, notices


def _verdict_cells(source: RatedTable, name: str, threshold: float | None) -> Sequence[object]:
    cells = source.cells(name)
    return cells if threshold is None else [at_least(threshold, cell) for cell in cells]


def _shown_id(item: str, variant: str | None, repeat: int | None) -> str:
    return item + (f" ({variant})" if variant else "") + (f", repeat {repeat}" if repeat else "")


def _usual_texts(source: RatedTable) -> Sequence[str]:
    choices = (*_PAIRED_TEXTS, *((name,) for name in _TEXTS))
    return next((names for names in choices if all(map(source.table.find, names))), ())


def _origin(source: RatedTable, options: AgreeOptions) -> Origin:
    """What a labels file records is never overruled."""
    other: set[Origin] = {options.labelled_by or "unknown"}
    kinds = {kind for name in options.rater for kind in source.kinds.get(name, other)}
    return "model" if "model" in kinds else "person" if kinds == {"person"} else "unknown"


def _traits(
    source: RatedTable, options: AgreeOptions, ratings: Ratings, texts: Sequence[str]
) -> Iterator[tuple[str, Ints]]:
    outputs = 2 if ratings.pair else 1 if ratings.failure is not None else 0
    if (options.swapped and outputs < 2) or {len(options.text), len(options.author)} - {0, outputs}:
        raise InputError(
            "Bias is measured on pairs labelled 1, 2 or tie (give --text and --author twice), or "
            "on single outputs labelled pass or fail (once, and no --swapped). The labels are "
            f"{', '.join(ratings.labels):.200}. Rename them with --map OLD=NEW."
        )
    if texts and len(texts) == outputs:
        sizes = [np.array([len(to_text(c).strip()) for c in source.cells(name)]) for name in texts]
        other = sizes[1] if ratings.pair else np.median(sizes[0])
        if (longer := np.sign(sizes[0] - other).astype(np.int64)).any():
            yield "verbosity_bias", longer
    if options.author:
        own = [_is_own(source, name, options) for name in options.author]
        if not any(each.any() for each in own):
            known = dict.fromkeys(to_label(c) for n in options.author for c in source.cells(n))
            hint = suggestion(options.own or "", known)
            raise InputError(f"Give --own NAME, the judge as --author spells it. {hint}")
        yield "self_preference", own[0] - own[1] if ratings.pair else 2 * own[0] - 1


def _is_own(source: RatedTable, column: str, options: AgreeOptions) -> Ints:
    own = to_label(options.own).casefold() or None
    return np.array([to_label(cell).casefold() == own for cell in source.cells(column)], np.int64)


def _unread(source: RatedTable, codes: Ints) -> Mask:
    """A call that failed gave no verdict to read, and is never held against the judge."""
    unread: Mask = codes == NONE
    unread[[*source.unfinished]] = False
    return unread


def _unreadable(
    name: str, cells: Sequence[object], ratings: Ratings, options: AgreeOptions
) -> Notice:
    found, kept = Counter(map(to_label, cells)), options.keep_unreadable
    listed = ", ".join(
        f'"{text:.30}" ({number:,})' if text else f"empty ({number:,})"
        for text, number in found.most_common(5)
    )
    fate = "kept as a label that agrees with no rater" if kept else "left unscored"
    known = ", ".join(ratings.labels)
    advice = f" The labels are {known:.200}; match them with --map OLD=NEW." if any(found) else ""
    message = f"{name} has {counted(found.total(), 'unreadable verdict')}, {fate}: {listed}."
    return Notice(code="unreadable_verdicts", message=message + advice)


def _unreadable_kept(source: RatedTable, ratings: Ratings) -> Ratings:
    verdict, swapped = (
        None if codes is None else np.where(_unread(source, codes), len(ratings.labels), codes)
        for codes in (ratings.verdict, ratings.swapped)
    )
    return replace(
        ratings,
        labels=(*ratings.labels, UNREADABLE),
        verdict=verdict,
        swapped=swapped,
        unreadable=len(ratings.labels),
    )


class Vocabulary:
    """The labels that the raters use, and those of a judge that belong with them.

    A judge's "fail" has to count even if no rater gave it, or its mistakes would vanish.
    """

    def __init__(
        self,
        rated: Iterable[object],
        verdicts: Iterable[object],
        renamed: Mapping[str, str],
        *,
        one_is_good: bool | None,
    ) -> None:
        """`one_is_good` is the direction of a scorer whose 0 and 1 are the verdicts."""
        self._renamed = {_plain(old): new for old, new in renamed.items()}
        self._one_is_good = one_is_good
        self._binary = False
        given = [text for each in _distinct(rated) if (text := self._spelled(each))]
        judged = [text for each in _distinct(verdicts) if (text := self._spelled(each))]
        self._binary = bool(given) and all(self._bit(text) is not None for text in given)
        self._graded = any(_plain(text) in _GRADES for text in (*given, *judged))
        used = {*map(self._key, given)}
        if self._binary and (score := next(filter(_is_fraction, judged), None)):
            raise InputError(
                f"The labels say yes or no, but a verdict is {score}. Give --threshold X, from "
                "which a score counts as 1."
            )
        names = {self._key(text): text for text in reversed(given)}
        for text in judged:
            if self._belongs(self._key(text), used):
                names.setdefault(self._key(text), text)
        if len(names) >= MOST_LABELS:
            raise InputError(
                f"There are {len(names):,} different labels, such as {given[0]!r:.40}; the limit "
                f"is {MOST_LABELS - 1}. Name columns of categories, or merge labels with --map."
            )
        self._codes = {key: code for code, key in enumerate(sorted(names))}
        self.labels = tuple(names[key] for key in self._codes)

    def codes(self, cells: Sequence[object]) -> Ints:
        texts = [*map(to_label, cells)]
        known = {text: self._codes.get(self._key(self._spelled(text)), NONE) for text in {*texts}}
        return np.array([known[text] for text in texts], np.int64)

    def named(self, label: str) -> int:
        for text in (label, self._spelled(label)):
            if self._key(text) in self._codes:
                return self._codes[self._key(text)]
        raise InputError(f'Nobody gave the label "{label}". {suggestion(label, self.labels)}')

    @property
    def failure(self) -> int | None:
        """Bare ones and zeros do not say which is the failure."""
        if not self._binary or (self._one_is_good is None and not self._graded):
            return None
        return self._codes.get("1" if self._one_is_good is False else "0")

    @property
    def pair(self) -> tuple[int, int] | None:
        """The labels for the first and the second output; one that nobody gave matches no row."""
        if self._codes.keys().isdisjoint(_PAIR[:2]) or self._codes.keys() - {"0", *_PAIR}:
            return None
        if self._graded or ("0" in self._codes and "2" not in self._codes):
            return None  # 0 and 1 may number the outputs from zero
        return self._codes.get("1", len(self.labels) + 1), self._codes.get(
            "2", len(self.labels) + 1
        )

    def _spelled(self, cell: object) -> str:
        return self._renamed.get(_plain(text := to_label(cell)), text)

    def _key(self, text: str) -> str:
        bit = self._bit(text) if self._binary else None
        return _plain(text) if bit is None else str(int(bit))

    def _bit(self, text: str) -> bool | None:
        if (plain := _plain(text)) in _GRADES:
            return _GRADES[plain] == (self._one_is_good is not False)
        return plain == "1" if plain in ("0", "1") else to_boolean(plain)

    def _belongs(self, key: str, used: set[str]) -> bool:
        if key in _PAIR and used <= set(_PAIR) and not self._graded:
            return True
        if key in _GRADES and not used.isdisjoint(_GRADES):
            return True
        if to_boolean(key) is not None and not used.isdisjoint(_ANSWERS):
            return True
        numbers = all(_NUMBER.fullmatch(each) for each in (key, *used))
        return numbers or key in map(self._key, self._renamed.values())


def _distinct(cells: Iterable[object]) -> Iterable[str]:
    return dict.fromkeys(map(to_label, cells))


def at_least(threshold: float, cell: object) -> object:
    """Whatever is not a number stays as it is."""
    text = to_label(cell)
    return int(float(text) >= threshold) if _NUMBER.fullmatch(text) else cell


def _is_fraction(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and not float(text).is_integer()


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    return f"{Decimal(text).normalize() + 0:f}" if _NUMBER.fullmatch(text) else text.casefold()
