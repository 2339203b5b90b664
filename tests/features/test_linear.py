"""Agents with features, against their tables and against NumPy."""

import agent_reference as ref
import jax
import jax.numpy as jnp
import linear_reference as linear
import multistep_reference as box
import numpy as np
import pytest
import xarray as xr
from agent_reference import BEHAVIOUR, INITIAL_Q, INITIAL_V, LEGAL, TARGET, epsilon_greedy
from listed_run import table_and_steps
from marks import xla_if_exhaustive

import jaxtd as td
from jaxtd.agents.draws import coin_from
from jaxtd.cli.agents import built_in_agents
from jaxtd.features import Active, Aggregation, Features, TileCoding

pytestmark = pytest.mark.traced_once

TANGLE = ref.tangle()
NEED_TABLES = td.DynaQ, td.MonteCarlo, td.MaxminQLearning
LINEAR = [kind for kind in built_in_agents().values() if kind not in NEED_TABLES]
_rng = np.random.default_rng(2)
INDICES, VALUES = _rng.integers(5, size=(6, 3)), _rng.normal(0, 0.6, (6, 3)).astype(np.float32)
INDICES[0] = 1, 4, 1
MATRIX = (np.eye(5)[INDICES] * VALUES[..., None]).sum(1)


class Listed(Features):
    """Some states list a feature twice."""

    num_features = 5

    def active(self, observation):
        return Active(jnp.asarray(INDICES)[observation], jnp.asarray(VALUES)[observation])


class Dense(Features):
    num_features = 5

    def active(self, observation):
        return Active(values=jnp.float32(MATRIX)[observation])


TILES = TileCoding(-0.3, 5.1, tilings=4, tiles=2), linear.tile_matrix(range(6), -0.3, 5.1, 4, 2)
CODERS = {"tiles": TILES, "listed": (Listed(), MATRIX), "dense": (Dense(), MATRIX)}


@pytest.mark.routine("^(SarsaLambda|TD0)$")
@pytest.mark.parametrize("kind", LINEAR)
def test_one_hot_features_give_the_table(kind):
    fields = {"alpha": 0.1, "initial_value": INITIAL_Q}
    if kind.table == "v":
        fields |= {"initial_value": INITIAL_V, "policy": BEHAVIOUR}
    if "target_policy" in kind.__dataclass_fields__:
        fields["target_policy"] = TARGET
    agents = {"table": kind(**fields), "one hot": kind(**fields, features=Aggregation(6))}
    ds = td.sweep(TANGLE, agents, steps=300, runs=4, max_episode_steps=25, engine="kernel")
    table, weights = ds[kind.table].sel(agent="table"), ds.weights.sel(agent="one hot").values
    np.testing.assert_array_equal(
        table, np.where(LEGAL, weights, np.nan) if table.ndim > 2 else weights
    )
    np.testing.assert_array_equal(*ds.total_reward)


@pytest.mark.parametrize(
    "active",
    [lambda s: Active(values=jnp.arange(6) == s), lambda s: Active([s, 0, s], [0.5, 0, 0.5])],
    ids=["dense", "padded"],
)
def test_any_spelling_of_one_hot_features_has_the_tables_replacing_traces(active):
    own = type("Own", (Features,), {"num_features": 6, "active": lambda self, s: active(s)})
    agents = {str(x): td.TDLambda(alpha=0.1, trace="replacing", features=x) for x in (None, own())}
    ds = td.sweep(TANGLE, agents, episodes=20)
    np.testing.assert_allclose(ds.weights[1], ds.v[0], atol=1e-5)


@pytest.mark.exhaustive
def test_parts_that_learn_different_things_combine():
    agents = {"q": td.Sarsa(alpha=0.1), "v": td.TD0(alpha=0.1)}
    agents["weights"] = td.Sarsa(alpha=0.1, features=Listed())
    parts = [td.sweep(TANGLE, {name: x}, episodes=3, runs=2) for name, x in agents.items()]
    xr.testing.assert_equal(td.combine(parts), td.sweep(TANGLE, agents, episodes=3, runs=2))


