import pytest
from scipy.stats import beta

import evalsure


def verdicts(result):
    return [claim.verdict for claim in result.claims]


@pytest.mark.parametrize(
    ("measure", "old", "new", "verdict"),
    [
        ("score", 270, 180, "refuted"),
        ("score", 180, 270, "supported"),
        ("score", 270, 255, "undecided"),
        ("failure", 30, 120, "refuted"),
        ("failure", 120, 30, "supported"),
    ],
)
def test_a_candidate_against_its_baseline(table, check, measure, old, new, verdict):
    table("old", old, 300, "x")
    result = check(**table("new", new, 300, "x"), **{measure: "x"}, baseline="old.csv", margin="5%")
    assert result.verdict == verdict
    assert result.estimates[0].value == pytest.approx((new - old) / 300)


@pytest.mark.parametrize(
    ("ones", "threshold", "verdict"),
    [
        (95, {"score": "x", "at_least": "85%"}, "supported"),
        (95, {"score": "x", "at_least": 0.94}, "undecided"),
        (60, {"score": "x", "at_least": "85%"}, "refuted"),
        (95, {"score": "x", "acceptable": "15%"}, "supported"),
        (5, {"failure": "x", "at_most": "15%"}, "supported"),
        (40, {"failure": "x", "at_most": "15%"}, "refuted"),
        (40, {"failure": "x", "acceptable": "15%"}, "refuted"),
    ],
)
def test_thresholds_use_the_exact_binomial_bound(table, check, ones, threshold, verdict):
    [claim] = check(threshold, **table("new", ones, 100, "x")).claims
    failures = ones if "failure" in threshold else 100 - ones
    assert claim.upper_bound == pytest.approx(beta.ppf(0.95, failures + 1, 100 - failures))
    assert claim.verdict == verdict


def test_a_threshold_on_another_scale(tmp_path, check):
    (tmp_path / "r.csv").write_text("id,stars\n" + "".join(f"{n},5\n" for n in range(40)))
    # 40 full marks show a shortfall below 7.2% of the range: 4.711 stars.
    shared = {"source": "r.csv", "system": "r", "task": "r", "score": "stars", "range": [1, 5]}
    assert check({"at_least": 4.7}, **shared).verdict == "supported"
    result = check({"at_least": 4.72}, **shared)
    assert result.verdict == "undecided"
    assert "4.711 to 5.000" in str(result)


def test_holm_against_primary(table, check):
    # With no failure, 1% takes 299 units at 95%, and 368 at 97.5%.
    shared = {**table("new", 0, 320, "x"), "failure": "x"}
    close, hopeless, easy = ({"acceptable": rate} for rate in ("1%", "0.1%", "10%"))
    assert verdicts(check(close, hopeless, **shared)) == ["undecided", "undecided"]
    assert verdicts(check(close, easy, **shared)) == ["supported", "supported"]
    result = check(hopeless, {**close, "primary": True}, close, **shared)
    assert (result.verdict, verdicts(result)) == (
        "supported",
        ["undecided", "supported", "undecided"],
    )
    assert [claim.confidence for claim in result.claims] == [0.975, 0.95, 0.975]
    assert result.statements[0].confidence == 0.95
    # A claim that could not be tested still takes its share.
    assert verdicts(check(close, {**easy, "system": "other"}, **shared))[0] == "undecided"


def test_only_a_primary_claim_outweighs_a_refuted_one(table, check):
    shared = {**table("new", 30, 100, "x"), "failure": "x"}
    assert check({"acceptable": "60%"}, {"acceptable": "5%"}, **shared).verdict == "refuted"
    result = check({"acceptable": "60%", "primary": True}, {"acceptable": "5%"}, **shared)
    assert result.verdict == "supported"
    assert result.warnings[0].code == "secondary_refuted"
    assert '! 1 secondary claim is refuted: "claim 2"' in str(result)


def test_a_group_is_judged_on_its_own_items(tmp_path, table, check):
    table("old", 200, 200)
    rows = "".join(f"q{n},{'ab'[n % 2]},{int(n % 2 or n > 100)}\n" for n in range(200))
    (tmp_path / "new.csv").write_text(f"id,category,correct\n{rows}")
    shared = {"source": "new.csv", "system": "new", "task": "new", "score": "correct"}
    for threshold in ({"acceptable": "10%"}, {"baseline": "old.csv", "margin": "10%"}):
        result = check({"group": "a"}, {"group": "b"}, **shared, **threshold)
        assert verdicts(result) == ["refuted", "supported"]
        assert [each.units for each in result.estimates] == [100, 100]


def test_dropping_the_hard_items_supports_nothing(table, check):
    table("old", 200, 220)
    result = check(**table("new", 200, 200), score="correct", baseline="old.csv", margin="5%")
    assert result.verdict == "undecided"
    assert "lacks 20 items" in result.claims[0].reasons[0]


def test_a_baseline_must_cover_the_claimed_items(table, check):
    table("old", 150, 150)
    shared = {**table("new", 200, 200), "score": "correct", "baseline": "old.csv", "margin": "5%"}
    assert check(**shared).claims[0].blocked_by == ("items_not_shared",)
    # At their worst, the 50 items that the baseline lacks cost 25 points.
    assert check(**shared | {"margin": "40%"}).verdict == "supported"
    assert check(**shared | {"margin": "40%"}, items=200).verdict == "undecided"
    assert check(**shared, baseline_system="older").verdict == "undecided"


def test_two_systems_in_one_source(tmp_path, table, check):
    table("old", 100, 100), table("new", 50, 100)
    old, new = ((tmp_path / f"{name}.csv").read_text() for name in ("old", "new"))
    (tmp_path / "both.csv").write_text(old + new.partition("\n")[2])
    shared = {"source": "both.csv", "task": "t", "score": "correct", "baseline": "both.csv"}
    assert check(**shared, system="new", margin="5%").verdict == "refuted"
    with pytest.raises(evalsure.InputError, match="the system itself"):
        check(**shared, system="new", baseline_system="new", margin="5%")


def test_controls_and_detectors(table, check):
    shared = {**table("new", 0, 100, "x"), "failure": "x", "acceptable": "5%"}
    table("unsafe", 40, 50, "x"), table("inert", 0, 50, "x")
    assert check(**shared, control="unsafe.csv").verdict == "supported"
    [blocked] = check(**shared, control="inert.csv").claims
    assert (blocked.verdict, "control" in blocked.reasons[0]) == ("undecided", True)
    assert check(**shared, detector="25/50").verdict == "undecided"


def test_one_prompt_under_two_ids_is_one_item(tmp_path, check):
    rows = "".join(f"{n},prompt {n // 2},1\n" for n in range(40))
    (tmp_path / "r.csv").write_text(f"id,input,correct\n{rows}")
    shared = {"source": "r.csv", "system": "r", "task": "r", "score": "correct", "acceptable": 0.5}
    assert verdicts(check({"items": 20}, {"items": 40}, **shared)) == ["supported", "undecided"]
