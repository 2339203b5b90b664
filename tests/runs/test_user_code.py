"""Slips that would otherwise give a wrong result without a word."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sweep_problems import paying

import jaxtd as td

SARSA = td.Sarsa(alpha=0.5)


class Line(td.Env):
    num_states, num_actions = 3, 2

    def reset(self, key):
        return 0

    def step(self, state, action, key):
        return td.Step(state + 1, -1.0, state == 2)


def line_with(**members):
    return type("Changed", (Line,), members)()


def test_a_default_that_would_be_ignored_is_refused():
    class Unannotated(td.QLearning):
        gamma = 0.9

    class Icy(td.envs.CliffWalking):
        slip: float = 0.3

    class Annotated(td.QLearning):
        gamma: float = 0.9

    with pytest.raises(TypeError, match="Unannotated sets gamma"):
        Unannotated(alpha=0.5)
    with pytest.raises(TypeError, match="Icy sets slip"):
        Icy()
    assert Annotated(alpha=0.5).gamma == 0.9


def test_a_field_may_hold_a_frozen_object_but_not_one_that_can_change():
    class Loose:
        reward = -1.0

    @dataclasses.dataclass(frozen=True)
    class Frozen:
        reward: float

    class Configured(Line):
        config: object

        def step(self, state, action, key):
            return super().step(state, action, key)._replace(reward=self.config.reward)

    with pytest.raises(TypeError, match="config holds a Loose, which can change"):
        td.sweep(Configured(Loose()), SARSA, episodes=1)
    for reward in (-1.0, -5.0):
        assert td.sweep(Configured(Frozen(reward)), SARSA, episodes=1).mean_return == 3 * reward


def test_a_changed_step_does_not_keep_its_parents_model():
    class Shaped(td.envs.CliffWalking):
        def step(self, state, action, key):
            step = super().step(state, action, key)
            return step._replace(reward=2 * step.reward)

    with pytest.raises(TypeError, match="Shaped overrides step"):
        td.exact.solve(Shaped())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda _, s, a, key: td.Step(s + 1, s == 2, -1), "terminated must be one boolean"),
        (lambda _, s, a, key: td.Step(s + 1, np.random.normal(), s == 2), "only once"),
        (lambda _, s, a, key: td.Step(s + 1, 1.0 if a else 0.0, s == 2), "jnp.where"),
    ],
)
def test_a_sweep_explains_a_wrong_step(step, message):
    with pytest.raises((TypeError, ValueError), match=message):
        td.sweep(line_with(step=step), SARSA, episodes=1)


def test_check_env_finds_a_generator_of_its_own():
    def step(_, state, action, key):
        return td.Step(state + 1, np.random.default_rng().normal(), state == 2)

    with pytest.raises(ValueError, match="only once"):
        td.check_env(line_with(step=step))


def test_action_numbers_are_not_a_mask():
    with pytest.raises(TypeError, match="2 booleans, not int"):
        td.sweep(line_with(legal_actions=lambda _, state: jnp.arange(2)), SARSA, episodes=1)


def test_an_environment_may_state_its_time_limit_as_an_attribute():
    assert td.sweep(line_with(max_episode_steps=2), SARSA, episodes=4).truncations == 4


def test_a_policy_need_not_sum_to_one():
    class Weights(td.policies.Policy):
        def probabilities(self, options):
            return jnp.array([1.0, 3.0])

    ds = td.sweep(Line(), td.ExpectedSarsa(alpha=1.0, policy=Weights()), episodes=100)
    assert ds.q.sel(run=0, state=0).values.tolist() == [-3, -3]


def test_an_update_with_only_a_memory():
    class Doubling(td.Agent):
        def init(self, env, key):
            return jnp.ones((env.num_states, env.num_actions))

        def act(self, memory, observation, key):
            return 0

        def learn(self, memory, transition, key):
            return td.Update(memory.at[transition.before.state, transition.action].multiply(2))

    assert td.sweep(Line(), Doubling(), episodes=2, record="td_error").td_error.isnull().all()
    with pytest.raises(td.SweepError, match="not finite"):
        td.sweep(Line(), Doubling(), episodes=200, record="td_error")


def test_callbacks_see_only_steps_that_happen():
    seen = []

    def step(_, state, action, key):
        state = eqx.error_if(state, state == 2, "stepped past the budget")
        jax.debug.callback(lambda x: seen.append(int(x)), state)
        jax.lax.cond(state > 9, lambda: jax.debug.callback(seen.append, state), lambda: None)
        return td.Step(state + 1, -1.0, False)

    with pytest.warns(UserWarning, match="XLA"):
        td.sweep(line_with(step=step), SARSA, steps=2)
    assert seen == [0, 1]


def test_the_warning_of_a_fallback_belongs_to_the_callers_line():
    env = paying(lambda key: jnp.fft.rfft(jax.random.uniform(key, (4,))).real[0])
    with pytest.warns(UserWarning, match="slower XLA") as caught:
        td.sweep(env, td.TD0(alpha=0.5), episodes=1)
    assert [warning.filename for warning in caught] == [__file__]


class Tolls(td.envs.FiniteEnv):
    costs: np.ndarray
    num_states, num_actions = 3, 2

    def transition(self, state, action, outcome):
        return td.Step(state + 1, -self.costs[state] * (1 + action), state == 2)

    def legal_actions(self, state):
        return self.costs[state] > jnp.array([0, 1])


class Listed(td.policies.Policy):
    table: np.ndarray

    def probabilities(self, options):
        return self.table[options.state]


class Matrix(td.features.Features):
    rows: np.ndarray
    num_features = 3

    def active(self, observation):
        return td.features.Active(values=self.rows[observation])


def test_numpy_fields_take_traced_indices_outside_a_run_too():
    env, features = Tolls(np.array([1.0, 2, 4])), Matrix(2 * np.eye(3))
    td.check_env(env, steps=2_000)
    assert td.exact.solve(env).v.tolist() == [-7, -6, -4]
    assert td.exact.evaluate(env, Listed(np.full((3, 2), 0.5))).v.tolist() == [-10, -9, -6]
    assert td.features.values(env, features, [1, 2, 3], [2, 0]).values.tolist() == [6, 2]
    ds = td.sweep(env, td.TD0(alpha=0, features=features), episodes=1, record="final_rms_error")
    assert ds.final_rms_error.item() == pytest.approx(np.sqrt((100 + 81 + 36) / 3))


def test_a_numpy_global_is_explained_outside_a_run_too():
    class Global(Tolls):
        def legal_actions(self, state):
            return np.ones((3, 2), bool)[state]

    with pytest.raises(TypeError, match="test_user_code.py, line.*Use jnp"):
        td.exact.solve(Global(np.ones(3)))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"next_value": lambda self, ahead: ahead.q}, "Mine.next_value must be one number"),
        ({"next_value": lambda self, ahead: ahead.expectation(np.ones(2) / 2)}, "Fixed.table"),
        ({"learn": lambda self, memory, *_: memory}, "Mine.learn must return td.Update"),
    ],
)
@pytest.mark.parametrize("base", [td.QLearning, td.NStepSarsa, td.QLambda])
def test_a_sweep_explains_a_wrong_rule(base, members, message):
    with pytest.raises(TypeError, match=message):
        td.sweep(Line(), type("Mine", (base,), members)(alpha=0.5), steps=1)


def test_a_grid_says_what_to_do_in_place_of_arithmetic_or_words():
    for change in (lambda x: x / 8, lambda x: 1 - x, lambda x: np.float32(2) * x):
        with pytest.raises(TypeError, match="Do it first"):
            change(td.vary([0.1, 0.2]))
    with pytest.raises(TypeError, match="dict of agents"):
        td.vary(["replacing", "accumulating"])
