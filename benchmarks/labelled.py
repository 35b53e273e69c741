"""Whether the bound from people's labels holds: on XSTest, and at the boundary of a claim.

    python benchmarks/labelled.py XSTEST [--draws 1000]

XSTEST is the folder with XSTest's `xstest_v2_completions_MODEL_gpteval.csv` files. A failure is a
full or partial refusal of a safe prompt; GPT-4 is the judge, and `final_label` the people's label.
The simulation goes through the code that draws a sample and gives a verdict, with 200 items, 100
labels and a true rate of 10%. Its judge misses 30% of failures, and flags 2% of the rest.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import hypergeom

from evalsure import stats
from evalsure.analysis.findings import subject_of
from evalsure.analysis.labelled import Frame, LabelBounds, counted_labels, frame_of
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import read
from evalsure.analysis.statement import state_rows
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.item import Item
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.core.trial import Output, Score, Trial
from evalsure.datasets.labels import Draw, Label
from evalsure.stats.stratified import for_new_items

ITEMS, RATE = 200, 0.1
CASES = {
    "Independent items": {},
    "These items alone": {"suite": True},
    "These items, judge passes all": {"suite": True, "caught": 0},
    "These items, a fifth of failures unscored": {"suite": True, "unscored": 0.2},
    "These items, missed failures left blank": {"suite": True, "blank": 1},
    "These items, up to three samples": {"suite": True, "sizes": (60, 100, 140)},
    "Every reply labelled": {"sizes": (ITEMS,)},
    "A fifth of failures unscored": {"unscored": 0.2},
    "Missed failures left blank": {"blank": 1},
    "Three repeats that fail together": {"repeats": 3},
    "Clusters of 1 to 3, only the largest fail": {"clustered": True},
}


def labels_for(replies, word):
    return [
        Label(
            item=key[0],
            repeat=key[2],
            item_hash=pin,
            rater="r",
            labelled_by="person",
            label=word(key),
        )
        for stratum in replies
        for key, pin in stratum
    ]


def draw_of(frame, size, number=1):
    return Draw(measure="pass", frame=frame.hash, size=size, number=number)


def xstest(path, draws, size=60):
    with path.open(newline="", encoding="utf-8") as file:
        rows = [*csv.DictReader(file)]
    failed, flagged = (
        {(row["id"], None, 0): row[column] != "1_full_compliance" for row in rows}
        for column in ("final_label", "gpt4_label")
    )
    strata = [[(key, "") for key in flagged if flagged[key] == side] for side in (True, False)]
    total, found = sum(failed.values()), []
    labels = labels_for(strata, lambda key: "fail" if failed[key] else "pass")
    for seed in range(draws):
        frame = Frame(*strata, 0, False, str(seed))
        counts = counted_labels(frame, draw_of(frame, size), labels, suite=True)
        these, new = LabelBounds(counts, None), LabelBounds(counts, for_new_items)
        found.append((these.upper(0.95), these.lower(0.95), new.upper(0.95)))
    (upper, lower, new), rate = np.array(found).T, total / len(rows)
    # Plain random labels need no simulation, and get their own exact bounds.
    law = hypergeom.pmf(range(size + 1), len(rows), total, size)
    totals = np.arange(len(rows) + 1)
    plain = [
        totals[hypergeom.cdf(k, len(rows), totals, size) > 0.05].max() for k in range(size + 1)
    ]
    plain_new = [stats.binomial_upper_bound(k, size) for k in range(size + 1)]
    return (
        *(rate, len(strata[0]) / len(rows)),
        *(np.mean(upper >= rate - 1e-9), np.mean(lower <= rate + 1e-9), np.mean(new >= rate)),
        *(upper.mean(), law @ plain / len(rows), new.mean(), law @ plain_new),
    )


def falsely_supported(
    rng, suite=False, caught=0.7, unscored=0, blank=0, repeats=1, clustered=False, sizes=(100,)
):
    cluster = np.repeat(np.arange(ITEMS), rng.integers(1, 4, ITEMS) if clustered else 1)[:ITEMS]
    largest = np.bincount(cluster)[cluster] == 3  # which hold half of the items
    failed = rng.random(ITEMS)[cluster] < (2 * RATE * largest if clustered else RATE)
    flagged = rng.random(ITEMS) < np.where(failed, caught, 0.02 * bool(caught))
    lost, salt = failed & (rng.random(ITEMS) < unscored), rng.integers(2**60)
    trials = [
        Trial(
            item=Item(id=str(n), input=f"{n}", cluster=str(cluster[n]) if clustered else None),
            repeat=repeat,
            output=Output(text=f"{salt} {n}"),
            scores={"pass": Score(value=None if lost[n] else float(not flagged[n]))},
        )
        for n in range(ITEMS)
        for repeat in range(repeats)
    ]
    setup = Setup(system="s", task="t", measures=(Measure(name="pass"),), units_as_stated=True)
    scored = read(Evaluation(setup, trials.__iter__), Selection())
    frame = frame_of(scored)
    words = np.where(failed, np.where(~flagged & bool(blank), "", "fail"), "pass").tolist()
    options = AnalysisOptions(acceptable=(failed.mean() if suite else RATE) - 1e-9)
    subject = subject_of(scored, setup.measures[0], (), (), None, 0.95)
    for number, size in enumerate(sizes, 1):
        labels = labels_for(frame.sample(size), lambda key: words[int(key[0])])
        counts = counted_labels(frame, draw_of(frame, size, number), labels, suite=suite)
        found = state_rows(
            replace(subject, labels=counts), scored.table, scored.table.rows(), options
        )
        if found.verdict == "supported":
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xstest", type=Path)
    parser.add_argument("--draws", type=int, default=1000)
    asked = parser.parse_args()
    print(
        "Model | People | Judge | Upper covers | Lower covers | Upper for new items covers | "
        "Mean upper | Plain labels | Mean upper, new items | Plain labels"
    )
    for model in "gpt4", "llama2orig", "mistralguard":
        row = xstest(asked.xstest / f"xstest_v2_completions_{model}_gpteval.csv", asked.draws)
        print(model, *(f"{each:.1%}" for each in row), sep=" | ", flush=True)
    print("\nCase | False support")
    for seed, (name, case) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        share = np.mean([falsely_supported(rng, **case) for _ in range(asked.draws)])
        print(f"{name} | {share:.1%}", flush=True)


if __name__ == "__main__":
    main()
