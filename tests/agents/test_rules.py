"""Each agent against its NumPy reference, fed the same transitions, on both engines."""

import agent_reference as ref
import numpy as np
import optax
import pytest
from agent_reference import BEHAVIOUR, INITIAL_Q, INITIAL_V, TARGET, epsilon_greedy, fixed
from listed_run import table_and_steps
from marks import both_engines, xla_if_exhaustive

import jaxtd as td
from jaxtd.policies import Greedy, Softmax
from jaxtd.schedules import Custom, Exponential, Inverse, Linear

pytestmark = pytest.mark.traced_once

TANGLE = ref.tangle()
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
COMMON = {"gamma": 0.9, "initial_value": INITIAL_Q}
GREEDY, EXPLORING = epsilon_greedy(0), epsilon_greedy(0.3)


def one_run(agent, engine, env=TANGLE, steps=1_500, max_episode_steps=12):
    """Return a run's final table and its steps."""
    table, listed = table_and_steps(env, agent, engine, steps, max_episode_steps)
    # The references leave an illegal action at its initial value.
    return np.where(np.isnan(table), agent.initial_value, table), listed


class ShowsCoin:
    """Reports which table was updated, in place of the TD error."""

    def move(self, table, entry, target, when, weight=None):
        return super().move(table, entry, target, when)._replace(error=entry[1])


class DoubleQ(ShowsCoin, td.DoubleQLearning):
    pass


class DoubleExpected(ShowsCoin, td.DoubleExpectedSarsa):
    pass


CONTROL = {
    "Sarsa": (td.Sarsa(alpha=0.5, epsilon=0.3, **COMMON), {}),
    "Q-learning": (td.QLearning(alpha=0.5, epsilon=0.3, **COMMON), {"target": GREEDY}),
    "Expected Sarsa": (td.ExpectedSarsa(alpha=0.5, epsilon=0.3, **COMMON), {"target": EXPLORING}),
    "softmax behaviour, table target": (
        td.ExpectedSarsa(alpha=0.5, policy=Softmax(0.7), target_policy=TARGET, **COMMON),
        {"behaviour": ref.softmax(0.7), "target": fixed(TARGET)},
    ),
    "visit clocks": (
        td.ExpectedSarsa(alpha=Inverse(0.9, 0.6), epsilon=Inverse(power=0.3), **COMMON),
        {
            "alpha": lambda visit, **_: 0.9 / (visit + 1) ** 0.6,
            "behaviour": (by_visit := epsilon_greedy(lambda visit, **_: (visit + 1) ** -0.3)),
            "target": by_visit,
        },
    ),
    "step and episode clocks": (
        td.ExpectedSarsa(
            alpha=Linear(0.9, 0.1, 700, clock="step"),
            epsilon=Exponential(1, 0.98, 0.2, clock="episode"),
            **COMMON,
        ),
        {
            "alpha": lambda step, **_: np.interp(step, [0, 700], [0.9, 0.1]),
            "behaviour": (fading := epsilon_greedy(lambda episode, **_: max(0.98**episode, 0.2))),
            "target": fading,
        },
    ),
    "optax schedules": (
        td.Sarsa(
            alpha=Custom(optax.cosine_decay_schedule(0.8, 1_000, alpha=0.25), clock="step"),
            epsilon=Custom(optax.piecewise_constant_schedule(1.0, {50: 0.0}), clock="episode"),
            **COMMON,
        ),
        {
            "alpha": lambda step, **_: 0.5 + 0.3 * np.cos(np.pi * min(step / 1_000, 1)),
            "behaviour": epsilon_greedy(lambda episode, **_: float(episode < 50)),
        },
    ),
    "Double Q-learning, a count per table": (
        DoubleQ(alpha=Inverse(0.9), epsilon=0.3, **COMMON),
        {"alpha": lambda visit, **_: 0.9 / (visit + 1), "target": GREEDY, "double": True},
    ),
    "Double Expected Sarsa": (
        DoubleExpected(alpha=0.5, epsilon=0.3, **COMMON),
        {"target": EXPLORING, "double": True},
    ),
}


@pytest.mark.routine("kernel")
@both_engines
@pytest.mark.parametrize("agent, rule", CONTROL.values(), ids=CONTROL)
def test_control(agent, rule, engine):
    q, steps = one_run(agent, engine)
    assert steps.terminated.any() and steps.truncated.any()
    steps["coin"] = steps.td_error.astype(int)
    expected, updates, chances = ref.control(steps, **{"alpha": 0.5, "behaviour": EXPLORING} | rule)
    np.testing.assert_allclose(q, expected, **CLOSE)
    np.testing.assert_allclose(steps[["target", "new_value"]], updates[:, ::2], **CLOSE)
    if rule.get("double"):
        assert abs(steps.coin.mean() - 0.5) < 0.05
    else:
        np.testing.assert_allclose(steps.td_error, updates[:, 1], **CLOSE)

    chance, likeliest = chances[np.arange(len(steps)), steps.action], chances.max(1)
    assert chance.min() > 0
    surplus = (steps.action == chances.argmax(1)).sum() - likeliest.sum()
    assert abs(surplus) < 4 * np.sqrt((likeliest * (1 - likeliest)).sum())


