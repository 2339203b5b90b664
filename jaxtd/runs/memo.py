"""Traces that are kept by what they compute, so that equal code is compiled once."""

import collections
import threading
from collections.abc import Hashable
from typing import Protocol

MOST_KEPT = 128


class Trace(Protocol):
    def is_intact(self) -> bool: ...


class Memo[Kept: Trace]:
    """The latest `MOST_KEPT` traces."""

    def __init__(self) -> None:
        self._kept = collections.OrderedDict[Hashable, Kept]()
        self._lock = threading.Lock()

    def find(self, key: Hashable) -> Kept | None:
        """Return what was kept, unless its constants have been overwritten since."""
        with self._lock:
            if key not in self._kept or not self._kept[key].is_intact():
                return None
            self._kept.move_to_end(key)
            return self._kept[key]

    def keep(self, key: Hashable, trace: Kept) -> Kept:
        with self._lock:
            self._kept[key] = trace
            if len(self._kept) > MOST_KEPT:
                self._kept.popitem(last=False)
        return trace
