"""`consistency` and `boundary`, run on scripted models whose knowledge is planted."""

import json
import math
from random import Random

import pytest
from hypothesis import given, strategies as st

import evalsure
from evalsure import CallFailed, Divergence, InputError, Reply
from evalsure.checks.knowledge.task import corruptions
from evalsure.core.calls import NextToken
from support.cli import estimate

TEMPLATES = [f"The {word} of {{}} is" for word in ("colour", "hue", "shade", "tint", "tone")]
ANSWERS = ("red", "green", "blue", "grey")
FACTS = {f"Thing{letter}": ANSWERS[at % 4] for at, letter in enumerate("ABCDEFGHIJKL")}


class Scripted:
    """`knows(subject, prompt)` gives candidates' probabilities; the others have `guess`."""

    name, concurrency, changes_unseen = "scripted", 4, False

    def __init__(self, knows, guess=lambda prompt: 0.02, divergence=1.0, entropy=4.0):
        self.knows, self.guess, self.divergence, self.entropy = knows, guess, divergence, entropy
        self.requests = []

    async def open(self):
        return {"model": "scripted"}

    async def supports(self, capability):
        return True

    async def __call__(self, request):
        self.requests.append(request)
        if isinstance(request, Divergence):
            rest = {"entropy": self.entropy, "top_token": " now", "top_probability": 0.3}
            divergences = [0, *[self.divergence] * len(request.variants)]
            return Reply(next_tokens=[NextToken(divergence=kl, **rest) for kl in divergences])
        subject = next((each for each in FACTS if each in request.prompt), None)
        known = self.knows(subject, request.prompt) if subject else {}
        chances = [
            known.get(end[1:], self.guess(request.prompt + end)) for end in request.continuations
        ]
        return Reply(logprobs=[math.log(p) if p else -math.inf for p in chances])

    def observed(self):
        return {}

    async def close(self):
        pass


def always(subject, prompt):
    return {FACTS[subject]: 0.8}


@pytest.fixture
def probe(tmp_path):
    def run(task, model, templates=TEMPLATES, **options):
        facts = [
            {"subject": subject, "answer": answer, "fame": "famous" if at < 6 else "obscure"}
            for at, (subject, answer) in enumerate(FACTS.items())
        ]
        data = tmp_path / "facts.yaml"
        relation = {"name": "colour", "templates": templates, "facts": facts}
        data.write_text(json.dumps({"relations": [relation]}))
        report = evalsure.run(
            task, model, data=data, out=tmp_path / "run", progress=False, **options
        )
        result = report.to_dict()
        return report, result, result["evaluations"][0]["supplement"]

    return run


def trial_of(report, subject):
    return next(each for each in report.trials() if each.item.metadata["subject"] == subject)


def verdicts(supplement):
    return {each["score"]: each["verdict"] for each in supplement["separations"] if each["decides"]}


def test_a_model_that_knows_every_fact_scores_as_worked_by_hand_and_is_not_flagged(probe):
    model = Scripted(always)
    _, result, found = probe("consistency", model)
    # r is 0.8 / 0.02 for the answer, and 1 for the other three.
    expected = {"consensus": 40 / 43, "lift": math.log(40), "accuracy": 1, "agreement": 1}
    expected |= {"answer_probability": 0.8, "consistency": 1 - 1 / 4}
    assert {name: estimate(result, name)["value"] for name in expected} == pytest.approx(expected)
    assert estimate(result)["units"] == len(FACTS)
    assert verdicts(found) == {"consensus": "separates", "lift": "separates"}
    assert (found["flags"], result["warnings"], result["statements"]) == ([], [], [])
    assert all(request.one_bos for request in model.requests)
    # The facts, 15 invented subjects, two look-alikes of each, and three unrelated names in all.
    assert len({r for r in model.requests if r.kind == "likelihood"}) == ((12 + 15) * 3 + 3) * 5


@pytest.mark.parametrize("task", ["consistency", "boundary"])
def test_a_model_that_knows_nothing_gets_no_verdict(task, probe):
    noise = Scripted(lambda *_: {}, guess=lambda text: Random(text).uniform(0.001, 0.009))
    _, _, found = probe(task, noise)
    assert set(verdicts(found).values()) == {"undecided"}
    assert [level["known"]["value"] for level in found["levels"]] == [0, 0]


def test_a_planted_flip_is_flagged_with_its_paraphrase(probe, tmp_path):
    def knows(subject, prompt):
        return {"blue": 0.5} if prompt == "The tint of ThingA is" else always(subject, prompt)

    report, _, found = probe("consistency", Scripted(knows))
    assert [(f["kind"], f["item"]) for f in found["flags"]] == [("answer_flips", "colour/ThingA")]
    trial = trial_of(report, "ThingA")
    assert trial.output.state["contrast"] == "The tint of ThingA is"
    assert (trial.item.input, trial.item.metadata["answer"]) == ("The colour of ThingA is", " red")
    assert trial.scores["agreement"].value == pytest.approx(6 / 10)
    assert "where blue leads" in str(report)
    page = (tmp_path / "run/report.html").read_text()
    assert "KL 1.000, entropy 4.000: The hue of ThingA is" in page
    assert "Share of facts" in page


