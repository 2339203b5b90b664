"""Following the lines of users' code that a thread runs, at next to no cost to libraries' code."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterator
from sys import monitoring
from typing import Any, NamedTuple

LIBRARIES = {"jax", "jaxlib", "jaxtd", "chex", "equinox", "jaxtyping", "numpy", "optax"}
LIBRARIES |= {"ml_dtypes"} | sys.stdlib_module_names
ASIDES = ("_find_and_load", "__del__")
"""Imports and finalizers are no part of the code that they interrupt."""
TOOLS = (4, 3, 5, 2, 1, 0)
"""Python's places for monitors, from those that debuggers and profilers leave alone."""

Listener = Callable[[types.FrameType], None]


class _Follower(NamedTuple):
    listener: Listener
    aside: types.FrameType | None
    """The import that all that it follows is a part of, if there is one."""


_followers: dict[int, _Follower] = {}
"""By thread."""
_lock = threading.Lock()


@contextlib.contextmanager
def following_lines(listener: Listener) -> Iterator[None]:
    """Give `listener` the frame, before each line that this thread runs outside `LIBRARIES`."""
    thread = threading.get_ident()
    outer = _followers.get(thread)
    try:
        with _lock:
            _followers[thread] = _Follower(listener, _aside_around(sys._getframe()))
            if _tool("jaxtd") is None:
                _start_monitoring()
        yield
    finally:
        with _lock:
            if outer:
                _followers[thread] = outer
            else:
                _followers.pop(thread, None)
            if not _followers and (tool := _tool("jaxtd")) is not None:
                monitoring.free_tool_id(tool)


@functools.cache
def is_library(module: str | None) -> bool:
    """A named tuple's constructor is made in a module of its own."""
    return str(module).partition(".")[0] in LIBRARIES or str(module).startswith("namedtuple_")


def _tool(name: str | None) -> int | None:
    """Return the place of the monitor of this name, or with None a free one."""
    return next((tool for tool in TOOLS if monitoring.get_tool(tool) == name), None)


def _start_monitoring() -> None:
    tool, events = _tool(None) or 0, monitoring.events
    monitoring.use_tool_id(tool, "jaxtd")  # With no place free, this raises and says so.
    monitoring.register_callback(tool, events.LINE, _on_line)
    for entering in (events.PY_START, events.PY_RESUME):
        monitoring.register_callback(tool, entering, functools.partial(_on_entering, tool))
    monitoring.set_events(tool, events.PY_START | events.PY_RESUME)


def _on_entering(tool: int, code: types.CodeType, _: int) -> Any:
    frame = sys._getframe(1)
    if is_library(frame.f_globals.get("__name__")):
        return monitoring.DISABLE
    if _listener_for(frame):
        monitoring.set_local_events(tool, code, monitoring.events.LINE)
    return None


def _on_line(code: types.CodeType, _: int) -> None:
    if listener := _listener_for(frame := sys._getframe(1)):
        listener(frame)


def _listener_for(frame: types.FrameType) -> Listener | None:
    follower = _followers.get(threading.get_ident())
    return follower.listener if follower and _aside_around(frame) is follower.aside else None


def _aside_around(frame: types.FrameType | None) -> types.FrameType | None:
    """Return the innermost import or finalizer that a frame is a part of."""
    while frame and frame.f_code.co_name not in ASIDES:
        frame = frame.f_back
    return frame
