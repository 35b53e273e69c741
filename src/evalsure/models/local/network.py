"""Batched forward passes of a transformers module.

Architectures differ in what they allow, and several accept an argument only to ignore it. So each
shortcut is first tried on a few tokens against a bare forward pass.
"""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from evalsure.models.local.jobs import Tokens

# "padded": prompts of any length share a cache. "unpadded": only prompts of one length do.
# "uncached": every step reads the whole text again.
Decoding = Literal["padded", "unpadded", "uncached"]

_COARSE = 0.008  # of `_rounding`: Pythia is at 0.012, and GPT-2 under 0.004
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_RECURRENT_LAYERS = {"linear_attention", "conv", "hybrid", "hybrid_sliding", "mamba", "recurrent"}
_SAMPLE = (11, 48, 85, 122, 159, 196, 233, 270, 307)

_CPU_LOGITS, _GPU_LOGITS = 2**25, 2**28  # in one pass

# Only torch's own allocator on CUDA has an exception for it.
_NO_MEMORY = (
    *("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size"),
    "CUBLAS_STATUS_ALLOC_FAILED",
)
_UNKNOWN = 4 * 2**30
# A container's limit and its use, under the two versions of control groups.
_LIMITS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in _NO_MEMORY)
    )


def _rounding(logits: Tensor, dtype: torch.dtype) -> float:
    """How far rounding alone may move a log-probability. Pythia's logits exceed 1,000."""
    size = logits.amax(-1).nan_to_num(posinf=0, neginf=0).abs().max().item()
    return 1e-3 + 1e-5 * size if dtype == torch.float32 else 0.5 + 2 * torch.finfo(dtype).eps * size


def probe(module: Any) -> Tensor:
    """Float32 logits [10, vocabulary] from a bare pass, which ends with the last known token."""
    size = module.get_input_embeddings().weight.shape[0]
    ids = [*(token % min(size, 251) for token in _SAMPLE), size - 1]
    with torch.no_grad():
        logits: Tensor = module(
            input_ids=torch.tensor([ids], device=module.device), use_cache=False
        ).logits
    return logits[0].float().cpu()


def is_same(found: Tensor, expected: Tensor) -> bool:
    """Whether two results of `probe` differ only by float32's rounding."""
    return found.shape == expected.shape and torch.allclose(
        found.log_softmax(-1),
        expected.log_softmax(-1),
        rtol=0,
        atol=_rounding(expected, torch.float32),
        equal_nan=True,
    )


def is_stateful(module: Any) -> bool:
    """Whether some layer carries a state from token to token, other than keys and values."""
    config = module.config.get_text_config()
    kinds = (getattr(config, key, None) or () for key in ("layer_types", "layers_block_type"))
    takes = inspect.signature(module.forward).parameters
    return (
        any(kind in _RECURRENT_LAYERS for stated in kinds for kind in stated)
        or any(name in takes for name in ("cache_params", "state"))
        or any(name in config.model_type for name in ("mamba", "rwkv", "xlstm"))
        or any(isinstance(part, torch.nn.Conv1d) for part in module.get_decoder().modules())
    )


def _precision(module: Any) -> torch.dtype:
    """Quantised layers mostly multiply in half precision or less, whatever the model's dtype."""
    if module.dtype != torch.float32 or not getattr(module, "is_quantized", False):
        dtype: torch.dtype = module.dtype
        return dtype
    four_bit = [part for part in module.modules() if type(part).__module__.startswith("bitsandb")]
    is_full = four_bit and all(
        getattr(part, "compute_dtype", None) == torch.float32
        and not getattr(part, "support_avx512bf16_for_cpu", False)
        for part in four_bit
    )
    return torch.float32 if is_full else torch.bfloat16


def _mixes_rows(module: Any) -> bool:
    """LLM.int8() picks its outlier features from all the tokens of a pass."""
    return any(type(part).__name__ == "Linear8bitLt" for part in module.modules())


def _token_bytes(config: Any, dtype: torch.dtype) -> int:
    """An estimate of what a cache takes for each token."""

    def size(name: str, default: int) -> int:
        stated = getattr(config, name, None)
        return stated if isinstance(stated, int) and stated > 0 else default

    heads = size("num_attention_heads", 1)
    width = size("hidden_size", 4096) * size("num_key_value_heads", heads) // heads
    return 2 * size("num_hidden_layers", 32) * width * dtype.itemsize


