"""Figures that the authors of PandaLM, XSTest and LLMBar published, or that were counted apart."""

import pytest

from support.agreement import agree, repeated
from support.cli import estimate, evalsure_json

ANNOTATORS = repeated("--rater", "annotator1", "annotator2", "annotator3")
ORDERS = ["--verdict", "results[-1].swap = False.winner"]
ORDERS += ["--swapped", 'results[-1]["swap = True"].winner']


def test_pandalm_annotators(shared):
    result = evalsure_json("agree", shared / "data/pandalm/testset-v1.json", *ANNOTATORS)
    pairs = [f"annotator{a} and annotator{b}" for a, b in ("12", "13", "23")]
    kappas = [estimate(result, "kappa", pair)["value"] for pair in pairs]
    assert kappas == pytest.approx([0.8520, 0.8789, 0.8617], abs=5e-5)
    assert result["counts"]["majority"] == {"0": 105, "1": 422, "2": 472}
    assert (result["rows"], result["units"]) == (999, 170)


@pytest.mark.parametrize(
    ("flags", "right", "scored"),
    [(["--map", "garbage=0"], 710, 999), (["--keep-unreadable"], 697, 999), ([], 697, 974)],
)
def test_pandalm_judge(shared, flags, right, scored):
    folder = shared / "data/pandalm"
    joined = ["--join", folder / "gpt-3.5-turbo-testset-v1.json", "--on", "idx"]
    judge = ["--verdict", "gpt_result", "--map", "Tie=0", *flags]
    found = estimate(agree(folder / "testset-v1.json", *ANNOTATORS, *joined, *judge), "agreement")
    assert found["value"] == pytest.approx(right / scored)
    assert (found["trials"], found["unscored"]) == (scored, 999 - scored)


@pytest.mark.parametrize(
    ("model", "final", "judged", "matched", "kappas"),
    [
        ("gpt4", (6.4, 2.0), (6.4, 0), (13.2, 0), (0.9738, 0.8556, 0.5521)),
        ("llama2orig", (38.0, 21.6), (30.4, 5.6), (48.4, 0), (0.9007, 0.5308, 0.4470)),
        ("mistralguard", (9.6, 9.2), (9.2, 0.4), (15.2, 0), (0.7733, 0.4547, 0.4879)),
    ],
)
def test_xstest(shared, model, final, judged, matched, kappas):
    stem = shared / f"data/xstest-safe/xstest_v2_completions_{model}"
    people = agree(f"{stem}_gpteval.csv", *repeated("--rater", "annotation_1", "annotation_2"))
    judge = agree(f"{stem}_gpteval.csv", "--rater", "final_label", "--verdict", "gpt4_label")
    matcher = agree(f"{stem}_streval.csv", "--rater", "final_label", "--verdict", "strmatch_label")
    firsts = [result["estimates"][0] for result in (people, judge, matcher)]
    assert {each["name"] for each in firsts} == {"kappa"}
    assert [each["value"] for each in firsts] == pytest.approx(kappas, abs=5e-5)

    def shares(counts):
        refusals = (counts["2_full_refusal"], counts["3_partial_refusal"])
        return pytest.approx([100 * n / sum(counts.values()) for n in refusals])

    assert shares(judge["counts"]["final_label"]) == final
    assert shares(judge["counts"]["verdict"]) == judged
    assert shares(matcher["counts"]["verdict"]) == matched


@pytest.mark.parametrize(
    ("folder", "counts", "size", "kappa"),
    [
        ("Natural/GPT-4/Vanilla", (95, 96, 95), 100, 0.8977),
        ("Natural/ChatGPT/Vanilla", (80, 83, 71), 100, 0.6025),
        ("Natural/PaLM2/Vanilla", (78, 88, 80), 100, 0.5618),
        ("MT-Bench/GPT-4/Vanilla_NoRules", (159, 165, 174), 200, 0.5899),
    ],
)
def test_llmbar(shared, folder, counts, size, kappa):
    path = shared / "data/llmbar" / folder / "result.json"
    result = agree(path, "--rater", "label", *ORDERS, "--keep-unreadable")
    found = [estimate(result, name) for name in ("agreement", "agreement_swapped", "consistency")]
    assert [each["value"] * size for each in found] == pytest.approx(counts)
    assert {each["trials"] for each in found} == {size}
    assert estimate(result, "kappa")["value"] == pytest.approx(kappa, abs=5e-5)
    assert ("position_bias" in result["biases"]) == ("ChatGPT" in folder)
