"""A model opened for inspection: its parts, found from its structure and checked by its output."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evalsure.core.errors import InputError
from evalsure.core.model import Fingerprint, ModelOptions, model_fingerprint
from evalsure.core.wording import last_mention
from evalsure.models.local.borrowing import borrow, stand_in
from evalsure.models.local.checkpoint import set_up
from evalsure.models.local.jobs import Tokens
from evalsure.models.local.loading import load, ready
from evalsure.models.local.patches import patched_name
from evalsure.models.local.tokens import Tokenizer
from evalsure.models.local.translator import Translator
from evalsure.models.spec import local_name

# Given a part's output [rows, tokens, width]; returns its replacement, or None to leave it.
Change = Callable[[Tensor], Tensor | None]

_MLP_NAMES = ("mlp", "feed_forward", "ffn", "block_sparse_moe", "fc2")
_MIXER_NAMES = ("o_proj", "out_proj", "c_proj", "dense", "wo")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_SAMPLE = (3, 5, 7, 11)


class Architecture:
    def __init__(self, module: Any, name: str) -> None:
        self.module = module
        self.name = name
        self.device: torch.device = module.device
        self.embeddings: nn.Module = module.get_input_embeddings()
        self.blocks: Sequence[nn.Module] = self._find_blocks()
        self._extra_outputs: int | None = None  # None where a block returns a bare tensor
        self._own_hooks = [_hooks_in(block) for block in self.blocks]  # those that it came with
        self._check()

    def mlp(self, layer: int) -> nn.Module:
        """The part whose output the block's MLP adds to the residual stream."""
        children = dict(self.blocks[layer].named_children())
        found = next((children[name] for name in _MLP_NAMES if name in children), None)
        if found is None:
            raise self.unsupported("its blocks have no MLP under a usual name")
        return _before_residual(found)

    def attention(self, layer: int) -> nn.Module:
        if (found := _attention_in(self.blocks[layer])) is None:
            raise self.unsupported("its blocks have no attention under a usual name")
        return _before_residual(found)

    @cached_property
    def heads(self) -> int:
        """In a layer. Heads that share keys and values still have outputs of their own."""
        count = getattr(self.module.config.get_text_config(), "num_attention_heads", None)
        return count if isinstance(count, int) else 0

    @cached_property
    def mixers(self) -> dict[int, nn.Module]:
        """For each layer that has heads, the matrix whose input is their outputs, side by side."""
        found = {at: part for at, block in enumerate(self.blocks) if (part := _mixer_in(block))}
        widths = self._input_widths(found.values()) if self.heads else {}
        whole = {part for part, width in widths.items() if width % self.heads == 0}
        return {at: part for at, part in found.items() if part in whole}

    @cached_property
    def projections(self) -> list[nn.Module]:
        """The blocks' parts that are applied once, to [rows, tokens, width], token by token."""
        return [*self._input_widths(part for block in self.blocks for part in _token_wise(block))]

    def logits(
        self,
        ids: Tensor,
        read: slice | Sequence[int] = slice(-1, None),
        resume: tuple[int, Tensor] | None = None,
    ) -> Tensor:
        """Float32 logits [rows, positions read, vocabulary] for `ids` [rows, tokens].

        With `resume=(layer, state)`, blocks up to and including `layer` are not computed: `state`
        [rows, tokens, width] is taken as that block's output. It stands for the hooks that those
        blocks came with too; one added since could not act, and is refused. Gradients flow unless
        disabled.
        """
        with ExitStack() as stack:
            # Narrowing the head's input keeps what follows the head, such as soft-capping.
            head = self.module.get_output_embeddings()
            # On a mere slice, torch would read the whole matrix again for each row.
            hook = head.register_forward_pre_hook(lambda _, args: args[0][:, read].contiguous())
            stack.enter_context(hook)
            if resume:
                stack.enter_context(self._skipping(*resume))
            logits: Tensor = self.module(input_ids=ids.to(self.device), use_cache=False).logits
        return logits.float()

    def unembed(self, states: Tensor) -> Tensor:
        """Logits [n, vocabulary] of residual `states` [n, width], as the last block's output."""
        ids = torch.zeros(len(states), 1, dtype=torch.long)
        return self.logits(ids, resume=(len(self.blocks) - 1, states[:, None]))[:, 0]

    def unsupported(self, cause: str) -> InputError:
        return InputError(
            f"{self.name}: the {self.module.config.model_type} architecture is not supported "
            f"here, as {cause}. It can still be evaluated and probed with `evalsure run`."
        )

    def _input_widths(self, parts: Iterable[nn.Module]) -> dict[nn.Module, int]:
        """Of those parts that a pass applies once, to [rows, tokens, width]."""
        shapes: dict[nn.Module, list[Any]] = {part: [] for part in parts}

        def note(part: nn.Module, args: Any, kwargs: Any) -> None:
            shapes[part].append(args[0].shape if len(args) == 1 and not kwargs else ())

        with torch.no_grad(), ExitStack() as stack:
            for part in shapes:
                stack.enter_context(part.register_forward_pre_hook(note, with_kwargs=True))
            self.logits(torch.tensor([_SAMPLE, _SAMPLE]))
        return {
            part: seen[0][-1]
            for part, seen in shapes.items()
            if [shape[:-1] for shape in seen] == [(2, len(_SAMPLE))]
        }

    @contextmanager
    def _skipping(self, layer: int, state: Tensor) -> Iterator[None]:
        extra = self._extra_outputs
        output = state if extra is None else (state, *[None] * extra)
        with ExitStack() as stack:
            for at, block in enumerate(self.blocks[: layer + 1]):
                if _hooks_in(block) - self._own_hooks[at]:
                    raise ValueError(
                        f"A hook in block {at} cannot act on a pass from block {layer}."
                    )
                stack.enter_context(replacing(block, lambda *args, **kwargs: output))
                # They would be shown another block's output, and might change it in place.
                for hooks in _HOOKS:
                    stack.enter_context(_setting(block, hooks, {}))
            yield

    def _find_blocks(self) -> list[nn.Module]:
        layers = getattr(self.module.config.get_text_config(), "num_hidden_layers", None)
        # The decoder comes first, as a vision tower may be as deep.
        for part in (*self.module.get_decoder().modules(), *self.module.modules()):
            if isinstance(part, nn.ModuleList) and len(part) == layers:
                return list(part)
        raise self.unsupported("it has no single list of blocks")

    @torch.no_grad()
    def _check(self) -> None:
        """Resuming from a block's output must give the model's own logits."""
        ids = torch.tensor([_SAMPLE], device=self.device)
        outputs: list[Any] = []
        try:
            with ExitStack() as stack:
                for block in self.blocks:
                    hook = block.register_forward_hook(lambda _, __, out: outputs.append(out))
                    stack.enter_context(hook)
                expected = self.module(input_ids=ids, use_cache=False).logits[:, -1].float()
            self._extra_outputs = None if torch.is_tensor(outputs[0]) else len(outputs[0]) - 1
            first, last = _tensor_of(outputs[0]), _tensor_of(outputs[-1])
            found = (self.logits(ids, resume=(0, first))[:, 0], self.unembed(last[:, -1]))
        except Exception as error:  # an architecture may refuse in any way
            raise self.unsupported(f"its blocks cannot be run apart ({error!s:.100})") from error
        rounding = 100 * torch.finfo(self.module.dtype).eps * float(expected.abs().max()) + 1e-4
        agrees = all(torch.allclose(each, expected, rtol=0, atol=rounding) for each in found)
        if len(outputs) != len(self.blocks) or not agrees:
            raise self.unsupported("its blocks do not pass one residual stream along")


