"""Picking an engine for a program, and keeping it."""

import contextlib
import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax

from jaxtd.engines.approval import approved_models
from jaxtd.engines.base import Engine, Program
from jaxtd.kernel import Unsupported

ENGINES = ("auto", "kernel", "xla")

_lock = threading.RLock()


def choose(program: Program, *, engine: str = "auto", device: Any = None, runs: int) -> Engine:
    """Return an engine for `runs` runs of `program`. Its `name` says which it is.

    `device` is "cpu", "gpu", a `jax.Device` or a list of them. With None, the kernel runs on the
    CPU, or for a wide sweep on the GPUs that have passed scripts/check_gpu.py.
    """
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}")
    platform = _platform(device)
    has_kernel = platform in (None, "cpu", "gpu")
    if engine == "kernel" and not has_kernel:
        raise ValueError(f"engine='kernel' needs a CPU or a GPU; use engine='xla' for {device!r}")
    if engine == "xla" or not has_kernel:
        return _xla(program, device)
    if device is None and (unasked := _on_approved_gpus(program, runs)):
        return unasked
    gpus = _devices(device) if platform == "gpu" else ()
    if engine == "kernel":
        return _kernel(program, gpus)
    kernel = _kept(program, ("auto", gpus), lambda: _kernel_or_warning(program, gpus))
    return kernel or _xla(program, device)


def _kernel(program: Program, gpus: tuple[Any, ...]) -> Engine:
    """Return the kernel engine on some GPUs, or on the CPU if there are none."""

    def build() -> Engine:
        if not gpus:
            from jaxtd.engines.cpu import KernelEngine

            return KernelEngine(program)
        from jaxtd.engines.cuda import CudaEngine
        from jaxtd.kernel.back.cuda.card import open_card

        return CudaEngine(program, [open_card(gpu.local_hardware_id) for gpu in gpus])

    return _kept(program, ("kernel", gpus), build)


def _kernel_or_warning(program: Program, gpus: tuple[Any, ...]) -> Engine | None:
    try:
        return _kernel(program, gpus)
    except Unsupported as reason:
        warnings.warn(f"Using the slower XLA engine. {reason}", stacklevel=2)
        return None


def _on_approved_gpus(program: Program, runs: int) -> Engine | None:
    models = approved_models(runs)
    if not models:
        return None

    def build() -> Engine | None:
        # Machines that share a home folder need not all have a card, or the `cuda` extra.
        with contextlib.suppress(Unsupported, ValueError):
            gpus = tuple(gpu for gpu in _devices("gpu") if gpu.device_kind in models)
            return _kernel(program, gpus) if gpus else None
        return None

    return _kept(program, ("approved", *models), build)


def _xla(program: Program, device: Any) -> Engine:
    from jaxtd.engines.xla.engine import XlaEngine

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
