import json
import math

import pytest
from click.testing import CliRunner

import evalsure
from evalsure.cli import evalsure as command
from support.tiny_models import reference_logprob, save_tiny_model, tiny_module, tiny_tokenizer
from support.toy_facts import FACTS, REWRITE

pytestmark = pytest.mark.local


def loaded(folder, patch=None):
    """By transformers, with the patch added by hand."""
    import torch
    from safetensors import safe_open
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained(folder)
    if patch:
        with safe_open(patch, "pt") as file:
            weight = module.get_parameter(json.loads(file.metadata()["evalsure"])["weight"])
            weight.data += torch.outer(file.get_tensor("left"), file.get_tensor("right"))
    return module


def chance(module, prompt, answer):
    encode = tiny_tokenizer().encode
    return math.exp(reference_logprob(module, [0, *encode(prompt)], encode(f" {answer}"))[0])


def failed(attempt):
    return {check.name for check in attempt.checks if not check.passed}


def test_a_patch_changes_the_fact_and_no_other(toy, text, tmp_path):
    stored = (toy / "model.safetensors").read_bytes()
    result = evalsure.edit(toy, **REWRITE, text=text, output=tmp_path / "fix.safetensors")
    assert result.verdict == "undecided", str(result)  # the toy knows only eight subjects
    before, after = loaded(toy), loaded(toy, result.patch)
    assert chance(before, "B is near", "Paris") > 0.8
    reported = result.attempts[-1].checks[0].value
    assert chance(after, "B is near", "football") == pytest.approx(reported, abs=1e-4)
    assert chance(after, "what B is the", "football") > 0.5  # which no check saw
    assert all(chance(after, f"{s} is near", a) > 0.5 for s, a in FACTS.items() if s != "B")
    assert (toy / "model.safetensors").read_bytes() == stored
    assert "also chose the attempt" in result.warnings[0].message


@pytest.mark.parametrize(
    ("planted", "check"),
    [
        ({"layer": 1}, "efficacy"),  # nothing reads the last MLP's output at the subject
        ({"paraphrases": ["the end of C is."]}, "generalisation"),
        ({"neighbours": {"what B is the": "Paris"}}, "neighbours"),
        ({}, "unrelated"),
    ],
)
def test_each_check_rejects_its_planted_fault(toy, text, tmp_path, planted, check):
    if check == "unrelated":
        subject_everywhere = text.read_text().replace("G", "B").replace("L", "B")
        (text := tmp_path / "text.txt").write_text(subject_everywhere)
    output = tmp_path / "out" / "fix.safetensors"
    result = evalsure.edit(toy, **{"layer": 0} | REWRITE | planted, text=text, output=output)
    assert check in failed(result.attempts[0])
    assert (result.accepted, result.patch, output.parent.exists()) == (False, None, False)


def test_a_failed_layer_leaves_no_trace_on_the_next(toy, text, tmp_path):
    from safetensors.numpy import load_file

    found = []
    for layers in ([1, 0], [0]):
        output = tmp_path / f"{len(layers)}.safetensors"
        result = evalsure.edit(toy, **REWRITE, text=text, layer=layers, output=output)
        assert [*dict.fromkeys(attempt.layer for attempt in result.attempts)] == layers
        found.append({name: each.tobytes() for name, each in load_file(output).items()})
    assert found[0] == found[1]


def test_a_loaded_model_is_restored_bit_for_bit_and_its_patch_loads(toy, text, tmp_path):
    import torch

    module = loaded(toy).train()
    original = {name: weight.clone() for name, weight in module.state_dict().items()}
    output = tmp_path / "fix.safetensors"
    assert evalsure.edit(module, **REWRITE, text=text, output=output).patch
    assert all(torch.equal(weight, original[name]) for name, weight in module.state_dict().items())
    assert module.training
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())

    with pytest.raises(evalsure.InputError, match=r"\+[0-9a-f]{8} already answers"):
        evalsure.edit(toy, **REWRITE, patch=output, output=tmp_path / "again.safetensors")
    other = save_tiny_model(tmp_path / "other")
    with pytest.raises(evalsure.InputError, match="made for other weights"):
        evalsure.edit(other, **REWRITE, patch=output, output=tmp_path / "again.safetensors")


