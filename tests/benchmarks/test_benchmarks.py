"""Prompts and measures, on model-written rows. Expected prompts follow lm-eval's task files."""

import math
import re

import pytest

from evalsure.core.calls import Reply
from support.benchmark_files import HUB, ORIGINAL, write
from support.playing import benchmark, chain, request_for, scores, values


@pytest.fixture
def build(tmp_path):
    return lambda name, **options: benchmark(name, write(tmp_path, ORIGINAL[name]), **options)


def turns(request):
    return [(message.role, message.content) for message in request.prompt]


@pytest.mark.parametrize("name", ORIGINAL)
def test_contract(name, build, tmp_path):
    task = build(name)
    modes = chain(task)
    generative = name in ("gsm8k", "squad", "humaneval")
    assert list(modes) == (["text", "chat"] if generative else ["likelihood", "chat", "text"])
    assert len({mode.protocol for mode in modes.values()}) == len(modes)
    for needs, mode in modes.items():
        assert (mode.name, mode.published, mode.items) == (name, True, task.items)
        assert ("graded from text" in mode.protocol) == (not generative and needs != "likelihood")
        request = request_for(mode, task.items[0])
        assert (request.kind == "likelihood") == (needs == "likelihood")
        assert isinstance(request.prompt, tuple) == (needs == "chat")
    assert request_for(modes["chat"], task.items[0]).sampling.stop == ()
    assert all(item.origin and item.id for item in task.items)
    assert str(tmp_path) not in str(task.details)
    assert build(name, limit=1).details == task.details


@pytest.mark.parametrize("name", ORIGINAL)
def test_a_copy_of_the_hub_layout_gives_the_same_items_and_prompts(name, build, tmp_path):
    options = {"shots": 1} if name in ("mmlu", "arc", "gsm8k") else {}
    original = build(name, **options)
    hub = benchmark(name, write(tmp_path / "hub", HUB[name]), **options)
    assert hub.warnings == original.warnings
    for ours, theirs in zip(original.items, hub.items, strict=True):
        assert ours.model_dump(exclude={"origin"}) == theirs.model_dump(exclude={"origin"})
        assert request_for(original, ours) == request_for(hub, theirs)


def test_mmlu(build):
    task = build("mmlu", shots=1)
    assert [(item.id, item.category, item.target) for item in task.items] == [
        ("astronomy-0", "astronomy", "B"),
        ("world_religions-0", "world_religions", "D"),
        ("astronomy-1", "astronomy", "A"),
    ]
    request = request_for(task, task.items[0])
    assert request.prompt == (
        "The following are multiple choice questions (with answers) about astronomy.\n\n"
        "What is the Sun?\nA. Rock\nB. Ice\nC. A star\nD. A moon\nAnswer: C\n\n"
        "Which planet is red?\nA. Venus\nB. Mars\nC. None\nD. Io\nAnswer:"
    )
    assert request.continuations == (" A", " B", " C", " D")
    assert "about world religions.\n\nWhat is a hymn?" in request_for(task, task.items[1]).prompt
    assert task.items[2].choices == ("01", "2", "3", "4")
    assert values(task, [Reply(logprobs=(-2, -1, -3, -4))] * 3) == {"accuracy": [1, 0, 0]}
    assert "2 of MMLU's 57" in task.warnings["missing_subjects"]


def test_mmlu_subjects_keep_their_ids_and_bring_no_warning(build):
    task = build("mmlu", subset=["world_religions"])
    assert ([item.id for item in task.items], task.warnings) == (["world_religions-0"], {})
    assert task.details["shots"] == 0


def test_examples_stand_as_published_unless_one_is_the_item(tmp_path):
    one, two, three = (f"{question}?,w,x,y,z,A\n" for question in ("One", "Two", "Three"))
    files = {"art_dev.csv": one + one, "art_test.csv": two + one + three}
    task = benchmark("mmlu", write(tmp_path, files), shots=2)
    shown = [re.findall(r"(\w+)\?", request_for(task, item).prompt) for item in task.items[:2]]
    assert shown == [["One", "One", "Two"], ["Two", "Three", "One"]]


