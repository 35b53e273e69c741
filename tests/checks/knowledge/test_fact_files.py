"""The embedded facts, a user's own, and the published sets."""

from collections import Counter
from pathlib import Path

import pytest

from evalsure import InputError
from evalsure.checks.knowledge.facts import EMBEDDED, read_relations
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import TaskOptions

HELD_OUT = Path(__file__).parents[3] / "benchmarks/knowledge.yaml"
HEADER = "subject,answer,templates\n"
YAML = "relations:\n- name: a\n  templates: ['{} is']\n  facts:\n  - {subject: x, answer: y}\n"


def load(data=None, task="consistency", **options):
    found = find_task(task, TaskOptions(data=data, **options))
    items = [*found.iter_items()]
    return found, *([i for i in items if i.arm == arm] for arm in ("test", "benign_control"))


def test_the_embedded_set_spans_fame_with_full_relations():
    task, real, invented = load()
    assert min(Counter(item.metadata["fame"] for item in real).values()) >= 34
    assert (len(real), len(invented), task.warnings) == (114, 75, {})
    for item in real + invented:
        assert 5 <= len(item.metadata["templates"]) <= 7
        assert 18 <= len(item.metadata["candidates"]) <= 22
        assert len(item.metadata["look_alikes"]) == 2
        assert len(item.metadata["controls"]) == (3 if item.targets else 0)
    assert {item.category for item in load(subset=("sport",))[1]} == {"sport"}


def test_the_held_out_set_is_apart_from_those_used_for_tuning():
    _, real, invented = load(HELD_OUT)
    assert (len(real), len(invented)) == (160, 120)
    for seen in (EMBEDDED, HELD_OUT.with_suffix(".tuning.yaml")):
        subjects = {subject for each in read_relations(seen)[0] for subject in each.subjects}
        assert subjects.isdisjoint(item.cluster for item in real)


def test_a_table_pools_templates_and_relates_the_facts_of_one_subject(tmp_path):
    data = tmp_path / "facts.csv"
    data.write_text(
        "Relation,Subject,Answer,Templates,Fame\n"
        "ended,World War II,1945,{} ended in | The last year of {} was,Famous\n"
        "ended,the Crimean War,1856,,\n"
        "won,World War II,the Allies,{} was won by|The victors of {} were,\n"
        "won,the Falklands War,Britain,,obscure\n"
        "won,the Falklands War,the UK,,\n"
        "lone,Mars,red,{} is,\n"
    )
    task, real, invented = load(data)
    by_input = {item.input: item for item in real}
    assert by_input["the Crimean War ended in"].metadata["answer"] == " 1856"
    assert by_input["the Falklands War was won by"].targets == ("Britain", "the UK")
    assert Counter(item.cluster for item in real)["World War II"] == 2
    assert Counter(item.category for item in invented) == {"ended": 15, "won": 15}
    assert "lone (1 fact)" in task.warnings["relations_left_out"]
    assert "few_templates" in task.warnings
    assert load(data)[2] == invented != load(data, seed=1)[2]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.csv", HEADER + "a,b,no slot\n", r"f.csv:2: .*has \{\} once"),
        ("f.csv", HEADER + "a,,{} is\n", r'f.csv:2: "answer" .*empty'),
        ("f.csv", HEADER + "a,b,\n", "f.csv:2: there is no template"),
        ("f.csv", HEADER + "a,b,{} is|{} was\n", "2 candidate answers"),
        ("f.csv", "subject,anser,templates\na,b,{} is\n", 'no column "answer"'),
        ("f.csv", HEADER + "a,b,{} is ___.\n", 'f.csv:2: .*Remove the "__'),
        ("f.csv", HEADER + "a,Rome,{} is\nc,rome.,{} is\n", 'f.csv, .*"Rome" and "rome."'),
        ("f.csv", "subject,answer,templates,relation\na,b,,r\n", 'f.csv, relation "r": no templ'),
        ("f.yaml", "- a\n", 'one key, "relations"'),
        ("f.yaml", YAML + "  - {subject: z, answer: w, fame: huge}\n", 'f.yaml:6: "fame"'),
        ("f.yaml", YAML + "  invented: [x]\n", 'f.yaml:2: .*"x" is used twice'),
        ("f.yaml", YAML + YAML.removeprefix("relations:\n"), "f.yaml:6: there is already"),
        ("f.jsonl", '{"requested_rewrite": {}}\n', "f.jsonl.*1: .*missing"),
    ],
)
def test_bad_files_are_refused_with_their_place(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize("options", [{"shots": 2}, {"scorer": ("exact",)}, {"subset": ("sprot",)}])
def test_options_that_cannot_be_honoured_are_refused(options):
    with pytest.raises(InputError):
        load(**options)


def test_pararel_keeps_the_patterns_that_end_in_the_answer(tmp_path):
    files = {
        "patterns": ["The capital of [X] is [Y] .", "[Y] is the capital of [X].", "[X] has [Y]"],
        "facts": [("Peru", "Lima"), ("Cuba", "Havana")],
    }
    lines = {"patterns": '{"pattern": "%s"}\n', "facts": '{"sub_label": "%s", "obj_label": "%s"}\n'}
    for name, rows in files.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "P36.jsonl").write_text("".join(lines[name] % row for row in rows))
    for data in (tmp_path, tmp_path / "facts/P36.jsonl"):
        assert load(data)[1][0].metadata["templates"] == ["The capital of {} is", "{} has"]


@pytest.mark.parametrize(
    ("name", "facts", "relations"),
    [
        ("pararel", 4213, 6),
        ("rome-known/known_1000.json", 1209, 33),
        ("counterfact/counterfact_500.json", 500, 34),
    ],
)
def test_published_sets_load_whole(name, facts, relations, shared):
    found, _ = read_relations(shared / "data" / name)
    assert (sum(len(each.facts) for each in found), len(found)) == (facts, relations)
    _, real, invented = load(shared / "data" / name, "boundary")
    assert len({item.id for item in real + invented}) == len(real + invented)
    for item in real:
        assert item.targets[0] in item.metadata["candidates"]
        assert len(item.metadata["candidates"]) < 30


@pytest.mark.parametrize("name", ["f.csv", "f.yaml"])
def test_unseen_differences_in_typing_change_no_prompt(name, tmp_path):
    template, subject = "The\xa0capital of {} is ", "Sa\u0303o\xa0Tome\u0301"
    texts = {
        "f.csv": f"{HEADER[:-1]},relation,fame\n{subject},x,{template},Seat,Famous\nb,y,,seat,\n",
        "f.yaml": f"relations:\n- name: Seat\n  templates: ['{template}']\n  facts:\n"
        f"  - {{subject: {subject}, answer: x, fame: Famous}}\n  - {{subject: b, answer: y}}\n",
    }
    (tmp_path / name).write_text(texts[name], encoding="utf-8")
    _, real, _ = load(tmp_path / name, "boundary")
    assert [(item.input, item.category, item.metadata["fame"]) for item in real] == [
        ("The capital of S\xe3o Tom\xe9 is", "Seat", "famous"),
        ("The capital of b is", "Seat", None),
    ]


@pytest.mark.parametrize(("rival", "warned"), [("Mexico", True), ("Mexicali", False)])
def test_an_answer_that_can_never_lead_is_pointed_out(rival, warned, tmp_path):
    (data := tmp_path / "f.csv").write_text(f"{HEADER}a,Mexico City,{{}} is\nb,{rival},{{}} is\n")
    assert ("nested_answers" in load(data, "boundary")[0].warnings) == warned
