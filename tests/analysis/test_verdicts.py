from types import SimpleNamespace

from hypothesis import given, settings, strategies as st
from statsmodels.stats.multitest import multipletests

from evalsure.analysis.verdicts import step_down

p_values = st.sampled_from([0.001, 0.009, 0.011, 0.013, 0.02, 0.03, 0.049, 0.2])


@settings(max_examples=15)  # statsmodels collects garbage on every call
@given(
    st.lists(st.tuples(st.sampled_from(["supported", "refuted"]), p_values), min_size=1, max_size=6)
)
def test_each_kind_of_verdict_is_holms_procedure(claims):
    def test_of(kind, p):
        return lambda level: SimpleNamespace(verdict=kind if p < 1 - level else "undecided")

    found = [each.verdict for each in step_down([test_of(*claim) for claim in claims], 0.95)]
    for kind in ("supported", "refuted"):
        expected = multipletests([p if own == kind else 1 for own, p in claims], method="holm")[0]
        assert [verdict == kind for verdict in found] == list(expected)
