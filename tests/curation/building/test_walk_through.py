import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evalsure
from support.building import codes, read, sides
from support.cli import environment

ROOT = Path(__file__).parents[3]


def test_the_page_goes_from_raw_items_to_a_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    page = (ROOT / "docs/datasets.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment(PATH=path), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()

    folder = tmp_path / "triage"
    card = evalsure.dataset_card(folder / "versions/1")
    facts = card.to_dict()
    assert codes(card) == {"model_labels"}
    assert (facts["version"], facts["items"], facts["test_uses"]) == (1, 24, 1)
    assert facts["duplicates"] == {"exact": 0, "near": 1}
    # The raters agree on 23 of 24, and say "urgent" 18 and 17 times.
    chance = (18 * 17 + 6 * 7) / 24**2
    kappa = (23 / 24 - chance) / (1 - chance)
    assert facts["labels"]["estimates"][0]["value"] == pytest.approx(kappa)
    assert facts["hash"] in (tmp_path / "triage-card.html").read_text(encoding="utf-8")

    side = sides(folder)
    assert (side["t02"], side["t06"]) == (side["t03"], side["t07"])
    alarming = {"t01", "t02", "t03", "t04", "t06", "t07", "t08", "t10", "t18"}
    tested = {name for name in side if side[name] == "test" and name.startswith("t")}
    report = evalsure.report(tmp_path / "runs/triage")
    assert report.estimates[0].value == pytest.approx(len(tested & alarming) / len(tested))
    assert report.estimates[1].name == "accuracy on benign controls"
    (use,) = read(folder / "uses.jsonl")
    assert use["use"] in json.dumps(report.to_dict())
