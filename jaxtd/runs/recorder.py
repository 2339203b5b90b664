"""The recorder: a clock, a stride, the measures to take, and whether to reduce them over runs."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core.sums import Sum
from jaxtd.core.tracing import inputs_read
from jaxtd.runs import masks
from jaxtd.runs.budget import Budget
from jaxtd.runs.measures import TABLES, Measure, Point, Scene, UsersMeasure, table_of
from jaxtd.runs.state import Moment, Run

LONG_SUM = 1024
"""Past this many terms, a sum of TD errors carries its rounding error."""

Notes = dict[str, Any]
Records = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Recorder:
    """What a run keeps. Equal recorders share compiled code."""

    measures: tuple[tuple[str, Measure | UsersMeasure], ...] = ()
    finals: tuple[str, ...] = ()
    """What is taken once, at the end."""
    clock: str = "episodes"
    every: int | None = None
    """The stride, which the compiled code reads from its `Limits`. None is every episode."""
    reduce: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.measures)

    @functools.cached_property
    def needs(self) -> set[str]:
        """The notes to keep. "steps" and "reward" are the tally at the latest point."""
        needs = {need for _, measure in self.measures for need in measure.needs}
        needs |= {"truth"} if "final_rms_error" in self.finals else set()
        needs |= {"points", "due"} if self.every and self.measures else set()
        if self.clock != "steps":
            return needs - {"latest"}
        return (needs | {"return"} if "latest" in needs else needs) - {"steps"}

    def compiled_part(self) -> Recorder:
        return dataclasses.replace(self, every=self.every and 1, reduce=False)

    def points(self, budget: Budget) -> int | None:
        """Return the points in a whole run, or None if only running it will tell."""
        return -(-budget.amount // (self.every or 1)) if self.clock == budget.unit else None

    def recorded(self, run: Run) -> Any:
        """Return how many points a run, or each of a batch, has recorded."""
        return run.notes.get("points", run.tally.episodes)

    def start(self, scene: Scene, example: Moment, slots: int) -> tuple[Notes, Records]:
        """Return a new run's notes and empty buffers."""
        zero = jnp.int32(0)
        blank = {
            "return": Sum.zero(),
            "latest": (jnp.float32(jnp.nan), zero),
            "errors": (Sum.zero(), Sum.zero()),
            "points": zero,
            "steps": zero,
            "due": scene.limits.every.astype(jnp.uint32),
            "reward": Sum.zero(),
        }
        notes: Notes = {name: note for name, note in blank.items() if name in self.needs}
        if self.watches_masks(scene.world.env, scene.agent):
            notes["legal"] = masks.nothing_seen(scene.world.env)
        take = jax.make_jaxpr(functools.partial(self._take, scene, example), return_shape=True)
        taken, shapes = take(notes)
        # A user's function is offered sums that it may never read.
        read = jax.tree.unflatten(jax.tree.structure(notes), inputs_read(taken.jaxpr))
        if not any(jax.tree.leaves(read.get("errors"))):
            notes.pop("errors", None)
        if not any(jax.tree.leaves((read.get("return"), read.get("latest")))):
            notes.pop("return", None)
            notes.pop("latest", None)
        return notes, jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), shapes)

    def note(
        self, scene: Scene, moment: Moment, notes: Notes, records: Records
    ) -> tuple[Notes, Records, Array | None]:
        """Return the notes and buffers after a step, and its episode's return if that is kept."""
        notes, tally = self._updated(moment, notes), moment.tally
        # Unsigned, a time plus a stride cannot overflow.
        times = getattr(tally, self.clock), getattr(scene.limits, self.clock), scene.limits.every
        now, last, every = (x.astype(jnp.uint32) for x in times)
        due = now == jnp.minimum(notes["due"], last) if "due" in notes else moment.ended
        point = notes.get("points", moment.transition.before.episode)
        slot = (point - scene.limits.first_point).astype(jnp.uint32)

        def write() -> Records:
            entry = self._take(scene, moment, notes)
            # The limits stop a run when its slots are full, and clipping is the cheapest check.
            return jax.tree.map(lambda kept, x: kept.at[slot].set(x, mode="clip"), records, entry)

        records = jax.lax.cond(due, write, lambda: records) if records else records
        so_far = notes["return"].high if "return" in notes else None
        restarts = {
            "return": (moment.ended, Sum.zero()),
            "errors": (due if self.clock == "steps" else moment.ended, (Sum.zero(), Sum.zero())),
            "points": (due, point + 1),
            "due": (due, now + every),
            **{name: (due, getattr(tally, name)) for name in ("steps", "reward")},
        }
        for name in filter(notes.__contains__, restarts):
            when, fresh = restarts[name]
            notes[name] = jax.tree.map(functools.partial(jnp.where, when), fresh, notes[name])
        return notes, records, so_far

    def watches_masks(self, env: Any, agent: Any) -> bool:
        return table_of(agent) == "q" and "q" in self.finals and masks.rows_hide_masks(env)

    def finish(self, scene: Scene, run: Run) -> dict[str, Array]:
        """Return the finals, with a mask "legal" if `q` has entries that are not."""
        agent, env, finals = scene.agent, scene.world.env, {}
        if "final_rms_error" in self.finals:
            finals["final_rms_error"] = scene.rms_error(agent.values(run.memory))
        if (name := table_of(agent)) not in self.finals:
            return finals
        values, dims = agent.values(run.memory), TABLES[name][: 1 + (agent.table == "q")]
        if not isinstance(values, jax.Array) or values.ndim != len(dims):
            raise TypeError(
                f"record: {type(agent).__name__}.values(memory) must return one array shaped "
                f"({', '.join(dims)}) for {name!r} to be recorded"
            )
        finals[name] = values.astype(jnp.float32)
        if name == "q" and values.shape == (env._rows(), env.num_actions) and env._masks_actions():
            finals["legal"] = (
                masks.legal_as_seen(env, run.notes["legal"], scene.known.get("legal"))
                if "legal" in run.notes
                else masks.legal_by_row(scene.world, run.state.dtype)
            )
        return finals

    def _updated(self, moment: Moment, notes: Notes) -> Notes:
        notes, tally = dict(notes), moment.tally
        if "return" in notes:
            notes["return"] = notes["return"].add(moment.transition.reward)
        if "latest" in notes:
            ending = notes["return"].high, tally.episode_length
            choose = functools.partial(jnp.where, moment.ended)
            notes["latest"] = jax.tree.map(choose, ending, notes["latest"])
        if "errors" in notes:
            long = self.clock == "steps" or tally.episode_length > LONG_SUM
            terms = zip(notes["errors"], (moment.td_error, abs(moment.td_error)), strict=True)
            notes["errors"] = tuple(total.add_carrying_if(long, term) for total, term in terms)
        if "legal" in notes:
            notes["legal"] = masks.with_seen(notes["legal"], moment.transition.before)
        return notes

    def _take(self, scene: Scene, moment: Moment, notes: Notes) -> Records:
        point = Point(scene, moment, notes, by_step=self.clock == "steps")
        return {name: jnp.asarray(measure.take(point)) for name, measure in self.measures}
