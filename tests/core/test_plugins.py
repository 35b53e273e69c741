import os
import subprocess
import sys

import pytest

from support.cli import estimate, evalsure, evalsure_json
from support.manual import ROOT, read

EXAMPLE = ROOT / "examples/plugin"


def on_path(*folders):
    paths = [*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    offline = ("--no-index", "--no-build-isolation", "--disable-pip-version-check", "--quiet")
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", site, EXAMPLE]
    subprocess.run(pip, check=True, capture_output=True)
    return site


def install(site, name, source, **groups):
    """The files that pip would leave."""
    info = site / f"{name}-2.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.0\n")
    sections = (f"[evalsure.{group}]\n{lines}\n" for group, lines in groups.items())
    (info / "entry_points.txt").write_text("".join(sections))
    (site / f"{name}.py").write_text(source)


def test_the_example_adds_a_task_a_scorer_and_a_model(example, tmp_path):
    at = {"cwd": tmp_path, "env": on_path(example)}
    lazy = evalsure_json("run", "backwards", "--model", "speller:forwards", **at)
    # Three of the eight words are palindromes.
    assert [estimate(lazy, name)["value"] for name in ("accuracy", "same_letters")] == [3 / 8, 1]
    right = evalsure_json("run", "backwards", "--model", "speller:backwards", **at)
    assert (estimate(right)["value"], estimate(right)["system"]) == (1, "speller:backwards")
    hashes = {each["evaluations"][0]["model_hash"] for each in (lazy, right)}
    assert len(hashes) == 2
    # Its results need no plugin to be read.
    assert estimate(evalsure_json("report", lazy["source"], cwd=tmp_path))["value"] == 3 / 8


def test_help_and_hints_know_a_plugins_names(example, tmp_path):
    at = {"cwd": tmp_path, "env": on_path(example)}
    shown = evalsure("run", "--help", **at).stdout
    assert all(name in shown for name in ("backwards", "same_letters", "speller"))
    for arguments, said in [
        ("backward --model speller:forwards", 'Did you mean "backwards"?'),
        ("backwards --model speler:forwards", 'Did you mean "speller"?'),
        ("backwards --model speller:forwards --scorer same_leters", 'mean "same_letters"?'),
        ("backwards --model speller:sideways", 'No speller "sideways".'),
        ("backwards --model speller:forwards --dtype float32", "--dtype does not apply"),
        ("backwards --model speller:forwards --canary x", "--canary is for contamination."),
    ]:
        assert said in evalsure("run", *arguments.split(), code=2, **at).stderr


def test_the_manual_shows_the_example_as_it_is():
    page = read("docs/plugins.md")
    assert read(EXAMPLE / "evalsure_wordplay.py") in page
    assert read(EXAMPLE / "pyproject.toml").partition('."\n\n')[2] in page


@pytest.mark.parametrize(
    ("arguments", "noun"),
    [
        ("bad --model speller:forwards", "task"),
        ("backwards --model speller:forwards --scorer bad", "scorer"),
        ("backwards --model bad:x", "model prefix"),
    ],
)
def test_a_plugin_that_fails_to_import_is_named(example, tmp_path, arguments, noun):
    lines = dict.fromkeys(("tasks", "scorers", "models"), "bad = broken:thing")
    install(tmp_path, "broken", "import not_installed", **lines)
    done = evalsure("run", *arguments.split(), cwd=tmp_path, env=on_path(example, tmp_path), code=2)
    assert f'The {noun} "bad" of broken 2.0 could not be loaded' in done.stderr
    assert "No module named 'not_installed'" in done.stderr


def test_a_broken_or_clashing_plugin_breaks_nothing_else(example, tmp_path):
    taken = {"tasks": "bad = rival:x\nfresh = rival:x", "scorers": "exact = rival:x"}
    install(tmp_path, "rival", "raise SystemExit(9)", models="py = rival:x", **taken)
    at = {"cwd": tmp_path, "env": on_path(example, tmp_path)}
    assert "bad" in evalsure("run", "--help", **at).stdout
    done = evalsure("run", "backwards", "--model", "speller:backwards", **at)
    assert "100%" in done.stdout
    warning = '"exact" is a built-in scorer, so the one from rival 2.0 is not used'
    assert done.stderr.count(warning) == done.stderr.count("Warning") == 1


