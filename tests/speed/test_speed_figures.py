import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

figures = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[2] / "benchmarks/speed/figures.py")
)
SMOL = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 30,
    "vocab_size": 49152,
}
# SmolLM2-135M's checkpoint has this many parameters. Its 61 norms are not matrices, and its
# embedding is also its projection onto the vocabulary.
MATRICES = 134_515_008 - 61 * 576
EMBEDDING = 28_311_552


def test_each_use_of_a_weight_is_two_operations():
    assert figures.flop(SMOL, 1, 1) == 2 * MATRICES
    assert figures.flop(SMOL, 10, 0) == 20 * (MATRICES - EMBEDDING)
    ours = {"tokens_computed": 1000, "positions_read": 1000, "seconds": 4}
    assert figures.share(SMOL, ours, gflops=134.48) == approx(0.5, abs=1e-5)


def test_ratios_are_judged_against_target_and_floor():
    assert figures.speed_up({"seconds": 8}, {"seconds": 92}) == 11.5
    verdicts = [figures.verdict(ratio, 12, 10.2) for ratio in (12, 11.5, 10.1)]
    assert verdicts == ["met", "above floor", "below floor"]
    assert figures.verdict(7.9, 8, None) == "below target"


def test_replies_are_matched_by_request():
    ours = {("q", " A"): -1.0, ("q", " B"): -2.0}
    assert figures.largest_gap(ours, {("q", " B"): -1.5, ("q", " A"): -1.25}) == 0.5
    assert figures.equal_texts({"p": ["1"], "q": ["2"]}, {"q": ["2"], "p": ["1 "]}) == 1
    assert figures.mean_tokens({"p": ["a", "bcd"]}, {"p": ["", "ef"]}, len) == [2, 1]


def test_unequal_work_is_refused():
    with pytest.raises(ValueError, match="2 requests differ"):
        figures.equal_texts({"p": ["1"]}, {"p\n": ["1"]})
    with pytest.raises(ValueError, match="numbers of samples"):
        figures.mean_tokens({"p": ["a", "b"]}, {"p": ["a"]}, len)
