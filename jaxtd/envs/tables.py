"""Tables laid out so that each use reads one short row of 32-bit words."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxtd.core import Step

_CHANCE_BITS = 30
_FULL = 2**_CHANCE_BITS


def read_row(table: np.ndarray, row: ArrayLike) -> Array:
    """Return `table[row]`. An unsigned index spares the test for counting from the end."""
    return jnp.asarray(table)[jnp.asarray(row).astype(jnp.uint32)]


class StepTable(eqx.Module):
    """A `Step` for each state, action and outcome."""

    words: np.ndarray
    """Rows of two: the next state, with termination as its sign bit, and the reward's bits."""
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, next_state: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        flagged = next_state.astype(np.int32) | (terminated.astype(np.int32) << 31)
        bits = reward.astype(np.float32).view(np.int32)
        self.words = np.stack([flagged, bits], -1).reshape(-1, 2)
        self.shape = next_state.shape

    def read(self, state: Array, action: Array, outcome: Array) -> Step:
        _, actions, outcomes = self.shape
        flagged, bits = read_row(self.words, (state * actions + action) * outcomes + outcome)
        reward = jax.lax.bitcast_convert_type(bits, jnp.float32)
        return Step(state=flagged & (2**31 - 1), reward=reward, terminated=flagged < 0)

    def listed(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every outcome's next state and reward."""
        flagged, bits = self.words.T
        return flagged & (2**31 - 1), bits.view(np.float32)


class AliasTable(eqx.Module):
    """Distributions that take one random block and one row to sample, however long they are.

    Walker's alias method: pick a column uniformly, then keep it or take its alias.
    """

    words: np.ndarray
    """Rows of two: the chance of keeping the column, out of 2³⁰, and its alias."""
    width: int = eqx.field(static=True)

    def __init__(self, probabilities: np.ndarray) -> None:
        """Take one distribution per row. A row of zeros must never be drawn from."""
        # With a power of two, masking random bits picks a column without bias.
        self.width = 1 << (probabilities.shape[-1] - 1).bit_length()
        keep, alias = _level(_whole_weights(probabilities, self.width).ravel())
        self.words = np.stack([keep, alias % self.width], -1).astype(np.int32)

    def draw(self, row: ArrayLike, key: Array) -> Array:
        """Return a column of this row, with its probability."""
        if self.width == 1:
            return jnp.int32(0)
        # `fold_in` gives both words of one Threefry block, where `bits` would spend two blocks.
        random = jax.random.key_data(jax.random.fold_in(key, 0))
        column = (random[0] & (self.width - 1)).astype(jnp.int32)
        chance = (random[1] >> (32 - _CHANCE_BITS)).astype(jnp.int32)
        keep, alias = read_row(self.words, row * self.width + column)
        return jnp.where(chance < keep, column, alias)


class StartTable(eqx.Module):
    """The distribution of an episode's first state."""

    states: np.ndarray
    choice: AliasTable

    def __init__(self, probabilities: np.ndarray) -> None:
        self.states = np.flatnonzero(probabilities).astype(np.int32)
        self.choice = AliasTable(probabilities[None, self.states])

    def draw(self, key: Array) -> Array:
        return read_row(self.states, self.choice.draw(0, key))


def _whole_weights(probabilities: np.ndarray, width: int) -> np.ndarray:
    """Return integers in proportion to each row, which average exactly `_FULL` over `width`."""
    cumulative = np.cumsum(probabilities, -1, dtype=np.float64)
    cumulative[cumulative[:, -1] == 0] = 1
    edges = np.rint(cumulative / cumulative[:, -1:] * (width * _FULL)).astype(np.int64)
    return np.pad(np.diff(edges, prepend=0), [(0, 0), (0, width - edges.shape[-1])])


def _level(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Top up each light column from a heavy one, and return what each keeps and its donor.

    Donors are used up in order, so running totals pair them off. Each distribution balances
    exactly, which lets one pass serve all of them, laid end to end.
    """
    keep, alias = weights.copy(), np.arange(len(weights))
    light, heavy = np.flatnonzero(weights < _FULL), np.flatnonzero(weights > _FULL)
    lack = _FULL - weights[light]
    needed, spare = np.cumsum(lack), np.cumsum(weights[heavy] - _FULL)
    alias[light] = heavy[np.searchsorted(spare, needed - lack, "right")]
    # A donor that gave more than it could spare is topped up by the next.
    overdrawn = needed[np.searchsorted(needed, spare)] - spare
    keep[heavy] = _FULL - overdrawn
    alias[heavy] = np.where(overdrawn > 0, np.roll(heavy, -1), heavy)
    return keep, alias
