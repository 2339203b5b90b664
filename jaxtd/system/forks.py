"""The threads that lower and run JAX code do not survive a fork. A child would wait for ever."""

import os
import sys

_lost_threads = False


class Forked(RuntimeError):
    """This process cannot use XLA."""


def require_xla() -> None:
    """Raise if this process was forked from one in which XLA had started."""
    if _lost_threads:
        raise Forked(
            "this process was forked after JAX had started, and JAX cannot work in it. Start "
            'workers with multiprocessing.get_context("spawn"), or let one sweep use every core'
        )


def _note_fork() -> None:
    global _lost_threads
    if "jax" in sys.modules:
        from jaxtd.system.jax_internals import xla_has_started

        _lost_threads = xla_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
# jaxtd may be first imported in the child, which then has XLA's clients and none of its threads.
if os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1:
    _note_fork()
