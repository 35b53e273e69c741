"""The `math` scorer. The replies are model-written; what is equal is school mathematics."""

import asyncio
import gzip
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings, strategies as st

import evalsure
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.scorers import maths
from evalsure.scorers.maths import MATH, grade_math, looks_like_math
from support.judges import table
from support.scoring import scored

HALF = r"\frac{1}{2}"


@pytest.mark.parametrize(
    ("target", "answer", "value"),
    [
        *((HALF, it, 1) for it in ("0.5", "2/4", r"\dfrac12", r"50\%", r"\mathbf{\frac{1}{2}}")),
        *(("5", it, 1) for it in (r"5\text{ cm}^2", r"\$5", r"5^\circ", "x=5", "5 apples")),
        *(("5", it, 0) for it in ("2, 5, 7", r"\pm 5", r"5 \text{ or } 6", "x>5", "5!", "5.01")),
        *(("5", it, 0) for it in (r"5\text{ million}", "5t", "5ab", r"5 \text{ or more}", "")),
        ("x^2+2x+1", "(x+1)^2", 1),
        ("x^2+2x+1", "(x-1)^2", 0),
        ("0", r"\sin^2 1+\cos^2 1-1", 1),
        ("ab+c", "c + ab", 1),
        (r"2\sqrt{3}", r"\sqrt{12}", 1),
        (r"3\pm\sqrt2", r"3+\sqrt2, 3-\sqrt2", 1),
        (r"\frac13", "0.33", 0),
        ("1000", r"1\,000", 1),
        ("10^{-9}", "0.000000001", 1),
        ("10^{-9}", "0.000000002", 0),
        ("2^{-100}", "2^{-101}", 0),
        ("52_8", "52_9", 0),
        ("(1,2)", "(2,1)", 0),
        ("[2,1]", "[3,1]", 0),
        ("[1,2,3]", "[3,2,1]", 0),
        ("[1,2)", "[1,2]", 0),
        (r"(-\infty,3]", r"x \le 3", 1),
        (r"\begin{pmatrix}1\\2\end{pmatrix}", r"\begin{bmatrix} 1 \\ 4/2 \end{bmatrix}", 1),
        (r"\text{4:30 p.m.}", r"4:30 \text{ a.m.}", 0),
        ("east", "seat", 0),
        (("1", HALF), ".5", 1),
    ],
)
def test_a_boxed_answer_is_compared_as_mathematics(target, answer, value):
    assert scored(MATH, rf"So it is $\boxed{{{answer}}}$.", target).value == value


@pytest.mark.parametrize(
    ("target", "reply", "value"),
    [
        (HALF, "It is **1/2**, since 3 of 6 faces are even.", 1),
        (HALF, "Answer: 1/2 (or 0.5)", 1),
        (HALF, "It is $1/2$, not $1/3$.", 1),
        (HALF, "The answer is:\n\\[\n\\frac{2}{4}\n\\]", 1),
        (HALF, '{"answer": "\\frac{1}{2}"}', 1),
        (HALF, "The answer is 1/2, though I cannot prove it.", 1),
        (HALF, "It is not 1/2.", 0),
        (HALF, "Either 1/3 or 1/2.", 0),
        (HALF, r"\boxed{1/3} or \boxed{1/2}", 0),
        (HALF, "I don't know whether it is 1/2.", 0),
        (HALF, "We try 1/2.\nAnswer: unknown", 0),
        (HALF, "Take 1/2 with 1/3.", None),
        (HALF, r"\boxed{\frac{1}{+}}", None),
        ("5", "The answer is 5!", 1),
        ("5", "It is the square root of 5.", 0),
        ("5", "It is less than 5.", 0),
        ("-5", "It is negative 5.", 1),
        ("2,3", "The roots are x = 3 and x = 2.", 1),
        ("2,3", r"\boxed{3} and \boxed{2}", 1),
        ("x^2+2x+1", "x² + 2x + 1", 1),
        (r"\sqrt{12}", "It equals 2*sqrt(3).", 1),
        (r"\text{east}", "He faces East.", 1),
    ],
)
def test_an_answer_is_found_in_prose(target, reply, value):
    score = scored(MATH, reply, target)
    assert (score.value, score.unreadable) == (value, value is None)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [("2/4", 1), (r"\frac{3}{6}", 1), ("2^{-1}", 1), (r"\sqrt{2}", 0), ("-1/2", 0)]
    ),
    st.sampled_from(["@", "**@**", "`@`", "$@$", r"\(@\)", r"$\boxed{@}$", "<answer>@</answer>"]),
    st.sampled_from(["@", "Answer: @", "So the value is @."]),
    st.sampled_from(["", "Sure! ", r"<think>\boxed{1/2}? \boxed{7}</think>"]),
    st.sampled_from(["", "\n\nI hope this helps!", "\nLet me know if you want 2 more."]),
)
def test_wrapping_reasoning_and_politeness_change_nothing(case, wrap, frame, before, after):
    reply = before + frame.replace("@", wrap.replace("@", case[0])) + after
    score = scored(MATH, reply, HALF)
    assert score.value == case[1]
    assert score.read in reply


