import asyncio
from functools import partial

import numpy as np
import pytest

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.trial import Output, Score
from evalsure.scorers.resolve import resolve_scorers, scorer
from support.scoring import scored


def measures(*scorers):
    return [found.measure.name for found in resolve_scorers(scorers)]


def test_measures():
    assert measures("choice", "choice_norm", "f1") == ["accuracy", "accuracy_norm", "f1"]
    assert measures("number", "exact", "regex", "exact") == ["accuracy", "exact", "regex"]
    assert not resolve_scorers(["refusal"])[0].measure.higher_is_better


def test_two_functions_cannot_share_a_name():
    with pytest.raises(InputError, match='both named "score"'):
        measures(lambda item, output: 1, lambda item, output: 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("exakt", 'Did you mean "exact"'),
        ("bleu", "Choose from: answer, exact"),
        ("py:mine.py", "py:FILE:FUNCTION"),
        ("py:absent.py:f", "no such file"),
        (7, "not a scorer"),
        (lambda text: 1, r"Make it take \(item, output\)"),
    ],
)
def test_bad_scorers(given, message):
    with pytest.raises(InputError, match=message):
        measures(given)


@pytest.mark.parametrize(
    ("result", "value"),
    [(True, 1), (np.False_, 0), (np.float32(0.5), 0.5), (None, None), (Score(value=0.25), 0.25)],
)
def test_what_a_function_may_return(result, value):
    assert scored(lambda item, output: result, "x").value == value


@pytest.mark.parametrize("result", ["1", np.str_("1"), [1], {"score": 1}])
def test_anything_else_is_an_error(result):
    with pytest.raises(TypeError, match="Return a bool"):
        scored(lambda item, output: result, "x")


def test_an_async_function_gets_the_models():
    @scorer(name="length", higher_is_better=False, range=(0, 10))
    async def count(item, output, models):
        return len(output.text) + len(models)

    assert (count.measure.name, count.measure.high) == ("length", 10)
    assert not count.measure.higher_is_better
    score = asyncio.run(count.score(Item(input="?"), Output(text="abc"), {"judge": None}))
    assert (score.value, score.reason) == (4, "length returned 4.")


def test_an_option_is_not_mistaken_for_the_models():
    def short(item, output, most=3):
        return len(output.text) <= most

    assert scored(short, "abc").value == 1
    assert scored(partial(short, most=2), "abc").value == 0
    assert measures(partial(short, most=2)) == ["short"]


def test_a_bad_range_is_refused():
    with pytest.raises(InputError, match="low must be below high"):
        scorer(lambda item, output: 1, range=(1, 1))


def test_functions_from_a_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from evalsure import scorer\n"
        "def loud(item, output): return output.text.isupper()\n"
        "@scorer(range=(0, 5))\n"
        "def stars(item, output): return 4\n"
    )
    assert scored(f"py:{path}:loud", "HI").value == 1
    assert measures(f"py:{path}:loud", f"py:{path}:stars") == ["loud", "stars"]
    assert resolve_scorers([f"py:{path}:stars"])[0].measure.high == 5
    with pytest.raises(InputError, match='Did you mean "loud"'):
        measures(f"py:{path}:lood")
