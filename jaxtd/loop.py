"""One run, one step at a time. Both engines and `train` are loops over this `step`."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Agent, Env, Observation, Step, Transition

MAX_STEPS = 2**31 - 1
"""The most steps that one run can take."""

EPISODE_GUARD = 10**7
"""With an episode budget and no time limit, an episode of this length is a fault."""


class Fault(enum.IntEnum):
    """Why a run stopped early."""

    NONE = 0
    ENDLESS_EPISODE = 1
    ILLEGAL_ACTION = 2
    NON_FINITE_VALUE = 3
    NO_LEGAL_ACTION = 4
    STATE_OUT_OF_RANGE = 5
    NON_FINITE_REWARD = 6


class Sum(NamedTuple):
    """A compensated float32 sum, worth `high + low`."""

    high: Array
    low: Array

    def add(self, term: Array) -> "Sum":
        term = term + self.low
        high = self.high + term
        return Sum(high, term - (high - self.high))


class Episode(NamedTuple):
    """An episode that has just ended, as a recording function sees it."""

    values: Array
    """The agent's Q or V."""
    total_reward: Array
    length: Array
    number: Array
    """Counted from 0."""
    terminated: Array
    """False if the time limit ended it."""
    final_state: Any
    td_error: Array
    """The mean over the episode's steps."""
    abs_td_error: Array
    memory: Any


class Moment(NamedTuple):
    """One step of a run, as a replay lists it."""

    episode: Array
    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    truncated: Array
    target: Array
    td_error: Array
    new_value: Array


class Limits(NamedTuple):
    """Where to stop. These are int32 values, so changing them compiles nothing."""

    steps: Array
    episodes: Array
    episode_steps: Array
    """The time limit if the task has one, and the guard otherwise."""
    first_slot: Array
    """The number of the episode, or step, that goes first in the record buffers."""


class Run(NamedTuple):
    """All that changes during a run."""

    streams: Array
    """Threefry keys for the agent, the environment's steps and its resets: uint32 (3, 2)."""
    state: Any
    action: Array
    memory: Any
    steps: Array
    episodes: Array
    truncations: Array
    total_reward: Sum
    """Over the episodes that have ended."""
    episode_reward: Sum
    episode_length: Array
    episode_errors: tuple[Array, ...]
    """Sums of the TD error and of its size, if the task tracks them."""
    fault: Array
    records: Any
    """What the task records, each leaf with a leading axis of slots."""


