"""Stepping an environment from the states that it has reached, checking each step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Env
from jaxtd.core.keys import GOLDEN, as_key, close_keys, mixed, open_keys
from jaxtd.core.tracing import with_jax_arrays
from jaxtd.runs.world import World

BATCH = 1024
BUCKETS = 4096
"""The rows that a problem with none is given, by a hash of its rounded observations."""


class Samples(NamedTuple):
    """One random legal action from each of a batch of states, given by their table rows."""

    row: np.ndarray
    legal: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    next_row: np.ndarray


class Explorer:
    """Steps an environment from the states that it has reached, and checks each step."""

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        self.env, self.rng, self.name = env, rng, type(env).__name__
        self.world = World(with_jax_arrays(env))
        self.found: dict[int, tuple[Any, int]] = {}
        """For each table row, the latest batch of states that held it, and where."""
        self._reset = jax.jit(jax.vmap(self._reset_one))
        self._step = jax.jit(jax.vmap(self._step_one))

    def _row(self, state: Any) -> Array:
        if self.env._rows() is not None:
            return self.world.index(state)
        numbers = self.world.observe(state).astype(jnp.float32).ravel()
        bits = jax.lax.bitcast_convert_type(numbers, jnp.uint32)
        # Numbers that agree in three binary digits share a few rows, so a new region is tried next.
        region = mixed((bits >> 21) + GOLDEN * jnp.arange(len(bits), dtype=jnp.uint32)).sum()
        bucket = (region + mixed(bits.sum()) % 16) % BUCKETS
        return jnp.where(jnp.isfinite(numbers).all(), bucket.astype(jnp.int32), -1)

    def _reset_one(self, words: Array) -> tuple[Any, Array]:
        state = self.world.reset(as_key(words))
        return close_keys(state), self._row(state)

    def _step_one(self, state: Any, forced: Array, words: Array) -> tuple[Any, ...]:
        world, state = self.world, open_keys(state)
        action_key, step_key = jax.random.split(as_key(words))
        legal = world.legal(state)
        action = jnp.argmax(legal * (1 + jax.random.uniform(action_key, legal.shape)))
        action = jnp.where(forced < 0, action, forced).astype(jnp.int32)
        after, reward, terminated = world.step(state, action, step_key)
        row, next_row = self._row(state), self._row(after)
        return close_keys(after), row, legal, action, reward, terminated, next_row

    def _keys(self) -> np.ndarray:
        return self.rng.integers(2**32, size=(BATCH, 2), dtype=np.uint32)

    def _keep(self, states: Any, rows: np.ndarray, live: np.ndarray, origin: Any) -> None:
        count = self.env._rows()
        for lane in np.flatnonzero(live & ((rows < 0) | (rows >= (count or BUCKETS))))[:1]:
            if count is None:
                raise ValueError(
                    f"{origin(lane)} gives state {_show(states, lane)}, whose observation is not "
                    "finite"
                )
            raise ValueError(
                f"{origin(lane)} gives state {_show(states, lane)}, whose table row {rows[lane]} "
                f"is outside 0 to {self.env.num_states - 1}. Clip the state, end the episode "
                "there, or raise num_states"
            )
        distinct, first = np.unique(rows[live], return_index=True)
        lanes = np.flatnonzero(live)[first].tolist()
        leaves = jax.tree.leaves(states)
        self.found.update(zip(distinct.tolist(), ((leaves, x) for x in lanes), strict=True))

    def starts(self) -> np.ndarray:
        """Return the rows of a batch of first states."""
        states, rows = jax.device_get(self._reset(self._keys()))
        self._structure = jax.tree.structure(states)
        self._keep(states, rows, np.ones(BATCH, bool), lambda _: f"{self.name}.reset")
        return rows

    def sample(self, rows: list[int], action: int = -1) -> Samples:
        """Take a batch of steps from these rows, with a random legal action unless one is given."""
        picked = [[leaf[lane] for leaf in leaves] for leaves, lane in map(self.found.get, rows)]  # type: ignore[misc]
        spread = np.arange(BATCH) % len(rows)
        columns = [np.array(x)[spread] for x in zip(*picked, strict=True)]
        states = jax.tree.unflatten(self._structure, columns)
        after, *rest = jax.device_get(self._step(states, np.full(BATCH, action), self._keys()))
        got = Samples(*rest)

        def origin(lane: int) -> str:
            return f"{self.name}.step from state {_show(states, lane)}, action {got.action[lane]},"

        for lane in np.flatnonzero(~got.legal.any(-1))[:1]:
            raise ValueError(
                f"{self.name} has no legal action in state {_show(states, lane)}. Allow one in "
                "legal_actions, or end the episode on entering that state"
            )
        for lane in np.flatnonzero(~np.isfinite(got.reward))[:1]:
            raise ValueError(
                f"{origin(lane)} gives the reward {got.reward[lane]}. Rewards must be finite: "
                "look for a division by zero or a log of zero, and bar actions with legal_actions"
            )
        self._keep(after, got.next_row, ~got.terminated, origin)
        return got

    def explore(self, rounds: int) -> Samples:
        """Return steps taken mostly from the newest states, which reaches the far ones too."""
        self.starts()
        tries: dict[int, int] = {}
        batches = []
        for _ in range(rounds):
            rows = sorted(self.found, key=lambda row: tries.get(row, 0))[: BATCH // 8]
            tries.update({row: tries.get(row, 0) + 1 for row in rows})
            batches.append(self.sample(rows))
        return joined(batches)


def joined(batches: list[Samples]) -> Samples:
    return Samples(*map(np.concatenate, zip(*batches, strict=True)))


def _show(states: Any, lane: int) -> str:
    return str(jax.tree.map(lambda leaf: leaf[lane].tolist(), states))
