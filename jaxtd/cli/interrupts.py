"""Ctrl-C."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, NoReturn


def leave(*_: Any) -> NoReturn:
    """End the process at once.

    An exception would wait for threads that are compiling, and an import or a garbage
    collector's callback could swallow it.
    """
    os.write(2, b"\njaxtd: interrupted\n")
    with contextlib.suppress(RuntimeError, OSError):  # The signal may have come during a write.
        sys.stdout.flush()
    os._exit(128 + signal.SIGINT)


@contextlib.contextmanager
def on_ctrl_c(handler: Any) -> Iterator[None]:
    """Handle SIGINT with `handler` while the block runs."""
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
