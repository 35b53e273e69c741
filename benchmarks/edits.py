"""Compare accepted edits with unchecked ones, on CounterFact neighbours that the editor never saw.

    python benchmarks/edits.py counterfact.json [--skip 150] [--cases 120] [--rows FILE]

The editor gets a case's prompt, subject, answers and first paraphrase, and no neighbour. The rates
use the second paraphrase and the neighbourhood prompts, less any prompt about a subject that the
editor happened to draw for fitting or steering. The first 30 cases served to develop the editor.

"Unchecked" is standard ROME, at the editor's first layer and with its first δ: the plain second
moment, the prefix-averaged key, full strength, and no check. A case is one unit.

The main measure is the share of edits that disturb any neighbour, among the accepted edits and
among the unchecked edits of every case: what a user gets with the checks, and without. The two
share cases, so their difference has a bootstrap interval, which must exclude 0. This comparison was
chosen on cases 101 to 150, and so is made on later ones. `--rows` keeps each case, for resuming.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from evalsure import InputError, stats
from evalsure.core.model import ModelOptions
from evalsure.interpret.editing.api import from_counterfact
from evalsure.interpret.editing.editor import rewrite
from evalsure.interpret.editing.leaks import moved
from evalsure.interpret.editing.records import MAX_MOVE, Rewrite
from evalsure.interpret.editing.rewriting import contexts, starting_point, subject_keys
from evalsure.interpret.editing.weights import Corpus, find_projection, next_tokens, tokenised
from evalsure.interpret.hooked import open_hooked
from evalsure.models.local.patches import trying

MEASURES = {
    "any": "Edits that disturb any neighbour",
    "disturbed": "Neighbours disturbed",
    "moved": "Probability moved, on a neighbour",
    "neighbour": "Neighbour success",
    "efficacy": "Efficacy",
    "paraphrase": "Paraphrase success",
}


def standard(hooked, corpus, case, layer, first):
    projection = find_projection(hooked.architecture, layer)
    delta = torch.from_numpy(first.right if isinstance(projection.part, Conv1D) else first.left)
    keys = subject_keys(hooked.architecture, projection, contexts(hooked, corpus, case))
    return projection.update(delta, corpus.direction(projection, keys.mean(0)))


def rates(before, after, new, old):
    """Rows are the prompt, the paraphrase and the neighbours. Successes are CounterFact's own."""
    moves = moved(before[2:], after[2:])
    return {
        "any": float((moves > MAX_MOVE).any()),
        "disturbed": float((moves > MAX_MOVE).double().mean()),
        "moved": float(moves.mean()),
        "neighbour": float((after[2:, old] > after[2:, new]).double().mean()),
        "efficacy": float(after[0, new] > 0.5),
        "paraphrase": float(after[1, new] > after[1, old]),
    }


def measure(hooked, corpus, case):
    shown = case.model_copy(update={"paraphrases": case.paraphrases[:1], "neighbours": ()})
    log, updates = rewrite(hooked, corpus, shown, starting_point(hooked, shown), ())
    used = (*log.drawn.fitted.subjects, *log.drawn.steering.subjects)
    unseen = [n.prompt for n in case.neighbours if not any(name in n.prompt for name in used)]
    row = {"verdict": log.verdict, "unseen": len(unseen), "listed": len(case.neighbours)}
    row["attempts"] = [[c.name for c in a.checks if not c.passed] for a in log.attempts]
    row["held_out"] = log.held_out and log.held_out.subjects.model_dump(exclude={"prompts"})
    if not unseen:
        return row | {"verdict": "no unseen neighbour"}
    rows = [hooked.tokens(prompt) for prompt in (case.prompt, case.paraphrases[-1], *unseen)]
    new, old = (tokenised(hooked, case.prompt, a)[1][0] for a in (case.answer, case.old_answer))
    before = next_tokens(hooked.architecture, rows)

    def under(update):
        with trying(hooked.architecture.module, update):
            return rates(before, next_tokens(hooked.architecture, rows), new, old)

    row["unedited"] = rates(before, before, new, old)
    row["unchecked"] = under(standard(hooked, corpus, shown, log.attempts[0].layer, updates[0]))
    row["first"] = under(updates[0])
    if log.verdict != "rejected":
        row["patch"] = under(updates[-1]) if len(updates) > 1 else row["first"]
    return row