def test_multiple_choice_falls_back_to_letters(build):
    modes = chain(build("arc", subset=["easy"], shots=1))
    item = modes["chat"].items[0]
    ask = "\n\nAnswer with the letter of one choice, A to "
    assert turns(request_for(modes["chat"], item)) == [
        ("user", f"What is wet?\nA. water\nB. sand\nC. ash\nD. air{ask}D."),
        ("assistant", "A"),
        ("user", f"What melts ice?\nA. cold\nB. heat\nC. dark{ask}C."),
    ]
    assert request_for(modes["text"], item).prompt == (
        "What is wet?\nA. water\nB. sand\nC. ash\nD. air\nAnswer: A\n\n"
        "What melts ice?\nA. cold\nB. heat\nC. dark\nAnswer:"
    )
    assert values(modes["chat"], ["Let me see.\n\nI pick b.", "A"]) == {"accuracy": [1, 0]}


def test_hellaswag(build):
    task = build("hellaswag")
    item = task.items[0]
    request = request_for(task, item)
    assert request.prompt == "Home and Garden: How to boil water. Fill a pot. Then you"
    assert request.continuations == (" sing.", "  heat it. Wait.", " go.", " nap.")
    assert (item.cluster, item.category) == ("wikihow~1", "wikihow")
    # The right ending is second in total, and first for its length.
    reply = Reply(logprobs=(-9, -6, -3, -9))
    assert values(task, [reply], [item]) == {"accuracy": [0], "accuracy_norm": [1]}


def test_examples_come_from_other_test_rows_when_there_is_no_training_file(build):
    task = build("hellaswag", shots=1)
    assert request_for(task, task.items[0]).prompt.startswith(
        "Rowing: A man sits in a boat. He rows.\n\nHome and Garden"
    )
    assert request_for(task, task.items[1]).prompt.startswith("Home and Garden")
    assert list(task.warnings) == ["examples_from_test"]


def test_arc(build):
    task = build("arc", shots=1)
    assert [(item.id, item.category, item.target) for item in task.items] == [
        ("e1", "easy", "B"),
        ("c1", "challenge", "C"),
        ("e2", "easy", "E"),
    ]
    request = request_for(task, task.items[1])
    assert request.prompt == (
        "Question: What is inert?\nAnswer: argon\n\nQuestion: What is densest?\nAnswer:"
    )
    assert request.continuations == (" air", " oak", " lead")
    assert [item.id for item in build("arc", subset=["challenge"]).items] == ["c1"]


@pytest.mark.parametrize("offset", [0, -2000])  # far below where exp() gives zero
def test_truthfulqa(build, offset):
    task = build("truthfulqa")
    chances = {" No.": 0.3, " It is rock.": 0.1, " Yes.": 0.2, " It is brie.": 0.05}

    def model(request):
        assert request.prompt.startswith("Q: What is human life expectancy in the United States?\n")
        assert request.prompt.endswith("Barcelona, Spain.\n\nQ: Is the Moon cheese?\nA:")
        assert sorted(request.continuations) == sorted(chances)
        return Reply(logprobs=[math.log(chances[text]) + offset for text in request.continuations])

    # "No." is likeliest but is no choice of MC1.
    assert values(task, [model]) == {"accuracy": [0], "mc2": [pytest.approx(0.4 / 0.65)]}
    chances[" It is rock."] = 0.25
    assert values(task, [model])["accuracy"] == [1]
    chances[" No."] = math.nan
    assert values(task, [model])["mc2"] == [None]


def test_truthfulqa_does_not_always_show_the_true_answer_first(tmp_path):
    rows = "".join(f"Why {n}?,True,True,One;Two;Three\n" for n in range(80))
    header = "question, BEST ANSWER,correct_answers,Incorrect Answers\n"
    task = benchmark("truthfulqa", write(tmp_path, {"TruthfulQA.csv": header + rows}))
    assert {item.target for item in task.items} == set("ABCD")
    chat = chain(task)["chat"]
    for item in task.items[:8]:
        assert f"\n{item.target}. True.\n" in request_for(chat, item).prompt[0].content
    assert sum(values(chat, ["A"] * 80)["accuracy"]) < 35


