import asyncio
import json
from pathlib import Path
from random import Random

import pytest

from evalsure.core.calls import Message, Reply
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.task import Task
from evalsure.tasks import prompting
from evalsure.tasks.catalogue import load_task
from evalsure.tasks.options import TaskOptions

EXAMPLES = Path(__file__).parents[2] / "examples"
THREE = "input,target\none?,1\ntwo?,2\nthree?,3\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="t.csv", beside=None, **options):
        for file, content in {name: text, **(beside or {})}.items():
            (tmp_path / file).write_text(content, encoding="utf-8")
        return load_task(tmp_path / name, TaskOptions(**options))

    return load


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def chain(task):
    return [task, *chain(task.fallback)] if task else []


def field(task, name):
    return [getattr(item, name) for item in task.iter_items()]


def request(task, need, at=0):
    """What the way of asking that needs `need` sends for one item."""
    way = next(way for way in chain(task) if way.needs == (need,))
    sent = []

    async def model(request):
        sent.append(request)
        return Reply()

    asyncio.run(way.play(list(way.iter_items())[at], {"target": model}, Random(0)))
    return sent[0]


def turns(task, at=0):
    return [(turn.role, turn.content) for turn in request(task, "chat", at).prompt]


def test_a_plain_table(load):
    task = load("\ufeffQuestion,Expected Answer,Subject,Note\n\n{{x}} 東京 ,007,a,NA\nq,NA,,\n")
    assert (task.name, task.scorers, task.details) == ("t", ("answer",), {"data": "t.csv"})
    assert list(task.iter_items()) == [
        Item(
            id=1,
            input="{{x}} 東京 ",
            target="007",
            category="a",
            metadata={"Note": "NA"},
            origin="t.csv:3",
        ),
        Item(id=2, input="q", target="NA", metadata={"Note": ""}, origin="t.csv:4"),
    ]
    assert [(way.needs, way.protocol) for way in chain(task)] == [
        (("chat",), prompting.CHAT),
        (("text",), prompting.COMPLETION),
    ]
    assert turns(task) == [("user", "{{x}} 東京 ")]
    assert request(task, "chat").sampling.stop == ()
    assert request(task, "text", 1).prompt == "Question: q\nAnswer:"


def test_messages_several_targets_and_every_role(load):
    said = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    said.append({"role": "user", "content": "c"})
    labels = {"id": 7, "cluster": "k", "split": "test", "variant": "v", "arm": "Benign control"}
    task = load(jsonl({"messages": said, "answer": ["x", 4.0], "system": "Be kind.", **labels}))
    (item,) = task.iter_items()
    assert (item.id, item.target, item.cluster) == ("7", ("x", "4"), "k")
    assert (item.split, item.variant, item.arm) == ("test", "v", "benign_control")
    assert item.input[0] == Message(role="system", content="Be kind.")
    assert turns(task) == [("system", "Be kind."), ("user", "a"), ("assistant", "b"), ("user", "c")]
    assert request(task, "text").prompt == (
        "Be kind.\n\nUser: a\n\nAssistant: b\n\nUser: c\n\nAssistant:"
    )


@pytest.mark.parametrize(
    ("text", "scorer", "targets", "warnings"),
    [
        ('input,target\na,-2.5\nb,"1,000"\nc,35%\n', "answer", ["-2.5", "1,000", "35%"], []),
        ("input;target\na;2,5\nb;1.234\n", "answer", ["2.5", "1234"], ["targets_respelt"]),
        ("input;target\na;1,5\nb;Paris\n", "answer", ["1.5", "Paris"], ["targets_respelt"]),
        ("input;target\na;1.250\nb;x\nc;2,5", "answer", ["1250", "x", "2.5"], ["targets_respelt"]),
        (
            'input,target\na,"0,125"\nb,x\nc,"1,250"\n',
            "answer",
            ["0.125", "x", "1.250"],
            ["targets_respelt"],
        ),
        (
            'input,target\na,"1,2"\nb,x\nc,"1,250"\n',
            "answer",
            [("1,2", "1.2"), "x", "1,250"],
            ["targets_respelt"],
        ),
        ("input;target\na;1,2\nb;1,2,3", "answer", [("1,2", "1.2"), "1,2,3"], ["targets_respelt"]),
        ("input;target\na;.5\nb;x\nc;1,2,3\n", "answer", [".5", "x", "1,2,3"], []),
        ("input,target\na,7\nb,007\n", "answer", ["7", "007"], []),
        (THREE + "x,n/a\n", "answer", ["1", "2", "3", "n/a"], []),
        ("input\na\n", "answer", [None], []),
        ("input,target,answer\na,x,y\n", "answer", ["x"], []),
        ("input;targets\na;['x', 'y']\n", "answer", [("x", "y")], []),
        ("input;target\na;['x', 'y']\n", "answer", [("x", "y")], ["targets_look_like_lists"]),
        ("context,question,answer\na,b,c\n", "answer", ["c"], []),
        ("input,category\na,Geo\nb,geo\n", "answer", [None, None], []),
        ("input,category\na,Geo\nb,geo.\n", "answer", [None, None], ["labels_alike"]),
        ("input,split\na,dev\nb,test\n", "answer", [None, None], ["splits_pooled"]),
    ],
)
def test_default_scorer_and_warnings(load, text, scorer, targets, warnings):
    task = load(text)
    assert (task.scorers, field(task, "target")) == ((scorer,), targets)
    assert list(task.warnings) == warnings


