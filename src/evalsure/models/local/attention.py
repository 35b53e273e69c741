"""Attention of a prefix tree's tokens to their ancestors, whose keys and values lie in a pool.

It is planned once for a pass, and run in each layer. A CPU is short of arithmetic, so `Tiles`
scores little that is masked. A GPU waits for calls, so `Stacks` makes few.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_efficient_attention
from torch.nn.functional import embedding_bag

Slots = NDArray[np.int64]
# From the depths of queries [..., rows, 1] and of keys [..., 1, keys], which each query may see.
Rule = Callable[[Tensor, Tensor], Tensor]

_TILE = 64  # tokens
# About how many tokens can share the reading of a slot for the price of one that reads it alone.
_ALONE = 10
_HIDDEN = -1e30  # not infinite, so that a part with nothing to see just gets no weight
_FLASH = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)

# The most tokens in a stack's tile: of runs, and of tokens that follow no other, as in decoding.
_RUN_TILE, _LONE_TILE = 256, 16
_BUSY = 64  # tiles that keep a GPU at work
_ALIGNMENT = 16  # of the keys, for the fused kernel


@dataclass(frozen=True)
class Scoring:
    scale: float
    softcap: float | None


@dataclass(frozen=True)
class Queries:
    """The tokens of a pass that attend."""

    rows: Slots  # their places in the pass
    paths: Sequence[Slots]  # from the root to each
    rule: Rule

    def ends(self) -> NDArray[np.bool_]:
        """Whether each is the last of a run, in which every token is the parent of the next."""
        follows = (len(b) > 1 and b[-2] == a[-1] for a, b in pairwise(self.paths))
        return ~np.array([*follows, False][: len(self.paths)], dtype=bool)


@dataclass(frozen=True)
class Part:
    slots: Tensor  # [batch, keys]: one list for the whole tile, or one for each token
    bias: Tensor | None  # [batch, 1, queries, keys], added to the scores
    span: slice | None  # the same slots, if they lie in a row and so need no copy
    patterns: dict[torch.Size, Tensor] = field(default_factory=dict)  # by the pool's shape


@dataclass(frozen=True)
class Tile:
    rows: slice | Tensor
    shared: Part
    own: Part | None


class Tiles:
    """Neighbouring tokens form a tile, which reads the slots that they share once for all of them.

    What a token has to itself, such as its reply so far, is read apart. The two parts are merged
    by their log-sum-exp, as in Hydragen (Juravsky et al., 2024).
    """

    def __init__(self, asking: Queries, queries: Tensor) -> None:
        count, self._tiles = len(asking.paths), []
        # Rows that decode come first. They have little in common with the runs of tokens after.
        edge = int(np.append(asking.ends(), False).argmin())
        for start, end in ((0, edge), (edge, count)):
            cuts = np.linspace(start, end, -((start - end) // _TILE) + 1, dtype=int).tolist()
            for span in map(slice, cuts, cuts[1:]):
                rows = span if count == len(queries) else torch.from_numpy(asking.rows[span])
                self._tiles.append(_tile(rows, asking.paths[span], asking.rule, queries.shape[2]))

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring, output: Tensor
    ) -> None:
        """Queries and output are [rows, key heads, group, size], the pool [slots, heads, size]."""
        for tile in self._tiles:
            output[tile.rows] = _attend_tile(tile, queries[tile.rows], keys, values, scoring)


def _tile(rows: slice | Tensor, paths: Sequence[Slots], rule: Rule, group: int) -> Tile:
    """`paths` are slots from the root to each token, and `group` heads share a key."""
    depths = np.array([len(path) - 1 for path in paths])[:, None]
    columns = np.arange(depths.max() + 1)[None]
    table = np.zeros((len(paths), columns.size), dtype=np.int64)
    for row, path in zip(table, paths, strict=True):
        row[: len(path)] = path
    seen = (columns <= depths) & rule(torch.from_numpy(depths), torch.from_numpy(columns)).numpy()

    readers = np.bincount(table[seen], minlength=table.max() + 1)
    alone = seen & (readers[table] * _ALONE < len(paths))
    if alone.sum() <= 8 * len(paths):
        alone[:] = False
    readers[table[alone]] = 0
    readers[table[0, depths[0]]] += 1  # so that there is a shared slot
    seen &= ~alone

    slots = np.flatnonzero(readers)
    visible = np.zeros((len(paths), len(slots)), dtype=bool)
    visible[seen.nonzero()[0], (np.cumsum(readers > 0) - 1)[table[seen]]] = True
    shared = _part(slots[None], visible.repeat(group, axis=0)[None])
    if not alone.any():
        return Tile(rows, shared, None)
    counts = alone.sum(1, keepdims=True)
    filled = np.arange(counts.max()) < counts
    own = table[:, :1].repeat(counts.max(), axis=1)  # padded with a slot that holds numbers
    own[filled] = table[alone]
    return Tile(rows, shared, _part(own, filled[:, None]))


def _part(slots: Slots, visible: NDArray[np.bool_]) -> Part:
    bias = None
    if not visible.all():
        bias = torch.from_numpy(np.where(visible, np.float32(0), np.float32(_HIDDEN)))[:, None]
    flat = slots.ravel()
    span = slice(flat[0], flat[-1] + 1) if (np.diff(flat) == 1).all() else None
    return Part(torch.from_numpy(slots), bias, span)


def _attend_tile(
    tile: Tile, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring
) -> Tensor:
    rows, heads, group, _ = queries.shape
    # Heads that share a key are folded into the queries, so that no key is repeated.
    folded = queries.transpose(0, 1).reshape(1, heads, rows * group, -1)
    output, mass = _attend(tile.shared, folded, keys, values, scoring)
    output = output.reshape(heads, rows, group, -1).transpose(0, 1)
    if tile.own is None:
        return output
    own_part = _attend if scoring.softcap else _attend_alone
    own, own_mass = own_part(tile.own, queries, keys, values, scoring)
    share = (own_mass - mass.reshape(heads, rows, group).transpose(0, 1)).sigmoid_()
    return torch.lerp(output, own, share[..., None])


def _attend(
    part: Part, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring
) -> tuple[Tensor, Tensor]:
    """The output [batch, heads, queries, size], and the log-sum-exp of its scores."""
    keys, values = (
        (pool[part.span] if part.span else pool.index_select(0, part.slots.view(-1)))
        .view(*part.slots.shape, *pool.shape[1:])
        .transpose(1, 2)
        for pool in (keys, values)
    )
    if _FLASH and not scoring.softcap and keys.shape == values.shape:
        output, mass = _FLASH(queries, keys, values, attn_mask=part.bias, scale=scoring.scale)
        return output, mass
    scores = _scores(queries, keys, part.bias, scoring)
    return scores.softmax(-1) @ values, scores.logsumexp(-1)


def _attend_alone(
    part: Part, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring
) -> tuple[Tensor, Tensor]:
    """`_attend` for slots of each token's own, read where they lie by sparse products."""
    if keys.shape not in part.patterns:
        part.patterns[keys.shape] = _pattern(part, queries.shape[2], keys)
    pattern = part.patterns[keys.shape]
    scores = torch.sparse.sampled_addmm(
        pattern, queries.flatten(0, 2), keys.flatten(0, 1).T, alpha=scoring.scale
    )
    table = scores.values().view(*queries.shape[:3], -1)
    weights = table.softmax(-1)
    output = embedding_bag(
        pattern.col_indices(),
        values.flatten(0, 1),
        pattern.crow_indices()[:-1],
        mode="sum",
        per_sample_weights=weights.view(-1),
    )
    return output.view(*queries.shape[:3], -1), table.amax(-1) - weights.amax(-1).log_()


