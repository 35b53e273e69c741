"""A model opened for inspection, from a name, a loaded module or a TransformerLens bridge."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evalsure.core.errors import InputError
from evalsure.core.model import Fingerprint, ModelOptions, model_fingerprint
from evalsure.interpret.anatomy import Anatomy
from evalsure.interpret.loaded import borrow
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.loading import load
from evalsure.models.local.patches import patched_name
from evalsure.models.local.setup import set_up
from evalsure.models.local.tokens import Tokenizer
from evalsure.models.local.translator import Translator
from evalsure.models.spec import local_name


@dataclass(frozen=True)
class Specimen:
    anatomy: Anatomy
    translator: Translator
    fingerprint: Fingerprint

    @property
    def name(self) -> str:
        return self.anatomy.name

    @property
    def tokenizer(self) -> Tokenizer:
        return self.translator.tokenizer

    def tokens(self, prompt: str, *, bos: bool = True) -> Tokens:
        """With exactly one BOS, or with `bos=False` by the tokenizer's own rule."""
        tokens = self.tokenizer.prompt(prompt)
        return self.tokenizer.with_one_bos(tokens) if bos else tokens

    def split(self, prompt: str, answer: str, *, bos: bool = True) -> tuple[Tokens, Tokens]:
        """The tokens of a prompt and of the answer that follows it, cut as for a likelihood."""
        context, (ending,) = self.tokenizer.split(prompt, [answer])
        return self.tokenizer.with_one_bos(context) if bos else context, ending

    def ids(self, prompt: Tokens, answer: Tokens) -> Tensor:
        """What is fed [1, tokens] to read every token of the answer."""
        fed, window = (*prompt, *answer[:-1]), self.translator.window
        if window is not None and len(fed) > window:
            raise InputError(
                f"The prompt and its answer have {len(fed) + 1:,} tokens, and the window of "
                f"{self.name} is {window:,}. Shorten them."
            )
        if (token := max(*prompt, *answer)) >= self.translator.vocabulary:
            raise InputError(
                f"{self.name}: the tokenizer gave token {token}, which the weights do not know. "
                "Use the tokenizer that the model was trained with."
            )
        return torch.tensor([fed])

    def logprobs(self, logits: Tensor) -> Tensor:
        """In float64, on the CPU."""
        logprobs = logits.cpu().double().log_softmax(-1)
        if logprobs[..., 0].isnan().any():  # one NaN spreads to its whole row
            raise InputError(f"{self.name}: its output is not a number. Use --dtype float32.")
        return logprobs

    def spelt(self, tokens: Tokens) -> list[str]:
        return [self.tokenizer.decode([token], continuing=True) for token in tokens]

    def span(self, tokens: Tokens, text: str) -> range:
        """The positions of the tokens that spell the last occurrence of `text`."""
        whole = self.tokenizer.decode(tokens, continuing=False)
        if not text.strip() or (start := whole.rfind(text.strip())) < 0:
            raise InputError(f'The subject "{text}" is not in the prompt. Copy it exactly.')
        end = start + len(text.strip())
        read = [self.tokenizer.decode(tokens[:n], continuing=False) for n in range(len(tokens) + 1)]
        first = next(n for n, so_far in enumerate(read) if len(so_far) > start) - 1
        # A token can end inside a character, so lengths alone do not show where the text ends.
        return range(first, next(n for n, so_far in enumerate(read) if so_far[:end] == whole[:end]))


def open_specimen(model: Any, options: ModelOptions, tokenizer: Any = None) -> Specimen:
    """`tokenizer` is for a loaded model; by default it is the bridge's, or found by name."""
    if not isinstance(model, str | Path):
        if given := next(iter(options.identity()), None):
            raise InputError(f"The model is already loaded, so {given}= does not apply. Remove it.")
        name, module, translator = borrow(model, tokenizer)
        dtype = str(module.dtype).removeprefix("torch.")
        fingerprint = model_fingerprint("transformers", name, dtype=dtype)
        return Specimen(Anatomy(module, name), translator, fingerprint)
    if tokenizer is not None:
        raise InputError(f"{model} has its own tokenizer, so tokenizer= does not apply. Remove it.")
    setup = set_up(local_name(str(model)), options)
    translator, network = load(setup)
    network.module.requires_grad_(False)
    name = patched_name(setup.checkpoint.name, setup.patches)
    return Specimen(Anatomy(network.module, name), translator, setup.fingerprint)
