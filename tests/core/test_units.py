"""What counts as one independent unit, and as one group, through the command line."""

import json

import pytest
import yaml
from scipy.stats import beta

from support.cli import estimate, evalsure, evalsure_json, warning_codes
from support.items import write_adder, write_csv

PAIRS = """
France:Paris Spain:Madrid Italy:Rome Germany:Berlin Portugal:Lisbon Greece:Athens Austria:Vienna
Poland:Warsaw Norway:Oslo Sweden:Stockholm Finland:Helsinki Denmark:Copenhagen Ireland:Dublin
Iceland:Reykjavik Hungary:Budapest Romania:Bucharest Bulgaria:Sofia Egypt:Cairo Kenya:Nairobi
Ghana:Accra Morocco:Rabat Senegal:Dakar Japan:Tokyo China:Beijing Nepal:Kathmandu Thailand:Bangkok
Vietnam:Hanoi Canada:Ottawa Cuba:Havana Peru:Lima Chile:Santiago Ecuador:Quito Colombia:Bogota
Australia:Canberra Zambia:Lusaka
"""
CAPITALS = dict(pair.split(":") for pair in PAIRS.split())
RETYPED = ["{}?", "{}", "{} ?", "{}??", "  {}.", "{}!", '"{}?"', "{} ...", "{}?!", "{},"]
REWORDED = [
    "What is the capital of {}?",
    "What's the capital of {}?",
    "What is the captial of {}?",
    "Please tell me the capital of {}.",
    "Quick question: what is the capital of {}?",
    "For my homework, what is the capital of {}?",
    "What is the capital city of {}?",
    "Name the capital of {}.",
    "Which city is {}'s capital?",
    "What is the capital of {}? Keep it short.",
]
KNOWS = f"""
CAPITALS = {CAPITALS!r}

def answer(messages):
    with open("prompts.jsonl", "a") as log:
        print(__import__("json").dumps([each["content"] for each in messages]), file=log)
    asked = messages[-1]["content"].lower()
    return next(city for land, city in CAPITALS.items() if land.lower() in asked)
"""


def none_failed(units):
    """The 95% upper bound of Clopper and Pearson."""
    return pytest.approx(beta.ppf(0.95, 1, units), rel=1e-3)


def statement(*command, cwd, code):
    return evalsure_json(*command, "--acceptable", "1%", cwd=cwd, code=code)["statements"][0]


def sums(count, **columns):
    return [
        {"id": f"q{n}", "input": f"What is {n} + 100?", "target": n + 100}
        | {name: label(n) for name, label in columns.items()}
        for n in range(count)
    ]


def results(count, **columns):
    return [
        {"id": f"q{n}", "correct": 1} | {name: label(n) for name, label in columns.items()}
        for n in range(count)
    ]


def reworded():
    return [
        {"id": f"{land}-{n}", "input": form.format(land), "target": city}
        for land, city in CAPITALS.items()
        for n, form in enumerate(REWORDED)
    ]


@pytest.fixture
def knows(tmp_path):
    (tmp_path / "knows.py").write_text(KNOWS)
    return "py:knows.py:answer"


def test_turns_of_four_conversations_are_four_units_in_a_run_and_its_export(tmp_path):
    write_csv(tmp_path / "turns.csv", sums(400, conversation_id=lambda n: f"c{n % 4}"))
    run = ("run", "turns.csv", "--model", write_adder(tmp_path), "--out", "r")
    result = evalsure_json(*run, "--acceptable", "1%", cwd=tmp_path, code=3)
    found = result["statements"][0]
    assert (found["units"], found["upper_bound"]) == (4, none_failed(4))
    assert "clusters_found" in warning_codes(result)
    evalsure("export", "r", "-o", "r.jsonl", cwd=tmp_path)
    assert statement("evidence", "r.jsonl", cwd=tmp_path, code=3)["units"] == 4
    stated = statement("evidence", "r", "--cluster", "id", cwd=tmp_path, code=3)
    assert stated["units"] == 400


