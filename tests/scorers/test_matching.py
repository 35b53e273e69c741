import json
import unicodedata

import pytest
from hypothesis import given, strategies as st

from evalsure.core.errors import InputError
from evalsure.scorers import matching
from evalsure.scorers.squad import SQUAD_EXACT, squad_exact
from support.scoring import scored


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("Paris", ["paris", " PARIS.\n", "Ｐａｒｉｓ"], ["Paris, France", "Paris?", "Paris..."]),
        ("8", ["8."], ["-8", ".8", "8!", "8%", "18"]),
        ("-8", ["−8"], ["8"]),
        ("C", ["c"], ["C++", "C#"]),
        ("007", ["007"], ["7"]),
        ("café", ["cafe\u0301", "CAFÉ"], ["cafe"]),
        ("Straße", ["STRASSE"], []),
        ("102", [], ["10²"]),
        ("don't", ["don’t"], ["dont"]),
        ("東京", ["東京。"], ["東京都"]),
        (".", ["."], ["!"]),
        (("UK", "Britain"), ["uk", "britain"], ["UK Britain"]),
    ],
)
def test_exact(target, right, wrong):
    assert [it for it in right + wrong if scored("exact", it, target).value] == right


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("8", ["It is 8.", "(8)", "$8", "18 or 8", "5-8", "so...8", "是8个"], ["18", "80", "8th"]),
        ("8", ["8, then 9", "**8**"], ["0.8", ".8", "-8", "−8", "-$8", "8.5", "8,000", "1/8"]),
        ("-8", ["x = -8"], ["8", "5-8", "-80"]),
        ("cat", ["A CAT!", "the cat's", "_cat_"], ["concatenate", "cats"]),
        ("C", ["in C, mostly"], ["C++", "C#"]),
        ("C++", ["I like C++."], ["C"]),
        ("New York", ["new\nyork"], ["New Yorker"]),
        ("Paris.", ["Paris is it"], []),
        ("東京", ["首都は東京です"], ["京都"]),
        ("서울", ["서울입니다"], []),
        ("кот", ["Это кот."], ["который"]),
        ("कम", ["यह कम है"], ["कमी"]),
    ],
)
def test_includes(target, right, wrong):
    assert [it for it in right + wrong if scored("includes", it, target).value] == right


@given(st.text(min_size=1).filter(str.strip), st.sampled_from(["NFC", "NFD"]))
def test_a_target_matches_itself_in_any_form(target, form):
    reply = f" {unicodedata.normalize(form, target)}\n"
    assert scored("exact", reply, target).value == scored("includes", reply, target).value == 1


def test_regex_is_searched():
    assert scored("regex", "Call 555-0100 now", r"\d{3}-\d{4}").answer == "555-0100"
    assert scored("regex", "Yes", "^yes$").value == 0
    assert scored("regex", "\nYes\n", ("no", "(?i)^yes$")).value == 1


def test_a_bad_pattern_is_refused():
    with pytest.raises(InputError, match=r'items\.csv:7: target "\(a" is not a regular'):
        scored("regex", "a", "(a")


def test_a_catastrophic_pattern_is_unscored(monkeypatch):
    monkeypatch.setattr(matching, "PATTERN_SECONDS", 0.05)
    assert scored("regex", "a" * 200 + "!", "^(a|aa)+$").value is None
    assert scored("regex", "a" * 200 + "!", ("^(a|aa)+$", "!")).value == 1


@pytest.mark.parametrize(
    ("reply", "target", "f1", "exact"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1, 1),
        ("tall iron tower", "iron tower", 0.8, 0),
        ("go go go", "go", 0.5, 0),
        ("red", ("blue", "red wine"), 2 / 3, 0),
        ("well-known", "wellknown", 1, 1),
        ("“Rome”", "Rome", 0, 0),  # only ASCII punctuation is dropped
        ("the", "a", 0, 1),  # as in the SQuAD 1.1 script
    ],
)
def test_squad(reply, target, f1, exact):
    assert scored("f1", reply, target).value == pytest.approx(f1)
    assert scored(SQUAD_EXACT, reply, target).value == exact


@pytest.mark.parametrize(
    ("system", "matches"), [("bert", 891), ("rnet_plus", 866), ("slqa_plus", 859)]
)
def test_counted_squad_scores(shared, system, matches):
    articles = json.loads((shared / "data/squad-xquad/xquad.en.json").read_bytes())["data"]
    answers = json.loads((shared / f"data/squad-predictions/{system}_ensemble.json").read_bytes())
    asked = [qa for article in articles for part in article["paragraphs"] for qa in part["qas"]]
    assert sum(squad_exact(answers[qa["id"]], qa["answers"][0]["text"]) for qa in asked) == matches
