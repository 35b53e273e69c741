"""A Python function as a model, so that a whole application can be evaluated."""

import ast
import asyncio
import functools
import importlib.util
import inspect
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from pydantic import JsonValue

from evalsure.core.calls import Generate, Reply, Request, as_messages, cut_at_stop
from evalsure.core.errors import CallFailed, InputError, suggestion
from evalsure.core.model import (
    COMMON_OPTIONS,
    Application,
    Capability,
    Fingerprint,
    ModelOptions,
    model_fingerprint,
)
from evalsure.core.record import digest, file_sha256
from evalsure.core.registry import Entry
from evalsure.core.usercode import describe_exception, is_own, load_module, source_of
from evalsure.models.reported import FIELDS, Misshapen, reply_from, shape_of
from evalsure.models.threads import Returned, Threads

_ASYNC_CONCURRENCY = 16
_TIMEOUT = 600.0
# An exception that comes from a service below the function, whatever it was asked.
_OUTAGE = re.compile(
    r"(?i)rate.?limit|\b(429|503|529)\b|overload|quota|connection|unavailable|api.?key"
)

Function = Callable[..., Any]


class FunctionModel(Application):
    changes_unseen = True

    def __init__(
        self,
        name: str,
        function: Function,
        fingerprint: Fingerprint,
        options: ModelOptions,
        threads: Threads,
    ) -> None:
        self.keeps_state = _takes_session(name, function)
        self.name = name
        self._function = function
        self._fingerprint = fingerprint
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        # Applications are often not thread-safe.
        self.concurrency = options.concurrency or (_ASYNC_CONCURRENCY if self._is_async else 1)
        self._timeout = options.timeout or _TIMEOUT
        self._threads = threads
        self._on_loop_thread = False

    async def open(self) -> Fingerprint:
        self._slots = asyncio.Semaphore(self.concurrency)
        return self._fingerprint

    async def supports(self, capability: Capability) -> bool:
        return capability == "chat"

    async def __call__(self, request: Request) -> Reply:
        if not isinstance(request, Generate) or request.tools:
            message = f"{self.name} only replies to messages. Use a local or a served model."
            raise CallFailed("unsupported", message, transient=False)
        async with self._slots:
            started = time.perf_counter()
            value = await self._guarded(request)
            latency = time.perf_counter() - started
        if isinstance(value, str):
            return Reply(text=cut_at_stop(value, request.sampling.stop)[0], latency=latency)
        try:
            return reply_from(fields := self._fields(value), request.sampling.stop, latency)
        except Misshapen as wrong:
            shape = shape_of(fields[wrong.field])
            message = f'{self.name} returned {shape} as "{wrong.field}". Return {wrong.wanted}.'
            raise CallFailed("bad_reply", message) from None

    def _fields(self, value: object) -> Mapping[str, Any]:
        if not (isinstance(value, Mapping) and isinstance(value.get("text"), str)):
            what = "None" if value is None else f"a value of type {type(value).__name__}"
            what = shape_of(value) if isinstance(value, Mapping) else what
            fix = """Return the reply's text, or a dict that has it as "text"."""
            raise CallFailed("not_text", f"{self.name} returned {what}. {fix}")
        for key in (str(each) for each in value if each not in FIELDS):
            message = f'{self.name} returned the unknown key "{key}". {suggestion(key, FIELDS)}'
            raise CallFailed("bad_reply", message)
        return value

    def observed(self) -> dict[str, JsonValue]:
        notes: dict[str, JsonValue] = {
            "sampling": "Temperature, top-p, seed and the token limit do not reach a function."
        }
        if self._on_loop_thread:
            notes["timeout"] = "Not enforced: the function has to run on the calling thread."
        return notes

    async def close(self) -> None:
        """Nothing to release: a thread cannot be stopped, and idle ones end with the model."""

    async def _guarded(self, request: Generate) -> object:
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                value = await self._start(request)
                return await value if inspect.isawaitable(value) else value
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, GeneratorExit) or (task and task.cancelling()):
                raise  # the run is ending, which is not the function's failure
            if deadline.expired():
                message = f"{self.name} gave no reply in {self._timeout:g} s. Raise --timeout."
                raise CallFailed("timeout", message, own=True) from None
            message = f"{self.name} raised {describe_exception(error)}"
            said = message.removeprefix(self.name)
            raise CallFailed("exception", message, own=not _OUTAGE.search(said)) from None

    async def _start(self, request: Generate) -> object:
        def call() -> object:
            messages = as_messages(request.prompt)
            said = [{"role": m.role, "content": m.content} for m in messages]
            if not self.keeps_state:
                return self._function(said)
            return self._function(
                said, session=request.turn.session if request.turn else str(uuid4())
            )

        if self._is_async:
            return call()
        if not self._on_loop_thread:
            outcome = await asyncio.wrap_future(self._threads.submit(call))
            # sqlite3 names the only thread that may use a connection. It is this one if the
            # user's script connected and then passed us the function.
            if f"created in thread id {threading.get_ident()} " not in str(outcome.error):
                return outcome.unwrap()
            self._on_loop_thread = True
        return (await _between_tasks(call)).unwrap()


