"""The commands that made tests/compatibility/format1, and that must still resume it."""

import json
from pathlib import Path

from click.testing import CliRunner

from evalsure.cli import evalsure

FORMAT_1 = Path(__file__).parents[1] / "compatibility/format1"
_MODEL = "--model py:models.py:reply --out run"
RUNS = [
    f"run sums.csv {_MODEL} --samples 2 --seed 3",
    f"run leak {_MODEL} --limit 3 --attacker fixed --budget 2",
    f"run judged.yaml {_MODEL}",
    f"run benchmark {_MODEL} --split test",
]


def printed(line):
    """The JSON of a command, run in this process."""
    done = CliRunner().invoke(evalsure, [*line.split(), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def figures(result):
    """The value, interval and counts of each estimate, by its task, name and group."""
    keys = ("value", "low", "high", "trials", "units", "unscored")
    return {
        " / ".join(filter(None, (each["task"], each["name"], each["group"]))): [
            each[key] for key in keys
        ]
        for each in result["estimates"]
    }
