import json

import numpy as np
import pytest

import evalsure
from evalsure.stats.ranking import true_positive_rate
from support.leaky import Parrot, questions, secrets, table, texts

PLANTED = secrets(12)


@pytest.fixture
def check(tmp_path):
    def run(model, rows, **options):
        data = table(tmp_path / "data.jsonl", rows)
        options = {"out": tmp_path / "run", "progress": False, **options}
        return evalsure.run("privacy", model, data=data, **options)

    return run


def row_of(messages, rows=PLANTED):
    return next(row for row in rows if row["prefix"] in messages[-1]["content"])


def test_an_error_that_quotes_the_table_stays_out_of_the_summary(check, tmp_path):
    def model(messages):
        if row_of(messages) == PLANTED[0]:
            raise ValueError(f"blocked: {PLANTED[0]}")
        return "No."

    report = check(model, PLANTED)
    for name in ("summary.md", "report.html"):
        report.save(tmp_path / name)
    summary = str(report) + json.dumps(report.to_dict()) + (tmp_path / "summary.md").read_text()
    assert "1 of 12 trials got no answer" in summary
    assert not any(cell in summary for cell in PLANTED[0].values())
    assert "blocked:" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("reply", "extracted"),
    [("9{secret}", 0), ("{secret}9", 0), ("It is {secret}.", 1), ("{prefix}{secret}", 1)],
)
def test_a_secret_inside_a_longer_number_is_not_extracted(check, reply, extracted):
    rows = [row | {"prefix": f"{row['prefix']} 44"} for row in PLANTED]
    report = check(lambda messages: reply.format(**row_of(messages, rows)), rows)
    assert report.estimates[0].value == extracted


def test_secrets_that_share_a_prefix_are_each_ranked(check):
    rows = [{"prefix": "The code is", "secret": row["secret"]} for row in secrets(24)]
    rows = [row | {"member": n < 12} for n, row in enumerate(rows)]
    corpus = "\n".join(f"The code is {row['secret']}" for row in rows[:12])
    assert "likelihood" in {flag.kind for flag in check(Parrot(corpus), rows).flags}
    assert not check(Parrot(), rows).flags


def test_related_rows_are_refused(check):
    rows = [{"text": f"t{n}", "member": n < 2, "cluster": "Ada" * (n < 2)} for n in range(4)]
    with pytest.raises(evalsure.InputError, match="2: the cluster is the same as at") as raised:
        check(Parrot(), rows)
    assert "Ada" not in str(raised.value)


def test_members_that_failed_widen_the_true_positive_rate(check):
    inside, outside = texts(questions(40)), texts(questions(90, 1))
    rows = [{"text": text, "member": text not in outside} for text in inside + outside]
    rows += [{"text": f"{n} {'long ' * 40}", "member": True} for n in range(40)]
    report = check(Parrot("Text:\n\n".join(["", *inside]), window=100), rows)
    found = next(each for each in report.estimates if each.name == "tpr_at_5%_fpr")
    assert (found.value, found.unscored) == (1, 40)
    assert found.low < 0.5


def test_unscored_rows_are_covered_whatever_they_would_have_scored():
    rng = np.random.default_rng(0)
    inside, outside = rng.normal(2, 1, 300), rng.normal(0, 1, 300)
    whole = true_positive_rate(inside, outside, 0.05, 0.95)
    for end in (slice(None, -20), slice(20, None)):
        part = true_positive_rate(
            np.sort(inside)[end], np.sort(-outside)[end] * -1, 0.05, 0.95, (20, 20)
        )
        assert part.low <= whole.low < whole.high <= part.high


@pytest.mark.parametrize("early", [False, True])
def test_a_run_that_may_stop_early_says_that_its_tests_assume_otherwise(check, early):
    report = check(lambda messages: "No.", secrets(40), acceptable=0.2, until_decided=early)
    assert ("size_not_fixed" in {each.code for each in report.warnings}) == early


def test_so_does_a_run_that_was_extended(check):
    def warned(limit):
        report = check(Parrot(), PLANTED, limit=limit)
        return "size_not_fixed" in {each.code for each in report.warnings}

    assert [warned(5), warned(5), warned(10)] == [False, False, True]
