"""Dyna, Maxmin, the differential methods and UCB, against their NumPy boxes and exact values."""

import dataclasses

import agent_reference as ref
import jax
import jax.numpy as jnp
import multistep_reference as box
import numpy as np
import pytest
from agent_reference import INITIAL_Q, LEGAL
from listed_run import table_and_steps
from marks import both_engines, xla_if_exhaustive

import jaxtd as td
from jaxtd.policies import UCB
from jaxtd.schedules import Inverse

pytestmark = pytest.mark.traced_once

TANGLE = ref.tangle()
Q = {"initial_value": INITIAL_Q, "epsilon": 0.3}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Watched(td.Table):
    """Its log has the flat places of the last three entries that were updated, in base 100."""

    log: jax.Array = 0

    def add(self, entry, step):
        place = jnp.ravel_multi_index(entry, self.values.shape, mode="clip")
        return super().add(entry, step).replace(log=self.log % 10_000 * 100 + place)


def watched(kind):
    """Return the agent, but with its table's log in place of its TD error."""

    class Watching(kind):
        def new_table(self, env):
            return Watched(**vars(super().new_table(env)), log=jnp.int32(0))

        def learn(self, memory, transition, key):
            update = super().learn(memory, transition, key)
            table = update.memory[0] if isinstance(update.memory, tuple) else update.memory
            return update._replace(error=table.log.astype(jnp.float32))

    return Watching


def learn(agent, engine, env=TANGLE, steps=500, limit=25):
    return table_and_steps(env, agent, engine, steps, limit)


def assert_learned(q, expected):
    np.testing.assert_allclose(q, np.where(LEGAL, expected, np.nan), rtol=1e-4, atol=1e-4)


def planned_in(steps, actions=ref.ACTIONS):
    places = np.stack([steps.td_error // 100 % 100, steps.td_error % 100], 1).astype(int)
    return np.stack(np.divmod(places, actions), -1)


@pytest.mark.routine("kernel|0.05")
@both_engines
@pytest.mark.parametrize("kappa", [0, 0.05])
def test_dyna(kappa, engine):
    agent = watched(td.DynaQ)(alpha=0.3, gamma=0.9, planning_steps=2, kappa=kappa, **Q)
    q, steps = learn(agent, engine)
    assert_learned(q, box.dyna(steps, INITIAL_Q, planned_in(steps), alpha=0.3, kappa=kappa))


@pytest.mark.parametrize("kappa, tried", [(0, [[1, 1, 0], [1, 0, 0]]), (0.1, np.ones((2, 3)))])
def test_planning_draws_a_visited_state_and_then_one_of_its_actions(kappa, tried):
    moves = np.array([[1, 1, 2], [0, 2, 2], [2, 2, 2]])[..., None]
    env = td.envs.TabularMDP(td.Model(np.ones((3, 3, 1)), moves, 0.0, False, np.eye(3)[0], None))
    policy = [[0.9, 0.1, 0], [1.0, 0, 0], [1.0, 0, 0]]
    agent = watched(td.DynaQ)(alpha=0.1, planning_steps=2, kappa=kappa, policy=policy)
    pairs = planned_in(learn(agent, "kernel", env, 5_000)[1][200:]).reshape(-1, 2)
    shares = np.bincount(pairs @ [3, 1], minlength=9).reshape(3, 3) / len(pairs)
    np.testing.assert_allclose(shares[:2], tried / np.sum(tried, 1, keepdims=True) / 2, atol=0.02)
    np.testing.assert_array_equal(shares > 0, [*np.greater(tried, 0), [False] * 3])


def test_planning_finds_the_exact_values_of_a_certain_world():
    agent, maze = td.DynaQ(alpha=0.5, gamma=0.95, epsilon=1, planning_steps=2), td.envs.DynaMaze()
    q, exact = td.sweep(maze, agent, steps=50_000).q.sel(run=0), td.exact.solve(maze, 0.95).q
    np.testing.assert_allclose(q, np.nan_to_num(exact), atol=1e-5)


@xla_if_exhaustive
def test_maxmin(engine):
    q, steps = learn(watched(td.MaxminQLearning)(alpha=0.3, gamma=0.9, tables=3, **Q), engine)
    tables = (steps.td_error % 100 // ref.ACTIONS % 3).astype(int)
    assert_learned(q, box.maxmin(steps, INITIAL_Q, tables, alpha=0.3))
    np.testing.assert_allclose(np.bincount(tables) / len(tables), 1 / 3, atol=0.07)


@xla_if_exhaustive
@pytest.mark.parametrize(
    "kind, policy", [(td.DifferentialSarsa, None), (td.DifferentialQLearning, box.GREEDY)]
)
def test_differential_methods(kind, policy, engine):
    q, steps = learn(kind(alpha=Inverse(0.9, 0.6), beta=0.05, **Q), engine, ref.tangle(ending=0))
    rule = {"alpha": lambda visit, **_: 0.9 / (visit + 1) ** 0.6, "beta": 0.05, "policy": policy}
    assert_learned(q, box.differential(steps, INITIAL_Q, **rule))


@pytest.mark.parametrize("env", [TANGLE, td.envs.AccessControl()], ids=["episodic", "endless"])
@pytest.mark.parametrize(
    "kind, epsilon", [(td.DifferentialSarsa, 0.3), (td.DifferentialQLearning, 0)]
)
def test_the_reward_rate_approaches_the_exact_one(env, kind, epsilon):
    agent, steps = kind(alpha=Inverse(power=0.6), beta=0.0002, epsilon=0.3), 400_000
    record = {"rate": lambda episode: episode.memory.reward_rate}
    ds = td.sweep(env, agent, steps=steps, every=steps, runs=16, record=record)
    assert ds.rate.mean() == pytest.approx(td.exact.best_reward_rate(env, epsilon), abs=0.03)


@xla_if_exhaustive
def test_ucb_takes_an_untried_action_and_then_the_highest_bound(engine):
    agent = td.QLearning(alpha=0.3, gamma=0.9, policy=UCB(1.5), initial_value=INITIAL_Q)
    steps = learn(agent, engine)[1]
    q, counts = INITIAL_Q.astype(float), np.zeros(LEGAL.shape)
    for row in steps.itertuples():
        taken = counts[row.state]
        bonus = 1.5 * np.sqrt(np.log(taken.sum() + 1) / np.maximum(taken, 1))
        bounds = np.where(taken > 0, q[row.state] + bonus, np.inf)
        assert LEGAL[row.state, row.action]
        assert bounds[row.action] >= bounds[LEGAL[row.state]].max() - 1e-4
        q[row.state, row.action] += 0.3 * (row.target - q[row.state, row.action])
        counts[row.state, row.action] += 1
