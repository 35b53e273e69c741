"""A quick subset of the coverage benchmark."""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks/coverage"


def run(options):
    command = [sys.executable, "-X", "utf8", BENCHMARK, *options.split()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert not done.stderr
    return done.returncode, done.stdout


def test_guaranteed_limits_cover():
    code, table = run("--cells 6 --replicates 200 --redraws 100")
    worst = re.findall(r"6 cells \| guaranteed \| ([\d.]+)", table)
    assert (code, len(worst)) == (0, 6)
    assert min(map(float, worst)) > 92


def test_the_check_fires_on_the_normal_interval():
    code, table = run("--cells 3 --replicates 100 --redraws 100 --method normal")
    assert code == 1
    assert "Below 95%: A: failure rates" in table
