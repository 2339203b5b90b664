"""How many threads are worth starting."""

import os


def usable_cores() -> int:
    """Return the number of cores that this process may use at present."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
