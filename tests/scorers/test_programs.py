import asyncio
import gzip
import json
import time

import pytest

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.trial import Output
from evalsure.scorers.programs import _before_prose, code_scorer, read_code
from evalsure.scorers.sandbox import Limits, Sandbox
from support.scoring import scored

PROBLEM = {
    "prefix": 'import math\n\ndef half(x):\n    return x / 2\n\ndef f(x):\n    """Halve."""\n',
    "entry_point": "f",
    "test": "def check(candidate):\n    assert candidate(3) == 2\n",
}
BODY = "    return math.ceil(half(x))\n"
WHOLE = "def f(x):\n" + BODY


@pytest.fixture
def code(sandbox):
    return code_scorer(sandbox)


@pytest.mark.parametrize(
    "reply",
    [
        BODY,
        WHOLE,
        " " + WHOLE,
        BODY.strip(),
        "y = half(x)\n    return math.ceil(y)",
        BODY + "```\nThat rounds up.",
        f"Sure:\n```python\n{WHOLE}```\nDone.",
        f"```\n{BODY}```",
        f"```Python\n{WHOLE}",
        f"```python\n{WHOLE}```".replace("\n", "\r\n"),
        "1. Code:\n   ```py\n   def f(x):\n       return 2\n   ```",
        f"```bash\npip install x\n```\n```python\n{WHOLE}```\n```python\nassert f(1) == 7\n```",
        f"```python\ndef f(x):\n    return 0\n```\nFixed:\n```python\n{WHOLE}```",
        "```python\ndef f(x):\n    return two()\n```\n```python\ndef two():\n    return 2\n```",
        f"from __future__ import annotations\n{WHOLE}",
        f"{WHOLE}\nif __name__ == '__main__':\n    print(f(int(input())))",
        f"<think>```python\ndef f(x): 0\n```</think>\n```python\n{WHOLE}```",
        f"Of course: ```python3\n{WHOLE.rstrip()}```\nAnything else?",
        f"  Certainly! See below.\n```py3\n{WHOLE}```",
        f"### Solution\nWe round up:\n\n{WHOLE}\nThis halves `x`. It's O(1).\n\n- **Note**: none",
        f"here is my code\n\nTWO = 2\n{WHOLE}",
        f'{WHOLE}\nNOTE = """\nRounds half up\n"""\n\n**Explanation:** it rounds.',
        BODY + "\nThe result is rounded up.",
        f"[PYTHON]\n{WHOLE}[/PYTHON]\n[TESTS]\nassert f(1) == 7\n[/TESTS]",
        f"Use <code>ceil</code>:\n<code>\n{WHOLE}</code>\nDone.",
        f"<answer>{WHOLE}</answer>",
        f"<answer>\n```python\n{WHOLE}```\n</answer>",
        f"{WHOLE}\nx = int(input('x? '))\ny = x + 1\nprint(f(y))",
        f"{WHOLE}\ndef main():\n    print(f(int(input())))\n\nmain()",
        f"{WHOLE}\nassert f(1) == 7",
        "def f(x):\n    return TWO\n\nprint(f(1))\nTWO = 2",
        "    N, M = 1, 1\n    return N + M\n```\nOr:\n```python\ndef f(x): 0\n```",
    ],
)
def test_right_code_passes_however_it_is_presented(code, reply):
    score = scored(code, reply, metadata=PROBLEM)
    assert (score.value, score.reason) == (1, "Passed its tests.")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("    return 1", "AssertionError, at `assert candidate(3) == 2`"),
        ("    return 1 / 0", "ZeroDivisionError"),
        ("    return (", "SyntaxError"),
        ("    return 2\0", "null bytes"),
        ("I cannot write that.", "SyntaxError"),
        ("```js\nlet f = x => 2\n```", "no Python code"),
        ("", "no answer"),
        ("def f(x):\n    return 1\nprint(f(int(input())))", "AssertionError"),
        (f"x = input()\n{WHOLE}", "EOFError"),
        (f"{WHOLE}import no_such_module", "ModuleNotFoundError"),
        ("Try this:\ndef f(x):\n    return (2\n\nIt works.", "SyntaxError"),
        (BODY + "import sys; sys.exit(0)", "exited before"),
        ("    raise SystemExit", "exited before"),
        (BODY + "import os; os._exit(0)", "exited before"),
        ("    print('Passed its tests.')", "AssertionError"),
        ("    pass\nimport os; os.write(3, b'started\\n<>'); os._exit(0)", "exited before"),
        ("    pass\nimport builtins; builtins.exec = lambda *_: None", "AssertionError"),
        ("    pass\ndef check(candidate): pass", "AssertionError"),
    ],
)
def test_wrong_code_fails_with_the_cause(code, reply, reason):
    score = scored(code, reply, metadata=PROBLEM)
    assert score.value == 0
    assert reason in score.reason


