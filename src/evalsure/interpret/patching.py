"""Noisy forward passes with clean states put back, computing only what that can change.

Restoring a token at a layer leaves every earlier layer, and every earlier token, as in the noisy
run. So a pass resumes from that layer, and each projection takes its earlier tokens from a record.
The same holds where the states come from another prompt, and there is no noise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from evalsure.interpret.anatomy import changing, replacing
from evalsure.interpret.hooked import Specimen
from evalsure.models.local.jobs import Tokens

Outputs = dict[nn.Module, Tensor]  # each [rows, tokens, width]
Patch = tuple[int, Sequence[nn.Module]]  # its first layer, and its parts

# These bound the memory, for prompts no longer than they are.
_TOKENS_RECORDED = 256
_TOKENS_IN_A_BATCH = 1024
_TOKENS_READ = 128


class Patcher:
    """For one prompt and answer. Probabilities are of the whole answer, in float64."""

    def __init__(self, specimen: Specimen, prompt: Tokens, answer: Tokens) -> None:
        self.specimen, self.anatomy = specimen, specimen.anatomy
        self.ids = specimen.ids(prompt, answer)
        self.length = self.ids.shape[1]
        self._answer = torch.tensor(answer)
        self._rows = max(1, min(_TOKENS_IN_A_BATCH // self.length, _TOKENS_READ // len(answer)))

    def clean(self, parts: Iterable[nn.Module]) -> tuple[float, Outputs]:
        with self._recording(parts, rows=1) as outputs:
            return float(self._probabilities(1)), outputs

    def noisy(self, noise: Tensor) -> Tensor:
        """[rows], with `noise` [rows, tokens, width] added to the embeddings."""
        return torch.cat([self._with_noise(rows) for rows in torch.split(noise, self._rows)])

    def restored(
        self, noise: Tensor, clean: Outputs, positions: range, patches: Sequence[Patch]
    ) -> Tensor:
        """[patches, positions, noise samples]."""
        groups = torch.split(noise, max(1, min(self._rows, _TOKENS_RECORDED // self.length)))
        return torch.cat([self._sweep(each, clean, positions, patches) for each in groups], dim=2)

    def transplanted(self, other: Outputs, start: int, patches: Sequence[Patch]) -> Tensor:
        """[patches], with every token from `start` on taken from the end of another run."""
        aligned = {
            part: nn.functional.pad(states[:, start - self.length :], (0, 0, start, 0))
            for part, states in other.items()
        }
        silence = torch.zeros(1, self.length, 1, device=self.anatomy.device)
        return self._sweep(
            silence, aligned, range(start, start + 1), patches, onward=True
        ).flatten()

    def _sweep(
        self,
        noise: Tensor,
        clean: Outputs,
        positions: range,
        patches: Sequence[Patch],
        *,
        onward: bool = False,
    ) -> Tensor:
        blocks, projections = self.anatomy.blocks, self.anatomy.projections
        with self._recording([*blocks, *projections], len(noise)) as noisy:
            self._with_noise(noise)
        cells = torch.tensor([*product(positions, range(len(noise)))], device=self.anatomy.device)

        def run(layer: int, parts: Sequence[nn.Module], batch: Tensor) -> Tensor:
            position, sample = batch.unbind(1)
            token = torch.arange(self.length, device=batch.device)
            live = token >= position[:, None]
            at = live if onward else token == position[:, None]
            with ExitStack() as stack:
                for part in projections:
                    sparing = partial(_sparing, part.forward, noisy[part], sample, live)
                    stack.enter_context(replacing(part, sparing))
                if parts[0] is blocks[layer]:
                    resume = layer, _restore(clean[parts[0]], at, noisy[parts[0]][sample])
                    return self._with_noise(noise[sample], resume)
                for part in parts:
                    stack.enter_context(changing(part, partial(_restore, clean[part], at)))
                before = (layer - 1, noisy[blocks[layer - 1]][sample]) if layer else None
                return self._with_noise(noise[sample], before)

        found = [
            run(*patch, batch) for patch in patches for batch in torch.split(cells, self._rows)
        ]
        return torch.cat(found).view(len(patches), len(positions), len(noise))

    def _with_noise(self, noise: Tensor, resume: tuple[int, Tensor] | None = None) -> Tensor:
        with changing(self.anatomy.embeddings, lambda out: out + noise.to(out)):
            return self._probabilities(len(noise), resume)

    def _probabilities(self, rows: int, resume: tuple[int, Tensor] | None = None) -> Tensor:
        read = slice(-len(self._answer), None)
        logits = self.anatomy.logits(self.ids.repeat(rows, 1), read, resume)
        logprobs = self.specimen.logprobs(logits)
        return logprobs[:, torch.arange(len(self._answer)), self._answer].sum(1).exp()

    @contextmanager
    def _recording(self, parts: Iterable[nn.Module], rows: int) -> Iterator[Outputs]:
        outputs: Outputs = {}

        def keep(part: nn.Module, output: Tensor) -> None:
            outputs[part] = output.reshape(rows, self.length, -1).clone()

        with ExitStack() as stack:
            for part in parts:
                stack.enter_context(changing(part, partial(keep, part)))
            yield outputs


def _restore(clean: Tensor, at: Tensor, output: Tensor) -> Tensor:
    """`at` [rows, tokens] marks what is restored. Some MLPs see rows and tokens as one axis."""
    return torch.where(at[..., None], clean, output.reshape(*at.shape, -1)).view(output.shape)


def _sparing(
    forward: Callable[[Tensor], Tensor], noisy: Tensor, sample: Tensor, live: Tensor, given: Tensor
) -> Tensor:
    output = noisy.index_select(0, sample)
    output[live] = forward(given[live][None])[0]
    return output
