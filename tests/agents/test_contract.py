"""What every agent must do, built in or written by a user, and the arguments that they refuse."""

import agent_reference as ref
import numpy as np
import optax
import pytest
from agent_reference import LEGAL
from users_agents import DynaQ, QSigma, SarsaLambda

import jaxtd as td
from jaxtd.cli.agents import built_in_agents
from jaxtd.policies import EpsilonGreedy, Greedy, Softmax
from jaxtd.schedules import Exponential, Inverse, Linear

pytestmark = [pytest.mark.optimized_xla, pytest.mark.traced_once]

TANGLE = ref.tangle()


BUILT_IN = list(built_in_agents().values())
ON_POLICY = "Sarsa", "QSigma"
SETTINGS = {"alpha": td.vary([0, 0.02]), "gamma": 0.5, "initial_value": 1.0}
# Planning with the latest outcome alone is biased in a world as random as this.
OWN = {td.DynaQ: {"planning_steps": 1}, td.MaxminQLearning: {"tables": 2}}
OWN |= dict.fromkeys([td.DifferentialSarsa, td.DifferentialQLearning], {"gamma": 1.0})
some_on_xla = pytest.mark.routine("kernel|^(Sarsa|TDLambda)-xla")


@pytest.fixture(scope="module", params=[*BUILT_IN, QSigma, SarsaLambda, DynaQ])
def kind(request):
    return request.param


def held(episode):
    return episode.values


def sweep(kind, engine, runs=16):
    record = kind.table, held
    options = {"steps": 8_000, "every": 8_000, "max_episode_steps": 9, "record": record}
    agent = kind(**SETTINGS | OWN.get(kind, {}))
    ds = td.sweep(TANGLE, agent, runs=runs, engine=engine, **options)
    assert ds.attrs["engine"] == engine
    return ds


@pytest.fixture(scope="module", params=["xla", "kernel"])
def ds(request, kind):
    return sweep(kind, request.param)


@some_on_xla
def test_a_step_size_of_zero_learns_nothing(kind, ds):
    start = np.where(LEGAL, 1, np.nan) if kind.table == "q" else 1
    np.testing.assert_array_equal(*np.broadcast_arrays(ds[kind.table].sel(alpha=0), start))


@some_on_xla
def test_every_legal_entry_is_learned(kind, ds):
    touched = (abs(ds[kind.table].sel(alpha=0.02) - 1) > 0).any("run")
    np.testing.assert_array_equal(touched, LEGAL if kind.table == "q" else True)


@some_on_xla
def test_illegal_entries_are_never_touched(kind, ds):
    """The result's NaN would hide that, so this reads the table as the agent holds it."""
    touched = (ds.held.sel(alpha=0.02) != 1).any(["run", "step"])
    np.testing.assert_array_equal(touched, LEGAL if kind.table == "q" else True)


@some_on_xla
def test_it_approaches_the_exact_values_despite_a_time_limit(kind, ds):
    learned = ds[kind.table].sel(alpha=0.02).mean("run").values
    if kind.table == "v":
        np.testing.assert_allclose(learned, td.exact.evaluate(TANGLE, gamma=0.5).v, atol=0.1)
        return
    epsilon = 0.1 * any(word in kind.__name__ for word in ON_POLICY)
    if "Differential" in kind.__name__:
        rate = td.exact.reward_rate(TANGLE, Greedy(), q=learned)
        assert rate == pytest.approx(td.exact.best_reward_rate(TANGLE), abs=0.01)
        return
    exact = td.exact.solve(TANGLE, 0.5, epsilon)
    taken = exact.policy > 0.5
    np.testing.assert_allclose(
        learned[taken], exact.q[taken], atol=0.2 if kind is td.DynaQ else 0.1
    )


@some_on_xla
def test_a_run_depends_on_its_number_alone(kind, ds):
    shifted = sweep(kind, ds.attrs["engine"], runs=range(11, 27))[kind.table]
    shared = {"run": slice(11, 15)}
    np.testing.assert_array_equal(shifted.sel(shared), ds[kind.table].sel(shared))
    assert len(np.unique(ds.total_reward.sel(alpha=0.02))) == 16


