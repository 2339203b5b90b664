"""One run, one step at a time. Both engines and `train` are loops over this `step`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Agent, Env, Observation, Step, Transition
from jaxtd.core.conform import as_like, as_scalar, clip
from jaxtd.runs.state import Episode, Fault, Limits, Moment, Run, Sum
from jaxtd.runs.streams import Streams, close_keys, open_keys, split_streams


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
        streams, init_key = split_streams(key)
        zero, nothing = jnp.int32(0), Sum(jnp.float32(0), jnp.float32(0))
        state = self._reset(streams, zero)
        memory = jax.tree.map(jnp.asarray, self.agent.init(self.env, init_key))
        observation = self._observe(state, zero, zero)
        streams, act_key, _ = streams.agent_keys()
        action = self._act(memory, observation, act_key)
        run = Run(
            streams, state, action, memory, zero, zero, zero, nothing, nothing, zero,
            tuple(nothing) if self.track_errors else (),
            self._fault(state, observation, action), None,
        )  # fmt: skip
        real, flag = nothing.high, jnp.bool_(False)
        entry = self._entry(run, Moment(zero, zero, zero, real, zero, flag, flag, real, real, real))
        blank = jax.tree.map(lambda x: jnp.zeros((self.slots, *x.shape), x.dtype), entry)
        return close_keys(run._replace(records=blank))

    def running(self, run: Run, limits: Limits) -> Array:
        """Return whether the run has another step to take."""
        return (run.fault == 0) & (run.steps < limits.steps) & (run.episodes < limits.episodes)

    def step(self, run: Run, limits: Limits) -> Run:
        """Take one action, learn from it and choose the next."""
        return close_keys(self._advance(open_keys(run), limits))

    def _advance(self, run: Run, limits: Limits) -> Run:
        before = self._observe(run.state, run.steps, run.episodes)
        action = clip(run.action, self.env.num_actions)
        outcome = self._step_env(run.state, action, run.streams.step_key(run.steps))
        reward, terminated = jnp.asarray(outcome.reward), jnp.asarray(outcome.terminated)
        length = run.episode_length + 1
        too_long = ~terminated & (length >= limits.episode_steps)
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
        streams, act_key, learn_key = run.streams.agent_keys()
        transition = Transition(before, action, reward, after, terminated, truncated)
        update = self.agent.learn(run.memory, transition, learn_key)
        memory = as_like(run.memory, update.memory, f"{type(self.agent).__name__}.learn's memory")

        value = self._visited_value(memory, transition) if update.value is None else update.value

        observation = self._observe(state, steps, episodes)
        next_action = jax.lax.cond(
            ended | (update.next_action is None),
            lambda: self._act(memory, observation, act_key),
            lambda: as_scalar(
                action if update.next_action is None else update.next_action, "i", "A′"
            ),
        )

        fault = _first_of(
            {
                Fault.NON_FINITE_REWARD: ~jnp.isfinite(reward),
                Fault.STATE_OUT_OF_RANGE: self._out_of_range(seen) | self._out_of_range(state),
                Fault.NO_LEGAL_ACTION: ~(after.legal.any() & observation.legal.any()),
                Fault.NON_FINITE_VALUE: ~jnp.isfinite(value),
                Fault.ILLEGAL_ACTION: self._illegal(observation, next_action),
                Fault.ENDLESS_EPISODE: too_long & (not self.time_limited),
            }
        )
        gained = run.episode_reward.add(reward)
        error = jnp.asarray(update.error, jnp.float32)
        errors = tuple(a + b for a, b in zip(run.episode_errors, (error, abs(error)), strict=False))
        learned = (jnp.asarray(x, jnp.float32) for x in (update.target, error, value))
        moment = Moment(
            run.episodes, before.state, action, reward, self._index(outcome.state),
            terminated, truncated, *learned,
        )  # fmt: skip
        run = run._replace(
            memory=memory,
            state=outcome.state,
            episode_reward=gained,
            episode_length=length,
            episode_errors=errors,
        )
        return run._replace(
            records=self._keep(run, moment, limits.first_slot),
            streams=streams,
            state=state,
            action=next_action,
            steps=steps,
            episodes=episodes,
            truncations=run.truncations + truncated,
            total_reward=_where(ended, run.total_reward.add(gained.high), run.total_reward),
            episode_reward=_zero_if(ended, gained),
            episode_length=_zero_if(ended, length),
            episode_errors=_zero_if(ended, errors),
            fault=fault,
        )

    def _visited_value(self, memory: Any, transition: Transition) -> Any:
        """Return Q(S, A) or V(S), or 0 if the agent has no such table."""
        table = self.agent.values(memory)
        if not (isinstance(table, Array) and table.ndim in (1, 2)):
            return 0.0
        return table[(transition.before.state, transition.action)[: table.ndim]]

    def _keep(self, run: Run, moment: Moment, first_slot: Array) -> Any:
        """Return the records after a step. `run` has not moved on to the next episode yet."""
        slot = ((run.steps if self.record_steps else run.episodes) - first_slot).astype(jnp.uint32)

        def write() -> Any:
            entry = self._entry(run, moment)
            return jax.tree.map(lambda kept, new: kept.at[slot].set(new), run.records, entry)

        if self.record_steps or self.record is None:
            return write()
        return jax.lax.cond(moment.terminated | moment.truncated, write, lambda: run.records)

    def _entry(self, run: Run, moment: Moment) -> Any:
        if self.record_steps:
            return moment
        if self.record is None:
            return None
        means = [total / run.episode_length for total in run.episode_errors]
        error, size = means or [jnp.float32(jnp.nan)] * 2
        episode = Episode(
            self.agent.values(run.memory), run.episode_reward.high, run.episode_length,
            run.episodes, moment.terminated, run.state, error, size, run.memory,
        )  # fmt: skip
        return jax.tree.map(jnp.asarray, self.record(episode))

    def _reset(self, streams: Streams, episode: Array) -> Any:
        state = self.env.reset(streams.reset_key(episode))
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)

    def _step_env(self, state: Any, action: Array, key: Array) -> Step:
        name = f"{type(self.env).__name__}.step"
        outcome = self.env.step(state, action, key)
        if not isinstance(outcome, Step):
            raise TypeError(f"{name} must return td.Step(state=..., reward=..., terminated=...)")
        return Step(
            as_like(state, outcome.state, f"{name}'s state"),
            as_scalar(outcome.reward, "f", f"{name}'s reward"),
            as_scalar(outcome.terminated, "b", f"{name}'s terminated"),
        )

    def _index(self, state: Any) -> Array:
        what = f"{type(self.env).__name__}'s state, or else what its index(state) returns,"
        return as_scalar(self.env.index(state), "i", what)

    def _observe(self, state: Any, steps: Array, episodes: Array) -> Observation:
        legal = jnp.asarray(self.env.legal_actions(state))
        if legal.shape != (self.env.num_actions,) or legal.dtype != bool:
            raise TypeError(
                f"{type(self.env).__name__}.legal_actions must return "
                f"{self.env.num_actions} booleans, not {legal.dtype} of shape {legal.shape}"
            )
        return Observation(clip(self._index(state), self.env.num_states), legal, steps, episodes)

    def _act(self, memory: Any, observation: Observation, key: Array) -> Array:
        action = self.agent.act(memory, observation, key)
        return as_scalar(action, "i", f"{type(self.agent).__name__}.act's action")

    def _out_of_range(self, state: Any) -> Array:
        return clip(self._index(state), self.env.num_states) != self._index(state)

    def _illegal(self, observation: Observation, action: Array) -> Array:
        within = clip(action, self.env.num_actions)
        return (within != action) | ~observation.legal[within]

    def _fault(self, state: Any, observation: Observation, action: Array) -> Array:
        return _first_of(
            {
                Fault.STATE_OUT_OF_RANGE: self._out_of_range(state),
                Fault.NO_LEGAL_ACTION: ~observation.legal.any(),
                Fault.ILLEGAL_ACTION: self._illegal(observation, action),
            }
        )


def _where(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _zero_if(condition: Array, tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.where(condition, 0, x), tree)


def _first_of(faults: dict[Fault, Array]) -> Array:
    code = jnp.int32(Fault.NONE)
    for fault, found in reversed(faults.items()):
        code = jnp.where(found, int(fault), code)
    return code
