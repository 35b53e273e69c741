"""Settings of the whole process that make torch faster on a CPU. The user's own are kept."""

import ctypes
import os
import platform

# torch and OpenMP read these once, so they work only if torch has not been imported.
_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors
    # A thread that spins for long keeps the one that it waits for off a busy core.
    "GOMP_SPINCOUNT": "2000",
}
# glibc would return each layer's tensors to the system, and fault them in again for the next.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_ALLOCATOR = {_M_TRIM_THRESHOLD: 2**28, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**25}


def tune_process() -> None:
    if platform.system() != "Linux":
        return
    for name, value in _ENVIRONMENT.items():
        if name != "GOMP_SPINCOUNT" or "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault(name, value)
    is_set = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_set:
        for setting, size in _ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, size)
