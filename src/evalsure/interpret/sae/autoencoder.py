"""A sparse autoencoder's arithmetic, and whether it belongs to a model."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.model import UNKNOWN
from evalsure.core.record import digest
from evalsure.interpret.hooked import Architecture, HookedModel, changing
from evalsure.interpret.result import Autoencoder
from evalsure.models.local.jobs import Tokens

_TUNED = re.compile(r"(it|instruct|chat)$")

BLOCK = 8  # tokens

_NAME = re.compile(r"blocks\.(\d{1,4})\.hook_(resid_pre|resid_post|mlp_out|attn_out)")
_PROBE = [[3, 5, 7, 11]]


@dataclass(frozen=True)
class SeenText:
    """Blocks, so that a text is known again however it is cut into passages."""

    blocks: frozenset[int]
    held_out: frozenset[int]  # whole passages, which may share a template with the rest

    @classmethod
    def of(cls, passages: Iterable[Tokens], held_out: Iterable[Tokens]) -> "SeenText":
        return cls(
            frozenset(
                _hashed(passage[start : start + BLOCK])
                for passage in passages
                for start in range(1, len(passage), BLOCK)
            ),
            frozenset(map(_hashed, held_out)),
        )

    def __contains__(self, passage: Tokens) -> bool:
        """If half of it was seen. A few stock phrases are in any text."""
        if _hashed(passage) in self.held_out:
            return False
        starts = range(1, max(2, len(passage) - BLOCK + 1))
        known = (at for at in starts if _hashed(passage[at : at + BLOCK]) in self.blocks)
        covered = {at + step for at in known for step in range(BLOCK)}
        return 2 * len(covered) >= len(passage) - 1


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

    def part(self, architecture: Architecture) -> nn.Module:
        if self.kind in ("attn_out", "mlp_out"):
            return _branches(architecture, self.layer)[self.kind == "mlp_out"]
        return architecture.blocks[self.settled] if self.settled >= 0 else _entrance(architecture)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sae:
    """Float32 throughout. Results are on the device of the weights."""

    source: str
    hook: Hook
    encoder: Tensor  # [width, features]
    encoder_bias: Tensor
    decoder: Tensor  # [features, width]
    decoder_bias: Tensor
    subtracts_bias: bool = True
    k: int | None = None
    threshold: Tensor | None = None
    centred: bool = False  # it expects each state less the mean of its own entries
    model: str | None = None  # what it was trained on, as far as its files say
    model_weights: str | None = None
    seen: SeenText | None = None  # its training text, if its files record that

    @property
    def layer(self) -> int:
        """As in the hook's name."""
        return self.hook.layer

    @property
    def width(self) -> int:
        return self.decoder.shape[1]

    @property
    def size(self) -> int:
        return self.decoder.shape[0]

    def encode(self, states: Tensor) -> Tensor:
        """Activations [..., features] of a part's raw output [..., width]."""
        states = states.to(self.encoder)
        if self.centred:
            states = states - states.mean(-1, keepdim=True)
        if self.subtracts_bias:
            states = states - self.decoder_bias
        pre = states @ self.encoder + self.encoder_bias
        if self.k is not None:
            kept = pre.topk(self.k)
            return torch.zeros_like(pre).scatter(-1, kept.indices, kept.values.relu())
        return pre.relu() if self.threshold is None else pre.relu() * (pre > self.threshold)

    def decode(self, activations: Tensor) -> Tensor:
        """States [..., width], which are still centred if the autoencoder is."""
        return activations.to(self.decoder) @ self.decoder + self.decoder_bias

    def direction(self, feature: int) -> Tensor:
        """What one unit of a feature's activation adds to the reconstruction, [width]."""
        if not 0 <= feature < self.size:
            raise InputError(
                f"{self.source}: there is no feature {feature}. Use 0 to {self.size - 1}."
            )
        return self.decoder[feature]

    def part(self, architecture: Architecture) -> nn.Module:
        """The module whose output it reads."""
        width, layers = (
            architecture.module.config.get_text_config().hidden_size,
            len(architecture.blocks),
        )
        if width != self.width or self.layer >= layers:
            raise InputError(
                f"{self.source}: it reads {self.hook} at width {self.width}, but "
                f"{architecture.name} has blocks 0 to {layers - 1} of width {width}. Use the model "
                f"that it was trained on{f' ({self.model})' if self.model else ''}."
            )
        return self.hook.part(architecture)

    def fitted(self, hooked: HookedModel) -> tuple["Sae", list[Notice]]:
        """Refuses another model's autoencoder. The one returned is on the model's device."""
        architecture = hooked.architecture
        self.part(architecture)
        doubts = self._doubts(hooked)
        moved = {
            name: value.to(architecture.device)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        # TransformerLens centres only under LayerNorm, where the mean has no effect.
        centred = self.centred and any(
            isinstance(m, nn.LayerNorm) for m in architecture.module.modules()
        )
        return replace(self, centred=centred, **moved), doubts  # type: ignore[arg-type]

    def described(self) -> Autoencoder:
        return Autoencoder(
            source=self.source,
            architecture="topk" if self.k else "standard" if self.threshold is None else "jumprelu",
            hook=str(self.hook),
            width=self.width,
            features=self.size,
            k=self.k,
            centred=self.centred,
        )

    def _doubts(self, hooked: HookedModel) -> list[Notice]:
        weights = weights_of(hooked)
        if weights and weights == self.model_weights:
            return []
        theirs, ours = _plain_name(self.model or ""), _plain_name(hooked.name)
        if theirs == ours and not (weights and self.model_weights):
            return []
        related = _TUNED.sub("", theirs) == _TUNED.sub("", ours)
        # The name of a folder or of a loaded model may say nothing of what it holds.
        if self.model and not related and hooked.fingerprint.get("revision"):
            raise InputError(
                f"{self.source}: it was trained on {self.model}, not on {hooked.name}. Use that "
                "model. If the two are the same, correct model_name in a copy of cfg.json."
            )
        message = (
            f"The autoencoder was trained on {self.model or 'an unnamed model'}, whose weights "
            f"may not be those of {hooked.name}. Judge by the reconstruction whether it fits."
        )
        return [Notice(code="sae_other_model", message=message)]


def weights_of(hooked: HookedModel) -> str | None:
    weights = hooked.fingerprint["weights"]
    return None if weights == UNKNOWN else digest(weights)


def _plain_name(name: str) -> str:
    """The same for a Hub id and TransformerLens's usual alias of it."""
    last = re.sub(r"-(v0\.1|hf)$", "", name.lower().rstrip("/").rpartition("/")[2])
    return re.sub(r"[^a-z0-9]", "", last).replace("gpt2small", "gpt2")


def _hashed(tokens: Tokens) -> int:
    return int.from_bytes(blake2b(repr([*tokens]).encode(), digest_size=8).digest(), signed=True)


def _branches(architecture: Architecture, layer: int) -> tuple[nn.Module, nn.Module]:
    """The two parts whose outputs are added to the stream. Gemma and OLMo normalise them first."""
    block = architecture.blocks[layer]
    pair: tuple[Any, Any] = architecture.attention(layer), architecture.mlp(layer)
    if hasattr(block, "post_feedforward_layernorm") and hasattr(block, "post_attention_layernorm"):
        pair = block.post_attention_layernorm, block.post_feedforward_layernorm
    entering, outputs = _watched(architecture, block, [block, *pair])
    added = sum(outputs[part].reshape(entering.shape) for part in pair)
    rounding = 100 * torch.finfo(entering.dtype).eps * float(outputs[block].abs().max())
    if not torch.allclose(entering + added, outputs[block], rtol=0, atol=rounding):
        raise architecture.unsupported("its attention and MLP outputs are not simply added up")
    return pair


def _entrance(architecture: Architecture) -> nn.Module:
    """What feeds the first block, which may add positions to the embeddings."""
    inside = {module for block in architecture.blocks for module in block.modules()}
    kinds = (nn.Embedding, nn.Dropout, nn.LayerNorm)
    outside = [m for m in architecture.module.modules() if m not in inside and isinstance(m, kinds)]
    entering, outputs = _watched(architecture, architecture.blocks[0], outside)
    for part, output in reversed(outputs.items()):
        if torch.equal(output, entering):
            return part
    raise architecture.unsupported("no single part feeds its first block")


@torch.no_grad()
def _watched(
    architecture: Architecture, block: nn.Module, parts: Iterable[nn.Module]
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
        architecture.logits(torch.tensor(_PROBE))
    return entering[0], outputs
