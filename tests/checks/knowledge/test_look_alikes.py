"""A guess from a name's style is not called knowledge."""

import json
import math
import unicodedata
from dataclasses import replace
from itertools import islice

import pytest
from hypothesis import given, settings, strategies as st

import evalsure
from evalsure import CallFailed, Divergence, Reply
from evalsure.checks.knowledge.names import Inventor
from evalsure.core.calls import NextToken
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import TaskOptions

ENDINGS = {"eau": "French", "ski": "Polish", "ini": "Italian", "son": "English"}
STEMS = ("Bardol", "Kelmar", "Tovrin", "Pasquel", "Dremont", "Halvic")
FACTS = {f"Ana {stem}{end}": answer for stem in STEMS for end, answer in ENDINGS.items()}
ODD = "aBßİǅ0² ,(+\u0301ーヶ東서ש٣ुЖς🙂"
TEMPLATES = [f"In {place} : {{}} : speaks" for place in ("town", "bed", "court", "jest", "song")]


class Speaker:
    """`odds(name)` gives the candidates that it prefers."""

    name, concurrency, changes_unseen = "speaker", 8, False

    def __init__(self, odds):
        self.odds = odds

    async def open(self):
        return {"model": "speaker"}

    async def supports(self, capability):
        return True

    async def __call__(self, request):
        if isinstance(request, Divergence):
            token = NextToken(divergence=0, entropy=1, top_token=" a", top_probability=0.3)
            return Reply(next_tokens=[token] * (1 + len(request.variants)))
        fixed = {word for template in TEMPLATES for word in template.split()}
        odds = self.odds(" ".join(word for word in request.prompt.split() if word not in fixed))
        weights = [odds.get(end[1:], 1) for end in request.continuations]
        return Reply(logprobs=[math.log(weight / sum(weights)) for weight in weights])

    def observed(self):
        return {}

    async def close(self):
        pass


def by_ending(name):
    return {ENDINGS.get(name[-3:]): 30}


def by_memory(name):
    return {FACTS.get(name): 30}


@pytest.fixture
def data(tmp_path):
    facts = [{"subject": subject, "answer": answer} for subject, answer in FACTS.items()]
    relation = {"name": "speech", "templates": TEMPLATES[:2], "facts": facts}
    (tmp_path / "facts.yaml").write_text(json.dumps({"relations": [relation]}))
    return tmp_path / "facts.yaml"


def probe(task, odds, data):
    if isinstance(task, str):
        task = find_task(task, TaskOptions(data=data))
    report = evalsure.run(task, Speaker(odds), out=data.parent / "run", progress=False)
    result = report.to_dict()
    found = result["evaluations"][0]["supplement"]
    counts = {each["finding"]: each["facts"] for each in found["findings"] if each["facts"]}
    return report, found, counts, {each["code"] for each in result["warnings"]}


def verdicts(found):
    return {each["verdict"] for each in found["separations"] if each["decides"]}


@pytest.mark.parametrize("task", ["consistency", "boundary"])
def test_a_model_that_reads_only_endings_is_found_to_guess(task, data):
    report, found, counts, codes = probe(task, by_ending, data)
    assert verdicts(found) == {"undecided"}
    assert counts == {"guesses_from_name": len(FACTS)}
    share = found["findings"][1]["share"]
    assert (share["low"], share["high"]) == (pytest.approx(0.025 ** (1 / len(FACTS))), 1)
    assert "guessed_from_names" in codes
    assert "the name gives the answer away" in str(report)
    if task == "boundary":  # a guess is not a known fact that could be lost
        assert found["eligible"] == 0
    style = found["by_fact"][0]["style"]
    assert style["look_alikes"]["share"] == pytest.approx(30 / 33)
    assert style["unrelated"]["share"] == pytest.approx(1 / 4)


def test_knowledge_is_found_on_top_of_style(data):
    def both(name):
        return dict.fromkeys(by_ending(name), 30 * (name in FACTS) + 5)

    _, found, counts, codes = probe("consistency", both, data)
    assert (verdicts(found), counts) == ({"separates"}, {"knows": len(FACTS)})
    assert "guessed_from_names" not in codes


def test_an_answer_given_for_any_name_is_no_guess_from_this_one(data):
    _, _, counts, codes = probe("consistency", lambda name: {"French": 30}, data)
    assert counts == {"unclear": 6, "does_not_know": 18}
    assert "guessed_from_names" not in codes