@xla_if_exhaustive
def test_expected_sarsa_with_a_greedy_target_is_q_learning(engine):
    agents = {
        "Q": td.QLearning(alpha=0.5),
        "E": td.ExpectedSarsa(alpha=0.5, target_policy=Greedy()),
    }
    ds = td.sweep(td.envs.CliffWalking(), agents, episodes=30, runs=20, engine=engine)
    assert ds.sel(agent="Q", drop=True).equals(ds.sel(agent="E", drop=True))


@xla_if_exhaustive
@pytest.mark.parametrize(
    "kind, actions, bump", [(td.Sarsa, [0, 0, 1], 5.5), (td.QLearning, [0, 1], 6)]
)
def test_sarsa_bumps_a_wall_twice_as_it_chooses_before_updating(kind, actions, bump, engine):
    env = td.envs.TabularMDP.from_outcomes([[[(1, 0, -1, False)], [(1, 0, 0, True)]]])
    agent = kind(alpha=1, epsilon=0, initial_value=[[7, 6.5]])
    q, steps = one_run(agent, engine, env, steps=len(actions))
    assert steps.action.tolist() == actions
    np.testing.assert_array_equal(q, [[bump, 0]])


@both_engines
def test_td0(engine):
    v, steps = one_run(td.TD0(alpha=0.2, gamma=0.9, initial_value=INITIAL_V), engine)
    np.testing.assert_allclose(v, ref.td0(steps, alpha=0.2), **CLOSE)


@xla_if_exhaustive
def test_off_policy_td0(engine):
    policies = {"policy": BEHAVIOUR, "target_policy": TARGET}
    agent = td.TD0(alpha=Inverse(0.3, 0.5), gamma=0.9, initial_value=INITIAL_V, **policies)
    v, steps = one_run(agent, engine)
    expected = ref.td0(
        steps,
        alpha=lambda visit, **_: 0.3 / np.sqrt(visit + 1),
        ratio=lambda s, a: fixed(TARGET)(s)[a] / fixed(BEHAVIOUR)(s)[a],
    )
    np.testing.assert_allclose(v, expected, **CLOSE)


@xla_if_exhaustive
@pytest.mark.parametrize("first_visit", [False, True])
@pytest.mark.parametrize("gamma", [0.0, 0.5, 0.999, 1.0])
@pytest.mark.parametrize("long", [False, True], ids=["short", "thousands of steps"])
def test_monte_carlo(gamma, first_visit, long, engine):
    rule = {"alpha": 0.004 if long else 0.1, "gamma": gamma, "first_visit": first_visit}
    agent = td.MonteCarlo(initial_value=INITIAL_V, **rule)
    v, steps = one_run(agent, engine, *(ref.tangle(3e-4), 20_000, 5_000) if long else ())
    assert steps.terminated.any() and steps.truncated.any()
    np.testing.assert_allclose(v, ref.monte_carlo(steps, **rule), **CLOSE)


@xla_if_exhaustive
def test_monte_carlo_takes_each_visit_s_own_step_size(engine):
    agent = td.MonteCarlo(alpha=Linear(1, 0, 300, clock="step"), initial_value=INITIAL_V)
    v, steps = one_run(agent, engine, steps=200)
    rule = {"alpha": lambda step, **_: 1 - step / 300, "gamma": 1, "first_visit": False}
    np.testing.assert_allclose(v, ref.monte_carlo(steps, **rule), **CLOSE)


@xla_if_exhaustive
def test_monte_carlo_with_one_over_n_averages_the_returns(engine):
    agent = td.MonteCarlo(alpha=Inverse(), gamma=0.8, first_visit=td.vary([False, True]))
    ds = td.sweep(TANGLE, agent, episodes=40, engine=engine).sel(run=0)
    for index, first_visit in enumerate([False, True]):
        run = ds.isel(first_visit=index)
        episodes = ref.returns_by_episode(td.replay(TANGLE, agent, run), 0.8, first_visit, None)
        _, states, gains = np.concatenate(list(episodes)).T
        means = [gains[states == state].mean() for state in range(ref.STATES)]
        np.testing.assert_allclose(run.v, means, **CLOSE)


@xla_if_exhaustive
def test_double_q_breaks_ties_in_its_target_evenly(engine):
    class Primed(td.DoubleQLearning):
        def init(self, env, key):
            table = super().init(env, key)
            # Whichever table chooses in state 1 has a tie, and the other tells the two apart.
            rows = np.float32([[1, 1, 0, -1], [0, -1, 1, 1]])
            return table.replace(values=table.values.at[1].set(rows))

    env = td.envs.TabularMDP.from_outcomes([[[(1, 1, 0, False)]], [[(1, 0, 0, True)]] * 4])
    ds = td.sweep(env, Primed(alpha=1), steps=1, runs=2_000, engine=engine)
    learned = 2 * ds.q.sel(state=0, action=0)
    assert set(learned.values) == {0, -1} and abs(learned.mean() + 0.5) < 0.045
