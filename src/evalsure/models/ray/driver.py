"""Workers on a Ray cluster, as the driver sees them."""

import asyncio
import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, cast

from pydantic import JsonValue

from evalsure.core.calls import Reply, Request
from evalsure.core.errors import InputError, RunStopped, install_hint
from evalsure.core.model import Capability, Fingerprint, Model, ModelOptions
from evalsure.core.version import __version__
from evalsure.core.wording import counted
from evalsure.models.local.model import LocalModel
from evalsure.models.ray import ClusterOptions
from evalsure.models.ray.pool import Pool
from evalsure.models.ray.protocol import HEADER, Response, WorkerLost, failure, frame, unwrap
from evalsure.models.spec import ModelSpec, create_model

_REACHING_SECONDS = 5
_JOINING_SECONDS = 45
_STARTING_SECONDS = 120
_START_SECONDS = 60

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system this keeps Ray from finding the machine's address by
    # opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # would start a cluster with Ray's defaults
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the working folder
}
_LONGEST_TEMP_PATH = 20  # Ray's sockets lie deep below it, and their paths have a limit
_CLOSING_SECONDS = 15

# A compromise: each worker holds a copy of the weights, and small products do not fill many cores.
_USUAL_CPUS = 4


def create_pool(spec: ModelSpec, options: ModelOptions, cluster: ClusterOptions) -> Pool:
    """The local model that `spec` names, to be spread over the cluster once it is opened."""
    model = create_model(spec, options)
    if not isinstance(spec, str) or not isinstance(model, LocalModel):
        raise InputError(
            f"--cluster spreads a local model, given as a Hub id or a folder, which {model.name} "
            "is not. Leave it out, and use --concurrency for more calls at once."
        )
    if options.device not in (None, "cpu", "cuda"):
        raise InputError(
            f"A cluster gives each worker its own device, so --device {options.device} does not "
            "apply. Use cpu or cuda."
        )
    if sys.platform == "win32":
        raise InputError("--cluster needs Linux or macOS. On Windows, use WSL.")
    if not all(map(find_spec, ("ray", "psutil"))):
        raise InputError(
            f"--cluster needs Ray, which is not installed. {install_hint('local,ray')}"
        )
    name = spec.removeprefix("hf:")
    if (folder := Path(name).expanduser()).exists():  # workers have working folders of their own
        name = str(folder.absolute())
    ray_cluster = RayCluster(partial(LocalModel, name), options, cluster)
    return Pool(model.name, ray_cluster, options.concurrency)


class RayCluster:
    """`build` is pickled, and called in each worker."""

    def __init__(
        self, build: Callable[[ModelOptions], Model], options: ModelOptions, cluster: ClusterOptions
    ) -> None:
        self._build = build
        self._options = options
        self._cluster = cluster
        self._link: Link | None = None
        self._numbers = count()

    async def connect(self) -> int:
        nodes = await (self._join() if self._cluster.endpoint else self._start())
        self._shares = divide(nodes, self._cluster.workers, self._options.device)
        return self._shares.workers

    async def start(self) -> "RayWorker | None":
        link, shares, number = self._link, self._shares, next(self._numbers)
        assert link is not None
        try:
            async with asyncio.timeout(_START_SECONDS):
                node, host, version = await link.ask("start", number, shares.cpus, shares.gpus)
        except TimeoutError:
            link.tell("stop", number)
            return None
        except WorkerLost:
            link.tell("stop", number)
            raise
        if version != __version__:
            raise InputError(
                f"The node {host} has evalsure {version}, and this machine {__version__}. "
                "Install the same version on both."
            )
        device = self._options.device if shares.gpus else "cpu"
        recipe = partial(self._build, self._options.model_copy(update={"device": device}))
        return RayWorker(link, number, node, host, pickle.dumps(recipe), max(1, shares.cpus))

    async def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()

    async def _start(self) -> list[dict[str, float]]:
        try:
            return await self._connect(None, _STARTING_SECONDS)
        except RunStopped as error:
            raise RunStopped(f"Ray did not start on this machine. {error}") from None

    async def _join(self) -> list[dict[str, float]]:
        address = self._cluster.cluster
        assert self._cluster.endpoint is not None
        try:  # Ray would go on trying for minutes
            async with asyncio.timeout(_REACHING_SECONDS):
                _, writer = await asyncio.open_connection(*self._cluster.endpoint)
        except (OSError, UnicodeError) as error:
            raise RunStopped(
                f"{address}: no Ray cluster answers there ({str(error) or 'timed out'}). Check the "
                "address, or use --cluster ray to start one on this machine."
            ) from None
        writer.close()
        try:
            return await self._connect(address, _JOINING_SECONDS)
        except RunStopped as error:
            raise RunStopped(
                f"{address}: could not join this cluster. {error} Use its versions of Ray and "
                "Python, and its token. From a machine that is not one of its nodes, give the "
                "client port, as in ray://HOST:10001."
            ) from None

    async def _connect(self, address: str | None, seconds: float) -> list[dict[str, float]]:
        self._link = Link(own_cluster=address is None)
        await self._link.open()
        try:
            async with asyncio.timeout(seconds):
                return cast(list[dict[str, float]], await self._link.ask("connect", address))
        except TimeoutError:
            raise RunStopped(f"There was no answer in {seconds} seconds.") from None


