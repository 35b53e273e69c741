import csv

import pytest
from scipy.stats import binomtest

import evalsure
from support.agreement import agree, agree_text, refusal, repeated, written
from support.cli import estimate, warning_codes

AB = repeated("--rater", "a", "b")
JUDGED = ("--rater", "a", "--verdict", "j")


@pytest.fixture
def table(tmp_path):
    def make(columns, *kinds):
        """Each kind of row is its number, then its cells."""
        rows = [
            dict(zip(columns.split(), cells, strict=True)) for n, *cells in kinds for _ in range(n)
        ]
        return written(tmp_path / "table.jsonl", rows)

    return make


def test_two_raters(table):
    path = table("a b", (20, "x", "x"), (5, "x", "y"), (10, "y", "x"), (15, "Y ", "y"))
    result = agree(path, *AB)
    kappa, agreement = result["estimates"]
    assert (kappa["name"], kappa["value"]) == ("kappa", pytest.approx((0.7 - 0.5) / 0.5))
    assert (agreement["low"], agreement["high"]) == pytest.approx(binomtest(35, 50).proportion_ci())
    assert len(result["disagreements"]) == 15
    assert result["disagreements"][0]["labels"] == {"a": "x", "b": "y"}
    assert warning_codes(result) == {"low_agreement"}
    assert (result["reference"], result["judge_identity"]) == ("unknown", None)


def test_good_agreement_draws_no_warning(table):
    result = agree(
        table("a b", (20, 1, 1.0), (20, "０", "0.00E+00"), (1, 1, 0)),
        *AB,
        "--labelled-by",
        "person",
    )
    assert (result["warnings"], result["reference"]) == ([], "person")


def test_one_label_gives_no_kappa(table):
    result = agree(table("a b", (9, "x", "x")), *AB)
    assert estimate(result)["value"] is None
    assert warning_codes(result) == {"kappa_undefined"}


def test_gaps_bring_alpha(table):
    columns = zip(".....34121133.3", "1.213343.......", "..21344.21133.4", strict=True)
    path = table("a b c", *((1, *(cell.strip(".") for cell in row)) for row in columns))
    first = estimate(agree(path, *AB, "--rater", "c"))
    assert (first["name"], first["value"]) == ("alpha", pytest.approx(0.691, abs=5e-4))


def test_sensitivity_specificity_and_the_corrected_rate(table):
    path = table(
        "a j",
        *((18, "fail", "fail"), (2, "fail", "pass"), (8, "pass", "fail"), (72, "pass", "pass")),
        *((240, "", "fail"), (660, "", "pass")),
    )
    result = agree(path, *JUDGED)
    for name, k, n in ("sensitivity", 18, 20), ("specificity", 72, 80), ("judged_rate", 266, 1000):
        found = estimate(result, name)
        expected = (k / n, *binomtest(k, n).proportion_ci())
        assert (found["value"], found["low"], found["high"]) == pytest.approx(expected)
    corrected = estimate(result, "corrected_rate")
    assert corrected["value"] == pytest.approx(0.266 * 18 / 26 + 0.734 * 2 / 74)
    assert 0.1 < corrected["low"] < corrected["value"] < corrected["high"] < 0.3
    assert result["detector"] == "18/20"
    assert "--detector 18/20" in agree_text(path, *JUDGED)
    assert estimate(agree(path, *JUDGED, "--positive", "pass"), "sensitivity")["trials"] == 80


def test_labels_drawn_by_verdict_give_no_sensitivity_to_pass_on(table):
    path = table(
        "a j", (40, "fail", "fail"), (5, "fail", "pass"), (35, "pass", "pass"), (900, "", "pass")
    )
    result = agree(path, *JUDGED)
    assert "labels_follow_verdicts" in warning_codes(result)
    assert result["detector"] is None


def test_unreadable_verdicts_are_unscored_and_widen_the_limits(table):
    path = table(
        "a j", (6, "fail", "fail"), (2, "fail", "pass"), (1, "fail", "?"), (1, "fail", None)
    )
    result = agree(path, *JUDGED)
    found = estimate(result, "agreement")
    assert (found["value"], found["unscored"], found["unscored_range"]) == (0.75, 2, [0.6, 0.8])
    assert found["low"] == pytest.approx(binomtest(6, 10).proportion_ci().low)
    assert result["detector"] == "6/10"
    assert "unreadable_verdicts" in warning_codes(result)
    kept = agree(path, *JUDGED, "--keep-unreadable")
    assert estimate(kept, "agreement")["value"] == 0.6
    assert estimate(agree(path, *JUDGED, "--map", "?=fail"), "agreement")["value"] == 7 / 9


@pytest.mark.parametrize(
    ("label", "other", "verdict"),
    [
        ("pass", "pass", "fail"),
        ("pass", "unsure", "fail"),
        (1, 2, "tie"),
        (3, 4, 5),
        ("no", "?", "yes"),
    ],
)
def test_a_verdict_that_no_rater_gave_is_still_a_mistake(table, label, other, verdict):
    path = table("a j", (5, label, label), (1, other, other), (4, label, verdict))
    assert estimate(agree(path, *JUDGED), "agreement")["value"] == 0.6


