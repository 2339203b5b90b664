"""Refusing what cannot fit in memory, before the system ends the process for it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

ALWAYS_FITS = 2**24
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups: a group's limit, what it holds, and the part that is idle cache.
VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
VERSION_2 = "memory.max", "memory.current", "inactive_file"


def require_memory(size: int, way_out: str, subject: str = "the result") -> None:
    """Raise unless `size` bytes are free."""
    if size <= ALWAYS_FITS:
        return
    free, where = min(_room())
    if size > free:
        raise ValueError(
            f"{subject} needs {size / 1e9:,.2f} GB of memory and {max(free, 0) / 1e9:,.2f} GB is "
            f"free{where}. {way_out}"
        )


def _room() -> Iterator[tuple[int, str]]:
    """Yield the bytes that are left under each limit, and whose limit it is."""
    import psutil

    yield psutil.virtual_memory().available, ""
    for folder, files in _control_groups():
        # A group with no limit has no such file, or says "max".
        with contextlib.suppress(OSError, ValueError):
            limit, held = (int((folder / name).read_text()) for name in files[:2])
            yield limit - held + _idle_cache(folder, files[2]), " in this container or job"
    process = psutil.Process()
    if megabytes := _slurm_megabytes():
        yield megabytes * 2**20 - process.memory_info().rss, " in this Slurm job"
    if hasattr(process, "rlimit") and (most := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        yield most - process.memory_info().vms, " under ulimit -v"


def _control_groups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """Yield the process's groups and those above them, any of which may hold the limit."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, files = (CGROUPS / "memory", VERSION_1) if controllers else (CGROUPS, VERSION_2)
            group = Path(name.lstrip("/"))
            yield from ((root / each, files) for each in (group, *group.parents))


def _idle_cache(folder: Path, name: str) -> int:
    with contextlib.suppress(OSError):
        return int(
            dict(map(str.split, (folder / "memory.stat").read_text().splitlines())).get(name, 0)
        )
    return 0


def _slurm_megabytes() -> int:
    """Some clusters enforce a job's limit by polling, with no cgroup."""

    def number(name: str) -> int:
        return int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0

    return number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE")
