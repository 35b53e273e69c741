"""Run the same items on the CPU and on CUDA, and compare their answers and their speed.

    python benchmarks/devices.py MODEL DATA

DATA is the folder of mmlu/, hellaswag/ and gsm8k/. Times include loading the weights.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import evalsure

TASKS = {
    "mmlu": {"limit": 300},
    "hellaswag": {"limit": 300},
    "gsm8k": {"limit": 64, "max_tokens": 64},
}
DEVICES = (("cpu", "float32"), ("cuda", "float32"), ("cuda", "bfloat16"))


def outputs(task, model, data, device, dtype):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        options = {"data": data / task, "device": device, "dtype": dtype, **TASKS[task]}
        report = evalsure.run(task, model, out=out, chat=False, progress=False, **options)
        return [trial.output for trial in report.trials()], time.perf_counter() - start


def difference(reference, found):
    pairs = [*zip(reference, found, strict=True)]
    if not reference[0].logprobs:
        return f"{sum(a.text == b.text for a, b in pairs)} of {len(pairs)} replies the same"
    most = max(np.abs(np.subtract(a.logprobs, b.logprobs)).max() for a, b in pairs)
    return f"log-likelihoods within {most:.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}; {torch.get_num_threads()} CPU threads")
    outputs("hellaswag", given.model, given.data, "cuda", "float32")  # imports, and CUDA's start
    for task in TASKS:
        reference = None
        for device, dtype in DEVICES:
            found, seconds = outputs(task, given.model, given.data, device, dtype)
            reference = reference or found
            print(f"{task} {device} {dtype}: {seconds:.1f} s, {difference(reference, found)}")


if __name__ == "__main__":
    main()
