"""`LocalModel` on tiny folders: its fingerprint, its capabilities and its refusals."""

import asyncio
import hashlib
import json
import shutil
import subprocess
import sys
from importlib.metadata import PackageNotFoundError

import pytest

from evalsure.core.calls import Generate, Likelihood, Message, Sampling
from evalsure.core.errors import InputError, RunStopped
from evalsure.core.model import Model, ModelOptions
from evalsure.models.local.model import LocalModel
from support.tiny_models import (
    CHAT_TEMPLATE,
    TOOL_TEMPLATE,
    reference_greedy,
    reference_logprob,
    save_tiny_model,
    tiny_module,
    tiny_tokenizer,
)

pytestmark = pytest.mark.local

SCORE = Likelihood(prompt="The capital of France is", continuations=(" Paris",))
HELLO = (Message(role="user", content="I"),)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    tokenizer = tiny_tokenizer(marks="<s> $A", template=CHAT_TEMPLATE)
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", tokenizer=tokenizer)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def fingerprint(name, **options):
    return asyncio.run(LocalModel(str(name), ModelOptions(**options)).open())


def ask(name, *requests, **options):
    async def main():
        model = LocalModel(str(name), ModelOptions(**options))
        await model.open()
        try:
            return await asyncio.gather(*map(model, requests), return_exceptions=True)
        finally:
            await model.close()

    return asyncio.run(main())


def refusal(name, **options):
    try:
        (error,) = ask(name, SCORE, **options)
    except InputError as early:
        error = early
    assert isinstance(error, InputError), error
    return str(error)