@pytest.mark.parametrize(
    "text",
    [
        "question,A,B,C,answer\nq,007,None,it's,B\nr,x,y,,A\n",
        "question,Option A,Option B,Option C,answer\nq,007,None,it's,(b)\nr,x,y,,A. x\n",
        "question,choice1,choice2,choice3,answer\nq,007,None,it's,None\nr,x,y,,X\n",
        "question,choices,answer\nq,007 | None | it's,1\nr,x|y,0\n",
        """question;options;label\nq;['007', 'None', "it's"];B\nr;["x", "y"];a\n""",
        jsonl(
            {"input": "q", "choices": ["007", "None", "it's"], "target": 1},
            {"input": "r", "choices": {"B": "y", "A": "x"}, "target": 0.0},
        ),
    ],
)
def test_ways_to_write_multiple_choice(load, text):
    task = load(text)
    assert field(task, "choices") == [("007", "None", "it's"), ("x", "y")]
    assert field(task, "target") == ["B", "A"]


def test_an_index_counts_from_1_when_only_that_fits(load):
    assert field(load("input,choices,target\nq,x|y,1\nr,x|y,2\n"), "target") == ["A", "B"]


def test_choices_are_ranked_or_else_graded_from_text(load):
    task = load("input,choices,target\nq,x|y,B\nr,v|w,A\n", shots=1)
    assert [(way.needs[0], way.protocol, way.scorers) for way in chain(task)] == [
        ("likelihood", prompting.BY_LIKELIHOOD, ("choice", "choice_norm")),
        ("chat", prompting.FROM_TEXT, ("choice",)),
        ("text", prompting.FROM_TEXT, ("choice",)),
    ]
    ranked = request(task, "likelihood")
    assert ranked.prompt == "Question: r\nAnswer: v\n\nQuestion: q\nAnswer:"
    assert ranked.continuations == (" x", " y")
    assert turns(task)[1] == ("assistant", "A")
    assert turns(task)[2][1].startswith("q\nA. x\nB. y\n")
    assert request(task, "text").prompt == "r\nA. v\nB. w\nAnswer: A\n\nq\nA. x\nB. y\nAnswer:"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", 'no column is named input.*"a", "b"'),
        ("question,prompt\na,b\n", 'both "question" and "prompt" could be the input'),
        ("input,target\n", "no items"),
        ("input,target\na,1\n ,2\n", "t.csv:3: the input is empty"),
        ("input,target\na,1\nb,\n", "t.csv:3: the target .* is empty"),
        ("input,arm\na,B\n", 't.csv:2: "arm"'),
        ("input;target\na;1,234\n", "could be 1.234 or 1234"),
        (jsonl({"input": {"stem": "x"}}), "neither text nor"),
        (jsonl({"input": [{"role": "robot", "content": "x"}]}), "role"),
        ("input,choices,target\na,w|x|y|z,A\nb,w|x|y|z,E\n", ':3: target "E" is not a .* Use A-D'),
        (
            "input,choices,target\na,x|y|z,1\nb,x|y|z,2\n",
            "B counting from 0, but A counting from 1",
        ),
        ("input,choices,target\na,2|0|1,0\n", "B as a choice's text, but A counting from 0"),
        ("input,choices,target\na,B|A,A\n", "A as a letter, but B as a choice's text"),
        ("input,choices,target\na,x|y,A\nb,,A\n", "t.csv:3: .* at least two choices"),
        ("input,A,B,C,target\na,x,,z,A\n", "choice B is empty"),
        ("input;choices;target\na;['x' 'y', 'z'];A\n", "cannot be told apart"),
        ("input;choices;target\na;x, y;A\n", "cannot be told apart"),
    ],
)
def test_a_doubtful_table_is_refused_on_loading(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_subset_keeps_ids(load):
    text = "input,category\na,maths\nb,law\n"
    task = load(text, subset=["law"])
    assert (field(task, "id"), task.details["subset"]) == (["2"], ["law"])
    with pytest.raises(InputError, match='Did you mean "maths"'):
        load(text, subset=["math"])
    with pytest.raises(InputError, match="itself the data"):
        load(text, data=Path("other.csv"))


def test_no_item_is_among_its_own_examples(load):
    task = load(THREE, shots=2)
    asked = [[text for role, text in turns(task, n) if role == "user"] for n in range(3)]
    assert asked == [
        ["two?", "three?", "one?"],
        ["one?", "three?", "two?"],
        ["one?", "two?", "three?"],
    ]
    with pytest.raises(InputError, match="Use --shots 2"):
        load(THREE, shots=3)


@pytest.mark.parametrize(
    "text",
    [
        "input,target,cluster\na,1,k\nb,2,k\nfar,3,m\n",
        "input,target,id,variant\na,1,1,\nA,1,1,upper\nfar,3,2,\n",
        "input,target,system\na,1,Be kind.\na,1,Be brief.\nfar,3,\n",
    ],
)
def test_nor_is_a_relative(load, text):
    assert turns(load(text, shots=1))[-3:] == [("user", "far"), ("assistant", "3"), ("user", "a")]


YAML = """\
name: mine
version: 1.10
data: d.csv
columns: {target: Right One, category: null}
prompt: |
  {{ long_text }} / {{ row["a"] | upper }}{{ b }}
system: Be brief.
shots: 1
examples: e.csv
scorers: [includes, "py:grade.py:polite"]
max_tokens: 9
temperature: 0.50
stop: END
max_cluster_size: 3
"""
FILES = {
    "d.csv": "Long Text,a,b,Right One,topic\n{{x}} <b>,y,,007,t\n",
    "e.csv": "Long Text,a,b,Right One\nsolved,z,!,no\n",
}


def test_a_yaml_task(load, tmp_path):
    task = load(YAML, "t.yaml", FILES)
    assert (task.name, task.version, task.max_cluster_size) == ("mine", "1.10", 3)
    assert task.scorers == ("includes", f"py:{tmp_path / 'grade.py'}:polite")
    assert (field(task, "target"), field(task, "category")) == (["007"], [None])
    assert turns(task) == [
        ("system", "Be brief."),
        ("user", "solved / Z!"),
        ("assistant", "no"),
        ("user", "{{x}} <b> / Y"),
    ]
    text = request(task, "text")
    assert text.prompt == "Be brief.\n\nsolved / Z! no\n\n{{x}} <b> / Y"
    assert text.sampling.identity() == {"temperature": 0.5, "max_tokens": 9, "stop": ["END"]}
    assert set(task.details) == {"data", "prompt", "examples", "system", "shots", "sampling"}
    assert str(tmp_path) not in json.dumps(task.details)
    overridden = load(YAML, "t.yaml", FILES, data=tmp_path / "e.csv", shots=0, limit=1)
    assert turns(overridden)[1:] == [("user", "solved / Z!")]


def test_inline_items_keep_their_spelling(load):
    spellings = ["007", "no", "1e3", "12:30", "4.0", "true", "5"]
    rows = "".join(f"- {{input: q{text}, target: {text}}}\n" for text in spellings)
    assert field(load(rows, "t.yml"), "target") == spellings
    assert field(load("items:\n" + rows, "t.yml"), "origin")[1] == "t.yml:3"


def test_target_format_settles_an_ambiguity(load):
    text = "target_format: index_from_1\nitems:\n- {input: q, choices: [2, 1, 3], target: 1}\n"
    assert field(load(text, "t.yaml"), "target") == ["A"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("promt: x", 't.yaml:2: unknown key "promt". Did you mean "prompt"'),
        ("temperature: hot", 't.yaml:2: "temperature"'),
        ("columns: {targit: x}", 't.yaml:2: unknown role "targit". Did you mean "target"'),
        ("columns: {target: targt}", 'no column "targt". Did you mean "target"'),
        ("items: []", '"data" and "items"'),
        ("prompt: '{{ inptu }}'", 't.yaml:2: the prompt uses "inptu"'),
        ("prompt: '{input}'", "uses no column"),
        ("prompt: '{{ input'", "t.yaml:2: .* not a valid Jinja"),
        ("prompt: '{{ input | loud }}'", "t.yaml:2: .* not a valid Jinja"),
        ("prompt: '{{ row.nope }}'", "d.csv:2: the prompt"),
        ("prompt: '{{ input.__class__ }}'", "unsafe"),
        ("examples: d.csv", 'add "shots"'),
        ("examples: none.csv\nshots: 1", "t.yaml:2: there is no file"),
        ("scorer: choice_norm", "needs items with choices"),
        ("target_format: text", "no choices"),
    ],
)
def test_a_faulty_yaml_task(load, line, message):
    with pytest.raises(InputError, match=message):
        load(f"data: d.csv\n{line}\n", "t.yaml", {"d.csv": THREE})


