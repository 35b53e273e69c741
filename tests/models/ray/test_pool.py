"""Losing and replacing workers, on a cluster simulated in this process."""

import asyncio
import socket
from collections import Counter

import pytest
from hypothesis import given, strategies as st

import evalsure
from evalsure.core.calls import Generate, Reply
from evalsure.core.errors import CallFailed, InputError, RunStopped
from evalsure.models.ray.pool import Pool
from evalsure.models.ray.protocol import WorkerLost
from support.models import outcome

TASK = evalsure.Task(
    name="echo", items=[evalsure.Item(input=f"word{n}", target=f"word{n}") for n in range(30)]
)


class Worker:
    concurrency = 4

    def __init__(self, cluster, number):
        self.cluster, self.number, self.dead = cluster, number, False
        self.node = self.host = f"node{number % 2}"
        self.observed = {"number": number}

    async def open(self):
        return self.cluster.fingerprint(self.number)

    async def supports(self, capability):
        return capability == "text"

    async def __call__(self, request):
        self.cluster.sent[request.prompt] += 1
        for _ in range(3):
            await asyncio.sleep(0)
            self.dead = self.dead or self.cluster.kills(self.number, request.prompt)
            if self.dead:
                raise WorkerLost("killed")
        return Reply(text=request.prompt)

    def stop(self):
        self.dead = True


class Cluster:
    def __init__(self, size, kills=lambda *_: False, room=10**6, fingerprint=lambda _: {"w": 1}):
        self.size, self.kills, self.room, self.fingerprint = size, kills, room, fingerprint
        self.started, self.sent = 0, Counter()

    async def connect(self):
        return self.size

    async def start(self):
        await asyncio.sleep(0)
        if self.started == self.room:
            return None
        self.started += 1
        return Worker(self, self.started - 1)

    async def close(self):
        pass


def answers(cluster, prompts):
    async def run():
        pool = Pool("m", cluster)
        try:
            async with asyncio.timeout(20):
                await pool.open()
                calls = (outcome(pool, Generate(prompt=prompt)) for prompt in prompts)
                return await asyncio.gather(*calls), pool.observed()
        finally:
            await pool.close()

    return asyncio.run(run())


def test_a_lost_worker_costs_only_its_own_requests_and_is_replaced():
    cluster, prompts = Cluster(3, kills=lambda worker, _: worker == 0), list("abcdefghi")
    replies, observed = answers(cluster, prompts)
    assert [reply.text for reply in replies] == prompts
    assert sorted(cluster.sent[prompt] for prompt in prompts) == [1] * 6 + [2] * 3
    assert cluster.started == 4
    assert (observed["workers"], observed["nodes"], observed["workers_lost"]) == (3, 2, 1)
    assert observed["requests_interrupted"] == 3
    assert observed["engines"][0] == {"host": "node0", "answered": 0, "number": 0}


@given(st.integers(1, 4), st.lists(st.booleans(), min_size=1, max_size=30))
def test_requests_that_kill_workers_fail_and_no_other_does(size, deadly):
    prompts = [f"{'poison' if kills else 'food'} {n}" for n, kills in enumerate(deadly)]
    cluster = Cluster(size, kills=lambda _, prompt: "poison" in prompt)
    for prompt, result in zip(prompts, answers(cluster, prompts)[0], strict=True):
        if "poison" in prompt:
            assert isinstance(result, CallFailed)
            assert (result.code, cluster.sent[prompt]) == ("worker_lost", 4)
        else:
            assert result == Reply(text=prompt)
            assert cluster.sent[prompt] <= 3


def test_a_deadly_request_is_one_unscored_trial(tmp_path):
    pool = Pool("m", Cluster(2, kills=lambda _, prompt: "word17" in prompt))
    found = evalsure.run(TASK, pool, out=tmp_path, progress=False).estimates[0]
    assert (found.trials, found.unscored) == (29, 1)


def test_a_run_goes_on_with_the_workers_that_there_is_room_for():
    cluster = Cluster(3, kills=lambda worker, _: worker == 0, room=2)
    assert [reply.text for reply in answers(cluster, "abcd")[0]] == list("abcd")


def test_with_no_worker_left_the_run_stops_and_resumes(tmp_path):
    doomed = Cluster(2, kills=lambda *_: doomed.sent.total() > 20, room=2)
    with pytest.raises(RunStopped, match="no worker, and the cluster has no room") as stop:
        evalsure.run(TASK, Pool("m", doomed), out=tmp_path, progress=False)
    assert stop.value.folder == tmp_path
    healthy = Cluster(2)
    report = evalsure.run(TASK, Pool("m", healthy), out=tmp_path, progress=False)
    assert report.complete
    assert 10 <= healthy.sent.total() <= 18  # of 21 sent, at most 8 were in flight


def test_a_model_that_kills_every_worker_stops_the_run_and_blames_no_request():
    results, _ = answers(Cluster(2, kills=lambda *_: True), "abcdef")
    assert all(isinstance(each, RunStopped) and "keep dying" in str(each) for each in results)


def test_different_models_are_refused_before_any_call():
    cluster = Cluster(
        2, fingerprint=lambda worker: {"dtype": "float32", "stack": f"torch 2.{worker}"}
    )
    message = r"differ in stack: torch 2\.0 on node0, but torch 2\.1 on node1"
    with pytest.raises(RunStopped, match=message):
        answers(cluster, "a")
    assert not cluster.sent


def test_a_replacement_with_a_different_model_stops_the_run():
    cluster = Cluster(1, kills=lambda worker, _: worker == 0, fingerprint=lambda n: {"weights": n})
    ((result,), _) = answers(cluster, "a")
    assert isinstance(result, RunStopped)
    assert "differ in weights" in str(result)
    assert cluster.sent == {"a": 1}


def test_a_node_without_the_files_is_bad_input_at_first_and_a_stop_later():
    def files_on_the_first(worker):
        if worker:
            raise InputError("no such folder")
        return {}

    with pytest.raises(InputError, match="no such folder"):
        answers(Cluster(2, fingerprint=files_on_the_first), "a")
    ((result,), _) = answers(Cluster(1, lambda *_: True, fingerprint=files_on_the_first), "a")
    assert type(result) is RunStopped


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda messages: "", {"cluster": "ray"}, "spreads a local model"),
        ("openai:m", {"cluster": "ray", "base_url": "http://127.0.0.1:1"}, "spreads a local"),
        ("./m", {"workers": 2}, "--workers needs a cluster"),
        ("./m", {"cluster": "auto"}, "HOST:PORT or ray://HOST:PORT"),
        ("./m", {"cluster": "127.0.0.1:70000"}, "HOST:PORT or ray://HOST:PORT"),
        ("./m", {"cluster": "ray", "device": "cuda:1"}, "Use cpu or cuda"),
        ("./m", {"cluster": "ray"}, r'pip install "evalsure\[local,ray\]"'),
    ],
)
def test_refusals(model, options, message, monkeypatch, tmp_path):
    monkeypatch.setattr("evalsure.models.ray.driver.find_spec", lambda name: None)
    with pytest.raises(InputError, match=message):
        evalsure.run(TASK, model, out=tmp_path, progress=False, **options)


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_an_address_where_nothing_listens(scheme, monkeypatch, tmp_path):
    monkeypatch.setattr("evalsure.models.ray.driver.find_spec", lambda name: True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(RunStopped, match=f"{address}: no Ray cluster answers there"):
            evalsure.run(TASK, "./m", cluster=address, out=tmp_path, progress=False)
