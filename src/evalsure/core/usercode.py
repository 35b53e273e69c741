"""Loading and blaming the user's own Python: model functions, tasks and scorers."""

import ast
import dis
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import ValidationError

from evalsure.core.errors import InputError, suggestion
from evalsure.core.record import describe_invalid, digest, file_sha256
from evalsure.core.secrets import without_secrets

_PACKAGE = str(Path(__file__).parent.parent)
_moved_to: dict[Path, Path] = {}  # from our working folder, to where the user's code last went
_INSTALLED = {"site-packages", "dist-packages"}
_WRAPPED = ("__wrapped__", "func", "args", "keywords", "__func__", "__self__", "fget", "pattern")
_first_seen: dict[int, tuple[object, Any]] = {}  # by id: a cache or a log grows as it is used


@contextmanager
def users_working_folder() -> Iterator[None]:
    """The user's code keeps the working folder that it chose with os.chdir, and we keep ours."""
    ours = Path.cwd()
    if (theirs := _moved_to.pop(ours, None)) and theirs.is_dir():
        os.chdir(theirs)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):  # it went to a temporary folder, and deleted that
            _moved_to[ours] = Path.cwd()
        os.chdir(ours)


def load_module(path: Path) -> ModuleType:
    """Run a file as `python FILE` would find its neighbours, once for each of its versions."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    resolved = path.resolve()
    name = f"_evalsure_user_{digest(str(resolved), file_sha256(resolved))}"
    if name in sys.modules:
        return sys.modules[name]
    if str(resolved.parent) not in sys.path:
        sys.path.insert(0, str(resolved.parent))
    module = ModuleType(name)
    module.__file__ = str(resolved)
    sys.modules[name] = module
    try:
        # Compiled afresh: cached bytecode misses an edit made within the same second.
        source = importlib.util.decode_source(resolved.read_bytes())
        with users_working_folder():
            exec(compile(source, resolved, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} could not be loaded: {describe_exception(error)}") from None
    return module


@contextmanager
def blaming(what: str, fix: str = "") -> Iterator[None]:
    """Turn an exception in someone else's code into a message."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what}: {describe_exception(error)}. {fix}".strip()) from None


def refuse_async(function: object, place: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise InputError(f"{place} is async. Use a plain def, with asyncio.run inside if needed.")


def describe_exception(error: BaseException) -> str:
    """One line: the exception, and the last line of the user's code that it passed through."""
    if isinstance(error, ValidationError):
        cause = f"{error.title}: {describe_invalid(error)}"
    else:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    library = (_PACKAGE, sys.prefix, sys.base_prefix, "<frozen")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(library)]
    place = f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return without_secrets(cause)[:2000] + place


def named_function(spelling: str, kind: str, folder: Path = Path()) -> tuple[Any, str]:
    """What py:FILE:FUNCTION names, and a hash of its file."""
    file, _, name = spelling.removeprefix("py:").rpartition(":")
    if not file or not name:
        raise InputError(f'{kind} "{spelling}" names no function. Write py:FILE:FUNCTION.')
    path = folder / Path(file).expanduser()
    members = vars(load_module(path))
    if name not in members:
        usable = [key for key, each in members.items() if callable(each)]
        hint = suggestion(name, usable) if usable else "Define it there."
        raise InputError(f'{file} has no function "{name}". {hint}')
    return members[name], file_sha256(path)


def is_own(file: Path) -> bool:
    libraries = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
    installed = _INSTALLED.intersection(file.parts) or any(map(file.is_relative_to, libraries))
    return file.suffix == ".py" and not installed and file.is_file()


def code_hash(function: Any) -> str | None:
    """Of its code, and what that uses of its own package or the user's files. None if unknown."""
    named, assigned = {"__call__", "__init__"}, set[str]()

    def own(module: str) -> bool:
        home = getattr(function, "func", function).__module__.partition(".")[0]
        file = getattr(sys.modules.get(module), "__file__", None)
        return module.partition(".")[0] == home or is_own(Path(file or ""))

    def parts(value: Any, seen: dict[int, object]) -> object:
        if isinstance(value, str | bytes | Number | None):
            return repr(value)
        if id(value) in seen:
            return None
        seen[id(value)] = value
        if isinstance(value, dict | list | set):
            value = _first_seen.setdefault(id(value), (value, copy(value)))[1]
        if isinstance(value, set | frozenset):
            return sorted(digest(parts(each, {**seen})) for each in value)
        if isinstance(value, dict | list | tuple):
            return [parts(e, seen) for e in (value.items() if isinstance(value, dict) else value)]
        wraps = isinstance(value, partial | MethodType | property | re.Pattern)
        inside = [getattr(value, name, None) for name in _WRAPPED[: None if wraps else 1]]
        module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        if isinstance(value, FunctionType) and own(value.__globals__.get("__name__", "")):
            inside += _used_by(value, named, assigned)
        elif wraps or isinstance(value, FunctionType) or not own(module or ""):
            inside.append(getattr(value, "__name__", type(value).__name__))
        else:  # a module, a class or an instance, of which only the members named count
            members = getattr(value, "__dict__", {})
            if not (inspect.ismodule(value) or inspect.isclass(value)):
                members = _first_seen.setdefault(id(value), (value, copy(members)))[1]
            inside += [members[name] for name in sorted(named & {*members} - assigned)]
            inside += getattr(value, "__bases__", [type(value)])
        return [parts(each, seen) for each in inside]

    with suppress(Exception):  # the user's objects may raise anything
        while True:  # until it finds no more names
            before, found = len(named) + len(assigned), parts(function, {})
            if before == len(named) + len(assigned):
                return digest(found)
    return None


def _used_by(function: FunctionType, named: set[str], assigned: set[str]) -> list[object]:
    """Its body, without comments or layout, and the values that it reads. Adds to the two sets."""
    code, imported = function.__code__, {"__package__": function.__globals__.get("__package__")}
    nodes: list[Any] = []
    with suppress(OSError, SyntaxError):
        nodes = [
            node
            for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
            and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
            and len(node.args.args + node.args.posonlyargs) == code.co_argcount
        ]
    for node in (each for found in nodes for each in ast.walk(found)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            with suppress(Exception):
                exec(ast.unparse(node), imported)
        elif isinstance(node, ast.Global | ast.Nonlocal):  # state, which differs from run to run
            assigned.update(node.names)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node):
            del node.body[0]
    codes, read = [code], {**imported}
    for each in codes:
        codes += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        named.update(each.co_names)
        loads = (op.argval for op in dis.get_instructions(each) if op.opname == "LOAD_GLOBAL")
        read |= {name: function.__globals__.get(name) for name in loads}
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    read |= zip(code.co_freevars, cells, strict=True)
    body = [ast.unparse(node.body) for node in nodes] or _bytecode(code)
    values = (read[name] for name in sorted({*read} - assigned) if not name.endswith("__"))
    return [str(body), function.__defaults__, function.__kwdefaults__, *values]


def source_of(function: object) -> object:
    try:
        return inspect.getsource(function)  # type: ignore[arg-type]
    except (OSError, TypeError):  # typed at a prompt, or built in
        return _bytecode(getattr(function, "__code__", None))


def _bytecode(part: object) -> object:
    """Code and its constants, without the addresses and set orders that vary between processes."""
    if isinstance(part, CodeType):
        return [part.co_code.hex(), part.co_names, [_bytecode(one) for one in part.co_consts]]
    return sorted(map(repr, part)) if isinstance(part, frozenset) else repr(part)
