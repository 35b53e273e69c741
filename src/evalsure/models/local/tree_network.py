"""Runs a transformers module on tokens of a prefix tree, packed into one sequence.

The module is the very one that was loaded. For the length of a pass, its attention and its linear
layers are ours. Outside a pass nothing of this is left on it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from evalsure.models.local.attention import Plan, Queries, Scoring, Slots, Stacks, Tiles
from evalsure.models.local.network import Network, is_stateful
from evalsure.models.local.products import Layouts, Product, choose_layouts, linear_layers, product

_NAME = "evalsure_tree"
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# What reaches the attention function without bearing on it. The window comes with the mask.
_HARMLESS = {
    *("dropout", "sliding_window", "position_ids", "use_cache", "is_causal", "cache_position"),
    *("output_attentions", "output_hidden_states", "output_router_logits", "return_dict"),
}


class Row(NamedTuple):
    token: int
    path: Slots  # from the root to this token. Each is filled already, or by a row of this pass.
    is_read: bool


@dataclass
class _Pass:
    rows: Sequence[Row]
    slots: Tensor  # [rows]
    reach: int  # how many slots the pool needs
    read: Tensor  # the rows that are read
    is_careful: bool  # whether to keep keys and values that are not finite out of the pool
    finite: Tensor  # [rows], as found by a careful pass
    layer: int = 0  # how many attention layers have run
    plans: dict[tuple[object, ...], Plan] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Mask:
    """Stands in for a mask. It has transformers' rule by position, such as a sliding window."""

    rule: Callable[..., Tensor]
    attend: Callable[..., Tensor]

    def allows(self, queries: Tensor, keys: Tensor) -> Tensor:
        first = queries.new_zeros(1, 1)
        return self.rule(first, first, queries, keys)


def _mask(*, mask_function: Any, config: Any, use_vmap: bool = False, **_: Any) -> _Mask:
    if use_vmap:
        raise NotImplementedError("the mask depends on more than positions")
    return _Mask(mask_function, getattr(config, _NAME))


def _attention(
    _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: _Mask, **settings: Any
) -> tuple[Tensor, None]:
    scoring = Scoring(
        settings.pop("scaling", None) or query.shape[-1] ** -0.5, settings.pop("softcap", None)
    )
    if unknown := [name for name in settings.keys() - _HARMLESS if settings[name] is not None]:
        raise NotImplementedError(f"attention with {unknown}")
    return attention_mask.attend(attention_mask, query, key, value, scoring), None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)


