"""Starts each command by a fork, so that what all of them import is imported only once.

The command is still `python -m evalsure` in a process of its own. A test of what is imported, or
one that sets a variable which Python reads at its start, gets a new interpreter instead.
Each line of the input is a request, and each line of the output an exit code.
"""

import gc
import json
import os
import runpy
import signal
import sys
from importlib import import_module

LIBRARIES = (
    "aiohttp asyncio charset_normalizer click filelock jinja2.sandbox numpy pydantic.main regex "
    "rich.console rich.progress rich.table scipy.special sqlite3 yaml "
    "evalsure.api.comparing evalsure.api.running evalsure.cli.run evalsure.scorers.answers"
)


def become(request):
    for number, path in enumerate((os.devnull, request["stdout"], request["stderr"])):
        os.dup2(
            opened := os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number
        )
        os.close(opened)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:], sys.path[0] = request["args"], request["cwd"]
    signal.alarm(request["timeout"])
    runpy.run_module("evalsure", run_name="__main__", alter_sys=True)


def serve():
    for name in LIBRARIES.split():
        import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return become(json.loads(line))
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return None


if __name__ == "__main__":
    serve()
