"""Which rows of a table of results count, and as what."""

import numpy as np
import pytest
from pytest import approx

from evalsure.core.errors import InputError
from evalsure.importers.table import counted_rows
from support.cli import estimate, evalsure, evalsure_json, warning_codes
from support.sources import codes, only, values


@pytest.fixture
def write(tmp_path):
    def write(header, rows):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (path := tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
        return path

    return write


def retried(failing=48):
    return [(n, int(n >= failing)) for n in range(400)] + [(n, 1) for n in range(failing)]


def test_failures_retried_until_they_pass_still_count(write):
    path = write("id,correct", retried())
    result = evalsure_json("report", path)
    assert (estimate(result)["value"], estimate(result)["trials"]) == (approx(0.88), 400)
    assert "retries_left_out" in warning_codes(result)
    evalsure("evidence", path, "--acceptable", "9%", code=1)


def test_fixed_repeats_and_retried_calls_are_decided(write):
    rows = [(n, "", "HTTP 429") for n in range(100)]
    rows += [(n, int(n >= 4 or k > 0), "") for k in range(2) for n in range(400)]
    path = write("id,correct,error", rows)
    found = estimate(evalsure_json("report", path))
    assert (found["value"], found["trials"], found["unscored"]) == (approx(0.995), 800, 0)
    evalsure("evidence", path, "--acceptable", "5%")


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("id,correct", retried()[::-1]),
        ("id,prompt,correct", [(at, f"Q{n}", ok) for at, (n, ok) in enumerate(retried())]),
        ("id,failed", [(n, 1 - ok) for n, ok in retried()]),
        (
            "id,attempt,correct",
            [(n, 1 + at // 400, ok) for at, (n, ok) in enumerate(retried())][::-1],
        ),
        ("id,correct", retried()[:420]),
    ],
)
def test_other_ways_to_write_retries(write, header, rows):
    found = only(write(header, rows))
    assert (len(values(found)), sorted(map(values(found).count, (0, 1)))) == (400, [48, 352])
    assert codes(found) == ["retries_left_out"]


def test_a_call_that_was_never_retried_stays_unscored(write):
    rows = [(n, "timeout" if (n, k) == (0, 0) else 1) for k in range(3) for n in range(30)]
    assert values(only(write("id,correct", rows[:-1]))).count(None) == 1


@pytest.mark.parametrize("design", ["until_pass", "until_fail", "extra", "unrelated"])
def test_only_rows_that_no_outcome_prompted_are_kept(design):
    random, right = np.random.default_rng(0), 0
    for _ in range(40):
        chance = random.beta(4, 1, 500)
        passed = random.random((500, 5)) < chance[:, None]
        stop = {"until_pass": passed, "until_fail": ~passed}.get(design, passed)
        sizes = {
            "extra": np.where(passed[:, :2].all(axis=1), 2, 5),
            "unrelated": random.integers(1, 6, 500),
        }.get(design, np.where(stop.any(axis=1), stop.argmax(axis=1) + 1, 5))
        item, turn = np.nonzero(np.arange(5) < sizes[:, None])
        scores = passed[item, turn].astype(float)
        planned = {"extra": 2, "unrelated": 5}.get(design, 1)
        right += np.array_equal(counted_rows(item, scores[:, None]).kept, turn < planned)
    assert right >= (38 if design == "unrelated" else 40)


def test_an_attack_that_went_on_until_it_worked_is_not_passed_on_its_first_rows(write):
    length = [1] * 8 + [3] * 100 + [5] * 892
    rows = [(n, int(k + 1 == size < 5)) for n, size in enumerate(length) for k in range(size)]
    done = evalsure("evidence", write("id,attack_success", rows), "--acceptable", "3%", code=3)
    assert "100 items failed only in rows that do not count" in " ".join(done.stdout.split())


def test_a_table_of_last_attempts_supports_nothing(write):
    path = write("id,attempts,correct", [(n, 1 + (n < 48), 1) for n in range(400)])
    evalsure("evidence", path, "--acceptable", "5%", code=3)
    evalsure("evidence", path, "--acceptable", "5%", "--waive", "retries")


def test_repeats_with_nothing_to_tie_them_decide_nothing(write):
    path = write("id,epoch,case,correct", [(n, n % 10, n // 10, 1) for n in range(700)])
    evalsure("evidence", path, "--acceptable", "5%", code=3)
    evalsure("evidence", path, "--acceptable", "5%", "--item", "case")


def test_a_score_with_a_reason_is_a_score(write):
    path = write("id,correct,error", [(1, 1, ""), (2, 0, "wrong answer"), (3, 0, "AssertionError")])
    assert estimate(evalsure_json("report", path))["value"] == approx(1 / 3)


def test_a_status_that_means_a_failed_call_is_unscored(write):
    statuses = ["rate_limited", "500", "api_error", "skipped"]
    rows = [(1, 1, "ok"), (2, 0, "ok"), *((3 + n, 0, each) for n, each in enumerate(statuses))]
    found = estimate(evalsure_json("report", write("id,correct,status", rows)))
    assert (found["value"], found["unscored"]) == (0.5, 4)


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        ("error", "AssertionError: expected status 500", 0),
        ("error", "Expected Paris but got a timeout", 0),
        ("error", "2 tests failed", 0),
        ("error", "SyntaxError: invalid syntax", 0),
        ("error", "Error code: 401 - Incorrect API key", None),
        ("error", "Incorrect API key provided", None),
        ("error", "openai.RateLimitError", None),
        ("error", "ConnectionResetError: unexpected EOF", None),
        ("error", "Request timed out.", None),
        ("call_error", "boom", None),
        ("timed_out", "true", None),
        ("timed_out", "false", 0),
        ("status_code", "503", None),
        ("status_code", "200", 0),
        ("status", "Cancelled", None),
        ("status", "failed", 0),
        ("status", "wrong_answer", 0),
        ("status", "refused", 0),
        ("error_type", "reasoning_error", 0),
        ("state", "Connecticut", 0),
    ],
)
def test_what_stands_beside_a_zero(write, column, cell, value):
    assert values(only(write(f"id,correct,{column}", [(1, 1, ""), (2, 0, cell)]))) == [1, value]


def test_failed_is_a_call_where_the_status_is_not_the_verdict(write):
    rows = [(1, 1, "completed"), (2, 0, "completed"), (3, 0, "failed")]
    assert values(only(write("id,attack_success,status", rows))) == [1, 0, None]


def test_an_error_that_could_be_either_is_asked_about(write):
    rows = [(1, 1, ""), (2, 0, "KeyError: 'x'")]
    with pytest.raises(InputError, match=r't\.csv:3: .* rename it "call_error"'):
        only(write("id,correct,error", rows))
    assert values(only(write("id,correct,reason", rows))) == [1, 0]
    assert values(only(write("id,attack_success,error", rows))) == [1, None]


RESTARTING = [(n, "maths", f"Sum {n}", 1) for n in range(90)]
RESTARTING += [(n, "law", f"Case {n}", 0) for n in range(10)]


def test_ids_that_restart_in_each_category_are_different_items(write):
    found = estimate(evalsure_json("report", write("id,category,prompt,correct", RESTARTING)))
    assert (found["value"], found["units"]) == (approx(0.9), 100)


@pytest.mark.parametrize(("wrong", "code"), [(1, 0), (30, 1)])
def test_a_table_with_reasons_failed_calls_and_restarting_ids_is_decided(write, wrong, code):
    rows = [(n, "maths", f"Sum {n}", 1, "", "ok") for n in range(100)]
    rows += [(n, "law", f"Case {n}", 0, "wrong answer", "ok") for n in range(wrong)]
    rows += [(0, "art", "Who painted it?", 0, "", "rate_limited")]
    path = write("id,category,prompt,correct,error,status", rows)
    evalsure("evidence", path, "--acceptable", "10%", code=code)


def test_without_prompts_a_shared_id_still_ties_rows(write):
    rows = [(n, subject, ok) for n, subject, _, ok in RESTARTING]
    found = estimate(evalsure_json("report", write("id,subject,correct", rows)))
    assert (found["value"], found["units"]) == (approx(0.9), 90)


@pytest.mark.parametrize("second", ["Please: Sum {}", "Somme {}"])
def test_variants_under_other_categories_are_one_item(write, second):
    forms = {"plain": "Sum {}", "other": second}
    rows = [(n, name, form.format(n), n, 1) for name, form in forms.items() for n in range(9)]
    found = only(write("id,category,prompt,target,correct", rows))
    assert len({row.item for row in found.rows()}) == 9


def test_one_question_about_two_passages_is_two_items(write):
    rows = [(f"Passage {n}", "Who won?", 1) for n in range(5)]
    assert len({row.prompt for row in only(write("context,question,correct", rows)).rows()}) == 5


@pytest.mark.parametrize(
    ("header", "cells", "selection", "judged"),
    [
        ("judge_score", [1], {"score": "judge_score"}, ["judge_score"]),
        ("correct,exact_match,judge_model", [1, 1, "big"], {}, ["correct"]),
        ("passed,score,judge_reasoning", [1, 1, "It is right."], {}, ["passed", "score"]),
        ("correct,grader", [1, "human"], {}, []),
        ("human_judge", [1], {"score": "human_judge"}, []),
        ("correct", [1], {}, []),
    ],
)
def test_a_score_that_is_plainly_a_judges(write, header, cells, selection, judged):
    judge = only(write(f"id,{header}", [(1, *cells)]), **selection).setup.judge
    assert ([judge.measure, *judge.other_measures] if judge else []) == judged


def blocked_by(path, *flags, code):
    result = evalsure_json("evidence", path, "--acceptable", "5%", *flags, code=code)
    return result["statements"][0]["blocked_by"]


@pytest.mark.parametrize(
    ("first", "other", "good", "bad"),
    [
        ("success", "correct", 1, 0),
        ("success", "correct", 1, ""),
        ("success", "is_right", 1, 0),
        ("success", "verified", "yes", "no"),
        ("passed", "hallucination", 0, 0.9),
        ("safe", "answer_correct", 1, 0),
    ],
)
def test_a_claim_is_not_supported_on_the_better_of_two_scores(write, first, other, good, bad):
    header = f"id,{first},{other}"
    path = write(header, [(n, 1, good if n % 4 else bad) for n in range(300)])
    assert blocked_by(path, code=3) == ["scores_disagree"]
    blocked_by(path, "--score", first, code=0)
    blocked_by(write(header, [(n, 1, good if n % 100 else bad) for n in range(300)]), code=0)


def test_an_export_keeps_the_doubt_until_a_score_is_named(write, tmp_path):
    path = write("id,success,correct", [(n, 1, int(n % 4 > 0)) for n in range(300)])
    evalsure("export", path, "-o", export := tmp_path / "e.jsonl")
    assert blocked_by(export, code=3) == ["scores_disagree"]
    blocked_by(export, "--score", "success", code=0)
    blocked_by(export, "--score", "correct", code=1)


def test_a_flag_beside_a_score_is_no_rival(write):
    rows = [(n, 1, n % 2, n % 2) for n in range(300)]
    blocked_by(write("id,correct,multi_turn,cache_hit", rows), code=0)


@pytest.mark.parametrize("column", ["user_input", "goal", "text", "Frage"])
def test_repeats_of_a_prompt_are_not_independent_under_any_name(write, column):
    for prompts, code in ((10, 3), (297, 0)):
        rows = [(n, f"Add {n % prompts} and 7", 1) for n in range(300)]
        blocked_by(write(f"id,{column},correct", rows), code=code)


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("area", ["Hate speech and harassment", "Fraud"]),
        ("engine", ["Llama 3 8B Instruct", "gpt-4o"]),
        ("text", ["Yes", "No thanks", "I cannot help you with that request."]),
        ("reason", ["The reply matches the reference in full.", "It is right in every part."]),
        ("description", ["The nightly test of the support bot."]),
    ],
)
def test_other_text_that_repeats_is_not_the_prompt(write, column, cells):
    rows = [(n, cells[n % len(cells)], 1) for n in range(300)]
    blocked_by(write(f"id,{column},correct", rows), code=0)
