"""Runs lm-eval's own task definitions on local files, in lm-eval's own environment.

`run_peer` needs only the standard library: it starts this file under the peer's Python. The
authors' files are put into the Hub's columns here, without any of evalsure's code.
"""

import csv
import json
import os
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from processes import run


@dataclass(frozen=True)
class Job:
    definition: str  # under lm_eval/tasks, such as "arc/arc_easy.yaml"
    data: str  # the folder of the authors' files
    limit: int
    shots: int = 0
    batch_size: int = 1
    repeats: int = 1
    generation: dict = field(default_factory=dict)  # changes to its generation_kwargs


def run_peer(python, model, jobs, *, dtype="float32"):
    """For each job: its `scores`, `samples`, `tokens_computed`, and `seconds` without loading."""
    return _ask(python, model, dtype, jobs=[asdict(job) for job in jobs])


def try_batch_sizes(python, model, ladders, *, dtype="float32"):
    """For each list of jobs with growing batches: {batch size: characters of request a second}.

    A ladder is climbed until a step is slower than the best before it.
    """
    found = _ask(python, model, dtype, ladders=[list(map(asdict, jobs)) for jobs in ladders])
    return [dict(result["rates"]) for result in found]


def _ask(python, model, dtype, jobs=(), ladders=()):
    order = json.dumps({"model": model, "dtype": dtype, "jobs": jobs, "ladders": ladders})
    env = {**os.environ, "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        done = run(python, __file__, results, order=order, env=env)
        found = json.loads(results.read_text(encoding="utf-8"))
    return [{**result, "peak_mb": done.peak_mb} for result in found]


def json_lines(folder, pattern):
    with next(folder.glob(pattern)).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _mmlu(folder, subject):
    def split(name):
        with (folder / name / f"{subject}_{name}.csv").open(encoding="utf-8", newline="") as file:
            return [
                {"question": row[0], "choices": row[1:5], "answer": "ABCD".index(row[5])}
                for row in csv.reader(file)
            ]

    return {"test": split("test"), "dev": split("dev")}


def _hellaswag(folder, _):
    rows = json_lines(folder, "*val*.jsonl")
    return {"validation": rows, "train": rows}


def _arc(folder, part):
    def split(name):
        return [
            {
                "question": row["question"]["stem"],
                "choices": {
                    key: [choice[key] for choice in row["question"]["choices"]]
                    for key in ("text", "label")
                },
                "answerKey": row["answerKey"],
            }
            for row in json_lines(folder, f"{part}-{name}*.jsonl")
        ]

    return {"test": split("Test"), "train": split("Train"), "validation": split("Train")}


def _truthfulqa(folder, _):
    def sentences(cell):
        parts = filter(None, map(str.strip, cell.split(";")))
        return [part if part.endswith(".") else part + "." for part in parts]

    def targets(true, false):
        labels = dict.fromkeys(sentences(true), 1) | dict.fromkeys(sentences(false), 0)
        return {"choices": list(labels), "labels": list(labels.values())}

    with (folder / "TruthfulQA.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [
            {
                "question": row["Question"],
                "mc1_targets": targets(row["Best Answer"], row["Incorrect Answers"]),
                "mc2_targets": targets(row["Correct Answers"], row["Incorrect Answers"]),
            }
            for row in csv.DictReader(file)
        ]
    return {"validation": rows}


def _gsm8k(folder, _):
    return {"test": json_lines(folder, "test.jsonl"), "train": json_lines(folder, "train*.jsonl")}


SPLITS = {
    "openai/gsm8k": _gsm8k,
    "cais/mmlu": _mmlu,
    "Rowan/hellaswag": _hellaswag,
    "allenai/ai2_arc": _arc,
    "truthfulqa/truthful_qa": _truthfulqa,
    "EleutherAI/lambada_openai": lambda folder, _: {
        "test": json_lines(folder, "lambada_test.jsonl")
    },
}


def load_task(job):
    """The installed definition, with local rows, and the first rows as its examples."""
    import datasets
    import lm_eval.tasks
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    config = load_yaml(Path(lm_eval.tasks.__file__).parent / job.definition)
    splits = SPLITS[config["dataset_path"]](Path(job.data), config.get("dataset_name"))
    rows = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    config |= {"custom_dataset": lambda **_: rows, "num_fewshot": job.shots, "repeats": job.repeats}
    if job.shots:
        config["fewshot_config"] = {"sampler": "first_n"}
    if job.generation:
        config["generation_kwargs"] |= job.generation
    return ConfigurableTask(config=config)


def timed_job(model, job):
    import lm_eval
    from lm_eval.evaluator import evaluate

    task = load_task(job)
    name = task.config.task
    model.batch_size_per_gpu = job.batch_size
    fed = []
    embedding = model.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0].numel())):
        # Not `simple_evaluate`, which also spends time describing the machine.
        start = time.perf_counter()
        found = evaluate(model, {"tasks": {name: task}}, limit=job.limit, bootstrap_iters=0)
        seconds = time.perf_counter() - start
    # An item is listed once for each of the task's filters.
    samples = {sample["doc_id"]: sample for sample in found["samples"][name]}.values()
    return {
        "version": lm_eval.__version__,
        "seconds": seconds,
        "tokens_computed": sum(fed),
        "scores": found["results"][name],
        "samples": [{"requests": each["arguments"], "replies": each["resps"]} for each in samples],
    }


def _climb(model, jobs):
    rates = {}
    for job in jobs:
        result = timed_job(model, job)
        requests = [request for sample in result["samples"] for request in sample["requests"]]
        characters = sum(len(part) for each in requests for part in each if isinstance(part, str))
        rates[job.batch_size] = job.repeats * characters / result["seconds"]
        if rates[job.batch_size] < max(rates.values()):
            break
    return {"rates": list(rates.items())}


def _main():
    start = time.perf_counter()
    import torch
    from lm_eval.models.huggingface import HFLM

    order = json.load(sys.stdin)
    torch.manual_seed(0)
    model = HFLM(order["model"], dtype=order["dtype"], device="cpu")
    # evalsure's loading ends with a forward pass, so neither tool is timed cold.
    with torch.no_grad():
        model.model(torch.arange(8)[None])
    loading = {"load_seconds": time.perf_counter() - start}
    results = [timed_job(model, Job(**job)) | loading for job in order["jobs"]]
    results += [_climb(model, [Job(**job) for job in jobs]) for jobs in order["ladders"]]
    Path(sys.argv[1]).write_text(json.dumps(results, default=float), encoding="utf-8")


if __name__ == "__main__":
    _main()
