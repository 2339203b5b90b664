"""The public parts, against a deque and whole tables in float64."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td


@pytest.mark.parametrize("n", [1, 3, 8])
def test_a_window_is_a_deque(n):
    def record(k):
        return {"k": k, "half": np.float32(k / 2), "flags": np.arange(35) % 7 == k % 7}

    window, expected = td.Window.of(record(0), n), collections.deque(maxlen=n)
    push, newest = jax.jit(td.Window.push), jax.jit(lambda x: x.get(x.length - 1))
    for k, draw in enumerate(np.random.default_rng(n).random(100)):
        window, _ = push(window, record(k)), expected.append(k)
        np.testing.assert_equal(jax.device_get(newest(window)), record(k))
        assert (window.length, window.full) == (len(expected), len(expected) == n)
        assert window.get(0)["k"] == expected[0]
        window = window.pop(draw < 0.3).clear(draw < 0.05)
        if draw < 0.3:
            expected.clear() if draw < 0.05 else expected.popleft()


def test_traces_are_a_whole_table_of_them():
    @jax.jit
    def step(traces, factor, entry, amount, error):
        return traces.decay(factor).mark(entry, amount).credit(error)

    rng, (values, z) = np.random.default_rng(0), np.zeros((2, 6, 3))
    env = td.envs.RandomMDP(6, 3)
    traces = td.Traces.on(td.Sarsa(alpha=0.1).new_table(env))
    for _ in range(1_000):
        factor = rng.choice([0, 0.5, 0.9, 1, 1.5], p=[0.02, 0.3, 0.3, 0.28, 0.1])
        entry, (amount, error) = (rng.integers(6), rng.integers(3)), rng.normal(size=2)
        traces = step(traces, jnp.float32(factor), entry, amount, error)
        z *= factor
        z[entry] += amount
        values += error * z
    np.testing.assert_allclose(traces.whole(), values, atol=1e-3)
    np.testing.assert_allclose(traces.trace(np.s_[:]), z, atol=1e-5)
