"""Training a sparse autoencoder, and inspecting its features."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import Field

from evalsure.core.errors import InputError, install_hint
from evalsure.core.model import ModelOptions
from evalsure.core.options import Options
from evalsure.core.rates import Rate
from evalsure.core.record import Record, Text
from evalsure.interpret.features import Features, Training
from evalsure.interpret.sae.features_text import (
    Texts,
    passages_of,
    prompt_tokens,
    read_documents,
    read_prompts,
)
from evalsure.interpret.sae.report import feature_blocks, training_blocks
from evalsure.reports.blocks import Block
from evalsure.reports.results import Result

M = TypeVar("M", Features, Training)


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
    from evalsure.interpret.hooked import open_specimen
    from evalsure.interpret.sae.files import check_unused
    from evalsure.interpret.sae.training import Recipe, train

    check_unused(folder)
    specimen = open_specimen(model, given.pick(ModelOptions), tokenizer)
    width = specimen.anatomy.module.config.get_text_config().hidden_size
    recipe = Recipe(
        features=asked.features or 4 * width,
        **asked.model_dump(include={"layer", "k", "epochs", "seed"}),
    )
    passages = passages_of(specimen, documents, asked.tokens)
    track = _with_bar if progress else lambda steps, _: steps
    return SaeTraining(train(specimen, passages, recipe, folder, track))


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
    from evalsure.interpret.hooked import open_specimen
    from evalsure.interpret.sae import Search, contrast_features, load_sae, text_features
    from evalsure.interpret.sae.seen import BLOCK

    autoencoder = load_sae(sae)
    seen = autoencoder.seen
    # Far enough to get past the training text, if this is it.
    reach = asked.tokens + (BLOCK * len(seen.blocks) if seen else 0)
    documents = [] if text is None else read_documents(text, asked.column, reach)
    for feature in asked.feature:
        autoencoder.direction(feature)  # refuses an unknown one before the model is loaded
    specimen = open_specimen(model, loading.model_copy(update={"chat": None}), tokenizer)
    chat = bool(loading.chat and sides)
    target = None
    if asked.answer:
        # A reply starts a line; the continuation of a plain prompt starts with a space.
        answer = asked.answer.strip()
        target = specimen.tokenizer.plain(answer) if chat else specimen.split("a", f" {answer}")[1]
    search = Search(asked.feature, asked.top, asked.confidence, asked.seed)
    cut = partial(passages_of, specimen, documents, asked.tokens, len((target or ())[1:]))
    passages = cut()
    if not sides:
        held_out = cut(skip=seen) if seen else ()
        found = text_features(
            specimen, autoencoder, passages, held_out=held_out, target=target, search=search
        )
    else:
        first, second = (prompt_tokens(specimen, side, chat=chat) for side in sides)
        found = contrast_features(
            specimen, autoencoder, first, second, target=target, text=passages, search=search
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
