"""Workers on a Ray cluster, as the driver sees them."""

import asyncio
import pickle
import sys
from collections.abc import Callable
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
from evalsure.models.local import LocalModel
from evalsure.models.ray.link import Link
from evalsure.models.ray.options import ClusterOptions
from evalsure.models.ray.pool import Pool
from evalsure.models.ray.protocol import WorkerLost
from evalsure.models.ray.shares import divide
from evalsure.models.spec import ModelSpec, create_model

_REACHING_SECONDS = 5
_JOINING_SECONDS = 45
_STARTING_SECONDS = 120
_HIRING_SECONDS = 60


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
    fleet = RayFleet(partial(LocalModel, name), options, cluster)
    return Pool(model.name, fleet, options.concurrency)


class RayFleet:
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

    async def hire(self) -> "RayWorker | None":
        link, shares, number = self._link, self._shares, next(self._numbers)
        assert link is not None
        try:
            async with asyncio.timeout(_HIRING_SECONDS):
                node, host, version = await link.ask("hire", number, shares.cpus, shares.gpus)
        except TimeoutError:
            link.tell("dismiss", number)
            return None
        except WorkerLost:
            link.tell("dismiss", number)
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

    def dismiss(self) -> None:
        self.link.tell("dismiss", self.number)

    async def _ask(self, method: str, *arguments: object) -> Any:
        return await self.link.ask("call", self.number, method, *arguments)
