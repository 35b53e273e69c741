"""What each harness costs when the model costs nothing.

    python benchmarks/overhead.py --mock-server FILE --peer-python PEER/bin/python

FILE is a Python script that serves OpenAI's chat route on loopback at once, answers "A + B" with
the sum, prints its base URL when it starts, and takes --lifetime SECONDS. PEER is an environment
with lm-eval[api]==0.4.13 and inspect-ai. docs/performance.md gives the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from processes import EVALSURE, processor, run, table

CONNECTIONS = 10
# Any key of the user's stays out, and no peer has a reason to call home.
ENVIRONMENT = {
    **{name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR") if name in os.environ},
    **dict.fromkeys(["HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"], "1"),
    **dict.fromkeys(["OPENAI_API_KEY", "MOCK_API_KEY"], "unused"),
    "OMP_NUM_THREADS": "1",
}
LM_EVAL_TASK = {
    "task": "sums",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "sums.jsonl"}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "input",
    "doc_to_target": "target",
    "generation_kwargs": {"until": ["\n"]},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match

@task
def sums():
    return Task(dataset=json_dataset("sums.jsonl"), scorer=match(numeric=True))
"""
INSPECT_SCORE = """
import glob
from inspect_ai.log import read_eval_log

[score] = read_eval_log(glob.glob("logs/*.eval")[0], header_only=True).results.scores
print(round(score.metrics["accuracy"].value * score.scored_samples))
"""


def evalsure(start, folder, url):
    """Like the two below: the finished run, and how many trials it scored right."""
    done = start(
        *(*EVALSURE, "run", "sums.jsonl", "--model", "openai:mock", "--base-url", url),
        *("--concurrency", CONNECTIONS, "--out", folder / "run", "--json"),
    )
    score = json.loads(done.output)["estimates"][0]
    return done, round(score["value"] * score["trials"])


def lm_eval(python, start, folder, url):
    (folder / "sums.yaml").write_text(json.dumps(LM_EVAL_TASK), encoding="utf-8")
    model = f"model=mock,base_url={url}/chat/completions,num_concurrent={CONNECTIONS}"
    done = start(
        *(python, "-m", "lm_eval", "run", "--tasks", "sums.yaml", "--apply_chat_template"),
        *("--model", "local-chat-completions", "--model_args", model),
        *("--output_path", "results", "--log_samples"),
    )
    found = json.loads(next(folder.glob("results/*/results_*.json")).read_text(encoding="utf-8"))
    trials = found["n-samples"]["sums"]["effective"]
    return done, round(found["results"]["sums"]["exact_match,none"] * trials)


def inspect(python, start, folder, url):
    (folder / "sums.py").write_text(INSPECT_TASK, encoding="utf-8")
    done = start(
        *(python, "-m", "inspect_ai", "eval", "sums.py", "--model", "openai-api/mock/mock"),
        *("--model-base-url", url, "--max-connections", CONNECTIONS, "--log-dir", "logs"),
        *("--display", "none", "--ctl-server", "false"),
    )
    return done, int(start(python, "-c", INSPECT_SCORE).output)


def measure(tool, url, trials):
    """One run in an empty folder, which is also its home, so that nothing is cached."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "sums.jsonl").open("w", encoding="utf-8") as file:
            for n in range(trials):
                print(json.dumps({"input": f"What is {n} + 7?", "target": str(n + 7)}), file=file)
        done, right = tool(partial(run, cwd=folder, env=ENVIRONMENT | {"HOME": name}), folder, url)
    if right != trials:
        sys.exit(f"Only {right} of {trials} trials were scored right, so the timing is void.")
    return done


def per_thousand(one_item, larger, trials):
    return (larger - one_item) / (trials - 1) * 1000


def compare(name, tool, url, trials, repeats):
    print(f"{name}: 1 and {trials:,} trials", file=sys.stderr, flush=True)
    runs = [measure(tool, url, 1) for _ in range(repeats)]
    start, larger = median(each.cpu_seconds for each in runs), measure(tool, url, trials)
    further = per_thousand(start, larger.cpu_seconds, trials)
    cells = name, f"{start:.2f}", f"{runs[-1].peak_mb:.0f} MB", f"{further:.2f}", f"{trials:,}"
    return cells, larger


def growth(runs):
    (small, first), (large, last) = runs
    rows = [
        (f"{trials:,}", f"{done.seconds:.1f}", f"{done.cpu_seconds:.1f}", f"{done.peak_mb:.0f} MB")
        for trials, done in runs
    ]
    factors = (
        large / small,
        last.seconds / first.seconds,
        last.cpu_seconds / first.cpu_seconds,
        last.peak_mb / first.peak_mb,
    )
    header = ["evalsure's trials", "Seconds", "CPU seconds", "Peak memory"]
    return table(header, [*rows, [f"{factor:.2f}×" for factor in factors]])


def compile_bytecode(python, *packages):
    script = (
        "import compileall, importlib.util, sys\n"
        "for name in sys.argv[1:]:\n"
        "    [folder] = importlib.util.find_spec(name).submodule_search_locations\n"
        "    compileall.compile_dir(folder, quiet=2)"
    )
    run(python, "-c", script, *packages, env=ENVIRONMENT)


@contextmanager
def serving(script):
    command = [sys.executable, script, "--lifetime", "7200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            url = server.stdout.readline().strip()
            if not url.startswith("http://127.0.0.1:"):
                sys.exit(f"{script} printed no URL on 127.0.0.1.")
            yield url
        finally:
            server.kill()


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--mock-server", metavar="FILE", required=True)
    add("--peer-python", help="without it, only evalsure runs")
    add("--trials", type=int, nargs=2, default=(10_000, 100_000), metavar="N", help="evalsure's")
    add("--lm-eval-trials", type=int, default=10_000, metavar="N")
    add("--inspect-trials", type=int, default=1_000, metavar="N")
    add("--repeats", type=int, default=3, help="of the one-item runs, whose median is taken")
    options = parser.parse_args()
    if min(*options.trials, options.lm_eval_trials, options.inspect_trials) < 2:
        parser.error("give at least 2 trials")
    if options.repeats < 1:
        parser.error("give at least 1 repeat")
    return options


def main():
    options = parse()
    small, large = options.trials
    tools = {"evalsure": (evalsure, small)}
    compile_bytecode(sys.executable, "evalsure")
    if options.peer_python:
        python = Path(options.peer_python).absolute()
        compile_bytecode(python, "lm_eval", "inspect_ai")
        script = "from importlib.metadata import version as v; print(v('lm-eval'), v('inspect-ai'))"
        versions = run(python, "-c", script).output.split()
        tools[f"lm-eval {versions[0]}"] = partial(lm_eval, python), options.lm_eval_trials
        tools[f"Inspect {versions[1]}"] = partial(inspect, python), options.inspect_trials
    helping = median(run(*EVALSURE, "--help", env=ENVIRONMENT).seconds for _ in range(5))
    with serving(options.mock_server) as url:
        found = [compare(name, tool, url, n, options.repeats) for name, (tool, n) in tools.items()]
        runs = [(small, found[0][1]), (large, measure(evalsure, url, large))]
    header = ["Tool", "One item, CPU s", "Its peak memory", "Each further 1,000, CPU s", "Trials"]
    print(f"{processor()}, {CONNECTIONS} connections. `evalsure --help` takes {helping:.2f} s.")
    print("", table(header, [cells for cells, _ in found]), "", growth(runs), sep="\n")


if __name__ == "__main__":
    main()
