"""Whether some runs would repay a GPU, judged on the CPU."""

import time
import weakref

from jaxtd.engines.base import Work
from jaxtd.engines.cpu import KernelEngine
from jaxtd.system.nvidia import may_have_card

FEWEST_RUNS_PER_CORE = 256
"""A core takes as many steps as about a hundred of a card's threads."""
CARD_BYTES = 2**32
"""About the most state that a card is given at once."""
BUILD_SECONDS = 0.7
"""To compile and check a program for a card."""
START_SECONDS = 2.0
"""To start JAX's GPU client and the card, once in a process."""
PROBED_SHARE = 32


class Ledger:
    """The CPU's seconds on wide work. A cost is paid once work worth as much has come."""

    def __init__(self) -> None:
        self._seconds: weakref.WeakKeyDictionary[KernelEngine, float] = weakref.WeakKeyDictionary()
        self._in_all = 0.0

    def card_would_pay(self, cpu: KernelEngine, work: Work) -> bool:
        """Note some work, and return whether it should go to a card if there is one."""
        at_once = min(work.runs, CARD_BYTES // cpu.run_bytes)
        if at_once < FEWEST_RUNS_PER_CORE * cpu.workers or not may_have_card():
            return False
        spent = self._seconds.get(cpu, 0.0)
        owed = max(BUILD_SECONDS - spent, BUILD_SECONDS + START_SECONDS - self._in_all)
        if owed <= 0:
            return True
        seconds = estimated_seconds(cpu, work, enough=owed)
        self._seconds[cpu], self._in_all = spent + seconds, self._in_all + seconds
        return seconds >= owed


def estimated_seconds(cpu: KernelEngine, work: Work, enough: float) -> float:
    """Time a sample of the runs, until they end or the whole is known to take `enough`."""
    per_core = work.runs / cpu.workers
    most = min(cpu.batch_runs, cpu.batch_bytes // cpu.run_bytes, int(per_core / PROBED_SHARE))
    count = max(most, cpu.lanes)
    batch, began = cpu.batch(work.shared, work.sample(count)), time.perf_counter()
    while True:
        running = batch.advance(work.shared)
        seconds = (time.perf_counter() - began) * per_core / count
        if not running or seconds >= enough:
            return seconds
