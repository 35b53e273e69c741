"""The bubblewrap command line: what generated code can see, and who it runs as."""

import sys
import sysconfig
from pathlib import Path

# The interpreter behind any virtual environment, whose packages stay out of sight.
PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()

# Not all of /usr: containers often keep the user's project in /usr/src.
_SYSTEM_LIBRARIES = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
)


def bubblewrap_command(bwrap: str, disk_bytes: int, *, as_root: bool) -> tuple[str, ...]:
    """Everything up to the program. `as_root` leaves it just the right to change its user."""
    command = [bwrap, "--die-with-parent", "--cap-drop", "ALL"]
    command += [f"--unshare-{space}" for space in ("ipc", "pid", "net", "uts", "cgroup-try")]
    if as_root:
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        command += ["--unshare-user", "--disable-userns"]
    command += ["--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):
        command += ["--size", str(disk_bytes), "--perms", "1777", "--tmpfs", scratch]
    command += _python_mounts()
    return (*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp")


def _python_mounts() -> list[str]:
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    # Beside the standard library lie libpython and, with conda, what its extensions link to.
    libraries = Path(sys.base_prefix, "lib").resolve()
    mounts = []
    for path in dict.fromkeys((*map(Path, _SYSTEM_LIBRARIES), libraries, stdlib, PYTHON)):
        # Folders that bubblewrap makes by itself are closed to other users.
        mounts += ["--dir", str(path.parent), "--ro-bind-try", str(path), str(path)]
    if (packages := stdlib / "site-packages").is_dir() and not packages.is_symlink():
        mounts += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    return mounts
