"""Content hashes. They are stored in runs, so their definitions must never change."""

import hashlib
import json
from pathlib import Path
from typing import Any

_encode = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), default=lambda record: record.identity()
).encode


def digest(*parts: Any) -> str:
    """128 bits of the SHA-256 of `parts` (JSON values and records) as canonical JSON."""
    return hashlib.sha256(_encode(parts).encode()).hexdigest()[:32]


def seed_from(*parts: Any) -> int:
    """A seed that depends only on `parts`. It has 31 bits, the most that all servers take."""
    return int(digest(*parts)[:8], 16) >> 1


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
