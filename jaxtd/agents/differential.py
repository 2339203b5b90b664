"""Control for the average reward, in tasks that never end (section 10.3)."""

from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

from jax import Array

from jaxtd.agents.bootstrapping import Bootstrapping
from jaxtd.agents.control import QLearning, Sarsa
from jaxtd.agents.table import Table
from jaxtd.core import Env, Transition, Update
from jaxtd.core.sums import Sum
from jaxtd.schedules import Schedule, clock, counts_visits, require_rate, value_at


class Memory(NamedTuple):
    table: Table
    rate: Sum

    @property
    def reward_rate(self) -> Array:
        """R̄, the estimate of the reward per step."""
        return self.rate.high


class Differential(Bootstrapping):
    """Values relative to the reward rate R̄. An episode's end only leads to the next one's start.

    δ = R − R̄ + next_value − Q(S, A)
    Q(S, A) ← Q(S, A) + α δ, and R̄ ← R̄ + β δ
    """

    _learns_from_target: ClassVar[bool] = False

    _: KW_ONLY
    beta: float | Schedule = 0.01

    def __check_init__(self) -> None:
        require_rate("beta", self.beta)
        if counts_visits(self.beta):
            raise ValueError("beta: the reward rate has no visits. Use the step or episode clock")
        if not (isinstance(self.gamma, float) and self.gamma == 1):
            raise ValueError(f"gamma has no effect here: {type(self).__name__} does not discount")

    def why_no_true_values(self) -> str:
        return "its values are defined only up to a constant. Use td.exact.best_reward_rate"

    def init(self, env: Env, key: Array) -> Memory:
        return Memory(self.new_table(env), Sum.zero())

    def learn(self, memory: Memory, transition: Transition, key: Array) -> Update:
        ahead, before = self.look_ahead(memory, transition, key), transition.before
        target = transition.reward - memory.reward_rate + self._worth(ahead)
        update = self.move(memory.table, self.entry_of(transition), target, before)
        rate = memory.rate.add(value_at(self.beta, clock(before, None)) * update.error)
        return update._replace(memory=Memory(update.memory, rate), next_action=ahead.chosen)


class DifferentialSarsa(Differential, Sarsa):
    """Differential Sarsa (section 10.3), which learns the reward rate of its behaviour."""


class DifferentialQLearning(Differential, QLearning):
    """Differential Q-learning (Wan, Naik and Sutton, 2021), which learns the best reward rate."""
