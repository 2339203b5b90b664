"""Expected Sarsa on the cliff as most people would first write it, in JAX and in Python."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from . import numba_td

EPSILON, START = 0.1, 36
_, NEXT_STATE, REWARD, TERMINATED = (table[..., 0] for table in numba_td.cliff_walking()[:4])


def _policy(row):
    best = row == row.max()
    return EPSILON / 4 + (1 - EPSILON) * best / best.sum()


def python_loop(alphas, episodes, runs):
    """Return the mean return and the steps of each run, shaped (alpha, run)."""
    random = np.random.default_rng(0)
    total, steps = np.zeros((2, len(alphas), runs))
    for i, run in np.ndindex(total.shape):
        q = np.zeros((48, 4))
        for _ in range(episodes):
            state, done = START, False
            while not done:
                action = random.choice(4, p=_policy(q[state]))
                after, reward = NEXT_STATE[state, action], REWARD[state, action]
                done = TERMINATED[state, action]
                target = reward + (0 if done else _policy(q[after]) @ q[after])
                q[state, action] += alphas[i] * (target - q[state, action])
                state = after
                total[i, run] += reward
                steps[i, run] += 1
    return total / episodes, steps


def obvious_jax(alphas, episodes, runs):
    """Return the same as `python_loop`, by `vmap(scan(while_loop))`."""
    keys = jax.random.split(jax.random.key(0), (len(alphas), runs))
    train = jax.vmap(jax.vmap(functools.partial(_train, episodes), (None, 0)))
    return jax.device_get(train(jnp.asarray(alphas), keys))


@functools.partial(jax.jit, static_argnums=0)
def _train(episodes, alpha, key):
    def step(carry):
        q, state, _, total, steps, key = carry
        key, draw = jax.random.split(key)
        action = jax.random.choice(draw, 4, p=_policy(q[state]))
        after, reward, done = (
            jnp.asarray(x)[state, action] for x in (NEXT_STATE, REWARD, TERMINATED)
        )
        target = reward + jnp.where(done, 0, _policy(q[after]) @ q[after])
        q = q.at[state, action].add(alpha * (target - q[state, action]))
        return q, after, done, total + reward, steps + 1, key

    def episode(q, key):
        first = q, START, False, 0.0, 0, key
        q, _, _, total, steps, _ = jax.lax.while_loop(lambda carry: ~carry[2], step, first)
        return q, (total, steps)

    _, (totals, steps) = jax.lax.scan(episode, jnp.zeros((48, 4)), jax.random.split(key, episodes))
    return totals.mean(), steps.sum()
