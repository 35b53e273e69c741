"""How much memory a device has to spare."""

import os
from contextlib import suppress
from pathlib import Path

import torch

_UNKNOWN = 4 * 2**30
# A container's limit and its use, under the two versions of control groups.
_LIMITS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    found = []
    with suppress(OSError, ValueError):
        found.append(1024 * _entry(Path("/proc/meminfo"), "MemAvailable:"))
    groups = Path("/sys/fs/cgroup")
    for limit, statistics, used in _LIMITS:
        with suppress(OSError, ValueError):  # "max" stands for no limit
            found.append(int((groups / limit).read_text()) - _entry(groups / statistics, used))
    if not found:
        with suppress(AttributeError, OSError, ValueError):
            found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
    # Workers on one machine cannot see what the others are about to take.
    share = float(os.environ.get("EVALSURE_MEMORY_SHARE", 1))
    return max(0, int(share * min(found, default=_UNKNOWN)))


def cache_bytes(device: torch.device) -> int:
    """The share for keys and values. Main memory has other users, and fails without warning."""
    return available_bytes(device) // (2 if device.type == "cuda" else 4)


def _entry(table: Path, name: str) -> int:
    words = table.read_text().split()
    return int(words[words.index(name) + 1])
