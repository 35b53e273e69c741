from collections import defaultdict
from dataclasses import dataclass

import pytest
from hypothesis import given, strategies as st

from evalsure.core.calls import Message
from evalsure.core.errors import InputError
from evalsure.models.ray.driver import Shares, divide
from evalsure.models.ray.pool import Router

PREAMBLE = "".join(f"Question: {n} + 1?\nAnswer: {n + 1}\n\n" for n in range(40))


@dataclass(eq=False)
class Worker:
    load: int = 0


class Bench:
    def __init__(self, size):
        self.router, self.workers = Router(), [Worker() for _ in range(size)]

    def send(self, prompt):
        worker = self.router.choose(prompt, self.workers)
        worker.load += 1
        return worker

    @property
    def loads(self):
        return [worker.load for worker in self.workers]


def test_a_preamble_common_to_all_leaves_no_worker_idle():
    bench = Bench(4)
    for item in range(8):
        bench.send(f"{PREAMBLE}Question: item {item}?\nAnswer:")
    assert bench.loads == [2, 2, 2, 2]


def test_the_samples_of_an_item_stay_together():
    bench = Bench(4)
    for item in range(20):
        assert len({bench.send(f"{PREAMBLE}Question: item {item}?") for _ in range(16)}) == 1
    assert bench.loads == [80] * 4


def test_many_samples_of_one_item_use_every_worker():
    bench = Bench(4)
    for _ in range(1000):
        bench.send(PREAMBLE)
    assert bench.loads == [250] * 4


def test_an_agent_stays_on_its_worker_even_if_another_is_idle():
    bench, homes = Bench(3), defaultdict(set)
    system = Message(role="system", content=PREAMBLE)
    talks = {n: (system, Message(role="user", content=f"Task {n}")) for n in range(9)}
    for turn in range(5):
        for agent, talk in talks.items():
            homes[agent].add(bench.send(talk))
            talks[agent] += (Message(role="assistant", content=f"Step {turn}"),)
        bench.workers[0].load = 0
    assert [len(home) for home in homes.values()] == [1] * 9
    assert len(set.union(*homes.values())) == 3


def test_questions_on_one_passage_stay_together_while_all_are_busy():
    bench = Bench(3)
    for worker in bench.workers:
        worker.load = 50
    for passage in range(9):
        assert len({bench.send(f"Passage {passage}\nQuestion {n}") for n in range(5)}) == 1
    assert bench.loads == [65] * 3


def test_a_worker_that_has_left_is_not_chosen():
    bench = Bench(2)
    bench.workers.remove(bench.send("a"))
    assert bench.send("a") is bench.workers[0]


@given(st.lists(st.text("ab\n", max_size=6), max_size=40), st.integers(1, 5), st.integers(1, 50))
def test_no_worker_gets_far_ahead(prompts, size, samples):
    bench = Bench(size)
    for prompt in prompts:
        for _ in range(samples):
            bench.send(prompt)
    assert max(bench.loads) - min(bench.loads) <= 65


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "shares"),
    [
        ([{"CPU": 2}], None, None, Shares(1, 2)),
        ([{"CPU": 16}, {"CPU": 9}, {}], None, None, Shares(6, 4)),
        ([{"CPU": 16}, {"CPU": 8}], 3, None, Shares(3, 8)),
        ([{"CPU": 6}, {"CPU": 6}], 3, None, Shares(3, 3)),  # a share cannot span nodes
        ([{"CPU": 8, "GPU": 4}, {"CPU": 64}], None, None, Shares(4, 2, gpus=1)),
        ([{"CPU": 64, "GPU": 4}], 2, "cuda", Shares(2, 4, gpus=1)),
        ([{"CPU": 8, "GPU": 4}], None, "cpu", Shares(2, 4)),
    ],
)
def test_shares(nodes, workers, device, shares):
    assert divide(nodes, workers, device) == shares


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "message"),
    [
        ([{"CPU": 2}], 3, None, "has 2 CPUs, too few for 3 workers. Use --workers 2"),
        ([{"CPU": 8, "GPU": 1}], 2, None, "has 1 GPU, too few for 2 workers"),
        ([{"CPU": 2}], None, "cuda", "has no GPU"),
        ([{}], None, None, "has no CPU"),
    ],
)
def test_too_few_resources(nodes, workers, device, message):
    with pytest.raises(InputError, match=message):
        divide(nodes, workers, device)