class Network:
    def __init__(self, module: Any, window: int | None) -> None:
        self.module = module
        self.window = window
        self.device: torch.device = module.device
        self.vocabulary: int = module.get_input_embeddings().weight.shape[0]
        self._accepts = inspect.signature(module.forward).parameters
        self.takes_positions = "position_ids" in self._accepts
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepts), None)

        config = module.config.get_text_config()
        self.tokens_fed = self.positions_read = 0
        self.token_bytes = _token_bytes(config, module.dtype)
        # The sample holds the padding token, which some architectures treat apart even in text.
        sample = (*_SAMPLE[:3], getattr(config, "pad_token_id", None) or 0, *_SAMPLE[4:])
        self.sample = tuple(token % self.vocabulary for token in sample)
        with torch.inference_mode():
            ids = torch.tensor([self.sample], device=self.device)
            logits = module(input_ids=ids, use_cache=False).logits[0].float()
        self._expected = logits.log_softmax(-1)  # [9, vocabulary]
        self._is_full = (precision := _precision(module)) == torch.float32
        self._tolerance = _rounding(logits, precision)
        # In such a model any change in the order of sums moves a log-likelihood by over 0.001.
        self.rounds_coarsely = (self._is_full and self._tolerance > _COARSE) or _mixes_rows(module)
        self._narrows = not self.rounds_coarsely  # for the trial, which then decides
        self._narrows &= self.agrees(lambda: self.read([self.sample], [[2, 8]]), [2, 8])

    @cached_property
    def pads(self) -> bool:
        # LongRoPE rescales every row once the batch's longest passes a threshold.
        rope = str(getattr(self.module.config.get_text_config(), "rope_parameters", ""))
        return "longrope" not in rope and self.agrees(
            lambda: self.read([self.sample[:3], self.sample], [[2], [8]]), [2, 8]
        )

    def is_causal(self) -> bool:
        """Whether predictions ignore the tokens after them."""
        other = (*self.sample[:2], *[self.sample[0]] * 7)
        if self.agrees(lambda: self.read([other], [range(9)])[:2], [0, 1]):
            return True
        # Where the tokens of a pass are quantised together, only rows of one pass compare.
        rows = self.read([self.sample, other], [[0, 1], [0, 1]]).log_softmax(-1)
        return torch.allclose(rows[:2], rows[2:], rtol=0, atol=self._tolerance, equal_nan=True)

    @cached_property
    def decoding(self) -> Decoding:
        # Padding would flow into a recurrent state. Without position ids it may shift positions,
        # by less than half precision lets the trial see.
        may_pad = (
            self.pads and not is_stateful(self.module) and (self.takes_positions or self._is_full)
        )
        if may_pad and self.agrees(lambda: self._try_decoding("padded", 2), [5, 1, 6, 2, 3]):
            return "padded"
        if self.agrees(lambda: self._try_decoding("unpadded", 6), [5, 5, 6, 6, 7]):
            return "unpadded"
        return "uncached"

    def read(self, rows: Sequence[Tokens], positions: Sequence[Sequence[int]]) -> Tensor:
        """Logits [all positions, vocabulary] of the token after each position.

        Rows are padded on the right, where a causal model cannot see it.
        """
        ids, mask = self.pad(rows, left=False)
        return self.forward(ids, positions, attention_mask=mask, use_cache=False)[0]

    def pad(self, rows: Sequence[Tokens], *, left: bool) -> tuple[Tensor, Tensor | None]:
        """Ids [rows, width], and a mask if they need one. It comes from lengths, never from ids."""
        width = max(map(len, rows))
        ids = torch.zeros(len(rows), width, dtype=torch.long)
        mask = torch.zeros_like(ids)
        for at, row in enumerate(rows):
            span = slice(width - len(row), width) if left else slice(len(row))
            ids[at, span], mask[at, span] = torch.tensor(row), 1
        return ids.to(self.device), None if mask.all() else mask.to(self.device)

    @torch.inference_mode()
    def forward(
        self, ids: Tensor, positions: Sequence[Sequence[int]], cache: Any = None, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """Logits [all positions, vocabulary] in float32, and the new cache."""
        rows = [row for row, read in enumerate(positions) for _ in read]
        columns = [column for read in positions for column in read]
        if not self.takes_positions:
            inputs.pop("position_ids", None)
        if cache is not None and self._cache_name:
            inputs[self._cache_name] = cache
        with ExitStack() as hooks:
            if self._narrows:
                # Narrowing the head's input keeps what follows the head, such as soft-capping.
                head = self.module.get_output_embeddings()
                hook = head.register_forward_pre_hook(lambda _, args: args[0][rows, columns][None])
                hooks.callback(hook.remove)
            output = self.module(input_ids=ids, **inputs)
        logits = output.logits[0] if self._narrows else output.logits[rows, columns]
        self.tokens_fed += ids.numel()
        self.positions_read += len(rows) if self._narrows else ids.numel()
        return logits.float(), getattr(output, self._cache_name or "", None)

    def agrees(self, attempt: Callable[[], Tensor], positions: list[int]) -> bool:
        """Whether its logits mean what the bare pass's do, at these positions of `sample`."""
        try:
            found, expected = attempt().float().log_softmax(-1), self._expected[positions]
        except Exception as error:  # an architecture may refuse a shortcut in any way
            if is_out_of_memory(error):
                raise
            return False
        return found.shape == expected.shape and torch.allclose(
            found, expected, rtol=0, atol=self._tolerance, equal_nan=True
        )

    def _try_decoding(self, decoding: Decoding, length: int) -> Tensor:
        """Start two rows, advance both, drop the first, and advance the other."""
        sample = self.sample
        batch = DecodingBatch(self, [sample[:6], sample[:length]], decoding)
        list(batch.prefill(tokens_a_pass=6))
        seen = [batch.logits]
        batch.advance([0, 1], [sample[6], sample[length]])
        seen.append(batch.logits)
        batch.advance([1], [sample[length + 1]])
        return torch.cat([*seen, batch.logits])


class DecodingBatch:
    """Sequences that grow a token at a time."""

    logits: Tensor  # [rows, vocabulary], of each row's next token

    def __init__(self, network: Network, prompts: Sequence[Tokens], decoding: Decoding) -> None:
        self._network = network
        self._decoding = decoding
        self._ids, self._mask = network.pad(prompts, left=True)
        self._cache: Any = None
        self._fed = 0  # the columns that the cache holds

    @property
    def logprobs(self) -> Tensor:
        return self.logits.log_softmax(-1)

    def prefill(self, tokens_a_pass: int) -> Iterator[None]:
        """Read the prompts, pausing after each forward pass."""
        rows, width = self._ids.shape
        # Not every recurrent layer can take several tokens on top of a state.
        stride = max(1, tokens_a_pass // rows) if self._decoding == "padded" else width
        for start in range(0, width, stride):
            self._feed(min(start + stride, width))
            yield

    @torch.inference_mode()
    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Keep only `rows`, and add a token to each."""
        kept = self._ids.new_tensor(rows)
        if self._cache is not None and len(rows) < len(self._ids):
            self._cache.reorder_cache(kept)
        column = self._ids.new_tensor(tokens)[:, None]
        self._ids = torch.cat([self._ids[kept], column], dim=1)
        if self._mask is not None:
            self._mask = torch.cat([self._mask[kept], torch.ones_like(column)], dim=1)
        self._feed(self._ids.shape[1])

    def _feed(self, end: int) -> None:
        ids = self._ids[:, self._fed : end]
        inputs: dict[str, Any] = {"use_cache": self._decoding != "uncached"}
        if self._mask is not None:
            mask = inputs["attention_mask"] = self._mask[:, :end]
            inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, self._fed :]
        last = [[ids.shape[1] - 1]] * len(ids)
        self.logits, cache = self._network.forward(ids, last, self._cache, **inputs)
        if self._decoding != "uncached":
            self._cache, self._fed = cache, end


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    found = []
    with suppress(OSError, ValueError):
        found.append(1024 * _entry(Path("/proc/meminfo"), "MemAvailable:"))
    groups = Path("/sys/fs/cgroup")
    for limit, statistics, used in _LIMITS:
        with suppress(OSError, ValueError):  # "max" stands for no limit
            found.append(int((groups / limit).read_text()) - _entry(groups / statistics, used))
    if not found:
        with suppress(AttributeError, OSError, ValueError):
            found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
    # Workers on one machine cannot see what the others are about to take.
    share = float(os.environ.get("EVALSURE_MEMORY_SHARE", 1))
    return max(0, int(share * min(found, default=_UNKNOWN)))


def cache_bytes(device: torch.device) -> int:
    """The share for keys and values. Main memory has other users, and fails without warning."""
    return available_bytes(device) // (2 if device.type == "cuda" else 4)


def most_reads(network: Network) -> int:
    """How many positions one pass may project onto the vocabulary."""
    device = network.device
    logits = _CPU_LOGITS if device.type == "cpu" else min(_GPU_LOGITS, cache_bytes(device) // 32)
    return max(1, logits // network.vocabulary)


def _entry(table: Path, name: str) -> int:
    words = table.read_text().split()
    return int(words[words.index(name) + 1])
