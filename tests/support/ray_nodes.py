"""Real Ray nodes on loopback, each under a process of its own, and a model to put on them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

from evalsure.core.calls import Reply
from evalsure.core.errors import CallFailed, InputError, RunStopped


class Node:
    """One CPU. The environment must hold `link.ENVIRONMENT`, and a token."""

    def __init__(self, folder, **settings):
        import psutil

        self.process = psutil.Popen(
            [sys.executable, "-m", __name__, folder, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address, "the node did not start"

    def actors(self):
        return [each for each in self.process.children(recursive=True) if is_actor(each)]

    def kill(self):
        import psutil

        if self.process.poll() is None:
            for process in [*self.process.children(recursive=True), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.communicate()


def is_actor(process):
    import psutil

    with suppress(psutil.NoSuchProcess):
        return "ray::EngineActor" in " ".join(process.cmdline())
    return False


class Scripted:
    """Does what the prompt says, or else repeats it."""

    concurrency = 8

    def __init__(self, options):
        self.cancelled = 0

    async def open(self):
        return {"model": "scripted"}

    async def __call__(self, request):
        match request.prompt:
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "fail":
                raise CallFailed("too_long", "It is too long.", transient=False)
            case "refuse":
                raise InputError("A weight is missing.")
            case "stop":
                raise RunStopped("The disk is full.")
            case "hang":
                try:
                    await asyncio.Event().wait()
                finally:
                    self.cancelled += 1
        return Reply(text=request.prompt, logprobs=(-0.1, float("-inf")))

    def observed(self):
        return {"cancelled": self.cancelled, "omp": os.environ["OMP_NUM_THREADS"]}


if __name__ == "__main__":
    from evalsure.models.ray import node

    settings = json.loads(sys.argv[2])
    os.environ |= settings.pop("environment", {})
    started = node.start_node(sys.argv[1], num_cpus=1, num_gpus=0, **settings)
    print(started.gcs_address, flush=True)
    sys.stdin.read()  # until the tests end, however they do
