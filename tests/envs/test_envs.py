"""One contract for every built-in environment, and the book's facts about each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd.envs import (
    CliffWalking,
    GridWorld,
    MaximizationBias,
    RandomWalk,
    TabularMDP,
    WindyGridworld,
    from_gymnasium,
)
from jaxtd.envs.tables import AliasTable


def random_model(states, actions, outcomes, masked=False):
    rng, shape = np.random.default_rng(0), (states, actions, outcomes)
    legal = (rng.random(shape[:2]) < 0.6) | (np.arange(actions) == actions - 1)
    return td.Model(
        probability=rng.dirichlet(np.ones(outcomes), shape[:2]),
        next_state=rng.integers(states, size=shape),
        reward=rng.normal(size=shape),
        terminated=rng.random(shape) < 0.1,
        start=rng.dirichlet(np.ones(states)),
        legal=legal if masked else None,
    )


ENVS = {
    "cliff": CliffWalking,
    "windy": lambda: WindyGridworld(king_moves=True, stay=True, stochastic_wind=True),
    "walk": lambda: RandomWalk(7, right_probability=0.3, left_reward=-1),
    "maze": td.envs.DynaMaze,
    "queue": td.envs.AccessControl,
    "bias": MaximizationBias,
    "map": lambda: GridWorld("S.aG\n.#.H\nS..S", slip=0.2, rewards={"a": 0.5}, wind=[0, 0, 1, -1]),
    "masked mdp": lambda: TabularMDP(random_model(6, 35, 5, masked=True)),
    "taxi": lambda: from_gymnasium("Taxi-v4", is_rainy=True),
}


@pytest.fixture(scope="module", params=ENVS)
def env(request):
    return ENVS[request.param]()


@pytest.mark.routine("map|masked")
def test_steps_agree_with_the_model(env):
    td.check_env(env, steps=50_000)


@pytest.mark.routine("masked")
def test_engines_agree(env):
    kernel, xla = (
        td.sweep(env, td.QLearning(alpha=0.5), steps=300, runs=8, record="q", engine=engine)
        for engine in ("kernel", "xla")
    )
    np.testing.assert_allclose(kernel.q, xla.q, atol=1e-4)
    np.testing.assert_array_equal(kernel.episodes, xla.episodes)


def test_dtypes_hold_in_double_precision(env):
    def first_step(key):
        state = env.reset(key)
        return state, env.step(state, jnp.int32(0), key)

    with jax.enable_x64(True):
        state, step = jax.eval_shape(first_step, jax.random.key(0))
    assert (state.dtype.kind, step.state.dtype.kind, step.terminated.dtype.kind) == ("i", "i", "b")


@pytest.mark.parametrize("name", ["CliffWalking-v1", None])
def test_a_certain_step_uses_no_random_number(name):
    env = from_gymnasium(name) if name else CliffWalking()
    program = jax.make_jaxpr(lambda key: env.step(env.reset(key), 0, key))(jax.random.key(0))
    assert "random" not in str(program)


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, 15), ({"king_moves": True}, 7), ({"king_moves": True, "stochastic_wind": True}, 10.965)],
)
def test_shortest_windy_paths(options, steps):
    assert td.exact.solve(WindyGridworld(**options)).start_value == pytest.approx(-steps, abs=1e-3)


@pytest.mark.parametrize("size", [1, 5, 19])
def test_random_walk_values(size):
    expected = np.arange(1, size + 1) / (size + 1)
    np.testing.assert_allclose(td.exact.evaluate(RandomWalk(size)).v, expected, rtol=1e-8)


def test_maximization_bias_rewards_and_mask():
    env, keys = MaximizationBias(reward_std=2), jax.random.split(jax.random.key(0), 40_000)
    rewards = jax.vmap(lambda key: env.step(1, 3, key).reward)(keys)
    assert (rewards.mean(), rewards.std()) == pytest.approx((-0.1, 2), abs=0.04)
    assert env.model().legal.sum(1).tolist() == [2, 10]
    np.testing.assert_allclose(td.exact.solve(env).q[0, :2], [-0.1, 0])


def test_swept_fields_equal_fixed_ones():
    def rewards(env):
        return td.sweep(env, td.Sarsa(alpha=0.5), episodes=5, runs=4, record=()).total_reward

    swept = rewards(CliffWalking(slip=td.vary([0, 0.3]), cliff_reward=td.vary([-5, -100])))
    alone = rewards(CliffWalking(slip=0.3, cliff_reward=-5))
    np.testing.assert_array_equal(swept.sel(slip=0.3, cliff_reward=-5), alone)
    assert len(np.unique(swept.sum("run"))) == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RandomWalk(0), "size"),
        (lambda: RandomWalk(td.vary([5, 2.5])), "size"),
        (lambda: RandomWalk(td.vary([5, 19])).model(), "one setting"),
        (lambda: MaximizationBias(reward_std=-1), "reward_std"),
        (lambda: CliffWalking(slip=td.vary([0, 2])), "slip"),
        (lambda: WindyGridworld(king_moves=td.vary([False, True])), "king_moves"),
    ],
)
def test_bad_fields_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("length", [1, 2, 3, 7, 300])
def test_alias_table_holds_the_given_probabilities(length):
    rng = np.random.default_rng(length)
    weights = rng.integers(4, size=(200, length)) ** rng.integers(1, 9, size=(200, 1))
    weights[weights.sum(1) == 0] = 1
    expected = weights / weights.sum(1, keepdims=True)
    table = AliasTable(expected)
    keep, alias = table.words.reshape(200, table.width, 2).transpose(2, 0, 1)
    held = keep / 2**30
    np.add.at(held, (np.arange(200)[:, None], alias), 1 - keep / 2**30)
    np.testing.assert_allclose(held[:, :length] / table.width, expected, atol=1e-9)
    assert not held[:, :length][weights == 0].any() and not held[:, length:].any()


def test_a_large_model_comes_back_unchanged():
    model = random_model(100_000, 2, 3)
    for given, kept in zip(model[:5], TabularMDP(model).model(), strict=False):
        np.testing.assert_allclose(kept, given, rtol=1e-12)


def test_arrays_and_outcome_lists_give_the_hand_worked_values():
    # v1 = 4 and v0 = max(1 + (v0 + v1) / 2, 5) = 6.
    transitions = [[[0.5, 0.5, 0], [0, 0, 1]], [[0, 0, 1], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]]]
    dense = TabularMDP.from_arrays(transitions, [[1, 5], [4, 0], [0, 0]], terminal=[2])
    lists = TabularMDP.from_outcomes(
        [
            [[(0.5, 0, 1, False), (0.5, 1, 1, False)], [(1, 2, 5, True)]],
            {0: [(1, 2, 4, True)]},
        ]
    )
    for env in (dense, lists):
        np.testing.assert_allclose(td.exact.solve(env).q[:2], [[6, 5], [4, np.nan]], rtol=1e-7)
        assert env.legal_actions(1).tolist() == [True, False]


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        ([[[(0.5, 0, 0, True)]]], {}, "state 0, action 0: the probabilities sum to 0.5"),
        ([[[(2, 0, 0, True), (-1, 0, 0, True)]]], {}, "a probability is -1"),
        ([[[(1, 3, 0, False)]]], {}, "next state 3 is not one of 0 to 0"),
        ([[[(1, 0, np.nan, True)]]], {}, "a reward is nan"),
        ([[[(1, 1, 0, False)]], []], {}, "next state 1 has no legal action"),
        ([[[(1, 0, True, -1)]]], {}, "terminated must hold only"),
        ([[[(1, 0, 0)]]], {}, "must be a list of"),
        ([[[(1, "B", 0, True)]]], {}, "numbers"),
        ({10**9: [[(1, 0, 0, True)]]}, {}, "entries"),
        ([[[(1, 0, 0, True)]]], {"start": 1}, "start"),
        ([[[(1, 0, 0, True)]]], {"start": [0.5]}, "start"),
        ([], {}, "empty"),
    ],
)
def test_bad_outcome_lists_are_named(outcomes, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TabularMDP.from_outcomes(outcomes, **options)


@pytest.mark.parametrize("actions", [2, 40])
def test_arrays_in_any_memory_order(actions):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, actions)), rng.normal(size=(3, actions))
    legal = np.arange(actions) < np.array([[1], [2], [actions]])
    plain, turned = (
        td.sweep(
            TabularMDP.from_arrays(order(transitions), order(rewards), legal=order(legal)),
            td.Sarsa(alpha=0.5),
            steps=50,
        )
        for order in (np.ascontiguousarray, np.asfortranarray)
    )
    assert turned.identical(plain)


def test_a_random_mdp_is_what_it_says():
    env = td.envs.RandomMDP(300, 3, seed=1, ending=0.2)
    model = env.model()
    np.testing.assert_allclose((model.probability * model.terminated).sum(-1), 0.2)
    assert (model.reward[..., 0].mean(), model.reward[..., 0].std()) == pytest.approx(
        (0, 1), abs=0.1
    )
    assert (td.envs.RandomMDP(300, 3, seed=1, ending=0.2).model().reward == model.reward).all()
    assert (td.envs.RandomMDP(300, 3, seed=2).model().reward != model.reward).all()
    td.check_env(td.envs.RandomMDP(5, 2), steps=20_000)
    assert td.sweep(td.envs.RandomMDP(5, 2, ending=0), td.TD0(alpha=0.1), steps=999).episodes == 0
