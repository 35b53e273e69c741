"""A local model spread over a Ray cluster. Ray itself is imported only in other processes."""

import re
from typing import Self

from pydantic import Field, model_validator

from evalsure.core.record import Record

_ADDRESS = re.compile(r"(?:ray://)?([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", re.ASCII)


class ClusterOptions(Record):
    cluster: str | None = None  # "ray" for a new one on this machine, or an address
    workers: int | None = Field(default=None, ge=1, le=4096)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cluster is None and self.workers:
            raise ValueError("--workers needs a cluster. Add --cluster ray")
        if self.cluster not in (None, "ray") and not self.endpoint:
            raise ValueError(
                "--cluster takes ray, for a new cluster on this machine, or the address of a "
                "running one: HOST:PORT or ray://HOST:PORT"
            )
        return self

    @property
    def endpoint(self) -> tuple[str, int] | None:
        """The host and port of an existing cluster."""
        match = _ADDRESS.fullmatch(self.cluster or "")
        if match and 0 < int(match[2]) < 2**16:
            return match[1].strip("[]"), int(match[2])
        return None
