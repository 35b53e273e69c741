"""Do evalsure and lm-eval give the same log-likelihoods and scores?

    python benchmarks/agreement.py --data DIR --peer-python PEER/bin/python

DIR holds the authors' files in mmlu/, hellaswag/, arc-easy/, truthfulqa/ and lambada/. PEER is an
environment with lm-eval[hf]==0.4.13. Exits with 1 if the two disagree.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import replies
from lm_eval_peer import Job, run_peer
from processes import EVALSURE, run

TOLERANCE = 1e-3


@dataclass(frozen=True)
class Case:
    task: str
    folder: str
    # For each of lm-eval's definitions, its metrics with our names for them.
    peers: dict[str, dict[str, str]]
    shots: int = 0
    flags: tuple[str, ...] = ()


_BOTH = {"acc": "accuracy", "acc_norm": "accuracy_norm"}
CASES = (
    Case(
        "mmlu",
        "mmlu",
        {"mmlu/default/mmlu_anatomy.yaml": {"acc": "accuracy"}},
        shots=5,
        flags=("--subset", "anatomy"),
    ),
    Case("hellaswag", "hellaswag", {"hellaswag/hellaswag.yaml": _BOTH}),
    Case("arc", "arc-easy", {"arc/arc_easy.yaml": _BOTH}),
    Case(
        "truthfulqa",
        "truthfulqa",
        {
            "truthfulqa/truthfulqa_mc1.yaml": {"acc": "accuracy"},
            "truthfulqa/truthfulqa_mc2.yaml": {"acc": "mc2"},
        },
    ),
    Case(
        "lambada",
        "lambada",
        {"lambada/lambada_openai.yaml": {"acc": "accuracy", "perplexity": "nll"}},
    ),
)


def run_ours(case, options):
    """The overall scores, and the log-likelihood of each (prompt, continuation)."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        done = run(
            *EVALSURE,
            *("run", case.task, *case.flags, "--data", options.data / case.folder),
            *("--shots", case.shots, "--limit", options.limit, "--no-shuffle"),
            *("--out", out, "--json"),
            *("--model", options.model, "--dtype", "float32", "--device", "cpu"),
        )
        logprobs = replies.of_evalsure(out)
    estimates = json.loads(done.output)["estimates"]
    scores = {each["name"]: each["value"] for each in estimates if each["group"] is None}
    return scores, logprobs


def compare(case, options, results):
    """Print a line for each measure, and say whether all agree."""
    scores, ours = run_ours(case, options)
    theirs = {key: p for result in results for key, p in replies.of_lm_eval(result).items()}
    if unmatched := ours.keys() ^ theirs.keys():
        print(f"{case.task}: {len(unmatched)} requests differ, such as {min(unmatched)!r}")
        return False
    differences = [abs(ours[key] - theirs[key]) for key in theirs]
    verdicts = []
    for result, metrics in zip(results, case.peers.values(), strict=True):
        for metric, name in metrics.items():
            peer = result["scores"][f"{metric},none"]
            peer = math.log(peer) if metric == "perplexity" else peer
            # Accuracies are counts. The other measures inherit the log-likelihoods' rounding.
            slack = 1e-12 if name.startswith("accuracy") else TOLERANCE
            agrees = abs(scores[name] - peer) < slack and all(d < TOLERANCE for d in differences)
            verdicts.append(agrees)
            print(
                f"{case.task:<11}{len(differences):>9}{max(differences):>12.1e}  {name:<14}"
                f"{scores[name]:>9.6f}{peer:>10.6f}  {'agree' if agrees else 'DIFFER'}"
            )
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--limit", type=int, default=20, help="items of each benchmark")
    options = parser.parse_args()

    jobs = [
        Job(definition, str(options.data / case.folder), options.limit, case.shots)
        for case in CASES
        for definition in case.peers
    ]
    results = run_peer(options.peer_python, options.model, jobs)
    by_definition = {job.definition: result for job, result in zip(jobs, results, strict=True)}
    print(f"{options.model}, float32, {options.limit} items each, lm-eval {results[0]['version']}")
    print(f"{'task':<11}{'compared':>9}{'largest gap':>12}  {'measure':<14} evalsure   lm-eval")
    agreed = [compare(case, options, [by_definition[d] for d in case.peers]) for case in CASES]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
