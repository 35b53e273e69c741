"""Attention for tokens of a prefix tree, each of which sees its ancestors' slots in a pool.

Neighbouring tokens form a tile, which reads the slots that its tokens share once for all of them.
What a token has to itself, such as its reply so far, is read apart. The two parts are merged by
their log-sum-exp, as in Hydragen (Juravsky et al., 2024).
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

Slots = NDArray[np.int64]
# From the depths of queries [rows, 1] and of keys [1, keys], which keys each query may see.
Rule = Callable[[Tensor, Tensor], Tensor]

# About how many tokens can share the reading of a slot for the price of one that reads it alone.
_ALONE = 10
_HIDDEN = -1e30  # not infinite, so that a part with nothing to see just gets no weight
_FLASH = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)


@dataclass(frozen=True)
class Part:
    slots: Tensor  # [batch, keys]: one list for the whole tile, or one for each token
    bias: Tensor | None  # [batch, 1, queries, keys], added to the scores
    span: slice | None  # the same slots, if they lie in a row and so need no copy
    patterns: dict[torch.Size, Tensor] = field(default_factory=dict)  # by the pool's shape


@dataclass(frozen=True)
class Tile:
    rows: slice
    shared: Part
    own: Part | None


@dataclass(frozen=True)
class Scoring:
    scale: float
    softcap: float | None


def plan_tile(rows: slice, paths: Sequence[Slots], rule: Rule, group: int, like: Tensor) -> Tile:
    """`paths` are slots from the root to each token, and `group` heads share a key."""
    depths = np.array([len(path) - 1 for path in paths])[:, None]
    columns = np.arange(depths.max() + 1)[None]
    table = np.zeros((len(paths), columns.size), dtype=np.int64)
    for row, path in zip(table, paths, strict=True):
        row[: len(path)] = path
    allowed = rule(
        like.new_tensor(depths, dtype=torch.long), like.new_tensor(columns, dtype=torch.long)
    )
    seen = (columns <= depths) & allowed.cpu().numpy()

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
    shared = _part(slots[None], visible.repeat(group, axis=0)[None], like)
    if not alone.any():
        return Tile(rows, shared, None)
    counts = alone.sum(1, keepdims=True)
    filled = np.arange(counts.max()) < counts
    own = table[:, :1].repeat(counts.max(), axis=1)  # padded with a slot that holds numbers
    own[filled] = table[alone]
    return Tile(rows, shared, _part(own, filled[:, None], like))


def _part(slots: Slots, visible: NDArray[np.bool_], like: Tensor) -> Part:
    bias = None
    if not visible.all():
        bias = torch.from_numpy(np.where(visible, np.float32(0), np.float32(_HIDDEN)))[:, None]
        bias = bias.to(like.device)
    flat = slots.ravel()
    span = slice(flat[0], flat[-1] + 1) if (np.diff(flat) == 1).all() else None
    return Part(torch.from_numpy(slots).to(like.device), bias, span)


def attend(tile: Tile, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
    """Queries [rows, key heads, group, size] on a pool [slots, key heads, size], shaped alike."""
    rows, heads, group, _ = queries.shape
    # Heads that share a key are folded into the queries, so that no key is repeated.
    folded = queries.transpose(0, 1).reshape(1, heads, rows * group, -1)
    output, mass = _attend(tile.shared, folded, keys, values, scoring)
    output = output.reshape(heads, rows, group, -1).transpose(0, 1)
    if tile.own is None:
        return output
    if keys.is_cpu and not scoring.softcap:
        own, own_mass = _attend_alone(tile.own, queries, keys, values, scoring)
    else:
        own, own_mass = _attend(tile.own, queries, keys, values, scoring)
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
        .float()
        for pool in (keys, values)
    )
    if _FLASH and queries.is_cpu and not scoring.softcap and keys.shape == values.shape:
        output, mass = _FLASH(queries, keys, values, attn_mask=part.bias, scale=scoring.scale)
        return output, mass
    scores = (queries * scoring.scale) @ keys.mT
    if scoring.softcap:
        scores.div_(scoring.softcap).tanh_().mul_(scoring.softcap)
    if part.bias is not None:
        scores += part.bias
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
