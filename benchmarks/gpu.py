"""Times evalsure beside lm-eval on a GPU, or with --check tests that its answers there are right.

    python benchmarks/gpu.py --data DIR
    python benchmarks/gpu.py --data DIR --check

DIR holds the authors' files in mmlu/, hellaswag/ and gsm8k/, and for --check wikitext/. It needs
the extras local and lm-eval. Only a model's configuration and tokenizer are read: its weights are
made on the spot. docs/performance.md gives the method.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent / "speed"))
os.environ |= {"HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TQDM_DISABLE": "1"}

import figures
import replies
import torch
from click.testing import CliRunner
from lm_eval_peer import timed_job
from processes import processor, table
from rows import ROWS, evalsure_arguments, lm_eval_job
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from evalsure.cli import evalsure as command
from evalsure.core.record import file_sha256

SHAPES = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
SUBJECT = "high_school_psychology"
WORK = {
    "mmlu": replace(
        ROWS["mmlu"],
        title="MMLU, 5-shot",
        definition=f"mmlu/default/mmlu_{SUBJECT}.yaml",
        flags=("--subset", SUBJECT),
        items=500,
    ),
    "hellaswag": replace(ROWS["hellaswag"], items=1000),
    "gsm8k": replace(ROWS["gsm8k"], items=512),
    "samples": replace(ROWS["samples"], items=32),
}
FIRST_BATCH = 64  # of scoring. Generation starts with all the replies in one batch.


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, required=True)
    add("--check", action="store_true")
    add("--shapes", nargs="+", default=SHAPES, metavar="MODEL", help="Hub ids or folders")
    add("--device", default="cuda")
    add("--dtype", default="bfloat16", help="for timing")
    add("--rows", nargs="+", choices=WORK, default=list(WORK))
    add("--items", type=int, help="of every row, in place of its own number")
    add("--repeats", type=int, default=3)
    add("--json", type=Path, metavar="FILE", help="written after each row")
    return parser.parse_args()


def random_model(shape, folder, options):
    """Its weights lie as in the Hub's cache, where their name saves hashing them at each run."""
    torch.manual_seed(0)
    with torch.device(options.device):
        config = AutoConfig.from_pretrained(shape)
        module = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, options.dtype))
    module.save_pretrained(folder)
    AutoTokenizer.from_pretrained(shape).save_pretrained(folder)
    (folder / "blobs").mkdir()
    for path in [*folder.glob("*.safetensors")]:
        path.symlink_to(path.rename(folder / "blobs" / file_sha256(path)))
    return folder


def with_peak(work, *arguments):
    """What it returns, with the most memory that its tensors took."""
    gc.collect()
    if not torch.cuda.is_available():
        return work(*arguments) | {"peak_gb": 0}
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return work(*arguments) | {"peak_gb": torch.cuda.max_memory_allocated() / 1e9}


def run_ours(row, model, options):
    """The whole command with its defaults, less the loading of the weights."""
    arguments = ["run", *evalsure_arguments(row, options.data), "--model", model, "--no-chat"]
    arguments += ["--device", options.device, "--out", tempfile.mkdtemp(dir=model.parent)]
    start = time.perf_counter()
    done = CliRunner().invoke(command, [*map(str, arguments), "--fresh", "--json"])
    seconds = time.perf_counter() - start
    report = json.loads(done.stdout or "{}")
    if not report.get("complete") or report["evaluations"][0]["counts"]["failed"]:
        raise RuntimeError(f"The run did not answer every request. {done.stderr[-2000:]}")
    observed = report["evaluations"][0]["fingerprint"]["observed"]
    return observed | {"seconds": seconds - observed["load_seconds"], "out": arguments[-1]}


def best_batch(attempt, start, most):
    """Doubles the size, or else halves it, for as long as that is faster. Gives each one's time."""
    seconds = {start: attempt(start)}
    for factor in (2, 0.5):
        size = min(seconds, key=seconds.get)
        while 1 <= (size := int(size * factor)) <= most and size not in seconds:
            seconds[size] = attempt(size)
            if seconds[size] > min(seconds.values()):
                break
    return seconds


