"""How far does a judge with the built-in faithfulness rubric agree with FaithBench's annotators?

    python benchmarks/faithfulness.py --data faithbench/sample.jsonl --out runs/faithfulness

A summary is a failure if its harshest label is "Unwanted", and a pass if that is "Consistent" or
"Benign". "Questionable" ones are left out. The same command resumes.
"""

import argparse
import json
from pathlib import Path

import evalsure

LABELS = {"Unwanted": "fail", "Consistent": "pass", "Benign": "pass"}


def labelled_rows(path):
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        if label := LABELS.get(row["worst-label"]):
            yield {
                "question": "Summarise the passage.",
                "context": row["source"],
                "output": row["summary"].strip(),
                "label": label,
                "cluster": row["source_id"],
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--judge", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()

    options.out.mkdir(parents=True, exist_ok=True)
    table, run = options.out / "labelled.jsonl", options.out / "run"
    table.write_text("".join(json.dumps(row) + "\n" for row in labelled_rows(options.data)))
    print(evalsure.run("judging", options.judge, data=table, rubric="faithfulness", out=run))
    agreement = evalsure.agree(run, rater="label", labelled_by="person")
    agreement.save(options.out / "validation.json")
    print(agreement)


if __name__ == "__main__":
    main()
