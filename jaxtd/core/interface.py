"""What an environment and an agent are, and what passes between them."""

import abc
import contextlib
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxtd.core.display import brief, counted, report, shown_fields
from jaxtd.core.fields import Component, overrides
from jaxtd.core.model import Model


class Step(NamedTuple):
    """What an environment answers to an action."""

    state: Any
    reward: ArrayLike
    terminated: ArrayLike


class Env(Component):
    """A problem. Subclasses give `num_states`, `num_actions`, `reset` and `step`.

    The state is an integer, or any small pytree together with an `index` method. A problem
    for agents with features may give `observe` in place of `num_states` and `index`.
    """

    if TYPE_CHECKING:  # Type checkers would take these for arguments of the constructor.

        @property
        def num_states(self) -> int: ...
        @property
        def num_actions(self) -> int: ...

    else:
        num_actions: eqx.AbstractVar[int]

    def __check_init__(self) -> None:
        if not (
            hasattr(type(self), "num_states") or "num_states" in vars(self) or self._observes()
        ):
            raise TypeError(
                f"{type(self).__name__} needs num_states, or for agents with features an "
                "observe(state) method"
            )

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """Return the first state of an episode."""

    @abc.abstractmethod
    def step(self, state: Any, action: Array, key: Array) -> Step:
        """Return what follows from taking `action` in `state`."""

    def index(self, state: Any) -> Array:
        """Return the table row of a state. A terminal state needs no row."""
        return state

    def observe(self, state: Any) -> Array:
        """Return the number or array that features are made from. By default it is the row."""
        return self.index(state)

    def legal_actions(self, state: Any) -> Array:
        """Return one boolean per action."""
        return jnp.ones(self.num_actions, bool)

    def as_of(self, step: ArrayLike) -> "Env":
        """Return the problem that a run faces after so many steps, if that changes."""
        return self

    def _rows(self) -> int | None:
        """Return `num_states`, unless the problem has only observations."""
        return getattr(self, "num_states", None) if self._observes() else self.num_states

    def _indexes(self) -> bool:
        """Return whether a state may be something other than its row."""
        return overrides(self, Env, "index")

    def _observes(self) -> bool:
        return overrides(self, Env, "observe")

    def _masks_actions(self) -> bool:
        """Return whether any action may be illegal."""
        return overrides(self, Env, "legal_actions")

    def time_limit(self) -> int | None:
        """Return the `max_episode_steps` that applies when the caller gives none."""
        return getattr(self, "max_episode_steps", None)

    def model(self) -> Model:
        """Return the exact dynamics, for `td.exact` and for recording `rms_error`."""
        raise NotImplementedError(
            f"{type(self).__name__} has no exact model, so there are no true values for td.exact "
            "or rms_error. Use a problem that has one, or if the class is yours define model()"
        )

    def _change_since_model(self) -> str | None:
        """Say if a subclass changed the dynamics or the rows, and kept its parent's model."""
        for base in type(self).__mro__ if overrides(self, Env, "model") else ():
            if "model" in vars(base):
                break
            for method in sorted({"step", "reset", "index"} & vars(base).keys()):
                return f"{base.__name__} overrides {method}"
        return None

    def _own_model(self) -> Model:
        """Return `model()`, unless it may describe another problem."""
        if change := self._change_since_model():
            raise TypeError(
                f"{change}, so the model() that it inherits may not describe it. Define model() "
                "too; `return super().model()` if it still holds"
            )
        return self.model()

    def _idle_states(self) -> np.ndarray | None:
        """Return a mask of the states where no step is taken, though the model lists some."""
        return None

    def _arrows(self, policy: np.ndarray, shown: np.ndarray) -> str | None:
        """Return a policy drawn on the problem's map, in a mask of states, if there is a map."""
        return None

    def _namers(self) -> list[tuple[str, str, Callable[[int], Any]]]:
        """Return a replay's extra columns: a title, its source, and the name of each number."""
        return []

    def _details(self) -> list[str]:
        """Return the lines of the report below its heading."""
        return [
            f"{name}: {repr(value) if isinstance(value, Env) else brief(value)}"
            for name, value in shown_fields(self).items()
        ]

    def __repr__(self) -> str:
        sizes = []
        for noun in ("state", "action"):
            # A size may be missing, varied or traced, and a debugger shows half-made objects.
            with contextlib.suppress(Exception):
                sizes.append(counted(operator.index(getattr(self, f"num_{noun}s")), noun))
        heading = f"{type(self).__name__}: {', '.join(sizes)}".removesuffix(": ")
        return report(heading, self._details())


class Observation(NamedTuple):
    """What an agent knows when it chooses."""

    state: Any
    """The table index. With features it stands for those, and with neither is the observation."""
    legal: Array
    """One boolean per action."""
    step: Array
    """Steps taken so far in the run."""
    episode: Array
    """Episodes ended so far in the run."""


class Transition(NamedTuple):
    """S, A, R, S′. After termination, `after` is some valid state and has no meaning."""

    before: Observation
    action: Array
    reward: Array
    after: Observation
    terminated: Array
    truncated: Array
    """The time limit ended the episode. `after` is the real next state."""


class Update(NamedTuple):
    """What an agent made of a transition."""

    memory: Any
    target: ArrayLike = math.nan
    error: ArrayLike = math.nan
    value: ArrayLike | None = None
    """The entry just written, by default that of S and A. The run stops if it is not finite."""
    next_action: Array | None = None
    """A′, if the update has already chosen it. Otherwise the loop calls `act`."""


class Agent(Component):
    """A learner. Its fields are hyperparameters; all that changes is in its memory, a pytree."""

    table: ClassVar[str] = "q"
    """What `values` returns: "q", shaped (state, action), or "v", shaped (state,)."""

    @abc.abstractmethod
    def init(self, env: Env, key: Array) -> Any:
        """Return the memory at the start of a run."""

    @abc.abstractmethod
    def act(self, memory: Any, observation: Observation, key: Array) -> Array:
        """Return a legal action."""

    @abc.abstractmethod
    def learn(self, memory: Any, transition: Transition, key: Array) -> Update:
        """Return the memory after one transition."""

    def values(self, memory: Any) -> Array:
        """Return the current estimates."""
        return memory