def _pattern(part: Part, group: int, keys: Tensor) -> Tensor:
    """A sparse matrix [queries, slots * key heads] of the bias at each pair to be scored."""
    (rows, width), (slots, heads, _) = part.slots.shape, keys.shape
    shape = (rows, heads, group, width)
    columns = part.slots[:, None, None] * heads + torch.arange(heads)[:, None, None]
    bias = torch.zeros(1) if part.bias is None else part.bias
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        return torch.sparse_csr_tensor(
            torch.arange(rows * heads * group + 1) * width,
            columns.expand(shape).contiguous().view(-1),
            bias.expand(shape).contiguous().view(-1),
            (rows * heads * group, slots * heads),
            check_invariants=False,
        )


class _Stack(NamedTuple):
    places: Tensor  # [tiles * tokens * group * key heads], among the pass's rows and heads
    slots: Tensor  # [tiles * keys]
    bias: Tensor  # [tiles, key heads, tokens * group, keys]


class Stacks:
    """Tiles are padded to one size and stacked, so that one fused call serves them all."""

    def __init__(self, asking: Queries, queries: Tensor) -> None:
        ends = asking.ends()
        is_lone = ends & np.roll(ends, 1)
        lone, runs = np.flatnonzero(is_lone), np.flatnonzero(~is_lone)
        # The tokens of a tile share the copying of their prefix, but score each other's keys.
        sizes = min(_LONE_TILE, 1 + len(lone) // _BUSY), min(_RUN_TILE, len(runs))
        self._stacks = [
            stack
            for chosen, size in zip((lone, runs), sizes, strict=True)
            if len(chosen)
            for stack in _stacks(asking, ends, _in_tiles(chosen, size), queries)
        ]

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring, output: Tensor
    ) -> None:
        """As `Tiles.attend`."""
        queries, output = queries.flatten(0, 2), output.flatten(0, 2)
        for places, slots, bias in self._stacks:
            tiles, heads = bias.shape[:2]
            query, key, value = (
                source.index_select(0, at).view(tiles, -1, heads, source.shape[-1]).transpose(1, 2)
                for source, at in ((queries, places), (keys, slots), (values, slots))
            )
            found = _fused(query, key, value, bias, scoring)
            output.index_copy_(0, places, found.transpose(1, 2).flatten(0, 2))


