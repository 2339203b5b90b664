"""Balancing a pole (Barto, Sutton and Anderson, 1983): an observation, and no table."""

import jax
import jax.numpy as jnp

import jaxtd as td

HIGH = 2.4, 3.0, 0.21, 3.5
LOW = tuple(-x for x in HIGH)
GRAVITY, MASS, POLE_MASS, HALF_LENGTH, FORCE, TICK = 9.8, 1.1, 0.1, 0.5, 10.0, 0.02


class CartPole(td.Env):
    """The state is [position, velocity, angle, spin]. Push left or right, for +1 a step."""

    num_actions = 2

    def reset(self, key):
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def observe(self, state):
        return jnp.clip(state, jnp.array(LOW), jnp.array(HIGH))  # The speeds have no bound.

    def step(self, state, action, key):
        _, velocity, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (FORCE * (2 * action - 1) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / MASS
        turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS / MASS * cos**2))
        push -= POLE_MASS * HALF_LENGTH / MASS * turn * cos
        state += TICK * jnp.array([velocity, push, spin, turn])
        return td.Step(state, 1.0, (abs(state[0]) > HIGH[0]) | (abs(state[2]) > HIGH[2]))

    def time_limit(self):
        return 500
