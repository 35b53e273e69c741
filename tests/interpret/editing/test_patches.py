"""Patch files and requests, none of which needs torch."""

import hashlib
import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import evalsure
from evalsure import InputError
from evalsure.core.model import ModelOptions
from evalsure.interpret.editing.api import read_request
from evalsure.models.local.checkpoint import set_up
from evalsure.models.local.patches import Origin, Update, patch_bytes, read_patches
from support.toy_facts import REWRITE

UPDATE = Update("w", np.arange(3, dtype=np.float32), np.ones(2, dtype=np.float32))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def write_patch(path, weights=b"weights", after=()):
    base = Origin(model="m", weights={"model.safetensors": sha256(weights)}, patches=after)
    path.write_bytes(patch_bytes(UPDATE, base, {"note": path.name}))
    return path


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, content in [("config.json", "{}"), ("tokenizer.json", "{}")]:
        (folder / name).write_text(content)
    (folder / "model.safetensors").write_text("weights")
    return folder


def test_a_patch_enters_the_fingerprint_and_must_fit_the_weights(model, tmp_path):
    def fingerprint(*patches):
        return set_up(str(model), ModelOptions(patch=patches)).fingerprint

    first = write_patch(tmp_path / "first")
    second = write_patch(tmp_path / "second", after=(sha256(first.read_bytes()),))
    hashes = [sha256(each.read_bytes()) for each in (first, second)]
    assert "patches" not in fingerprint()
    assert fingerprint(first, second) == fingerprint() | {"patches": hashes}
    for patches, message in [
        ([write_patch(tmp_path / "other", b"tuned")], "made for other weights"),
        ([second, first], f"on top of the patch {hashes[0][:8]}"),
        ([first, first], "given twice"),
        ([tmp_path / "absent"], "no such file"),
        ([model / "model.safetensors"], "not a patch"),
    ]:
        with pytest.raises(InputError, match=message):
            fingerprint(*patches)


@settings(max_examples=60)
@given(data=st.data())
def test_damage_anywhere_is_refused_or_changes_nothing(tmp_path_factory, data):
    path = write_patch(tmp_path_factory.getbasetemp() / "damaged")
    (whole,), content = read_patches([path]), bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([at, None]))])
    try:
        (read,) = read_patches([path])
    except InputError:
        return
    assert (read.base, read.update.weight) == (whole.base, "w")  # only padding was changed
    assert (read.update.left.tolist(), read.update.right.tolist()) == ([0, 1, 2], [1, 1])


def test_a_newer_patch_is_refused(tmp_path):
    path = write_patch(tmp_path / "fix")
    path.write_bytes(path.read_bytes().replace(b'format\\": 1', b'format\\": 2'))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        read_patches([path])


@pytest.mark.parametrize("served", ["openai:m", "anthropic:m", lambda messages: ""])
def test_only_a_local_model_takes_a_patch(served, tmp_path):
    task = evalsure.Task(name="t", items=[evalsure.Item(input="a", target="b")])
    with pytest.raises(InputError, match="--patch does not apply"):
        evalsure.run(task, served, patch=write_patch(tmp_path / "fix"), out=tmp_path / "run")


def test_only_a_patch_is_ever_overwritten(model, tmp_path):
    (shard := model / "model-1-of-2.safetensors").write_text("weights")
    base = write_patch(tmp_path / "base.safetensors")
    for output, message in [
        (model / "model.safetensors", "not a name for a patch"),
        (tmp_path / "fix.json", "not a name for a patch"),
        (shard, "exists, and is not a patch"),
        (base, "builds on this one"),
    ]:
        with pytest.raises(InputError, match=message):
            evalsure.edit(model, **REWRITE, patch=base, output=output)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paraphrases": []}, "--paraphrase"),
        ({"paraphrases": ["B is near "]}, "given twice"),
        ({"neighbours": ["G is near"]}, "PROMPT=ANSWER"),
        ({"neighbours": ["G is near="]}, "blank"),
        ({"subject": "Z"}, "not in the prompt"),
        ({"answer": None}, '"answer" is missing'),
        ({"feature": 3}, "only one of them"),
        ({"case": 3}, "Give the file"),
        ({"text": "absent.txt"}, "no such file"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_is_opened(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        evalsure.edit("./absent", **REWRITE | change, output=tmp_path / "fix.safetensors")


def test_a_file_and_options_combine(tmp_path):
    (file := tmp_path / "edit.yaml").write_text(
        "prompt: The war ended in\nsubject: war\nanswer: 1945\nparaphrases: The war was over in\n"
        "neighbours:\n  The war began in: 1939\n"
    )
    (more := tmp_path / "more.txt").write_text("2 + 2 = =4\n\n")
    request = read_request(file, None, {"paraphrases": ("Peace came in",)}, more)
    assert (request.answer, request.paraphrases[1]) == ("1945", "Peace came in")
    assert [(each.prompt, each.answer) for each in request.neighbours] == [
        ("The war began in", "1939"),
        ("2 + 2 =", "4"),
    ]


def test_counterfact_cases_load(shared):
    file = shared / "data/counterfact/counterfact_500.json"
    request = read_request(file, 20952, {}, None)
    assert (request.prompt, request.answer) == ("Angola is located in", "Antarctica")
    assert [each.answer for each in request.neighbours] == ["Africa"] * 10
    first = json.loads(file.read_bytes())[0]["case_id"]
    with pytest.raises(InputError, match=f"--case {first}"):
        read_request(file, None, {}, None)
