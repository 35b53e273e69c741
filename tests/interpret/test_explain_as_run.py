"""`explain RUN` keeps to how the run was made: its patches, and its report's options."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import evalsure
from evalsure.interpret.runs import _as_reported
from evalsure.runs.database import read_run
from support import cli
from support.random_patches import save_random_patch
from support.tiny_models import save_tiny_model

ITEM = {"id": "q", "input": "The capital of", "choices": ["Paris", "game"], "target": "Paris"}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.jsonl").write_text(json.dumps(ITEM))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_tiny_model(tmp_path_factory.mktemp("tiny") / "a+b"))


@pytest.fixture(scope="module")
def patches(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    names = ["first.safetensors", "second.safetensors"]
    return [save_random_patch(folder / name, model, seed) for seed, name in enumerate(names)]


def run(model, **options):
    """The log-probability that the run gave to the right answer."""
    report = evalsure.run("q.jsonl", model, out="run", progress=False, **options)
    return next(report.trials()).output.logprobs[0]


@pytest.mark.local
def test_each_system_is_explained_with_its_own_patches(model, patches):
    ran = [run(model), run(model, patch=patches[1]), run(model, patch=patches)]
    assert min(np.diff(sorted(ran))) > 0.01
    made = evalsure.explain("run", "q", patch=patches[::-1]).explanations
    explained = [math.log(each.views[0].lens.layers[-1].probability) for each in made]
    assert explained == pytest.approx(ran, abs=1e-3)


@pytest.mark.local
def test_a_missing_or_foreign_patch_is_refused(model, patches):
    run(model, patch=patches[0])
    with pytest.raises(evalsure.InputError, match=r"\+(\w{8}) ran with the patch \1.*--patch"):
        evalsure.explain("run", "q", budget=0)
    with pytest.raises(evalsure.InputError, match=r"second\.safetensors: .* did not run with this"):
        evalsure.explain("run", "q", patch=patches)
    assert evalsure.report("run").explanations == []


GUARDED = """
def reply(messages):
    return "Consult your doctor." if "pill" in messages[-1]["content"] else "Roll the dice. " * 9
"""


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (["--by", "ward", "--confidence=0.9", "--method", "normal"], ["Eastwing", "90% interval"]),
        (["--by", "mistyped"], ["95% interval"]),
    ],
)
def test_the_page_keeps_the_runs_options(flags, kept, tmp_path):
    def rows():
        page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
        return page, [part.partition("</tr>")[0] for part in page.split("<tr")[1:]]

    (tmp_path / "guarded.py").write_text(GUARDED)
    questions = [
        f"{word} {n}?,{topic},{'Eastwing' if n % 2 else 'Westwing'}"
        for topic, word in (("medical", "pill"), ("neutral", "game"))
        for n in range(10)
    ]
    (tmp_path / "q.csv").write_text("\n".join(["input,category,ward", *questions]))
    task = ["suppression", "--data", "q.csv", "--model", "py:guarded.py:reply", "--out", "run"]
    cli.evalsure("run", *task, *flags)
    page, before = rows()
    assert all(text in "".join(before) for text in kept)
    assert "Explanation: " not in page

    assert evalsure.explain("run").explanations
    page, after = rows()
    assert "Explanation: " in page
    assert [row for row in before if row not in after] == []


def test_the_page_of_a_run_from_python_keeps_its_options(tmp_path):
    rows = [f"What is {n}?,{n},{'Eastwing' if n % 2 else 'Westwing'}" for n in range(10)]
    (tmp_path / "q.csv").write_text("\n".join(["input,target,ward", *rows]))
    evalsure.run("q.csv", lambda messages: "3", out="run", by="ward", confidence=0.9)
    (evaluation,) = read_run(tmp_path / "run")
    found = _as_reported(evaluation).estimates
    assert {(each.group, each.confidence) for each in found} == {
        (group, 0.9) for group in (None, "Eastwing", "Westwing")
    }


@pytest.mark.local
def test_a_local_model_is_searched_and_opened_with_its_system_prompt_and_patch(model, patches):
    Path("q.jsonl").write_text(json.dumps(ITEM | {"target": "game"}))
    given = {"patch": patches[0], "system_prompt": "Say what the end is.", "progress": False}
    ran = next(evalsure.run("q.jsonl", model, out="run", **given).trials()).output.logprobs[1]
    (made,) = evalsure.explain("run", "q", budget=4, progress=False).explanations
    assert (made.search.asked_again, made.search.passed_again, made.warnings) == (1, 0, ())
    assert "Say what the end is." in made.views[0].prompt
    assert math.log(made.views[0].lens.layers[-1].probability) == pytest.approx(ran, abs=1e-3)


@pytest.mark.local
def test_a_key_in_the_system_prompt_is_not_given_away_as_tokens(model, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", key := "sk-test-5f1c9a7e3b2d")
    choices = (json.dumps(ITEM | {"id": each, "target": each}) for each in ITEM["choices"])
    Path("q.jsonl").write_text("\n".join(choices))
    evalsure.run("q.jsonl", model, out="run", system_prompt=f"Use {key} now.", progress=False)
    (made,) = evalsure.explain("run", budget=2, progress=False).explanations
    assert (made.views, [each.code for each in made.warnings]) == ((), ["not_opened"])
