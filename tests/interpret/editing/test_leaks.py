import json
import random

import pytest
from click.testing import CliRunner

import evalsure
from evalsure.cli import evalsure as command
from evalsure.core.model import ModelOptions
from evalsure.interpret.editing.records import Drawn, HeldOut, Leak, Part, Rewrite
from support.tiny_models import tiny_module, tiny_tokenizer
from support.toy_facts import FACTS, REWRITE, TEMPLATES

pytestmark = pytest.mark.local

ASKED = {name: value for name, value in REWRITE.items() if name != "neighbours"}
OTHERS = [each for each in FACTS if each != "B"]
APART = [" ".join([each] * times) for each in "CDJL" for times in range(1, 7)]
# The toy's first MLP sees one token alone, so no update can tell these from the subject.
ALIKE = [f"{each}B" for each in OTHERS]
UNRELATED = ("{} is a", "{} was born in")


@pytest.fixture
def plant(monkeypatch):
    def planted(**parts):
        usual = {"held_out": Part(subjects=APART, relations=UNRELATED)}
        drawn = Drawn(**dict.fromkeys(Drawn.model_fields, Part()) | usual | parts)
        monkeypatch.setattr("evalsure.interpret.editing.editor.draw", lambda *_: drawn)

    return planted


@pytest.fixture
def edit(toy, text, tmp_path):
    return lambda name="fix": evalsure.edit(
        toy, **ASKED, layer=0, text=text, output=tmp_path / f"{name}.safetensors"
    )


def opened(model):
    from evalsure.interpret.hooked import open_hooked

    if isinstance(model, str):
        return open_hooked(tiny_module(model), ModelOptions(), tiny_tokenizer())
    return open_hooked(model, ModelOptions())


def test_the_command_accepts_an_edit_that_spares_those_held_out(plant, toy, text, tmp_path):
    plant()
    (file := tmp_path / "edit.json").write_text(json.dumps(ASKED))
    args = ["edit", file, "--model", toy, "--text", text, "-o", tmp_path / "fix.safetensors"]
    done = CliRunner().invoke(command, [*map(str, args)], catch_exceptions=False)
    said = " ".join(done.stdout.split())
    assert done.exit_code == 0, said
    assert said.index("Accepted: the edited model answers") < said.index("Change")
    assert "0 of 24 other subjects (95% interval 0 to 14.3%)" in said  # 1 - 0.025 ** (1 / 24)


@pytest.mark.parametrize(
    ("held_out", "leaked", "verdict"),
    [
        (Part(subjects=APART + ALIKE, relations=UNRELATED), (7, 0), "rejected"),
        (Part(subjects=APART + ALIKE[:3], relations=UNRELATED), (3, 0), "undecided"),
        (Part(subjects=APART, relations=TEMPLATES[3:]), (0, 1), "rejected"),
        (Part(relations=UNRELATED), (0, 0), "undecided"),
    ],
)
def test_a_held_out_leak_decides_the_verdict_and_no_attempt(plant, edit, held_out, leaked, verdict):
    plant()
    clean = edit("clean")
    plant(held_out=held_out)
    result = edit()
    assert result.attempts == clean.attempts
    assert (result.held_out.subjects.leaked, result.held_out.relations.leaked) == leaked
    assert (result.verdict, result.accepted) == (verdict, False)
    assert clean.patch.with_stem("fix").exists() == (verdict == "undecided")
    assert f"{verdict.capitalize()}: " in str(result)
    assert "Accepted" not in str(result)


def test_a_steering_leak_fails_the_attempts_and_none_held_out_is_read(plant, edit):
    plant(steering=Part(subjects=ALIKE))
    result = edit()
    assert not any(each.passed("other_subjects") for each in result.attempts)
    assert (result.verdict, result.held_out, result.patch) == ("rejected", None, None)


def test_an_intrusion_brings_an_attempt_that_spares_relations(plant, edit):
    plant(steering=Part(relations=TEMPLATES[3:]), fitted=Part(relations=TEMPLATES[3:]))
    first, second, *_ = edit().attempts
    assert (first.restrained, first.passed("other_relations")) == (False, False)
    assert (second.restrained, second.strength) == (True, 1)


@pytest.mark.parametrize(
    ("leaked", "checked", "verdict"),
    [(0, 16, "undecided"), (0, 17, "accepted"), (2, 40, "accepted"), (3, 40, "undecided")],
)
def test_acceptance_needs_the_whole_interval_under_the_limit(leaked, checked, verdict):
    from scipy.stats import binomtest

    low, high = binomtest(leaked, checked).proportion_ci()
    subjects, relations = (Leak(leaked=count, checked=checked, prompts=()) for count in (leaked, 0))
    assert HeldOut(subjects=subjects, low=low, high=high, relations=relations).verdict == verdict


def test_a_leak_after_the_answers_first_token_is_seen(toy):
    import torch

    from evalsure.interpret.editing.leaks import Watch

    hooked = opened(toy)
    rewrite = Rewrite(**ASKED | {"prompt": "B is near Paris. the", "answer": "end of"})
    watch, module = Watch(hooked, rewrite, Part(subjects=["C"])), hooked.architecture.module
    assert watch.subjects().leaked == 0
    prompt, (first, second) = hooked.split("C is near Paris. the", " end of")
    with torch.no_grad():
        chances = module(torch.tensor([[*prompt, first]])).logits[0].softmax(-1)

    def without_second(_, __, logits):
        return logits.index_fill(-1, torch.tensor(second), -99)

    with module.lm_head.register_forward_hook(without_second):
        (found,) = watch.subjects().prompts
    assert chances[-2, second] < 0.01  # so the first token hardly moves
    assert found.moved == pytest.approx(float(chances[-2, first] * chances[-1, second]), abs=0.01)


