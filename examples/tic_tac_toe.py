"""Noughts and crosses against a random opponent: an array state, a mask and 19,683 rows."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxtd as td

EMPTY, CROSS, NOUGHT = 0, 1, 2
SQUARES = np.arange(9).reshape(3, 3)
LINES = np.vstack([SQUARES, SQUARES.T, [0, 4, 8], [2, 4, 6]])


def has_line(board, mark):
    return (board[LINES] == mark).all(axis=1).any()


class TicTacToe(td.Env):
    """The agent plays crosses and goes first. A win pays 1 and a loss -1."""

    num_states = 3**9
    num_actions = 9

    def reset(self, key):
        return jnp.zeros(9, jnp.int32)

    def index(self, board):
        return jnp.dot(board, 3 ** jnp.arange(9))

    def legal_actions(self, board):
        return board == EMPTY

    def step(self, board, action, key):
        board = board.at[action].set(CROSS)
        won = has_line(board, CROSS)
        over = won | (board != EMPTY).all()
        reply = jnp.argmax(jnp.where(board == EMPTY, jax.random.uniform(key, (9,)), -1))
        board = jnp.where(over, board, board.at[reply].set(NOUGHT))
        lost = has_line(board, NOUGHT)
        return td.Step(state=board, reward=1.0 * won - 1.0 * lost, terminated=over | lost)
