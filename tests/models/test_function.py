import asyncio
import functools
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from evalsure.core.calls import Message
from evalsure.core.errors import CallFailed, InputError
from support.models import chat, session


async def shout(messages):
    await asyncio.sleep(0)
    return messages[-1]["content"].upper()


class Shouter:
    async def __call__(self, messages):
        return await shout(messages)


def write(folder, source):
    (folder / "app.py").write_text(source)
    return f"py:{folder / 'app.py'}:reply"


@pytest.mark.parametrize(
    ("function", "name", "concurrency"),
    [
        (shout, "shout", 16),
        (Shouter(), "Shouter", 16),
        (functools.partial(shout), "shout", 16),
        (lambda messages: shout(messages), "lambda", 1),
        (lambda messages: asyncio.run(shout(messages)), "lambda", 1),
    ],
)
def test_every_kind_of_callable_works(function, name, concurrency):
    run = session(function, chat("hi"), asking=("chat", "text", "tools", "likelihood"))
    assert (run.only.text, run.model.name, run.model.concurrency) == ("HI", name, concurrency)
    assert run.capabilities == {"chat"}
    assert "do not reach" in run.model.observed()["sampling"]


def test_the_function_gets_plain_dicts():
    prompt = (Message(role="system", content="a"), Message(role="user", content="b"))
    assert session(repr, chat(prompt)).only.text == (
        "[{'role': 'system', 'content': 'a'}, {'role': 'user', 'content': 'b'}]"
    )


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "error", [KeyError, SystemExit, TimeoutError, StopIteration, asyncio.CancelledError]
)
def test_an_exception_fails_the_call_and_names_the_line(error, is_async):
    def broken(messages):
        raise error("oops")

    async def broken_async(messages):
        broken(messages)

    for failure in session(broken_async if is_async else broken, chat(), chat()).outcomes:
        assert (type(failure), failure.code) == (CallFailed, "exception")
        assert error.__name__ in str(failure)
        assert error is StopIteration or "test_function.py:" in str(failure)


@pytest.mark.parametrize("value", [None, 5, b"5", {"content": "5"}])
def test_anything_but_text_fails_the_call(value):
    assert session(lambda messages: value, chat()).only.code == "not_text"


def test_a_call_that_hangs_times_out_without_holding_up_the_next():
    release = threading.Event()

    def sometimes_hangs(messages):
        return "done" if messages[0]["content"] == "quick" else release.wait()

    hung, quick = session(sometimes_hangs, chat("hang"), chat("quick"), timeout=0.3).outcomes
    release.set()
    assert (hung.code, quick.text) == ("timeout", "done")
    assert session(lambda _: asyncio.sleep(60), chat(), timeout=0.01).only.code == "timeout"


def test_sync_calls_overlap_only_on_request():
    lock, barrier = threading.Lock(), threading.Barrier(3, timeout=20)

    def alone(messages):
        assert lock.acquire(blocking=False)
        time.sleep(0.005)
        lock.release()
        return "alone"

    assert {r.text for r in session(alone, *[chat()] * 4, together=True).outcomes} == {"alone"}
    run = session(lambda _: str(barrier.wait()), *[chat()] * 3, together=True, concurrency=3)
    assert {reply.text for reply in run.outcomes} == {"0", "1", "2"}


@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_a_connection_made_when_the_file_loads_works_in_every_run(tmp_path, keyword):
    spec = write(
        tmp_path,
        f"import sqlite3\ndb = sqlite3.connect(':memory:')\n{keyword} reply(messages):\n"
        "    return db.execute('select \"row\"').fetchone()[0]\n",
    )
    for _ in range(2):
        run = session(spec, chat(), chat(), together=True)
        assert [reply.text for reply in run.outcomes] == ["row", "row"]
        assert run.model.name == spec
        assert "timeout" not in run.model.observed()


def test_a_callable_can_use_its_scripts_connection_and_its_own_event_loop():
    with closing(sqlite3.connect(":memory:")) as db:

        def reply(messages):
            return db.execute("select 'row '").fetchone()[0] + asyncio.run(shout(messages))

        run = session(reply, chat("a"), chat("b"))
    assert [reply.text for reply in run.outcomes] == ["row A", "row B"]
    assert "Not enforced" in run.model.observed()["timeout"]


def test_a_file_may_set_a_signal_handler(tmp_path):
    source = "import signal\nsignal.signal(signal.SIGUSR2, signal.SIG_DFL)\nreply = repr\n"
    assert "2 + 3" in session(write(tmp_path, source), chat()).only.text


def test_the_fingerprint_follows_the_source(tmp_path):
    runs = [session(write(tmp_path, f"def reply(m): return '{n}'"), chat()) for n in (1, 2, 1)]
    assert [run.only.text for run in runs] == ["1", "2", "1"]
    assert runs[0].fingerprint == runs[2].fingerprint != runs[1].fingerprint

    def sources(*functions):
        return len({session(function).fingerprint["source"] for function in functions})

    assert sources(*(eval(f"lambda m: '{n}'") for n in (1, 2, 1))) == 2
    assert sources(*(functools.partial(lambda m, n: n, n=n) for n in "121")) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def repl(messages): ...", 'Did you mean "repl"'),
        ("def reply(): ...", "must take one argument"),
        ("def reply(messages, user): ...", r"takes \(messages, user\)"),
        ("import not_installed", "ModuleNotFoundError"),
        (None, "Check the path"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, source, message):
    spec = write(tmp_path, source) if source else f"py:{tmp_path}/absent.py:reply"
    with pytest.raises(InputError, match=message):
        session(spec)


def test_ctrl_c_does_not_wait_for_a_blocked_function():
    script = """
import asyncio, signal, time
from evalsure.core.calls import Generate
from evalsure.core.model import ModelOptions
from evalsure.models.spec import create_model

def blocked(messages):
    time.sleep(0.3)  # asyncio misses a signal that comes just as its loop begins to wait
    print(flush=True)
    time.sleep(600)

async def main():
    model = create_model(blocked, ModelOptions())
    await model.open()
    await model(Generate(prompt="hi"))

signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(main())
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT
        finally:
            process.kill()