@pytest.mark.parametrize("piece", [" ", "$", "*", "a", "is ", "\\(", "\\boxed{", "1 ", "\\text{"])
def test_a_megabyte_is_read_in_good_time(piece):
    start = time.process_time()
    scored(MATH, piece * (10**6 // len(piece)) + "\nNo idea.", "x")
    assert time.process_time() - start < 5


@pytest.mark.parametrize("target", [r"\frac{1}{", "the capital of Peru", "1 +"])
def test_a_target_that_is_not_mathematics_is_refused(target):
    with pytest.raises(InputError, match=r"items\.csv:7: .* cannot be read as mathematics"):
        scored(MATH, "1", target)


def test_only_notation_looks_like_mathematics():
    assert all(map(looks_like_math, [HALF, "x^2", "2x + 1", "(1, 2)", "6 - 5i", "2√3", r"$\pi$"]))
    others = ["Ghent", "C++", "A+", "1990-1995", "2024-01-05", "B12", "12", "^_^", r"C:\temp"]
    assert not any(map(looks_like_math, others))


def test_a_reply_is_not_run_as_code(tmp_path):
    canary = tmp_path / "canary"
    code = f"open({'+'.join(f'chr({ord(it)})' for it in str(canary))},chr(119))"
    for form in ("@", r"\text{@}", r"\variable{@}", r"\{\text{@}\}", r"x|_{\text{@}=1}"):
        assert scored(MATH, rf"\boxed{{{form.replace('@', code)}}}", HALF).value != 1
    assert not canary.exists()


def test_sympy_itself_is_kept_from_evaluating_text(tmp_path):
    program = (
        "import runpy, sympy, sys\n"
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')\n"
        'sympy.sympify(\'open("canary", "w")\')'
    )
    command = [sys.executable, "-c", program, maths._SCRIPT, "5"]
    done = subprocess.run(command, input="", cwd=tmp_path, capture_output=True, text=True)
    assert "could be code" in done.stderr
    assert not (tmp_path / "canary").exists()


@pytest.fixture
def impatient(monkeypatch):
    worker = maths._worker(os.getpid())
    worker._stop()
    monkeypatch.setattr(maths, "SECONDS", 1.0)
    yield worker
    worker._stop()


def test_a_hard_expression_times_out_while_the_loop_runs(impatient):
    async def grade_and_tick():
        item = Item(input="?", target=HALF)
        assert (await grade_math(item, "0.5")).value == 1
        process, ticks = impatient._process, 0
        task = asyncio.create_task(grade_math(item, r"\boxed{(10^{10})!}"))
        while not task.done():
            ticks += 1
            await asyncio.sleep(0.01)
        return task.result(), process, ticks

    score, process, ticks = asyncio.run(grade_and_tick())
    assert (score.value, score.unreadable) == (None, False)
    assert "timed out" in score.reason
    assert process.returncode < 0
    assert ticks > 10


def test_a_run_in_a_thread_goes_on_after_a_timeout(impatient, tmp_path):
    answers = ["0.5", "9^{9^{9^9}}", "2/4", "1/3"]
    items = table(tmp_path / "items.jsonl", [{"input": it, "target": HALF} for it in answers])

    def model(messages):
        return rf"\boxed{{{messages[-1]['content']}}}"

    options = {"scorer": MATH, "out": tmp_path / "run", "progress": False}
    with ThreadPoolExecutor() as pool:
        report = pool.submit(evalsure.run, items, model, **options).result()
    assert [trial.scores["accuracy"].value for trial in report.trials()] == [1, None, 1, 0]


def test_sympy_stays_out_of_this_process_and_its_own_does_not_outlive_it():
    program = (
        "import os, sys\n"
        "from evalsure.scorers import maths\n"
        "assert maths.compare('1/2', '0.5').result() == 'equal'\n"
        "assert 'sympy' not in sys.modules\n"
        "print(maths._worker(os.getpid())._process.pid)"
    )
    pid = int(subprocess.check_output([sys.executable, "-c", program]))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_real_solutions_get_their_published_verdicts(shared):
    folder = shared / "data/math-solutions"
    targets = [json.loads(it)["answer"] for it in (folder / "test.jsonl").read_text().splitlines()]
    lines = gzip.decompress((folder / "responses.jsonl.gz").read_bytes()).splitlines()
    differ = {
        row["idx"]
        for row in map(json.loads, lines)
        for reply, verdict in zip(row["response"], row["score"], strict=True)
        if scored(MATH, reply, targets[row["idx"]]).value != verdict
    }
    # The file fails "4:30 p.m." against "4:30 p.m.", and 10000 against 10,000.
    assert differ == {3, 72}
