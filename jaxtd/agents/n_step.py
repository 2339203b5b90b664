"""n-step methods (chapter 7)."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.bootstrapping import Bootstrapping, Lookahead
from jaxtd.agents.control import ExpectedSarsa, Sarsa
from jaxtd.agents.prediction import TD0
from jaxtd.agents.shelf import Shelf
from jaxtd.agents.table import Entry, Table
from jaxtd.agents.window import LONGEST_WINDOW, Returns, Stretch, Window
from jaxtd.core import Env, Transition, Update
from jaxtd.core.fields import checked_size
from jaxtd.core.grids import Column, Vary
from jaxtd.features.base import within
from jaxtd.policies import Greedy, as_policy

SMALLEST_ROOM = 16
SPARE_ROOM = 8
"""With rings a power of two apart, all runs would contend for the same few lines of the cache."""


class Pending(NamedTuple):
    """A step whose update waits for the steps after it."""

    entry: Entry
    reward: Array
    visits: Array | None
    """The entry's earlier ones."""
    extra: Any


class Rest(NamedTuple):
    """What follows the window's newest step."""

    value: Array
    ratio: Array | None
    """That of A′, if the value rests on it."""


class Memory(NamedTuple):
    table: Table
    window: Window
    returns: Returns | None


class NStepAgent(Bootstrapping):
    """Update each step n steps later, or when its episode ends. Subclasses give `next_value`.

    G = Rₜ₊₁ + γ Rₜ₊₂ + … + γⁿ⁻¹ Rₜ₊ₙ + γⁿ next_value
    Q(Sₜ, Aₜ) ← Q(Sₜ, Aₜ) + α ρ [G − Q(Sₜ, Aₜ)]

    ρ is 1 unless there is a `target_policy`.
    """

    _learns_from_target: ClassVar[bool] = False

    _: KW_ONLY
    n: Any = 4
    _room: int = eqx.field(default=0, static=True, repr=False)
    """The longest n of a job, whose values of n are data and share their code."""

    def __check_init__(self) -> None:
        n = checked_size("n", self.n, high=LONGEST_WINDOW)
        object.__setattr__(self, "n", n.converted(float) if isinstance(n, Vary) else n)

    def _fitted_fields(self) -> dict[str, Any]:
        varied = isinstance(self.n, Column)
        longest = int(np.max(self.n.values if varied else self.n))
        room = max(2 ** (longest - 1).bit_length(), SMALLEST_ROOM) + SPARE_ROOM
        return {"n": self.n if varied else float(self.n), "_room": room}

    def init(self, env: Env, key: Array) -> Memory:
        table, blank = self.new_table(env), self.blank_transition(env)
        example = self._pending(table, blank)[1]
        steps = Shelf.of(example, self._room or self.n)
        window = Window(steps, jnp.int32(self.n), jnp.int32(0), jnp.int32(0))
        return Memory(table, window, self._new_returns(window, example))

    def learn(self, memory: Memory, transition: Transition, key: Array) -> Update:
        entry, ended = self.entry_of(transition), transition.terminated | transition.truncated
        ahead = self.look_ahead(memory, transition, key)
        next_value = self._worth(ahead)
        # This step's own target is not known yet, so the update reports the one-step one.
        target = self.target(transition, next_value)
        error = target - memory.table.at(entry)

        memory = self._remember(memory, transition)
        rest = Rest(
            jnp.where(transition.terminated, 0, next_value), self._last_ratio(ahead, transition)
        )
        memory, written = self._update_oldest(memory, transition, rest, ended | memory.window.full)
        memory = self._finish_episode(memory, transition, rest)
        value = jnp.where(jnp.isfinite(written), memory.table.at(entry), written)
        return Update(memory, target, error, value, ahead.chosen)

    def _extra(self, table: Table, transition: Transition) -> Any:
        return self.importance_ratio(table, transition)

    def _last_ratio(self, ahead: Lookahead, transition: Transition) -> Array | None:
        return None

    def _stretch(self, step: Pending) -> Stretch:
        return Stretch(step.reward, jnp.float32(self.gamma), step.extra)

    def _new_returns(self, window: Window, example: Pending) -> Returns | None:
        return Returns.of(window, self._stretch(example))

    def _target(self, memory: Memory, now: Transition, rest: Rest) -> tuple[Array, Array | None]:
        """Return G and ρ for the oldest step."""
        assert memory.returns is not None
        gain, discount, ratio = memory.returns.whole(memory.window)
        if ratio is not None and self.table == "v":
            ratio *= memory.window.get(0).extra
        if ratio is not None and rest.ratio is not None:
            ratio *= rest.ratio
        return gain + discount * rest.value, ratio

    def _pending(self, table: Table, transition: Transition) -> tuple[Table, Pending]:
        entry, extra = self.entry_of(transition), self._extra(table, transition)
        table, visits = table.counted(entry)
        return table, Pending(entry, transition.reward, visits, extra)

    def _remember(self, memory: Memory, transition: Transition) -> Memory:
        table, step = self._pending(memory.table, transition)
        window, returns = memory.window.append(step), memory.returns
        if returns is not None:
            ended = transition.terminated | transition.truncated
            anew = ended | (window.full & (returns.passed == 0))
            returns = returns.extended(window, self._stretch(step), self._stretch, anew)
        return Memory(table, window, returns)

    def _update_oldest(
        self, memory: Memory, now: Transition, rest: Rest, due: Any
    ) -> tuple[Memory, Array]:
        table, window, returns = memory
        oldest = window.get(0)
        entry = tuple(map(within, oldest.entry, table.values.shape, strict=False))
        target, ratio = self._target(memory, now, rest)
        table, alpha = self.step_size(table, oldest.visits, now.before)
        step = (alpha if ratio is None else alpha * ratio) * (target - table.at(entry))
        table = table.add(entry, jnp.where(due, step, 0))
        returns = returns and returns._replace(passed=returns.passed - jnp.int32(due))
        return Memory(table, window.pop(due), returns), table.at(entry)

    def _finish_episode(self, memory: Memory, now: Transition, rest: Rest) -> Memory:
        """Make the updates that are left, if the episode has ended."""

        def update(memory: Memory) -> Memory:
            return self._update_oldest(memory, now, rest, True)[0]

        ended = now.terminated | now.truncated
        memory = jax.lax.while_loop(lambda x: ended & (x.window.length > 0), update, memory)
        return memory._replace(window=memory.window.clear(ended))