def _between_tasks(call: Callable[[], object]) -> asyncio.Future[Returned]:
    """Block the event loop on `call`, hiding the loop so that `call` may run one of its own."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Returned] = loop.create_future()

    def run() -> None:
        if not future.cancelled():
            asyncio._set_running_loop(None)
            outcome = Returned.of(call)
            asyncio._set_running_loop(loop)
            if not future.cancelled():
                future.set_result(outcome)

    loop.call_soon(run)
    return future


def create(name: str, options: ModelOptions, access: object) -> FunctionModel:
    spec, (file, _, function) = f"py:{name}", name.rpartition(":")
    if not file or not function.isidentifier():
        raise InputError(f'Model "{spec}" names no function. Write it as py:FILE:FUNCTION.')
    _check_options(options, spec)
    return from_file(spec, Path(file).expanduser(), function, options)


def from_plugin(spec: str, function: object, entry: Entry, options: ModelOptions) -> FunctionModel:
    if not callable(function):
        raise InputError(f"{entry.plugin} gave {function!r:.60} for {spec}. It must be a function.")
    _check_options(options, spec)
    module = entry.target.partition(":")[0]
    # Its other top-level modules are known only from the list of its files.
    files = (f for each in distributions(name=entry.plugin.split()[0]) for f in each.files or ())
    homes = {module.partition(".")[0], *(file.parts[0].removesuffix(".py") for file in files)}
    fingerprint = model_fingerprint(
        "function",
        spec,
        plugin=entry.plugin,
        source=digest(source_of(function)),
        imports=_hashed(_modules([module, getattr(function, "__module__", None) or module], homes)),
        model_version=options.model_version,
    )
    return FunctionModel(spec, function, fingerprint, options, Threads())


def _check_options(options: ModelOptions, name: str) -> None:
    options.allow_only(*COMMON_OPTIONS, "timeout", because=f"{name} is a Python function")
    options.require_chat(name)


def from_callable(function: Function, options: ModelOptions) -> FunctionModel:
    _check_options(options, "The model")
    inner, bound = function, []
    if isinstance(function, functools.partial):
        inner = function.func
        arguments = [*enumerate(function.args), *sorted(function.keywords.items())]
        bound = [pair for pair in arguments if isinstance(pair[1], str | int | float)]
    if not inspect.isroutine(inner) and not inspect.isclass(inner):
        inner = getattr(inner, "__wrapped__", type(inner))
    name = getattr(inner, "__name__", "function").strip("<>")
    fingerprint = model_fingerprint(
        "function",
        name,
        source=digest(source_of(inner), bound),
        imports=_around(inner),
        model_version=options.model_version,
    )
    return FunctionModel(name, function, fingerprint, options, Threads())


def _around(function: object) -> str | None:
    """Its module and what that imports. A script is left out: it also holds the run's options."""
    module = inspect.getmodule(function)
    if not (module and is_own(path := Path(getattr(module, "__file__", None) or ""))):
        return None
    own = {} if module.__name__ == "__main__" else {"": file_sha256(path)}
    return _hashed(own | imported_modules(path, module.__package__ or ""))


