"""`check_env` finds each planted mistake and says what to do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td

LENGTH = 60


class Corridor(td.envs.FiniteEnv):
    slip: float = 0.2
    num_states = LENGTH
    num_actions = 2

    def probabilities(self, state, action):
        return [self.slip, 1 - self.slip]

    def transition(self, state, action, outcome):
        state = jnp.maximum(state + outcome * (2 * action - 1), 0)
        return td.Step(state=state, reward=-1.0, terminated=state == LENGTH)


def altered(field, change):
    def step(self, state, action, key):
        return Corridor.step(self, state, action, key)._replace(**{field: change(self, state)})

    return {"step": step}


def with_model(change):
    return {"model": lambda self: change(Corridor().model())}


MISTAKES = {
    "row 60 is outside 0 to 59. Clip": altered("terminated", lambda env, s: False),
    "reset gives state -1": {"reset": lambda self, key: -1},
    "changed from int32.. to float32": altered("state", lambda env, s: s / 2),
    r"test_check.py, line \d+.* if s .*jnp.where": altered("reward", lambda env, s: 1 if s else 0),
    "float fields are traced": altered("reward", lambda env, s: max(env.slip, 0)),
    "NumPy was given": altered("reward", lambda env, s: np.ones(LENGTH)[s]),
    "Use jax.random": altered("reward", lambda env, s: np.random.rand()),
    "state 55, action ., gives the reward inf": altered("reward", lambda env, s: 1 / (s - 55)),
    "state 50 has no legal action": {"legal_actions": lambda self, s: jnp.full(2, s != 50)},
    "must return td.Step": {"step": lambda self, s, action, key: (s, 0.0, False)},
    "state 40, .* pays -2 on average, not -1": (
        altered("reward", lambda env, s: -1.0 - (s == 40)) | with_model(lambda model: model)
    ),
    "disagrees with step .* has probability": with_model(lambda _: Corridor(0.25).model()),
    "disagrees with reset": with_model(lambda model: model._replace(start=3)),
    "disagrees with legal_actions": with_model(
        lambda model: model._replace(legal=np.array([[False, True]]))
    ),
    "sum to 0.9": {"probabilities": lambda self, s, action: [0.1, 0.8]},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake_is_found(message):
    with pytest.raises((TypeError, ValueError), match=message):
        td.check_env(type("Faulty", (Corridor,), dict(MISTAKES[message]))(), steps=80_000)


def test_a_rare_prize_may_be_modelled_by_its_mean():
    class Lottery(Corridor):
        def step(self, state, action, key):
            step_key, prize_key = jax.random.split(key)
            reward = -500.0 * jax.random.bernoulli(prize_key, 0.002)
            return super().step(state, action, step_key)._replace(reward=reward)

    td.check_env(Lottery(), steps=30_000)


def test_both_ends_of_a_grid_are_checked():
    with pytest.raises(ValueError, match="a probability is -0.5"):
        td.check_env(Corridor(slip=td.vary([0.1, 1.5])), steps=1_000)