def shown_interval(found):
    return f"{100 * found.value:.1f} [{100 * found.low:.1f}, {100 * found.high:.1f}]"


def compare(title, rows, key):
    print(f"\n{title} ({len(rows)} cases), in percent")
    if not rows:
        return
    print(f"| | unedited | unchecked | {key} | {key} − unchecked | higher, lower |")
    for name, label in MEASURES.items():
        scores = [[row[each][name] for row in rows] for each in ("unedited", "unchecked", key)]
        cells = [shown_interval(stats.interval(each)) for each in scores]
        cells.append(shown_interval(stats.difference(*scores[1:])))
        signs = Counter((b > a) - (b < a) for a, b in zip(*scores[1:], strict=True))
        print(f"| {label} | {' | '.join(cells)} | {signs[1]}, {signs[-1]} |")


def main_measure(rows):
    unchecked = np.array([row["unchecked"]["any"] for row in rows])
    patched = [row["patch"]["any"] if row["verdict"] == "accepted" else np.nan for row in rows]
    accepted = np.array(patched)
    draws = np.random.default_rng(0).integers(len(rows), size=(10_000, len(rows)))
    gaps = np.nanmean(accepted[draws], axis=1) - unchecked[draws].mean(axis=1)
    low, high = 100 * np.nanquantile(gaps, [0.025, 0.975])
    print(f"\nAccepted edits against the unchecked edits of all {len(rows)} cases, in percent")
    for name, label in MEASURES.items():
        own = [row["patch"][name] for row in rows if row["verdict"] == "accepted"]
        others = [row["unchecked"][name] for row in rows]
        print(label, *(shown_interval(stats.interval(e)) for e in (others, own)), sep=" | ")
    gap = 100 * (np.nanmean(accepted) - unchecked.mean())
    print(f"Difference in the main measure: {gap:.1f} [{low:.1f}, {high:.1f}]")
    return high < 0


def summarise(rows):
    print("Verdicts:", dict(Counter(row["verdict"] for row in rows)))
    accepted = stats.interval([float(row["verdict"] == "accepted") for row in rows])
    print("Accepted, in percent:", shown_interval(accepted))
    rows = [row for row in rows if "unchecked" in row]
    print(
        "Neighbours unseen, and listed:", *(sum(r[k] for r in rows) for k in ("unseen", "listed"))
    )
    failed = Counter(name for row in rows for name in row["attempts"][0])
    print("Checks that first attempts failed:", dict(failed))
    print(f"CPU seconds a case: {mean(row['cpu_seconds'] for row in rows):.0f}")
    for verdict, key in (("accepted", "patch"), ("undecided", "patch"), ("rejected", "first")):
        compare(verdict.capitalize(), [row for row in rows if row["verdict"] == verdict], key)
    compare("The editor's first attempt, whatever its checks said", rows, "first")
    return main_measure(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--skip", type=int, default=150)
    parser.add_argument("--cases", type=int, default=120)
    parser.add_argument("--rows", type=Path, default=Path(os.devnull))
    options = parser.parse_args()
    hooked = open_hooked(options.model, ModelOptions())
    corpus = Corpus(hooked, None, seed=0)
    options.rows.touch()
    rows = {row["case"]: row for row in map(json.loads, options.rows.read_text().splitlines())}
    cases = json.loads(options.data.read_bytes())[options.skip :][: options.cases]
    for stated in (each for each in cases if each["case_id"] not in rows):
        started = time.process_time()
        try:
            row = measure(hooked, corpus, Rewrite(**from_counterfact(stated, "case")))
        except InputError as error:
            row = {"verdict": "refused", "error": str(error)}
        row |= {"case": stated["case_id"], "cpu_seconds": time.process_time() - started}
        rows[row["case"]] = row
        with options.rows.open("a") as file:
            print(json.dumps(row), file=file)
        print(f"case {row['case']}: {row['verdict']}", file=sys.stderr, flush=True)
    return summarise([rows[each["case_id"]] for each in cases])


if __name__ == "__main__":
    sys.exit(not main())