def test_a_user_s_rule_sweeps_its_own_field():
    agents = {
        "both": QSigma(alpha=0.5, sigma=td.vary([1, 0])),
        "Sarsa": td.Sarsa(alpha=0.5),
    }
    q = td.sweep(TANGLE, agents, steps=200, runs=4, engine="kernel").q
    np.testing.assert_array_equal(q.sel(agent="both", sigma=1), q.sel(agent="Sarsa", sigma=1))
    assert abs(q.sel(agent="both", sigma=0) - q.sel(agent="Sarsa", sigma=0)).max() > 0


@pytest.mark.exhaustive
def test_whole_table_traces_against_numpy():
    agent = SarsaLambda(alpha=0.3, gamma=0.9, decay=0.8)
    run = td.sweep(TANGLE, agent, episodes=30, engine="kernel").sel(run=0)
    steps = td.replay(TANGLE, agent, run)
    q, trace = np.zeros((2, *LEGAL.shape))
    for row, chosen in zip(steps.itertuples(), np.roll(steps.action, -1), strict=True):
        ahead = 0 if row.terminated else 0.9 * q[row.next_state, chosen]
        trace[row.state, row.action] = 1
        q += 0.3 * (row.reward + ahead - q[row.state, row.action]) * trace
        trace *= 0 if row.terminated else 0.9 * 0.8
    np.testing.assert_allclose(run.q, np.where(LEGAL, q, np.nan), atol=1e-4)


@pytest.mark.parametrize("built_in", BUILT_IN)
@pytest.mark.parametrize(
    "name, value",
    [
        ("alpha", 1.5),
        ("alpha", np.nan),
        ("alpha", "0.1"),
        ("alpha", [0.1, 0.2]),
        ("alpha", td.vary([0.1, -0.1])),
        ("alpha", Linear(2, 0, 10, clock="step")),
        ("alpha", optax.constant_schedule(0.1)),
        ("epsilon", -0.1),
        ("gamma", 1.01),
        ("initial_value", np.inf),
        ("initial_value", td.vary([0, np.inf])),
        ("policy", "greedy"),
        ("policy", [0.5, 0.6]),
    ],
)
def test_a_bad_field_is_refused_by_name(built_in, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        built_in(**{"alpha": 0.1, name: value})


class Ranked(td.policies.Policy):
    needs_values = True

    def probabilities(self, options):
        return options.best() / options.best().sum()


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: td.Sarsa(), "alpha"),
        (lambda: td.Sarsa(alpha=0.1, epsilon=0.2, policy=Greedy()), "no effect"),
        (lambda: td.TD0(alpha=0.1, epsilon=0.2), "no effect"),
        (lambda: td.TD0(alpha=0.1, policy=EpsilonGreedy()), "no action values"),
        (lambda: td.TD0(alpha=0.1, target_policy=Ranked()), "no action values"),
        (lambda: td.TD0(alpha=0.1, policy=[1.0, 0], target_policy=[0.5, 0.5]), "never does"),
        (lambda: td.TD0(alpha=0.1, policy=[0, 1], target_policy=[0, 1, 1]), "same problem"),
        (lambda: td.MonteCarlo(alpha=0.1, first_visit="no"), "first_visit"),
        (lambda: Softmax(-1), "temperature"),
        (lambda: Inverse(clock="time"), "clock"),
        (lambda: Linear(1, 0, 0, clock="step"), "over"),
        (lambda: Exponential(1, 1.5, clock="step"), "decay"),
    ],
)
def test_bad_combinations(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize(
    "agent, message",
    [
        (td.Sarsa(alpha=0.1, initial_value=np.zeros(6)), "initial_value has shape"),
        (td.TD0(alpha=0.1, policy=[0.5, 0.5]), "policy has shape"),
        (td.TD0(alpha=0.1, policy=[1, 1, 1, 2, 3, 1]), "takes action 3"),
        (td.ExpectedSarsa(alpha=0.1, target_policy=[3] * 6), "takes action 3"),
    ],
)
def test_tables_must_fit_the_problem(agent, message):
    with pytest.raises(ValueError, match=message):
        td.sweep(TANGLE, agent, episodes=1)
