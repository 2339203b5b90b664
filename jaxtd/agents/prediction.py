"""Prediction: the state values of a given policy (section 6.1)."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.base import TDAgent, require_for_prediction
from jaxtd.agents.bootstrapping import Bootstrapping, Lookahead
from jaxtd.core import Observation
from jaxtd.features.base import source_of
from jaxtd.policies import Fixed, Options, Policy, as_policy
from jaxtd.schedules import clock


class Prediction(TDAgent):
    """An agent that learns V while it follows `policy`, which is uniform by default."""

    table: ClassVar[str] = "v"

    def __check_init__(self) -> None:
        require_for_prediction("policy", self.policy)

    def evaluated_policy(self) -> Policy:
        """Return the policy whose values the agent estimates."""
        return self._known_behaviour()

    def options(self, memory: Any, observation: Observation) -> Options:
        no_values = jnp.zeros(observation.legal.shape, jnp.float32)
        return Options(
            source_of(observation.state), no_values, observation.legal, clock(observation, None)
        )


class TD0(Prediction, Bootstrapping):
    """One-step TD prediction (equation 6.2).

    V(S) ← V(S) + α ρ [R + γ V(S′) − V(S)]

    ρ is 1, or π(A | S) / b(A | S) with a `target_policy` π and a behaviour b (exercise 6.7).
    """

    _: KW_ONLY
    target_policy: Any = eqx.field(default=None, converter=as_policy)

    def __check_init__(self) -> None:
        require_for_prediction("target_policy", self.target_policy)
        if self.target_policy is not None and isinstance(self.policy, Fixed):
            _require_coverage(self.policy, self.target_policy)

    def evaluated_policy(self) -> Policy:
        return self.target_policy or super().evaluated_policy()

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.v


def _require_coverage(behaviour: Fixed, target: Policy) -> None:
    """Importance sampling cannot learn about an action that the behaviour never takes."""
    tables = [policy.table for policy in (behaviour, target) if isinstance(policy, Fixed)]
    if not all(isinstance(table, np.ndarray) for table in tables):
        return
    actions = max(t.max() + 1 if t.dtype.kind == "i" else t.shape[-1] for t in tables)
    taken = [t[:, None] == np.arange(actions) if t.dtype.kind == "i" else t > 0 for t in tables]
    wanted = taken[1] if len(taken) > 1 else True
    try:
        uncovered = np.atleast_2d(wanted & ~taken[0])
    except ValueError:
        raise ValueError("policy and target_policy cannot be for the same problem") from None
    for state, action in np.argwhere(uncovered)[:1]:
        raise ValueError(
            f"target_policy may take action {action} in state {state}, but policy never does"
        )
