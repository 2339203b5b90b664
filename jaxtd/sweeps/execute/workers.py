"""Threads that run blocks. Engines free the GIL. Files and other hosts are left to the caller."""

import collections
import contextlib
import queue
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jaxtd.sweeps.results.pieces import Kind, Piece, failure
from jaxtd.sweeps.results.schema import Block

POLL_SECONDS = 0.05


class Workers:
    """While open, runs gangs in order. Ctrl-C becomes a piece, so that it tears nothing."""

    def __init__(
        self,
        gangs: Iterable[list[Block]],
        run_gang: Callable[[list[Block], threading.Event], Iterator[Piece]],
        threads: int,
    ) -> None:
        self.stop = threading.Event()
        self.error: Exception | None = None
        self._gangs, self._run_gang = collections.deque(gangs), run_gang
        self._wanted = min(threads, len(self._gangs))
        self._active = 0
        # Bounded, so that a slow disk holds the workers back before memory fills.
        self._pieces: queue.Queue[Piece | None] = queue.Queue(2 * self._wanted + 2)
        self._interrupted = False
        self._catches_interrupts = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )

    def __enter__(self) -> Workers:
        if self._catches_interrupts:
            signal.signal(signal.SIGINT, self._interrupt)
        for _ in range(self._wanted):
            threading.Thread(target=self._work, name="jaxtd").start()
            self._active += 1
        return self

    def __exit__(self, *_: Any) -> None:
        if self._catches_interrupts:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self.stop.set()
        while self._active:
            self.collect()

    @property
    def busy(self) -> bool:
        return self._active > 0

    def collect(self) -> list[Piece]:
        """Return the pieces that are ready, after a short wait if there are none."""
        arrived: list[Piece | None] = []
        with contextlib.suppress(queue.Empty):
            arrived.append(self._pieces.get(timeout=POLL_SECONDS))
        arrived += [self._pieces.get() for _ in range(self._pieces.qsize())]
        pieces = [piece for piece in arrived if piece is not None]
        self._active -= len(arrived) - len(pieces)
        return pieces + [Piece(Kind.INTERRUPT, {})] * self._interrupted

    def _interrupt(self, *_: Any) -> None:
        self._interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    def _work(self) -> None:
        try:
            while not self.stop.is_set() and (gang := self._next_gang()):
                for piece in self._run_gang(gang, self.stop):
                    self._pieces.put(piece)
        except Exception as error:
            self.error = error
            self._pieces.put(failure(f"{type(error).__name__}: {error}"))
        finally:
            self._pieces.put(None)

    def _next_gang(self) -> list[Block] | None:
        try:
            return self._gangs.popleft()
        except IndexError:
            return None
