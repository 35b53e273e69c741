"""A model that the caller has loaded, borrowed without changing it."""

import copy
from typing import Any

import transformers
from torch import nn

from evalsure.core.errors import InputError
from evalsure.models.local.chat import ChatTemplate
from evalsure.models.local.checkpoint import not_causal
from evalsure.models.local.network import Network
from evalsure.models.local.tokens import Tokenizer
from evalsure.models.local.translator import Translator


def borrow(model: Any, tokenizer: Any) -> tuple[str, Any, Translator]:
    """The name, a stand-in for the module, and the translator of a model or a bridge to one."""
    # A TransformerLens bridge wraps a transformers model, and carries its tokenizer.
    original: Any = getattr(model, "original_model", model)
    if not issubclass(type(original), transformers.PreTrainedModel):
        raise InputError(
            f"The model is of type {type(model).__name__}, which cannot be looked into. Give a "
            "Hub id, a folder, a transformers model or a TransformerLens bridge."
        )
    name = original.name_or_path or type(original).__name__
    if original.config.is_encoder_decoder or original.get_output_embeddings() is None:
        raise not_causal(name, type(original).__name__)
    tokenizer = getattr(model, "tokenizer", None) if tokenizer is None else tokenizer
    if tokenizer is None or isinstance(tokenizer, str):
        tokenizer = _named_tokenizer(tokenizer or original.name_or_path or "", name)
    module = _stand_in(original, name)
    window = getattr(module.config.get_text_config(), "max_position_embeddings", None)
    network = Network(module, window if window and window > 0 else None)
    if not network.is_causal():
        raise not_causal(name, type(original).__name__)
    stated = tokenizer.chat_template or {}
    template = ChatTemplate(tokenizer, stated if isinstance(stated, dict) else {"default": stated})
    translator = Translator(
        tokenizer=Tokenizer(tokenizer),
        template=template,
        end_tokens=frozenset({tokenizer.eos_token_id, *template.end_of_turn()} - {None}),
        window=network.window,
        vocabulary=network.vocabulary,
    )
    return name, module, translator


def _stand_in(module: Any, name: str) -> Any:
    """A copy that shares the weights' memory, with modes, gradients and hooks of its own."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
    for weight in module.parameters():
        is_plain = type(weight) is nn.Parameter  # a quantised one holds more than its data
        shared[id(weight)] = nn.Parameter(weight.data, requires_grad=False) if is_plain else weight
    try:
        return copy.deepcopy(module, shared).eval()
    except Exception as error:  # anything may have been attached to it
        raise InputError(
            f"{name}: its modules cannot be copied ({error!s:.200}). Give its Hub id or folder."
        ) from error


def _named_tokenizer(source: str, name: str) -> Any:
    advice = f"{name}: its tokenizer could not be found. Pass it as tokenizer=."
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # each file format and library has errors of its own
        raise InputError(advice) from error
    # For a folder with none, transformers makes up an empty one.
    if not tokenizer.encode("a", add_special_tokens=False):
        raise InputError(advice)
    return tokenizer