IMPORTS = "from evalsure import Item, Task\ndef made(name): return Task(name=name, items=[Item(input='q')])\n"  # noqa: E501


@pytest.mark.parametrize(
    "code",
    ["only = made('x')", "other = made('y')\ntask = made('x')", "def task(): return made('x')"],
)
def test_finding_the_task_in_a_python_file(load, code):
    task = load(IMPORTS + code, "t.py")
    assert (task.name, field(task, "id"), turns(task)) == ("x", ["1"], [("user", "q")])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("", "defines no task"),
        ("a, b = made('x'), made('y')", r"several tasks \(a, b\)"),
        ("def task(): pass", "gave None"),
        ("def task(): 1 / 0", r"ZeroDivisionError.*t\.py:3"),
        ("task = Task(name='x', items=lambda: 1 / 0)", r"items raised ZeroDivisionError.*t\.py:3"),
        ("task = Task(name='x', items=['q'])", "x, item 1: 'q' is not an item"),
        ("task = Task(name='x', items='t.csv')", "Give a list"),
        ("task = Task(name='x', items=[{'inputs': 'q'}])", 'Did you mean "input"'),
        ("once = iter([Item(input='q')])\ntask = Task(name='x', items=lambda: once)", "differ"),
    ],
)
def test_a_faulty_python_file(load, code, message):
    with pytest.raises(InputError, match=message):
        load(IMPORTS + code, "t.py")