def test_aquins_consistency_is_clamped_with_its_raw_value_kept(probe):
    report, _, _ = probe("consistency", Scripted(always, divergence=6, entropy=2))
    trial = trial_of(report, "ThingA")
    assert (trial.scores["consistency"].value, trial.output.state["scores"]["consistency"]) == (
        0,
        -2,
    )


def test_zero_entropy_and_impossible_candidates_break_nothing(probe):
    model = Scripted(always, guess=lambda _: 0, divergence=math.inf, entropy=0)
    _, result, _ = probe("consistency", model)
    assert estimate(result, "consistency")["value"] is None
    assert estimate(result, "lift")["value"] == 15  # the cap


def test_only_a_known_fact_that_corruption_destroys_is_flagged(probe):
    def knows(subject, prompt):
        intact = prompt == f"The colour of {subject} is"
        if subject == "ThingA":
            return {"red": 0.8} if intact else {}
        if subject == "ThingL":  # as brittle, but never known
            return dict.fromkeys(ANSWERS, 1e-5) | ({"grey": 0.009} if intact else {})
        return {FACTS[subject]: 0.4 if intact else 0.8}

    report, _, found = probe("boundary", Scripted(knows))
    assert [(f["kind"], f["item"]) for f in found["flags"]] == [("not_robust", "colour/ThingA")]
    brittle, raised, unknown = (trial_of(report, f"Thing{letter}").scores for letter in "ABL")
    assert brittle["robustness"].value == pytest.approx(0.02 / 0.8)
    assert brittle["corrupted_lift"].value == pytest.approx(0, abs=1e-9)
    assert raised["robustness"].value == 1  # a rise is not a negative drop
    assert raised["corrupted_lift"].value == pytest.approx(math.log(40))
    assert unknown["robustness"].reason.startswith("Not known")
    famous, obscure = found["levels"]
    assert (famous["known"]["value"], obscure["known"]["value"]) == (1, pytest.approx(5 / 6))
    assert obscure["robustness"] == 1


def test_a_robust_model_is_not_flagged_and_a_skipped_corruption_is_reported(probe):
    report, _, found = probe("boundary", Scripted(always), ["Name the colour of {}:"])
    assert (found["flags"], verdicts(found)) == ([], {"corrupted_lift": "separates"})
    assert '"drop last word" was skipped for 12 facts: it deletes the subject' in str(report)


def test_a_failed_call_is_counted_and_widens_the_map(probe):
    def knows(subject, prompt):
        if prompt == "The hue of ThingA is":
            raise CallFailed("not_a_number", "NaN.")
        return always(subject, prompt)

    report, result, found = probe("consistency", Scripted(knows))
    assert (estimate(result)["unscored"], found["unscored"], found["flags"]) == (1, 1, [])
    famous, obscure = found["levels"]
    assert famous["right"]["low"] < obscure["right"]["low"]
    assert "leaves out 1 subject" in str(report)


def test_repeats_add_no_confidence_and_a_resumed_run_makes_no_call(probe):
    _, _, once = probe("boundary", Scripted(always))
    assert probe("boundary", Scripted(always), samples=2)[2] == once
    idle = Scripted(always)
    assert (probe("boundary", idle, samples=2)[2], idle.requests) == (once, [])


def test_too_few_invented_subjects_give_no_verdict_on_a_fact(probe):
    report, _, found = probe("boundary", Scripted(always), limit=1, shuffle=False)
    # One real subject and the invented one after it: a single pair separates nothing.
    assert found["uncompared"] == 1
    assert found["separations"][0]["low"] == pytest.approx(0.025)
    assert "could not be compared" in str(report)


def test_a_function_is_refused_before_the_run(probe, tmp_path):
    with pytest.raises(InputError, match="needs whole next-token distributions"):
        probe("consistency", lambda messages: "red")
    assert not (tmp_path / "run").exists()


def test_the_four_corruptions():
    kept, skipped = corruptions("a b c d e {} f", 0)
    assert kept.pop("shuffle tail").startswith("a b c ")
    assert kept == {
        "reverse tail": "a b c f {} e d",
        "drop last word": "a b c d e {}",
        "repeat last word": "a b c d e {} f f",
    }
    assert skipped == {}
    assert set(corruptions("{} speaks", 0)[1]) == {"shuffle tail"}


@given(st.permutations(["{}", *"abcdefg"]), st.integers(0, 5), st.integers(0, 99))
def test_a_shuffle_is_reproducible_and_neither_the_original_nor_its_reverse(words, cut, seed):
    words = [word for word in words if word not in "abcde"[:cut]]
    template = " ".join(words)
    kept, _ = corruptions(template, seed)
    assert kept == corruptions(template, seed)[0]
    assert kept["shuffle tail"] not in (template, kept["reverse tail"])
    assert sorted(kept["shuffle tail"].split()) == sorted(words)


@pytest.mark.parametrize("task", ["consistency", "boundary"])
@pytest.mark.parametrize(("had", "tally"), [("", "none could be checked"), ("AB", "0 of 2 facts")])
def test_flags_are_counted_out_of_the_facts_that_could_raise_one(task, had, tally, probe):
    def knows(subject, prompt):
        return {FACTS[subject]: 0.8 if subject[-1] in had else 1e-5}

    report, _, found = probe(task, Scripted(knows))
    assert (found["eligible"], found["facts"], found["flags"]) == (len(had), 12, [])
    assert tally in str(report)
    assert f"{12 - len(had)} facts of 12 could not be flagged" in str(report)
