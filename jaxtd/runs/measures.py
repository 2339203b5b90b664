"""What can be recorded: at each point of a curve, and at the end of a run."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Agent
from jaxtd.core.sums import Sum
from jaxtd.features.base import features_of, read, rows_for, source_of
from jaxtd.runs.greedy import greedy_episode, longest_trial
from jaxtd.runs.state import Episode, Limits, Moment
from jaxtd.runs.world import World

TABLES = {"q": ("state", "action"), "v": ("state",), "weights": ("feature", "action")}
"""The final estimates, and their dimensions. In prediction, weights have only the first."""


def table_of(agent: Agent) -> str:
    """Return the name of what an agent learns."""
    return "weights" if features_of(agent) else agent.table


class Scene(NamedTuple):
    """What stays the same throughout a run."""

    world: World
    agent: Agent
    limits: Limits
    time_limited: bool
    known: dict[str, Array]
    """Tables from the environment's model: "truth" and "legal", if they are needed."""

    def rms_error(self, values: Array) -> Array:
        """Compare with the true values, for which weights are first turned into a table."""
        if self.world.features:
            values = jax.vmap(read, (None, 0))(values, self.world.every_state()[0])
        return rms_error(values, self.known["truth"])


class Point:
    """A moment at which to record, with the recorder's notes brought up to it."""

    def __init__(self, scene: Scene, moment: Moment, notes: dict[str, Any], by_step: bool) -> None:
        self.scene, self.moment, self.notes, self.by_step = scene, moment, notes, by_step

    @functools.cached_property
    def values(self) -> Array:
        return self.scene.agent.values(self.moment.memory)

    @property
    def world(self) -> World:
        return self.scene.world.as_of(self.moment.tally.steps)

    @property
    def window_steps(self) -> Array:
        notes = self.notes
        began = notes["points"] * self.scene.limits.every if self.by_step else notes["steps"]
        return self.moment.tally.steps - began

    def episode_return(self) -> Array:
        return self.notes["latest"][0] if self.by_step else self.notes["return"].high

    def episode_length(self) -> Array:
        if not self.by_step:
            return self.moment.tally.episode_length
        length = self.notes["latest"][1]
        return jnp.where(length > 0, length.astype(jnp.float32), jnp.float32(jnp.nan))

    def mean_error(self, which: int) -> Array:
        steps = self.window_steps if self.by_step else self.moment.tally.episode_length
        return self.notes.get("errors", [Sum.zero()] * 2)[which].high / steps

    def mean_reward(self) -> Array:
        now, then = self.moment.tally.reward, self.notes["reward"]
        return ((now.high - then.high) + (now.low - then.low)) / self.window_steps

    @functools.cached_property
    def greedy(self) -> tuple[Array, Array]:
        scene, moment = self.scene, self.moment
        env, key = scene.world.env, moment.streams.trial_key(moment.tally.steps)
        if jnp.shape(self.values) != (rows_for(env, scene.agent), env.num_actions):
            raise ValueError(
                f"record: greedy_return needs action values, and {type(scene.agent).__name__}'s "
                f"have shape {jnp.shape(self.values)}"
            )
        most = scene.limits.episode_steps if scene.time_limited else longest_trial(env._rows())
        return greedy_episode(self.world, self.values, key, most)

    def episode(self) -> Episode:
        moment = self.moment
        return Episode(
            values=self.values,
            total_reward=self.notes.get("return", Sum.zero()).high,
            length=moment.tally.episode_length,
            number=moment.transition.before.episode,
            terminated=moment.transition.terminated,
            final_state=moment.outcome,
            td_error=self.mean_error(0),
            abs_td_error=self.mean_error(1),
            memory=moment.memory,
        )


class Measure(NamedTuple):
    """A number or an array at each point."""

    take: Callable[[Point], Any]
    needs: tuple[str, ...] = ()
    """The recorder's notes, and the scene's known tables, that it reads."""


def rms_error(values: Array, truth: Array) -> Array:
    if jnp.shape(values) != truth.shape:
        raise ValueError(
            f"record: rms_error compares with true values of shape {truth.shape}, "
            f"but the agent's have shape {jnp.shape(values)}"
        )
    counts = ~jnp.isnan(truth)
    errors = jnp.where(counts, values - truth, 0).astype(jnp.float32)

    def of(errors: Array) -> Array:
        return jnp.sqrt((errors**2).sum() / counts.sum(dtype=jnp.float32))

    # A diverging run's squares overflow long before its values do.
    plain = of(errors)
    return jax.lax.cond(plain == jnp.inf, lambda: of(errors * 2.0**-80) * 2.0**80, lambda: plain)


MEASURES = {
    "episode_return": Measure(Point.episode_return, ("return", "latest")),
    "episode_length": Measure(Point.episode_length, ("latest",)),
    "episodes_ended": Measure(lambda point: point.moment.tally.episodes),
    "reward": Measure(Point.mean_reward, ("reward", "steps")),
    "cumulative_reward": Measure(lambda point: point.moment.tally.reward.high),
    "td_error": Measure(lambda point: point.mean_error(0), ("errors",)),
    "abs_td_error": Measure(lambda point: point.mean_error(1), ("errors",)),
    "rms_error": Measure(lambda p: p.scene.rms_error(p.values), ("truth",)),
    "greedy_return": Measure(lambda point: point.greedy[0]),
    "greedy_truncated": Measure(lambda point: point.greedy[1].astype(jnp.float32)),
}
FINALS = (*TABLES, "final_rms_error")

STEP_COLUMNS = {
    "episode": Measure(lambda point: point.moment.transition.before.episode),
    "state": Measure(lambda point: source_of(point.moment.transition.before.state)),
    "action": Measure(lambda point: point.moment.transition.action),
    "reward": Measure(lambda point: point.moment.transition.reward),
    "next_state": Measure(lambda point: point.world.source(point.moment.outcome)),
    "terminated": Measure(lambda point: point.moment.transition.terminated),
    "truncated": Measure(lambda point: point.moment.transition.truncated),
    "target": Measure(lambda point: point.moment.target),
    "td_error": Measure(lambda point: point.moment.td_error),
    "new_value": Measure(lambda point: point.moment.new_value),
}
"""A step as a replay lists it."""


class UsersMeasure(NamedTuple):
    """A function of an `Episode`, whose result is kept as float32."""

    name: str
    function: Callable[[Episode], Any]
    needs: tuple[str, ...] = ("return", "errors")

    def take(self, point: Point) -> Array:
        value = self.function(point.episode())
        try:
            return jnp.asarray(value).astype(jnp.float32)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f"record: {self.name} must return a number or one array: {error}"
            ) from None
