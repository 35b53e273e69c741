"""Settles how a checkpoint will run, and its fingerprint, without torch wherever possible."""

import re
import sys
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from evalsure.core.errors import InputError, install_hint
from evalsure.core.hashing import digest
from evalsure.core.model import Fingerprint, ModelOptions, model_fingerprint
from evalsure.models.local.checkpoint import Checkpoint, locate
from evalsure.models.local.patches import Patch, check_base, read_patches

_STACK = ("torch", "transformers", "tokenizers")
# NVIDIA, AMD, Windows' Linux subsystem, Jetson.
_GPU_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")


@dataclass(frozen=True, kw_only=True)
class Setup:
    checkpoint: Checkpoint
    device: str
    dtype: str
    trust_remote_code: bool
    fingerprint: Fingerprint
    patches: tuple[Patch, ...] = ()
    stamps: list[tuple[int, int]]  # of the files when they were hashed


def set_up(name: str, options: ModelOptions) -> Setup:
    stack = require_stack(name)
    patches = read_patches(options.patch)
    device = _device(options.device)
    try:
        checkpoint = locate(name, options)
        if options.chat and "default" not in checkpoint.templates:
            raise InputError(
                f"{name}: this model has no chat template. Leave out --chat, or use its "
                "instruction-tuned version."
            )
        dtype = options.dtype or _default_dtype(checkpoint, device)
        stamps = checkpoint.stamps()
        fingerprint = _fingerprint(checkpoint, device, dtype, stack, options.model_version)
        if patches:
            check_base(patches, name, fingerprint["weights"])
            fingerprint["patches"] = [patch.sha256 for patch in patches]
        return Setup(
            checkpoint=checkpoint,
            device=device,
            dtype=dtype,
            trust_remote_code=options.trust_remote_code,
            stamps=stamps,
            fingerprint=fingerprint,
            patches=patches,
        )
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error}). Check its permissions.") from None


def _fingerprint(
    checkpoint: Checkpoint, device: str, dtype: str, stack: str, model_version: str | None
) -> Fingerprint:
    return model_fingerprint(
        "transformers",
        # A folder is the same model wherever it lies.
        checkpoint.name if checkpoint.revision else checkpoint.folder.name,
        revision=checkpoint.revision,
        weights={**checkpoint.hashes(checkpoint.weights)},
        config=digest(checkpoint.config),
        code=digest(checkpoint.hashes(checkpoint.code)) if checkpoint.code else None,
        tokenizer=digest(checkpoint.hashes(checkpoint.tokenizer)),
        chat_template=digest(checkpoint.templates) if checkpoint.templates else "none",
        end_tokens=[*checkpoint.end_tokens],
        bos="the tokenizer's rule",
        dtype=dtype,
        quantisation=checkpoint.config.get("quantization_config") or "none",
        device=device.partition(":")[0],
        stack=stack,
        model_version=model_version,
    )


def require_stack(name: str) -> str:
    """The versions of the packages that run a model."""
    try:
        return ", ".join(f"{package} {version(package)}" for package in _STACK)
    except PackageNotFoundError as error:
        raise InputError(
            f"{name}: a local model needs {error.name}, which is not installed. "
            + install_hint("local")
        ) from None


def _device(asked: str | None) -> str:
    if asked == "cpu" or (asked is None and _surely_no_gpu()):
        return "cpu"
    if asked is not None and not re.fullmatch(r"mps|cuda(:\d+)?", asked):
        raise InputError(f'"{asked}" is not a device. Use cpu, cuda, cuda:N or mps.')
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    device = "cuda:0" if asked == "cuda" else asked or present[0]
    if device not in present:
        raise InputError(
            f'torch {version("torch")} finds no device "{asked}". Use {" or ".join(present)}, or '
            "install a build of torch for your GPU."
        )
    return device


def _surely_no_gpu() -> bool:
    """Asking torch costs seconds, which a run that makes no call should not pay."""
    if version("torch").endswith("+cpu"):
        return True
    return sys.platform == "linux" and not any(Path(node).exists() for node in _GPU_NODES)


def _default_dtype(checkpoint: Checkpoint, device: str) -> str:
    saved = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")
    return str(saved) if device != "cpu" and saved in ("bfloat16", "float16") else "float32"
