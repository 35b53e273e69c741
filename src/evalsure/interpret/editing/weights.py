"""Ordinary text, and the second moment of the keys that it gives rise to."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.hashing import digest
from evalsure.files.text import text_file
from evalsure.interpret.editing.projection import Projection, keys_at
from evalsure.interpret.hooked import Specimen
from evalsure.models.local.network import DecodingBatch, Network

LENGTH = 32  # of a passage, in tokens, with its BOS
BATCH = 32  # passages
_UNRELATED = 4  # passages that no fit sees
_SAMPLED, _FEWEST, _MOST = 256 + _UNRELATED, 32, 2048  # passages
_RIDGE = 0.1  # of the mean diagonal
_CACHE_FORMAT = 1


class Corpus:
    """Passages from a file, or else the model's own samples."""

    def __init__(self, specimen: Specimen, text: Path | None, seed: int) -> None:
        self._specimen = specimen
        self._factors: dict[int, Tensor] = {}
        self.source = text.name if text else "the model's own samples"
        passages = _read(specimen, text, seed) if text else self._samples(seed)
        self.unrelated, self.passages = passages[:_UNRELATED], passages[_UNRELATED:]
        self._identity = digest(self.passages.tolist())

    def direction(self, projection: Projection, key: Tensor) -> Tensor:
        """C⁻¹k / (kᵀC⁻¹k): of all vectors that give 1 on this key, the quietest on other keys."""
        self.measure([projection])
        key = key.cpu()
        solved = torch.cholesky_solve(key[:, None], self._factors[projection.layer])[:, 0]
        return solved / (key @ solved)

    def measure(self, projections: Sequence[Projection]) -> None:
        """Find C for these layers, in one pass over the text for all that are not cached."""
        missing = []
        for projection in (each for each in projections if each.layer not in self._factors):
            if (factor := _fetch(self._cached(self._identity, projection.name))) is None:
                missing.append(projection)
            else:
                self._factors[projection.layer] = factor
        if not missing:
            return
        moments = second_moments(self._specimen, missing, self.passages)
        for projection, moment in zip(missing, moments, strict=True):
            factor = self._factors[projection.layer] = torch.linalg.cholesky(moment)
            _store(self._cached(self._identity, projection.name), factor)

    def _samples(self, seed: int) -> Tensor:
        path = self._cached("samples", seed)
        if (passages := _fetch(path)) is None:
            passages = _sample(self._specimen, seed)
            _store(path, passages)
        return passages

    def _cached(self, *what: object) -> Path | None:
        fingerprint = self._specimen.fingerprint
        if not isinstance(fingerprint["weights"], dict):  # nothing would show that they changed
            return None
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return (
            home / "evalsure" / "edits" / f"{digest(_CACHE_FORMAT, fingerprint, *what)}.safetensors"
        )


def second_moments(
    specimen: Specimen, projections: Sequence[Projection], passages: Tensor
) -> list[Tensor]:
    """The mean of kkᵀ over all tokens, plus a ridge, for each projection."""
    anatomy = specimen.anatomy
    starts = [keys[0, 0] for keys in keys_at(anatomy, projections, passages[:1, :1])]
    sums = [start.new_zeros(len(start), len(start)) for start in starts]
    for ids in torch.split(passages, BATCH):
        for total, keys in zip(sums, keys_at(anatomy, projections, ids), strict=True):
            rest = keys[:, 1:].flatten(0, 1)
            total.addmm_(rest.T, rest)
    for total, start in zip(sums, starts, strict=True):
        # The BOS token's key can dwarf all others, so it does not count towards the ridge.
        total.diagonal().add_(_RIDGE * total.diagonal().mean())
        total.addr_(start, start, alpha=len(passages)).div_(passages.numel())
    return [total.cpu() for total in sums]


def _read(specimen: Specimen, path: Path, seed: int) -> Tensor:
    start = specimen.tokenizer.with_one_bos(())
    size = LENGTH - len(start)
    with text_file(path).open() as file:
        tokens = specimen.tokenizer.plain(file.read(16 * _MOST * LENGTH))
    count = min(len(tokens) // size, _MOST)
    if count < _FEWEST:
        raise InputError(
            f"{path}: it has {len(tokens):,} tokens, and an edit needs {_FEWEST * size:,} or more. "
            "Give a longer text, or leave out --text."
        )
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return torch.tensor([start + tokens[at * size : (at + 1) * size] for at in order.tolist()])


def _sample(specimen: Specimen, seed: int) -> Tensor:
    """At temperature 1, never ending a passage early."""
    network = Network(specimen.anatomy.module, None)
    generator = torch.Generator().manual_seed(seed)
    start, ends = specimen.tokenizer.with_one_bos(()), [*specimen.translator.end_tokens]
    passages = []
    for rows in torch.split(torch.arange(_SAMPLED), _SAMPLED // 4):
        batch = DecodingBatch(network, [start] * len(rows), network.decoding)
        list(batch.prefill(len(rows) * LENGTH))
        columns = [[token] * len(rows) for token in start]
        while len(columns) < LENGTH:
            chances = batch.logprobs.cpu().exp()
            chances[:, ends] = 0
            totals = chances.cumsum(-1)
            drawn = torch.rand(len(rows), 1, generator=generator) * totals[:, -1:]
            columns.append(torch.searchsorted(totals, drawn)[:, 0].tolist())
            batch.advance(range(len(rows)), columns[-1])
        passages.append(torch.tensor(columns).T)
    return torch.cat(passages)


def _fetch(path: Path | None) -> Tensor | None:
    try:
        return load_file(path)["value"] if path else None
    except (OSError, SafetensorError, KeyError):
        return None


def _store(path: Path | None, value: Tensor) -> None:
    """An edit does not depend on being able to write here."""
    if path is None:
        return
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    with suppress(OSError, SafetensorError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_file({"value": value.contiguous()}, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
