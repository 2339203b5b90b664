"""The XLA engine: `jit(vmap(loop(step)))` over a few fixed numbers of lanes, on any device.

A batch keeps its runs in NumPy. Some of them occupy the lanes, which stay on the device from
one slice to the next, and runs that have stopped give their lanes to runs that are waiting.
"""

import collections
import functools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtd.engines.base import Engine, Program, device_name, size_in_bytes
from jaxtd.engines.xla import predication
from jaxtd.system.cores import usable_cores
from jaxtd.system.forks import require_xla
from jaxtd.system.jax_internals import execution_stream_id

SLICE_SECONDS = 0.1

# Costs in lane-steps. Idle lanes are put up with until they have wasted as much as the cure.
REFILL_COST = 12_000
COMPILE_COST = 2**25
BYTES_PER_LANE_STEP = 100

SMALL_CARD_BYTES = 2**32


class Tuning(NamedTuple):
    """How the loop is shaped for a kind of device."""

    widths: tuple[int, ...]
    """The numbers of lanes, each compiled when first needed."""
    trips: int
    """The steps in one round."""
    fixed: bool
    """One round a call: a GPU would copy any other loop's condition to the host at each turn."""
    batch_runs: int
    compiler_options: dict[str, Any]


CPU = Tuning(
    (4, 16, 64, 256),
    16,
    False,
    2**14,
    {
        # The default hands kernels to other threads, which costs more than they do.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        # Without this, a table that is read and then written may be copied at each step.
        "xla_cpu_copy_insertion_use_region_analysis": True,
    },
)
GPU = Tuning(
    (2**6, 2**10, 2**13, 2**16, 2**18),
    256,
    True,
    2**20,
    {"xla_gpu_enable_command_buffer": "FUSION,WHILE", "xla_gpu_graph_min_graph_size": 1},
)


class XlaEngine(Engine):
    """Runs any JAX code. Each batch goes to the device that has the fewest."""

    name = "xla"

    def __init__(
        self, program: Program, devices: Sequence[Any], tuning: Tuning | None = None
    ) -> None:
        on_cpu = devices[0].platform == "cpu"
        self.device = device_name(each.device_kind for each in devices)
        self.tuning = tuning or (CPU if on_cpu else GPU)
        self._every_core = on_cpu and len(devices) == 1
        self._batches: dict[Any, weakref.WeakSet] = {each: weakref.WeakSet() for each in devices}
        self._lock = threading.Lock()
        self._wasted: collections.Counter[int] = collections.Counter()
        self._compiled: set[int] = set()

        # With these inner jits, the program is traced once for all widths.
        start, running = jax.jit(program.start), jax.jit(program.running)
        step, finish = jax.jit(program.step), jax.jit(program.finish)
        shapes = jax.eval_shape(start, program.shared, program.inputs)
        # A mistake in the step shows now, on the caller's thread.
        jax.eval_shape(step, program.shared, program.inputs, shapes)
        self.run_bytes = size_in_bytes((program.inputs, shapes))
        # A refill holds two copies of the lanes, and XLA needs room of its own.
        self.batch_bytes = 2**26 if on_cpu else min(map(_memory_of, devices)) // 8
        narrowest, *wider = self.tuning.widths
        self.widths = [narrowest, *(n for n in wider if n * self.run_bytes <= self.batch_bytes)]
        self.lanes, self.batch_runs = self.widths[-1], self.tuning.batch_runs

        self.code = {
            each: _jit(start, running, step, finish, self.tuning, each) for each in devices
        }

    @property
    def workers(self) -> int:  # type: ignore[override]
        return usable_cores() if self._every_core else len(self._batches)

    def batch(self, shared: Any, inputs: Any, state: Any | None = None) -> XlaBatch:
        require_xla()
        with self._lock:
            device = min(self._batches, key=lambda device: len(self._batches[device]))
            batch = XlaBatch(self, device, inputs)
            self._batches[device].add(batch)
        batch.load(shared, state)
        return batch

    def width_for(self, runs: int) -> int:
        """Return the fewest lanes that hold `runs` runs, or else the most there are."""
        return next((width for width in self.widths if width >= runs), self.lanes)

    def narrowed(self, width: int, runs: int, wasted: int) -> int:
        """Return the width for the last `runs` of a batch, which have just `wasted` lane-steps."""
        with self._lock:
            self._compiled.add(width)
            best = self.width_for(runs)
            self._wasted[best] += wasted
            if self._wasted[best] > COMPILE_COST:
                return best
            return min(compiled for compiled in self._compiled if compiled >= best)


class _Code(NamedTuple):
    start: Callable[..., Any]
    advance: Callable[..., Any]
    finish: Callable[..., Any]


def _jit(start: Any, running: Any, step: Any, finish: Any, tuning: Tuning, device: Any) -> _Code:
    """With the device fixed, one compilation serves NumPy arguments and JAX ones alike."""
    place = jax.device_put(np.int32(0), device).sharding
    jit = functools.partial(jax.jit, in_shardings=place, out_shardings=place)
    advance = functools.partial(_advance, running, step, tuning)
    return _Code(
        jit(jax.vmap(functools.partial(predication.call, start), (None, 0))),
        jit(advance, donate_argnums=2, compiler_options=tuning.compiler_options),
        jit(jax.vmap(functools.partial(predication.call, finish), (None, 0, 0))),
    )


def _rows(runs: np.ndarray, *trees: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.take(runs, axis=0), trees)


def _memory_of(device: Any) -> int:
    """Some allocators, such as XLA_PYTHON_CLIENT_ALLOCATOR=platform, give no statistics."""
    return (device.memory_stats() or {}).get("bytes_limit", SMALL_CARD_BYTES)


