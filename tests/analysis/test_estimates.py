import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, strategies as st
from pytest import approx
from scipy.stats import binomtest
from statsmodels.stats.proportion import proportion_confint

from evalsure.core.errors import InputError
from evalsure.core.task import Measure
from support.trials import findings_of, trials_of


def singles(values, **fields):
    prefix = fields.get("category", "")
    return [trials_of(f"{prefix}{i}", [value], **fields) for i, value in enumerate(values)]


def clopper_pearson(k, n):
    return binomtest(k, n).proportion_ci()


def by_name(findings):
    return {e.name: e for e in findings.estimates if e.group is None}


def codes(findings):
    return {warning.code for warning in findings.warnings}


def test_failed_calls_are_neither_passes_nor_fails():
    found = findings_of(singles([1] * 6 + [0] * 2 + [None] * 2)).estimates[0]
    assert (found.value, found.trials, found.units, found.unscored) == (0.75, 8, 8, 2)
    assert found.unscored_range == approx((0.6, 0.8))
    assert found.low == approx(clopper_pearson(6, 10).low)
    assert found.high == approx(clopper_pearson(8, 10).high)


def test_nothing_scored_gives_no_rate():
    found = findings_of(singles([None] * 5)).estimates[0]
    assert (found.value, found.low, found.high, found.units) == (None, 0, 1, 0)


def test_no_failures_still_has_width():
    found = findings_of(singles([1] * 40), options={"confidence": 0.9}).estimates[0]
    assert 1 - found.low == approx(0.072, abs=5e-4)


def test_repeats_of_a_prompt_are_one_unit():
    found = findings_of([trials_of(i, [i < 7] * 20) for i in range(10)]).estimates[0]
    assert (found.trials, found.units) == (200, 10)
    assert (found.low, found.high) == approx(tuple(clopper_pearson(7, 10)))


def test_items_weigh_equally_whatever_their_repeats():
    found = findings_of([trials_of("a", [1, 1, 0, 0]), trials_of("b", [1] * 90 + [0] * 10)])
    assert found.estimates[0].value == approx(0.70)


def test_the_overall_value_pools_categories():
    small = singles([1, 1, 0, 0], category="small")
    large = singles([1] * 90 + [0] * 10, category="large")
    found = {e.group: e for e in findings_of(small + large).estimates}
    assert {group: e.value for group, e in found.items()} == approx(
        {None: 92 / 104, "large": 0.9, "small": 0.5}
    )
    assert found["small"].high == approx(clopper_pearson(2, 4).high)


def test_identical_prompts_under_different_ids_are_repeats():
    items = [trials_of(i, [1], input=f"prompt {i % 3}") for i in range(30)]
    merged = findings_of(items)
    assert (merged.estimates[0].trials, merged.estimates[0].units) == (30, 3)
    published = findings_of(items, published=True)
    assert published.estimates[0].units == 30
    for findings in (merged, published):
        (warning,) = [w for w in findings.warnings if w.code == "duplicate_prompts"]
        assert warning.message.startswith("27 items repeat")
    assert not findings_of(singles([1] * 30)).warnings


def test_a_prompt_shared_by_two_clusters_joins_them():
    items = [
        trials_of(1, [1], input="x", cluster="a"),
        trials_of(2, [1], input="y", cluster="a"),
        trials_of(3, [1], input="y", cluster="b"),
        trials_of(4, [1], input="z", cluster="b"),
        trials_of(5, [1], input="w", cluster="c"),
    ]
    found = findings_of(items).estimates[0]
    assert (found.items, found.units, found.max_cluster_size) == (4, 2, 3)


def test_variants_of_an_item_are_one_unit_and_can_be_told_apart():
    items = [trials_of(i, [v == "a"], input=f"{i}{v}", variant=v) for i in range(5) for v in "ab"]
    found = {e.group: e for e in findings_of(items, options={"by": "variant"}).estimates[::-1]}
    assert (found[None].value, found[None].units) == (0.5, 5)
    assert "a" in found
    assert "b" in found


def test_controls_stay_out_of_the_estimate():
    items = [*singles([1, 1]), trials_of("c", [0], arm="positive_control")]
    assert findings_of(items).estimates[0].value == 1