def test_opening_needs_no_torch_and_running_prints_nothing(folder):
    script = f"""
import asyncio, sys
from evalsure.core.calls import Generate, Sampling
from evalsure.core.model import ModelOptions
from evalsure.models.local.model import LocalModel

async def main():
    model = LocalModel({str(folder)!r}, ModelOptions(device="cpu"))
    await model.open()
    assert await model.supports("chat") and not await model.supports("tools")
    assert not {{"torch", "transformers", "huggingface_hub"}} & set(sys.modules)
    await model(Generate(prompt="Hi", sampling=Sampling(max_tokens=2)))
    await model.close()
    assert model.observed()["engine"] == "prefix" and model.observed()["adds_bos"]

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_without_torch_the_message_names_the_extra(folder, monkeypatch):
    def version(package):
        raise PackageNotFoundError(package)

    monkeypatch.setattr("evalsure.models.local.checkpoint.version", version)
    assert 'pip install "evalsure[local]"' in refusal(folder)


def test_a_copy_has_the_same_fingerprint(original, folder):
    (folder / "README.md").write_text("Notes.")
    found = fingerprint(folder, device="cpu")
    assert found == fingerprint(f"hf:{original}", device="cpu", concurrency=3)
    expected = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    assert found["weights"] == {"model.safetensors": expected}
    assert (found["dtype"], found["device"]) == ("float32", "cpu")
    assert "unknown" not in found.values()
    assert isinstance(LocalModel("any", ModelOptions()), Model)


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("weights", lambda f: tiny_module(seed=1).save_pretrained(f)),
        ("chat_template", lambda f: (f / "chat_template.jinja").write_text(TOOL_TEMPLATE)),
        ("tokenizer", lambda f: tiny_tokenizer(template=CHAT_TEMPLATE).save_pretrained(f)),
        ("config", lambda f: edit(f / "config.json", rms_norm_eps=0.1)),
        ("end_tokens", lambda f: edit(f / "generation_config.json", eos_token_id=[1, 7])),
    ],
)
def test_a_changed_file_changes_the_fingerprint(folder, key, change):
    before = fingerprint(folder)
    change(folder)
    assert [name for name, value in fingerprint(folder).items() if value != before[name]] == [key]


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"model_version": "2"}])
def test_a_changed_option_changes_the_fingerprint(folder, options):
    assert fingerprint(folder, **options) == fingerprint(folder) | options


def test_shards_are_hashed_loaded_and_missed(folder):
    (whole,) = ask(folder, SCORE)
    (folder / "model.safetensors").unlink()
    tiny_module().save_pretrained(folder, max_shard_size="60KB")
    shards = sorted(folder.glob("model-*"))
    assert len(shards) > 1
    assert {shard.name for shard in shards} < set(fingerprint(folder)["weights"])
    assert ask(folder, SCORE)[0].logprobs == whole.logprobs
    shards[0].unlink()
    assert f"{shards[0].name}, which is missing" in refusal(folder)


def test_weights_replaced_after_opening_are_not_run_under_the_old_fingerprint(folder):
    model = LocalModel(str(folder), ModelOptions())
    asyncio.run(model.open())
    tiny_module(seed=1).save_pretrained(folder)
    with pytest.raises(RunStopped, match="changed after they were hashed"):
        asyncio.run(model(SCORE))


@pytest.mark.parametrize(
    ("template", "chat", "expected"),
    [
        (None, None, "text likelihood"),
        (CHAT_TEMPLATE, None, "text likelihood chat"),
        (CHAT_TEMPLATE + "{# no tools #}", None, "text likelihood chat"),
        (TOOL_TEMPLATE, None, "text likelihood chat tools"),
        (TOOL_TEMPLATE, True, "chat tools"),
        (TOOL_TEMPLATE, False, "text likelihood"),
    ],
)
def test_capabilities(folder, template, chat, expected):
    (folder / "chat_template.jinja").unlink()
    edit(folder / "tokenizer_config.json", chat_template=template)
    model = LocalModel(str(folder), ModelOptions(chat=chat))
    asyncio.run(model.open())
    offered = [c for c in ("text", "likelihood", "chat", "tools") if asyncio.run(model.supports(c))]
    assert offered == expected.split()


def test_a_conversation_gets_one_bos_and_only_its_answer_is_scored(folder):
    tokenizer = tiny_tokenizer()
    context = tokenizer.encode("<s>user\nI<|end|>assistant\n")
    expected, _ = reference_logprob(tiny_module(), context, tokenizer.encode("The"))
    (reply,) = ask(folder, Likelihood(prompt=HELLO, continuations=("The",)))
    assert reply.logprobs == pytest.approx([expected], abs=1e-4)


def test_every_end_token_ends_a_reply_and_the_model_s_sampling_defaults_are_ignored(folder):
    tokenizer = tiny_tokenizer(marks="<s> $A")
    greedy = reference_greedy(tiny_module(), tokenizer.encode("The end"), 4)
    settings = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 9.0}
    edit(folder / "generation_config.json", eos_token_id=[1, greedy[3]], **settings)
    (reply,) = ask(folder, Generate(prompt="The end"))
    assert (reply.text, reply.stop_reason) == (tokenizer.decode(greedy[:3]), "stop")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3, 4)
    assert reply.latency > 0


def test_nothing_is_cut_to_fit_the_window(folder):
    def prompt(tokens):
        return " the" * (tokens - 1)

    tokenizer = tiny_tokenizer(marks="<s> $A")
    first = tokenizer.decode(reference_greedy(tiny_module(), tokenizer.encode(prompt(60)), 1))
    short, ended, full, *failures = ask(
        folder,
        Generate(prompt=prompt(10), sampling=Sampling(max_tokens=16)),
        Generate(prompt=prompt(60), sampling=Sampling(max_tokens=16, stop=(first,))),
        Likelihood(prompt=prompt(64), continuations=(" the",)),
        Generate(prompt=prompt(60), sampling=Sampling(max_tokens=16)),
        Generate(prompt=prompt(64), sampling=Sampling(max_tokens=1)),
        Likelihood(prompt=prompt(64), continuations=(" the", " the end")),
    )
    assert (short.stop_reason, short.usage.output_tokens) == ("length", 16)
    assert ended.stop_reason == "stop"
    assert full.logprobs[0] < 0
    assert [(f.code, f.transient) for f in failures] == [("prompt_too_long", False)] * 3


def test_a_token_that_the_weights_lack_fails_only_its_call(folder):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(folder)
    bad, good = ask(folder, Generate(prompt="<new>"), SCORE)
    assert (bad.code, len(good.logprobs)) == ("unknown_token", 1)


def test_half_precision_stays_close(folder):
    (exact,), (rough,) = ask(folder, SCORE), ask(folder, SCORE, dtype="bfloat16")
    assert 0 < abs(exact.logprobs[0] - rough.logprobs[0]) < 0.5


def save_encoder(folder):
    """transformers loads this as a causal model, though it attends both ways."""
    from transformers import BertConfig, BertLMHeadModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertLMHeadModel(BertConfig(vocab_size=400, initializer_range=0.3, **sizes)).save_pretrained(
        folder
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "cannot load it"),
        (lambda f: (f / "model.safetensors").unlink(), "no weights"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "fetch it again"),
        (lambda f: edit(f / "config.json", num_hidden_layers=3), "would be random"),
        (lambda f: edit(f / "config.json", intermediate_size=48), "would be random"),
        (lambda f: edit(f / "config.json", model_type="novel"), "upgrade transformers"),
        (lambda f: edit(f / "config.json", model_type="vit"), "not a causal"),
        (lambda f: edit(f / "config.json", is_encoder_decoder=True), "not a causal"),
        (lambda f: edit(f / "config.json", architectures=["BertForMaskedLM"]), "not a causal"),
        (lambda f: edit(f / "config.json", architectures=7), "Restore"),
        (save_encoder, "not a causal"),
    ],
)
def test_a_broken_folder_is_refused_with_the_fix(folder, damage, words):
    damage(folder)
    assert words in refusal(folder)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "gpu"}, "Use cpu, cuda"),
        ({"device": "cuda:99"}, "finds no device"),
        ({"revision": "main"}, "no revisions"),
        ({"chat": True}, "no chat template"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(folder, options, words):
    (folder / "chat_template.jinja").unlink()
    assert words in refusal(folder, **options)


def test_a_model_s_own_code_runs_only_when_trusted_and_is_fingerprinted(folder, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder.parent))
    monkeypatch.syspath_prepend(folder.parent)
    ran = folder.parent / "ran"
    code = f"""
import transformers
open({str(ran)!r}, "w").close()
class Config(transformers.LlamaConfig):
    model_type = "own"
class Own(transformers.LlamaForCausalLM):
    config_class = Config
"""
    (expected,) = ask(folder, SCORE)
    (folder / "own.py").write_text(code)
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Own"}
    edit(folder / "config.json", model_type="own", auto_map=classes)
    assert "--trust-remote-code" in refusal(folder)
    assert not ran.exists()
    assert ask(folder, SCORE, trust_remote_code=True)[0].logprobs == expected.logprobs
    before = fingerprint(folder, trust_remote_code=True)
    (folder / "own.py").write_text(code + "# edited")
    assert fingerprint(folder, trust_remote_code=True) != before
