"""Time the causal trace of gpt2's residual stream against one forward pass for each cell.

    python benchmarks/trace.py

The target: the same effects, at least 2.5 times as fast, in CPU time on one thread. The plain way
also batches its noise samples, unembeds one position, and skips the tokens before the subject.
"""

import sys
import time
from pathlib import Path

import torch

from evalsure.core.model import ModelOptions
from evalsure.interpret.hooked import open_hooked
from evalsure.interpret.trace import causal_trace, draw_noise

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.tracing import cell_by_cell

PROMPT, SUBJECT, ANSWER = "The Eiffel Tower is located in the city of", "The Eiffel Tower", " Paris"
TARGET, TOLERANCE = 2.5, 1e-3


def main() -> int:
    torch.set_num_threads(1)
    hooked = open_hooked("gpt2", ModelOptions(device="cpu"))
    architecture, (prompt, answer) = hooked.architecture, hooked.split(PROMPT, ANSWER)
    subject = hooked.span(prompt, SUBJECT)
    noise = draw_noise(architecture, len(prompt), subject, samples=10, seed=0)

    started = time.process_time()
    trace = causal_trace(hooked, prompt, answer, subject, kinds=("residual",))
    between = time.process_time()
    plain = cell_by_cell(
        architecture.module, architecture.blocks, prompt, answer, noise, first=subject.start
    )
    batched, one_by_one = between - started, time.process_time() - between

    effects = torch.tensor(trace.grids[0].effects[subject.start :])
    gap = float((effects - torch.tensor(plain)).abs().max())
    print(f"{effects.numel()} cells; clean {trace.clean:.4f}, corrupted {trace.corrupted:.4f}")
    print(f"cell by cell {one_by_one:.1f} s, batched {batched:.1f} s: {one_by_one / batched:.2f}x")
    print(f"largest difference in an effect: {gap:.1e}")
    return 0 if one_by_one / batched >= TARGET and gap < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