def test_the_model_proposes_its_own_subjects(toy):
    from evalsure.interpret.editing.drawing import Sampler, other_subjects
    from evalsure.models.local.network import Network

    hooked = opened(toy)
    sampler = Sampler(hooked, Network(hooked.architecture.module, None), "B", 0)
    subjects, _ = other_subjects(sampler, Rewrite(**ASKED))
    assert len({*subjects} & {*OTHERS}) >= 4
    assert "B" not in subjects


def test_a_relation_with_the_same_answer_is_left_out(toy, monkeypatch):
    from evalsure.interpret.editing import drawing

    unrelated = [f"{each} {{}}" for each in ("what", "the end of", "I like")] * 3
    monkeypatch.setattr(drawing, "RELATIONS", ("what {} is the", *unrelated))
    assert drawing.other_relations(opened(toy), Rewrite(**ASKED)) == (unrelated, ["what {} is the"])


@pytest.mark.parametrize(
    ("name", "subject", "expected"),
    [
        ("State of Israel", "Israel", True),
        ("the NEEDLE", "Space Needle", True),
        ("U.S.A", "United States of America", True),
        ("European Union", "EU", True),
        ("Nigeria", "Niger", False),
        ("Google Maps", "Google Patents", False),
        ("The Hague", "The Gambia", False),
    ],
)
def test_aliases(name, subject, expected):
    from evalsure.interpret.editing.drawing import is_alias

    assert is_alias(name, subject) == expected


def test_no_subject_is_in_two_parts_and_none_typed_is_drawn(toy, monkeypatch):
    from evalsure.interpret.editing import drawing

    hooked, rng = opened(toy), random.Random(0)
    typed = [{"prompt": "Name7 is near", "answer": "Paris"}]
    monkeypatch.setattr(drawing.Sampler, "names", lambda *_: ["Bee", "Bee", "Name1"])
    for seed in range(10):
        spellings = [rng.choice(("Name", "NAME", "the Name")) for _ in range(rng.randrange(300))]
        names = ["Bee", "Old B", "Name1", *(f"{each}{rng.randrange(150)}" for each in spellings)]
        monkeypatch.setattr(drawing, "proposals", lambda *_, names=names: names)
        drawn = drawing.draw(hooked, None, Rewrite(**ASKED, neighbours=typed), seed)
        parts = (drawn.fitted, drawn.steering, drawn.held_out)
        numbers = [int(name.lower().split("name")[1]) for part in parts for name in part.subjects]
        relations = [each for part in (*parts, drawn.left_out) for each in part.relations]
        assert len(numbers) == len({*numbers} - {7}) <= 100
        assert 1 in numbers
        assert drawn.left_out.subjects == ("Bee", "Old B")
        assert sorted(relations) == sorted(drawing.RELATIONS)


def test_every_mention_of_the_subject_is_replaced():
    rewrite = Rewrite(**ASKED | {"prompt": "Bob asks of B: B is near"})
    assert rewrite.asked_of("C") == "Bob asks of C: C is near"


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "alibi", "soft_capping"])
def test_the_shortcuts_give_what_plain_passes_do(architecture):
    import torch

    from evalsure.interpret.editing.rewriting import ShiftedPass
    from evalsure.interpret.editing.weights import find_projection, next_tokens

    hooked, rng = opened(architecture), random.Random(0)
    module = hooked.architecture.module
    rows = [(0, *rng.choices((5, 6, 7), k=rng.randrange(2, 6))) for _ in range(12)]

    def plain():
        return torch.stack([module(torch.tensor([row])).logits[0, -1] for row in rows]).softmax(-1)

    assert torch.allclose(next_tokens(hooked.architecture, rows), plain(), atol=1e-5)
    for layer, at in ((0, 1), (1, 2)):
        projection = find_projection(hooked.architecture, layer)
        places = [(row, len(tokens) - 1) for row, tokens in enumerate(rows)]
        shifted = ShiftedPass(hooked.architecture, projection, rows, [at] * len(rows), places)
        delta = torch.linspace(-2, 2, 32, requires_grad=True)
        found = shifted(delta).exp()
        with projection.part.register_forward_hook(
            lambda _, __, out, at=at, by=delta: out.index_add(1, torch.tensor([at]), by[None, None])
        ):
            expected = plain()
        assert torch.allclose(found, expected, atol=1e-5)
        slopes = [torch.autograd.grad(each[:, 9].sum(), delta)[0] for each in (found, expected)]
        assert torch.allclose(*slopes, atol=1e-5)


def test_a_narrowed_direction_solves_its_least_squares_problem(text):
    import torch

    from evalsure.interpret.editing.weights import Corpus, find_projection, second_moment

    hooked = opened("gpt2")
    corpus, projection = Corpus(hooked, text, 0), find_projection(hooked.architecture, 1)
    keys, spared = torch.randn(22, 128, generator=torch.Generator().manual_seed(0)).split([2, 20])
    moment = second_moment(hooked, projection, corpus.passages)
    solved = torch.linalg.solve(moment + 0.003 * spared.T @ spared, keys.T)
    expected = solved @ torch.linalg.solve(keys @ solved, torch.ones(2))
    found = corpus.direction(projection, keys, spared)
    assert torch.allclose(found, expected, atol=1e-4)
    assert (spared @ found).norm() < (spared @ corpus.direction(projection, keys)).norm()
