"""Patching heads and MLPs between two prompts, against plain hooks and planted circuits."""

import json
import random

import pytest
from click.testing import CliRunner

import evalsure
from evalsure.cli import evalsure as cli
from evalsure.core.model import ModelOptions
from support.circuits import CIRCUIT, INDIRECT_OBJECTS, gpt2_effect, plain_effect
from support.tiny_models import save_tiny_model, tiny_module, tiny_tokenizer

pytestmark = pytest.mark.local

FAILING = (0, 40, 41, 42, 43, 60, 44, 61, 62)
SAME_LENGTH, SHORTER = (0, 40, 50, 42, 43, 60, 44, 61, 62), (0, 40, 60, 61, 62)
PROMPTS = {"prompt": "The capital of France is", "against": "the end of the game is"}
LLAMA = ("model.layers.{}.self_attn.o_proj", "model.layers.{}.mlp")
PATHS = {
    "llama": LLAMA,  # these three have two sets of keys for four heads
    "sliding_window": LLAMA,
    "soft_capping": LLAMA,
    "gpt2": ("transformer.h.{}.attn.c_proj", "transformer.h.{}.mlp"),
    "alibi": ("transformer.h.{}.self_attention.dense", "transformer.h.{}.mlp.dense_4h_to_h"),
    "gpt_neox": ("gpt_neox.layers.{}.attention.dense", "gpt_neox.layers.{}.mlp"),
    "opt": ("model.decoder.layers.{}.self_attn.out_proj", "model.decoder.layers.{}.fc2"),
    "ignores_masks": (None, "rwkv.blocks.{}.feed_forward"),
}


def hooked_of(module):
    from evalsure.interpret.hooked import open_hooked

    return open_hooked(module, ModelOptions(), tiny_tokenizer())


def module_of(architecture):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    if architecture not in ("gpt_neox", "opt"):
        depth = "n_layer" if architecture in ("gpt2", "alibi") else "num_hidden_layers"
        return tiny_module(architecture, **{depth: 3})
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 3, "vocab_size": 400}
    own = {"intermediate_size": 64, "initializer_range": 0.3}
    if architecture == "opt":
        own = {"ffn_dim": 64, "init_std": 0.3}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, **sizes, **own)
    ).eval()


def patched(module, passing=SAME_LENGTH):
    """On the two tokens whose odds the prompts move most."""
    from evalsure.interpret.patching import patch, record

    hooked = hooked_of(module)
    runs = record(hooked, FAILING), record(hooked, passing)
    moved = (runs[1].logits - runs[0].logits)[: len(tiny_tokenizer())]
    tokens = int(moved.argmax()), int(moved.argmin())
    return patch(hooked, *runs, *tokens), tokens


def places(components):
    return [(each.layer, each.head) for each in components]