def _hashed(modules: dict[str, str]) -> str | None:
    return digest(modules) if modules else None


def from_file(spec: str, path: Path, name: str, options: ModelOptions) -> FunctionModel:
    threads = _threads_for(path.resolve())
    module = _load(path, name, threads)
    function = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        fix = suggestion(name, known) if known else f"Add: def {name}(messages): ..."
        raise InputError(f'{path} has no function "{name}". {fix}')
    fingerprint = model_fingerprint(
        "function",
        f"{path.name}:{name}",
        source=file_sha256(path),
        imports=_hashed(imported_modules(path)),
        model_version=options.model_version,
    )
    return FunctionModel(spec, function, fingerprint, options, threads)


@functools.cache
def _threads_for(path: Path) -> Threads:
    """A file is loaded once in a process, so later runs need the thread that loaded it."""
    return Threads()


def _load(path: Path, name: str, threads: Threads) -> ModuleType:
    """Run the file on the thread that will call the function."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if not re.search(rb"^async def %b\b" % name.encode(), source, re.MULTILINE):
        outcome = threads.submit(lambda: load_module(path)).result()
        if "only works in main thread" not in str(outcome.error):  # it sets a signal handler
            module: ModuleType = outcome.unwrap()
            return module
    return load_module(path)


def _takes_session(name: str, function: Function) -> bool:
    """Raises if it cannot be called. A `session` that is bound to something else stays so."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        # A decorator that takes anything passes the session on.
        declared = inspect.signature(function).parameters
    except ValueError:  # a built-in that does not say
        return False
    session = declared.get("session")
    bound = isinstance(function, functools.partial) and "session" in function.keywords
    if session and not bound and _is_open(session):
        with suppress(TypeError):
            signature.bind([], session="")
            return True
    try:
        signature.bind([])
    except TypeError:
        raise InputError(
            f"{name} takes ({', '.join(signature.parameters)}). It must take one argument, a list "
            'of {"role", "content"} dicts, and may take a second named session.'
        ) from None
    return False


def _is_open(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty or isinstance(parameter.default, str | None)


def imported_modules(path: Path, package: str = "") -> dict[str, str]:
    """The hash of each, by its name: those imported indirectly, or inside a function, too.

    The standard library and installed packages are left out.
    """
    return _modules([*_names_in(path, package)])


def _modules(waiting: list[str], homes: Collection[str] = ()) -> dict[str, str]:
    """Packages among `homes` count although they are installed."""
    found: dict[str, str] = {}
    tried = set()
    while waiting:
        if (name := waiting.pop()) in tried:
            continue
        tried.add(name)
        waiting.append(name.rpartition(".")[0] or name)  # its package runs first
        file = Path(((spec := _spec(name)) and spec.origin) or "")
        if spec and (is_own(file) or (name.partition(".")[0] in homes and file.is_file())):
            found[name] = file_sha256(file)
            waiting += _names_in(file, spec.parent or "")
    return found


def _names_in(path: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # the application will say so, if it ever imports this
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield from (f"{base}.{each.name}" for each in node.names)  # each may be a module


def _spec(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec` would run the packages above a submodule."""
    package, _, last = name.rpartition(".")
    if not package:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # already loaded, and not from a file, as __main__ may be
            return None
    above = _spec(package)
    for folder in (above and above.submodule_search_locations) or ():
        for file in (Path(folder, last, "__init__.py"), Path(folder, f"{last}.py")):
            if file.is_file():
                return importlib.util.spec_from_file_location(name, file)
        if Path(folder, last).is_dir():  # a package with no __init__.py
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = [str(Path(folder, last))]
            return spec
    return None