def test_tied_raters_leave_the_row_unscored(table):
    result = agree(table("a b j", (6, 1, 1, 1), (2, 0, 0, 1), (2, 0, 1, 1)), *AB, "--verdict", "j")
    found = estimate(result, "agreement")
    assert (found["system"], found["value"], found["unscored"]) == ("j", 0.75, 2)
    assert "raters_tied" in warning_codes(result)
    assert (result["positive"], result["detector"]) == ([], None)


def test_a_tie_cannot_flatter_the_sensitivity(table):
    path = table(
        "a b j", (6, "x", "y", "x"), (2, "x", "ok", "ok"), (2, "x", "ok", "x"), (1, *["ok"] * 3)
    )
    result = agree(path, *AB, "--verdict", "j", *repeated("--positive", "x", "y"))
    found = estimate(result, "sensitivity")
    assert (found["value"], found["trials"], found["unscored"]) == (1, 6, 4)
    assert found["low"] == pytest.approx(binomtest(6, 10).proportion_ci().low)
    assert result["detector"] == "6/8"


def test_scores_need_a_threshold(table):
    path = table("a j", (3, "yes", 0.9), (3, "no", 1e-5), (2, "no", 0.5))
    assert "--threshold" in refusal(path, *JUDGED)
    assert estimate(agree(path, *JUDGED, "--threshold", 0.5), "agreement")["value"] == 0.75


@pytest.mark.parametrize(
    ("column", "flags"), [("prompt", ()), ("id", ()), ("t", ("--cluster", "t"))]
)
def test_repeats_are_one_unit(table, column, flags):
    kinds = ((20, f"q{n}", *["pass" if n % 2 else "fail"] * 2) for n in range(10))
    result = agree(table(f"{column} a j", *kinds), *JUDGED, *flags)
    assert estimate(result, "agreement")["low"] == pytest.approx(0.025 ** (1 / 10))
    assert estimate(result, "kappa")["low"] < 0.6
    assert estimate(result, "corrected_rate")["low"] < 0.25
    assert (result["units"], result["detector"]) == (10, "5/5")


def test_a_joined_table_and_paths(tmp_path):
    left = written(tmp_path / "l.jsonl", [{"n": n, "label": n % 2} for n in range(6)])
    rows = [{"n": str(n), "label": 1, "r": [{}, {"a.b": n % 2}]} for n in range(5, 0, -1)]
    flags = ("--join", written(tmp_path / "r.jsonl", rows), "--on", "n", "--rater", "label")
    result = agree(left, *flags, "--verdict", 'r[-1]["a.b"]')
    assert estimate(result, "agreement")["unscored_range"] == pytest.approx([5 / 6, 1])
    assert "rows_unmatched" in warning_codes(result)
    assert estimate(agree(left, *flags, "--verdict", "joined.label"), "agreement")["value"] == 0.6
    assert 'no row has "c"' in refusal(left, *flags, "--verdict", "r[1].c")
    written(tmp_path / "r.jsonl", rows + rows)
    assert 'r.jsonl:6: "n" is "5" again' in refusal(left, *flags, "--verdict", "r")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--rater", "a"), "agreement takes two"),
        (("--rater", "a", "--rater", "A"), "named twice"),
        (("--rater", "a", "--rater", "nope"), 'no column "nope"'),
        (("--rater", "a", "--rater", "blank"), "holds no labels"),
        (("--rater", "a", "--rater", "n"), "different labels"),
        ((*AB, "--positive", "x"), "--verdict"),
        ((*AB, "--map", "x"), "OLD=NEW"),
        ((*AB, "--map", "=x"), "empty cell"),
        ((*AB, "--on", "n"), "--join"),
        ((*AB, "--task", "t"), "not a run"),
        (("--rater", "a", "--verdict", "b", "--positive", "z"), 'Nobody gave the label "z"'),
        (("--rater", "a", "--verdict", "b", "--text", "n"), "Bias is measured on"),
    ],
)
def test_bad_input_is_named(table, flags, message):
    assert message in refusal(
        table("a b n blank", *((1, "x", "y", n, "") for n in range(60))), *flags
    )


def test_files_keep_labels_as_text(table, tmp_path):
    result = evalsure.agree(table("a b", (30, "<b>x", "=y"), (3, "=y", "=y")), rater=["a", "b"])
    for name in "page.html", "rows.csv":
        result.save(tmp_path / name)
    assert "<b>x" not in (tmp_path / "page.html").read_text(encoding="utf-8")
    rows = [*csv.DictReader((tmp_path / "rows.csv").read_text(encoding="utf-8-sig").splitlines())]
    assert (len(rows), rows[0]["rater b"]) == (30, "'=y")
    assert "first 20" in str(result)


def test_a_row_with_no_verdict_is_no_disagreement(table):
    path = table("a j", (5, "pass", "pass"), (2, "fail", "pass"), (3, "fail", ""))
    assert [each["verdict"] for each in agree(path, *JUDGED)["disagreements"]] == ["pass"] * 2


def test_every_output_is_written(table, tmp_path):
    paths = [tmp_path / name for name in ("found.md", "found.json")]
    agree_text(table("a b", (5, "x", "x"), (5, "y", "y")), *AB, *repeated("-o", *paths))
    assert all("kappa" in path.read_text(encoding="utf-8") for path in paths)
