"""A shop's stock over a month: an array field, `choice` with weights, and five actions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxtd as td

CAPACITY = 8


class Inventory(td.Env):
    """The action is how many units to order. They arrive before the day's customers."""

    price: float = 3.0
    unit_cost: float = 1.0
    holding_cost: float = 0.25
    demand: np.ndarray = eqx.field(default_factory=lambda: np.array([0.1, 0.3, 0.4, 0.2]))
    """The probability that 0, 1, 2, ... units are wanted in a day."""

    num_states = CAPACITY + 1
    num_actions = 5

    def reset(self, key):
        return jax.random.randint(key, (), 0, CAPACITY + 1)

    def legal_actions(self, stock):
        return stock + jnp.arange(self.num_actions) <= CAPACITY

    def step(self, stock, order, key):
        wanted = jax.random.choice(key, len(self.demand), p=self.demand)
        sold = jnp.minimum(wanted, stock + order)
        left = stock + order - sold
        profit = self.price * sold - self.unit_cost * order - self.holding_cost * left
        return td.Step(state=left, reward=profit, terminated=False)

    def time_limit(self):
        return 30
