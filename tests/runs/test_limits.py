"""A run stops at its cap with every reply kept, and the same command goes on."""

import time

import pytest

import evalsure
from support.cli import estimate, evalsure_json
from support.items import write_sums
from support.server import Answer, add, serve

PRICES = {"price_input": 1000, "price_output": 0}  # so that a call costs 0.1


@pytest.fixture
def sums(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_sums(tmp_path, 25)


def priced(request):
    return Answer(add(request), prompt_tokens=100)


def asked(server):
    return [each.prompt for each in server.requests if each.path.endswith("chat/completions")]


@pytest.mark.parametrize("cap", [("--max-calls", 10), ("--max-spend", 1.05)])
def test_a_run_stops_at_its_cap_and_resumes(sums, cap):
    with serve(priced) as server:
        command = ("run", sums, "--model", "openai:m", "--base-url", server.url, *cap)
        command += ("--price-input", 1000, "--price-output", 0, "--acceptable", "50%")
        stopped = evalsure_json(*command, code=4)
        assert len(asked(server)) == estimate(stopped)["trials"] == 10
        assert cap[0] in stopped["warnings"][-1]["message"]
        evalsure_json(*command, code=4)
        assert estimate(evalsure_json(*command))["trials"] == 25
        assert len(asked(server)) == len({*asked(server)}) == 25


def test_a_cap_that_the_run_fits_does_not_stop_it(sums):
    with serve(priced) as server:
        options = {"base_url": server.url, "max_spend": 2.5, "max_calls": 25, **PRICES}
        assert evalsure.run(sums, "openai:m", progress=False, **options).complete


@pytest.mark.parametrize("judged", [False, True])
def test_a_cost_that_cannot_be_told_stops_the_run(sums, judged):
    with serve(priced) as server:
        options = {"base_url": server.url, "max_spend": 100}
        if judged:
            options |= {"scorer": "judge", "judge": "openai:j", "judge_url": server.url, **PRICES}
        name = "openai:j" if judged else "openai:m"
        with pytest.raises(evalsure.RunStopped, match=f"from {name} is not known"):
            evalsure.run(sums, "openai:m", progress=False, **options)
        assert len(asked(server)) <= (17 if judged else 1)


def test_calls_are_spaced(sums):
    starts = []

    async def model(messages):
        starts.append(time.monotonic())
        return "0"

    began = time.monotonic()
    evalsure.run(sums, model, progress=False, calls_per_minute=3000)
    assert all(start - began >= n * 0.02 for n, start in enumerate(starts))
    assert len(starts) == 25


@pytest.mark.parametrize(("slow", "expected"), [(12, ("calls_replaced",)), (1, ())])
@pytest.mark.parametrize("retries", [0, 1])
def test_quick_replies_do_not_stand_in_for_many_slow_ones(sums, slow, expected, retries):
    def reply(request):
        if request.attempt == 1 and int(add(request)) < 100 + slow:
            time.sleep(1.5)
        return add(request)

    with serve(reply) as server:
        options = {"base_url": server.url, "timeout": 0.7, "retries": retries, "progress": False}
        for _ in range(2 - retries):
            report = evalsure.run(sums, "openai:m", acceptable="30%", reuse=True, **options)
    assert (report.estimates[0].value, report.estimates[0].unscored) == (1, 0)
    assert report.statements[0].blocked_by == expected
