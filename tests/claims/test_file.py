import pytest

import evalsure
from evalsure.claims.file import read_claims

TOP = "source: new.csv\nsystem: new\ntask: t\n"
ONE = f"{TOP}claims:\n  - name: a\n    score: correct\n"  # six lines
GOOD = f"{ONE}    at_least: 50%\n"
AGAIN = "    score: correct\n    at_least: 50%\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a claims file"),
        (f"{TOP}claims: []", ':4: "claims" must list'),
        (f"{TOP}claims:\n  - a", ":5: this is not a claim"),
        (f"confidnce: 90%\n{GOOD}", ':1: unknown key "confidnce". Did you mean "confidence"'),
        (f"confidence: 95\n{GOOD}", ":1: .*write 95%"),
        (f"primary: true\n{GOOD}", ":1: .*Move it into a claim"),
        (f"items: many\n{GOOD}", ':1: "items" is'),
        (f"baseline: old.csv\n{GOOD}", ':1: "baseline" applies to none'),
        (ONE, ":5: give exactly one threshold"),
        (f"{ONE}    at_lest: 50%", ':7: unknown key "at_lest". Did you mean "at_least"'),
        (f"{ONE}    at_most: 50%", ':5: "at_most" on a score'),
        (GOOD.replace("score", "failure"), ':5: "at_least" on a failure'),
        (f"{ONE}    at_least: 90", ":7: .*write 90%"),
        (f"{ONE}    at_least: 100%", ":7: .*perfection"),
        (f"{ONE}    acceptable: 0", ':7: "acceptable" is 0'),
        (f"{ONE}    margin: 1%", 'needs a "baseline"'),
        (f"{ONE}    margin: 1%\n    baseline: gone.csv", ":8: .*no such file"),
        (f"{ONE}    margin: 3\n    baseline: old.csv", ":7: .*write 3%"),
        (f"{ONE}    margin: 1%\n    baseline: old.csv\n    control: x", "does not apply"),
        (f"{GOOD}    acceptable: 1%", "exactly one threshold"),
        (f"{GOOD}    failure: x", "name one measure"),
        (f"{GOOD}    baseline: old.csv", 'needs a "margin"'),
        (f"{GOOD}    confidence: 80%", ":8: .*Move it to the top"),
        (f"{GOOD}    fingerprint: abc", ":8: .*12 characters"),
        (f"{GOOD}    fingerprint:", ':8: "fingerprint" has no value'),
        (f"{GOOD}  - name: a\n{AGAIN}", ":8: two claims are named"),
        (f"{GOOD}    primary: true\n  - name: b\n    primary: yes\n{AGAIN}", ":10: only one"),
        (GOOD.replace("system: new\n", ""), ':4: "system" is missing'),
        (GOOD.replace("new.csv", "gone"), ':1: claim "a": .*no such file'),
    ],
)
def test_a_bad_file_is_refused_at_its_line(tmp_path, table, text, message):
    table("new", 9, 10), table("old", 9, 10)
    (tmp_path / "claims.yaml").write_text(text)
    with pytest.raises(evalsure.InputError, match=message):
        evalsure.check("claims.yaml")


def test_shared_keys_give_way_to_a_claims_own(claims):
    shared = {"source": "s", "system": "m", "task": "t", "score": "x", "settings": {"seed": 1}}
    own = {
        "failure": "y",
        "at_most": 0.1,
        "settings": {"samples": 2},
        "fingerprint": {"dtype": "d"},
    }
    path = claims({}, own, **shared, baseline="b", margin="2%", control="c", fingerprint="A" * 12)
    first, second = read_claims(path).claims
    assert (first.score, first.margin, first.baseline, first.control) == ("x", 0.02, "b", None)
    assert (second.score, second.margin, second.baseline, second.control) == (None, None, None, "c")
    assert second.settings == {"seed": 1, "samples": 2}
    assert second.fingerprint == {"hash": "a" * 12, "dtype": "d"}