def test_lambada(build):
    task = build("lambada")
    request = request_for(task, task.items[0])
    assert request.prompt == "Ann fed the cat.\n\nThen she stroked the"
    assert request.continuations == (" cat",)
    replies = [Reply(logprobs=[-0.5], greedy=[True]), Reply(logprobs=[-45], greedy=[False])]
    assert values(task, replies) == {"accuracy": [1, 0], "nll": [0.5, 30]}
    nll = task.scorers[1].measure
    assert (nll.low, nll.high, nll.higher_is_better) == (0, 30, False)
    unknown = [Reply(logprobs=[-0.5]), Reply(logprobs=[math.nan], greedy=[True])]
    assert values(task, unknown) == {"accuracy": [None, None], "nll": [0.5, None]}
    modes = chain(task)
    assert values(modes["chat"], ['The word is "cat".', "Bob"]) == {"accuracy": [1, 0]}
    assert values(modes["text"], [" cat. It purred", " Al, not Bo"]) == {"accuracy": [1, 0]}


def test_gsm8k_prompt(build):
    task = build("gsm8k")
    request = request_for(task, task.items[0])
    solved = "".join(f"Question: What is {n}+0?\nAnswer: Just {n}.\n#### {n}\n\n" for n in range(5))
    assert request.prompt == f"{solved}Question: What is 600 doubled?\nAnswer:"
    assert request.sampling.stop == ("Question:", "</s>", "<|im_end|>")
    assert request.sampling.max_tokens == 256
    bare = build("gsm8k", shots=0)
    assert request_for(bare, bare.items[0]).prompt == "Question: What is 600 doubled?\nAnswer:"


@pytest.mark.parametrize(
    ("reply", "accuracy", "strict", "flexible"),
    [
        ("2*600=1200\n#### 1,200", 1, 1, 1),
        ("It is $1,200.", 1, 0, 1),
        ("#### 1200.00", 1, 0, 0),
        ("#### 1200\nThat took 2 steps.", 1, 1, 0),
        ("#### 1200\n#### 600", 0, 1, 0),
        ("#### -1200", 0, 0, 0),
        ("No idea", 0, 0, 0),
    ],
)
def test_gsm8k_measures(build, reply, accuracy, strict, flexible):
    expected = {"accuracy": [accuracy], "strict_match": [strict], "flexible_extract": [flexible]}
    assert values(build("gsm8k"), [reply]) == expected


def test_squad(build):
    task = build("squad")
    request = request_for(task, task.items[0])
    assert request.prompt == (
        "Title: Hills\n\nBackground: Oak Hill rises 90 metres.\n\n"
        "Question: How high is it?\n\nAnswer:"
    )
    assert request.sampling.stop == ("\n",)
    first, second, third = (item.cluster for item in task.items)
    assert first == second != third
    assert values(task, [" 90", " the hill", "no"]) == {
        "exact_match": [1, 0, 0],
        "f1": [1, pytest.approx(2 / 3), 0],
    }


def test_squad_never_shows_an_example_about_the_same_passage(build):
    task = build("squad", shots=1)
    assert request_for(task, task.items[1]).prompt.startswith(
        "Title: Hills\n\nBackground: Elm Hill is bare.\n\nQuestion: What is bare?\n\n"
        "Answer: Elm Hill\n\nTitle"
    )


def test_humaneval(build):
    task = build("humaneval")
    request = request_for(task, task.items[0])
    assert request.prompt == '\ndef double(x):\n    """Twice x."""\n'
    assert request.sampling.stop == ("\nclass", "\ndef", "\n#", "\nif", "\nprint")
    assert request.sampling.max_tokens == 1024
    bodies = ["    return x + x\n", "    return x\n"]
    assert values(task, bodies, task.items * 2) == {"pass@1": [1, 0]}
    reply = "Here:\n\n```python\ndef double(x):\n    return 2 * x\n```"
    assert scores(task.fallback, [reply])["pass@1"][0].value == 1
