"""Known answers, and figures from real results."""

import json
import re
import string

import numpy as np
import pytest
from scipy.special import ndtri

from evalsure import stats


def limits(found):
    return [found.low, found.high]


def prompts(by_failures, generations):
    return np.repeat([int(k) / generations for k in by_failures], list(by_failures.values()))


def a_minus_b(only_a, only_b, n, level=0.95):
    a, b = np.zeros((2, n))
    a[:only_a] = b[only_a : only_a + only_b] = 1
    return stats.difference(b, a, confidence=level)


def cluster_se(failures, trials):
    scores = [i < k for k, n in zip(failures, trials, strict=True) for i in range(n)]
    found = stats.interval(scores, clusters=np.repeat(range(len(trials)), trials), method="normal")
    return (found.high - found.low) / 2 / ndtri(0.975)


def effective_n(prompts_by_failure_count, generations, level):
    x = prompts(prompts_by_failure_count, generations)
    bound = stats.upper_bound(x, confidence=level)
    return stats.effective_n(
        x.mean(), bound, units=len(x), trials=len(x) * generations, confidence=level
    )


def clean_units_to_stop(epsilon, level):
    rule = stats.StoppingRule(epsilon, confidence=level)
    return next(n for n in range(1, 5000) if rule.add(0) == "supported")


KINDS = {
    "wilson": lambda k, n, level: limits(
        stats.binomial_interval(k, n, confidence=level, method="wilson")
    ),
    "clopper_pearson": lambda k, n, level: limits(stats.binomial_interval(k, n, confidence=level)),
    "upper_bound": lambda k, n, level: stats.binomial_upper_bound(k, n, confidence=level),
    "chance_of_no_failure": lambda p, n: stats.chance_of_no_failure(p, n),
    "zero_event_n": lambda epsilon, level: stats.units_to_certify(epsilon, confidence=level),
    "half_width_n": lambda p, half_width, level: stats.units_for_half_width(
        half_width, rate=p, confidence=level, method="normal"
    ),
    "retry": lambda p, k: stats.risk_under_retries(p, k),
    "pass_at_k": lambda n, c, k: stats.pass_at_k(n, c, k),
    "mcnemar": lambda **counts: a_minus_b(**counts).p_value,
    "cluster_se": cluster_se,
    "kappa": lambda table: stats.cohens_kappa(table).value,
    "holm": stats.holm,
    "clustered_upper": lambda prompts_by_failure_count, generations, level: stats.upper_bound(
        prompts(prompts_by_failure_count, generations), confidence=level
    ),
    "effective_n": effective_n,
    "bounded_mean": lambda scores, range, level: limits(
        stats.interval(scores, range=range, confidence=level)
    ),
    "bounded_mean_tail": lambda scores, null_mean_at_least: stats.p_value(
        scores, null_mean_at_least, alternative="less"
    ),
    "paired_interval": lambda **counts: limits(a_minus_b(**counts)),
    "detector_upper": lambda flagged, n, level, **known: stats.detector_bound(
        np.arange(n) < flagged, confidence=level, **known
    ),
    "sequential_clean_run": clean_units_to_stop,
    "judge_interval": lambda flagged, judged, k1, n1, k0, n0, level: limits(
        stats.corrected_rate(
            flagged, judged, among_flagged=(k1, n1), among_unflagged=(k0, n0), confidence=level
        )
    ),
}


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def cases(shared):
    return read(shared / "reference/statistics.json")


def test_every_kind_of_known_answer_is_checked(cases):
    assert {case["kind"] for case in cases} == set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_known_answers(cases, kind):
    for case in (case for case in cases if case["kind"] == kind):
        expected = pytest.approx(case["value"], rel=0, abs=case["abs_tolerance"])
        assert KINDS[kind](**case["inputs"]) == expected, case["id"]


def rounded(found, digits):
    return [round(limit, digits) for limit in limits(found)]


def test_cruxeval(shared):
    results = read(shared / "data/cruxeval/sample_scored_codellama-7b_temp0.2_output.json")
    passes = [sum(samples) for samples in results["raw_scored_generations"].values()]
    scores = stats.pass_at_k(10, passes, 1)
    assert rounded(stats.interval(scores), 6) == [0.311197, 0.374182]
    assert rounded(stats.interval(scores, method="normal"), 4) == [0.3112, 0.3731]
    assert 100 * stats.pass_at_k(10, passes, 5).mean() == pytest.approx(results["pass_at_5"])


def test_gsm8k(shared):
    path = shared / "data/gsm8k-model-solutions/example_model_solutions.jsonl"
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    a, b = ([row[s]["is_correct"] for row in rows] for s in ("175b_finetuning", "6b_verification"))
    found = stats.difference(a, b)
    assert rounded(found, 6) == [0.014290, 0.072108]
    assert round(found.p_value, 6) == 0.003151
    assert rounded(stats.difference(a, b, method="normal"), 4) == [0.0151, 0.0714]


def words(text):
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def test_squad_by_passage(shared):
    articles = read(shared / "data/squad-xquad/xquad.en.json")["data"]
    passages = [passage for article in articles for passage in article["paragraphs"]]
    clusters = [i for i, passage in enumerate(passages) for _ in passage["qas"]]
    gold = {q["id"]: q["answers"][0]["text"] for passage in passages for q in passage["qas"]}

    def matches(system):
        answers = read(shared / f"data/squad-predictions/{system}_ensemble.json")
        return [words(answers[key]) == words(text) for key, text in gold.items()]

    bert, rnet = matches("bert"), matches("rnet_plus")
    found = stats.interval(bert, clusters=clusters)
    assert (found.value, found.units) == (891 / 1190, 240)
    assert rounded(found, 6) == [0.703117, 0.777085]
    assert rounded(stats.interval(bert, clusters=clusters, method="normal"), 4) == [0.7239, 0.7736]
    assert rounded(stats.difference(rnet, bert, clusters=clusters), 4) == [-0.0346, 0.0746]
    normal = stats.difference(rnet, bert, clusters=clusters, method="normal")
    assert rounded(normal, 4) == [-0.0004, 0.0424]
