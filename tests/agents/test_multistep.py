"""n-step methods and traces against their NumPy boxes, and the identities among them."""

import agent_reference as ref
import multistep_reference as box
import numpy as np
import pytest
from agent_reference import BEHAVIOUR, INITIAL_Q, INITIAL_V, TARGET, epsilon_greedy, fixed
from listed_run import table_and_steps
from marks import both_engines, xla_if_exhaustive

import jaxtd as td
from jaxtd.schedules import Inverse, Linear

TANGLE, ENDLESS = ref.tangle(), ref.tangle(ending=0)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
Q = {"gamma": 0.9, "initial_value": INITIAL_Q, "epsilon": 0.3}
V = {"gamma": 0.9, "initial_value": INITIAL_V}
OFF = {"gamma": 0.9, "policy": BEHAVIOUR, "target_policy": TARGET}
BY_VISIT = Inverse(0.9, 0.6), lambda visit, **_: 0.9 / (visit + 1) ** 0.6
BY_STEP = Linear(0.5, 0.1, 400, clock="step"), lambda step, **_: max(0.5 - step / 1000, 0.1)
LENGTHS, DECAYS = td.vary([1, 2, 5, 16]), td.vary([0, 0.3, 0.9, 1])


def ratio(state, action):
    return fixed(TARGET)(state)[action] / fixed(BEHAVIOUR)(state)[action]


def check(agent, reference, field, engine, env=TANGLE, steps=600, limit=25, close=CLOSE, **rule):
    """Compare a run at each value of `field` with the reference."""
    call = {"steps": steps, "max_episode_steps": limit, "record": agent.table}
    swept = td.sweep(env, agent, engine=engine, **call) if engine == "kernel" else None
    values = getattr(agent, field).shown
    # Each n is compiled apart, and XLA is slow at that.
    for value in values[2:3] if (engine, field) == ("xla", "n") else values:
        table, listed = table_and_steps(env, agent, engine, steps, limit, **{field: value})
        expected = reference(listed, agent.initial_value, **{field: value}, **rule)
        expected = np.where(ref.LEGAL, expected, np.nan) if agent.table == "q" else expected
        np.testing.assert_allclose(table, expected, **close, err_msg=f"{field}={value}")
        if swept is not None:
            np.testing.assert_array_equal(swept[agent.table].sel({field: value, "run": 0}), table)


N_STEP = {
    "TD": (td.NStepTD(alpha=BY_STEP[0], n=LENGTHS, **V), {"alpha": BY_STEP[1]}),
    "TD off policy": (
        td.NStepTD(alpha=0.05, n=LENGTHS, initial_value=INITIAL_V, **OFF),
        {"alpha": 0.05, "ratio": ratio},
    ),
    "Sarsa": (td.NStepSarsa(alpha=BY_VISIT[0], n=LENGTHS, **Q), {"alpha": BY_VISIT[1]}),
    "Sarsa off policy": (
        td.NStepSarsa(alpha=0.05, n=LENGTHS, initial_value=INITIAL_Q, **OFF),
        {"alpha": 0.05, "ratio": ratio},
    ),
    "Expected Sarsa": (
        td.NStepExpectedSarsa(alpha=0.3, n=LENGTHS, **Q),
        {"alpha": 0.3, "policy": epsilon_greedy(0.3)},
    ),
    "Expected Sarsa off policy": (
        td.NStepExpectedSarsa(alpha=0.05, n=LENGTHS, initial_value=INITIAL_Q, **OFF),
        {"alpha": 0.05, "policy": fixed(TARGET), "ratio": ratio},
    ),
    "tree backup": (
        td.TreeBackup(alpha=0.3, n=LENGTHS, **Q),
        {"alpha": 0.3, "policy": box.GREEDY, "tree": True},
    ),
    "tree backup of a table": (
        td.TreeBackup(alpha=0.3, n=LENGTHS, target_policy=TARGET, **Q),
        {"alpha": 0.3, "policy": fixed(TARGET), "tree": True},
    ),
}
TRACES = {
    "TD": (td.TDLambda(alpha=0.1, lam=DECAYS, **V), {"alpha": 0.1}),
    "TD off policy": (
        td.TDLambda(alpha=0.05, lam=DECAYS, initial_value=INITIAL_V, **OFF),
        {"alpha": 0.05, "ratio": ratio},
    ),
    "Sarsa, replacing": (
        td.SarsaLambda(alpha=BY_STEP[0], lam=DECAYS, **Q),
        {"alpha": BY_STEP[1], "replacing": True},
    ),
    "Sarsa, accumulating": (
        td.SarsaLambda(alpha=BY_VISIT[0], lam=DECAYS, trace="accumulating", **Q),
        {"alpha": BY_VISIT[1], "own": True},
    ),
    "Watkins": (
        td.QLambda(alpha=0.3, lam=DECAYS, **Q),
        {"alpha": 0.3, "policy": box.GREEDY, "replacing": True},
    ),
}


@pytest.mark.routine("(off policy|^Sarsa|backup)-kernel|^TD-xla")
@both_engines
@pytest.mark.parametrize("case", N_STEP)
def test_n_step_methods(case, engine):
    agent, rule = N_STEP[case]
    check(agent, box.n_step, "n", engine, **rule)


@xla_if_exhaustive
@pytest.mark.parametrize("case", TRACES)
def test_traces(case, engine):
    agent, rule = TRACES[case]
    check(agent, box.traces, "lam", engine, **rule)


