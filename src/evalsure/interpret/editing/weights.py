"""The matrix that an edit changes, the keys that it sees, and how the edited model scores."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evalsure.core.errors import InputError
from evalsure.core.record import digest
from evalsure.files.cache import cache_folder
from evalsure.files.text import text_file
from evalsure.interpret.editing.records import EditCheck
from evalsure.interpret.hooked import Architecture, HookedModel, replacing
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.network import DecodingBatch, Network
from evalsure.models.local.patches import Update, is_plain

LENGTH = 32  # of a passage, in tokens, with its BOS
BATCH = 32  # passages
_UNRELATED = 4  # passages that no fit sees
_SAMPLED, _FEWEST, _MOST = 256 + _UNRELATED, 32, 2048  # passages
_RIDGE = 0.1  # of the mean diagonal
_SPARED = 0.003  # the weight of a neighbour's key, where the whole corpus has 1
_ALIKE = 1e-3
_CACHE_FORMAT = 1

MAX_DRIFT = 0.02  # nats of KL for each token of unrelated text
_ROWS = 32


@dataclass(frozen=True)
class Projection:
    layer: int
    name: str  # of its weight
    part: nn.Module

    def update(self, value: Tensor, key: Tensor) -> Update:
        """The change that adds `value` times (`key` · input) to the output."""
        left, right = (key, value) if isinstance(self.part, Conv1D) else (value, key)
        return Update(self.name, *(each.detach().float().cpu().numpy() for each in (left, right)))


class Corpus:
    """Passages from a file, or else the model's own samples."""

    def __init__(self, hooked: HookedModel, text: Path | None, seed: int) -> None:
        self._hooked, self.seed = hooked, seed
        self._factors: dict[int, Tensor] = {}
        self.source = text.name if text else "the model's own samples"
        passages = _read(hooked, text, seed) if text else self._samples(seed)
        self.unrelated, self.passages = passages[:_UNRELATED], passages[_UNRELATED:]
        self._identity = digest(self.passages.tolist())

    @cached_property
    def network(self) -> Network:
        """For sampling from the unedited model."""
        return Network(self._hooked.architecture.module, None)

    def direction(
        self, projection: Projection, keys: Tensor, spared: Tensor | None = None
    ) -> Tensor:
        """Of all vectors that give 1 on `keys`, the quietest on others: C⁻¹k / (kᵀC⁻¹k) for one.

        With `spared` keys S [count, width], C + _SPARED SᵀS stands for C, by Woodbury's identity.
        """
        factor = self._factor(projection)

        def whitened(rows: Tensor) -> Tensor:
            columns = rows.reshape(-1, len(factor)).cpu().T
            found: Tensor = torch.linalg.solve_triangular(factor, columns, upper=False)
            return found.double()

        own = apart = whitened(keys)
        if spared is not None:
            others = whitened(spared)
            inner = others.T @ others + torch.eye(len(spared)) / _SPARED
            apart = own - others @ torch.linalg.solve(inner, others.T @ own)
        # Keys that hardly differ count as one.
        mixed = apart @ torch.linalg.pinv(own.T @ apart, rtol=_ALIKE).sum(1, keepdim=True)
        solved: Tensor = torch.linalg.solve_triangular(factor.T, mixed.float(), upper=True)
        return solved[:, 0]

    def _factor(self, projection: Projection) -> Tensor:
        """Of C, for this layer."""
        if projection.layer not in self._factors:
            path = self._cached(self._identity, projection.name)
            if (factor := _fetch(path)) is None:
                moment = second_moment(self._hooked, projection, self.passages)
                _store(path, factor := torch.linalg.cholesky(moment).contiguous())
            self._factors[projection.layer] = factor
        return self._factors[projection.layer]

    def _samples(self, seed: int) -> Tensor:
        path = self._cached("samples", seed)
        if (passages := _fetch(path)) is None:
            passages = _sample(self._hooked, self.network, seed)
            _store(path, passages)
        return passages

    def _cached(self, *what: object) -> Path | None:
        fingerprint = self._hooked.fingerprint
        if not isinstance(fingerprint["weights"], dict):  # nothing would show that they changed
            return None
        return cache_folder() / "edits" / f"{digest(_CACHE_FORMAT, fingerprint, *what)}.safetensors"


def second_moment(hooked: HookedModel, projection: Projection, passages: Tensor) -> Tensor:
    """The mean of kkᵀ over all tokens, plus a ridge."""
    architecture = hooked.architecture
    start = keys_at(architecture, projection, passages[:1, :1])[0, 0]
    total = start.new_zeros(len(start), len(start))
    for ids in torch.split(passages, BATCH):
        rest = keys_at(architecture, projection, ids)[:, 1:].flatten(0, 1)
        total.addmm_(rest.T, rest)
    # The BOS token's key can dwarf all others, so it does not count towards the ridge.
    total.diagonal().add_(_RIDGE * total.diagonal().mean())
    return total.addr_(start, start, alpha=len(passages)).div_(passages.numel()).cpu()


