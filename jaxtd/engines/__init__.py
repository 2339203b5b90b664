"""Engines advance many runs of one program. `choose` picks one and keeps it."""

import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxtd.engines.base import Batch, Engine, Program
from jaxtd.engines.xla import XlaEngine

__all__ = ["ENGINES", "Batch", "Engine", "Program", "choose"]

ENGINES = ("auto", "kernel", "xla")

_lock = threading.RLock()
_built: weakref.WeakKeyDictionary[Program, dict[Any, Engine]] = weakref.WeakKeyDictionary()


def choose(program: Program, *, engine: str = "auto", device: Any = None, runs: int) -> Engine:
    """Return an engine for `runs` runs of `program`. Its `name` says which it is."""
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}")
    return _kept(program, "xla", lambda: XlaEngine(program, jax.local_devices()))


def _kept(program: Program, key: Any, build: Callable[[], Engine]) -> Engine:
    with _lock:
        engines = _built.setdefault(program, {})
        if key not in engines:
            engines[key] = build()
        return engines[key]
