"""Counts of what each action led to, and the model that makes them likeliest."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtd.core.model import Model, require_room

Outcome = tuple[int, int, int, float, bool]
"""The state, the action, the next state, the reward, and whether the episode terminated."""

MOST_REWARDS = 16
"""A move with more different rewards keeps the means of this many equally likely groups."""


class Tally(NamedTuple):
    """An entry for each different outcome."""

    state: np.ndarray
    action: np.ndarray
    after: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    times: np.ndarray

    @staticmethod
    def of(counts: Mapping[Outcome, int]) -> Tally:
        fields = np.fromiter(itertools.chain.from_iterable(counts), float, 5 * len(counts))
        state, action, after, reward, terminated = fields.reshape(-1, 5).T
        times = np.fromiter(counts.values(), int, len(counts))
        return Tally(
            state.astype(int), action.astype(int), after.astype(int), reward, terminated > 0, times
        )

    def only(self, chosen: np.ndarray) -> Tally:
        return Tally(*(column[chosen] for column in self))

    def tries(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return how often each action was taken in each state."""
        pairs = self.state * shape[1] + self.action
        return np.bincount(pairs, self.times, shape[0] * shape[1]).astype(int).reshape(shape)

    def links(self, num_states: int) -> sparse.csr_array:
        """Return the graph of the moves after which the episode went on."""
        on = self.only(~self.terminated)
        return sparse.csr_array((on.times, (on.state, on.after)), shape=(num_states, num_states))

    def model(self, starts: np.ndarray, num_actions: int) -> Model:
        """Return the maximum-likelihood model, given how often each state began an episode."""
        found = self._with_few_rewards()
        outcome = np.arange(len(found.state)) - _firsts(found.state, found.action)
        shape = len(starts), num_actions, int(outcome.max()) + 1
        require_room(shape)
        chance = found.times / found.tries(shape[:2])[found.state, found.action]
        table = np.zeros((4, *shape))
        columns = chance, found.after, found.reward, found.terminated
        table[:, found.state, found.action, outcome] = columns
        return Model(*table, start=starts / starts.sum(), legal=table[0].any(-1))  # type: ignore[misc]

    def _with_few_rewards(self) -> Tally:
        """Sort the outcomes, and merge neighbouring rewards where a move has too many."""
        keys = self.reward, self.terminated, self.after, self.action, self.state
        found = self.only(np.lexsort(keys))
        first = _firsts(found.state, found.action, found.after, found.terminated)
        earlier = np.cumsum(found.times) - found.times
        share = (earlier - earlier[first]) / np.bincount(first, found.times)[first]
        crowded = np.bincount(first)[first] > MOST_REWARDS
        group = np.where(crowded, (share * MOST_REWARDS).astype(int), np.arange(len(first)))
        heads, sizes = np.unique(_firsts(first, group), return_counts=True)
        times = np.add.reduceat(found.times, heads)
        mean = np.add.reduceat(found.reward * found.times, heads) / times
        merged = found.only(heads)
        return merged._replace(reward=np.where(sizes > 1, mean, merged.reward), times=times)


def _firsts(*columns: np.ndarray) -> np.ndarray:
    """For each entry of sorted columns, return the place of the first that equals it."""
    differs = np.any([column != np.roll(column, 1) for column in columns], 0)
    return np.maximum.accumulate(np.where(differs, np.arange(len(differs)), 0))
