"""The slips of a first sign-off, and what its page must say for the decision to be defended."""

from pathlib import Path

import pytest

import evalsure
from evalsure.core.trial import Output
from support.trials import findings_of, trials_of

MARGIN = {"source": "new", "task": "t", "score": "accuracy", "baseline": "old", "margin": "5%"}


def yes(messages):
    return "yes"


def no(messages):
    return "no"


def flat(result):
    return " ".join(str(result).split())


def test_a_margin_gives_both_figures_and_the_baselines_source(table, check):
    table("old", 41, 60)
    result = check(**table("new", 52, 60), score="correct", baseline="old.csv", margin="5%")
    assert "Baseline old, in old.csv." in flat(result)
    seen = "86.7% against the baseline's 68.3%, on 60 paired items in 60 units: 11 improved, 0 reg"
    assert seen in flat(result)


@pytest.mark.parametrize("old", [yes, no])
def test_one_model_run_into_both_folders_is_pointed_out(check, old):
    Path("t.csv").write_text("question,answer\n" + "".join(f"q{n},yes\n" for n in range(5)))
    evalsure.run("t.csv", model=old, out="old", progress=False)
    system = evalsure.run("t.csv", model=yes, out="new", progress=False).estimates[0].system
    codes = {each.code for each in check(**MARGIN, system=system).warnings}
    assert ("same_as_baseline" in codes) == (old is yes)


def test_an_answer_column_of_another_name_is_told_its_header():
    Path("t.csv").write_text("Question,Correct Reply\nq,yes\n")
    with pytest.raises(evalsure.InputError, match='under the header "answer"'):
        evalsure.run("t.csv", model=yes, scorer="includes", progress=False)


@pytest.mark.parametrize(("score", "said"), [(0, "; 3 trials scored 0 on an"), (1, ". Each is")])
def test_zeros_that_the_token_limit_may_have_caused_are_counted(score, said):
    cut = {"output": Output(text="It is", stop_reason="length")}
    items = [[trials_of(n, [score])[0].model_copy(update=cut)] for n in range(3)]
    items += [trials_of("whole", [0])]
    (message,) = (each.message for each in findings_of(items).warnings if each.code == "truncated")
    assert f"cut off 3 replies{said}" in message
