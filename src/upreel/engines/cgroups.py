"""The limits on CPU time and memory that a container or a systemd unit sets, through cgroups v1 or v2."""

from collections.abc import Iterator
from math import inf
from pathlib import Path, PurePosixPath

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_limit() -> float:
    """In cores, and possibly a fraction. Infinite if there is none."""
    quotas = [_numbers(folder / "cpu.max") for folder in _folders("")]
    quotas += [_numbers(each / "cpu.cfs_quota_us") + _numbers(each / "cpu.cfs_period_us") for each in _folders("cpu")]
    return min((quota[0] / quota[1] for quota in quotas if len(quota) == 2), default=inf)


def memory_limit() -> float:
    """In bytes. Infinite if there is none. `memory.high` counts, because above it a process all but stops."""
    files = [folder / name for folder in _folders("") for name in ("memory.max", "memory.high")]
    files += [folder / "memory.limit_in_bytes" for folder in _folders("memory")]
    return min((limit for file in files for limit in _numbers(file)), default=inf)


def _folders(controller: str) -> Iterator[Path]:
    """This process's group and every group above it, as their limits all apply. In v2 the controller is "".

    Some need not exist: a container often has its own group mounted as the root, but is told the host's path for it.
    """
    yield MOUNT / controller
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (MOUNT / controllers / each for each in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """Those above zero, which leaves out both ways to write no limit: `max` and -1."""
    return [int(word) for word in _text(file).split() if word.isdecimal() and int(word)]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
