"""Training a sparse autoencoder, and inspecting its features."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import Field

from evalsure.core.calls import Message
from evalsure.core.errors import CallFailed, InputError, install_hint
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options, Rate, Record, Text
from evalsure.files.table import read_table
from evalsure.files.text import text_file
from evalsure.interpret.result import Features, Training
from evalsure.interpret.sae.report import feature_blocks, training_blocks
from evalsure.models.local.jobs import Tokens
from evalsure.reports.blocks import Block
from evalsure.reports.results import Result

if TYPE_CHECKING:
    from evalsure.interpret.hooked import HookedModel
    from evalsure.interpret.sae.autoencoder import SeenText

M = TypeVar("M", Features, Training)

# A file, or the texts themselves.
Texts = str | Path | Sequence[str]

_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet"}
_COLUMNS = ("text", "input", "prompt", "question")
_CONTEXT = 128
_MOST_PROMPTS = 1000
_BLOCK = 50_000  # characters of a plain file that are tokenised together
_CHARACTERS_A_TOKEN = 20  # more than any tokenizer averages


class _Reading(Record):
    column: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**63)


class _Training(_Reading):
    layer: int = Field(ge=0)
    tokens: int = Field(default=20_000, ge=1)
    features: int | None = Field(default=None, ge=1)
    k: int = Field(default=32, ge=1)
    epochs: int = Field(default=6, ge=1, le=100)


class _Inspection(_Reading):
    answer: Text | None = Field(default=None, pattern=r"\S")
    feature: tuple[int, ...] = Field(default=(), max_length=100)
    top: int = Field(default=3, ge=1, le=100)
    tokens: int = Field(default=2000, ge=1, le=200_000)
    confidence: Rate = Field(default=0.95, ge=0.5, le=0.999)


def train_sae(
    model: Any,
    text: Texts,
    output: str | Path,
    *,
    tokenizer: Any = None,
    progress: bool = True,
    **options: Any,
) -> "SaeTraining":
    """Train a small TopK autoencoder on a block's output, and save it in the folder `output`.

    `text` is a file or a list of texts, and `options` are the flags of `evalsure sae train`.
    """
    given = Options("sae train", options, _Training, ModelOptions)
    asked, folder = given.pick(_Training), Path(output).expanduser()
    documents = read_documents(text, asked.column, asked.tokens)
    _need_torch()
    from evalsure.interpret.hooked import open_hooked
    from evalsure.interpret.sae.files import check_unused
    from evalsure.interpret.sae.training import Recipe, train

    check_unused(folder)
    hooked = open_hooked(model, given.pick(ModelOptions), tokenizer)
    width = hooked.architecture.module.config.get_text_config().hidden_size
    recipe = Recipe(
        features=asked.features or 4 * width,
        **asked.model_dump(include={"layer", "k", "epochs", "seed"}),
    )
    passages = passages_of(hooked, documents, asked.tokens)
    track = _with_bar if progress else lambda steps, _: steps
    return SaeTraining(train(hooked, passages, recipe, folder, track))


def inspect_sae(
    sae: str | Path,
    model: Any,
    *,
    text: Texts | None = None,
    flagged: Texts | None = None,
    controls: Texts | None = None,
    tokenizer: Any = None,
    **options: Any,
) -> "SaeInspection":
    """Measure an autoencoder's quality and features, on text or between two sets of prompts.

    Each is a file or a list of texts, and `options` are the flags of `evalsure sae inspect`.
    """
    given = Options("sae inspect", options, _Inspection, ModelOptions)
    asked, loading = given.pick(_Inspection), given.pick(ModelOptions)
    if (flagged is None) != (controls is None) or (flagged is None and text is None):
        raise InputError(
            "sae inspect: give --text, or both --flagged and --controls, or all three."
        )
    sides = [read_prompts(side, asked.column) for side in (flagged, controls) if side is not None]
    _need_torch()
    from evalsure.interpret.hooked import open_hooked
    from evalsure.interpret.sae.autoencoder import BLOCK
    from evalsure.interpret.sae.features import Search, contrast_features, text_features
    from evalsure.interpret.sae.files import load_sae

    autoencoder = load_sae(sae)
    seen = autoencoder.seen
    # Far enough to get past the training text, if this is it.
    reach = asked.tokens + (BLOCK * len(seen.blocks) if seen else 0)
    documents = [] if text is None else read_documents(text, asked.column, reach)
    for feature in asked.feature:
        autoencoder.direction(feature)  # refuses an unknown one before the model is loaded
    hooked = open_hooked(model, loading.model_copy(update={"chat": None}), tokenizer)
    chat = bool(loading.chat and sides)
    target = None
    if asked.answer:
        # A reply starts a line; the continuation of a plain prompt starts with a space.
        answer = asked.answer.strip()
        target = hooked.tokenizer.plain(answer) if chat else hooked.split("a", f" {answer}")[1]
    search = Search(asked.feature, asked.top, asked.confidence, asked.seed)
    cut = partial(passages_of, hooked, documents, asked.tokens, len((target or ())[1:]))
    passages = cut()
    if not sides:
        held_out = cut(skip=seen) if seen else ()
        found = text_features(
            hooked, autoencoder, passages, held_out=held_out, target=target, search=search
        )
    else:
        first, second = (prompt_tokens(hooked, side, chat=chat) for side in sides)
        found = contrast_features(
            hooked, autoencoder, first, second, target=target, text=passages, search=search
        )
    return SaeInspection(found)


class _Measured(Result, Generic[M]):
    def __init__(self, record: M) -> None:
        self._record: M = record
        self.autoencoder = record.autoencoder
        self.quality = record.quality
        self.text = record.text

    def to_dict(self) -> dict[str, Any]:
        return {**self._record.model_dump(mode="json"), "warnings": self._warnings()}

    def _warnings(self) -> list[dict[str, Any]]:
        about = {"system": self._record.model, "task": None}
        return [{**notice.model_dump(), **about} for notice in self._record.warnings]


class SaeTraining(_Measured[Training]):
    """A new autoencoder's quality on held-out text. Made by `train_sae`."""

    _title = "Sparse autoencoder"

    def __init__(self, record: Training) -> None:
        super().__init__(record)
        self.dead_features = record.dead_features

    def _blocks(self) -> Iterator[Block]:
        return training_blocks(self._record)

    def _rows(self) -> list[dict[str, Any]]:
        return [_flat(self._record.model_dump())]


