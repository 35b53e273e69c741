"""The text that an autoencoder is trained on or inspected with."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from evalsure.core.calls import Message
from evalsure.core.errors import CallFailed, InputError
from evalsure.files.table import read_table
from evalsure.files.text import text_file
from evalsure.models.local.jobs import Tokens

if TYPE_CHECKING:
    from evalsure.interpret.hooked import Specimen
    from evalsure.interpret.sae.seen import SeenText

# A file, or the texts themselves.
Texts = str | Path | Sequence[str]

_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet"}
_COLUMNS = ("text", "input", "prompt", "question")
_CONTEXT = 128
_MOST_PROMPTS = 1000
_BLOCK = 50_000  # characters of a plain file that are tokenised together
_CHARACTERS_A_TOKEN = 20  # more than any tokenizer averages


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


def prompt_tokens(specimen: "Specimen", prompts: Iterable[str], *, chat: bool) -> list[Tokens]:
    if not chat:
        return [specimen.tokens(prompt.strip()) for prompt in prompts]
    try:
        render = specimen.translator.template.render
        texts = [render([Message(role="user", content=prompt)]) for prompt in prompts]
    except CallFailed as error:
        raise InputError(f"{specimen.name}: {error}") from None
    return [specimen.tokens(text, bos=False) for text in texts]


def passages_of(
    specimen: "Specimen",
    documents: Iterable[str],
    tokens: int,
    spare: int = 0,
    skip: "SeenText | None" = None,
) -> list[Tokens]:
    """Distinct passages that each start with one BOS, up to this many tokens after it."""
    window = specimen.translator.window
    length = max(1, min(_CONTEXT, window - spare if window else _CONTEXT) - 1)
    passages: dict[Tokens, None] = {}
    for document in documents:
        whole = specimen.tokenizer.plain(document)
        for start in range(0, len(whole), length):
            full = specimen.tokenizer.with_one_bos(whole[start : start + length])
            passage = full[: tokens + 1]
            if passage[1:] and passage not in passages and not (skip and full in skip):
                specimen.ids(passage, ())  # refuses tokens that the weights do not know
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