@dataclasses.dataclass(frozen=True)
class Task:
    """An agent in an environment, and what to record."""

    env: Env
    agent: Agent
    time_limited: bool = False
    record: Callable[[Episode], Any] | None = None
    """Returns a pytree to keep for each episode."""
    record_steps: bool = False
    """Keep a `Moment` for each step instead."""
    track_errors: bool = False
    """Sum TD errors for `record`. Without this, an `Episode` holds NaN for them."""
    slots: int = 1

    def start(self, key: Array) -> Run:
        """Return a run that is about to take its first action."""
        agent_key, init_key, step_key, reset_key = jax.random.split(key, 4)
        streams = jax.random.key_data(jnp.stack([agent_key, step_key, reset_key]))
        zero, nothing = jnp.int32(0), Sum(jnp.float32(0), jnp.float32(0))
        state = self._reset(streams, zero)
        memory = jax.tree.map(jnp.asarray, self.agent.init(self.env, init_key))
        observation = self._observe(state, zero, zero)
        action = self._act(memory, observation, _agent_keys(streams, zero)[0])
        run = Run(
            streams, state, action, memory, zero, zero, zero, nothing, nothing, zero,
            tuple(nothing) if self.track_errors else (),
            self._fault(state, observation, action), None,
        )  # fmt: skip
        entry = jax.eval_shape(lambda run: self._advance(run, jnp.int32(1))[1], run)
        blank = jax.tree.map(lambda x: jnp.zeros((self.slots, *x.shape), x.dtype), entry)
        return run._replace(records=blank)

    def running(self, run: Run, limits: Limits) -> Array:
        """Return whether the run has another step to take."""
        return (run.fault == 0) & (run.steps < limits.steps) & (run.episodes < limits.episodes)

    def step(self, run: Run, limits: Limits) -> Run:
        """Take one action, learn from it and choose the next."""
        stepped, entry = self._advance(run, limits.episode_steps)
        due = self.record_steps | (stepped.episodes != run.episodes)
        slot = (run.steps if self.record_steps else run.episodes) - limits.first_slot
        slot = slot.astype(jnp.uint32)

        def keep(records: Any) -> Any:
            return jax.tree.map(lambda kept, new: kept.at[slot].set(new), records, entry)

        return stepped._replace(records=jax.lax.cond(due, keep, lambda same: same, run.records))

    def _advance(self, run: Run, episode_steps: Array) -> tuple[Run, Any]:
        """Return the next run, and what it would record."""
        before = self._observe(run.state, run.steps, run.episodes)
        action = _clip(run.action, self.env.num_actions)
        outcome = self._step_env(run.state, action, _counter_key(run.streams[1], run.steps))
        reward, terminated = jnp.asarray(outcome.reward), jnp.asarray(outcome.terminated)
        length = run.episode_length + 1
        too_long = ~terminated & (length >= episode_steps)
        truncated = too_long & self.time_limited
        ended = terminated | truncated
        steps, episodes = run.steps + 1, run.episodes + ended

        state = jax.lax.cond(
            ended, lambda: self._reset(run.streams, run.episodes + 1), lambda: outcome.state
        )
        # After termination the agent is shown the next start state. It must ignore that
        # anyway, and its row is the one that `act` needs, so one load serves both.
        seen = _where(truncated, outcome.state, state)
        after = self._observe(seen, steps, run.episodes)
        act_key, learn_key = _agent_keys(run.streams, steps)
        transition = Transition(before, action, reward, after, terminated, truncated)
        update = self.agent.learn(run.memory, transition, learn_key)
        memory = _like(run.memory, update.memory, f"{type(self.agent).__name__}.learn's memory")

        observation = self._observe(state, steps, episodes)
        next_action = jax.lax.cond(
            ended | (update.next_action is None),
            lambda: self._act(memory, observation, act_key),
            lambda: _scalar(
                action if update.next_action is None else update.next_action, "i", "A′"
            ),
        )

        fault = _first_of(
            {
                Fault.NON_FINITE_REWARD: ~jnp.isfinite(reward),
                Fault.STATE_OUT_OF_RANGE: self._out_of_range(seen) | self._out_of_range(state),
                Fault.NO_LEGAL_ACTION: ~(after.legal.any() & observation.legal.any()),
                Fault.NON_FINITE_VALUE: ~jnp.isfinite(update.value),
                Fault.ILLEGAL_ACTION: self._illegal(observation, next_action),
                Fault.ENDLESS_EPISODE: too_long & (not self.time_limited),
            }
        )
        gained = run.episode_reward.add(reward)
        error = jnp.asarray(update.error, jnp.float32)
        errors = tuple(a + b for a, b in zip(run.episode_errors, (error, abs(error)), strict=False))
        stepped = run._replace(
            state=state,
            action=next_action,
            memory=memory,
            steps=steps,
            episodes=episodes,
            truncations=run.truncations + truncated,
            total_reward=_where(ended, run.total_reward.add(gained.high), run.total_reward),
            episode_reward=_zero_if(ended, gained),
            episode_length=_zero_if(ended, length),
            episode_errors=_zero_if(ended, errors),
            fault=fault,
        )
        if self.record_steps:
            learned = (jnp.asarray(x, jnp.float32) for x in (update.target, error, update.value))
            next_index = self._index(outcome.state)
            return stepped, Moment(
                run.episodes, before.state, action, reward, next_index, terminated, truncated,
                *learned,
            )  # fmt: skip
        if self.record is None:
            return stepped, None
        mean_error, mean_size = [x / length for x in errors] or [jnp.float32(jnp.nan)] * 2
        episode = Episode(
            self.agent.values(memory), gained.high, length, run.episodes, terminated,
            outcome.state, mean_error, mean_size, memory,
        )  # fmt: skip
        return stepped, jax.tree.map(jnp.asarray, self.record(episode))

    def _reset(self, streams: Array, episode: Array) -> Any:
        state = self.env.reset(_counter_key(streams[2], episode))
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)

    def _step_env(self, state: Any, action: Array, key: Array) -> Step:
        name = f"{type(self.env).__name__}.step"
        outcome = self.env.step(state, action, key)
        if not isinstance(outcome, Step):
            raise TypeError(f"{name} must return td.Step(state=..., reward=..., terminated=...)")
        return Step(
            _like(state, outcome.state, f"{name}'s state"),
            _scalar(outcome.reward, "f", f"{name}'s reward"),
            _scalar(outcome.terminated, "b", f"{name}'s terminated"),
        )

    def _index(self, state: Any) -> Array:
        what = f"{type(self.env).__name__}'s state, or else what its index(state) returns,"
        return _scalar(self.env.index(state), "i", what)

    def _observe(self, state: Any, steps: Array, episodes: Array) -> Observation:
        legal = jnp.asarray(self.env.legal_actions(state), bool)
        if legal.shape != (self.env.num_actions,):
            raise TypeError(
                f"{type(self.env).__name__}.legal_actions must return "
                f"{self.env.num_actions} booleans, not shape {legal.shape}"
            )
        return Observation(_clip(self._index(state), self.env.num_states), legal, steps, episodes)

    def _act(self, memory: Any, observation: Observation, key: Array) -> Array:
        action = self.agent.act(memory, observation, key)
        return _scalar(action, "i", f"{type(self.agent).__name__}.act's action")

    def _out_of_range(self, state: Any) -> Array:
        return _clip(self._index(state), self.env.num_states) != self._index(state)

    def _illegal(self, observation: Observation, action: Array) -> Array:
        within = _clip(action, self.env.num_actions)
        return (within != action) | ~observation.legal[within]

    def _fault(self, state: Any, observation: Observation, action: Array) -> Array:
        return _first_of(
            {
                Fault.STATE_OUT_OF_RANGE: self._out_of_range(state),
                Fault.NO_LEGAL_ACTION: ~observation.legal.any(),
                Fault.ILLEGAL_ACTION: self._illegal(observation, action),
            }
        )


