"""HumanEval: write a Python function from its docstring, checked by running tests."""

from pathlib import Path

from evalsure.benchmarks.assembly import Dataset, Fields, Mode, Split, benchmark, checked, rows
from evalsure.core.calls import Sampling
from evalsure.core.item import Item, Label
from evalsure.core.task import Task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import CHAT, COMPLETION, Layout, generate

DATASET = Dataset(
    repo="openai/openai_humaneval",
    test=Split(
        "openai_humaneval/test-00000-of-00001.parquet",
        ("HumanEval.jsonl.gz", "HumanEval.jsonl", "data/HumanEval.jsonl.gz"),
    ),
)
# Each begins something after the function.
_STOP = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")


class _Row(Fields):
    task_id: Label
    prompt: str
    test: str
    entry_point: str


class _Solved(Fields):
    task_id: Label
    canonical_solution: str | None = None


def solutions(data: Path | None) -> dict[str, str | None]:
    """By the items' ids."""
    found = checked(_Solved, rows(DATASET.locate(data).test))
    return {row.task_id: row.canonical_solution for _, row in found}


def build(options: TaskOptions) -> Task:
    options.refuse("subset", because="humaneval has no subsets")
    options.refuse("shots", because="humaneval is defined without examples")
    source = DATASET.locate(options.data)
    items = [
        Item(
            id=row.task_id,
            input=row.prompt,
            metadata={"prefix": row.prompt, "test": row.test, "entry_point": row.entry_point},
            origin=place,
        )
        for place, row in checked(_Row, rows(source.test))
    ]
    chat = Layout(
        question=lambda item: (
            "Complete this Python function. Reply with the whole function in one code block.\n\n"
            f"```python\n{str(item.input).strip()}\n```"
        )
    )
    body = generate(lambda item: item.input, Sampling(max_tokens=1024, stop=_STOP))
    reply = generate(chat.messages, Sampling().expecting(1024))
    return benchmark(
        "humaneval",
        version="1",
        items=items,
        modes=[Mode("text", COMPLETION, body, ("code",)), Mode("chat", CHAT, reply, ("code",))],
        details={**source.details, "shots": 0},
    )