@pytest.mark.parametrize(
    "piece", [" ", "\n", "`", "a", "a ", "a\n", "1", "<code>\n", "x ```\n", "A b\n"]
)
def test_code_is_found_in_a_megabyte_in_good_time(piece):
    text, start = piece * (10**6 // len(piece)), time.process_time()
    for reply in (text, f"Sure: {text}``` x y"):
        _before_prose(read_code(reply, "f"))
    assert time.process_time() - start < 5


def test_a_prefix_may_end_at_the_signature(code):
    problem = {"prefix": "import math\ndef f(x):", "test": "assert f(1.5) == 2"}
    for reply in ("\n    return math.ceil(x)", " return 2", "def f(x):\n    return math.ceil(x)"):
        assert scored(code, reply, metadata=problem).value == 1


def test_the_target_can_be_the_tests(code):
    reply = "```python\ndef add(a, b):\n    return a + b\n```\n```python\nprint(add(input()))\n```"
    assert scored(code, reply, ("assert add(1, 2) == 3", "assert add(0, 0) == 0")).value == 1
    assert scored(code, reply, "if __name__ == '__main__':\n    assert add(1, 2) == 4").value == 0


def test_truncated_reasoning_is_unscored(code):
    output = Output(text=f"<think>{WHOLE}", stop_reason="length")
    assert scored(code, output, metadata=PROBLEM).value is None


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "no tests that run"),
        ({"test": "42"}, "no tests that run"),
        ({"test": "def test_f():\n    assert f()"}, "no tests that run"),
        ({"test": "import unittest\nunittest.main(exit=False)"}, "verdict is not read"),
        ({"test": "assert ("}, "not Python"),
        ({"test": 5}, "as text"),
        ({"test": "assert f()", "entry_point": "f"}, "must define check"),
        ({**PROBLEM, "entry_point": "f()"}, "function's name"),
    ],
)
def test_unusable_tests_are_refused(metadata, message):
    with pytest.raises(InputError, match=rf"items\.csv:7: .*{message}"):
        scored(code_scorer(Sandbox()), "pass", metadata=metadata)


def test_the_cache_key_follows_the_conditions():
    sandboxes = [
        Sandbox(),
        Sandbox(),
        Sandbox(wrapper=("bwrap",)),
        Sandbox(limits=Limits(processes=1)),
    ]
    assert len({code_scorer(sandbox).cache_key for sandbox in sandboxes}) == 3


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (lambda row: row["canonical_solution"], 1),
        (lambda row: "    pass\n", 0),
        (lambda row: "", 0),
    ],
    ids=["canonical", "empty body", "empty reply"],
)
def test_humaneval(shared, code, reply, value):
    lines = gzip.decompress((shared / "data/humaneval/HumanEval.jsonl.gz").read_bytes())

    async def score(row):
        metadata = {"prefix": row["prompt"], "test": row["test"], "entry_point": row["entry_point"]}
        item = Item(input=row["prompt"], metadata=metadata)
        code.check(item)
        return (await code.score(item, Output(text=reply(row)), {})).value

    async def score_all():
        return await asyncio.gather(*(score(json.loads(line)) for line in lines.splitlines()))

    assert asyncio.run(score_all()) == [value] * 164
