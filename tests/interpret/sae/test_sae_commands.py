"""`sae train` and `sae inspect`, from files to reports."""

import csv
import json
from random import Random

import pytest
from click.testing import CliRunner

import evalsure
from evalsure.cli import evalsure as command
from support.tiny_models import CHAT_TEMPLATE, CORPUS, save_tiny_model, tiny_tokenizer

pytestmark = pytest.mark.local
WORDS = [word for word in CORPUS[0].split() if word != "France"]
SMALL = {"layer": 0, "k": 8, "epochs": 2, "progress": False}


def sentences(number, seed, extra=""):
    rng = Random(seed)
    return [" ".join(rng.choices(WORDS, k=8)) + extra for _ in range(number)]


def run(*args, code=0):
    done = CliRunner().invoke(command, ["sae", *map(str, args)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sae")
    save_tiny_model(folder / "model", tokenizer=tiny_tokenizer(template=CHAT_TEMPLATE))
    (folder / "text.txt").write_text("\n".join(sentences(200, 0, " France")))
    (folder / "flagged.txt").write_text("\n".join(sentences(20, 1, " France" * 3)))
    (folder / "controls.csv").write_text(
        "\n".join(["prompt", *(f'"{s}"' for s in sentences(20, 2))])
    )
    return folder


@pytest.fixture(scope="module")
def trained(place):
    options = ["--model", place / "model", "--text", place / "text.txt", "--layer", 0, "--k", 8]
    return json.loads(run("train", *options, "-o", place / "sae", "--json").stdout)


def inspect(place, *args, **options):
    return run("inspect", place / "sae", "--model", place / "model", *args, **options)


def test_training_reports_held_out_quality_and_its_limits(trained):
    quality = trained["quality"]
    assert quality["variance_explained"] > 0.5
    assert quality["active_features"] <= 8
    assert quality["tokens"] == pytest.approx(trained["tokens"] / 9, rel=0.25)
    assert trained["autoencoder"]["features"] == 128
    assert "sae_demonstration" in {warning["code"] for warning in trained["warnings"]}


def test_training_recovers_a_planted_dictionary():
    import torch

    from evalsure.interpret.sae.training import Recipe, fit

    generator = torch.Generator().manual_seed(0)
    true = torch.nn.functional.normalize(torch.randn(16, 32, generator=generator), dim=1)
    chosen = torch.randint(16, (8000, 2), generator=generator)
    states = (true[chosen] * (1 + torch.rand(8000, 2, 1, generator=generator))).sum(1)
    recipe = Recipe(layer=0, features=32, k=2, epochs=40, seed=0)
    weights, _ = fit(50 * states + 7, recipe, lambda steps, _: steps)
    assert (true @ weights["decoder"].T).amax(1).median() > 0.95


def test_training_is_seeded_and_overwrites_nothing(place, tmp_path):
    def weights(name, seed):
        evalsure.train_sae(place / "model", sentences(90, 0), tmp_path / name, seed=seed, **SMALL)
        return (tmp_path / name / "sae_weights.safetensors").read_bytes()

    first = weights("a", 0)
    assert first == weights("b", 0) != weights("c", 1)
    with pytest.raises(evalsure.InputError, match="already exists"):
        weights("a", 1)
    assert (tmp_path / "a/sae_weights.safetensors").read_bytes() == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 2}, "no layer 2. Use 0 to 1"),
        ({"features": 4}, "above the 4 features"),
        ({"features": 10**9}, "over the limit"),
        ({"tokens": 100}, "too few to train on"),
    ],
)
def test_a_bad_recipe_is_refused(place, tmp_path, options, message):
    with pytest.raises(evalsure.InputError, match=message):
        evalsure.train_sae(place / "model", place / "text.txt", tmp_path / "a", **SMALL | options)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("chat", [[], ["--chat"]])
def test_a_word_in_the_flagged_prompts_is_found(place, trained, tmp_path, chat):
    sides = ["--flagged", place / "flagged.txt", "--controls", place / "controls.csv", *chat]
    shown = inspect(place, *sides, "--answer", "Paris", "-o", tmp_path / "out.json").stdout
    found = json.loads((tmp_path / "out.json").read_text())
    assert any(" France" in feature["fires_on"] for feature in found["features"]), shown
    assert found["target"].strip() == "Paris"
    assert "sae_other_model" not in {warning["code"] for warning in found["warnings"]}
    assert all(part in shown for part in (found["text"], "Variance explained", "Random features"))


def test_a_chosen_feature_is_measured_on_text(place, trained, tmp_path):
    options = {"text": place / "text.txt", "tokens": 400}
    (strongest,) = evalsure.inspect_sae(place / "sae", place / "model", top=1, **options).features
    result = evalsure.inspect_sae(
        place / "sae", place / "model", feature=strongest.index, **options
    )
    assert (result.features, result.separation) == ((strongest,), None)
    assert result.quality.tokens == trained["quality"]["tokens"]  # the held-out ones
    for name in ("out.csv", "out.html", "out.md"):
        result.save(tmp_path / name)
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert float(row["ablation_change_value"]) == pytest.approx(strongest.ablation.change.value)
    assert f"Feature {strongest.index}" in (tmp_path / "out.html").read_text()


def test_bad_input_is_refused(place, trained, tmp_path):
    (tmp_path / "empty.txt").write_text("\n \n")
    (tmp_path / "long.txt").write_text("game " * 100)
    (tmp_path / "other.csv").write_text("a,b\nx,y\n")
    controls = ["--controls", place / "controls.csv"]
    for args, message in [
        ([], "give --text"),
        (controls, "both --flagged and --controls"),
        (["--text", tmp_path / "empty.txt"], "no text"),
        (["--text", tmp_path / "other.csv"], "Name one with --column"),
        (["--text", place / "text.txt", "--feature", 128], "no feature 128"),
        (["--flagged", tmp_path / "empty.txt", *controls], "no prompts"),
        (["--flagged", tmp_path / "long.txt", *controls], "window"),
    ]:
        assert message in inspect(place, *args, code=2).stderr
