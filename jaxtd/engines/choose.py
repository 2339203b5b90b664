"""Picking an engine for a program, and keeping it."""

import contextlib
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.engines.approval import approved_models
from jaxtd.engines.base import Engine, Program
from jaxtd.engines.compiled import CompiledEngine, blaming_the_compiler
from jaxtd.engines.cpu import KernelEngine
from jaxtd.kernel import Miscompiled, Unsupported
from jaxtd.kernel.back.host import host_cpu
from jaxtd.system.forks import require_xla

ENGINES = ("auto", "kernel", "xla")

_lock = threading.RLock()


class Work(NamedTuple):
    """The runs that an engine is wanted for. A kernel is audited on some of them."""

    runs: int
    shared: Any
    inputs: Callable[[np.ndarray], Any]
    """Gives the inputs of the runs with these numbers."""


def choose(program: Program, work: Work, *, engine: str = "auto", device: Any = None) -> Engine:
    """Return an engine for some runs of `program`. Its `name` says which it is.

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
    if device is None and (unasked := _on_approved_gpus(program, work)):
        return unasked
    try:
        return _kernel(program, work, _devices(device) if platform == "gpu" else ())
    except (Unsupported, Miscompiled) as reason:
        if engine == "kernel":
            raise
        message = f"Using the slower XLA engine. {reason}"
    _warn_once(program, message)
    return _xla(program, device)


def _warn_once(program: Program, message: str) -> None:
    _kept(program, message, lambda: warnings.warn(message, stacklevel=2))


def _kernel(program: Program, work: Work, gpus: tuple[Any, ...]) -> Engine:
    """Return the audited kernel engine on some GPUs, or on the CPU if there are none."""
    kind, target = _cuda(gpus) if gpus else (KernelEngine, host_cpu())
    with _lock:
        refusals = _kept(program, "refusals", dict)
        if gpus in refusals:
            raise refusals[gpus].with_traceback(None)
        try:
            with blaming_the_compiler():
                kernel = _kept(program, ("kernel", gpus), lambda: kind(program, target))
                kernel.verify(work.shared, work.inputs(kernel.audit.sample(work.runs)), work.runs)
        except (Unsupported, Miscompiled) as reason:
            refusals[gpus] = reason
            raise
    for remark in kernel.remarks():
        _warn_once(program, remark)
    return kernel


def _cuda(gpus: tuple[Any, ...]) -> tuple[Callable[..., CompiledEngine], Any]:
    from jaxtd.engines.cuda import CudaEngine
    from jaxtd.kernel.back.cuda.card import open_card

    return CudaEngine, [open_card(gpu.local_hardware_id) for gpu in gpus]


def _on_approved_gpus(program: Program, work: Work) -> Engine | None:
    if models := approved_models(work.runs):
        # Machines that share a home folder need not all have a card, or the `cuda` extra.
        with contextlib.suppress(Unsupported, ValueError):
            gpus = tuple(gpu for gpu in _devices("gpu") if gpu.device_kind in models)
            try:
                return _kernel(program, work, gpus) if gpus else None
            except Miscompiled as reason:
                warnings.warn(f"Keeping to the CPU. On the GPU, {reason}", stacklevel=2)
    return None


def _xla(program: Program, device: Any) -> Engine:
    from jaxtd.engines.xla.engine import XlaEngine

    require_xla()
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
