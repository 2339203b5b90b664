"""Small problems whose sweeps can be worked out by hand, and ways to disturb a sweep."""

import itertools
import os
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxtd as td
from jaxtd.engines.choose import choose


class Corridor(td.Env):
    """Walk right to the end, at -1 a step."""

    slip: float = 0.1
    size: int = 5
    num_actions = 2

    @property
    def num_states(self):
        return self.size

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        move = jnp.where(jax.random.bernoulli(key, self.slip), 0, 2 * action - 1)
        state = jnp.maximum(state + move, 0)
        return td.Step(state=state, reward=-1.0, terminated=state == self.size - 1)


class Conveyor(td.Env):
    """Every episode has `length` steps that each pay `reward`. It has room for 8."""

    reward: float = 1.0
    length: int = 3
    num_states = 8
    num_actions = 1

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return td.Step(state=state + 1, reward=self.reward, terminated=state + 1 == self.length)


class Treadmill(td.Env):
    """One state, and no end."""

    reward: float = -1.0
    num_states = 1
    num_actions = 1

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return td.Step(state=state, reward=self.reward, terminated=False)


ALPHA = td.vary([0.25, 0.5, 1.0])
SARSA = td.Sarsa(alpha=ALPHA)


def assert_same_bits(actual, expected):
    assert set(actual.data_vars) == set(expected.data_vars)
    for name in expected.data_vars:
        np.testing.assert_array_equal(actual[name], expected[name], name, strict=True)


class Recut:
    """An engine that asks for other blocks, and calls `on_advance` each time runs move."""

    def __init__(self, engine, workers, batch_runs, on_advance):
        self.engine, self.name, self.batch_bytes = engine, engine.name, engine.batch_bytes
        self.workers, self.batch_runs, self.lanes = workers, batch_runs, 1
        self.device, self.spare, self.on_advance = engine.device, engine.spare, on_advance
        self.working_bytes = engine.working_bytes

    def batch(self, *arguments):
        batch = self.engine.batch(*arguments)

        def advance(shared):
            self.on_advance()
            return batch.advance(shared)

        return types.SimpleNamespace(advance=advance, state=batch.state, finish=batch.finish)


def recut(monkeypatch, workers=1, batch_runs=4, on_advance=lambda: None):
    def choose_and_recut(*arguments, **options):
        return Recut(choose(*arguments, **options), workers, batch_runs, on_advance)

    monkeypatch.setattr("jaxtd.sweeps.execute.plan.choose", choose_and_recut)


def ctrl_c_at(advance):
    """Return an `on_advance` that presses Ctrl-C once, and waits until the sweep has noticed."""
    calls = itertools.count(1)

    def on_advance():
        if next(calls) == advance:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)

    return on_advance


def python(code, *arguments, **variables):
    """Start a Python process that can import this module."""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        return process.communicate(timeout=300)[0]
    finally:
        process.kill()


class Pays(td.Env):
    """One state, one action, and episodes of one step."""

    num_states = 1
    num_actions = 1

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return td.Step(state, self.pay(key), True)

    def pay(self, key):
        return 1.0


def paying(function):
    """Return a `Pays` whose reward is `function(key)`."""
    return type("Paying", (Pays,), {"pay": lambda self, key: function(key)})()