class TreeNetwork:
    """Use it only if `holds()`."""

    _pass: _Pass

    def __init__(self, network: Network, layouts: Layouts | None = None) -> None:
        self.network = network
        self._module = network.module
        self._config = network.module.config.get_text_config()
        self._chosen = layouts
        self.layouts = Layouts()
        self.plan: type[Plan] = Tiles if network.device.type == "cpu" else Stacks
        self._depth = 0  # attention layers, once a pass has counted them
        self._spoilt = np.zeros(0, dtype=bool)  # by slot: whether its token gave a NaN
        self._pool: list[tuple[Tensor, Tensor]] = []  # by layer, [slots, key heads, size] twice
        self._products: dict[Any, Product] = {}  # by linear layer
        self._parameters: list[dict[str, Tensor | None]] = []  # by part of the module
        self._children: list[dict[str, Any]] = []
        self._versions: list[tuple[int, int]] = []
        self.slot_bytes = 0

    def holds(self) -> bool:
        """Whether passes over a tree equal a bare forward pass. If so, get ready for them."""
        # In half precision the check is too loose to see that positions are ignored.
        fits = self.network.takes_positions and not _depends_on_length(self._module)
        if not fits or not self._agrees():
            return False
        self.slot_bytes = sum(part[0].nbytes for pair in self._pool for part in pair)
        self.layouts = self._chosen or choose_layouts(list(self._products))
        if self.layouts != Layouts() and not self._agrees():
            self.layouts = Layouts()
            self.copy_weights()
        return True

    def is_stale(self) -> bool:
        """Whether a weight has changed since `copy_weights`. Writes through `.data` go unseen."""
        return self._versions != self._weight_versions()

    def copy_weights(self) -> None:
        self._products.clear()
        for layer in linear_layers(self._module):
            self._products[layer] = product(layer, self.layouts)
        self._parameters = [part._parameters for part in self._module.modules()]
        self._children = [part._modules for part in self._module.modules()]
        self._versions = self._weight_versions()

    def clear(self, capacity: int) -> None:
        """Start an empty pool of slots. Memory is taken only as they are filled."""
        self._pool, self._spoilt = [], np.zeros(capacity, dtype=bool)

    @torch.inference_mode()
    def run(self, rows: Sequence[Row]) -> Tensor:
        """Fill the rows' slots, and give the logits [rows that are read, vocabulary]."""
        slots = np.array([row.path[-1] for row in rows])
        logits = self._forward(rows, slots)
        self._spoilt[slots] = False
        # A NaN reaches the last layer. On its way it spoils its whole tile, as no mask hides it.
        if not _finite_rows(*(pool[self._pass.slots] for pool in self._pool[-1])).all():
            logits = self._forward(rows, slots, is_careful=True)
            self._spoilt[slots] = ~self._pass.finite.cpu().numpy()
        if self._spoilt.any():
            read = [row for row in rows if row.is_read]
            logits[[at for at, row in enumerate(read) if self._spoilt[row.path].any()]] = torch.nan
        return logits

    def _forward(self, rows: Sequence[Row], slots: Slots, is_careful: bool = False) -> Tensor:
        numbers = partial(torch.tensor, dtype=torch.long, device=self.network.device)
        ids = numbers([[row.token for row in rows]])
        read = numbers([at for at, row in enumerate(rows) if row.is_read])
        finite = torch.ones_like(ids[0], dtype=torch.bool)
        self._pass = _Pass(rows, numbers(slots), int(slots.max()) + 1, read, is_careful, finite)
        with self._patched():
            output = self._module(
                input_ids=ids,
                position_ids=numbers([[len(row.path) - 1 for row in rows]]),
                # Without it, transformers would read the positions as packed documents.
                attention_mask=torch.ones_like(ids),
                use_cache=False,
            )
        self._depth = self._pass.layer
        logits: Tensor = output.logits[0]
        return logits

    @contextmanager
    def _patched(self) -> Iterator[None]:
        head = self._module.get_output_embeddings()
        usual = self._config._attn_implementation
        with ExitStack() as undo:
            undo.callback(setattr, self._config, "_attn_implementation_internal", usual)
            self._config._attn_implementation_internal = _NAME
            undo.callback(self._pass.plans.clear)
            vars(self._config)[_NAME] = self._attend
            undo.callback(vars(self._config).pop, _NAME)
            # Narrowing the head's input keeps what follows the head, such as soft-capping.
            undo.enter_context(head.register_forward_pre_hook(self._narrow_head))
            for layer, multiply in self._products.items():
                vars(layer)["forward"] = partial(self._multiply, multiply)
                undo.callback(vars(layer).pop, "forward")
            yield

    def _narrow_head(self, _: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        return inputs[0].index_select(1, self._pass.read)

    def _multiply(self, multiply: Product, inputs: Tensor) -> Tensor:
        """After the last attention layer no token affects another, so only those read matter."""
        now = self._pass
        if not self._is_pruning(now.layer) or inputs.shape[:-1] != (1, len(now.rows)):
            return multiply(inputs)
        output = multiply(inputs.index_select(1, now.read))
        return output.new_zeros(1, len(now.rows), output.shape[2]).index_copy_(1, now.read, output)

    def _is_pruning(self, layers_run: int) -> bool:
        return 0 < layers_run == self._depth and len(self._pass.read) < len(self._pass.rows)

    def _attend(
        self, mask: _Mask, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring
    ) -> Tensor:
        """From [1, heads, rows, size] to [1, rows, heads, size]."""
        now = self._pass
        key, value = key[0].transpose(0, 1), value[0].transpose(0, 1)
        if self.plan is Tiles:  # a CPU's attention is fast only in float32
            key, value = key.float(), value.float()
        keys, values = self._layer_pool(key, value)
        if now.is_careful:
            now.finite &= _finite_rows(key, value)
            key, value = key.nan_to_num(0, 0, 0), value.nan_to_num(0, 0, 0)
        keys.index_copy_(0, now.slots, key)
        values.index_copy_(0, now.slots, value)
        now.layer += 1

        queries = torch.unflatten(query[0].transpose(0, 1), 1, (key.shape[1], -1)).to(key.dtype)
        output = queries.new_empty(*queries.shape[:3], value.shape[2])
        if is_pruning := self._is_pruning(now.layer):
            output.zero_()
        kind = (mask, queries.shape[1:3], is_pruning)
        if kind not in now.plans:
            rows = [at for at, row in enumerate(now.rows) if row.is_read or not is_pruning]
            paths = [now.rows[at].path for at in rows]
            now.plans[kind] = self.plan(Queries(np.array(rows), paths, mask.allows), queries)
        now.plans[kind].attend(queries, keys, values, scoring, output)
        return output.flatten(1, 2)[None].to(query.dtype)

    def _layer_pool(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Main memory is taken as it is written to. A GPU's is not, so there the pool grows."""
        layer, reach, capacity = self._pass.layer, self._pass.reach, len(self._spoilt)
        if layer == len(self._pool):
            self._pool.append((key[:0], value[:0]))
        old = self._pool[layer]
        if (filled := len(old[0])) < reach:
            size = capacity if self.plan is Tiles else min(capacity, 2 * reach)
            keys, values = (each.new_empty(size, *each.shape[1:]) for each in old)
            keys[:filled], values[:filled] = old
            self._pool[layer] = keys, values
        return self._pool[layer]

    def _weight_versions(self) -> list[tuple[int, int]]:
        weights = (weight for own in self._parameters for weight in own.values())
        layers = [(id(child), 0) for own in self._children for child in own.values()]
        return layers + [
            (w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights if w is not None
        ]

    def _agrees(self) -> bool:
        """Feed the sample in two passes, with a token of another branch before each of its own."""
        sample = self.network.sample
        trunk = np.arange(len(sample))
        rows = []
        for depth, token in enumerate(sample):
            rows.append(
                Row(sample[depth - 1], np.append(trunk[:depth], len(sample) + depth), False)
            )
            rows.append(Row(token, trunk[: depth + 1], depth in (2, 4, 8)))

        def attempt() -> Tensor:
            self.copy_weights()
            return torch.cat([self.run(rows[:8]), self.run(rows[8:])])

        self.clear(len(rows))
        layers = getattr(self._config, "num_hidden_layers", 1)
        return self.network.agrees(attempt, [2, 4, 8]) and self._depth >= layers


def _finite_rows(keys: Tensor, values: Tensor) -> Tensor:
    return torch.cat([keys, values], dim=2).flatten(1).isfinite().all(1)


def _depends_on_length(module: Any) -> bool:
    """What a short check could miss: state between tokens, or scaling that sets in late."""
    config = module.config.get_text_config()
    rope = str(getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", ""))
    return bool(
        is_stateful(module)
        or set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS
        or any(kind in rope for kind in ("longrope", "dynamic", "llama_4_scaling"))
        or getattr(config, "attn_temperature_tuning", False)
    )
