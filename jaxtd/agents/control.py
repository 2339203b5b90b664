"""One-step control: Sarsa, Q-learning and Expected Sarsa (sections 6.4 to 6.6)."""

from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jax import Array

from jaxtd.agents.bootstrapping import Bootstrapping, Lookahead
from jaxtd.policies import as_policy


class TDControl(Bootstrapping):
    """Q(S, A) ← Q(S, A) + α [R + γ next_value − Q(S, A)]. Subclasses give `next_value`."""


class Sarsa(TDControl):
    """On-policy TD control (equation 6.7).

    Q(S, A) ← Q(S, A) + α [R + γ Q(S′, A′) − Q(S, A)]
    """

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.q[ahead.choose_action()]


class QLearning(TDControl):
    """Off-policy TD control (equation 6.8).

    Q(S, A) ← Q(S, A) + α [R + γ maxₐ Q(S′, a) − Q(S, A)]
    """

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.max()


class ExpectedSarsa(TDControl):
    """TD control on the expected next value (equation 6.9).

    Q(S, A) ← Q(S, A) + α [R + γ Σₐ π(a | S′) Q(S′, a) − Q(S, A)]

    π is `target_policy`, or the behaviour if there is none.
    """

    _: KW_ONLY
    target_policy: Any = eqx.field(default=None, converter=as_policy)

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.expectation(self.target_policy)
