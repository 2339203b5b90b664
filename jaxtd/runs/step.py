"""One run, one step at a time. Both engines and `train` are loops over this `step`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Agent, Observation, Transition, Update
from jaxtd.core.conform import as_like, as_scalar, clip
from jaxtd.core.keys import close_keys, open_keys
from jaxtd.core.sums import Sum
from jaxtd.features.base import read
from jaxtd.runs.faults import Fault, first_of
from jaxtd.runs.measures import Scene
from jaxtd.runs.recorder import Recorder
from jaxtd.runs.state import Limits, Moment, Run, Tally
from jaxtd.runs.streams import split_streams
from jaxtd.runs.world import Sight, World


def running(run: Run, limits: Limits) -> Array:
    """Return whether the run has another step to take."""
    tally = run.tally
    return (run.fault == 0) & (tally.steps < limits.steps) & (tally.episodes < limits.episodes)


@dataclasses.dataclass(frozen=True)
class Task:
    """An agent in an environment, and what to record in buffers of `slots` points."""

    scene: Scene
    recorder: Recorder
    slots: int

    @property
    def world(self) -> World:
        return self.scene.world

    @property
    def agent(self) -> Agent:
        return self.scene.agent

    def start(self, key: Array) -> Run:
        """Return a run that is about to take its first action."""
        zero = jnp.int32(0)
        world = self.world.as_of(zero)
        streams, init_key = split_streams(key)
        state = world.reset(streams.reset_key(zero))
        memory = jax.tree.map(jnp.asarray, self.agent.init(self.world.env, init_key))
        sight = world.look(state)
        observation = sight.at(zero, zero)
        streams, act_key, _ = streams.agent_keys()
        action = self._act(memory, observation, act_key)
        fault = first_of(
            {
                Fault.STATE_OUT_OF_RANGE: sight.out_of_range,
                Fault.NO_LEGAL_ACTION: ~observation.legal.any(),
                Fault.ILLEGAL_ACTION: world.forbids(observation, action),
            }
        )
        tally = Tally(zero, zero, zero, zero, Sum.zero(), Sum.zero())
        # The recorder takes its shapes from a step of nothing.
        real, no = jnp.float32(0), jnp.bool_(False)
        still = Transition(observation, action, real, observation, no, no)
        example = Moment(still, state, memory, real, real, real, tally, streams)
        notes, records = self.recorder.start(self.scene, example, self.slots)
        row = sight.row if self.world.computes_rows() else None
        return close_keys(Run(streams, state, row, action, memory, tally, fault, notes, records))

    def step(self, run: Run) -> Run:
        """Take one action, learn from it and choose the next."""
        run = open_keys(run)
        transition, outcome, state, sight = self._move(run)
        streams, act_key, learn_key = run.streams.agent_keys()
        update = self._learn(run.memory, transition, learn_key)
        tally = _counted(run.tally, transition)
        target, error, value = (
            jnp.asarray(x, jnp.float32) for x in (update.target, update.error, update.value)
        )
        moment = Moment(transition, outcome, update.memory, target, error, value, tally, streams)
        observation = sight.at(tally.steps, tally.episodes)
        action = self._next_action(moment, update, observation, act_key)
        notes, records, so_far = self.recorder.note(self.scene, moment, run.notes, run.records)
        overflow = ~_finite(tally.reward.high, so_far)
        fault = self._fault(moment, sight, observation, action, overflow)
        tally = tally._replace(episode_length=jnp.where(moment.ended, 0, tally.episode_length))
        row, memory = None if run.row is None else sight.row, update.memory
        return close_keys(Run(streams, state, row, action, memory, tally, fault, notes, records))

    def finish(self, run: Run) -> dict[str, Array]:
        """Return what is recorded at the end of a run."""
        return self.recorder.finish(self.scene, open_keys(run))

    def _move(self, run: Run) -> tuple[Transition, Any, Any, Sight]:
        """Return the transition, the state it leads to, that after any reset, and its sight."""
        steps, episodes, _, length, *_ = run.tally
        world, next_world = self.world.as_of(steps), self.world.as_of(steps + 1)
        row = world.index(run.state) if run.row is None else run.row
        before = Observation(world.bounded(row), world.legal(run.state), steps, episodes)
        action = clip(run.action, world.env.num_actions)
        outcome, reward, terminated = world.step(run.state, action, run.streams.step_key(steps))
        at_limit = length + 1 >= self.scene.limits.episode_steps
        truncated = ~terminated & at_limit & self.scene.time_limited
        state = jax.lax.cond(
            terminated | truncated,
            lambda: next_world.reset(run.streams.reset_key(episodes + 1)),
            lambda: outcome,
        )
        # After termination the agent is shown the next start state. It must ignore that
        # anyway, and its row is the one that `act` needs, so one load serves both.
        shown = sight = next_world.look(state)
        if self.scene.time_limited:
            shown = jax.lax.cond(truncated, lambda: next_world.look(outcome), lambda: sight)
            sight = sight._replace(out_of_range=sight.out_of_range | shown.out_of_range)
        after = shown.at(steps + 1, episodes)
        transition = Transition(before, action, reward, after, terminated, truncated)
        return transition, outcome, state, sight

    def _learn(self, memory: Any, transition: Transition, key: Array) -> Update:
        """Return the agent's update, with its memory conformed and its `value` filled in."""
        update = self.agent.learn(memory, transition, key)
        name = f"{type(self.agent).__name__}.learn"
        if not isinstance(update, Update):
            raise TypeError(f"{name} must return td.Update(memory), not {type(update).__name__}")
        memory = as_like(memory, update.memory, f"{name}'s memory")
        value = update.value
        if value is None:
            table, entry = self.agent.values(memory), (transition.before.state, transition.action)
            tabular = isinstance(table, Array) and table.ndim in (1, 2)
            tabular &= bool(self.world.features) or self.world.env._rows() is not None
            value = read(table, entry[: table.ndim]) if tabular else 0.0
        return update._replace(memory=memory, value=value)

    def _next_action(self, moment: Moment, update: Update, seen: Observation, key: Array) -> Array:
        if update.next_action is None:
            return self._act(update.memory, seen, key)
        chosen = as_scalar(update.next_action, "i", "A′")
        return jax.lax.cond(
            moment.ended, lambda: self._act(update.memory, seen, key), lambda: chosen
        )

    def _act(self, memory: Any, observation: Observation, key: Array) -> Array:
        action = self.agent.act(memory, observation, key)
        return as_scalar(action, "i", f"{type(self.agent).__name__}.act's action")

    def _fault(
        self, moment: Moment, sight: Sight, seen: Observation, action: Array, overflow: Array
    ) -> Array:
        world, transition, tally = self.world, moment.transition, moment.tally
        too_long = ~moment.ended & (tally.episode_length >= self.scene.limits.episode_steps)
        return first_of(
            {
                Fault.NON_FINITE_REWARD: ~jnp.isfinite(transition.reward),
                Fault.STATE_OUT_OF_RANGE: sight.out_of_range,
                Fault.NO_LEGAL_ACTION: ~(transition.after.legal.any() & seen.legal.any()),
                Fault.NON_FINITE_VALUE: ~jnp.isfinite(moment.new_value),
                Fault.ILLEGAL_ACTION: world.forbids(seen, action),
                Fault.ENDLESS_EPISODE: too_long & (not self.scene.time_limited),
                Fault.REWARD_OVERFLOW: overflow,
            }
        )


def _finite(a: Array, b: Array | None) -> Array:
    """Test one number or two. x − x is 0 or NaN, which tests two in three operations."""
    return jnp.isfinite(a) if b is None else a - a == b - b


def _counted(tally: Tally, transition: Transition) -> Tally:
    ended = transition.terminated | transition.truncated
    reward = tally.reward.add_any(transition.reward)
    return Tally(
        steps=tally.steps + 1,
        episodes=tally.episodes + ended,
        truncations=tally.truncations + transition.truncated,
        episode_length=tally.episode_length + 1,
        reward=reward,
        ended_reward=_where(ended, reward, tally.ended_reward),
    )


def _where(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
