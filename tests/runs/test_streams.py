"""A run's random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from jaxtd.runs.streams import run_key, split_streams, xoshiro


def test_xoshiro_gives_the_published_sequence():
    state, outputs = tuple(jnp.uint32([1, 2, 3, 4])), []
    for _ in range(6):
        state, output = xoshiro(state)
        outputs.append(int(output))
    assert outputs == [641, 1573767, 3222811527, 3517856514, 836907274, 4247214768]


def test_draws_are_independent_across_uses_steps_and_runs():
    def draws(run):
        streams, _ = split_streams(run_key(0, run))
        streams, act, learn = streams.agent_keys()
        _, next_act, _ = streams.agent_keys()
        direct = [jax.random.key_data(key)[0] for key in (act, learn, next_act)]
        zero, one = jnp.int32(0), jnp.int32(1)
        keys = act, learn, streams.step_key(zero), streams.step_key(one), streams.reset_key(zero)
        return jnp.stack(direct + [jax.random.bits(key) for key in keys]) >> 29

    top_bits = np.asarray(jax.jit(jax.vmap(draws))(jnp.arange(20_001))).T
    columns = [*top_bits[:, :-1], top_bits[0, 1:]]
    for i, first in enumerate(columns):
        for second in columns[:i]:
            counts = np.bincount(first * 8 + second, minlength=64)
            assert scipy.stats.chisquare(counts).pvalue > 1e-5
