"""Gymnasium's FrozenLake 8x8, written by hand: `randint` and a constant table."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxtd as td

LAKE = "SFFFFFFF FFFFFFFF FFFHFFFF FFFFFHFF FFFHFFFF FHHFFFHF FHFFHFHF FFFHFFFG"
ENDS = np.array([cell in "HG" for cell in LAKE.replace(" ", "")])
LEFT, DOWN, RIGHT, UP = range(4)


class SlipperyLake(td.Env):
    """A move goes as meant or at a right angle, each a third of the time. The goal pays 1."""

    num_states = 64
    num_actions = 4

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        move = (action + jax.random.randint(key, (), -1, 2)) % 4
        row = jnp.clip(state // 8 + (move == DOWN) - (move == UP), 0, 7)
        column = jnp.clip(state % 8 + (move == RIGHT) - (move == LEFT), 0, 7)
        state = row * 8 + column
        return td.Step(state=state, reward=state == 63, terminated=jnp.asarray(ENDS)[state])

    def time_limit(self):
        return 200
