"""Dividing a cluster's processors among workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalsure.core.errors import InputError
from evalsure.core.wording import counted

# A compromise: each worker holds a copy of the weights, and small products do not fill many cores.
_USUAL_CPUS = 4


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