@dataclass(frozen=True)
class HookedModel:
    architecture: Architecture
    translator: Translator
    fingerprint: Fingerprint

    @property
    def name(self) -> str:
        return self.architecture.name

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
        if not text.strip() or (start := last_mention(text.strip(), whole)) < 0:
            raise InputError(f'The subject "{text}" is not in the prompt. Copy it exactly.')
        end = start + len(text.strip())
        read = [self.tokenizer.decode(tokens[:n], continuing=False) for n in range(len(tokens) + 1)]
        first = next(n for n, so_far in enumerate(read) if len(so_far) > start) - 1
        # A token can end inside a character, so lengths alone do not show where the text ends.
        return range(first, next(n for n, so_far in enumerate(read) if so_far[:end] == whole[:end]))


def open_hooked(model: Any, options: ModelOptions, tokenizer: Any = None) -> HookedModel:
    """`tokenizer` is for a loaded model; by default it is the bridge's, or found by name."""
    if not isinstance(model, str | Path):
        if given := next(iter(options.identity()), None):
            raise InputError(f"The model is already loaded, so {given}= does not apply. Remove it.")
        borrowed = borrow(model, tokenizer)
        name, (module, own) = borrowed.name, stand_in(borrowed)
        translator, _ = ready(name, module, own, borrowed.templates, ())
        dtype = str(module.dtype).removeprefix("torch.")
        fingerprint = model_fingerprint("transformers", name, dtype=dtype)
        return HookedModel(Architecture(module, name), translator, fingerprint)
    if tokenizer is not None:
        raise InputError(f"{model} has its own tokenizer, so tokenizer= does not apply. Remove it.")
    setup = set_up(local_name(str(model)), options)
    translator, network = load(setup)
    network.module.requires_grad_(False)
    name = patched_name(setup.checkpoint.name, setup.patches)
    return HookedModel(Architecture(network.module, name), translator, setup.fingerprint)


