"""Engines advance many runs of one program. `choose` picks one and keeps it."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax

from jaxtd.engines.base import Batch, Engine, Program

__all__ = ["ENGINES", "Batch", "Engine", "Program", "choose"]

ENGINES = ("auto", "kernel", "xla")

_lock = threading.RLock()


def choose(program: Program, *, engine: str = "auto", device: Any = None, runs: int) -> Engine:
    """Return an engine for `runs` runs of `program`. Its `name` says which it is.

    `device` is None, "cpu", "gpu", a `jax.Device` or a list of them.
    """
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}")
    on_cpu = _platform(device) in (None, "cpu")
    if engine == "kernel":
        if not on_cpu:
            raise ValueError(f"engine='kernel' needs a CPU; use engine='xla' for {device!r}")
        return _kernel(program)
    if engine == "auto" and on_cpu:
        kernel = _kept(program, "auto", lambda: _kernel_or_warning(program))
        if kernel is not None:
            return kernel
    return _xla(program, device)


def _kernel(program: Program) -> Engine:
    from jaxtd.engines.kernel import KernelEngine

    return _kept(program, "kernel", lambda: KernelEngine(program))


def _kernel_or_warning(program: Program) -> Engine | None:
    try:  # TEMPORARY
        import jaxtd.engines.kernel  # noqa: F401
    except ImportError:
        return None
    from jaxtd.kernel import Unsupported

    try:
        return _kernel(program)
    except Unsupported as reason:
        warnings.warn(f"Using the slower XLA engine. {reason}", stacklevel=2)
        return None


def _xla(program: Program, device: Any) -> Engine:
    from jaxtd.engines.xla import XlaEngine

    devices = _devices(device)
    return _kept(program, devices, lambda: XlaEngine(program, devices))


def _kept(program: Program, key: Any, build: Callable[[], Any]) -> Any:
    """Build once. An engine refers to its program, so only the program can keep it and let go."""
    with _lock:
        engines = vars(program).setdefault("_engines", {})
        if key not in engines:
            engines[key] = build()
        return engines[key]


def _platform(device: Any) -> str | None:
    """Check `device` without starting XLA."""
    if device is None or (isinstance(device, str) and device in ("cpu", "gpu")):
        return device
    listed = _listed(device)
    if not listed or not all(isinstance(each, jax.Device) for each in listed):
        raise ValueError(
            f"device must be 'cpu', 'gpu', a jax.Device or a list of them, not {device!r}"
        )
    if len({each.platform for each in listed}) > 1:
        raise ValueError(f"device: the list must hold one kind of device, not {device!r}")
    return listed[0].platform


def _devices(device: Any) -> tuple[Any, ...]:
    if device is not None and not isinstance(device, str):
        return _listed(device)
    try:
        return tuple(jax.local_devices(backend=device))
    except RuntimeError as error:
        raise ValueError(f"device={device!r}: JAX finds no such device. {error}") from None


def _listed(device: Any) -> tuple[Any, ...]:
    return tuple(device) if isinstance(device, list | tuple) else (device,)