def run_key(seed: Array, run: Array) -> Array:
    """Return the key of a sweep's run: `jax.random.fold_in(jax.random.key(seed), run)`."""
    return jax.random.fold_in(_as_key(jnp.stack([jnp.uint32(0), jnp.uint32(seed)])), run)


def _as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _counter_key(stream: Array, count: Array) -> Array:
    """A distinct key for each count. `jax.random` hashes a key on use, so this need not."""
    return _as_key(jnp.stack([stream[0], stream[1] + count.astype(jnp.uint32)]))


def _agent_keys(streams: Array, step: Array) -> tuple[Array, Array]:
    """Keys for `act` and `learn`. One Threefry block gives each a fresh first word."""
    words = jax.random.key_data(jax.random.fold_in(_as_key(streams[0]), step))
    return _as_key(words), _as_key(words[::-1])


def _clip(index: Array, size: int) -> Array:
    """Bring an index into range, which also lets the kernel drop its bounds checks."""
    return jnp.minimum(index.astype(jnp.uint32), size - 1).astype(jnp.int32)


def _where(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _zero_if(condition: Array, tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.where(condition, 0, x), tree)


def _first_of(faults: dict[Fault, Array]) -> Array:
    code = jnp.int32(Fault.NONE)
    for fault, found in reversed(faults.items()):
        code = jnp.where(found, int(fault), code)
    return code


def _scalar(value: Any, kind: str, what: str) -> Array:
    dtype, accepted, noun = {
        "i": (jnp.int32, "biu", "integer"),
        "f": (jnp.float32, "biuf", "number"),
        "b": (jnp.bool_, "biu", "boolean"),
    }[kind]
    if not jnp.isscalar(value) or jnp.result_type(value).kind not in accepted:
        raise TypeError(f"{what} must be one {noun}, not {value!r}")
    return jnp.asarray(value).astype(dtype)


def _like(old: Any, new: Any, what: str) -> Any:
    """Give `new` the dtypes of `old`, where that cannot change what it means."""
    if jax.tree.structure(new) != jax.tree.structure(old):
        raise TypeError(
            f"{what} changed structure from {jax.tree.structure(old)} to {jax.tree.structure(new)}"
        )

    def convert(was: Array, now: Any) -> Array:
        now = jnp.asarray(now)
        narrowed = was.dtype.itemsize < min(now.dtype.itemsize, 4)
        if now.shape != was.shape or narrowed or (now.dtype.kind == "f") > (was.dtype.kind == "f"):
            raise TypeError(
                f"{what} changed from {was.dtype}{list(was.shape)} to {now.dtype}{list(now.shape)}."
                " Keep one dtype and shape, with .astype(...) if need be"
            )
        return now.astype(was.dtype)

    return jax.tree.map(convert, old, new)
