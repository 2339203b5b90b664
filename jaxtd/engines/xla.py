"""The XLA engine."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtd.engines.base import Engine
from jaxtd.engines.cores import usable_cores


class XlaEngine(Engine):
    name = "xla"
    lanes = 64
    batch_runs = 1024
    batch_bytes = 2**26

    def __init__(self, program, devices):
        self.workers = usable_cores()

        def advance(shared, inputs, state):
            _, state = jax.lax.while_loop(
                lambda c: (c[0] < 5000) & program.running(shared, inputs, c[1]),
                lambda c: (c[0] + 1, program.step(shared, inputs, c[1])),
                (jnp.int32(0), state),
            )
            return state, program.running(shared, inputs, state)

        self.start = jax.jit(jax.vmap(program.start, (None, 0)))
        self.advance = jax.jit(jax.vmap(advance, (None, 0, 0)))
        self.finish = jax.jit(jax.vmap(program.finish, (None, 0, 0)))

    def batch(self, shared, inputs, state=None):
        return _Batch(self, shared, inputs, state)


class _Batch:
    def __init__(self, engine, shared, inputs, state):
        self.engine, self.inputs = engine, inputs
        self.runs = len(jax.tree.leaves(inputs)[0])
        self._state = self._map(engine.start, shared, inputs) if state is None else state

    def _map(self, function, shared, *trees):
        parts = []
        for first in range(0, self.runs, 64):
            rows = np.minimum(np.arange(first, first + 64), self.runs - 1)
            parts.append(function(shared, *jax.tree.map(lambda x: np.asarray(x)[rows], trees)))
        return jax.tree.map(lambda *xs: np.concatenate(xs)[: self.runs], *parts)

    def advance(self, shared):
        self._state, running = self._map(self.engine.advance, shared, self.inputs, self._state)
        return bool(running.any())

    def state(self):
        return self._state

    def finish(self, shared):
        return self._map(self.engine.finish, shared, self.inputs, self._state)
