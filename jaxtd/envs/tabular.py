"""Any finite MDP, from arrays or from lists of outcomes."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Env, Step
from jaxtd.core.display import counted, holds_numbers
from jaxtd.core.fields import overrides, require_count
from jaxtd.core.model import Model, as_numbers, checked_model, require_room
from jaxtd.envs.tables import AliasTable, StartTable, StepTable, read_row
from jaxtd.runs.masks import tabulated_masks


class TabularMDP(Env):
    """The problem that a `td.Model` describes. A step costs the same at any size.

    In the model, `start` may be one state, `legal` may be None for every action that has an
    outcome, and `reward` and `terminated` may be single values or have axes of length 1.
    `max_episode_steps` is the time limit for sweeps that set none.
    """

    dynamics: Model = eqx.field(repr=False)
    max_episode_steps: int | None = eqx.field(repr=False)
    choice: AliasTable = eqx.field(repr=False)
    steps: StepTable = eqx.field(repr=False)
    first_states: StartTable = eqx.field(repr=False)
    legal_bits: np.ndarray | None = eqx.field(repr=False)
    """Each state's mask, 32 actions to a word. None if no step can meet an illegal action."""

    def __init__(self, model: Model, *, max_episode_steps: int | None = None) -> None:
        if not isinstance(model, Model):
            raise TypeError(
                f"TabularMDP takes a td.Model, not {type(model).__name__}. For other forms, "
                "use TabularMDP.from_arrays or TabularMDP.from_outcomes"
            )
        if max_episode_steps is not None:
            max_episode_steps = require_count("max_episode_steps", max_episode_steps)
        self.max_episode_steps = max_episode_steps
        require_room(as_numbers("probability", model.probability).shape)
        self.dynamics = model = checked_model(model)
        self.choice = AliasTable(model.probability.reshape(-1, model.probability.shape[-1]))
        self.steps = StepTable(model.next_state, model.reward, model.terminated)
        self.first_states = StartTable(model.start)
        # A state with no legal action is only ever entered as the episode ends.
        unmasked = (model.legal.all(-1) | ~model.legal.any(-1)).all()
        padded = np.pad(model.legal, [(0, 0), (0, -self.num_actions % 32)])
        bits = np.packbits(np.ascontiguousarray(padded), -1, bitorder="little").view("<i4")
        self.legal_bits = None if unmasked else bits

    def __check_init__(self) -> None:
        callers = {"transition": "step", "probabilities": "step", "start": "reset"}
        for hook, caller in callers.items():
            if callable(getattr(type(self), hook, None)) and not overrides(
                self, TabularMDP, caller
            ):
                raise TypeError(
                    f"{type(self).__name__}.{hook} would never be called, as a TabularMDP reads "
                    "its tables. Make one from a changed model: env.model()._replace(...)"
                )

    @staticmethod
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        layout: Literal["state_first", "action_first"] | None = None,
        pairs: Any = None,
        start: Any = 0,
        terminal: Any = (),
        legal: Any = None,
        keep_absorbing: bool = False,
        max_episode_steps: int | None = None,
    ) -> TabularMDP:
        """Build from `transitions[s, a, s′]`, or with `layout="action_first"` from `[a, s, s′]`.

        A list of sparse matrices has one for each action. With as many states as actions, name
        the `layout`. `rewards` is `[s]`, `[s, a]` or shaped as `transitions` is, and −infinity
        makes an action illegal. With `pairs=(states, actions)`, both have a row for each pair.

        Entering a `terminal` state (a list of states, or one boolean each) ends the episode. So
        does entering one that is never left and pays nothing, unless `keep_absorbing` is set.
        `start` is a state or one probability per state. `legal[s, a]` is by default true
        wherever the row of `transitions` is not all zeros.
        """
        from jaxtd.envs.arrays import read_arrays  # SciPy is slow to import.

        model = read_arrays(
            transitions, rewards, layout, pairs, start, terminal, legal, keep_absorbing
        )
        return TabularMDP(model, max_episode_steps=max_episode_steps)

    @staticmethod
    def from_outcomes(
        outcomes: Any, *, start: Any = 0, max_episode_steps: int | None = None
    ) -> TabularMDP:
        """Build from lists of `(probability, next_state, reward, terminated)`.

        `outcomes[s][a]` is such a list, and both levels may be lists or dicts with integer
        keys. An action with no outcomes is illegal.
        """
        places, entries = [], []
        states = _numbered("outcomes", outcomes)
        for state, actions in states:
            for action, listed in _numbered(f"outcomes[{state}]", actions):
                for number, entry in _numbered(f"outcomes[{state}][{action}]", listed):
                    if not isinstance(entry, tuple | list | np.ndarray) or len(entry) != 4:
                        raise TypeError(
                            f"outcomes[{state}][{action}] must be a list of (probability, "
                            f"next_state, reward, terminated), but it holds {entry!r}"
                        )
                    places.append((state, action, number))
                    entries.append(entry)
        if not entries:
            raise ValueError("outcomes is empty")
        _, num_actions, longest = np.max(places, 0) + 1
        shape = (max(state for state, _ in states) + 1, int(num_actions), int(longest))
        require_room(shape)
        table = np.zeros((*shape, 4))
        table[tuple(np.transpose(places))] = as_numbers("each outcome", entries)
        legal = np.zeros(shape[:2], bool)
        legal[tuple(np.transpose(places)[:2])] = True
        probability, next_state, reward, terminated = np.moveaxis(table, -1, 0)
        model = Model(probability, next_state, reward, terminated, start, legal)
        return TabularMDP(model, max_episode_steps=max_episode_steps)

    @property
    def num_states(self) -> int:
        return self.steps.shape[0]

    @property
    def num_actions(self) -> int:
        return self.steps.shape[1]

    def reset(self, key: Array) -> Array:
        return self.first_states.draw(key)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        outcome = self.choice.draw(state * self.num_actions + action, key)
        return self.steps.read(state, action, outcome)

    def legal_actions(self, state: Array) -> Array:
        if self.legal_bits is None:
            return super().legal_actions(state)
        bits = read_row(self.legal_bits, state)[:, None] & (1 << np.arange(32, dtype=np.int32))
        return jnp.ravel(bits != 0)[: self.num_actions]

    def _masks_actions(self) -> bool:
        return overrides(self, TabularMDP, "legal_actions") or self.legal_bits is not None

    def time_limit(self) -> int | None:
        return self.max_episode_steps

    def model(self) -> Model:
        model = Model(*map(np.array, self.dynamics))
        if not overrides(self, TabularMDP, "legal_actions"):
            return model
        return checked_model(model._replace(legal=model.legal & tabulated_masks(self)))

    def _details(self) -> list[str]:
        model = getattr(self, "dynamics", None)
        if model is None or not holds_numbers(*model):
            return super()._details()
        possible, starts = model.probability > 0, np.flatnonzero(model.start)
        rewards, acting = model.reward[possible], model.legal.any(-1)
        ending = np.count_nonzero((possible & model.terminated).any((1, 2)))
        lines = [
            f"start: state {starts[0]}" if len(starts) == 1 else f"start: {len(starts):,} states",
            f"outcomes: up to {possible.sum(-1).max():,} for an action",
            f"rewards: {rewards.min():g} to {rewards.max():g}",
            f"ends: from {counted(ending, 'state')}" if ending else "ends: never",
        ]
        if illegal := np.count_nonzero(~model.legal[acting]):
            lines.append(f"illegal: {counted(illegal, 'state-action pair')}")
        if self.max_episode_steps:
            lines.append(f"time limit: {counted(self.max_episode_steps, 'step')}")
        return lines + super()._details()


def _numbered(name: str, items: Any) -> list[tuple[int, Any]]:
    if isinstance(items, Mapping):
        return [(require_count(f"a key of {name}", key, 0), items[key]) for key in items]
    if not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a list or a dict, not {items!r}")
    return list(enumerate(items))