def test_the_error_needs_every_state_in_range():
    agent = td.TD0(alpha=0.1, features=TileCoding(1, 5))
    with pytest.raises(ValueError, match="rms_error counts state 0"):
        td.sweep(TANGLE, agent, steps=1, record="final_rms_error")


@pytest.mark.exhaustive
def test_double_precision_changes_nothing():
    agent = td.SarsaLambda(alpha=0.05, features=TILES[0])
    with jax.enable_x64(True):
        wide = td.sweep(
            TANGLE, {"a": agent, "n": td.NStepSarsa(alpha=0.05, features=Listed())}, steps=99
        )
    np.testing.assert_array_equal(wide.weights[0], td.sweep(TANGLE, agent, steps=99).weights)


def one_step(policy):
    return {"n": 1, "policy": policy}


CASES = {
    "TD(0)": (td.TD0, {}, box.n_step, one_step(None)),
    "Sarsa": (td.Sarsa, {}, box.n_step, one_step(None)),
    "Q-learning": (td.QLearning, {}, box.n_step, one_step(box.GREEDY)),
    "Expected Sarsa": (td.ExpectedSarsa, {}, box.n_step, one_step(epsilon_greedy(0.1))),
    "n-step TD": (td.NStepTD, {"n": 5}, box.n_step, {}),
    "n-step Sarsa": (td.NStepSarsa, {"n": 5}, box.n_step, {}),
    "n-step Expected": (
        td.NStepExpectedSarsa,
        {"n": 5},
        box.n_step,
        {"policy": epsilon_greedy(0.1)},
    ),
    "tree backup": (td.TreeBackup, {"n": 5}, box.n_step, {"policy": box.GREEDY, "tree": True}),
    "TD(λ)": (td.TDLambda, {"lam": 0.8}, linear.traces, {}),
    "Sarsa(λ)": (td.SarsaLambda, {"lam": 0.8}, linear.traces, {"kind": "replacing"}),
    "Q(λ)": (td.QLambda, {"lam": 0.8}, linear.traces, {"policy": box.GREEDY, "kind": "replacing"}),
    "true online TD": (td.TrueOnlineTDLambda, {"lam": 0.8}, linear.traces, {"kind": "dutch"}),
    "true online Sarsa": (td.TrueOnlineSarsaLambda, {"lam": 0.8}, linear.traces, {"kind": "dutch"}),
    "differential Sarsa": (td.DifferentialSarsa, {"beta": 0.05}, box.differential, {}),
    "differential Q": (
        td.DifferentialQLearning,
        {"beta": 0.05},
        box.differential,
        {"policy": box.GREEDY},
    ),
}
FAMILIES = "Sarsa", "n-step Sarsa", "TD(λ)", "Sarsa(λ)", "true online Sarsa"
OTHERS = [(x, coder, "kernel") for x in FAMILIES for coder in ("listed", "dense")]
OTHERS += [(x, "listed" if k % 2 else "tiles", "xla") for k, x in enumerate(FAMILIES)]


def learn(kind, coder, engine, alpha=0.05, env=TANGLE, **fields):
    features, x = CODERS[coder]
    start = np.random.default_rng(0).normal(size=(x.shape[1], 3)[: 1 + (kind.table == "q")])
    agent = kind(alpha=alpha, features=features, initial_value=start, **fields)
    return *table_and_steps(env, agent, engine, 400, 25), linear.Linear(x, start)


