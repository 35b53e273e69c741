"""Loading and blaming the user's own Python: model functions, tasks and scorers."""

import ast
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent
from types import CodeType, ModuleType
from typing import Any

from pydantic import ValidationError

from evalsure.core.errors import InputError, suggestion
from evalsure.core.record import describe_invalid, digest, file_sha256
from evalsure.core.secrets import without_secrets

_PACKAGE = str(Path(__file__).parent.parent)
_moved_to: dict[Path, Path] = {}  # from our working folder, to where the user's code last went
# What a play asks of a model is the system's to mend, all but where the reply is stopped.
_ASKS, _STOPS = re.compile(r"\[.target.\]$|\.chat$").search, re.compile(r"stop=[^])]*").findall
_INSTALLED = {"site-packages", "dist-packages"}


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


def code_hash(function: Any, *, prompts: bool = True) -> str | None:
    """Of its source, the user's functions that it names, and the lines that set its globals."""
    found, value = dict[object, object](), r"[^#\n]*" if prompts else r"[-.\d]*"
    named, home = [root := getattr(function, "func", function)], getattr(root, "__module__", "")
    with suppress(Exception):  # it has no source, or the user's objects raise
        for each in map(inspect.unwrap, named):
            code = (each := each if hasattr(each, "__code__") else each.__call__).__code__
            if each in found or not (each.__module__ == home or is_own(Path(code.co_filename))):
                continue
            tree: Any = ast.parse(dedent(inspect.getsource(each)))
            for node in [*ast.walk(tree)]:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    del node.body[: bool(ast.get_docstring(node))]
                elif not prompts and isinstance(node, ast.Constant) and " " in str(node.value):
                    node.value = "prose"
                elif not prompts and isinstance(node, ast.Call) and _ASKS(ast.unparse(node.func)):
                    node.args = [ast.Name(stop) for stop in _STOPS(ast.unparse(node))]
            names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - {*code.co_varnames}
            lines = rf"(?m)^(?:{'|'.join(map(re.escape, names))})(?::.*)? *= *({value})"
            found[each] = ast.unparse(tree), re.findall(lines, "".join(inspect.findsource(each)[0]))
            used = [*map(each.__globals__.get, sorted(names))]
            used += [vars(m).get(n) for m in used if inspect.ismodule(m) for n in code.co_names]
            named += [one for one in used if inspect.isfunction(inspect.unwrap(one))]
    return digest([*found.values()]) if found else None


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


def relative_to(folder: Path, spec: Any) -> Any:
    """In a user's file, the FILE of py:FILE:FUNCTION is found from that file's folder."""
    if not (isinstance(spec, str) and spec.startswith("py:") and spec.count(":") > 1):
        return spec
    file, _, function = spec.removeprefix("py:").rpartition(":")
    return f"py:{folder / Path(file).expanduser()}:{function}"
