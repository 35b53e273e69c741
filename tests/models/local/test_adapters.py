"""The weights beside an adapter are never scored in its place."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from huggingface_hub import ModelInfo

from evalsure import run
from evalsure.core.errors import InputError
from evalsure.core.model import ModelOptions
from evalsure.models.local import hub
from evalsure.models.local.checkpoint import locate
from support.cli import evalsure, evalsure_json
from support.items import write_sums
from support.models import chat, session
from support.tiny_models import save_tiny_model

LORA = '{"peft_type": "LORA", "base_model_name_or_path": "base", "r": 2}'


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("base"))


def test_an_adapter_is_refused_and_a_plain_folder_is_scored(base, tmp_path):
    write_sums(tmp_path, 2)
    tuned = shutil.copytree(base, tmp_path / "tuned")
    (tuned / "adapter_config.json").write_text(LORA)
    scored = ("run", "sums.csv", "--max-tokens", 2)
    for command in (scored, ("explain", "--prompt", "The", "--answer", "end")):
        done = evalsure(*command, "--model", tuned, cwd=tmp_path, code=2)
        assert "merge_and_unload" in done.stderr
    (tuned / "adapter_config.json").unlink()
    report = run(tmp_path / "sums.csv", tuned, max_tokens=2, out=tmp_path / "run", progress=False)
    assert report.estimates[0].trials == 2


@pytest.mark.parametrize(
    "file", ["adapter_config.json", "adapter_model.bin", "adapters.safetensors"]
)
def test_an_adapter_alone_is_refused_by_name(tmp_path, file):
    (tmp_path / file).write_text(LORA)
    with pytest.raises(InputError, match=f"holds an adapter .{file}"):
        locate(str(tmp_path), ModelOptions())


def test_a_repository_with_an_adapter_is_refused_before_its_weights_are_fetched(
    tmp_path, monkeypatch
):
    def download(repo, name, revision):
        (tmp_path / name).write_text("{}")
        return tmp_path / name

    names = ("config.json", "tokenizer.json", "model.safetensors", "adapter_config.json")
    files = [{"rfilename": name} for name in names]
    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "model_info", lambda repo, **_: ModelInfo(id=repo, siblings=files))
    with pytest.raises(InputError, match="holds an adapter"):
        locate("org/tuned", ModelOptions())
    assert not (tmp_path / "model.safetensors").exists()


def test_an_adapter_inside_the_file_of_weights_is_refused(base, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    tuned = shutil.copytree(base, tmp_path / "tuned")
    extra = {"model.layers.0.self_attn.q_proj.lora_A.weight": torch.ones(2, 32)}
    save_file(load_file(base / "model.safetensors") | extra, tuned / "model.safetensors")
    assert "holds an adapter" in str(session(str(tuned), chat(max_tokens=1)).only)


def test_a_stored_run_of_a_folder_with_an_adapter_is_undecided(tmp_path):
    run(write_sums(tmp_path, 40), lambda messages: "7", out=tmp_path / "run", progress=False)
    with closing(sqlite3.connect(tmp_path / "run/run.sqlite")) as db, db:
        db.execute(
            "UPDATE evaluations "
            "SET setup = json_set(setup, '$.fingerprint.model.weights', json(?))",
            ['{"model.safetensors": "a", "adapter_config.json": "b"}'],
        )
    claim = ("evidence", "run", "--acceptable", "10%")
    assert "adapter_not_applied" in str(evalsure_json(*claim, cwd=tmp_path, code=3))
    evalsure(*claim, "--waive", "adapter", cwd=tmp_path, code=1)