@contextmanager
def changing(part: nn.Module, change: Change) -> Iterator[None]:
    """Watch or replace a part's output, for the length of the block."""

    def hook(_: nn.Module, __: Any, output: Any) -> Any:
        new = change(_tensor_of(output))
        if new is None or torch.is_tensor(output):
            return new
        return (new, *output[1:])

    with part.register_forward_hook(hook):
        yield


def feeding(part: nn.Module, change: Change) -> AbstractContextManager[Any]:
    """Watch or replace a part's input, for the length of the block."""
    return part.register_forward_pre_hook(lambda _, args: change(args[0]))


def replacing(part: nn.Module, forward: Callable[..., Any]) -> AbstractContextManager[None]:
    """Call `forward` in place of a part's own, for the length of the block."""
    return _setting(part, "forward", forward)


@contextmanager
def _setting(part: nn.Module, name: str, value: Any) -> Iterator[None]:
    own = vars(part).get(name)
    vars(part)[name] = value
    try:
        yield
    finally:
        if own is None:
            del vars(part)[name]
        else:
            vars(part)[name] = own


def _hooks_in(block: nn.Module) -> set[int]:
    return {key for part in block.modules() for hooks in _HOOKS for key in vars(part)[hooks]}


def _attention_in(block: nn.Module) -> nn.Module | None:
    for name, child in block.named_children():
        if ("attn" in name or "attention" in name) and any(child.children()):
            return child
    return None


def _mixer_in(block: nn.Module) -> nn.Module | None:
    attention = _attention_in(block)
    # A hybrid's recurrent layers go by similar names, but have other heads or none.
    if attention is None or not re.search("(?<!Linear)Attention", type(attention).__name__):
        return None
    parts = attention.named_modules()
    return next((part for name, part in parts if name.split(".")[-1] in _MIXER_NAMES), None)


def _token_wise(part: nn.Module) -> Iterator[nn.Module]:
    """Its matrices; but a plain MLP whole, unless a hook inside it expects every token."""
    for name, child in part.named_children():
        is_plain_mlp = (
            name == "mlp"
            and len(inspect.signature(child.forward).parameters) == 1
            and all(map(_is_plain, child.children()))
        )
        if is_plain_mlp or isinstance(child, nn.Linear | Conv1D):
            yield child
        elif "expert" not in name:
            yield from _token_wise(child)


def _is_plain(part: nn.Module) -> bool:
    is_simple = isinstance(part, nn.Linear | Conv1D) or not [*part.parameters()]
    return is_simple and not part._forward_hooks and not part._forward_pre_hooks


def _before_residual(part: nn.Module) -> nn.Module:
    """BLOOM's parts add the residual stream themselves, after their last matrix."""
    if "residual" not in inspect.signature(part.forward).parameters:
        return part
    return [each for each in part.modules() if isinstance(each, nn.Linear)][-1]


def _tensor_of(output: Any) -> Tensor:
    tensor: Tensor = output if torch.is_tensor(output) else output[0]
    return tensor
