"""Finding the usual mistakes in an environment before a sweep does."""

import re
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents import QLearning
from jaxtd.core import Env
from jaxtd.core.fields import Vary, is_swept, require_count
from jaxtd.core.model import Model
from jaxtd.envs.validation import checked_model
from jaxtd.runs.state import Limits
from jaxtd.runs.step import Task
from jaxtd.runs.tracing import FROZEN_DRAW, explained

_BATCH = 1024
_RETEST_BATCHES = 50
_SUSPECTS = 3
_FALSE_ALARM = 1e-9
"""How unlikely a sample must be under the model to count against it."""


class _Samples(NamedTuple):
    """One random legal action from each of a batch of states, given by their table rows."""

    row: np.ndarray
    legal: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    next_row: np.ndarray


def check_env(env: Env, *, steps: int = 300_000, seed: int = 0) -> None:
    """Raise a TypeError or ValueError that says how to mend `env`, if anything is amiss.

    It traces the environment as a sweep does, takes about `steps` steps, mostly from the states
    tried least, and compares them with `model()` if there is one. A swept field is checked at
    its first and last values.
    """
    if not isinstance(env, Env):
        raise TypeError(f"check_env takes an instance of a td.Env subclass, not {env!r}")
    rounds = -(-require_count("steps", steps) // _BATCH)
    rng = np.random.default_rng(require_count("seed", seed, 0, 2**32 - 1))
    for position in (0, -1) if is_swept(env) else (0,):
        setting = _setting(env, position)
        require_count("num_states", setting.num_states)
        require_count("num_actions", setting.num_actions)
        if setting.time_limit() is not None:
            require_count("time_limit()", setting.time_limit())
        _check_tracing(setting)
        explorer = _Explorer(setting, rng)
        samples = explorer.explore(rounds)
        try:
            model = setting.model()
        except NotImplementedError:
            continue
        _check_model(model, explorer, samples)


def _setting(env: Env, position: int) -> Env:
    def choose(leaf: Any) -> Any:
        return leaf.typed(leaf.values[position]) if isinstance(leaf, Vary) else leaf

    return jax.tree.map(choose, env)


def _check_tracing(env: Env) -> None:
    """Trace the real run loop, which refuses wrong shapes and changing dtypes."""
    traced, static = eqx.partition(env, lambda leaf: isinstance(leaf, float) or eqx.is_array(leaf))

    def first_step(traced: Env) -> Any:
        task = Task(eqx.combine(traced, static), QLearning(alpha=1.0))
        limits = Limits(*(jnp.int32(1) for _ in Limits._fields))
        return task.step(task.start(jax.random.key(0)), limits)

    def trace() -> str:
        with explained(type(env).__name__):
            text = str(jax.make_jaxpr(lambda x: first_step(x))(traced))
        return re.sub(r"0x\w+", "", text)

    # A generator of the environment's own shows as a constant that differs each time.
    if trace() != trace():
        raise ValueError(f"{type(env).__name__} {FROZEN_DRAW}")


class _Explorer:
    """Steps an environment from the states that it has reached, and checks each step."""

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        self.env, self.rng, self.name = env, rng, type(env).__name__
        self.found: dict[int, tuple[Any, int]] = {}
        """For each table row, the latest batch of states that held it, and where."""
        self._reset = jax.jit(jax.vmap(self._reset_one))
        self._step = jax.jit(jax.vmap(self._step_one))

    def _reset_one(self, key: Array) -> tuple[Any, Array]:
        state = jax.tree.map(jnp.asarray, self.env.reset(jax.random.wrap_key_data(key)))
        return state, jnp.int32(self.env.index(state))

    def _step_one(self, state: Any, forced: Array, key: Array) -> tuple[Any, ...]:
        action_key, step_key = jax.random.split(jax.random.wrap_key_data(key))
        legal = jnp.asarray(self.env.legal_actions(state), bool)
        action = jnp.argmax(legal * (1 + jax.random.uniform(action_key, legal.shape)))
        action = jnp.where(forced < 0, action, forced).astype(jnp.int32)
        after, reward, terminated = self.env.step(state, action, step_key)
        after = jax.tree.map(lambda old, new: jnp.asarray(new).astype(old.dtype), state, after)
        row, next_row = (jnp.int32(self.env.index(x)) for x in (state, after))
        return after, row, legal, action, jnp.float32(reward), jnp.bool_(terminated), next_row

    def _keys(self) -> np.ndarray:
        return self.rng.integers(2**32, size=(_BATCH, 2), dtype=np.uint32)

    def _keep(self, states: Any, rows: np.ndarray, live: np.ndarray, origin: Any) -> None:
        for lane in np.flatnonzero(live & ((rows < 0) | (rows >= self.env.num_states)))[:1]:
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
        self._keep(states, rows, np.ones(_BATCH, bool), lambda _: f"{self.name}.reset")
        return rows

    def sample(self, rows: list[int], action: int = -1) -> _Samples:
        """Take a batch of steps from these rows, with a random legal action unless one is given."""
        picked = [[leaf[lane] for leaf in leaves] for leaves, lane in map(self.found.get, rows)]  # type: ignore[misc]
        spread = np.arange(_BATCH) % len(rows)
        columns = [np.array(x)[spread] for x in zip(*picked, strict=True)]
        states = jax.tree.unflatten(self._structure, columns)
        after, *rest = jax.device_get(self._step(states, np.full(_BATCH, action), self._keys()))
        got = _Samples(*rest)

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

    def explore(self, rounds: int) -> _Samples:
        """Return steps taken mostly from the newest states, which reaches the far ones too."""
        self.starts()
        tries: dict[int, int] = {}
        batches = []
        for _ in range(rounds):
            rows = sorted(self.found, key=lambda row: tries.get(row, 0))[: _BATCH // 8]
            tries.update({row: tries.get(row, 0) + 1 for row in rows})
            batches.append(self.sample(rows))
        return _joined(batches)


def _joined(batches: list[_Samples]) -> _Samples:
    return _Samples(*map(np.concatenate, zip(*batches, strict=True)))


def _show(states: Any, lane: int) -> str:
    return str(jax.tree.map(lambda leaf: leaf[lane].tolist(), states))


def _check_model(model: Model, explorer: _Explorer, samples: _Samples) -> None:
    model = checked_model(model)

    def disagree(what: str) -> ValueError:
        return ValueError(
            f"{explorer.name}.model() disagrees with {what}. Mend whichever is wrong, or subclass "
            "td.envs.FiniteEnv, which derives both from one definition"
        )

    shape = (explorer.env.num_states, explorer.env.num_actions)
    if model.legal.shape != shape:
        raise disagree(f"num_states and num_actions: it is {model.legal.shape}, not {shape}")
    for row in samples.row[(samples.legal != model.legal[samples.row]).any(-1)][:1]:
        raise disagree(f"legal_actions in state {row}")

    rows = np.concatenate([explorer.starts() for _ in range(_RETEST_BATCHES)])
    counts = np.bincount(rows, minlength=shape[0])
    chance = _binomial_tail(counts, len(rows), model.start)
    if chance[row := chance.argmin()] < _FALSE_ALARM / shape[0]:
        share = counts[row] / len(rows)
        raise disagree(
            f"reset: state {row} has probability {share:.3g}, not {model.start[row]:.3g}"
        )

    # The first look has few samples of each action, so it only picks those to try again.
    for state, action, _, _ in _oddities(model, samples):
        again = _joined([explorer.sample([state], action) for _ in range(_RETEST_BATCHES)])
        for _, _, likelihood, finding in _oddities(model, again):
            if likelihood < _FALSE_ALARM:
                raise disagree(f"step from state {state}, action {action}: {finding}")


def _oddities(model: Model, samples: _Samples) -> list[tuple[int, int, float, str]]:
    """Return the states and actions whose frequencies or rewards are least likely in the model."""
    import scipy.stats

    landing = np.where(samples.terminated, -1, samples.next_row)
    sizes = (*model.legal.shape, len(model.start) + 1)
    codes = np.ravel_multi_index((samples.row, samples.action, landing + 1), sizes)
    _, first, group, count = np.unique(codes, True, True, True)
    state, action, landing = samples.row[first], samples.action[first], landing[first]
    pair = np.unique(codes[first] // sizes[-1], return_inverse=True)[1]
    total = np.bincount(pair, count)[pair]

    listed = np.where(model.terminated[state, action], -1, model.next_state[state, action])
    weights = model.probability[state, action] * (listed == landing[:, None])
    probability = weights.sum(-1)
    frequency_chance = _binomial_tail(count, total, probability)

    weights /= np.maximum(probability, 1e-300)[:, None]
    rewards = model.reward[state, action]
    expected = (weights * rewards).sum(-1)
    mean = np.bincount(group, samples.reward) / count
    variance = np.maximum(
        np.bincount(group, (samples.reward - mean[group]) ** 2) / count,
        (weights * (rewards - expected[:, None]) ** 2).sum(-1),
    )
    rounding = 1e-5 * abs(expected) + 1e-6
    surprise = abs(mean - expected) / (np.sqrt(variance / count) + rounding)
    reward_chance = np.where(
        count >= 8, 2 * scipy.stats.t.sf(surprise, np.maximum(count - 1, 1)), 1
    )

    def finding(i: int) -> str:
        event = "ending the episode" if landing[i] < 0 else f"reaching state {landing[i]}"
        if frequency_chance[i] <= reward_chance[i] or probability[i] == 0:
            return f"{event} has probability {count[i] / total[i]:.3g}, not {probability[i]:.3g}"
        return f"{event} pays {mean[i]:.6g} on average, not {expected[i]:.6g}"

    chance = np.minimum(frequency_chance, reward_chance)
    worst = np.argsort(chance, stable=True)[:_SUSPECTS]
    return [(int(state[i]), int(action[i]), chance[i], finding(i)) for i in worst]


def _binomial_tail(count: Any, total: Any, probability: np.ndarray) -> np.ndarray:
    import scipy.stats

    law = scipy.stats.binom(total, np.clip(probability, 0, 1))
    return np.minimum(law.cdf(count), law.sf(count - 1))