def _advance(
    running: Callable[..., Array],
    step: Callable[..., Any],
    tuning: Tuning,
    shared: Any,
    inputs: Any,
    state: Any,
    going: Array,
    rounds: Array,
    patience: Array,
) -> tuple[Any, Array, Array, Array]:
    """Step the lanes for `rounds` rounds, or until idle ones have wasted `patience` steps."""

    def step_lane(lane: tuple[Any, Any, Array]) -> Any:
        inputs, state, going = lane
        going &= running(shared, inputs, state)
        move = functools.partial(step, shared, inputs)
        if in_turn:
            return lax.cond(going, functools.partial(predication.call, move), lambda x: x, state)
        return predication.when(going, move, state)

    # Under `vmap`, a print or an error check would fire in idle lanes and untaken branches too.
    in_turn = predication.calls_host(step, shared, *jax.tree.map(lambda x: x[0], (inputs, state)))

    def step_lanes(*lanes: Any) -> Any:
        return lax.map(step_lane, lanes) if in_turn else jax.vmap(step_lane)(lanes)

    def one_round(carry: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, going, done, wasted = carry
        state = lax.fori_loop(0, tuning.trips, lambda _, s: step_lanes(inputs, s, going), state)
        going &= jax.vmap(running, (None, 0, 0))(shared, inputs, state)
        return state, going, done + 1, wasted + tuning.trips * (~going).sum(dtype=jnp.int32)

    def goes_on(carry: tuple[Any, Array, Array, Array]) -> Array:
        _, going, done, wasted = carry
        return going.any() & (done < rounds) & (wasted < patience)

    first = state, going, jnp.int32(0), jnp.int32(0)
    return one_round(first) if tuning.fixed else lax.while_loop(goes_on, one_round, first)


class XlaBatch:
    """See `base.Batch`."""

    def __init__(self, engine: XlaEngine, device: Any, inputs: Any) -> None:
        self._engine, self._device, self._code = engine, device, engine.code[device]
        self._inputs = jax.tree.map(np.asarray, inputs)
        self._runs = len(jax.tree.leaves(inputs)[0])
        self._state: Any = None
        self._waiting = np.arange(0)
        self._rounds = 1
        # For each lane: which run it holds, whether that is running, its inputs and its state.
        self._seated = np.arange(0)
        self._going = np.zeros(0, bool)
        self._lane_inputs: Any = None
        self._lane_state: Any = None
        self._occupied = 0
        """The lanes after these are padding."""

    def load(self, shared: Any, state: Any | None) -> None:
        """Start the runs, or copy a saved state."""
        if state is None:
            self._state = self._map(self._code.start, shared, self._inputs)
        else:
            self._state = jax.tree.map(np.array, state)

    def advance(self, shared: Any) -> bool:
        shared = jax.device_put(shared, self._device)
        if not self._going.any():
            self._waiting = np.arange(self._runs)
            self._seat(self._engine.width_for(self._runs))
        deadline = time.perf_counter() + SLICE_SECONDS
        # A CPU runs the calls of one stream in turn, whichever threads make them.
        with execution_stream_id(
            threading.get_native_id() if self._device.platform == "cpu" else 0
        ):
            while self._going.any() and time.perf_counter() < deadline:
                self._slice(shared)
        return bool(self._going.any())

    def state(self) -> Any:
        self._store()
        return self._state

    def finish(self, shared: Any) -> Any:
        return self._map(self._code.finish, shared, self._inputs, self.state())

    def _slice(self, shared: Any) -> None:
        engine, width = self._engine, len(self._going)
        patience = REFILL_COST + width * engine.run_bytes // BYTES_PER_LANE_STEP
        if not len(self._waiting):
            patience *= 16
        began = time.perf_counter()
        self._lane_state, *report = self._code.advance(
            shared, self._lane_inputs, self._lane_state, self._going,
            np.int32(self._rounds), np.int32(min(patience, 2**30)),
        )  # fmt: skip
        self._going, rounds, wasted = map(np.array, report)
        affordable = rounds * SLICE_SECONDS / (time.perf_counter() - began)
        self._rounds = int(np.clip(affordable, 1, 8 * self._rounds))

        running = int(self._going.sum())
        best = engine.narrowed(width, running + len(self._waiting), int(wasted))
        # A fixed round cannot stop early, so judge by its idle lanes instead.
        worthwhile = running <= width * 7 // 8 or wasted >= patience
        if not running or best < width or (len(self._waiting) and worthwhile):
            self._seat(min(best, width))

    def _seat(self, width: int) -> None:
        """Give `width` lanes to the runs that are still going and the next that are waiting."""
        self._store()
        staying = self._seated[self._going]
        joining, self._waiting = np.split(self._waiting, [width - len(staying)])
        runs = np.concatenate([staying, joining])
        self._occupied = len(runs)
        self._seated, self._going = np.resize(runs, width), np.arange(width) < len(runs)
        self._lane_inputs = self._lane_state = None
        if len(runs):
            self._lane_inputs, self._lane_state = _rows(self._seated, self._inputs, self._state)

    def _store(self) -> None:
        """Bring the batch's state up to date with the lanes."""
        if self._occupied:
            runs = self._seated[: self._occupied]
            leaves = map(jax.tree.leaves, (self._state, self._lane_state))
            for kept, lanes in zip(*leaves, strict=True):
                kept[runs] = np.asarray(lanes)[: len(runs)]

    def _map(self, function: Callable[..., Any], shared: Any, *trees: Any) -> Any:
        """Apply a function of the lanes to every run."""
        width = self._engine.width_for(self._runs)
        shared = jax.device_put(shared, self._device)
        padded = np.resize(np.arange(self._runs), (-(-self._runs // width), width))
        parts = [function(shared, *_rows(runs, *trees)) for runs in padded]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: self._runs], *parts)