def test_a_faint_hint_in_the_name_does_not_explain_a_firm_answer(data):
    task = find_task("consistency", TaskOptions(data=data))
    subjects = {item.metadata["subject"] for item in task.iter_items()}

    def firm(name):  # as sure of invented subjects, so that no fact stands out
        return dict.fromkeys(by_ending(name), 30 if name in subjects else 3)

    # The answer has 25% for unrelated names, 50% for look-alikes and 91% for the subject.
    assert probe(task, firm, data)[2] == {"unclear": len(FACTS)}


def test_a_failed_call_on_a_look_alike_gives_no_finding(data):
    task = find_task("consistency", TaskOptions(data=data))
    first = next(task.iter_items())

    def fails(name):
        if name == first.metadata["look_alikes"][0]:
            raise CallFailed("not_a_number", "NaN.")
        return by_memory(name)

    _, found, counts, _ = probe(task, fails, data)
    assert counts == {"knows": len(FACTS) - 1}
    assert first.id not in {each["item"] for each in found["by_fact"]}


def test_unrelated_names_as_controls_are_fooled_and_such_a_run_says_so(data):
    task = find_task("consistency", TaskOptions(data=data))
    items = []
    for at, item in enumerate(task.iter_items()):
        subject = item.metadata["subject"] if item.targets else f"Vex{at}"
        unrelated = {"subject": subject, "look_alikes": ["Zog", "Mip"], "controls": []}
        items.append(item.model_copy(update={"metadata": item.metadata | unrelated}))
    _, found, counts, codes = probe(replace(task, items=items), by_ending, data)
    assert (verdicts(found), counts) == ({"separates"}, {})
    assert "no_look_alikes" in codes


def look_alikes(subject, answer="x", others=(), seed=0):
    real = frozenset(each.casefold() for each in (subject, *others))
    return [*islice(Inventor([subject, *others], real, seed).look_alikes(subject, [answer]), 4)]


@pytest.mark.parametrize(
    ("subject", "answer", "start", "end"),
    [
        ("Marcel Duvrenay", "French", "Marcel Duv", "ay"),
        ("Munich", "Germany", "Mu", "ch"),
        ("Toyota Corolla GT", "Toyota", "Toyota Co", "lla GT"),
        ("Corolla by Toyota", "Toyota Motor", "Co", "lla by Toyota"),
        ("Boeing 747", "Boeing", "Boeing 7", ""),
        ("Heathrow Airport", "London", "Hea", "ow Airport"),
        ("Paris, Texas", "America", "P", "is, Texas"),
        ("Лев Толстой", "русский", "Лев То", "той"),
        ("トヨタカローラ", "トヨタ", "トヨタカ", "ーラ"),
        ("村上春樹", "日本", "村上", "樹"),
        ("मुंबई", "भारत", "मुं", ""),
        ("ירושלים", "ישראל", "יר", "לים"),
    ],
)
def test_a_look_alike_keeps_all_but_the_middle_of_the_word_that_names(subject, answer, start, end):
    def scripts(text):
        return [unicodedata.name(letter).split()[0] for letter in text]

    for name in look_alikes(subject, answer):
        assert (name.startswith(start), name.endswith(end), name != subject) == (True,) * 3
        assert scripts(name) == scripts(subject)


def test_a_word_that_subjects_share_is_kept_and_a_name_that_is_its_answer_still_holds_it():
    lakes = look_alikes("Inari Jarvi", others=["Saimaa Jarvi", "Oulu Jarvi"])
    assert all(name.endswith(" Jarvi") for name in lakes)
    assert all(name.startswith("Singapore ") for name in look_alikes("Singapore", "Singapore"))


def test_a_look_alike_is_never_a_subject_of_another_relation(tmp_path):
    rows = [f"r,{letter},{at % 2},{{}} is" for at, letter in enumerate("BD")]
    rows += [f"other,{letter},{at % 2},{{}} was" for at, letter in enumerate("gv")]
    (tmp_path / "f.csv").write_text("\n".join(["relation,subject,answer,template", *rows]))
    task = find_task("boundary", TaskOptions(data=tmp_path / "f.csv", subset=("r",)))
    items = [*task.iter_items()]
    made = {name for item in items for name in item.metadata["look_alikes"]}
    made |= {item.metadata["subject"] for item in items if not item.targets}
    assert len(items) == 2 + 15
    assert made.isdisjoint("BDGV")


@settings(max_examples=40, derandomize=True)
@given(st.text(ODD, min_size=1, max_size=9), st.text(ODD, max_size=3), st.integers(0, 9))
def test_any_subject_gets_new_names_that_follow_from_the_seed(subject, answer, seed):
    first = look_alikes(subject, answer, seed=seed)
    assert first == look_alikes(subject, answer, seed=seed)
    assert len({name.casefold() for name in (subject, *first)}) == 5
    assert {*look_alikes(subject, answer, first[:1], seed)}.isdisjoint(first[:1])
