"""A model's files, how it will run, and its fingerprint, without torch wherever possible."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError, install_hint
from evalsure.core.model import Fingerprint, ModelOptions, model_fingerprint
from evalsure.core.record import digest, file_sha256
from evalsure.models.local.patches import Patch, check_base, read_patches

# In the order that transformers prefers them. Each may be split into shards with an index.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.tiktoken")
_TOKENIZER = (*_VOCABULARIES, "tokeniz*", "merges.txt", "*_tokens.json", "special_tokens_map.json")
_SETTINGS = ("generation_config.json", "chat_template.*", "additional_chat_templates/*.jinja")
_ADAPTER = ("adapter_config.json", "adapter_model.*", "*adapters.safetensors")  # PEFT's, and MLX's
_NOT_CAUSAL = re.compile(r"For(MaskedLM|\w+Classification|QuestionAnswering)$")

_STACK = ("torch", "transformers", "tokenizers")
# NVIDIA, AMD, Windows' Linux subsystem, Jetson.
_GPU_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    name: str  # as the user gave it
    folder: Path
    revision: str | None  # the Hub commit; None for a folder
    config: dict[str, Any]
    weights: tuple[str, ...]  # file names, like the next two
    tokenizer: tuple[str, ...]
    code: tuple[str, ...]
    templates: dict[str, str]  # by name: "default", and sometimes "tool_use"
    end_tokens: tuple[int, ...]

    @property
    def weight_bytes(self) -> int:
        return sum((self.folder / name).stat().st_size for name in self.weights)

    @property
    def reasons(self) -> bool:
        """Whether its chat template has a place for thinking before the answer."""
        return any(re.search("think|reasoning", each, re.I) for each in self.templates.values())

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        return {name: _sha256(self.folder / name) for name in names}

    def stamps(self) -> list[tuple[int, int]]:
        """Sizes and times, to tell cheaply whether the files are still the ones hashed."""
        names = ("config.json", *self.weights, *self.tokenizer, *self.code)
        stats = [(self.folder / name).stat() for name in names]
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def locate(name: str, options: ModelOptions) -> Checkpoint:
    """Find a folder, or else download a Hub model."""
    code = ("*.py",) if options.trust_remote_code else ()
    folder, commit = _find(name, options.revision, code)
    try:
        return _read(name, folder.resolve(), commit, code)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{name}: a setting in its JSON files has the wrong form ({error}). Restore the file."
        ) from error


def _find(name: str, revision: str | None, code: Sequence[str]) -> tuple[Path, str | None]:
    folder = Path(name).expanduser()
    if folder.is_file():
        raise InputError(
            f"{name}: this is a file. Give the folder that holds config.json. A GGUF file needs "
            "a server such as llama.cpp, and then openai:NAME with --base-url."
        )
    if folder.is_dir():
        if revision is not None:
            raise InputError(f"{name}: a folder has no revisions. Leave out --revision.")
        return folder, None
    if folder.is_absolute() or name.startswith((".", "~")):
        raise InputError(f"{name}: no such folder. Check the path.")
    from evalsure.models.local.hub import download

    snapshot = download(name, revision, lambda names: _needed(names, code))
    return snapshot, snapshot.name


def _read(name: str, folder: Path, revision: str | None, code: Sequence[str]) -> Checkpoint:
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    if adapter := _matching(names, _ADAPTER):
        raise unmerged_adapter(name, adapter[0])
    if not (folder / "config.json").is_file():
        raise InputError(f"{name}: there is no config.json. Give a folder from save_pretrained().")
    config = _read_json(folder / "config.json")
    _check_causal(name, config)
    weights = _weights(name, folder, config)
    # transformers would make up an empty tokenizer.
    if not _matching(names, _VOCABULARIES):
        raise InputError(f"{name}: there is no tokenizer. Add it with tokenizer.save_pretrained().")
    return Checkpoint(
        name=name,
        folder=folder,
        revision=revision,
        config=config,
        weights=tuple(weights),
        tokenizer=_matching(names, _TOKENIZER),
        code=_matching(names, code),
        templates=_templates(folder),
        end_tokens=_end_tokens(config, _read_json(folder / "generation_config.json")),
    )


def _matching(names: Iterable[str], patterns: Sequence[str]) -> tuple[str, ...]:
    """The names that fit a pattern. A star stays within one folder."""
    return tuple(
        name
        for name in names
        if any(fnmatch(name, glob) and name.count("/") == glob.count("/") for glob in patterns)
    )


def _needed(names: list[str], code: Sequence[str]) -> tuple[str, ...]:
    """Of a repository's files, the small ones and the weights in one format."""
    if adapter := _matching(sorted(names), _ADAPTER):
        return adapter[:1]  # in the cache, it has the repository refused offline too
    layouts = [
        layout
        for whole in _WEIGHTS
        for layout in ([whole], [f"{whole}.index.json", "*-of-*" + Path(whole).suffix])
    ]
    weights = next((layout for layout in layouts if layout[0] in names), [])
    return _matching(names, (*_SETTINGS, *_TOKENIZER, *code)) + _matching(names, weights)


