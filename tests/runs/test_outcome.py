"""Totals, overflow, and the entries of Q that stand for no action."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from marks import both_engines, xla_if_exhaustive
from sweep_problems import Conveyor, Treadmill

import jaxtd as td

pytestmark = pytest.mark.traced_once

TD0 = td.TD0(alpha=0.0)


class Script(Treadmill):
    """Pays `rewards` in turn, round and round, in episodes of `length` steps."""

    rewards: np.ndarray = None
    length: int = 1

    def step(self, state, action, key):
        reward = jnp.asarray(self.rewards)[state % len(self.rewards)]
        return td.Step(state + 1, reward, state + 1 == self.length)

    def index(self, state):
        return 0 * state


@pytest.mark.routine("kernel|6003")
@both_engines
@pytest.mark.parametrize(
    ("rewards", "length"), [([-100_001], 6_003), ([1e8, 1, -1e8], 3), ([0.1, 3e5], 1_000)]
)
def test_totals_keep_what_each_addition_rounds_away(rewards, length, engine):
    rewards = np.float32(rewards)
    each = np.resize(rewards, length).sum(dtype=float)
    ds = td.sweep(Script(rewards=rewards, length=length), TD0, steps=7 * length + 1, engine=engine)
    assert ds.mean_return.item() == pytest.approx(each, rel=1e-12)
    assert ds.total_reward.item() == pytest.approx(7 * each + float(rewards[0]), rel=1e-12)


def test_the_mean_error_of_a_long_episode():
    env = Script(rewards=np.float32([0.1]), length=3_000_000)
    assert td.sweep(env, TD0, episodes=1, record="td_error").td_error == pytest.approx(0.1, 1e-5)


@both_engines
def test_overflow_is_a_named_fault(engine):
    with pytest.raises(td.SweepError, match="after 4 steps: a sum of rewards overflowed"):
        td.sweep(Conveyor(reward=1e38), TD0, episodes=2, engine=engine)
    with pytest.raises(RuntimeError, match="overflowed"):
        td.train(Conveyor(reward=1e38), TD0, jax.random.key(0), episodes=2)


@both_engines
def test_a_return_can_overflow_while_the_total_does_not(engine):
    loss, gain = (Script(rewards=np.float32(x), length=2) for x in ([-3e38, 0], [3e38, 3e38]))
    call = {"env": td.envs.Switching(loss, gain, at_step=2), "agent": TD0, "episodes": 2}
    assert td.sweep(**call, record=(), engine=engine).total_reward == pytest.approx(3e38)
    with pytest.raises(td.SweepError, match="after 4 steps: a sum of rewards overflowed"):
        td.sweep(**call, engine=engine)


class Ladder(td.Env):
    """On rung r, the actions below `reach` × (r + 1) are legal. The top rung is never reached."""

    reach: float = 1.0
    num_states, num_actions = 4, 40

    def reset(self, key):
        return jnp.int8(0)

    def legal_actions(self, state):
        return jnp.arange(40) < self.reach * (self.index(state) + 1)

    def step(self, state, action, key):
        return td.Step(jax.tree.map(lambda x: x + 1, state), -1.0, self.index(state) == 2)


class Wrapped(Ladder):
    def reset(self, key):
        return {"rung": jnp.int32(0)}

    def index(self, state):
        return state["rung"]


class Modelled(Wrapped):
    def model(self):
        return td.Model(*[None] * 5, legal=np.arange(40) < self.reach * np.arange(1, 5)[:, None])


@xla_if_exhaustive
@pytest.mark.parametrize(
    ("kind", "top"), [(Ladder, [4, 36]), (Modelled, [4, 36]), (Wrapped, [40, 40])]
)
def test_illegal_actions_are_nan_where_that_can_be_known(kind, top, engine):
    agent = td.QLearning(alpha=0.5, initial_value=3)
    q = td.sweep(kind(reach=td.vary([1, 9])), agent, episodes=3, engine=engine).q.sel(run=0)
    assert q.count("action").values.tolist() == [[1, 2, 3, top[0]], [9, 18, 27, top[1]]]
    trained = td.train(kind(reach=9), agent, jax.random.fold_in(jax.random.key(0), 0), episodes=3)
    np.testing.assert_array_equal(trained.q, q.sel(reach=9))


@pytest.mark.routine("Double.*env0")
@pytest.mark.parametrize("env", [Ladder(), Wrapped(), td.envs.MaximizationBias()])
@pytest.mark.parametrize("kind", [td.ExpectedSarsa, td.DoubleQLearning])
def test_a_learned_q_works_as_an_initial_value(env, kind):
    q = td.sweep(env, kind(alpha=0.5), episodes=9).q.sel(run=0)
    assert q.isnull().any()
    again, filled = (
        td.sweep(env, kind(alpha=0.5, initial_value=x), episodes=9) for x in (q, q.fillna(7))
    )
    assert again.equals(filled)


@pytest.mark.parametrize("env", [Ladder(), td.envs.MaximizationBias()])
def test_nan_for_a_legal_action_is_refused(env):
    q = np.zeros((env.num_states, env.num_actions))
    q[1, 1] = np.nan
    with pytest.raises(ValueError, match=r"initial_value is NaN at \(1, 1\)"):
        td.sweep(env, td.Sarsa(alpha=0.5, initial_value=q), episodes=1)


def test_the_exact_q_works_as_an_initial_value():
    cliff = td.envs.CliffWalking()
    agent = td.QLearning(alpha=0.5, epsilon=0, initial_value=td.exact.solve(cliff).q)
    assert td.sweep(cliff, agent, episodes=3).mean_return == -13