class NStepTD(NStepAgent, TD0):
    """n-step TD prediction (equation 7.2, or with a `target_policy` 7.9)."""


class NStepSarsa(NStepAgent, Sarsa):
    """n-step Sarsa (equation 7.5, or with a `target_policy` 7.11, where ρ is ρₜ₊₁ … ρₜ₊ₙ)."""

    _: KW_ONLY
    target_policy: Any = eqx.field(default=None, converter=as_policy)

    def _last_ratio(self, ahead: Lookahead, transition: Transition) -> Array | None:
        if self.target_policy is None:
            return None
        action = ahead.choose_action()
        ratio = ahead.probabilities(self.target_policy)[action] / ahead.probabilities()[action]
        return jnp.where(transition.terminated, 1, ratio)


class NStepExpectedSarsa(NStepAgent, ExpectedSarsa):
    """n-step Expected Sarsa (equation 7.7). With a `target_policy`, ρ is ρₜ₊₁ … ρₜ₊ₙ₋₁."""


class TreeBackup(NStepAgent):
    """Off-policy learning without importance sampling (equation 7.16).

    Gₜ = Rₜ₊₁ + γ Σ π(a | Sₜ₊₁) × (Gₜ₊₁ if a is Aₜ₊₁, and else Q(Sₜ₊₁, a))

    π is `target_policy`, which is greedy by default.
    """

    _: KW_ONLY
    target_policy: Any = eqx.field(default=None, converter=as_policy)

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.expectation(self.target_policy or Greedy())

    def _extra(self, table: Table, transition: Transition) -> Array:
        return transition.before.legal

    def _new_returns(self, window: Window, example: Pending) -> None:
        return None

    def _target(self, memory: Memory, now: Transition, rest: Rest) -> tuple[Array, None]:
        window, policy = memory.window, self.target_policy or Greedy()

        def descend(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            k, gain, weight = loop
            (state, action), reward, _, legal = window.get(k)
            state = within(state, len(memory.table.values))
            options = self.options(memory, now.after._replace(state=state, legal=legal))
            chances, taken = policy.distribution(options), jnp.arange(len(legal)) == action
            leaves = jnp.where(legal & ~taken, chances * options.q, 0).sum()
            chance = jnp.where(taken, chances, 0).sum()
            return k + 1, gain + weight * (leaves + chance * reward), weight * chance * self.gamma

        start = jnp.int32(1), window.get(0).reward, jnp.float32(self.gamma)
        _, gain, weight = jax.lax.while_loop(
            lambda loop: (loop[0] < window.length) & (loop[2] != 0), descend, start
        )
        return gain + weight * rest.value, None