def _weights(name: str, folder: Path, config: dict[str, Any]) -> list[str]:
    usual = [whole + ending for whole in _WEIGHTS for ending in ("", ".index.json")]
    named = config.get("transformers_weights")
    found = next((file for file in ([named] if named else usual) if (folder / file).exists()), None)
    if found is None:
        raise InputError(
            f"{name}: there are no weights ({' or '.join(_WEIGHTS)}). Add them, or if a download "
            "was cut short, run again while online."
        )
    if not found.endswith(".json"):
        return [found]
    shards = sorted(set(_read_json(folder / found).get("weight_map", {}).values()))
    for shard in shards:
        if not (folder / shard).is_file():
            raise InputError(f"{name}: {found} lists {shard}, which is missing. Fetch it again.")
    return [found, *shards]


def _check_causal(name: str, config: dict[str, Any]) -> None:
    kind = (config.get("architectures") or [config.get("model_type", "this model")])[0]
    if config.get("is_encoder_decoder") or _NOT_CAUSAL.search(kind):
        raise not_causal(name, kind)


def not_causal(name: str, kind: str) -> InputError:
    return InputError(
        f"{name}: {kind} is not a causal language model. Give one that predicts the next token, "
        "or wrap this one in a function and give py:FILE:FUNCTION."
    )


def unmerged_adapter(name: str, sign: str) -> InputError:
    return InputError(
        f"{name}: it holds an adapter ({sign}), which evalsure does not apply. Merge it with "
        "peft's merge_and_unload(), save the model and its tokenizer to a new folder, and give "
        "that. To test the weights beside it, give a folder without the adapter."
    )


def _templates(folder: Path) -> dict[str, str]:
    """As in transformers, template files take the place of the tokenizer's setting."""
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (folder / "chat_template.jinja").is_file():
        files["default"] = folder / "chat_template.jinja"
    if files:
        return {key: path.read_text("utf-8", "replace") for key, path in files.items()}
    for file in ("tokenizer_config.json", "chat_template.json"):
        if stated := _read_json(folder / file).get("chat_template"):
            if isinstance(stated, list):
                return {entry["name"]: entry["template"] for entry in stated}
            return stated if isinstance(stated, dict) else {"default": stated}
    return {}


def _end_tokens(config: dict[str, Any], generation: dict[str, Any]) -> tuple[int, ...]:
    ends: set[int] = set()
    for settings in (generation, config, config.get("text_config") or {}):
        stated = settings.get("eos_token_id")
        if stated is not None:
            ends.update(stated if isinstance(stated, list) else [stated])
    return tuple(sorted(ends))


def _read_json(path: Path) -> dict[str, Any]:
    """A file of settings; an absent one has none."""
    if not path.exists():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}). Restore the file.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: not a JSON object. Restore the file.")
    return settings


def _sha256(path: Path) -> str:
    """The Hub cache names a large file's blob for its SHA-256, which saves reading it.

    Only one link is followed: a second may lead to a shared store named by another hash.
    """
    if path.is_symlink():
        blob = path.readlink()
        if blob.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", blob.name):
            return blob.name
    return file_sha256(path)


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