@pytest.mark.parametrize("architecture", PATHS)
@pytest.mark.parametrize(
    ("passing", "pairs"), [(SAME_LENGTH, None), (SHORTER, {5: 2, 7: 3, 8: 4})], ids=["same", "cut"]
)
def test_every_effect_equals_that_of_plain_hooks(architecture, passing, pairs):
    module = module_of(architecture)
    found, tokens = patched(module, passing)
    parts = {
        (layer, key): module.get_submodule(path.format(layer))
        for key, path in zip(("heads", None), PATHS[architecture], strict=True)
        for layer in range(3)
        if path
    }
    plain = plain_effect(module, FAILING, passing, *tokens, parts, pairs)
    assert (found.heads, found.mlps) == (len(parts) // 6 * 12, 3)
    assert found.positions == tuple(pairs or range(2, 9))
    expected = {place: plain([place]) for place in places(found.components)}
    if not pairs:  # the first MLP is left alone on the changed token
        shared = {at: at for at in range(9) if at != 2}
        expected[0, None] = plain_effect(module, FAILING, passing, *tokens, parts, shared)(
            [(0, None)]
        )
    assert [each.effect for each in found.components] == pytest.approx(
        [*expected.values()], abs=2e-3
    )
    if found.group and (pairs or (0, None) not in places(found.group)):
        assert found.together == pytest.approx(plain(places(found.group)), abs=2e-3)


def test_alignment_pairs_equal_tokens_in_order_and_always_the_last():
    from evalsure.interpret.patching import align

    chance = random.Random(0)
    for _ in range(300):
        failing, passing = (
            (0, *chance.choices(range(1, 5), k=chance.randrange(60))) for _ in range(2)
        )
        pairs = align(failing, passing)
        assert pairs[len(failing) - 1] == len(passing) - 1
        assert [*pairs.values()] == sorted(set(pairs.values()))
        if len(failing) != len(passing):
            assert len(pairs) <= 32
            assert all(failing[at] == passing[pairs[at]] for at in [*pairs][:-1])


def test_a_planted_head_is_named_among_many():
    module = tiny_module(num_hidden_layers=6, seed=1)
    for at, block in enumerate(module.model.layers):
        block.mlp.down_proj.weight.data.zero_()
        for head, columns in enumerate(block.self_attn.o_proj.weight.data.split(8, dim=1)):
            columns *= 1 if (at, head) == (3, 2) else 0.002
    found, _ = patched(module, SHORTER)
    assert (places(found.group), found.stands_out) == ([(3, 2)], True)
    assert found.together == pytest.approx(1, abs=0.05)
    assert (len(found.random), max(found.random) < 0.05) == (5, True)


def test_an_effect_that_all_heads_share_is_spread_out():
    from evalsure.interpret.report import inside_sentence
    from evalsure.interpret.result import Explanation, View

    module = tiny_module(num_hidden_layers=6)
    first = module.model.layers[0].self_attn
    values, output = first.v_proj.weight.data[:8].clone(), first.o_proj.weight.data[:, :8].clone()
    for block in module.model.layers:
        block.mlp.down_proj.weight.data.zero_()
        block.self_attn.q_proj.weight.data.zero_()
        block.self_attn.v_proj.weight.data = values.repeat(2, 1)
        block.self_attn.o_proj.weight.data = 0.005 * output.repeat(1, 4)
    found, _ = patched(module, SHORTER)
    assert (found.stands_out, found.together) == (False, pytest.approx(5 / 24, abs=0.06))
    said = inside_sentence(Explanation(system="", patching=found, views=[View.model_construct()]))
    assert ("spread over many parts" in said, "head" in said) == (True, False)


def explained(module, **options):
    found = evalsure.explain(model=module, tokenizer=tiny_tokenizer(), answer=" Paris", **options)
    return found.explanations[0]


def test_prompts_that_agree_leave_no_gap():
    made = explained(tiny_module(), prompt="the end is", against="the end is")
    assert (made.patching.components, made.patching.stands_out) == ((), False)
    assert "does little" in made.text


def test_an_explanation_stored_before_patching_still_opens():
    from evalsure.interpret.report import explanation_blocks
    from evalsure.interpret.result import Explanation

    made = explained(tiny_module(), **PROMPTS)
    stored = made.model_dump_json(exclude={"passed", "patching", "diagnosis"})
    blocks = [*explanation_blocks(Explanation.model_validate_json(stored))]
    assert blocks[1].text == made.text
    assert "Logit lens" in [getattr(block, "text", "") for block in blocks]


def test_what_cannot_be_patched_keeps_its_lens(monkeypatch):
    def reason(made):
        assert (made.patching, len(made.views), made.warnings[0].code) == (None, 2, "not_patched")
        return made.warnings[0].message

    assert "no attention heads or MLPs" in reason(explained(tiny_module("recurrent"), **PROMPTS))
    assert "--rival" in reason(explained(tiny_module(), rival="Paris", **PROMPTS))
    monkeypatch.setattr("evalsure.interpret.patching._MOST_TOKENS", 4)
    assert "the limit is 4" in reason(explained(tiny_module(), **PROMPTS))


def test_it_works_where_the_caller_has_switched_gradients_off():
    import torch

    module = tiny_module()
    expected = explained(module, rival="game", **PROMPTS).patching
    with torch.no_grad():
        assert explained(module, rival="game", **PROMPTS).patching == expected
    assert expected.components
    assert all(weight.grad is None for weight in module.parameters())


def test_the_command_takes_a_rival_and_opens_with_plain_words(tmp_path):
    def command(*args):
        return CliRunner().invoke(cli, [*line, *args], catch_exceptions=False)

    model = str(save_tiny_model(tmp_path / "model"))
    line = ["explain", "--model", model, "--prompt", PROMPTS["prompt"], "--answer", "Paris"]
    line += ["--rival", "game"]
    assert "Give --against too" in command().output
    line += ["--against", PROMPTS["against"]]
    pages = [tmp_path / name for name in ("page.md", "page.html")]
    (made,) = json.loads(command("--json").stdout)["explanations"]
    assert (made["patching"]["answer"], made["patching"]["rival"]) == (" Paris", " game")
    shown = command("-o", str(pages[0]), "-o", str(pages[1])).stdout
    assert shown.strip().splitlines()[1] == made["text"]
    for page in pages:
        text = page.read_text(encoding="utf-8")
        assert text.index("The model gives") < text.index("was read as") < text.index("Gap closed")


def test_gpt2s_indirect_object_circuit_is_found():
    from evalsure.interpret.hooked import open_hooked
    from evalsure.interpret.patching import patch, record

    hooked, case = open_hooked("gpt2", ModelOptions()), INDIRECT_OBJECTS[0]
    runs = (record(hooked, hooked.tokens(case[side])) for side in ("against", "prompt"))
    (answer,), (rival,) = (hooked.tokenizer.plain(case[key]) for key in ("answer", "rival"))
    found = patch(hooked, *runs, answer, rival)
    effects = {(each.layer, each.head): each.effect for each in found.components}
    plain = gpt2_effect(hooked, case)
    for head, sign in CIRCUIT.items():
        assert sign * effects[head] > 0.1
        assert effects[head] == pytest.approx(plain([head]), abs=1e-3)
    assert found.stands_out
    assert set(places(found.group)) <= set(CIRCUIT)