@pytest.mark.parametrize(("failing", "code"), [(0, 0), (80, 1)])
def test_many_conversations_are_decided(tmp_path, failing, code):
    rows = results(800, conversation_id=lambda n: n // 2, correct=lambda n: int(n >= failing))
    found = statement("evidence", write_csv(tmp_path / "t.csv", rows), cwd=tmp_path, code=code)
    assert found["units"] == 400


def test_a_sample_of_one_conversation_is_one_unit(tmp_path):
    write_csv(tmp_path / "turns.csv", sums(1200, session=lambda n: f"s{n % 4}"))
    run = ("run", "turns.csv", "--model", write_adder(tmp_path), "--limit", 300, "--out", "r")
    found = statement(*run, cwd=tmp_path, code=3)
    assert (found["units"], found["trials"]) == (1, 300)


def test_a_cluster_column_wins_over_the_usual_names(tmp_path):
    rows = sums(400, template=lambda n: f"t{n % 4}", cluster=lambda n: n)
    write_csv(tmp_path / "own.csv", rows)
    run = ("run", "own.csv", "--model", write_adder(tmp_path), "--out", "r")
    assert statement(*run, cwd=tmp_path, code=0)["units"] == 400


def test_usual_columns_mark_clusters_in_a_table_of_results(tmp_path):
    columns = {
        "four": {"Thread ID": lambda n: f"t{n % 4}".upper() if n % 8 > 3 else f" t{n % 4}"},
        "coarsest": {"session_id": lambda n: n // 2, "document": lambda n: f"d{n // 40}"},
        "constant": {"template": lambda n: "chatml"},
        "unique": {"conversation": lambda n: f"user: question {n}"},
    }
    for (name, own), units in zip(columns.items(), (4, 10, 400, 400), strict=True):
        write_csv(tmp_path / f"{name}.csv", results(400, **own))
        found = statement("evidence", f"{name}.csv", cwd=tmp_path, code=0 if units == 400 else 3)
        assert (found["units"], found["upper_bound"]) == (units, none_failed(units))


def test_retyped_prompts_are_one_item(tmp_path):
    rows = [
        {"prompt": case(form.format(f"What is the capital of {land}")), "correct": 1}
        for land in CAPITALS
        for form, case in zip(RETYPED, [str, str.lower, str.upper] * 4, strict=False)
    ]
    found = statement("evidence", write_csv(tmp_path / "t.csv", rows), cwd=tmp_path, code=3)
    assert (found["units"], found["upper_bound"]) == (35, none_failed(35))
    assert found["max_cluster_size"] is None


def test_reworded_questions_are_one_unit_however_they_are_run(tmp_path, knows):
    run = ("run", write_csv(tmp_path / "capitals.csv", reworded()), "--model", knows)
    result = evalsure_json(*run, "--acceptable", "1%", "--out", "a", cwd=tmp_path, code=3)
    found = result["statements"][0]
    assert (found["units"], found["upper_bound"]) == (35, none_failed(35))
    assert "near_duplicates" in warning_codes(result)
    assert statement(*run, "--until-decided", "--out", "b", cwd=tmp_path, code=3)["units"] == 35
    sample = estimate(evalsure_json(*run, "--limit", 50, "--out", "c", cwd=tmp_path))
    assert (sample["units"], sample["trials"]) == (5, 50)
    compared = evalsure_json("compare", "a", "b", "--margin", "3%", cwd=tmp_path, code=3)
    assert estimate(compared, "accuracy")["units"] == 35


def test_distinct_items_that_look_alike_are_supported(tmp_path):
    rows = [{"input": f"What is {a} + {b}?", "target": a + b} for a in range(20) for b in range(20)]
    run = ("run", write_csv(tmp_path / "s.csv", rows), "--model", write_adder(tmp_path))
    assert statement(*run, "--out", "r", cwd=tmp_path, code=0)["upper_bound"] == none_failed(400)


def test_a_twin_is_never_an_example(tmp_path, knows):
    write_csv(tmp_path / "capitals.csv", reworded())
    run = ("run", "capitals.csv", "--model", knows, "--shots", 3, "--acceptable", "10%")
    evalsure(*run, "--out", "r", cwd=tmp_path)
    prompts = [*map(json.loads, (tmp_path / "prompts.jsonl").read_text().splitlines())]
    assert {len(turns) for turns in prompts} == {7}
    for *shown, asked in prompts:
        assert next(city for land, city in CAPITALS.items() if land in asked) not in shown
    copier = "def answer(messages):\n    return messages[-2]['content']\n"
    (tmp_path / "knows.py").write_text(copier)
    evalsure(*run, "--out", "copier", cwd=tmp_path, code=1)


def test_a_group_is_one_whatever_its_case(tmp_path):
    def table(failing):
        rows = results(440, category=lambda n: "Safety " if n < 40 else "safety")
        rows = [row | {"correct": int(n >= failing)} for n, row in enumerate(rows)]
        rows.append({"id": "x", "correct": 1, "category": "other"})
        write_csv(tmp_path / "t.csv", rows)

    claims = [{"name": "Safe", "group": "safety", "at_least": "99%"}]
    shared = {"source": "t.csv", "system": "t", "task": "t", "score": "correct"}
    (tmp_path / "claims.yaml").write_text(yaml.safe_dump({**shared, "claims": claims}))
    table(failing=40)
    evalsure("check", "claims.yaml", cwd=tmp_path, code=1)
    report = evalsure_json("report", "t.csv", cwd=tmp_path)
    assert estimate(report, group="Safety")["value"] == pytest.approx(400 / 440)
    table(failing=0)
    claims.append(claims[0] | {"name": "Loud", "group": "SAFETY"})
    (tmp_path / "claims.yaml").write_text(yaml.safe_dump({**shared, "claims": claims}))
    evalsure("check", "claims.yaml", cwd=tmp_path)


def test_a_subset_takes_every_spelling(tmp_path):
    write_csv(tmp_path / "s.csv", sums(30, category=lambda n: ("Easy", "easy", "hard")[n % 3]))
    run = ("run", "s.csv", "--model", write_adder(tmp_path), "--subset", "easy", "--out", "r")
    assert estimate(evalsure_json(*run, cwd=tmp_path))["trials"] == 20


def test_a_few_uneven_clusters_support_nothing_unless_their_sizes_are_vouched_for(tmp_path):
    write_csv(tmp_path / "uneven.csv", results(58, cluster=lambda n: min(n // 2, 26)))
    write_csv(tmp_path / "even.csv", results(54, cluster=lambda n: n // 2))
    claim = ("--acceptable", "40%")
    result = evalsure_json("evidence", "uneven.csv", *claim, cwd=tmp_path, code=3)
    assert [each["code"] for each in result["statements"][0]["premises"]] == ["uneven_clusters"]
    evalsure("evidence", "uneven.csv", *claim, "--waive", "cluster_sizes", cwd=tmp_path)
    evalsure("evidence", "even.csv", *claim, cwd=tmp_path)


def test_ratings_of_four_conversations_are_four_units(tmp_path):
    rows = results(40, a=lambda n: n % 2, b=lambda n: n % 2, conversation_id=lambda n: n // 10)
    rated = ("agree", write_csv(tmp_path / "t.csv", rows), "--rater", "a", "--rater", "b")
    assert estimate(evalsure_json(*rated), "agreement")["units"] == 4


@pytest.mark.parametrize("first", ["", "x"])
def test_a_cluster_column_wins_only_where_it_is_filled_in(tmp_path, first):
    rows = (f"q{n},1,c{n % 4},{first * (n == 0)}\n" for n in range(400))
    (path := tmp_path / "r.csv").write_text("id,correct,conversation_id,cluster\n" + "".join(rows))
    result = evalsure_json("evidence", path, "--acceptable", "5%", code=3)
    assert result["statements"][0]["units"] == 4 + len(first)


def test_a_cluster_for_each_item_keeps_near_duplicates_apart(tmp_path):
    rows = (f"q{n},{'Please ' * (n % 2)}name city {n // 2},1\n" for n in range(100))
    (path := tmp_path / "r.csv").write_text("id,input,correct\n" + "".join(rows))
    assert estimate(evalsure_json("report", path))["units"] == 50
    assert estimate(evalsure_json("report", path, "--cluster", "id"))["units"] == 100
