"""Write a stored run, export, benchmark and patch with today's code.

    PYTHONPATH=tests python tests/compatibility/make_stored.py NEW_FOLDER

Use it once for each new format. A released format's folder is never made again.
"""

import contextlib
import csv
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np

from evalsure.models.local.patches import Origin, Update, patch_bytes
from support.stored import FORMAT_1, RUNS, figures, printed


def benchmark():
    """Rater `first` calls 0 to 3 small, and `second` 0 to 4."""
    printed("dataset init sums.csv benchmark")
    raters = "--rater first --rater second --label small --label large"
    sheets = printed(f"dataset sample benchmark {raters} --format csv")["sheets"]
    for sheet, most in zip(map(Path, sheets.values()), (3, 4), strict=True):
        rows = [*csv.DictReader(sheet.read_text("utf-8-sig").splitlines())]
        with sheet.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, [*rows[0]], lineterminator="\n")
            writer.writeheader()
            for row in rows:
                small = any(f"twice {n}?" in str(row) for n in range(most + 1))
                writer.writerow(row | {"label": "small" if small else "large"})
    printed(f"dataset collect benchmark {' '.join(sheets.values())} --labelled-by model")
    printed("dataset split benchmark --dev 50% --similarity 100%")
    printed("dataset freeze benchmark")


def patch():
    update = Update("weight", np.float32([1, 2]), np.float32([3, 4, 5]))
    base = Origin(model="tiny", weights={"model.safetensors": "0" * 64})
    Path("patch.safetensors").write_bytes(patch_bytes(update, base, {}))


def without_this_folder():
    """A run records where its benchmark was."""
    with contextlib.closing(sqlite3.connect("run/run.sqlite", isolation_level=None)) as run:
        run.execute("UPDATE evaluations SET setup = replace(setup, ?, '')", [f"{Path.cwd()}/"])
        run.execute("VACUUM")


def main(folder):
    folder.mkdir(exist_ok=True)
    for name in (".gitattributes", "models.py", "sums.csv", "judged.yaml"):
        if not (folder / name).exists():
            shutil.copy(FORMAT_1 / name, folder)
    with contextlib.chdir(folder):
        benchmark()
        patch()
        for line in RUNS:
            sys.argv[1:] = line.split()  # a run records its command
            printed(line)
        without_this_folder()
        printed("export run -o export.jsonl")
        found = figures(printed("report run"))
        lines = (f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in found.items())
        Path("figures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        for pattern in ("calls.log", "run/report.html", "run/*-shm", "run/*-wal", "**/*.lock"):
            for path in Path().glob(pattern):
                path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
