import csv
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.cli import evalsure, evalsure_json

ROOT = Path(__file__).parents[2]
THREE = ({"acceptable": "60%"}, {"acceptable": "30%"}, {"acceptable": "5%"})


@pytest.fixture
def shared_keys(table):
    return {**table("new", 30, 100, "x"), "failure": "x"}


def junit(result):
    result.save("out.xml")
    return ElementTree.parse("out.xml").find("testsuite")


def test_junit_passes_only_what_is_supported(check, shared_keys):
    suite = junit(check(*THREE, **shared_keys))
    kinds = [(case[0].tag, case[0].get("type")) for case in suite.iter("testcase")]
    assert kinds == [("system-out", None), ("failure", "undecided"), ("failure", "refuted")]
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("3", "2", "0")
    suite = junit(check(THREE[0], {**THREE[1], "primary": True}, THREE[2], **shared_keys))
    assert [case[0].tag for case in suite.iter("testcase")] == ["system-out", "failure", "skipped"]


def test_text_stays_text(check, shared_keys):
    hostile = '=<b>|"]]>&\x1b\uffff東'
    result = check({"name": hostile, "system": hostile, "acceptable": "5%"}, **shared_keys)
    assert junit(result).find("testcase").get("name") == '=<b>|"]]>&\\x1b\\uffff東'
    for name in ("out.md", "out.html"):
        result.save(name)
        assert "<b>" not in Path(name).read_text(encoding="utf-8")
    assert "\x1b" not in str(result)


def test_the_command_writes_every_format(tmp_path, claims, shared_keys):
    path = claims(*THREE, **shared_keys)
    outputs = [f"-o{tmp_path}/out.{kind}" for kind in ("md", "html", "json", "csv", "xml")]
    result = evalsure_json("check", path, *outputs, cwd=tmp_path.parent, code=1)
    expected = ["supported", "undecided", "refuted"]
    assert [each["verdict"] for each in result["claims"]] == expected
    assert [each["failures"] for each in result["statements"]] == [30] * 3
    assert [each["value"] for each in result["estimates"]] == [0.3] * 3
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [row["verdict"] for row in rows] == expected
    assert Path("out.md").read_text().startswith("## Claims: refuted\n\n| Claim | Verdict |")
    assert len([*tmp_path.glob("out.*")]) == 5


def test_exit_codes(claims, shared_keys):
    evalsure("check", claims(THREE[0], **shared_keys), "--require-recorded", code=3)
    missing = evalsure("check", claims(THREE[0], **shared_keys | {"source": "gone"}), code=2)
    assert "claims.yaml:1:" in missing.stderr


def test_the_sign_off_in_the_manual(tmp_path):
    page = (ROOT / "docs/claims.md").read_text(encoding="utf-8")
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)))  # the first of each
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert blocks["yaml"] in (ROOT / "examples/claims.yaml").read_text()
    Path("app.py").write_text(blocks["python"])
    exec(blocks["python"], {"__name__": "__main__"})
    for command in blocks["sh"].splitlines()[1:]:
        printed = evalsure(*shlex.split(command)[1:]).stdout
    assert " ".join(blocks["text"].split()) in " ".join(printed.split())