@xla_if_exhaustive
@pytest.mark.parametrize(
    "kind, fields", [(td.TrueOnlineTDLambda, V), (td.TrueOnlineSarsaLambda, Q)]
)
def test_true_online_methods(kind, fields, engine):
    check(kind(alpha=0.3, lam=DECAYS, **fields), box.true_online, "lam", engine, alpha=0.3)


def test_true_online_td_is_the_online_lambda_return():
    agent = td.TrueOnlineTDLambda(alpha=Inverse(0.9, 0.5, clock="episode"), lam=DECAYS, **V)
    alpha = lambda episode: 0.9 / (episode + 1) ** 0.5  # noqa: E731
    check(agent, box.online_lambda_return, "lam", "kernel", alpha=alpha)


@pytest.mark.exhaustive
@pytest.mark.parametrize("gamma", [0.5, 1.0])
def test_long_windows_over_long_episodes(gamma):
    agent = td.NStepTD(alpha=0.1, n=td.vary([3, 100, 512]), gamma=gamma, initial_value=INITIAL_V)
    check(agent, box.n_step, "n", "kernel", ENDLESS, 2_000, 1_300, alpha=0.1, gamma=gamma)


@pytest.mark.routine("^1.0")
@pytest.mark.parametrize(
    "kind, reference, rule",
    [(td.TDLambda, box.traces, {}), (td.TrueOnlineTDLambda, box.true_online, {})],
)
@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_traces_that_hardly_fade_over_long_episodes(kind, reference, rule, gamma):
    agent = kind(alpha=1e-4, lam=td.vary([0.999, 1]), gamma=gamma, initial_value=INITIAL_V)
    check(agent, reference, "lam", "kernel", ENDLESS, 12_000, 5_000, alpha=1e-4, gamma=gamma)


@pytest.mark.routine("^Sarsa")
@pytest.mark.parametrize(
    "one_step, others",
    [
        (td.TD0, [td.NStepTD, td.TDLambda, td.TrueOnlineTDLambda]),
        (td.Sarsa, [td.NStepSarsa, td.SarsaLambda, td.TrueOnlineSarsaLambda]),
        (td.ExpectedSarsa, [td.NStepExpectedSarsa]),
        (td.QLearning, [td.TreeBackup, td.QLambda, td.DynaQ, td.MaxminQLearning]),
    ],
)
def test_the_least_of_each_method_is_the_one_step_one(one_step, others):
    least = {"n": 1, "lam": 0, "planning_steps": 0, "tables": 1}
    agents = {
        kind.__name__: kind(
            alpha=0.3, gamma=0.9, **{x: least[x] for x in least if x in kind.__dataclass_fields__}
        )
        for kind in [one_step, *others]
    }
    ds = td.sweep(TANGLE, agents, steps=600, runs=8, max_episode_steps=25, record=one_step.table)
    for learned in ds[one_step.table]:
        np.testing.assert_allclose(learned, ds[one_step.table][0], atol=1e-5, err_msg=learned.agent)


def test_n_and_lambda_are_swept_without_compiling():
    traced = []

    class Counted(td.envs.RandomWalk):
        def reset(self, key):
            traced.append(1)
            return super().reset(key)

    def traces_for(agent):
        traced.clear()
        td.sweep(Counted(), agent, episodes=2)
        return len(traced)

    for kind, field, values in (td.NStepTD, "n", range(1, 9)), (td.TDLambda, "lam", [0, 0.5, 1]):
        many, one = (kind(alpha=0.1, **{field: td.vary(x)}) for x in (values, values[:1]))
        traces_for(one)  # The first call of a class also checks it.
        assert traces_for(many) == traces_for(one)


@pytest.mark.exhaustive
def test_sarsa_lambda_on_the_cliff():
    """Means of 2,000 runs of a separate implementation, which are good to 0.3."""
    agent = td.SarsaLambda(lam=td.vary([0.5, 0.9]), alpha=td.vary([0.1, 0.3, 0.5]))
    ds = td.sweep(td.envs.CliffWalking(), agent, episodes=100, runs=2_000, record=())
    means = ds.mean_return.mean("run").transpose("lam", "alpha")
    np.testing.assert_allclose(means, [[-102.1, -62.5, -56.6], [-83.2, -67.8, -69.1]], atol=1.2)


@pytest.mark.parametrize(
    "kind, name, values",
    [
        (td.NStepSarsa, "n", [0, -1, 2.5, "4", True, np.nan, 10**6, td.vary([1, 0])]),
        (td.SarsaLambda, "lam", [-0.1, 1.1, np.nan, "0.5", td.vary([0.5, 2])]),
        (td.TDLambda, "trace", ["dutch", None]),
        (td.DynaQ, "planning_steps", [-1, 0.5, 10**7, td.vary([0, -5])]),
        (td.DynaQ, "kappa", [-1, np.inf]),
        (td.MaxminQLearning, "tables", [0, 1.5, 10**4]),
        (td.DifferentialSarsa, "beta", [-1, 2, Inverse()]),
        (td.DifferentialSarsa, "gamma", [0.9]),
    ],
)
def test_a_bad_field_of_its_own_is_refused_by_name(kind, name, values):
    for value in values:
        with pytest.raises((ValueError, TypeError), match=f"^{name}"):
            kind(alpha=0.1, **{name: value})