def run_theirs(row, peer, options):
    """cuDNN's attention is torch's choice on some cards, but is built anew for each shape."""
    runs = {}

    def attempt(size, has_cudnn=False):
        torch.backends.cuda.enable_cudnn_sdp(has_cudnn)
        try:
            found = with_peak(timed_job, peer, lm_eval_job(row, options.data, size))
        except torch.OutOfMemoryError:
            return float("inf")
        finally:
            torch.backends.cuda.enable_cudnn_sdp(True)
        runs.setdefault((size, has_cudnn), []).append(found)
        return found["seconds"]

    whole = row.items * row.samples * row.sequences
    tried = best_batch(attempt, whole if row.generates else min(whole, FIRST_BATCH), whole)
    size = min(tried, key=tried.get)
    with_cudnn = attempt(size, has_cudnn=True)
    best = size, with_cudnn < tried[size]
    for _ in range(options.repeats - 1):
        attempt(*best)
    return summary(runs[best]) | {"batch_size": size, "tried": tried, "with_cudnn": with_cudnn}


def summary(runs):
    seconds = [each["seconds"] for each in runs]
    return runs[-1] | {"seconds": median(seconds), "all_seconds": seconds}


def measure(model, rows, options):
    from lm_eval.models.huggingface import HFLM

    ours = {}
    run_ours(replace(rows[0], items=min(8, rows[0].items)), model, options)  # to warm up
    for row in rows:
        runs = [with_peak(run_ours, row, model, options) for _ in range(options.repeats)]
        ours[row] = summary(runs)
    peer = HFLM(str(model), dtype=options.dtype, device=options.device)
    timed_job(peer, lm_eval_job(rows[0], options.data, 4, trial=True))  # likewise
    for row in rows:
        theirs = run_theirs(row, peer, options)
        answers = replies.of_evalsure(ours[row].pop("out")), replies.of_lm_eval(theirs)
        del theirs["samples"], theirs["scores"]
        # Either raises an error if the prompts differ.
        if row.generates:
            alike = {
                "mean_tokens": figures.mean_tokens(*answers, lambda t: len(peer.tok_encode(t)))
            }
        else:
            alike = {"largest_gap": figures.largest_gap(*answers)}
        work = f"{row.title}, {row.items:,}" + (f" × {row.samples}" if row.samples > 1 else "")
        yield {"shape": model.name, "work": work, "evalsure": ours[row], "lm-eval": theirs} | alike


def cells(result):
    tools = ours, theirs = result["evalsure"], result["lm-eval"]
    times = (
        f"{each['seconds']:.1f} s ({min(each['all_seconds']):.1f}–{max(each['all_seconds']):.1f})"
        for each in tools
    )
    ratio = f"{figures.speed_up(ours, theirs):.1f}×"
    peaks = f"{ours['peak_gb']:.1f} and {theirs['peak_gb']:.1f} GB"
    return result["shape"], result["work"], *times, theirs["batch_size"], ratio, peaks


def time_all(folder, options):
    rows = [replace(WORK[name], items=options.items or WORK[name].items) for name in options.rows]
    gc.set_threshold(20_000)  # as the command does; here both tools have it
    results = []
    for shape in options.shapes:
        for result in measure(
            random_model(shape, folder / Path(shape).name, options), rows, options
        ):
            results.append(result)
            print(*cells(result), sep=" | ", file=sys.stderr, flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=2), encoding="utf-8")
    header = ["Shape", "Work", "evalsure", "lm-eval", "Its batch", "Ratio", "Peak memory"]
    print(table(header, map(cells, results)))


def main():
    options = parse()
    card = torch.cuda.get_device_name(options.device) if "cuda" in options.device else "no card"
    stack = (f"{name} {version(name)}" for name in ("torch", "transformers", "lm-eval"))
    print(card, processor(), *stack, sep=", ", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if not options.check:
            return time_all(Path(folder), options)
        from gpu_checks import check_all

        return check_all(Path(folder), options)


if __name__ == "__main__":
    sys.exit(main())
