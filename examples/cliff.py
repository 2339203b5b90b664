"""The cliff of Example 6.6, in plain arithmetic."""

import jax.numpy as jnp

import jaxtd as td

ROWS, COLUMNS = 4, 12
START, GOAL = 36, 47
UP, RIGHT, DOWN, LEFT = range(4)


class Cliff(td.Env):
    num_states = ROWS * COLUMNS
    num_actions = 4

    def reset(self, key):
        return jnp.int32(START)

    def step(self, state, action, key):
        row, column = state // COLUMNS, state % COLUMNS
        row = jnp.clip(row + (action == DOWN) - (action == UP), 0, ROWS - 1)
        column = jnp.clip(column + (action == RIGHT) - (action == LEFT), 0, COLUMNS - 1)
        cell = row * COLUMNS + column
        fell = (cell > START) & (cell < GOAL)
        return td.Step(
            state=jnp.where(fell, START, cell),
            reward=jnp.where(fell, -100.0, -1.0),
            terminated=cell == GOAL,
        )
