"""A two-player game from pgx, against an opponent who moves at random."""

import jax
import jax.numpy as jnp
import pgx

import jaxtd as td

GAME = pgx.make("tic_tac_toe")


class PgxTicTacToe(td.Env):
    """The agent moves first. One step is its move and the reply."""

    num_states = 3**9
    num_actions = GAME.num_actions

    def reset(self, key):
        return GAME.init(key)

    def step(self, state, action, key):
        own_key, choice_key, reply_key = jax.random.split(key, 3)
        moved = GAME.step(state, action, own_key)
        reply = jax.random.categorical(choice_key, jnp.where(moved.legal_action_mask, 0, -jnp.inf))
        # pgx leaves a finished game as it is, with no reward, so the reply needs no guard.
        replied = GAME.step(moved, reply, reply_key)
        # pgx draws which player's number goes first, and pays by that number.
        reward = (moved.rewards + replied.rewards)[state.current_player]
        return td.Step(replied, reward, replied.terminated)

    def index(self, state):
        # The observation has a plane of the mover's marks, and one of the opponent's.
        cells = (state.observation * jnp.array([1, 2])).sum(-1).ravel()
        return (cells * 3 ** jnp.arange(9)).sum()

    def legal_actions(self, state):
        return state.legal_action_mask