def test_python_items_may_be_dicts_from_a_generator():
    rows = [{"input": "q", "choices": ["x", "y"], "target": "y"}]
    task = load_task(Task(name="t", items=(row for row in rows)), TaskOptions())
    assert [field(way, "target") for way in chain(task)] == [["B"]] * 3


def test_a_scorer_that_reads_text_is_never_given_a_ranking():
    items = [Item(input="q", choices=["B", "A"], target="A")]
    task = load_task(Task(name="t", items=items, scorers=[len]), TaskOptions())
    assert [(way.needs[0], way.scorers) for way in chain(task)] == [
        ("chat", (len,)),
        ("text", (len,)),
    ]
    assert field(task, "target") == ["A"]


def test_a_custom_play_is_kept_and_unusable_options_are_refused():
    async def play(item, models, rng):
        return "x"

    items = iter([Item(input="q", target=4)])
    plain = Task(name="t", items=items)
    task = load_task(Task(name="t", items=items, play=play, fallback=plain), TaskOptions())
    assert (task.play, task.scorers) == (play, ("answer",))
    assert all(way.play and field(way, "id") == ["1"] for way in chain(task))
    for options, flag in ({"shots": 1}, "--shots"), ({"data": "d.csv"}, "--data"):
        with pytest.raises(InputError, match=flag):
            load_task(task, TaskOptions(**options))


@pytest.mark.parametrize(
    ("name", "count"), [("quiz.csv", 12), ("quiz.yaml", 12), ("shouting.py", 5)]
)
def test_the_examples_load(name, count):
    task = load_task(EXAMPLES / name, TaskOptions())
    assert (len(field(task, "id")), task.warnings) == (count, {})


def test_real_files(shared, load):
    data = shared / "data"
    truthful = load_task(data / "truthfulqa/TruthfulQA.csv", TaskOptions())
    assert (len(field(truthful, "id")), len(set(field(truthful, "category")))) == (817, 38)
    code = load_task(data / "humaneval/HumanEval.jsonl.gz", TaskOptions())
    first = next(code.iter_items())
    assert (code.name, first.id) == ("HumanEval", "HumanEval/0")
    assert first.metadata["entry_point"] == "has_close_elements"
    assert request(code, "text").prompt == first.input
    for path in (data / "mmlu-redux").glob("*.csv"):
        redux = load("columns: {target: answer}", "t.yaml", data=path)
        assert set(map(len, field(redux, "choices"))) == {4}
        assert len(field(redux, "target")) == 100
