"""Runs one program against its tests, in a process of its own. Never imported.

The job arrives as JSON on standard input. Standard output carries "started", and then the job's
secret with the verdict, so that exiting early or printing cannot pass for success.
"""

import ast
import json
import os
import resource
import sys
import types
from typing import Any


def confine(job: dict[str, Any]) -> None:
    if job["uid"] is not None:
        os.setgroups([])
        os.setgid(job["uid"])
        os.setuid(job["uid"])
    for name, wanted in job["limits"].items():
        kind = getattr(resource, name)
        if name == "RLIMIT_AS" and sys.platform == "darwin":
            continue  # macOS rejects it
        # A second more of hard limit lets SIGXCPU arrive, which names the cause.
        hard = wanted + (name == "RLIMIT_CPU")
        ceiling = resource.getrlimit(kind)[1]
        if ceiling != resource.RLIM_INFINITY:
            hard = min(hard, ceiling)
        resource.setrlimit(kind, (min(wanted, hard), hard))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(".output", os.O_WRONLY | os.O_CREAT)  # a file, so its size is limited
    os.dup2(output, 1)
    os.dup2(output, 2)


def forgiving_demos(program: ast.Module) -> ast.Module:
    """A demonstration after the last definition may fail, as input() must here: the tests decide.

    It still runs, since it may set something up that the definitions need.
    """
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    defined = {it.name: at for at, it in enumerate(program.body) if isinstance(it, kinds)}
    signs = {"input", "print", "stdin", "argv", *defined}
    begun = False
    for at in range(max(defined.values(), default=len(program.body)) + 1, len(program.body)):
        statement = program.body[at]
        names = {getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(statement)}
        if begun := begun or bool(names & signs):
            forgive = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
            program.body[at] = ast.fix_missing_locations(ast.Try([statement], [forgive], [], []))
    return program


def first_compiling(programs: list[str]) -> types.CodeType:
    errors = []
    for program in programs:
        try:
            return compile(forgiving_demos(ast.parse(program, "solution")), "solution", "exec")
        except SyntaxError as error:
            errors.append(error)
    raise errors[0]


def failure(programs: list[str], tests: str) -> str:
    """Why the program fails, or nothing."""
    # Only the tests run as __main__: a reply's demonstration is not part of its answer.
    module = sys.modules["solution"] = types.ModuleType("solution")
    run = exec  # the program may rebind built-ins
    try:
        checks = compile(tests, "tests", "exec")
        run(first_compiling(programs), vars(module))
        sys.modules["__main__"] = module
        module.__name__ = "__main__"
        run(checks, vars(module))
    except SystemExit:
        return "The code exited before the tests finished"
    except BaseException as error:
        return describe(error, tests)
    return ""


def describe(error: BaseException, tests: str) -> str:
    cause = f"{type(error).__name__}: {str(error)[:150]}".removesuffix(": ")
    trace, line = error.__traceback__, ""
    while trace:
        if trace.tb_frame.f_code.co_filename == "tests":
            line = tests.split("\n")[trace.tb_lineno - 1].strip()
        trace = trace.tb_next
    return f"{cause}, at `{line[:150]}`" if line else cause


def main() -> None:
    job = json.load(sys.stdin)
    report, write, leave, pid = os.dup(1), os.write, os._exit, os.getpid
    own = pid()
    confine(job)
    write(report, b"started\n")
    verdict = failure(job["programs"], job["tests"])
    if pid() == own:  # not a fork of the program
        write(report, f"{job['secret']}<{verdict}>{job['secret']}".encode(errors="replace"))
    leave(0)


if __name__ == "__main__":
    main()
