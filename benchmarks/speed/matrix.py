"""Measures the machine's matrix throughput on a layer's shapes, without evalsure's code.

Reads the shapes from standard input. It runs in a process of its own, as it loads torch.
"""

import json
import sys
import time

import torch

ROWS = (128, 512, 2048)
TURNS = 5


def _unpacked(weight):
    return lambda rows: torch.nn.functional.linear(rows, weight)


def _transposed(weight):
    return _unpacked(weight.T.contiguous().T)


def _packed(weight):
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")


def gflops(layout, shapes, dtype, counts):
    """The best turn's, or 0 where torch lacks the layout."""
    best = 0.0
    try:
        products = [layout(torch.randn(shape).to(dtype)) for shape in shapes]
        for count in counts:
            inputs = [torch.randn(count, columns).to(dtype) for _, columns in shapes]
            work = 2 * count * sum(outputs * columns for outputs, columns in shapes)
            for _ in range(TURNS):
                start = time.perf_counter()
                for multiply, rows in zip(products, inputs, strict=True):
                    multiply(rows)
                best = max(best, work / (time.perf_counter() - start) / 1e9)
    except (AttributeError, RuntimeError):
        return 0.0
    return best


def throughput(shapes, dtype, counts=ROWS):
    return {
        "unpacked": max(gflops(each, shapes, dtype, counts) for each in (_unpacked, _transposed)),
        "packed": gflops(_packed, shapes, dtype, counts),
    }


if __name__ == "__main__":
    layer = json.load(sys.stdin)
    full, half = throughput(layer, torch.float32), throughput(layer, torch.bfloat16, ROWS[:1])
    if half["unpacked"] > full["unpacked"] / 2:  # emulated products are too slow to try larger
        half = throughput(layer, torch.bfloat16)
    print(json.dumps({"float32": full, "bfloat16": half}))
