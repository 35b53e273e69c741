"""Which key goes to which host. Reads no key, and connects to nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalsure.core.record import Record

MODEL = "model"  # the role of the system under test


class KeyOptions(Record):
    """The variables that hold keys. Only the user names them: no task file can."""

    key_env: str | None = None
    judge_key_env: str | None = None
    attacker_key_env: str | None = None
    control_key_env: str | None = None
    user_key_env: str | None = None
    baseline_key_env: str | None = None

    @property
    def by_role(self) -> dict[str, str]:
        named = self.model_dump(exclude_none=True).items()
        return {name.removesuffix("key_env").rstrip("_") or MODEL: each for name, each in named}


@dataclass(frozen=True)
class Access:
    """A model's role, and all that decides which key it is sent."""

    role: str = MODEL
    models: Mapping[str, tuple[Any, str | None]] = field(default_factory=dict)  # spec and URL
    variables: Mapping[str, str] = field(default_factory=dict)  # both by role
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # this role's own
    # From its system file: where the URL is stated, how it is written, and the variables' values.
    url_place: str = ""
    url_shown: str = field(default="", repr=False)
    private: Sequence[str] = field(default=(), repr=False)


def key_flag(role: str) -> str:
    return "--key-env" if role == MODEL else f"--{role}-key-env"


def url_flag(role: str) -> str:
    return "--base-url" if role == MODEL else f"--{role}-url"


def allot_keys(
    hosts: Mapping[str, str], named: Mapping[str, str], default: str, homes: Sequence[str]
) -> dict[str, str | None]:
    """The variable whose key each role is sent, among the roles that use one API.

    The `default` variable goes to one host: the first of the provider's `homes` that is used, or
    else the model's. A variable `named` for the model also serves other roles on its host.
    """
    home = next((host for host in homes if host in hosts.values()), hosts.get(MODEL))
    by_host = {home: default}
    if MODEL in hosts and MODEL in named:
        by_host[hosts[MODEL]] = named[MODEL]
    return {role: named.get(role) or by_host.get(host) for role, host in hosts.items()}
