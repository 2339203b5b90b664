"""Following the lines of users' code that a thread runs, at next to no cost to libraries' code."""

import contextlib
import functools
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from sys import monitoring
from typing import Any

LIBRARIES = {"jax", "jaxlib", "jaxtd", "chex", "equinox", "jaxtyping", "numpy", "optax"}
LIBRARIES |= sys.stdlib_module_names
ASIDES = ("_find_and_load", "__del__")
"""Imports and finalizers are no part of the code that they interrupt."""
TOOLS = (4, 3, 5, 2, 1, 0)
"""Python's places for monitors, from those that debuggers and profilers leave alone."""

Listener = Callable[[types.FrameType], None]

_listeners: dict[int, list[Listener]] = {}
"""By thread. The last of each is the one that hears."""
_lock = threading.Lock()


@contextlib.contextmanager
def following_lines(listener: Listener) -> Iterator[None]:
    """Give `listener` the frame, before each line that this thread runs outside `LIBRARIES`."""
    thread = threading.get_ident()
    with _lock:
        if not _listeners:
            _start_monitoring()
        _listeners.setdefault(thread, []).append(listener)
    try:
        yield
    finally:
        with _lock:
            _listeners[thread].pop()
            if not _listeners[thread]:
                del _listeners[thread]
            if not _listeners:
                monitoring.free_tool_id(_tool("jaxtd"))


def aside_around(frame: types.FrameType) -> types.FrameType | None:
    """Return the innermost import or finalizer that a frame is a part of."""
    return next((x for x, _ in traceback.walk_stack(frame) if x.f_code.co_name in ASIDES), None)


@functools.cache
def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _tool(name: str | None) -> int:
    """Return the place of the monitor of this name, or with None a free one."""
    return next(tool for tool in TOOLS if monitoring.get_tool(tool) == name)


def _start_monitoring() -> None:
    tool, events = _tool(None), monitoring.events
    monitoring.use_tool_id(tool, "jaxtd")
    monitoring.register_callback(tool, events.LINE, _on_line)
    for entering in (events.PY_START, events.PY_RESUME):
        monitoring.register_callback(tool, entering, _on_entering)
    monitoring.set_events(tool, events.PY_START | events.PY_RESUME)


def _on_entering(code: types.CodeType, _: int) -> Any:
    if is_library(sys._getframe(1).f_globals.get("__name__")):
        return monitoring.DISABLE
    if threading.get_ident() in _listeners:
        monitoring.set_local_events(_tool("jaxtd"), code, monitoring.events.LINE)
    return None


def _on_line(code: types.CodeType, _: int) -> None:
    if listeners := _listeners.get(threading.get_ident()):
        listeners[-1](sys._getframe(1))
