"""Kills, Ctrl-C, full disks, second writers and damaged runs."""

import json
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from contextlib import closing, contextmanager

import pytest

from support.cli import COMMAND, environment, estimate, evalsure, evalsure_json, warning_codes
from support.items import write_adder, write_sums
from support.server import add, failure, serve

CONCURRENCY = 4


def arguments(url, concurrency=4):
    return [
        "run",
        "sums.csv",
        "--model",
        "openai:mock",
        "--base-url",
        url,
        "--concurrency",
        str(concurrency),
    ]


@contextmanager
def stalled_run(server, folder, after):
    """A run in mid-flight: the server has answered `after` more calls, and holds the rest."""
    holding, release = threading.Semaphore(0), threading.Event()
    allowance = threading.Semaphore(after)

    def reply(request):
        if not allowance.acquire(blocking=False):
            holding.release()
            release.wait(60)
        return add(request)

    server.reply = reply
    with subprocess.Popen(
        [*COMMAND, *arguments(server.url)],
        cwd=folder,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            assert all(holding.acquire(timeout=60) for _ in range(CONCURRENCY))
            yield process
        finally:
            process.kill()
            release.set()
            server.reply = add


def test_after_two_kills_only_calls_in_flight_repeat(tmp_path):
    write_sums(tmp_path, 60)
    with serve() as server:
        for _ in range(2):
            with stalled_run(server, tmp_path, after=20) as process:
                process.send_signal(signal.SIGKILL)
        (folder,) = (tmp_path / "runs").iterdir()
        with (folder / "run.sqlite-wal").open("ab") as log:
            log.write(b"half a write")
        partial = evalsure_json("report", folder, code=4)
        assert (estimate(partial)["trials"], estimate(partial)["unscored"]) == (40, 20)
        result = evalsure_json(*arguments(server.url), cwd=tmp_path)
        assert len(server.requests) == 60 + 2 * CONCURRENCY
    assert (estimate(result)["value"], estimate(result)["trials"]) == (1, 60)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_finished_and_says_how_to_go_on(tmp_path, how):
    write_sums(tmp_path, 30)
    with serve() as server:
        with stalled_run(server, tmp_path, after=10) as process:
            process.send_signal(how)
            output, _ = process.communicate(timeout=60)
        assert process.returncode == 4
        assert "20 of 30 trials have not run" in output
        assert "the same command resumes" in output
        assert "Traceback" not in output
        evalsure(*arguments(server.url), cwd=tmp_path)
        assert len(server.requests) == 30 + CONCURRENCY


def test_a_second_writer_is_refused_while_readers_are_welcome(tmp_path):
    write_sums(tmp_path, 30)
    with serve() as server, stalled_run(server, tmp_path, after=10):
        refused = evalsure(*arguments(server.url), cwd=tmp_path, code=2)
        assert "another evalsure process" in refused.stderr
        (folder,) = (tmp_path / "runs").iterdir()
        assert estimate(evalsure_json("report", folder, code=4))["trials"] == 10


def test_a_bad_key_ends_the_run_at_once(tmp_path):
    write_sums(tmp_path, 100)
    with serve(lambda request: failure(401, "invalid_api_key")) as server:
        result = evalsure_json(*arguments(server.url), cwd=tmp_path, code=4)
        assert len(server.requests) <= CONCURRENCY
    assert (estimate(result)["value"], result["complete"]) == (None, False)
    assert "stopped" in warning_codes(result)


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    write_sums(tmp_path, 200)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    with serve() as server:
        full = subprocess.run(
            [*COMMAND, *arguments(server.url)],
            cwd=tmp_path,
            env=environment(),
            capture_output=True,
            text=True,
            preexec_fn=little_room,
        )
        assert full.returncode == 4
        assert "Free some space" in full.stdout + full.stderr
        assert "Traceback" not in full.stderr
        assert CONCURRENCY < len(server.requests) < 200
        assert estimate(evalsure_json(*arguments(server.url), cwd=tmp_path))["trials"] == 200
        assert len(server.requests) <= 200 + CONCURRENCY


def test_a_newer_or_damaged_run_is_refused_and_left_untouched(tmp_path):
    run = ("run", write_sums(tmp_path, 2), "--model", write_adder(tmp_path), "--out", "r")
    evalsure(*run, cwd=tmp_path)
    database = tmp_path / "r/run.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    newer = database.read_bytes()
    for content, message in ((newer, "Upgrade evalsure"), (b"not a database" * 99, "damaged")):
        database.write_bytes(content)
        for command in (run, (*run, "--fresh"), ("report", "r")):
            assert message in evalsure(*command, cwd=tmp_path, code=2).stderr
        assert database.read_bytes() == content


def test_against_the_reference_mock_with_every_passing_fault(shared, tmp_path):
    write_sums(tmp_path, 200)
    faults = ["429", "500", "null", "length", "filtered", "refusal", "blocked"]
    mock = [sys.executable, shared / "tools/mock_server.py", "--fault-rate", "0.3"]
    mock += ["--retry-after", "0", "--lifetime", "120", "--faults", *faults]
    with subprocess.Popen(mock, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            result = evalsure_json(*arguments(url, 64), cwd=tmp_path)
            with urllib.request.urlopen(url.replace("/v1", "/count")) as page:
                served = json.load(page)
        finally:
            process.kill()
    found = estimate(result)
    assert set(served["outcomes"]) == {"ok", *faults}
    assert (found["value"], found["trials"]) == (1, served["outcomes"]["ok"])
    assert (found["trials"] + found["unscored"], served["answered_again"]) == (200, 0)


TWO_AT_ONCE = """
import asyncio, os, evalsure

async def model(messages):
    word = messages[0]["content"]
    with open("calls.txt", "a") as calls:
        print(word, file=calls)
    if word == "slow" and not os.path.exists("killed"):
        await asyncio.sleep(0.2)
        open("killed", "w").close()
        os._exit(9)
    return word

async def play(item, models, rng):
    return (await asyncio.gather(*map(models["target"].chat, ("quick", "slow"))))[0]

task = evalsure.Task(name="two", items=[evalsure.Item(input="?", target="quick")], play=play)
"""


def test_a_reply_outlives_a_kill_while_its_trial_waits_for_another(tmp_path):
    (tmp_path / "two.py").write_text(TWO_AT_ONCE)
    for code in (9, 0):
        evalsure("run", "two.py", "--model", "py:two.py:model", cwd=tmp_path, code=code)
    assert (tmp_path / "calls.txt").read_text().split() == ["quick", "slow", "slow"]
