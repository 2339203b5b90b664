"""Blackjack from an infinite deck: a pytree state, `choice`, `cond` and `while_loop`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import jaxtd as td

STICK, HIT = 0, 1


class Hand(NamedTuple):
    total: jax.Array
    soft: jax.Array
    """Whether an ace is counted as 11."""


class Table(NamedTuple):
    player: Hand
    showing: jax.Array


def card(key):
    return jax.random.choice(key, jnp.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10]))


def add(hand, value):
    low = hand.total - 10 * hand.soft + value
    soft = (hand.soft | (value == 1)) & (low <= 11)
    return Hand((low + 10 * soft).astype(jnp.int32), soft)


def empty_hand():
    return Hand(jnp.int32(0), jnp.bool_(False))


def draw_to(target, hand, key):
    def draw(carry):
        hand, key = carry
        key, card_key = jax.random.split(key)
        return add(hand, card(card_key)), key

    return jax.lax.while_loop(lambda carry: carry[0].total < target, draw, (hand, key))[0]


class Blackjack(td.Env):
    """The player decides from 12 up, and the dealer sticks on 17. A natural is an ordinary 21."""

    num_states = 10 * 10 * 2
    num_actions = 2

    def reset(self, key):
        player_key, dealer_key = jax.random.split(key)
        return Table(draw_to(12, empty_hand(), player_key), card(dealer_key))

    def index(self, state):
        return ((state.player.total - 12) * 10 + state.showing - 1) * 2 + state.player.soft

    def step(self, state, action, key):
        def hit():
            player = add(state.player, card(key))
            bust = player.total > 21
            return td.Step(state._replace(player=player), -bust.astype(jnp.float32), bust)

        def stick():
            dealer = draw_to(17, add(empty_hand(), state.showing), key).total
            reward = jnp.where(dealer > 21, 1, jnp.sign(state.player.total - dealer))
            return td.Step(state, reward.astype(jnp.float32), jnp.bool_(True))

        return jax.lax.cond(action == HIT, hit, stick)
