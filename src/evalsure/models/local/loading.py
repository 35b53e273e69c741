"""Loads the tokenizer and the weights, and refuses a model whose answers would be wrong."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch
import transformers

from evalsure.core.errors import EvalsureError, InputError, RunStopped
from evalsure.models.local.checkpoint import Setup, not_causal, unmerged_adapter
from evalsure.models.local.jobs import Engine
from evalsure.models.local.network import Network, is_out_of_memory
from evalsure.models.local.patches import apply_patches
from evalsure.models.local.plain import PlainEngine
from evalsure.models.local.prefix import PrefixEngine
from evalsure.models.local.tokens import ChatTemplate, Tokenizer
from evalsure.models.local.translator import Translator
from evalsure.models.local.tree_network import TreeNetwork

_WINDOW_KEYS = ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len")
_ADAPTER_WEIGHT = re.compile(r"(^|[._])(lora|ia3|adapters?)([._]|$)", re.IGNORECASE)
_NO_LIMIT = 10**9  # a tokenizer with no limit states a huge one
# transformers changes torch's default dtype while it loads, so two models must take turns.
_LOADING = Lock()


def load(setup: Setup) -> tuple[Translator, Network]:
    checkpoint = setup.checkpoint
    with _loading(setup):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, **_source(setup))
    tokenizer = load_tokenizer(setup)
    with _loading(setup):
        module = _load_weights(setup, config)
        if checkpoint.stamps() != setup.stamps:
            raise RunStopped(
                f"{checkpoint.name}: its files changed after they were hashed. Run again once "
                "nothing is writing to them."
            )
        apply_patches(module, setup.patches, checkpoint.name)
        network = Network(module, _window(module.config.get_text_config(), tokenizer))
        if not network.is_causal():
            raise not_causal(checkpoint.name, type(module).__name__)
    template = ChatTemplate(tokenizer, checkpoint.templates)
    ends = {*checkpoint.end_tokens, tokenizer.eos_token_id, *template.end_of_turn()}
    translator = Translator(
        tokenizer=Tokenizer(tokenizer),
        template=template,
        end_tokens=frozenset(ends - {None}),
        window=network.window,
        vocabulary=network.vocabulary,
    )
    return translator, network


def engine_for(network: Network) -> Engine:
    tree = TreeNetwork(network)
    return (
        PrefixEngine(tree) if not network.rounds_coarsely and tree.holds() else PlainEngine(network)
    )


def load_tokenizer(setup: Setup) -> Any:
    with _loading(setup):
        return transformers.AutoTokenizer.from_pretrained(setup.checkpoint.folder, **_source(setup))


def _source(setup: Setup) -> dict[str, Any]:
    # An explicit False keeps transformers from asking at the terminal.
    return {"local_files_only": True, "trust_remote_code": setup.trust_remote_code}


def _load_weights(setup: Setup, config: Any) -> Any:
    checkpoint = setup.checkpoint
    is_custom = "AutoModelForCausalLM" in checkpoint.config.get("auto_map", {})
    if not is_custom and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise not_causal(checkpoint.name, config.model_type)
    # Quantised weights cannot be moved once loaded.
    is_quantised = bool(checkpoint.config.get("quantization_config"))
    loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint.folder,
        dtype=getattr(torch, setup.dtype),
        device_map=setup.device if is_quantised else None,
        ignore_mismatched_sizes=True,  # so that they are reported, and refused below
        output_loading_info=True,
        **_source(setup),
    )
    module, report = loaded
    # transformers drops the weights that it has no place for.
    if unused := sorted(filter(_ADAPTER_WEIGHT.search, report["unexpected_keys"])):
        raise unmerged_adapter(checkpoint.name, unused[0])
    random = sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})
    if random:
        raise InputError(
            f"{checkpoint.name}: {len(random)} of the weights, such as {random[0]}, are missing or "
            "do not fit config.json, and would be random. Give a whole checkpoint of a causal "
            "language model."
        )
    return (module if is_quantised else module.to(setup.device)).eval()


def _window(config: Any, tokenizer: Any) -> int | None:
    stated = [*(getattr(config, key, None) for key in _WINDOW_KEYS), tokenizer.model_max_length]
    return next((size for size in stated if isinstance(size, int) and 0 < size < _NO_LIMIT), None)


@contextmanager
def _loading(setup: Setup) -> Iterator[None]:
    with _LOADING:
        _silence()
        try:
            yield
        except EvalsureError:
            raise
        except Exception as error:  # each file format and library has errors of its own
            raise _explained(error, setup) from error


def _silence() -> None:
    """For the whole process, as models also warn while they run."""
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        logging: Any = transformers.logging
        logging.set_verbosity(logging.CRITICAL)
        logging.disable_progress_bar()
        warnings.filterwarnings("ignore", module=r"transformers(\.|$)")


def _explained(error: Exception, setup: Setup) -> EvalsureError:
    name, cause = setup.checkpoint.name, " ".join(str(error).split())
    if is_out_of_memory(error):
        return RunStopped(
            f"{name}: the weights do not fit in the memory of {setup.device}. Use --dtype "
            "bfloat16, another --device or a smaller model."
        )
    if "trust_remote_code" in cause and not setup.trust_remote_code:
        return InputError(
            f"{name}: this model runs Python code of its own. Read that code, and if you trust "
            "it, pass --trust-remote-code."
        )
    if isinstance(error, ImportError):
        return InputError(f"{name}: it needs a package that is missing. {cause:.300}")
    return InputError(
        f"{name}: transformers {transformers.__version__} cannot load it ({cause:.300}). If a "
        "file is damaged, fetch it again; if the architecture is new, upgrade transformers."
    )
