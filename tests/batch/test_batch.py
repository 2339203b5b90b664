"""Batch updating against hand-worked cases, plain loops and the book's Figure 6.2."""

import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr

import jaxtd as td
from jaxtd.batch import NotConverged, certainty_equivalence, monte_carlo, simulate, td0

PREDICTOR = [["A", 0, "B", 0]] + [["B", 1]] * 6 + [["B", 0]]
METHODS = [td0, monte_carlo, certainty_equivalence]


def random_episodes(seed, count=12, longest=20):
    rng = np.random.default_rng(seed)
    return [
        [x for _ in range(rng.integers(1, longest)) for x in (rng.integers(5), rng.normal())]
        for _ in range(count)
    ]


def by_name(values):
    return values.to_series().to_dict()


@pytest.fixture(scope="module")
def walks():
    return simulate(td.envs.RandomWalk(), 100, runs=400)


@pytest.mark.parametrize("method, a", list(zip(METHODS, [0.75, 0, 0.75], strict=True)))
def test_you_are_the_predictor(method, a):
    assert by_name(method(PREDICTOR)) == pytest.approx({"A": a, "B": 0.75})


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_batch_td_is_certainty_equivalence(gamma):
    for seed in range(3):
        episodes = random_episodes(seed) + [[0, 1.0, 3], [2, -1.0, 9]]
        options = {"gamma": gamma, "initial_value": 2}
        direct = certainty_equivalence(episodes, **options)
        xr.testing.assert_allclose(td0(episodes, **options), direct, atol=1e-7)
        v, errors = {**by_name(direct), 9: 2, None: 0}, np.zeros(5)
        for e in episodes:
            for state, reward, after in zip(e[::2], e[1::2], [*e[2::2], None], strict=False):
                errors[state] += reward + gamma * v[after] - v[state]
        np.testing.assert_allclose(errors, 0, atol=1e-10)


@pytest.mark.parametrize("first_visit", [False, True])
@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_batch_monte_carlo_is_the_mean_return(gamma, first_visit):
    episodes, returns = random_episodes(0), {}
    for episode in episodes:
        states, rewards = episode[::2], episode[1::2]
        for t, state in enumerate(states):
            if not (first_visit and state in states[:t]):
                gain = sum(gamma**k * r for k, r in enumerate(rewards[t:]))
                returns.setdefault(state, []).append(gain)
    values = monte_carlo(episodes, gamma=gamma, first_visit=first_visit)
    assert by_name(values) == pytest.approx({s: np.mean(g) for s, g in returns.items()})


@pytest.mark.parametrize("method", METHODS)
def test_an_episode_cut_short_bootstraps(method):
    values = method([["A", 1, "B", 2, "C"], ["C", 8], ["D", 1, "E"]], gamma=0.5, initial_value=6)
    np.testing.assert_allclose(values.sel(state=list("ABCDE")), [4, 6, 8, 4, np.nan])


@pytest.mark.parametrize("method", METHODS)
def test_prefixes_equal_separate_calls(method, walks):
    steps = walks.query("run < 2 and episode < 4 - run")
    together = method(steps, prefixes=True)
    for run, count in [(0, 1), (0, 4), (1, 3)]:
        alone = method(steps.query(f"run == {run} and episode < {count}").drop(columns="run"))
        found = together.sel(run=run, episode=count, drop=True).dropna("state")
        xr.testing.assert_allclose(found, alone, atol=1e-7)
    assert together.sel(run=1, episode=4).isnull().all()


def test_a_dataframe_may_interleave_its_episodes():
    steps = pd.DataFrame({"episode": list("xyxy"), "state": list("ACBB"), "reward": [1, 2, 4, 8]})
    assert by_name(td0(steps)) == pytest.approx({"A": 7, "B": 6, "C": 8})


def test_states_may_have_any_names():
    values = certainty_equivalence([[(0, 1), 1, "end", 2, 7, 4]])
    assert dict(zip(values.state.values, values.values, strict=True)) == {(0, 1): 7, "end": 6, 7: 4}


@pytest.mark.parametrize("optimizer", [optax.sgd(0.1, momentum=0.9), optax.adam(0.05)])
def test_other_optimizers_reach_the_same_values(optimizer):
    assert by_name(td0(PREDICTOR, optimizer=optimizer)) == pytest.approx({"A": 0.75, "B": 0.75})


def test_no_convergence_is_an_error():
    with pytest.raises(NotConverged, match="diverged"):
        td0(PREDICTOR, optimizer=optax.sgd(2.5))
    with pytest.raises(NotConverged, match="100,000 iterations"):
        monte_carlo(PREDICTOR, optimizer=optax.sgd(2.0))
    with pytest.raises(NotConverged):
        td0([["A", 1, "A"]])
    with pytest.raises(td.exact.NeverEnds, match="'A'"):
        certainty_equivalence([["A", 1, "A"]])


