"""Runs lm-eval's own task definitions on local files, in lm-eval's own environment.

`run_peer` needs only the standard library: it starts this file under the peer's Python. The
authors' files are put into the Hub's columns here, without any of evalsure's code.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    definition: str  # under lm_eval/tasks, such as "arc/arc_easy.yaml"
    data: str  # the folder of the authors' files
    limit: int
    shots: int = 0


def run_peer(python, model, jobs, *, dtype="float32", batch_size=1):
    """For each job: lm-eval's `version`, `scores`, `samples`, and `seconds` without loading."""
    order = {"model": model, "dtype": dtype, "batch_size": batch_size}
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        done = subprocess.run(
            [python, __file__, results],
            input=json.dumps({**order, "jobs": [asdict(job) for job in jobs]}),
            env={**os.environ, "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            sys.exit(f"lm-eval failed:\n{done.stderr[-4000:]}")
        return json.loads(results.read_text(encoding="utf-8"))


def _lines(folder, pattern):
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
    rows = _lines(folder, "*val*.jsonl")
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
            for row in _lines(folder, f"{part}-{name}*.jsonl")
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


_SPLITS = {
    "cais/mmlu": _mmlu,
    "Rowan/hellaswag": _hellaswag,
    "allenai/ai2_arc": _arc,
    "truthfulqa/truthful_qa": _truthfulqa,
    "EleutherAI/lambada_openai": lambda folder, _: {"test": _lines(folder, "lambada_test.jsonl")},
}


def load_task(job):
    """The installed definition, with only the source of its rows replaced."""
    import datasets
    import lm_eval.tasks
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    config = load_yaml(Path(lm_eval.tasks.__file__).parent / job.definition)
    splits = _SPLITS[config["dataset_path"]](Path(job.data), config.get("dataset_name"))
    rows = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    return ConfigurableTask(config={**config, "custom_dataset": lambda **_: rows})


def _evaluate(model, job):
    import lm_eval
    from lm_eval.tasks import TaskManager

    task = load_task(job)
    manager = TaskManager(include_defaults=False)
    start = time.perf_counter()
    found = lm_eval.simple_evaluate(
        model,
        tasks=[task],
        task_manager=manager,
        num_fewshot=job.shots,
        limit=job.limit,
        bootstrap_iters=0,
    )
    seconds = time.perf_counter() - start
    name = task.config.task
    return {
        "version": lm_eval.__version__,
        "seconds": seconds,
        "scores": found["results"][name],
        "samples": [
            {"requests": sample["arguments"], "replies": sample["filtered_resps"]}
            for sample in found["samples"][name]
        ],
    }


def _main():
    from lm_eval.models.huggingface import HFLM

    order = json.load(sys.stdin)
    model = HFLM(order["model"], dtype=order["dtype"], batch_size=order["batch_size"], device="cpu")
    results = [_evaluate(model, Job(**job)) for job in order["jobs"]]
    Path(sys.argv[1]).write_text(json.dumps(results, default=float), encoding="utf-8")


if __name__ == "__main__":
    _main()
