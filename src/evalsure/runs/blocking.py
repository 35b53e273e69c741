"""Running a coroutine from ordinary code, in a script or in a notebook."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any


def run_blocking(coroutine: Coroutine[Any, Any, None]) -> None:
    """An interrupt cancels the coroutine, waits for it to clean up, and is raised again."""
    if not _loop_is_running():
        asyncio.run(coroutine)
        return
    # A notebook's own loop occupies this thread.
    with ThreadPoolExecutor(1) as thread:
        runner = asyncio.Runner()
        loop = thread.submit(runner.get_loop).result()
        task = loop.create_task(coroutine)
        done = thread.submit(loop.run_until_complete, task)
        try:
            while not wait([done], timeout=0.1).done:  # an endless wait misses interrupts
                pass
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
        finally:
            thread.submit(runner.close).result()
    done.result()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
