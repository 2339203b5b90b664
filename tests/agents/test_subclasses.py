"""What users' subclasses rely on: their own `act`, fields, schedules and small steps."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxtd as td
from jaxtd.policies import UCB, Fixed, Softmax

pytestmark = pytest.mark.traced_once

BANDIT = td.envs.TabularMDP.from_outcomes([[[(1.0, 0, -1.0, False)]] * 3])
CHOOSING_AHEAD = [td.Sarsa, td.SarsaLambda, td.NStepSarsa]


@pytest.mark.routine("Lambda")
@pytest.mark.parametrize("kind", CHOOSING_AHEAD)
def test_an_own_act_chooses_every_action(kind):
    class Cycling(kind):
        def act(self, memory, observation, key):
            return observation.step % len(self.options(memory, observation).q)

    assert td.replay(BANDIT, Cycling(alpha=0.5), steps=7).action.tolist() == [0, 1, 2] * 2 + [0]


@pytest.mark.routine("NStep")
@pytest.mark.parametrize("kind", CHOOSING_AHEAD)
def test_ucb_counts_an_action_that_led_back(kind):
    for run in range(8):
        steps = td.replay(BANDIT, kind(alpha=0.5, policy=UCB()), steps=3, run=run)
        assert sorted(steps.action) == [0, 1, 2]


class Plain(td.TDAgent):
    table = "v"

    def learn(self, v, transition, key):
        state = transition.before.state
        return td.Update(v.add(state, self.alpha * (transition.reward - v.at(state))))


def test_small_steps_add_up_when_alpha_is_read_from_its_field():
    env = td.envs.TabularMDP.from_outcomes([[[(1.0, 0, 1001.0, True)]]])
    ds = td.sweep(env, Plain(alpha=2e-5, initial_value=1000), steps=100_000, record="v")
    assert ds.v.item() == pytest.approx(1001 - (1 - 2e-5) ** 1e5, abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"alpha": 0.1, "policy": Softmax()}, "no action values for Softmax"),
        ({"alpha": td.schedules.Inverse()}, "td.schedules.at"),
    ],
)
def test_what_an_own_prediction_cannot_use(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        td.sweep(BANDIT, Plain(**fields), steps=1)


def test_a_schedule_of_visits_needs_their_number():
    seen = td.Observation(0, None, jnp.int32(3), jnp.int32(1))
    assert td.schedules.at(td.schedules.Inverse(8.0), seen, visits=3) == 2
    with pytest.raises(ValueError, match="counts visits"):
        td.schedules.at(td.schedules.Inverse(), seen)


def test_a_second_table_with_its_own_schedule_and_ratio():
    class Weighing(td.TDAgent):
        table = "v"
        beta: td.schedules.Schedule
        target_policy: Fixed

        def init(self, env, key):
            return self.new_table(env).zeroed(), self.new_table(env)

        def learn(self, memory, transition, key):
            step = td.schedules.at(self.beta, transition.before)
            step *= self.importance_ratio(memory, transition)
            return td.Update((memory[0].add(0, step), memory[1]))

    wanted, taken = np.array([0.5, 0.5, 0]), np.array([0.2, 0.3, 0.5])
    beta = td.schedules.Inverse(6.0, clock="step")
    agent = Weighing(beta, Fixed(wanted), alpha=0.1, initial_value=9, policy=taken)
    actions = td.replay(BANDIT, agent, steps=20).action
    expected = (6 / np.arange(1, 21) * (wanted / taken)[actions]).sum()
    assert td.sweep(BANDIT, agent, steps=20, record="v").v.item() == pytest.approx(expected)


def test_small_steps_add_up_once_a_schedule_has_fallen():
    class Scheduled(Plain):
        def learn(self, v, transition, key):
            alpha = td.schedules.at(self.alpha, transition.before)
            return td.Update(v.add(0, alpha * (transition.reward - v.at(0))))

    env = td.envs.TabularMDP.from_outcomes([[[(1.0, 0, 1001.0, True)]]])
    alpha = td.schedules.Linear(2e-3, 1e-5, 1, clock="step")
    ds = td.sweep(env, Scheduled(alpha=alpha, initial_value=1000), steps=100_001, record="v")
    assert ds.v.item() == pytest.approx(1001 - (1 - 2e-3) * (1 - 1e-5) ** 1e5, abs=1e-4)


def test_an_own_behaviour_may_count_actions():
    class Bold(td.Sarsa):
        def behaviour(self):
            return UCB()

    assert sorted(td.replay(BANDIT, Bold(alpha=0.5), steps=3).action) == [0, 1, 2]


@pytest.mark.parametrize("kind", [td.NStepSarsa, td.DifferentialSarsa, td.MonteCarlo])
def test_a_target_that_would_change_nothing_is_refused(kind):
    class Clipped(kind):
        def target(self, transition, next_value):
            return super().target(transition, next_value).clip(-1, 1)

    with pytest.raises(TypeError, match="overrides target"):
        Clipped(alpha=0.5)


@pytest.mark.parametrize("fields", [{"target_policy": [0.5, 0.5, 0]}, {}])
def test_an_own_act_hides_the_policy_from_ratios_and_true_values(fields):
    class Stubborn(td.TD0):
        def act(self, memory, observation, key):
            return 0

    with pytest.raises(TypeError, match="overrides act"):
        td.sweep(BANDIT, Stubborn(alpha=0.5, gamma=0.5, **fields), steps=1, record="rms_error")


def test_a_table_is_read_by_its_labels():
    table = xr.DataArray([[1.0, 2], [3, 4]], {"action": [0, 1], "state": [1, 0]})
    assert td.Sarsa(alpha=0.5, initial_value=table).initial_value.tolist() == [[2, 4], [1, 3]]
    assert Fixed(table / table.sum("action")).table[1].tolist() == [0.25, 0.75]