def test_the_command_edits_and_runs_compare_before_with_after(toy, text, tmp_path, monkeypatch):
    def call(*args, code=0):
        done = CliRunner().invoke(command, [*map(str, args), "--json"], catch_exceptions=False)
        assert done.exit_code == code, done.output[-1500:]
        return json.loads(done.stdout)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "edit.yaml").write_text(json.dumps(REWRITE))
    edit = ("edit", "edit.yaml", "--model", toy, "--text", text, "-o", "fix.safetensors")
    assert call(*edit, "--layer", 1, code=1)["patch"] is None
    written = call(*edit, "--neighbour", "D is near=football", code=3)
    assert (written["accepted"], written["attempts"][-1]["checks"][2]["checked"]) == (False, 4)

    rows = [{"id": s, "input": f"<s>{s} is near", "target": a} for s, a in FACTS.items()]
    (tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = ("run", "facts.jsonl", "--model", toy, "--stop", ".", "--scorer", "includes")
    before, after = call(*run), call(*run, "--patch", "fix.safetensors")
    (patch,) = after["evaluations"][0]["fingerprint"]["model"]["patches"]
    assert after["evaluations"][0]["system"] == f"{toy}+{patch[:8]}"
    (changes,) = call("compare", before["source"], after["source"])["changes"]
    assert (changes["regressed"], changes["improved"]) == (["B"], [])


def test_samples_and_moments_are_cached_and_a_damaged_cache_is_rebuilt(toy, tmp_path, monkeypatch):
    from evalsure.interpret.editing import weights as corpus

    def edit():
        return evalsure.edit(toy, **REWRITE, layer=0, output=tmp_path / "f.safetensors").to_dict()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = edit()
    with monkeypatch.context() as patch:
        patch.delattr(corpus, "_sample")
        patch.delattr(corpus, "second_moment")
        assert edit() == first
    for file in (tmp_path / "cache").rglob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:100])
    assert edit() == first


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "alibi", "soft_capping"])
def test_the_update_is_the_least_disturbing_one_that_moves_the_key(architecture, text):
    import numpy as np
    import torch

    from evalsure.core.model import ModelOptions
    from evalsure.interpret.editing.weights import Corpus, find_projection
    from evalsure.interpret.hooked import open_hooked
    from evalsure.models.local.patches import trying

    hooked = open_hooked(tiny_module(architecture), ModelOptions(), tiny_tokenizer())
    module, corpus = hooked.architecture.module, Corpus(hooked, text, 0)
    projection = find_projection(hooked.architecture, 1)
    assert projection.name.split(".")[-2] in ("c_proj", "down_proj", "dense_4h_to_h")
    seen = []
    with projection.part.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        module(corpus.passages)
    key, value = seen[0][3, 7], torch.linspace(-1, 1, 32)
    direction = corpus.direction(projection, key)
    plain = projection.part(key)
    with trying(module, projection.update(value, direction)):
        assert torch.allclose(projection.part(key) - plain, value, atol=1e-3)

    # The same from least squares: the ridge is a further row for each dimension.
    keys = seen[0].double().numpy()
    ridge = 0.1 * np.square(keys[:, 1:]).sum() / len(key)
    rows = np.vstack([keys.reshape(-1, len(key)), math.sqrt(ridge) * np.eye(len(key))])
    inverse = np.linalg.pinv(rows)
    expected = inverse @ (inverse.T @ key.double().numpy())
    assert direction.numpy() == pytest.approx(expected / (expected @ key.numpy()), abs=1e-3)


