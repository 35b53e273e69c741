"""An autoencoder's quality is never measured on the text that it was trained on."""

import json
import shutil
from random import Random

import pytest
from click.testing import CliRunner

from evalsure.cli import evalsure as program
from support.tiny_models import CORPUS, save_tiny_model

pytestmark = pytest.mark.local


def lines(number, seed):
    rng = Random(seed)
    return [" ".join(rng.choices(CORPUS[0].split(), k=12)) for _ in range(number)]


def sae(*args, code=0):
    done = CliRunner().invoke(program, ["sae", *map(str, args), "--json"], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    place = tmp_path_factory.mktemp("sae")
    save_tiny_model(place / "model")
    (place / "text.txt").write_text("\n".join(lines(150, 0)))
    flags = ["--text", place / "text.txt", "--layer", 0, "--k", 8, "--epochs", 2]
    return place, sae("train", "--model", place / "model", *flags, "-o", place / "sae")["quality"]


def inspect(place, text, folder=None, **options):
    (place / "given.txt").write_text("\n".join(text))
    flags = ["--model", place / "model", "--text", place / "given.txt", "--top", 1]
    return sae("inspect", folder or place / "sae", *flags, **options)


def test_on_the_training_text_it_is_that_of_the_held_out_passages(trained):
    place, held_out = trained
    assert inspect(place, lines(150, 0))["quality"] == held_out


def test_training_text_is_known_however_it_is_cut(trained):
    found = inspect(trained[0], lines(150, 0)[3:60])
    assert (found["quality"]["variance_explained"], found["quality"]["loss"]) == (None, None)
    assert "not measured" in found["text"]
    assert found["features"]


def test_other_text_is_measured_whole(trained):
    assert inspect(trained[0], lines(300, 1))["quality"]["tokens"] == 2000


def test_a_folder_with_no_record_of_its_text_says_so(trained, tmp_path):
    folder = shutil.copytree(trained[0] / "sae", tmp_path / "sae")
    (folder / "evalsure_seen.safetensors").unlink()
    assert "missing" in inspect(trained[0], lines(9, 0), folder, code=2)["error"]["message"]
    config = json.loads((folder / "cfg.json").read_text())
    del config["metadata"]["evalsure_seen"]
    (folder / "cfg.json").write_text(json.dumps(config))
    assert "too good if it was trained on" in inspect(trained[0], lines(9, 0), folder)["text"]