def test_a_name_that_two_plugins_take_is_refused(example, tmp_path):
    install(tmp_path, "rival", "", tasks="backwards = rival:task")
    at = {"cwd": tmp_path, "env": on_path(example, tmp_path)}
    done = evalsure("run", "backwards", "--model", "speller:forwards", code=2, **at)
    assert 'evalsure-wordplay 1.0 and rival 2.0 each have a task named "backwards"' in done.stderr


def test_an_entry_of_the_wrong_kind_is_refused(example, tmp_path):
    source = "five = 5\ndef make(name): return 5"
    install(
        tmp_path,
        "odd",
        source,
        tasks="t = odd:five",
        scorers="s = odd:five",
        models="mm = odd:make",
    )
    at = {"cwd": tmp_path, "env": on_path(example, tmp_path)}
    for arguments in (
        "t --model speller:forwards",
        "backwards --model speller:forwards --scorer s",
        "backwards --model mm:x",
    ):
        assert "odd 2.0" in evalsure("run", *arguments.split(), code=2, **at).stderr


ACME = """
import os, evalsure
os.chdir("away")
def task():
    os.chdir("..")
    os.chdir("away")
    return evalsure.Task(name="other", items=[evalsure.Item(input="q", target="1")])
@evalsure.scorer(higher_is_better=False)
def _check(item, output): return False
def make(name):
    os.chdir("../away")
    def reply(messages):
        import acme_parts
        return acme_parts.REPLY
    return reply
async def later(name=""): pass
"""


@pytest.fixture
def acme(tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (tmp_path / "away").mkdir()
    tasks, models = "sums = acme:task\nlate = acme:later", "acme = acme:make\nlate = acme:later"
    install(site, "acme", ACME, tasks=tasks, scorers="leaky = acme:_check", models=models)
    (site / "acme-2.0.dist-info/RECORD").write_text("acme.py,,\nacme_parts.py,,\n")
    (site / "acme_parts.py").write_text("REPLY = '1'")
    return {"cwd": tmp_path, "env": on_path(site)}


def test_a_run_has_a_plugins_names_and_versions_and_stays_in_its_folder(acme, tmp_path):
    found = evalsure_json("run", "sums", "--model", "acme:x", "--scorer", "leaky", **acme)
    (ran,) = found["evaluations"]
    assert (ran["task"], estimate(found, "leaky")["value"]) == ("sums", 0)
    model, software = ran["fingerprint"]["model"], ran["fingerprint"]["software"]
    assert model["plugin"] == software["task"] == software["scorer_leaky"] == "acme 2.0"
    assert not [*(tmp_path / "away").iterdir()]


def test_an_edit_at_the_same_version_is_another_model(acme, tmp_path):
    command = ("run", "sums", "--model", "acme:x", "--model-version", "1", "--out", "out")
    assert estimate(evalsure_json(*command, **acme))["value"] == 1
    (tmp_path / "site-packages/acme_parts.py").write_text("REPLY = '22'")
    assert estimate(evalsure_json(*command, **acme))["value"] == 0


def test_a_task_does_not_hide_a_local_file(acme, tmp_path):
    (tmp_path / "sums").write_text("input,target\nq,2\n")
    said = evalsure("run", "sums", "--model", "acme:x", code=2, **acme).stderr
    assert "acme 2.0" in said
    assert "./sums" in said
    assert estimate(evalsure_json("run", "./sums", "--model", "acme:x", **acme))["value"] == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("sums --model acme", "acme:NAME"),
        ("late --model acme:x", "is async"),
        ("sums --model late:x", "is async"),
        ("GSM8K --model acme:x", 'Did you mean "gsm8k"?'),
        ("sums --model acme:x --scorer sc.py:right", 'Did you mean "py:sc.py:right"?'),
    ],
)
def test_a_slip_is_told_its_fix(acme, arguments, said):
    assert said in evalsure("run", *arguments.split(), code=2, **acme).stderr
