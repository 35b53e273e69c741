"""A model that the user has loaded already, behind the `Model` protocol."""

import hashlib
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.model import COMMON_OPTIONS, Fingerprint, ModelOptions, model_fingerprint
from evalsure.core.record import digest
from evalsure.models.local.borrowing import Borrowed, borrow, stand_in
from evalsure.models.local.checkpoint import (
    BOS_RULE,
    IN_MEMORY,
    Checkpoint,
    Setup,
    check_chat,
    end_tokens_in,
    penalty_in,
    require_stack,
)
from evalsure.models.local.model import LocalModel
from evalsure.models.local.quantisers import quantisation_in, quantiser_packages

# Their versions are in the fingerprint, or they change no output.
_LIBRARIES = {"torch", "transformers", "peft", "accelerate", "bitsandbytes", "kernels"}
# What training switches on and off, and where the model came from.
_IDLE = {"training", "gradient_checkpointing", "use_cache", "name_or_path", "_name_or_path"}


class InMemoryModel(LocalModel):
    """Each `open` hashes the weights as they are then, so training may go on between runs."""

    def __init__(self, spec: Any, options: ModelOptions) -> None:
        options.allow_only(*COMMON_OPTIONS, because="The model is already loaded")
        self._borrowed = borrow(spec)
        tuned = "adapter, " if _has_adapter(self._borrowed.module) else ""
        super().__init__(f"{self._borrowed.name} ({tuned}{IN_MEMORY})", options)
        self.changes_unseen = _has_own_code(self._borrowed.module)

    async def open(self) -> Fingerprint:
        await self.close()
        # On this thread, so that Ctrl-C leaves nothing running on the user's weights.
        return self._start(_set_up(self._borrowed, self._options))


def _set_up(borrowed: Borrowed, options: ModelOptions) -> Setup:
    module, tokenizer = stand_in(borrowed)
    config = json.loads(module.config.to_json_string(use_diff=False))
    generation = getattr(getattr(module, "generation_config", None), "__dict__", {})
    checkpoint = Checkpoint(
        name=borrowed.name,
        label=Path(borrowed.name).name if Path(borrowed.name).is_absolute() else borrowed.name,
        folder=Path(),
        revision=None,
        config={key: value for key, value in config.items() if key not in _IDLE},
        weights=(),
        templates=borrowed.templates,
        end_tokens=end_tokens_in(config, generation),
        repetition_penalty=penalty_in(generation),
        weight_bytes=sum(weight.nbytes for weight in module.parameters()),
    )
    check_chat(checkpoint, options)
    return Setup(
        checkpoint=checkpoint,
        device=str(module.device),
        dtype=str(module.dtype).removeprefix("torch."),
        trust_remote_code=False,
        fingerprint=_fingerprint(checkpoint, module, tokenizer, options.model_version),
        stamps=[],
        in_memory=(module, tokenizer),
    )


def _fingerprint(
    checkpoint: Checkpoint, module: Any, tokenizer: Any, model_version: str | None
) -> Fingerprint:
    quantisation = quantisation_in(checkpoint.config)
    needed, optional = quantiser_packages(quantisation)
    used = (*needed, *optional, *(["peft"] if _has_adapter(module) else []))
    return model_fingerprint(
        "transformers",
        checkpoint.label,
        weights={IN_MEMORY: _weights_hash(checkpoint.name, module)},
        config=digest(json.dumps(checkpoint.config), json.dumps([*_layer_settings(module)])),
        tokenizer=_tokenizer_hash(tokenizer),
        chat_template=digest(checkpoint.templates) if checkpoint.templates else "none",
        end_tokens=[*checkpoint.end_tokens],
        repetition_penalty=checkpoint.repetition_penalty,
        bos=BOS_RULE,
        dtype=str(module.dtype).removeprefix("torch."),
        quantisation=quantisation or "none",
        device=module.device.type,
        stack=require_stack(checkpoint.name, optional=used),
        model_version=model_version,
    )


def _weights_hash(name: str, module: Any) -> str:
    """Of every byte. The state holds a quantiser's scales, and leaves out some buffers."""
    total = hashlib.sha256()
    for key, value in (dict(module.named_buffers()) | module.state_dict()).items():
        for tensor in _plain_tensors(value):
            if tensor.is_meta:
                raise InputError(
                    f"{name}: {key} is offloaded, so nothing would show that it changed. Load the "
                    "whole model, or save it and give the folder."
                )
            total.update(f"{key} {tensor.dtype} {tuple(tensor.shape)}".encode())
            flat = tensor.detach().cpu().contiguous().view(-1)
            total.update(flat.view(torch.uint8).numpy().data)
    return total.hexdigest()


def _plain_tensors(value: Any) -> Iterator[Tensor]:
    if hasattr(value, "__tensor_flatten__"):  # it wraps others, as torchao's do
        for inner in value.__tensor_flatten__()[0]:
            yield from _plain_tensors(getattr(value, inner))
    elif isinstance(value, Tensor):
        yield value


def _layer_settings(module: Any) -> Iterator[Any]:
    """What is no tensor, such as an adapter's scale and whether it is switched on."""
    for key, part in module.named_modules():
        own = {name: each for name, each in vars(part).items() if _is_setting(each)}
        yield key, type(part).__name__, {name: own[name] for name in sorted(own.keys() - _IDLE)}


def _is_setting(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(isinstance(k, str) and _is_setting(v) for k, v in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return isinstance(value, str | int | float)


def _tokenizer_hash(tokenizer: Any) -> str:
    sample = tokenizer.encode("a")  # this also clears the padding and truncation of its last use
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
    ends = (tokenizer.bos_token_id, tokenizer.eos_token_id)
    return digest(rules, sample, ends, str(tokenizer.model_max_length))


def _has_adapter(module: Any) -> bool:
    return any(_library(type(part)) == "peft" for part in module.modules())


def _has_own_code(module: Any) -> bool:
    """A hook or a layer of the user's own may read anything, so no hash can stand for it."""
    for part in module.modules():
        hooks = (*part._forward_pre_hooks.values(), *part._forward_hooks.values())
        code = (type(part), type(part).forward, part.forward, *hooks)
        if not _LIBRARIES.issuperset(map(_library, code)):
            return True
    return False


def _library(code: Any) -> str:
    code = code.func if isinstance(code, partial) else code
    # A wrapper takes the `__module__` of what it wraps, but keeps its own globals.
    home = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", "")
    return str(home).partition(".")[0]
