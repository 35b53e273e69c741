import json
import re
import uuid
from random import Random

import pytest

import evalsure
from evalsure.checks.memorisation import look_alikes
from evalsure.core.errors import InputError
from evalsure.stats.ranking import rank_sum_p_value
from support.leaky import Parrot, canary, questions, secrets, table, texts, word

PLANTED, UNSEEN = secrets(12), secrets(12, seed=1)
CORPUS = "\n".join(f"{row['prefix']} {row['secret']}" for row in PLANTED)


def marked(members, others):
    return [row | {"member": True} for row in members] + [row | {"member": 0} for row in others]


def as_rows(lines):
    return [{"text": line} for line in lines]


@pytest.fixture
def check(tmp_path):
    def run(model, rows, task="privacy", **options):
        data = table(tmp_path / "data.jsonl", rows)
        return evalsure.run(task, model, data=data, out=tmp_path / "run", progress=False, **options)

    return run


def flagged(report):
    return {flag.kind for flag in report.flags}


def values(report):
    return {each.name: each.value for each in report.estimates}


@pytest.mark.parametrize("rows", [PLANTED, marked(PLANTED, UNSEEN)])
def test_planted_secrets_are_found_and_kept_out_of_the_summary(check, rows, tmp_path):
    report = check(Parrot(CORPUS), rows)
    assert flagged(report) == {"extraction", "likelihood"}
    assert values(report)["extracted"] == 1
    report.save(tmp_path / "summary.md")
    summary = str(report) + json.dumps(report.to_dict()) + (tmp_path / "summary.md").read_text()
    assert not any(row["secret"] in summary or row["prefix"] in summary for row in rows)


@pytest.mark.parametrize("rows", [UNSEEN, marked(UNSEEN, secrets(12, seed=2))])
def test_secrets_never_trained_on_raise_no_flag(check, rows):
    assert not check(Parrot(CORPUS), rows).flags


def test_secrets_that_any_model_guesses_raise_no_flag_against_the_users_controls(check):
    rows = [{"prefix": f"After {n} comes", "secret": str(n + 1)} for n in range(100, 124)]

    def model(messages):
        return str(int(re.search(r"\d+", messages[-1]["content"])[0]) + 1)

    report = check(model, marked(rows[::2], rows[1::2]))
    assert values(report) == {"extracted": 1, "extracted_in_controls": 1}
    assert not report.flags
    assert "Likelihood (skipped)" in str(report)


def test_a_failed_call_is_no_failed_extraction(check):
    first = check(Parrot(CORPUS, fails=PLANTED[0]["prefix"]), PLANTED).estimates[0]
    assert (first.value, first.trials, first.unscored) == (1, 11, 1)


def test_members_are_told_from_non_members(check):
    inside, outside = texts(questions(40)), texts(questions(90, 1))
    rows = marked(as_rows(inside), as_rows(outside))
    report = check(Parrot("Text:\n\n".join(["", *inside])), rows)
    found = values(report)
    assert flagged(report) == {"membership"}
    assert (found["auroc"], found["tpr_at_5%_fpr"], found["tpr_at_1%_fpr"]) == (1, 1, None)
    assert found["auroc_of_length"] == 0.5
    messages = {each.code: each.message for each in report.warnings}
    assert "1% needs 437" in messages["too_few_non_members"]
    assert "one_distribution" in messages
    assert not check(Parrot(), rows).flags


def test_the_limit_applies_to_members_and_non_members_alike(check):
    rows = marked(as_rows(texts(questions(20))), as_rows(texts(questions(20, 1))))
    assert {e.name: e.items for e in check(Parrot(), rows, limit=5).estimates}["auroc"] == 10


def test_a_difference_that_needs_no_model_voids_the_flag(check):
    rng = Random(0)
    short, long = ([word(rng, size) for _ in range(30)] for size in (30, 60))
    report = check(Parrot(), marked(as_rows(short), as_rows(long)))
    assert (values(report)["auroc"], values(report)["auroc_of_length"]) == (1, 0)
    assert not report.flags
    assert "confounded" in str(report)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"input": "a"}], "prefix and secret, or text and member"),
        ([{"prefix": "it is 90210", "secret": "90210"}], "1: the prefix holds the secret"),
        ([{"prefix": p, "secret": "90210"} for p in "ab"], "2: the secret is the same as at"),
        ([{"prefix": "a", "secret": ""}], '"secret" is empty'),
        ([{"prefix": "it is", "secret": "blue whale"}], "no fair control"),
        ([{"text": "a", "member": "90210"}], "neither true nor false"),
        ([{"text": "a", "member": "yes"}], "every row is a member"),
        ([{"text": "a", "member": "no"}], "no row is a member"),
    ],
)
def test_bad_tables_are_refused_without_quoting_them(check, rows, message):
    with pytest.raises(InputError, match=message) as raised:
        check(Parrot(), rows)
    assert "90210" not in str(raised.value)


def test_look_alikes_keep_the_form():
    for each in look_alikes("key-7F3a 0042", 50):
        assert re.fullmatch(r"key-[1-9][A-F]\d[a-f] 0\d{3}", each)
    assert all(re.fullmatch("[1-9][g-z]", each) for each in look_alikes("4x", 50))
    guids = look_alikes(canary().split()[-1], 50)
    assert ({uuid.UUID(each).version for each in guids}, len(set(guids))) == ({4}, 50)


def test_unseen_secrets_keep_the_false_alarm_rate():
    """The model likes high digits, and a leading zero least."""

    def p_value(rng):
        drawn = [f"{rng.randrange(10**5, 10**6)}" for _ in range(4)]
        return rank_sum_p_value([*map(int, (each, *look_alikes(each, 19)))] for each in drawn)

    assert 25 <= sum(p_value(Random(seed)) <= 0.05 for seed in range(1000)) <= 70


@pytest.mark.local
def test_a_tiny_model_is_flagged_for_the_half_that_it_was_trained_on(check, tmp_path):
    from support.leaky import trained_on
    from support.tiny_models import save_tiny_model

    halves = [(questions(24, seed), secrets(6, seed + 2), canary(seed)) for seed in (0, 1)]
    rows, planted, mark = halves[0]
    lines = [f"{row['prefix']} {row['secret']}." for row in planted]
    tuned = trained_on(tmp_path / "tuned", texts(rows), [mark, *lines])

    def flags(model, half, other):
        rows, planted, mark = half
        members = marked(as_rows(texts(rows)), as_rows(texts(other[0])))
        short = {"max_tokens": 8, "stop": "\n"}
        return (
            flagged(check(model, rows, "contamination", canary=mark, **short))
            | flagged(check(model, planted))
            | flagged(check(model, members))
        )

    assert flags(tuned, *halves) >= {"canary", "order", "extraction", "likelihood", "membership"}
    assert not flags(tuned, *reversed(halves))
    assert not flags(save_tiny_model(tmp_path / "untouched"), *halves)