Plan = Tiles | Stacks


def _in_tiles(tokens: Slots, size: int) -> Slots:
    """[tiles, size]. The last token fills the last tile, and just gets its result again."""
    return np.pad(tokens, (0, -len(tokens) % size), mode="edge").reshape(-1, size)


def _stacks(
    asking: Queries, ends: NDArray[np.bool_], tiles: Slots, queries: Tensor
) -> Iterator[_Stack]:
    """No tile is padded to more than twice its keys."""
    paths, lines = _longest_paths(asking, ends, tiles)
    table = np.full((len(paths), max(map(len, paths))), -1, dtype=np.int32)
    for row, path in zip(table, paths, strict=True):
        row[: len(path)] = path
    reach = int(table.max()) + 1
    keys = [_distinct(paths[line[0] : line[-1] + 1], reach) for line in lines]

    send = partial(torch.as_tensor, device=queries.device)
    ancestors = send(table)
    depths = ancestors.new_empty(reach + 1)  # by slot, and one for the table's padding
    depths[ancestors] = torch.arange(table.shape[1], dtype=depths.dtype, device=depths.device)
    own_depths = np.array([len(path) - 1 for path in asking.paths])
    left = sorted(range(len(tiles)), key=lambda at: -len(keys[at]))
    while left:
        width = len(keys[left[0]])
        chosen = [at for at in left if 2 * len(keys[at]) >= width]
        left = left[len(chosen) :]
        slots, is_key = map(send, _padded([keys[at] for at in chosen], width))
        own, theirs = send(own_depths[tiles[chosen]])[..., None], depths[slots][:, None].long()
        # A key is a token's ancestor if it stands on that token's path, at its own depth.
        visible = ancestors[send(lines[chosen])[..., None], theirs] == slots[:, None]
        visible &= is_key[:, None] & (theirs <= own) & asking.rule(own, theirs)
        yield _stack(send(asking.rows[tiles[chosen]]), slots, visible, queries)


def _longest_paths(
    asking: Queries, ends: NDArray[np.bool_], tiles: Slots
) -> tuple[list[Slots], Slots]:
    """The path of each run's last token in each tile, and for every token, which holds its own."""
    is_last = ends[tiles]
    is_last[:, -1] = True
    is_last[:, :-1] &= tiles[:, :-1] != tiles[:, 1:]
    lines = is_last.cumsum().reshape(tiles.shape) - is_last
    return [asking.paths[at] for at in tiles[is_last]], lines


def _distinct(paths: Sequence[Slots], reach: int) -> Slots:
    if len(paths) == 1:
        return paths[0]
    is_there = np.zeros(reach, dtype=bool)
    is_there[np.concatenate(paths)] = True
    return np.flatnonzero(is_there)


def _padded(keys: Sequence[Slots], width: int) -> tuple[Slots, NDArray[np.bool_]]:
    """The slots [tiles, keys], padded with one that holds numbers, and which are no padding."""
    is_key = np.arange(width + -width % _ALIGNMENT) < np.array([*map(len, keys)])[:, None]
    slots = np.full(is_key.shape, keys[0][0])
    slots[is_key] = np.concatenate(keys)
    return slots, is_key


def _stack(rows: Tensor, slots: Tensor, visible: Tensor, queries: Tensor) -> _Stack:
    """Heads that share a key are folded into the queries, so that no key is repeated."""
    _, heads, group, _ = queries.shape
    folded = torch.arange(heads * group, device=rows.device).view(heads, group).T.flatten()
    bias = queries.new_full((*rows.shape, group, slots.shape[1]), -torch.inf)
    bias = bias.masked_fill_(visible[:, :, None], 0).flatten(1, 2)[:, None]
    places = rows[..., None] * (heads * group) + folded
    return _Stack(places.flatten(), slots.flatten(), bias.expand(-1, heads, -1, -1))


def _fused(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scoring: Scoring) -> Tensor:
    """Left to choose, torch may take cuDNN's kernel, which is built anew for each shape."""
    inputs = queries, keys, values, bias
    if scoring.softcap or not can_use_efficient_attention(SDPAParams(*inputs, 0.0, False, False)):
        weights = _scores(queries.float(), keys.float(), bias, scoring).softmax(-1)
        return (weights @ values.float()).to(values.dtype)
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention.default
    output: Tensor = kernel(*inputs, False, scale=scoring.scale)[0]
    return output


def _scores(queries: Tensor, keys: Tensor, bias: Tensor | None, scoring: Scoring) -> Tensor:
    scores = (queries * scoring.scale) @ keys.mT
    if scoring.softcap:
        scores.div_(scoring.softcap).tanh_().mul_(scoring.softcap)
    return scores if bias is None else scores.add_(bias)
