"""Picking an engine for a program, and keeping it."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import jax

from jaxtd.engines.base import Engine, Program, Work
from jaxtd.engines.compiled import CompiledEngine, blaming_the_compiler
from jaxtd.engines.cpu import KernelEngine
from jaxtd.engines.payoff import Ledger
from jaxtd.kernel import Miscompiled, Unsupported
from jaxtd.kernel.back.host import host_cpu
from jaxtd.system.callers import warn
from jaxtd.system.forks import require_xla
from jaxtd.system.nvidia import HOW_TO_INSTALL

ENGINES = ("auto", "kernel", "xla")


_lock = threading.RLock()
_ledger = Ledger()


def choose(program: Program, work: Work, *, engine: str = "auto", device: Any = None) -> Engine:
    """Return an engine for some runs of `program`. Its `name` says which it is.

    `device` is "cpu", "gpu", a `jax.Device` or a list of them. With None, the kernel runs on the
    CPU, or on the GPUs if there is enough work to repay them.
    """
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}")
    platform = _platform(device)
    has_kernel = platform in (None, "cpu", "gpu")
    if engine == "kernel" and not has_kernel:
        raise ValueError(f"engine='kernel' needs a CPU or a GPU; use engine='xla' for {device!r}")
    if engine == "xla" or not has_kernel:
        return _xla(program, device)
    gpus = _devices(device) if platform == "gpu" else ()
    try:
        cpu = _verified(program, work, "cpu", lambda: KernelEngine(program, host_cpu()))
        if engine == "auto" and cpu.loop.traced.has_large_product:
            return _xla(program, device)
        for remark in cpu.remarks():
            _warn_once(program, remark)
        if gpus:
            return _on_cards(cpu, work, _open(gpus))
        return _on_cards_if_faster(cpu, work) if device is None else cpu
    except (Unsupported, Miscompiled) as reason:
        if engine == "kernel":
            raise
        message = f"Using the slower XLA engine. {reason}"
    _warn_once(program, message)
    return _xla(program, device)


def _warn_once(program: Program, message: str) -> None:
    _kept(program, message, lambda: warn(message))


def _verified[Compiled: CompiledEngine](
    program: Program, work: Work, where: Any, build: Callable[[], Compiled]
) -> Compiled:
    """Return the kernel engine for a place, once it has passed its check."""
    with _lock:
        refusals = _kept(program, "refusals", dict)
        if where in refusals:
            raise refusals[where].with_traceback(None)
        try:
            # What a card raises may be the driver's, and may pass.
            with blaming_the_compiler() if where == "cpu" else contextlib.nullcontext():
                kernel = _kept(program, ("kernel", where), build)
                kernel.verify(work)
        except (Unsupported, Miscompiled) as reason:
            refusals[where] = reason
            raise
    return kernel


def _open(gpus: tuple[Any, ...]) -> tuple[Any, ...]:
    from jaxtd.kernel.back.cuda.card import open_card

    return tuple(open_card(gpu.local_hardware_id) for gpu in gpus)


def _on_cards(cpu: KernelEngine, work: Work, cards: tuple[Any, ...]) -> Engine:
    from jaxtd.engines.cuda import CudaEngine

    return _verified(cpu.program, work, cards, lambda: CudaEngine(cpu, cards))


def _on_cards_if_faster(cpu: KernelEngine, work: Work) -> Engine:
    with _lock:
        if not _ledger.card_would_pay(cpu, work):
            return cpu
    from jaxtd.kernel.back.cuda.layout import require_gpu_support

    try:
        require_gpu_support(cpu.loop.traced)
        require_xla()
        return _on_cards(cpu, work, _open(_devices("gpu")))
    except Unsupported:
        pass
    except Exception as error:  # The driver's errors have no public base class.
        warn(f"Keeping to the CPU, since the GPU cannot be used: {error}")
    return cpu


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
        remedy = f". {HOW_TO_INSTALL}" if device == "gpu" else ""
        raise ValueError(f"JAX finds no device {device!r} ({error}){remedy}") from None


def _listed(device: Any) -> tuple[Any, ...]:
    return tuple(device) if isinstance(device, list | tuple) else (device,)