@pytest.mark.routine("^Sarsa.*kernel|^Sarsa-tiles|(Q|TD)-tiles-kernel")
@pytest.mark.parametrize("case, coder, engine", [(x, "tiles", "kernel") for x in CASES] + OTHERS)
def test_semi_gradient_updates(case, coder, engine):
    kind, own, reference, rule = CASES[case]
    task = {"env": ref.tangle(ending=0)} if "beta" in own else {"gamma": 0.9}
    weights, steps, q = learn(kind, coder, engine, **own, **task)
    expected = reference(steps, q, alpha=0.05, **own, **rule)
    np.testing.assert_allclose(weights, expected, rtol=1e-4, atol=1e-4)


def test_small_steps_on_a_feature_that_is_listed_twice():
    weights, steps, q = learn(td.TD0, "listed", "kernel", alpha=1e-6, gamma=0.9)
    start = q.w[:, 0].astype(np.float32)
    expected = box.n_step(steps, q, alpha=1e-6, n=1)
    assert abs(expected - start).max() > 5e-6
    np.testing.assert_allclose(weights, expected, rtol=1.5e-7)


@pytest.mark.parametrize("kind, epsilon", [(td.DoubleQLearning, 0), (td.DoubleExpectedSarsa, 0.1)])
def test_double_learning(kind, epsilon):
    class ShowsItsCoin(kind):
        def learn(self, memory, transition, key):
            return super().learn(memory, transition, key)._replace(error=coin_from(key))

    weights, steps, q = learn(ShowsItsCoin, "tiles", "kernel", gamma=0.9)
    pair = q, linear.Linear(q.x, q.w)
    for row in steps.itertuples():
        own, other = pair[:: -1 if row.td_error else 1]
        after, entry = row.next_state, (row.state, row.action)
        ahead = 0 if row.terminated else epsilon_greedy(epsilon)(after, own[after]) @ other[after]
        own[entry] += 0.05 * (row.reward + 0.9 * ahead - own[entry])
    np.testing.assert_allclose(weights, (pair[0].w + pair[1].w) / 2, atol=1e-4)


def test_a_number_is_every_states_initial_value():
    agent = td.Sarsa(alpha=0, features=TILES[0], initial_value=td.vary([0, 3]))
    weights = td.sweep(TANGLE, agent, steps=1).weights.sel(initial_value=3)
    np.testing.assert_array_equal(td.features.values(TANGLE, TILES[0], weights, range(6)), 3)


@xla_if_exhaustive
def test_the_error_is_that_of_the_values(engine):
    agent = td.TD0(alpha=0.05, gamma=0.9, features=Listed())
    record = "rms_error", "final_rms_error", "weights"
    run = td.sweep(TANGLE, agent, episodes=20, record=record, engine=engine).sel(run=0)
    values = td.features.values(TANGLE, Listed(), run.weights, range(6))
    np.testing.assert_allclose(values, MATRIX @ run.weights.values, atol=1e-6)
    error = np.sqrt(np.mean((values.values - td.exact.evaluate(TANGLE, gamma=0.9).v) ** 2))
    np.testing.assert_allclose([run.rms_error[-1], run.final_rms_error], error, rtol=1e-5)


@pytest.mark.parametrize(
    "kind, fields, message",
    [
        *((kind, {}, f"{kind.__name__} needs a table") for kind in NEED_TABLES),
        (td.Sarsa, {"alpha": td.schedules.Inverse()}, "alpha counts visits"),
        (td.Sarsa, {"policy": td.policies.UCB()}, "policy counts visits"),
        (td.Sarsa, {"features": "tiles"}, "must be such as"),
    ],
)
def test_what_needs_a_table_refuses_features(kind, fields, message):
    with pytest.raises((ValueError, TypeError), match=f"^features.*{message}"):
        kind(**{"alpha": 0.1, "features": Listed()} | fields)


def test_a_field_of_a_users_own_may_be_called_features():
    class Scaled(td.TDControl):
        features: float = 1.0

        def next_value(self, ahead):
            return self.features * ahead.max()

    agents = {"own": Scaled(alpha=0.5), "built in": td.QLearning(alpha=0.5)}
    np.testing.assert_array_equal(*td.sweep(TANGLE, agents, steps=100).q)