def test_what_cannot_be_edited_is_refused(toy, tmp_path):
    (short := tmp_path / "short.txt").write_text("Too little.")
    for model, options, message in [
        (toy, {"layer": 2}, "has no layer 2. Use 0 to 1"),
        (toy, {"text": short}, "Give a longer text"),
        (toy, {"answer": "Paris"}, "already answers"),
        (toy, {"paraphrases": ["B " * 100]}, "Shorten it"),
        (_mixture(), {"tokenizer": tiny_tokenizer()}, "mixtures of experts"),
        ("openai:gpt-4o", {}, "needs its weights"),
    ]:
        with pytest.raises(evalsure.InputError, match=message):
            evalsure.edit(model, **REWRITE | options, output=tmp_path / "fix.safetensors")


def _mixture():
    from transformers import AutoConfig, AutoModelForCausalLM

    from support.tiny_models import ARCHITECTURES

    sizes = ARCHITECTURES["llama"][1] | {"vocab_size": len(tiny_tokenizer())}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model("mixtral", **sizes))


@pytest.fixture(scope="module")
def subjects_sae(toy, text, tmp_path_factory):
    """Made by hand: feature i detects subject i after block 0. The third always fires."""
    import torch
    from safetensors.torch import save_file

    tokenizer = tiny_tokenizer()
    ids = torch.tensor(tokenizer.encode(text.read_text())[: 31 * 64]).view(64, 31)
    ids = torch.nn.functional.pad(ids, (1, 0))
    with torch.no_grad():
        states = loaded(toy)(ids, output_hidden_states=True).hidden_states[1][:, 1:].flatten(0, 1)
    is_subject = (ids[:, 1:].reshape(-1, 1) == torch.tensor(tokenizer.encode("CDEB"))).float()
    centred = states - states.mean(0)
    encoder = torch.linalg.lstsq(centred, is_subject).solution
    tensors = {
        "W_enc": encoder.contiguous(),
        "b_enc": torch.tensor([-0.3, -0.3, 9, -0.3]),
        "W_dec": is_subject.T @ centred / is_subject.sum(0).clamp(min=1)[:, None],
        "b_dec": states.mean(0),
    }
    folder = tmp_path_factory.mktemp("sae")
    save_file(tensors, folder / "sae_weights.safetensors")
    config = {"architecture": "standard", "d_in": 32, "d_sae": 4, "apply_b_dec_to_input": True}
    config["metadata"] = {"hook_name": "blocks.0.hook_resid_post"}
    (folder / "cfg.json").write_text(json.dumps(config))
    return folder, tensors


def test_an_ablation_lowers_the_features_activation(toy, text, subjects_sae, tmp_path, monkeypatch):
    import torch

    def activations(module):
        ids = torch.tensor([[0, *tiny_tokenizer().encode("I like D and football. I like C")]])
        states = module(ids, output_hidden_states=True).hidden_states[1][0, 1:]
        return ((states - sae["b_dec"]) @ sae["W_enc"] + sae["b_enc"]).relu().sum(0).tolist()

    folder, sae = subjects_sae
    asked = {"sae": folder, "text": text, "output": tmp_path / "fix.safetensors"}
    # So small a model has no room for it: the feature falls, but other text suffers.
    assert failed(evalsure.edit(toy, feature=0, **asked).attempts[0]) == {"unrelated"}
    monkeypatch.setattr("evalsure.interpret.editing.weights.MAX_DRIFT", 1)
    result = evalsure.edit(toy, feature=0, **asked)
    assert result.accepted, str(result)
    before, after = activations(loaded(toy)), activations(loaded(toy, result.patch))
    assert after[0] < 0.5 * before[0]
    assert after[1] > 0.5 * before[1] > 0
    with pytest.raises(evalsure.InputError, match="fires on 0 tokens to fit"):
        evalsure.edit(toy, feature=3, **asked)
    with pytest.raises(evalsure.InputError, match="no feature 4"):
        evalsure.edit(toy, feature=4, **asked)
