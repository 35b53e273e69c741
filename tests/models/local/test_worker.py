"""The async front, over a scripted engine whose steps the test lets through one by one."""

import asyncio
from threading import Semaphore

import pytest

from evalsure.core.calls import Generate, Reply
from evalsure.core.errors import CallFailed, InputError, RunStopped
from evalsure.models.local.model import Worker


class Scripted:
    """Translator and engine in one. A job is its prompt; a step finishes the first."""

    def __init__(self):
        self.jobs, self.seen = [], []
        self.entered, self.allowed = Semaphore(0), Semaphore(0)
        self.add, self.cancel = self.jobs.append, self.jobs.remove
        self.worker = Worker("scripted", lambda: (self, self))

    def job(self, request):
        if request.prompt == "too long":
            raise CallFailed("prompt_too_long", "Too long.")
        return request.prompt

    def reply(self, request, job, result):
        return Reply(text=result)

    def step(self):
        self.seen.append(list(self.jobs))
        self.entered.release()
        assert self.allowed.acquire(timeout=30)
        job = self.jobs.pop(0)
        if job == "crash":
            raise ZeroDivisionError("planted")
        return [(job, CallFailed("not_a_number", "NaN.") if job == "nan" else job.upper())]

    async def ask(self, *prompts):
        calls = [asyncio.create_task(self.worker(Generate(prompt=text))) for text in prompts]
        await asyncio.sleep(0)
        return calls

    async def in_a_step(self):
        assert await asyncio.to_thread(self.entered.acquire, timeout=30)


def test_jobs_join_and_leave_between_steps_and_results_come_one_by_one():
    async def main():
        script = Scripted()
        (first,) = await script.ask("a")
        await script.in_a_step()
        dropped, *others = await script.ask("b", "c", "too long", "nan", "d")
        dropped.cancel()
        await asyncio.wait([dropped])
        script.allowed.release()
        assert (await first).text == "A"
        await script.in_a_step()
        assert script.seen == [["a"], ["c", "nan", "d"]]
        assert not others[0].done()
        script.allowed.release(3)
        c, too_long, nan, d = await asyncio.gather(*others, return_exceptions=True)
        assert (c.text, d.text) == ("C", "D")
        assert (too_long.code, nan.code) == ("prompt_too_long", "not_a_number")
        await script.worker.close()

    asyncio.run(main())


def test_close_stops_after_the_current_step_and_answers_everyone():
    async def main():
        script = Scripted()
        calls = await script.ask("a", "b", "c")
        await script.in_a_step()
        closing = asyncio.create_task(script.worker.close())
        await asyncio.sleep(0)
        script.allowed.release(3)
        await closing
        first, *rest = await asyncio.gather(*calls, return_exceptions=True)
        assert (first.text, len(script.seen)) == ("A", 1)
        assert [type(error) for error in rest] == [RunStopped] * 2
        await script.worker.close()

    asyncio.run(main())


def test_a_crash_reaches_running_waiting_and_later_callers():
    async def main():
        script = Scripted()
        calls = await script.ask("crash", "a")
        await script.in_a_step()
        calls += await script.ask("b")
        script.allowed.release()
        await asyncio.wait(calls)
        for call in [*calls, *await script.ask("later")]:
            with pytest.raises(RunStopped, match="ZeroDivisionError: planted"):
                await call
        await script.worker.close()

    asyncio.run(main())


def test_a_failed_load_is_tried_once_and_reaches_every_caller():
    attempts = []

    def load():
        attempts.append(1)
        raise InputError("No weights.")

    async def main():
        worker = Worker("broken", load)
        calls = [worker(Generate(prompt="a")) for _ in range(3)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        await worker.close()
        return errors

    assert [str(error) for error in asyncio.run(main())] == ["No weights."] * 3
    assert attempts == [1]
