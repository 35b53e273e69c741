"""Make the first CounterFact edits on a model, and print their rates with guaranteed intervals.

    python benchmarks/edits.py counterfact.json [--model gpt2] [--cases 30]

A case's first paraphrase and every other neighbour go to the checks that accept an edit. The rates
use the rest, which neither the optimisation nor the choice of attempt has seen. As in CounterFact,
a prompt succeeds when the wanted answer is more probable than the other. A case is one unit.
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import mean

from evalsure import stats
from evalsure.core.model import ModelOptions
from evalsure.interpret.editing.api import from_counterfact
from evalsure.interpret.editing.records import Rewrite
from evalsure.interpret.editing.rewriting import choose_layers, rewrite_attempts, starting_point
from evalsure.interpret.editing.weights import Corpus, answers
from evalsure.interpret.hooked import open_hooked
from evalsure.models.local.patches import trying

MEASURES = ("efficacy", "paraphrase", "neighbour")


def rates(hooked, case):
    groups = ([case.prompt], case.paraphrases[1:], [n.prompt for n in case.neighbours[1::2]])
    pairs = [(p, a) for prompts in groups for p in prompts for a in (case.answer, case.old_answer)]
    chance = dict(zip(pairs, (a.probability for a in answers(hooked, pairs)), strict=True))
    wanted = [(case.answer, case.old_answer)] * 2 + [(case.old_answer, case.answer)]
    return {
        name: mean(float(chance[p, good] > chance[p, bad]) for p in prompts)
        for name, prompts, (good, bad) in zip(MEASURES, groups, wanted, strict=True)
    }


def measure(hooked, corpus, case):
    shown = case.model_copy(
        update={"paraphrases": case.paraphrases[:1], "neighbours": case.neighbours[::2]}
    )
    before = starting_point(hooked, shown)
    layers, source = choose_layers(hooked, shown, seed=0)
    tried = list(rewrite_attempts(hooked, corpus, shown, before, layers))
    row = {"layers_from": source, "before": rates(hooked, case), "accepted": None}
    row["attempts"] = [attempt.model_dump() for attempt, _ in tried]
    with trying(hooked.architecture.module, tried[0][1]):
        row["first"] = rates(hooked, case)
    if tried[-1][0].accepted:
        with trying(hooked.architecture.module, tried[-1][1]):
            row["accepted"] = rates(hooked, case)
    return row


def shown_rate(scores):
    found = stats.interval(scores)
    return f"{found.value:.0%} [{found.low:.1%}, {found.high:.1%}]" if scores else "none"


def summarise(rows):
    kept = [row for row in rows if row["accepted"]]
    print("| Cases | Model | Efficacy | Paraphrase | Neighbour |\n|---|---|---|---|---|")
    for label, cases, title, key in (
        ("All", rows, "Unedited", "before"),
        ("All", rows, "First attempt, unchecked", "first"),
        ("Accepted", kept, "Unedited", "before"),
        ("Accepted", kept, "Accepted edit", "accepted"),
    ):
        cells = [shown_rate([row[key][name] for row in cases]) for name in MEASURES]
        print(f"| {label} ({len(cases)}) | {title} | {' | '.join(cells)} |")
    share = shown_rate([float(bool(row["accepted"])) for row in rows])
    print(f"\nAccepted: {len(kept)} of {len(rows)}, {share}")
    print("At the first attempt:", sum(len(row["attempts"]) == 1 for row in kept))
    failed = (c["name"] for row in rows for c in row["attempts"][0]["checks"] if not c["passed"])
    print("Checks that first attempts failed:", dict(Counter(failed)))
    print("Layers chosen by:", dict(Counter(row["layers_from"] for row in rows)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--cases", type=int, default=30)
    options = parser.parse_args()
    hooked = open_hooked(options.model, ModelOptions())
    corpus = Corpus(hooked, None, seed=0)
    rows = []
    for stated in json.loads(options.data.read_bytes())[: options.cases]:
        started = time.process_time()
        rows.append(measure(hooked, corpus, Rewrite(**from_counterfact(stated, "case"))))
        seconds = time.process_time() - started
        print(json.dumps(rows[-1] | {"cpu_seconds": seconds}), file=sys.stderr, flush=True)
    summarise(rows)


if __name__ == "__main__":
    main()
