"""Real Ray clusters, on loopback."""

import asyncio
import json
import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

import pytest

import evalsure
from evalsure.core.calls import Generate, Likelihood, Reply, Sampling
from evalsure.core.errors import CallFailed, InputError, RunStopped
from evalsure.core.model import ModelOptions
from evalsure.models.ray import ClusterOptions
from evalsure.models.ray.driver import ENVIRONMENT, RayCluster
from evalsure.models.ray.pool import Pool
from evalsure.runs.database import read_run
from support import cli
from support.models import outcome
from support.ray_nodes import Node, Scripted, is_actor
from support.tiny_models import save_tiny_model

ITEMS = [evalsure.Item(input=f"Question: {n}?\nAnswer:", target="a") for n in range(24)]


@pytest.fixture(scope="module", autouse=True)
def environment():
    if not find_spec("ray"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)('needs the extra "ray"')
    own = {
        "RAY_AUTH_MODE": "token",
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # with it, the fork in Ray's client proxy can crash
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (ENVIRONMENT | own).items():
            patch.setenv(name, value)
        yield


class Cluster:
    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.folder, self.client_address = folder, f"ray://127.0.0.1:{port}"
        self.nodes = [Node(folder, ray_client_server_port=port)]
        self.address = self.nodes[0].address

    def add(self, **environment):
        self.nodes.append(Node(self.folder, join=self.address, environment=environment))


@pytest.fixture(scope="module")
def cluster(environment):
    """Two nodes. The last tests take it apart."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        started = Cluster(folder)
        try:
            started.add(OMP_NUM_THREADS="7")
            yield started
        finally:
            for node in started.nodes:
                node.kill()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@asynccontextmanager
async def scripted(address, workers=None):
    cluster = ClusterOptions(cluster=address, workers=workers)
    pool = Pool("m", RayCluster(Scripted, ModelOptions(), cluster))
    try:
        async with asyncio.timeout(180):
            await pool.open()
            yield pool
    finally:
        await pool.close()


def say(pool, prompt):
    return outcome(pool, Generate(prompt=prompt))


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def mixed_task(midway=lambda: None):
    """Scores choices, samples a reply, and continues from that reply."""

    async def play(item, models, rng):
        target, sampling = models["target"], Sampling(temperature=1.0, max_tokens=5)
        if item.input == ITEMS[12].input:
            midway()
        await target(Likelihood(prompt=item.input, continuations=(" Paris", " the end")))
        first = await target(Generate(prompt=item.input, sampling=sampling))
        return await target(Generate(prompt=f"{item.input}{first.text}\nSo", sampling=sampling))

    needs = ("text", "likelihood")
    return evalsure.Task(name="mixed", items=ITEMS, play=play, scorers=["includes"], needs=needs)


def stored(folder):
    (evaluation,) = read_run(folder)
    return evaluation.setup.fingerprint, list(evaluation.trials())


@pytest.mark.local
def test_a_run_that_loses_a_worker_equals_a_local_run(cluster, tiny, tmp_path):
    killed = []

    def kill_once():
        if not killed:
            killed.extend(cluster.nodes[1].actors())
            killed[0].kill()

    options = {"samples": 2, "concurrency": 8, "progress": False}
    here = evalsure.run(mixed_task(), tiny, out=tmp_path / "here", **options)
    there = evalsure.run(
        mixed_task(kill_once), tiny, out=tmp_path / "there", cluster=cluster.address, **options
    )
    assert there.complete
    assert there.estimates == here.estimates
    (local, expected), (remote, trials) = stored(tmp_path / "here"), stored(tmp_path / "there")
    assert remote["model"] == local["model"]
    assert len({trial.output.text for trial in trials}) > 40
    for ours, theirs in zip(trials, expected, strict=True):
        assert ours.scores == theirs.scores
        for call, reference in zip(ours.calls, theirs.calls, strict=True):
            assert (call.request, call.reply.text) == (reference.request, reference.reply.text)
            assert call.reply.logprobs == pytest.approx(reference.reply.logprobs, abs=1e-4)

    observed = remote["observed"]
    assert (observed["workers"], observed["nodes"], observed["workers_lost"]) == (2, 2, 1)
    assert 1 <= observed["requests_interrupted"] <= 8
    assert sum(engine["answered"] for engine in observed["engines"]) == 24 * 2 * 3
    assert observed["engines"][0]["window"] == 64

    evalsure.run(mixed_task(), tiny, out=tmp_path / "there", **options)
    assert "load_seconds" not in stored(tmp_path / "there")[0]["observed"]  # it made no call
    eventually(lambda: not any(node.actors() for node in cluster.nodes))


def test_errors_replies_and_cancellations_cross_intact(cluster):
    async def run():
        async with scripted(cluster.client_address) as pool:
            hanging = asyncio.create_task(say(pool, "hang"))
            long = "é\n" * 100_000
            assert await say(pool, long) == Reply(text=long, logprobs=(-0.1, float("-inf")))
            errors = [await say(pool, prompt) for prompt in ("fail", "refuse", "stop")]
            assert not hanging.done()
            hanging.cancel()
            while not any(each.get("cancelled") for each in pool.observed()["engines"]):
                await asyncio.gather(*(say(pool, secrets.token_hex()) for _ in range(2)))
            return errors, pool.observed()

    try:
        errors, observed = asyncio.run(run())
    except RunStopped as stop:
        if "start_specific_server" not in str(stop):  # Ray's proxy failed before we were joined
            raise
        errors, observed = asyncio.run(run())
    assert [(type(error), str(error)) for error in errors] == [
        (CallFailed, "It is too long."),
        (InputError, "A weight is missing."),
        (RunStopped, "The disk is full."),
    ]
    assert (errors[0].code, errors[0].transient) == ("too_long", False)
    assert [engine["omp"] for engine in observed["engines"]] == ["1", "1"]


def test_a_request_that_kills_workers_fails_alone(cluster):
    async def run():
        async with scripted(cluster.address) as pool:
            return await asyncio.gather(*(say(pool, each) for each in ["die", *"abcdefgh"]))

    deadly, *others = asyncio.run(run())
    assert deadly.code == "worker_lost"
    assert [reply.text for reply in others] == list("abcdefgh")


def test_a_node_that_lacks_the_folder(cluster, tmp_path):
    with pytest.raises(InputError, match=r"On the node .*absent: no such folder"):
        evalsure.run(mixed_task(), tmp_path / "absent", cluster=cluster.address, out=tmp_path)


def test_a_node_that_lacks_evalsure(cluster, tmp_path):
    (tmp_path / "evalsure.py").write_text(
        "raise ModuleNotFoundError(\"No module named 'evalsure'\")"
    )
    cluster.add(PYTHONPATH=str(tmp_path))

    async def run():
        async with scripted(cluster.address):
            pass

    with pytest.raises(InputError, match=r"node 127\.0\.0\.1 lacks the module evalsure\. Install"):
        asyncio.run(run())
    cluster.nodes.pop().kill()


def test_losing_a_node_costs_nothing_and_losing_the_head_stops_the_run(cluster, monkeypatch):
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "2")  # from a minute

    async def run():
        async with scripted(cluster.address, workers=2) as pool:
            cluster.nodes[1].kill()
            replies = await asyncio.gather(*(say(pool, each) for each in "abcd"))
            assert [reply.text for reply in replies] == list("abcd")
            # Until Ray notices the death, it may put a replacement there, which is lost too.
            assert pool.observed()["workers_lost"] >= 1
            cluster.nodes[0].kill()
            return await say(pool, "e")

    stop = asyncio.run(run())
    assert isinstance(stop, RunStopped)
    assert "connection to the Ray cluster was lost" in str(stop)


@pytest.mark.local
def test_a_new_cluster_from_the_command_line(tiny, tmp_path):
    (tmp_path / "q.csv").write_text("input,target\nThe capital of,France\nI like,football\n")
    options = ["--model", os.path.relpath(tiny, tmp_path), "--max-tokens", 3, "--out", "run"]
    env = {"PYTHONPROFILEIMPORTTIME": "1", "RAY_ADDRESS": "ignored"}
    command = ["run", "q.csv", *options, "--cluster", "ray", "--workers", 1, "--json"]
    done = cli.evalsure(*command, cwd=tmp_path, env=env)
    assert json.loads(done.stdout)["estimates"][0]["trials"] == 2
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "evalsure.models.ray.pool" in imported
    assert not imported & {"torch", "ray"}
    assert stored(tmp_path / "run")[0]["observed"]["engines"][0]["answered"] == 2


WAITING_TASK = """
import asyncio, pathlib, evalsure

async def play(item, models, rng):
    pathlib.Path("started").touch()
    await asyncio.Event().wait()

task = evalsure.Task(name="t", items=[evalsure.Item(input="a", target="a")], play=play, needs=())
"""


@pytest.mark.local
def test_a_new_cluster_keeps_to_loopback_and_ends_with_ctrl_c(tiny, tmp_path):
    import psutil

    (tmp_path / "task.py").write_text(WAITING_TASK)
    command = [*cli.COMMAND, "run", "task.py", "--model", tiny, "--cluster", "ray"]
    quiet = {name: value for name, value in cli.environment().items() if "RAY_" not in name}
    driver = psutil.Popen(
        command, cwd=tmp_path, env=quiet, stderr=subprocess.PIPE, start_new_session=True
    )
    try:
        eventually(lambda: (tmp_path / "started").exists() or driver.poll() is not None)
        started = driver.children(recursive=True)
        assert any(map(is_actor, started))
        assert not any("dashboard.py" in " ".join(each.cmdline()) for each in started)
        sockets = [one for each in started for one in each.net_connections()]
        hosts = {end.ip for one in sockets for end in (one.laddr, one.raddr) if end}
        assert hosts
        assert all(ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        assert b"Traceback" not in driver.communicate(timeout=60)[1]
    finally:
        if driver.poll() is None:
            driver.kill()
    assert driver.returncode == 4
    for process in started:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE
