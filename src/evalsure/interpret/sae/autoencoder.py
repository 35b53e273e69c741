"""A sparse autoencoder's arithmetic, and whether it belongs to a model."""

import re
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.hashing import digest
from evalsure.core.model import UNKNOWN
from evalsure.interpret.anatomy import Anatomy
from evalsure.interpret.features import Autoencoder
from evalsure.interpret.hooked import Specimen
from evalsure.interpret.sae.hooks import Hook
from evalsure.interpret.sae.seen import SeenText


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

    def part(self, anatomy: Anatomy) -> nn.Module:
        """The module whose output it reads."""
        width, layers = anatomy.module.config.get_text_config().hidden_size, len(anatomy.blocks)
        if width != self.width or self.layer >= layers:
            raise InputError(
                f"{self.source}: it reads {self.hook} at width {self.width}, but {anatomy.name} "
                f"has blocks 0 to {layers - 1} of width {width}. Use the model that it was "
                f"trained on{f' ({self.model})' if self.model else ''}."
            )
        return self.hook.part(anatomy)

    def fitted(self, specimen: Specimen) -> tuple["Sae", list[Notice]]:
        """Refuses another model's autoencoder. The one returned is on the model's device."""
        anatomy = specimen.anatomy
        self.part(anatomy)
        doubts = self._doubts(specimen)
        moved = {
            name: value.to(anatomy.device)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        # TransformerLens centres only under LayerNorm, where the mean has no effect.
        centred = self.centred and any(
            isinstance(m, nn.LayerNorm) for m in anatomy.module.modules()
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

    def _doubts(self, specimen: Specimen) -> list[Notice]:
        weights = weights_of(specimen)
        if weights and weights == self.model_weights:
            return []
        theirs, ours = _plain_name(self.model or ""), _plain_name(specimen.name)
        if theirs == ours and not (weights and self.model_weights):
            return []
        related = _TUNED.sub("", theirs) == _TUNED.sub("", ours)
        # The name of a folder or of a loaded model may say nothing of what it holds.
        if self.model and not related and specimen.fingerprint.get("revision"):
            raise InputError(
                f"{self.source}: it was trained on {self.model}, not on {specimen.name}. Use that "
                "model. If the two are the same, correct model_name in a copy of cfg.json."
            )
        message = (
            f"The autoencoder was trained on {self.model or 'an unnamed model'}, whose weights "
            f"may not be those of {specimen.name}. Judge by the reconstruction whether it fits."
        )
        return [Notice(code="sae_other_model", message=message)]


_TUNED = re.compile(r"(it|instruct|chat)$")


def weights_of(specimen: Specimen) -> str | None:
    weights = specimen.fingerprint["weights"]
    return None if weights == UNKNOWN else digest(weights)


def _plain_name(name: str) -> str:
    """The same for a Hub id and TransformerLens's usual alias of it."""
    last = re.sub(r"-(v0\.1|hf)$", "", name.lower().rstrip("/").rpartition("/")[2])
    return re.sub(r"[^a-z0-9]", "", last).replace("gpt2small", "gpt2")
