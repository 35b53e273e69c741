"""The matrix that an edit changes: an MLP's last, which maps keys to values."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evalsure.interpret.anatomy import Anatomy
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.patches import Update


@dataclass(frozen=True)
class Projection:
    layer: int
    name: str  # of its weight
    part: nn.Module

    def update(self, value: Tensor, key: Tensor) -> Update:
        """The change that adds `value` times (`key` · input) to the output."""
        left, right = (key, value) if isinstance(self.part, Conv1D) else (value, key)
        return Update(self.name, *(each.detach().float().cpu().numpy() for each in (left, right)))


@torch.no_grad()
def find_projection(anatomy: Anatomy, layer: int) -> Projection:
    """The linear map that runs last, as names and their order differ between architectures."""
    mlp = anatomy.mlp(layer)
    if any("expert" in name for name, _ in mlp.named_parameters()):
        raise anatomy.unsupported("its MLPs are mixtures of experts, with no one matrix to edit")
    ran: list[Any] = []
    with ExitStack() as hooks:
        for part in mlp.modules():
            if isinstance(part, nn.Linear | Conv1D):
                hooks.enter_context(part.register_forward_hook(lambda own, *_: ran.append(own)))
        anatomy.logits(torch.tensor([[3]]))
    if not ran or not ran[-1].weight.is_floating_point() or ran[-1].weight.itemsize < 2:
        raise anatomy.unsupported("its MLPs do not end in a plain, unquantised matrix")
    name = next(name for name, each in anatomy.module.named_parameters() if each is ran[-1].weight)
    return Projection(layer, name, ran[-1])


class Enough(Exception):
    """Ends a forward pass early."""


@torch.no_grad()
def keys_at(anatomy: Anatomy, projections: Sequence[Projection], ids: Tensor) -> list[Tensor]:
    """Each projection's input [rows, tokens, width]. Later layers are not computed."""
    found: dict[nn.Module, Tensor] = {}

    def keep(part: nn.Module, inputs: Any) -> None:
        found[part] = inputs[0].reshape(*ids.shape, -1).float()
        if len(found) == len(projections):
            raise Enough

    with ExitStack() as hooks, suppress(Enough):
        for projection in projections:
            hooks.enter_context(projection.part.register_forward_pre_hook(keep))
        anatomy.logits(ids)
    return [found[projection.part] for projection in projections]


def padded(rows: Sequence[Tokens]) -> Tensor:
    """On the right, where a causal model cannot see it."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows])


def logprobs_at(
    anatomy: Anatomy,
    ids: Tensor,
    places: Sequence[tuple[int, int]],
    resume: tuple[int, Tensor] | None = None,
) -> Tensor:
    """[places, vocabulary], for the token after each (row, position)."""
    rows, columns = map(list, zip(*places, strict=True))
    head = anatomy.module.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: inputs[0][rows, columns][None]):
        return anatomy.logits(ids, slice(None), resume)[0].log_softmax(-1)