def test_few_uneven_clusters_are_flagged_and_even_ones_are_not():
    def clustered(sizes):
        return [trials_of((c, i), [1], cluster=c) for c, n in enumerate(sizes) for i in range(n)]

    assert "uneven_clusters" in codes(findings_of(clustered([1, 2, 1, 1, 12])))
    assert not codes(findings_of(clustered([3, 4, 3, 4, 3])))
    declared = findings_of(clustered([2] * 20), max_cluster_size=10).estimates[0]
    assert declared.low < findings_of(clustered([2] * 20)).estimates[0].low


def test_pass_at_k():
    found = by_name(findings_of([trials_of(1, [1, 1, 0, 0, 0])]))
    assert found["pass@2"].value == approx(0.70)
    assert list(found) == ["accuracy", "pass@1", "pass@2", "pass@5"]


def test_pass_at_k_with_unscored_samples_spans_both_possibilities():
    found = by_name(findings_of([trials_of(1, [0, 0, 0, 0, None])]))
    assert (found["pass@5"].value, found["pass@5"].unscored_range) == (None, (0, 1))
    assert found["pass@2"].value == 0
    assert found["pass@2"].unscored_range == approx((0, 0.4))


def test_pass_at_k_has_no_value_when_only_some_items_kept_k_samples():
    items = [trials_of(i, [1] * 5 if i < 2 else [0, 0, 0, 0, None]) for i in range(10)]
    found = by_name(findings_of(items))
    assert (found["pass@2"].value, found["pass@5"].value) == (approx(0.2), None)


def test_pass_at_k_is_not_given_for_partial_credit_or_failure_measures():
    graded = findings_of([trials_of(1, [0.5, 1])], pass_at=(2,))
    assert list(by_name(graded)) == ["accuracy"]
    assert "no_pass_at_k" in codes(graded)
    leak = Measure(name="leak", higher_is_better=False)
    assert list(by_name(findings_of([trials_of(1, [0, 1], "leak")], leak))) == ["leak"]


def test_approximate_methods_are_named_and_marked():
    findings = findings_of(singles([1] * 3 + [0] * 17), options={"method": "wilson"})
    found = findings.estimates[0]
    assert (found.low, found.high) == approx(proportion_confint(3, 20, method="wilson"))
    assert (found.method, codes(findings)) == ("wilson", {"approximate_method"})


def test_breakdown_by_any_field_and_an_unknown_one():
    items = [trials_of(i, [i % 2], metadata={"level": i % 2}) for i in range(6)]
    found = findings_of(items, options={"by": "level"})
    assert [(e.group, e.value) for e in found.estimates] == [(None, 0.5), ("0", 0), ("1", 1)]
    with pytest.raises(InputError, match='Did you mean "level"'):
        findings_of(items, options={"by": "levl"})


outcomes = st.lists(
    st.lists(st.sampled_from([0, 1, None]), min_size=1, max_size=4), min_size=1, max_size=8
)


@given(outcomes, st.randoms())
def test_the_interval_holds_whatever_the_unscored_trials_were(items, random):
    def estimate(rows):
        trials = [trials_of(i, row, cluster=i // 3) for i, row in enumerate(rows)]
        return findings_of(trials).estimates[0]

    partial = estimate(items)
    filled = estimate([[random.randint(0, 1) if v is None else v for v in row] for row in items])
    assert partial.low <= filled.low + 1e-9
    assert partial.high >= filled.high - 1e-9
    assert partial.trials + partial.unscored == filled.trials


@given(st.lists(st.lists(st.integers(0, 1), min_size=2, max_size=5), min_size=1, max_size=5))
def test_pass_at_2_equals_counting_pairs(items):
    expected = np.mean([np.mean([max(pair) for pair in combinations(row, 2)]) for row in items])
    found = by_name(findings_of([trials_of(i, row) for i, row in enumerate(items)]))
    assert found["pass@2"].value == approx(expected)


@pytest.mark.parametrize(("name", "value"), [("pass@1", 0.342125), ("pass@5", 0.40286706349206355)])
def test_cruxeval_published_figures(shared, name, value):
    path = shared / "data/cruxeval/sample_scored_codellama-7b_temp0.2_output.json"
    scored = json.loads(path.read_text())["raw_scored_generations"]
    found = by_name(findings_of([trials_of(key, row) for key, row in scored.items()]))
    assert found[name].value == approx(value, abs=1e-12)
    assert (found[name].trials, found[name].units) == (8000, 800)
    assert (found["pass@1"].low, found["pass@1"].high) == approx((0.311197, 0.374182), abs=1e-6)
