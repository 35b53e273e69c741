"""From a TransformerLens hook's name to the module whose output it is."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.interpret.anatomy import Anatomy, changing

_NAME = re.compile(r"blocks\.(\d{1,4})\.hook_(resid_pre|resid_post|mlp_out|attn_out)")
_PROBE = [[3, 5, 7, 11]]


@dataclass(frozen=True)
class Hook:
    layer: int
    kind: str

    @classmethod
    def named(cls, name: str, place: str) -> "Hook":
        if not (found := _NAME.fullmatch(name)):
            raise InputError(
                f'{place}: the hook "{name:.80}" is not supported. Use an autoencoder of '
                "blocks.N.hook_resid_pre, hook_resid_post, hook_mlp_out or hook_attn_out."
            )
        return cls(int(found[1]), found[2])

    def __str__(self) -> str:
        return f"blocks.{self.layer}.hook_{self.kind}"

    @property
    def settled(self) -> int:
        """The last block that a change here need not run again, or -1."""
        return self.layer if self.kind == "resid_post" else self.layer - 1

    def part(self, anatomy: Anatomy) -> nn.Module:
        if self.kind in ("attn_out", "mlp_out"):
            return _branches(anatomy, self.layer)[self.kind == "mlp_out"]
        return anatomy.blocks[self.settled] if self.settled >= 0 else _entrance(anatomy)


def _branches(anatomy: Anatomy, layer: int) -> tuple[nn.Module, nn.Module]:
    """The two parts whose outputs are added to the stream. Gemma and OLMo normalise them first."""
    block = anatomy.blocks[layer]
    pair: tuple[Any, Any] = anatomy.attention(layer), anatomy.mlp(layer)
    if hasattr(block, "post_feedforward_layernorm") and hasattr(block, "post_attention_layernorm"):
        pair = block.post_attention_layernorm, block.post_feedforward_layernorm
    entering, outputs = _watched(anatomy, block, [block, *pair])
    added = sum(outputs[part].reshape(entering.shape) for part in pair)
    rounding = 100 * torch.finfo(entering.dtype).eps * float(outputs[block].abs().max())
    if not torch.allclose(entering + added, outputs[block], rtol=0, atol=rounding):
        raise anatomy.unsupported("its attention and MLP outputs are not simply added up")
    return pair


def _entrance(anatomy: Anatomy) -> nn.Module:
    """What feeds the first block, which may add positions to the embeddings."""
    inside = {module for block in anatomy.blocks for module in block.modules()}
    kinds = (nn.Embedding, nn.Dropout, nn.LayerNorm)
    outside = [m for m in anatomy.module.modules() if m not in inside and isinstance(m, kinds)]
    entering, outputs = _watched(anatomy, anatomy.blocks[0], outside)
    for part, output in reversed(outputs.items()):
        if torch.equal(output, entering):
            return part
    raise anatomy.unsupported("no single part feeds its first block")


@torch.no_grad()
def _watched(
    anatomy: Anatomy, block: nn.Module, parts: Iterable[nn.Module]
) -> tuple[Tensor, dict[nn.Module, Tensor]]:
    """A block's input and the outputs of some parts, on a few tokens."""
    entering: list[Tensor] = []
    outputs: dict[nn.Module, Tensor] = {}

    def enter(_: nn.Module, args: Any, named: Any) -> None:
        entering.append((args[0] if args else named["hidden_states"]).clone())

    def keep(part: nn.Module, output: Tensor) -> None:
        outputs[part] = output.clone()

    with ExitStack() as stack:
        stack.enter_context(block.register_forward_pre_hook(enter, with_kwargs=True))
        for part in parts:
            stack.enter_context(changing(part, partial(keep, part)))
        anatomy.logits(torch.tensor(_PROBE))
    return entering[0], outputs
