"""Policies against hand-worked probabilities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtd.policies import EpsilonGreedy, Fixed, Greedy, Options, Softmax, Uniform
from jaxtd.schedules import Clock, Linear

# The first and last actions are illegal, and two of the other three tie for best.
Q = np.float32([9, 2, 2 - np.log(2), 2, 9])
LEGAL = np.array([False, True, True, True, False])
CASES = {
    "uniform": (Uniform(), [1 / 3] * 3),
    "greedy": (Greedy(), [0.5, 0, 0.5]),
    "ε=0": (EpsilonGreedy(0), [0.5, 0, 0.5]),
    "ε=0.3": (EpsilonGreedy(0.3), [0.45, 0.1, 0.45]),
    "ε=1": (EpsilonGreedy(1), [1 / 3] * 3),
    "scheduled ε": (EpsilonGreedy(Linear(1, 0, 10, clock="episode")), [0.4, 0.2, 0.4]),
    "softmax": (Softmax(1), [0.4, 0.2, 0.4]),
    "cold softmax": (Softmax(1e-30), [0.5, 0, 0.5]),
    "frozen softmax": (Softmax(0), [0.5, 0, 0.5]),
    "one row": (Fixed([0.5, 0.1, 0.4, 0, 0]), [0.2, 0.8, 0]),
    "table": (Fixed([[1, 0, 0, 0, 0], [0, 0, 0.25, 0.75, 0]]), [0, 0.25, 0.75]),
    "actions": (Fixed([1, 3]), [0, 0, 1]),
}


@pytest.mark.parametrize("policy, legal_chances", CASES.values(), ids=CASES)
def test_probabilities_samples_and_expectation_agree(policy, legal_chances):
    @jax.jit
    def use(uniforms):
        clock = Clock(jnp.int32(0), jnp.int32(4), None)
        options = Options(jnp.int32(1), jnp.asarray(Q), jnp.asarray(LEGAL), clock)
        actions = jax.vmap(lambda u: policy.sample(options, u))(uniforms)
        return policy.probabilities(options), policy.expectation(options), actions

    expected = np.pad(legal_chances, 1)
    evenly_spread = np.linspace(0, 1 - 2.0**-24, 3_001, dtype=np.float32)
    probabilities, expectation, actions = use(evenly_spread)
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)
    np.testing.assert_allclose(expectation, expected @ Q, rtol=1e-6)
    frequencies = np.bincount(actions, minlength=5) / len(actions)
    np.testing.assert_allclose(frequencies, expected, atol=1e-3)
    assert not frequencies[expected == 0].any()
