"""Planning with a learned model: Dyna-Q and Dyna-Q+ (sections 8.2 and 8.3)."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.agents.bootstrapping import Bootstrapping
from jaxtd.agents.control import QLearning
from jaxtd.agents.draws import below, uniform_of, word_from
from jaxtd.agents.shelf import Shelf
from jaxtd.agents.table import Table
from jaxtd.core import Env, Transition, Update
from jaxtd.core.conform import clip
from jaxtd.core.fields import checked_size, require_between
from jaxtd.policies import pick_among

MOST_PLANNING_STEPS = 10**6


class Outcome(NamedTuple):
    """What an action did when it was last taken."""

    state: Array
    """The next state, or −1 if the episode terminated."""
    reward: Array
    step: Array | None
    """The number of that step, from 1, or 0 if the action was never taken. Only κ needs it."""
    legal: Array | None
    """The next state's mask, if the problem has masks."""


class Model(NamedTuple):
    outcomes: Shelf
    """In the order of `visited`, so that those in use share the cache's lines."""
    visited: Shelf
    """The first `size` hold a state, and a mask of the actions to plan with there."""
    places: Array
    """Each state's place among those, from 1."""
    size: Array


class Memory(NamedTuple):
    table: Table
    model: Model


class DynaQ(QLearning):
    """Q-learning on each real step, and then on `planning_steps` that the model recalls.

    Planning draws a visited state, then an action tried there, and takes its latest outcome.
    With κ > 0 this is Dyna-Q+: an action last taken τ steps ago earns κ √τ more in planning, and
    one never taken is modelled as staying put with no reward.
    """

    _needs_table: ClassVar[str] = "since its model lists states"

    _: KW_ONLY
    planning_steps: int = 50
    kappa: float = 0.0
    _no_bonus: bool = eqx.field(default=False, static=True, repr=False)
    """κ is known to be 0, which halves the model."""

    def __check_init__(self) -> None:
        steps = checked_size("planning_steps", self.planning_steps, 0, MOST_PLANNING_STEPS)
        object.__setattr__(self, "planning_steps", steps)
        require_between("kappa", self.kappa, 0)

    def _fitted_fields(self) -> dict[str, Any]:
        return {"_no_bonus": isinstance(self.kappa, int | float) and self.kappa == 0}

    def init(self, env: Env, key: Array) -> Memory:
        table, zero = self.new_table(env), jnp.int32(0)
        states, actions = table.values.shape
        legal = jnp.zeros(actions, bool) if env._masks_actions() else None
        blank = Outcome(zero, jnp.float32(0), None if self._no_bonus else zero, legal)
        outcomes = Shelf.of(blank, states, actions)
        visited = Shelf.of((zero, jnp.zeros(actions, bool)), states)
        model = Model(outcomes, visited, jnp.zeros(states, jnp.int32), zero)
        return Memory(table, model)

    def learn(self, memory: Memory, transition: Transition, key: Array) -> Update:
        update = Bootstrapping.learn(self, memory.table, transition, key)
        model = self._noted(memory.model, transition)

        def plan(number: Array, table: Table) -> Table:
            imagined = self._recall(model, transition, key, number)
            entry, ahead = self.entry_of(imagined), self.look_ahead(table, imagined, key)
            visits = None if table.visits is None else jnp.maximum(table.visits[entry] - 1, 0)
            table, alpha = self.step_size(table, visits, transition.before)
            target = self.target(imagined, self._worth(ahead))
            return table.add(entry, alpha * (target - table.at(entry)))

        table = jax.lax.fori_loop(0, self.planning_steps, plan, update.memory)
        value = table.at(self.entry_of(transition))
        return update._replace(memory=Memory(table, model), value=value)

    def _noted(self, model: Model, transition: Transition) -> Model:
        before, action, reward, after, terminated, _ = transition
        new = model.places[before.state] == 0
        place = jnp.where(new, model.size + 1, model.places[before.state])
        slot = clip(place - 1, len(model.places))
        known = model.visited.get(slot)[1] | (jnp.arange(len(before.legal)) == action)
        known |= before.legal & (self.kappa > 0)
        kept = model.outcomes.get((slot, action))
        outcome = Outcome(
            jnp.where(terminated, -1, after.state),
            reward,
            None if kept.step is None else after.step,
            None if kept.legal is None else after.legal,
        )
        return Model(
            model.outcomes.put((slot, action), outcome),
            model.visited.put(slot, (before.state, known)),
            model.places.at[before.state].set(place),
            model.size + new,
        )

    def _recall(self, model: Model, now: Transition, key: Array, number: Array) -> Transition:
        states, actions = len(model.places), len(now.before.legal)
        word = word_from(key, number)
        size = clip(model.size, states + 1)  # Known to be small, it takes half the multiplications.
        slot = clip(below(word, size), states)
        state, known = model.visited.get(slot)
        state = clip(state, states)
        # Choosing the state used the whole part of word × size / 2³², which leaves the fraction.
        action = clip(pick_among(known, uniform_of(word * size.astype(jnp.uint32))), actions)
        after, reward, step, legal = model.outcomes.get((slot, action))
        if step is not None:
            after = jnp.where(step > 0, after, state)
            legal = None if legal is None else jnp.where(step > 0, legal, known)
            reward += self.kappa * jnp.sqrt((now.after.step - step).astype(jnp.float32))
        before = now.before._replace(state=state, legal=known)
        legal = now.after.legal if legal is None else legal
        seen = now.after._replace(state=clip(after, states), legal=legal)
        return Transition(before, action, reward, seen, after < 0, jnp.bool_(False))