class SaeInspection(_Measured[Features]):
    """An autoencoder's quality, and what its features do. Made by `inspect_sae`."""

    _title = "Features"

    def __init__(self, record: Features) -> None:
        super().__init__(record)
        self.separation = record.separation
        self.features = record.features

    def _blocks(self) -> Iterator[Block]:
        return feature_blocks(self._record)

    def _rows(self) -> list[dict[str, Any]]:
        shared = _flat(self._record.model_dump(include={"model", "target", "quality"}))
        return [_flat(each.model_dump()) | shared for each in self.features] or [shared]


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            row |= _flat(value, f"{prefix}{key}_")
        elif value is not None and not isinstance(value, tuple):
            row[prefix + key] = value
    return row


def _with_bar(steps: Sequence[Any], label: str) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        console.print(f"{label}: {len(steps):,} steps")
    return track(steps, label, console=console, transient=True, disable=not console.is_terminal)


def _need_torch() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(f"Sparse autoencoders need torch. {install_hint('local')}")


def read_prompts(source: Texts, column: str | None) -> list[str]:
    """In a plain file, each line is one."""
    prompts = [*islice(_texts(source, column, by_line=True), _MOST_PROMPTS + 1)]
    if not 0 < len(prompts) <= _MOST_PROMPTS:
        cause = f"over {_MOST_PROMPTS:,} prompts, the limit" if prompts else "no prompts"
        raise InputError(f"{_place(source)}: {cause}. Give 1 to {_MOST_PROMPTS:,}.")
    return prompts


def read_documents(source: Texts, column: str | None, tokens: int) -> list[str]:
    """Enough of a source for this many tokens, read before the model is loaded."""
    documents: dict[str, None] = {}
    room = tokens * _CHARACTERS_A_TOKEN
    for text in _texts(source, column, by_line=False):
        if text not in documents:
            documents[text[:room]] = None
            if (room := room - len(text)) <= 0:
                break
    if not documents:
        raise InputError(f"{_place(source)}: there is no text. Give some.")
    return [*documents]


def prompt_tokens(hooked: "HookedModel", prompts: Iterable[str], *, chat: bool) -> list[Tokens]:
    if not chat:
        return [hooked.tokens(prompt.strip()) for prompt in prompts]
    try:
        render = hooked.translator.template.render
        texts = [render([Message(role="user", content=prompt)]) for prompt in prompts]
    except CallFailed as error:
        raise InputError(f"{hooked.name}: {error}") from None
    return [hooked.tokens(text, bos=False) for text in texts]


def passages_of(
    hooked: "HookedModel",
    documents: Iterable[str],
    tokens: int,
    spare: int = 0,
    skip: "SeenText | None" = None,
) -> list[Tokens]:
    """Distinct passages that each start with one BOS, up to this many tokens after it."""
    window = hooked.translator.window
    length = max(1, min(_CONTEXT, window - spare if window else _CONTEXT) - 1)
    passages: dict[Tokens, None] = {}
    for document in documents:
        whole = hooked.tokenizer.plain(document)
        for start in range(0, len(whole), length):
            full = hooked.tokenizer.with_one_bos(whole[start : start + length])
            passage = full[: tokens + 1]
            if passage[1:] and passage not in passages and not (skip and full in skip):
                hooked.ids(passage, ())  # refuses tokens that the weights do not know
                passages[passage] = None
                if (tokens := tokens - len(passage) + 1) <= 0:
                    return [*passages]
    return [*passages]


def _texts(source: Texts, column: str | None, *, by_line: bool) -> Iterator[str]:
    texts: Iterable[object]
    if not isinstance(source, str | Path):
        texts = source
    elif _TABLES.isdisjoint(suffix.lower() for suffix in Path(source).suffixes):
        texts = _plain(Path(source), by_line=by_line)
    else:
        texts = _cells(Path(source), column)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"{text!r:.60} is not text. Give a file, or a list of texts.")
        if text.strip():
            yield text.encode("utf-8", "replace").decode()  # tokenizers refuse lone surrogates


def _plain(path: Path, *, by_line: bool) -> Iterator[str]:
    file = text_file(path)
    file.check_lines()
    with file.open() as text:
        yield from text if by_line else iter(lambda: "".join(text.readlines(_BLOCK)), "")


def _cells(path: Path, column: str | None) -> Iterator[str]:
    table = read_table(path, expect=[column] if column else _COLUMNS)
    name = table.column(column) if column else table.find(*_COLUMNS)
    if name is None:
        raise InputError(
            f"{path.name}: no column is named {', '.join(_COLUMNS)}. Name one with --column."
        )
    for row in table:
        if not isinstance(value := row.values[name], str | None):
            raise InputError(f'{row.place}: "{name}" is not text. Name another with --column.')
        yield value or ""


def _place(source: Texts) -> str:
    return str(source) if isinstance(source, str | Path) else "The list"
