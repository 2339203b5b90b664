"""Timing, in this process and in new ones, and the check that two programs learned alike."""

import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats

ROOT = Path(__file__).resolve().parents[2]
FEWEST_RUNS_TO_COMPARE = 8

# A child's peak memory starts from its parent's, so a small parent stands in between.
LAUNCHER = """
import json, os, resource, subprocess, sys, time
cores, *command = sys.argv[1:]
if int(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
began = time.perf_counter()
output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
seconds = time.perf_counter() - began
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output]))
"""


class Timing(NamedTuple):
    learned: np.ndarray
    steps: int
    seconds: float
    compile_seconds: float

    @property
    def rate(self):
        """Millions of steps a second."""
        return self.steps / self.seconds / 1e6


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def clock(work):
    """Return the seconds that `work()` takes, and its result."""
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def time_work(work, rehearsal):
    """Time `work`, best of up to 7 in a second, after a `rehearsal` that compiles the same code."""
    cold, warm = (clock(rehearsal)[0] for _ in range(2))
    times = []
    while sum(times) < 1 and len(times) < 7:
        seconds, (learned, steps) = clock(work)
        times.append(seconds)
    return Timing(learned, int(steps.sum(dtype=np.int64)), min(times), max(cold - warm, 0))


@functools.cache
def time_case(case, way):
    """Time a case with "numba", "kernel" or "xla"."""

    def work(case):
        return case.with_numba if way == "numba" else functools.partial(case.with_jaxtd, way)

    return time_work(work(case), work(case.rehearsal()))


def agree(first, second):
    """Return whether two samples shaped (alpha, run) have one mean, or None if they are too few."""
    if min(first.shape[1], second.shape[1]) < FEWEST_RUNS_TO_COMPARE:
        return None
    samples = first.mean(0), second.mean(0)
    if not any(map(np.ptp, samples)):
        return bool(np.isclose(samples[0][0], samples[1][0]))
    return bool(scipy.stats.ttest_ind(*samples, equal_var=False).pvalue > 1e-5)


def in_new_process(*arguments, cores=0, **environment):
    """Run Python with these arguments, on so many `cores` if not 0."""
    command = [sys.executable, "-c", LAUNCHER, str(cores), sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | environment)
    return Process(*json.loads(output))
