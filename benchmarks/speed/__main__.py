"""Times evalsure, lm-eval and llama.cpp on the same work, one after another.

    python benchmarks/speed --data DIR --peer-python PEER/bin/python

DIR holds the authors' files in mmlu/, hellaswag/ and gsm8k/. PEER is an environment with
lm-eval[hf]==0.4.13. docs/performance.md gives the method.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import figures
import replies
from huggingface_hub import snapshot_download
from llama import FLAGS, run_llama
from lm_eval_peer import run_peer, try_batch_sizes
from processes import processor, run
from rows import ROWS, evalsure_arguments, lm_eval_job
from tables import render
from tokenizers import Tokenizer

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M"
DTYPES = ("float32", "bfloat16")
EMULATED_SAMPLES = 4
PACKING_GAINS = 1.1  # times the unpacked throughput


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, required=True)
    add("--peer-python", required=True)
    add("--llama-server", metavar="PATH", help="also time llama.cpp on float32 generation")
    add("--gguf", metavar="FILE", help=f"{MODEL} in float32, for llama.cpp")
    add("--llama-flags", metavar="TEXT", default=FLAGS, help="in place of: %(default)s")
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    add("--items", type=_count, help="of every row, in place of its own number")
    add("--samples", type=_count, help="for each prompt of the sampled row")
    add("--batch-sizes", nargs="+", type=_count, metavar="N", help="to try for lm-eval")
    add("--threads", type=_count, default=os.cpu_count())
    add("--json", type=Path, metavar="FILE", help="written after each row")
    options = parser.parse_args()
    if bool(options.llama_server) != bool(options.gguf):
        parser.error("--llama-server and --gguf go together")
    for task in {ROWS[name].task for name in options.rows}:
        if not (options.data / task).is_dir():
            parser.error(f"{options.data / task} is not a folder")
    return options


def _count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def sized(row, options, emulated):
    if emulated:
        row = replace(row, items=row.emulated_items, samples=min(row.samples, EMULATED_SAMPLES))
    samples = options.samples if row.temperature else None
    return replace(row, items=options.items or row.items, samples=samples or row.samples)


def batch_sizes(row, options, emulated):
    whole = row.items * row.samples * row.sequences
    # Emulated products gain nothing from more rows, so a batch only pads, or saves decoding steps.
    usual = [whole if row.generates else 1] if emulated else [1, 4, 8, 16, 32]
    return sorted({min(size, whole) for size in options.batch_sizes or usual})


def batch_rates(rows, dtype, options, emulated):
    """For each row, {batch size: lm-eval's rate}. A single size is not tried."""
    sizes = {name: batch_sizes(row, options, emulated) for name, row in rows.items()}
    ladders = {
        name: [lm_eval_job(row, options.data, size, trial=True) for size in sizes[name]]
        for name, row in rows.items()
        if len(sizes[name]) > 1
    }
    rates = {name: {each[0]: 0} for name, each in sizes.items()}
    if ladders:
        note(f"{dtype}: trying lm-eval's batch sizes")
        tried = try_batch_sizes(options.peer_python, MODEL, ladders.values(), dtype=dtype)
        rates.update(zip(ladders, tried, strict=True))
    return rates


def run_ours(row, dtype, options):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        done = run(
            *(sys.executable, HERE / "timed_run.py", "run", *evalsure_arguments(row, options.data)),
            *("--model", MODEL, "--dtype", dtype, "--device", "cpu"),
            *("--out", out, "--fresh", "--json"),
        )
        answers = replies.of_evalsure(out)
    found = json.loads(done.output)
    found["seconds"] = found.pop("run_seconds") - found["load_seconds"]
    found["load_seconds"] += found.pop("import_seconds")
    return found | {"peak_mb": done.peak_mb}, answers


def run_lm_eval(row, dtype, options, rates):
    job = lm_eval_job(row, options.data, max(rates, key=rates.get))
    [found] = run_peer(options.peer_python, MODEL, [job], dtype=dtype)
    answers = replies.of_lm_eval(found)
    del found["samples"], found["scores"]
    return found | {"batch_size": job.batch_size, "batch_rates": rates}, answers


def agreement(row, ours, theirs, tokenizer):
    if not row.generates:
        return {"largest_gap": figures.largest_gap(ours, theirs)}
    if not row.temperature:
        return {"equal_texts": figures.equal_texts(ours, theirs)}
    means = figures.mean_tokens(ours, theirs, lambda text: len(tokenizer.encode(text).ids))
    return {"mean_tokens": means}


def measure(row, dtype, options, rates, tokenizer):
    ours, answers = run_ours(row, dtype, options)
    runs = {"lm-eval": run_lm_eval(row, dtype, options, rates)}
    if options.gguf and row.generates and dtype == "float32":
        llama = options.llama_server, options.gguf
        runs["llama.cpp"] = run_llama(
            *llama, list(answers), row, options.threads, options.llama_flags
        )
    peers = {
        name: {**peer, "ratio": figures.speed_up(ours, peer)}
        | agreement(row, answers, theirs, tokenizer)
        for name, (peer, theirs) in runs.items()
    }
    work = {"title": row.title, "dtype": dtype, "items": row.items, "samples": row.samples}
    return work | {"evalsure": ours, "peers": peers}


def judge(result, config, gflops):
    """Add the goal, and the share of the best rate open to this dtype, float32's included."""
    row, full, ours = ROWS[result["row"]], gflops["float32"], result["evalsure"]
    ours["share"] = figures.share(
        config, ours, max(*full.values(), *gflops[result["dtype"]].values())
    )
    target, floor = 1, None
    if result["dtype"] == "float32":
        gains = full["packed"] > PACKING_GAINS * full["unpacked"]
        target, floor = row.target, row.floors[0 if gains else 1]
    verdict = figures.verdict(result["peers"]["lm-eval"]["ratio"], target, floor)
    return result | {"target": target, "floor": floor, "verdict": verdict}


def throughput(config):
    shapes = json.dumps(figures.layer_shapes(config))
    return json.loads(run(sys.executable, HERE / "matrix.py", order=shapes).output)


def save(measured, config, gflops, options):
    results = {"model": MODEL, "processor": processor(), "threads": options.threads}
    results |= {"gflops": gflops, "rows": [judge(each, config, gflops) for each in measured]}
    if options.json:
        options.json.write_text(json.dumps(results, indent=2), encoding="utf-8")
    return results


def note(text):
    print(text, file=sys.stderr, flush=True)


def main():
    options = parse()
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(options.threads))
    os.environ["HF_HUB_OFFLINE"] = "1"

    gflops, measured = throughput(config), []
    for dtype in options.dtypes:
        emulated = gflops[dtype]["unpacked"] < gflops["float32"]["unpacked"] / 2
        rows = {name: sized(ROWS[name], options, emulated) for name in options.rows}
        rates = batch_rates(rows, dtype, options, emulated)
        for name, row in rows.items():
            result = measure(row, dtype, options, rates[name], tokenizer)
            note(f"{dtype}: {row.title}: {result['peers']['lm-eval']['ratio']:.2f} times lm-eval")
            measured.append({"row": name, **result})
            save(measured, config, gflops, options)
    # Measured again, since a busy moment would understate the peak and flatter evalsure's share.
    for dtype, rates in throughput(config).items():
        gflops[dtype] = {layout: max(rate, gflops[dtype][layout]) for layout, rate in rates.items()}
    print(render(save(measured, config, gflops, options)))


if __name__ == "__main__":
    main()
