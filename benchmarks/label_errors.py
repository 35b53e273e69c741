"""How well `dataset saturation` ranks the MMLU items that MMLU-Redux's reviewers did not mark OK.

    python benchmarks/label_errors.py DATA

DATA holds the folders mmlu, mmlu-model-answers and mmlu-redux. The target is an AUROC of 0.72.
"""

import sys
from pathlib import Path

import evalsure
from evalsure import stats
from evalsure.files.table import read_table
from evalsure.tasks.items import read_choices


def plain(*texts: str) -> str:
    """The reviewers' spreadsheets changed some spacing and punctuation."""
    return "".join(letter for letter in "".join(texts).lower() if letter.isalnum())


def reviewed(data: Path) -> tuple[dict[str, bool], int]:
    """Whether each reviewed item is faulty, by its id; and how many rows match no one item."""
    faulty, lost = {}, 0
    for file in sorted((data / "mmlu-redux").glob("mmlu_*.csv")):
        subject = file.stem.removeprefix("mmlu_")
        table = read_table(data / "mmlu" / "test" / f"{subject}_test.csv", header=False)
        items = [[*row.values.values()] for row in table]
        for row in read_table(file, expect=("question", "choices", "error_type")):
            same = [
                n for n, it in enumerate(items) if plain(it[0]) == plain(row.values["question"])
            ]
            if len(same) > 1:
                choices = plain(*read_choices(row.values["choices"], row.place))
                same = [n for n in same if plain(*items[n][1:5]) == choices]
            if free := [name for n in same if (name := f"{subject}-{n}") not in faulty]:
                faulty[free[0]] = row.values["error_type"].strip().lower() != "ok"
            else:
                lost += 1
    return faulty, lost


def measure(data: Path) -> dict[str, stats.Interval]:
    found = evalsure.saturation(data / "mmlu-model-answers", key=data / "mmlu")
    faulty, lost = reviewed(data)
    items = [item for item in found.items if item.id in faulty]
    marks = [faulty[item.id] for item in items]
    flagged = [faulty[item.id] for item in found.suspects if item.id in faulty]
    print(f"{len(items)} reviewed items, {sum(marks)} not OK; {lost} rows matched no item")
    print(f"Not OK: {sum(flagged[:50])} of the first 50 suspects, {sum(flagged)} of {len(flagged)}")
    suspicion = [item.suspicion for item in items]
    return {
        "suspicion": stats.auroc(suspicion, marks),
        "plain vote": stats.auroc([1 - (item.score or 0) for item in items], marks),
        "suspicion, within subjects": stats.auroc(
            suspicion, marks, groups=[item.category for item in items]
        ),
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    results = measure(Path(sys.argv[1]))
    for name, auroc in results.items():
        print(f"{name}: AUROC {auroc.value:.3f} ({auroc.low:.3f} to {auroc.high:.3f}, bootstrap)")
    sys.exit((results["suspicion"].value or 0) < 0.72)