# Read from Figure 6.2 to ±0.003. The book's 100 runs and our 400 add sampling error.
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "method, book", [(td0, [0.076, 0.048, 0.035]), (monte_carlo, [0.112, 0.079, 0.053])]
)
def test_figure_6_2(method, book, walks):
    squared = (method(walks, prefixes=True) - np.arange(1, 6) / 6) ** 2
    rms = np.sqrt(squared.mean("state")).sel(episode=[25, 50, 100])
    allowed = 0.003 + 3 * rms.std("run") * np.sqrt(1 / 100 + 1 / 400)
    assert (abs(rms.mean("run") - book) < allowed).all()


def test_simulate_meets_the_episodes_of_a_sweep():
    env, policy = td.envs.CliffWalking(), [0.4, 0.3, 0.2, 0.1]
    shared = {"episodes": 3, "runs": 2, "seed": 5, "max_episode_steps": 200}
    rewards = simulate(env, policy=policy, **shared).groupby(["run", "episode"]).reward
    ds = td.sweep(env, td.TD0(alpha=0.1, policy=policy), **shared)
    np.testing.assert_array_equal(rewards.sum().unstack(), ds.episode_return)
    np.testing.assert_array_equal(rewards.size().unstack(), ds.episode_length)


def test_simulate_reports_faults_and_endless_episodes(monkeypatch):
    with pytest.raises(ValueError, match="illegal action"):
        simulate(td.envs.MaximizationBias(), 1, policy=[5, 5])
    monkeypatch.setattr("jaxtd.batch.simulation.MOST_STEPS", 1_000)
    with pytest.raises(ValueError, match="max_episode_steps"):
        simulate(td.envs.CliffWalking(), 1, policy=np.zeros(48, int))


def frame(**columns):
    return pd.DataFrame({"episode": 0, "state": ["A", "B"], "reward": 0} | columns)


@pytest.mark.parametrize(
    "episodes, options, message",
    [
        ([], {}, "none"),
        (["A", 0, "B", 0], {}, "list of lists"),
        ([["A"]], {}, "a state and a reward"),
        ([["A", "B", 0]], {}, "alternate"),
        ([["A", np.nan]], {}, "not finite"),
        ([[None, 1]], {}, "no state"),
        (frame().drop(columns="reward"), {}, "'reward'"),
        (frame(reward="1"), {}, "numbers"),
        (frame(terminated=True), {}, "goes on"),
        (frame(terminated="False"), {}, "boolean"),
        (frame(terminated=False), {}, "needs a next_state"),
        (frame(next_state=["C", None]), {}, "following step"),
        (PREDICTOR, {"gamma": 2}, "gamma"),
        (PREDICTOR, {"initial_value": np.inf}, "initial_value"),
        (PREDICTOR, {"optimizer": 0.1}, "optax"),
        (PREDICTOR, {"max_iterations": 0}, "max_iterations"),
    ],
)
def test_bad_input(episodes, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        td0(episodes, **options)


@pytest.mark.parametrize("name", ["done", "truncated", "Terminated "])
def test_a_log_that_may_hold_unterminated_episodes_must_say_which(name):
    log = pd.DataFrame({"episode": [0], "state": ["A"], "reward": [0], name: [False]})
    with pytest.raises(ValueError, match=f"{name!r}, but no 'terminated'"):
        td.batch.td0(log)


def test_states_of_64_bits_stay_apart_or_are_refused():
    ids = 2**60 + np.arange(3)
    log = pd.DataFrame({"episode": range(3), "state": ids, "reward": [1, 5, 0]})
    log = log.assign(terminated=[True, True, False], next_state=np.uint64(ids[::-1]))
    values = td.batch.td0(log)
    assert (values.state.values.tolist(), values.values.tolist()) == (ids.tolist(), [1, 5, 1])
    with pytest.raises(ValueError, match="too large for a float"):
        td.batch.td0(log.astype({"next_state": float}))


def test_states_keep_their_columns_type_and_order():
    levels = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    log = pd.DataFrame({"episode": [0, 1], "state": levels, "reward": [1, 2]})
    assert td0(log).values.tolist() == [1, 2]
    assert td0(log.assign(state=np.float32([0.1, 0.2]))).sel(state=0.1) == 1


def test_refusals_show_the_values_at_fault():
    log = pd.DataFrame({"episode": 0, "state": [0, 1], "reward": 0, "next_state": ["1", "END"]})
    with pytest.raises(ValueError, match=r"next_state, '1', that .* step, 1$"):
        td.batch.td0(log)
    with pytest.raises(TypeError, match="number, word or tuple"):
        td.batch.td0([[[0, 1], 1]])
    with pytest.raises(td.exact.NeverEnds, match=r"the first 1 episodes never ends from state 7\."):
        td.batch.certainty_equivalence([[7, 1, 7], [7, 0]], prefixes=True)