class Link:
    def __init__(self, *, own_cluster: bool) -> None:
        root = tempfile.gettempdir()
        self._folder = tempfile.mkdtemp(
            prefix="evalsure", dir=root if len(root) <= _LONGEST_TEMP_PATH else "/tmp"
        )
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._socket, theirs = socket.socketpair()
        relay = [sys.executable, "-P", "-m", "evalsure.models.ray.relay"]
        with theirs:
            self._process = subprocess.Popen(
                [*relay, str(theirs.fileno()), self._folder],
                env=_environment(own_cluster),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the driver, which then hangs up
            )
        self._tickets = count(1)
        self._waiting: dict[int, asyncio.Future[Response]] = {}
        self._ended: Response | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket)
        self._listener = asyncio.create_task(self._listen(reader))

    async def ask(self, method: str, *arguments: object) -> Any:
        if self._ended:
            return unwrap(self._ended)
        ticket = next(self._tickets)
        self._waiting[ticket] = answer = asyncio.get_running_loop().create_future()
        self.tell(method, *arguments, ticket=ticket)
        try:
            return unwrap(await answer)
        except asyncio.CancelledError:
            self.tell("cancel", ticket=ticket)
            raise
        finally:
            del self._waiting[ticket]

    def tell(self, method: str, *arguments: object, ticket: int = 0) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(ticket, method, arguments))

    def close(self) -> None:
        """Blocks until the relay has ended, so that no cancellation can cut that short."""
        self._end("The cluster was closed before it answered.")
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._writer:
            self._writer.transport.abort()
            self._listener.cancel()
        else:
            self._socket.close()
        try:
            self._process.wait(_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                (size,) = HEADER.unpack(await reader.readexactly(HEADER.size))
                ticket, outcome = pickle.loads(await reader.readexactly(size))
                if (answer := self._waiting.get(ticket)) and not answer.done():
                    answer.set_result(outcome)
        self._end(f"The connection to the Ray cluster was lost{self._last_words()}.")

    def _end(self, message: str) -> None:
        self._ended = self._ended or failure(RunStopped(message))
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(self._ended)

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        errors = [line for line in lines if "Error" in line or "Failed" in line]
        return f" ({errors[-1].strip():.300})" if errors else ""


@dataclass
class RayWorker:
    link: Link
    number: int
    node: str
    host: str
    recipe: bytes
    threads: int
    concurrency: int = 1
    observed: dict[str, JsonValue] = field(default_factory=dict)

    async def open(self) -> Fingerprint:
        try:
            fingerprint, self.concurrency = await self._ask("open", self.recipe, self.threads)
        except (InputError, RunStopped) as error:
            raise type(error)(f"On the node {self.host}: {error}") from None
        return cast(Fingerprint, fingerprint)

    async def supports(self, capability: Capability) -> bool:
        return bool(await self._ask("supports", capability))

    async def __call__(self, request: Request) -> Reply:
        reply, observed = await self._ask("answer", request.model_dump_json())
        self.observed = {"threads": self.threads, **observed}
        return Reply.model_validate_json(reply)

    def stop(self) -> None:
        self.link.tell("stop", self.number)

    async def _ask(self, method: str, *arguments: object) -> Any:
        return await self.link.ask("call", self.number, method, *arguments)


def _environment(own_cluster: bool) -> dict[str, str]:
    environment = os.environ | ENVIRONMENT
    if own_cluster:
        environment.pop("RAY_REDIS_ADDRESS", None)
        # Loopback is open to the machine's other users.
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return environment


@dataclass(frozen=True)
class Shares:
    """How many workers there are, and what each one reserves."""

    workers: int
    cpus: int
    gpus: int = 0


def divide(nodes: Sequence[Mapping[str, float]], workers: int | None, device: str | None) -> Shares:
    """`nodes` holds each node's resources, under Ray's names."""
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    gpus = [int(node.get("GPU", 0)) for node in nodes]
    if device == "cuda" or (device is None and any(gpus)):
        _require(workers, sum(gpus), "GPU", " or use --device cpu")
        beside = min(cpu // gpu for cpu, gpu in zip(cpus, gpus, strict=True) if gpu)
        return Shares(workers or sum(gpus), min(beside, _USUAL_CPUS), gpus=1)
    _require(workers, sum(cpus), "CPU")

    def fitting(size: int) -> int:
        return sum(cpu // size for cpu in cpus)

    if workers is None:
        size = min(_USUAL_CPUS, max(cpus))
        return Shares(fitting(size), size)
    return Shares(workers, max(n for n in range(1, max(cpus) + 1) if fitting(n) >= workers))


def _require(workers: int | None, present: int, kind: str, otherwise: str = "") -> None:
    if not present:
        raise InputError(f"The cluster has no {kind}. Add a node with one{otherwise}.")
    if workers and workers > present:
        raise InputError(
            f"The cluster has {counted(present, kind)}, too few for {workers:,} workers. "
            f"Use --workers {present}, or add nodes."
        )
