"""A model opened for inspection, from a name, a loaded module or a TransformerLens bridge."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalsure.attribution.anatomy import Anatomy
from evalsure.core.errors import InputError
from evalsure.core.model import Fingerprint, ModelOptions
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.loading import load
from evalsure.models.local.setup import set_up
from evalsure.models.local.tokens import Tokenizer
from evalsure.models.local.translator import Translator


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


def open_specimen(model: Any, options: ModelOptions) -> Specimen:
    if not isinstance(model, str | Path):
        raise InputError("A loaded model cannot be inspected yet.")
    setup = set_up(str(model).removeprefix("hf:"), options)
    translator, network = load(setup)
    network.module.requires_grad_(False)
    return Specimen(Anatomy(network.module, setup.checkpoint.name), translator, setup.fingerprint)
