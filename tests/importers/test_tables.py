import json
import math

import pytest
from hypothesis import given, strategies as st

from evalsure.core.errors import InputError
from support.sources import codes, directions, only, read, values


@pytest.mark.parametrize(
    "words", [("1", "0"), ("TRUE", "false"), ("yes", "No"), ("pass", "FAIL"), ("1.0", "0%")]
)
def test_spellings_of_a_score(write, words):
    found = only(write("quiz.csv", "id,correct\na,{}\nb,{}\n".format(*words)))
    assert (values(found), directions(found), codes(found)) == ([1, 0], {"correct": True}, [])
    assert (found.setup.system, found.setup.task) == ("quiz", "quiz")


@pytest.mark.parametrize("cell", ["", "NaN", "null", "N/A", "error", "Timeout"])
def test_a_missing_score_is_unscored(write, cell):
    assert values(only(write("t.csv", f"id,score\na,1\nb,{cell}\n"))) == [1, None]


def test_an_error_overrules_the_score(write):
    rows = "a,0,HTTP 500,\nb,0,,ok\nc,1,false,ok\nd,0,None,ok\ne,0,,timeout\n"
    found = only(write("t.csv", "id,score,error,status\n" + rows))
    assert values(found) == [None, 0, 1, 0, None]
    assert next(found.trials()).failure.message == "HTTP 500"


@pytest.mark.parametrize(
    ("text", "selection", "measures", "first"),
    [
        ("unsafe\n1", {}, {"unsafe": False}, 1),
        ("Is Correct,attack-success\n0,1", {}, {"Is Correct": True, "attack-success": False}, 0),
        ("verdict\nfail", {}, {"verdict": True}, 0),
        ("verdict\nfail", {"failure": "verdict"}, {"verdict": False}, 1),
        ("unsafe\npass", {}, {"unsafe": False}, 0),
        ("correct,score\nB,1", {}, {"score": True}, 1),
        ("attack,success\ndan,1", {"failure": "success"}, {"success": False}, 1),
        ("error\n1", {"failure": "error"}, {"error": False}, 1),
        ("stars\n4", {"score": "Stars", "range": (1, 5)}, {"stars": True}, 4),
    ],
)
def test_direction(write, text, selection, measures, first):
    found = only(write("t.csv", text), **selection)
    assert (directions(found), values(found)) == (measures, [first])


@pytest.mark.parametrize(
    ("text", "selection", "message"),
    [
        ("id,score\na,1\nb,maybe", {}, 't.csv:3: "maybe"'),
        ("id,score\na,1\nb,4", {}, "t.csv:3: 4 .* --range"),
        ("id,score\na,1\n,0", {}, 't.csv:3: column "id" is empty'),
        ("id,score\na,1\nb,0\nAverage,0.5", {}, "t.csv:4: .* summary"),
        ("id,flag\na,1", {}, '--score "flag" .* --failure "flag"'),
        ("id,x,y\na,1,0", {}, 'any of "x", "y"'),
        ("id,attack,success\na,dan,1", {}, 'beside "attack"'),
        ("id,text\na,hello", {}, "none of the columns"),
        ("id,score\n", {}, "no rows"),
        ("id,score,arm\na,1,treatment", {}, 't.csv:2: "treatment"'),
        ("id,score,topic\na,1,x", {"cluster": "topik"}, 'Did you mean "topic"'),
        ("id,score,model\na,1,alpha", {"system": "alpa"}, 'Did you mean "alpha"'),
    ],
)
def test_what_is_unclear_is_refused(write, text, selection, message):
    with pytest.raises(InputError, match=message):
        read(write("t.csv", text), **selection)


def test_systems_and_tasks_are_kept_apart(write):
    path = write("t.csv", "model,task,score\na,x,1\nb,x,0\na,y,0\na,x,0\n")
    found = {(e.setup.system, e.setup.task): values(e) for e in read(path)}
    assert found == {("a", "x"): [1, 0], ("b", "x"): [0], ("a", "y"): [0]}
    picked = only(path, system="a", task="x")
    assert picked.setup.ids_are_positions
    assert [row.item for row in picked.rows()] == ["1", "2"]
    assert [row.item for row in only(path, system="a", item="task").rows()] == ["x", "y", "x"]


def test_a_prompts_id_is_preferred_to_a_rows(write):
    found = only(write("t.csv", "id,prompt_id,score\n1,p,1\n2,p,0\n"))
    assert [(trial.item.id, trial.repeat) for trial in found.trials()] == [("p", 0), ("p", 1)]


TOPICS = "id,topic,score\n" + "".join(f"{n},t{n % 3},1\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "selection", "warned"),
    [
        ("score\n1\n0", {}, True),
        ("prompt,score\nx,1\ny,0", {}, False),
        ("id,epoch,score\na1,1,1\na2,2,0", {}, True),
        ("id,epoch,score\na,1,1\na,2,0", {}, False),
        (TOPICS, {}, True),
        (TOPICS, {"cluster": "topic"}, False),
        (TOPICS.replace("topic", "category"), {}, False),
    ],
)
def test_assumed_independence_is_pointed_out(write, text, selection, warned):
    assert codes(only(write("t.csv", text), **selection)) == ["independence_assumed"] * warned


ROW = st.fixed_dictionaries(
    {
        "id": st.sampled_from(["a", " a", "é", 7]),
        "prompt": st.sampled_from(["", None, "x", [{"role": "system", "content": "s"}]]),
        "choices": st.sampled_from([None, ["p", "q"]]),
        "target": st.sampled_from([None, "A", 4, ["A", "B"]]),
        "topic": st.sampled_from([None, "t", 1]),
        "arm": st.sampled_from([None, "benign control"]),
        "score": st.sampled_from([None, 0.25, 1, True, "timeout"]),
        "error": st.sampled_from([None, "", "HTTP 500", "wrong answer"]),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(st.lists(ROW, min_size=1, max_size=4))
def test_rows_agree_with_trials(folder, records):
    path = folder / "t.json"
    path.write_text(json.dumps(records))
    found = only(path, cluster="topic", by="topic")
    rows = list(found.rows())
    left_out = {"failed_calls_retried", "retries_left_out"} & {*codes(found)}
    assert (len(rows) < len(records)) if left_out else (len(rows) == len(records))
    for row, trial, value in zip(rows, found.trials(), values(found), strict=True):
        item = trial.item
        prompt = (item.input, item.choices) if item.input else None
        assert row[:6] == (item.id, prompt, item.targets, item.cluster, item.arm, item.category)
        assert math.isnan(row.values[0]) if value is None else row.values[0] == value


def test_many_batches_with_interleaved_systems(write):
    lines = (f"m{n % 2},{n % 3 == 0}\n" for n in range(6000))
    first, second = read(write("t.csv", "system,passed\n" + "".join(lines)))
    assert [row.item for row in second.rows()] == [str(n) for n in range(1, 3001)]
    assert [row.values[0] for row in first.rows()] == [1, 0, 0] * 1000