def _read(hooked: HookedModel, path: Path, seed: int) -> Tensor:
    start = hooked.tokenizer.with_one_bos(())
    size = LENGTH - len(start)
    with text_file(path).open() as file:
        tokens = hooked.tokenizer.plain(file.read(16 * _MOST * LENGTH))
    count = min(len(tokens) // size, _MOST)
    if count < _FEWEST:
        raise InputError(
            f"{path}: it has {len(tokens):,} tokens, and an edit needs {_FEWEST * size:,} or more. "
            "Give a longer text, or leave out --text."
        )
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return torch.tensor([start + tokens[at * size : (at + 1) * size] for at in order.tolist()])


def _sample(hooked: HookedModel, network: Network, seed: int) -> Tensor:
    """At temperature 1, never ending a passage early."""
    generator = torch.Generator().manual_seed(seed)
    start, ends = hooked.tokenizer.with_one_bos(()), [*hooked.translator.end_tokens]
    passages = []
    for rows in torch.split(torch.arange(_SAMPLED), _SAMPLED // 4):
        batch = DecodingBatch(network, [start] * len(rows), network.decoding)
        list(batch.prefill(len(rows) * LENGTH))
        columns = [[token] * len(rows) for token in start]
        while len(columns) < LENGTH:
            columns.append(sampled(batch.logprobs, ends, generator))
            batch.advance(range(len(rows)), columns[-1])
        passages.append(torch.tensor(columns).T)
    return torch.cat(passages)


def sampled(logprobs: Tensor, never: Sequence[int], generator: torch.Generator) -> list[int]:
    """A token for each row."""
    chances = logprobs.cpu().exp()
    chances[:, never] = 0
    totals = chances.cumsum(-1)
    drawn = torch.rand(len(chances), 1, generator=generator) * totals[:, -1:]
    return torch.searchsorted(totals, drawn)[:, 0].tolist()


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


@torch.no_grad()
def find_projection(architecture: Architecture, layer: int) -> Projection:
    """The linear map that runs last, as names and their order differ between architectures."""
    mlp = architecture.mlp(layer)
    if any("expert" in name for name, _ in mlp.named_parameters()):
        raise architecture.unsupported(
            "its MLPs are mixtures of experts, with no one matrix to edit"
        )
    if any(hasattr(part, "base_layer") for part in mlp.modules()):
        raise InputError(
            f"{architecture.name}: its adapter is not merged, so an MLP has no one matrix to edit. "
            "Use --dtype float32 on an unquantised base, or peft's merge_and_unload()."
        )
    ran: list[Any] = []
    with ExitStack() as hooks:
        for part in mlp.modules():
            if isinstance(part, nn.Linear | Conv1D):
                hooks.enter_context(part.register_forward_hook(lambda own, *_: ran.append(own)))
        architecture.logits(torch.tensor([[3]]))
    if not ran or not is_plain(ran[-1].weight):
        raise architecture.unsupported("its MLPs do not end in a plain, unquantised matrix")
    name = next(
        name for name, each in architecture.module.named_parameters() if each is ran[-1].weight
    )
    return Projection(layer, name, ran[-1])


class Enough(Exception):
    """Ends a forward pass early."""


@torch.no_grad()
def keys_at(architecture: Architecture, projection: Projection, ids: Tensor) -> Tensor:
    """Its input [rows, tokens, width]. Later layers are not computed."""
    found: list[Tensor] = []

    def keep(part: nn.Module, inputs: Any) -> None:
        found.append(inputs[0].reshape(*ids.shape, -1).float())
        raise Enough

    with projection.part.register_forward_pre_hook(keep), suppress(Enough):
        architecture.logits(ids)
    return found[0]


def padded(rows: Sequence[Tokens]) -> Tensor:
    """On the right, where a causal model cannot see it."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows])


def logprobs_at(
    architecture: Architecture,
    ids: Tensor,
    places: Sequence[tuple[int, int]],
    resume: tuple[int, Tensor] | None = None,
) -> Tensor:
    """[places, vocabulary], for the token after each (row, position)."""
    rows, columns = map(list, zip(*places, strict=True))
    head = architecture.module.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: inputs[0][rows, columns][None]):
        return architecture.logits(ids, slice(None), resume)[0].log_softmax(-1)


def openings(rows: Sequence[Tokens]) -> tuple[list[int], list[int]]:
    """Tokens with the same tokens before them have the same states, so one can stand for all.

    Gives those that stand for others, as places in the flattened `padded(rows)`; and for every
    place, which of them stands for it. Padding, which nothing reads, gets the first.
    """
    width = max(map(len, rows))
    found: dict[tuple[int, int], int] = {}
    firsts: list[int] = []
    sources = [0] * (len(rows) * width)
    for row, tokens in enumerate(rows):
        source = -1
        for place, token in enumerate(tokens, row * width):
            source = sources[place] = found.setdefault((source, token), len(found))
            if source == len(firsts):
                firsts.append(place)
    return firsts, sources


@contextmanager
def sharing(architecture: Architecture, rows: Sequence[Tokens]) -> Iterator[None]:
    """In a pass over `padded(rows)`, skip the padding and compute each shared opening once."""
    firsts, sources = (torch.tensor(each, device=architecture.device) for each in openings(rows))

    def once(forward: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        output = forward(given.flatten(0, 1)[firsts][None])[0]
        return output[sources].view(*given.shape[:2], -1)

    with ExitStack() as stack:
        for part in architecture.projections:
            stack.enter_context(replacing(part, partial(once, part.forward)))
        yield


@torch.no_grad()
def next_tokens(architecture: Architecture, rows: Sequence[Tokens]) -> Tensor:
    """Probabilities [rows, vocabulary] of the token after each, on the CPU."""
    found = []
    for start in range(0, len(rows), _ROWS):
        batch = rows[start : start + _ROWS]
        places = [(row, len(tokens) - 1) for row, tokens in enumerate(batch)]
        with sharing(architecture, batch):
            found.append(logprobs_at(architecture, padded(batch), places).exp().cpu())
    return torch.cat(found)


@dataclass(frozen=True)
class Answer:
    probability: float  # of all its tokens
    is_top: bool  # greedy decoding would give it


def tokenised(hooked: HookedModel, prompt: str, answer: str) -> tuple[Tokens, Tokens]:
    """A space goes between the two, unless one is there or the script uses none."""
    joined = prompt[-1].isspace() or answer[0].isspace() or east_asian_width(prompt[-1]) in "WF"
    context, ending = hooked.split(prompt, answer if joined else f" {answer}")
    if (window := hooked.translator.window) and len(context + ending) > window:
        raise InputError(
            f'"{prompt[:40]}...": with its answer it has {len(context + ending):,} tokens, and '
            f"{hooked.name} reads {window:,}. Shorten it."
        )
    return context, ending


@torch.no_grad()
def answers(hooked: HookedModel, pairs: Sequence[tuple[str, str]]) -> list[Answer]:
    """For each prompt and answer. One-token answers to one prompt share a row."""
    cut = [tokenised(hooked, *pair) for pair in pairs]
    rows = sorted({prompt + answer[:-1] for prompt, answer in cut}, key=lambda r: (len(r), r))
    found: dict[tuple[Tokens, Tokens], Answer] = {}
    for start in range(0, len(rows), _ROWS):
        batch = rows[start : start + _ROWS]
        asked = [(prompt, answer) for prompt, answer in cut if prompt + answer[:-1] in batch]
        places = [
            (batch.index(prompt + answer[:-1]), len(prompt) - 1 + at)
            for prompt, answer in asked
            for at in range(len(answer))
        ]
        with sharing(hooked.architecture, batch):
            logprobs = logprobs_at(hooked.architecture, padded(batch), places)
        pieces = torch.split(logprobs, [len(answer) for _, answer in asked])
        for (prompt, answer), piece in zip(asked, pieces, strict=True):
            chance = piece[range(len(answer)), list(answer)].double().sum().exp()
            found[prompt, answer] = Answer(
                float(chance), tuple(piece.argmax(-1).tolist()) == answer
            )
    return [found[pair] for pair in cut]


@torch.no_grad()
def predictions(architecture: Architecture, passages: Tensor) -> Tensor:
    """Log-probabilities [tokens, vocabulary] after every token."""
    return architecture.logits(passages, slice(None)).log_softmax(-1).flatten(0, 1)


def divergence(before: Tensor, after: Tensor) -> Tensor:
    """KL [rows], from log-probabilities [rows, vocabulary]."""
    chances = before.exp()
    return torch.where(chances > 0, chances * (before - after), 0).sum(-1)


def unrelated_check(before: Tensor, after: Tensor) -> EditCheck:
    drift = float(divergence(before, after).mean().clamp(min=0))
    return EditCheck(
        name="unrelated",
        passed=drift <= MAX_DRIFT,
        value=drift,
        threshold=MAX_DRIFT,
        checked=len(before),
        text=f"mean KL {drift:.2g} nats over {len(before)} tokens of unrelated text",
    )
