import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from marks import both_engines, xla_if_exhaustive
from sweep_problems import (
    ALPHA,
    SARSA,
    Conveyor,
    Corridor,
    Treadmill,
    assert_same_bits,
    ctrl_c_at,
    output_of,
    python,
    recut,
)

import jaxtd as td
from jaxtd.engines.choose import choose
from jaxtd.sweeps.execute import blocks
from jaxtd.system.memory import require_memory

pytestmark = pytest.mark.traced_once

TD0 = td.TD0(alpha=0.5)


def test_values_worked_by_hand():
    ds = td.sweep(Conveyor(reward=td.vary([1, 2.5])), TD0, episodes=2, runs=[7, 3])
    assert ds.v.dims == ("reward", "run", "state")
    assert ds.episode_return.dims == ("reward", "run", "episode")
    assert ds.run.values.tolist() == [7, 3]
    assert ds.episode.values.tolist() == [1, 2]
    assert ds.agent == "TD0"
    run = ds.sel(reward=2.5, run=3)
    # V is (1/2, 1/2, 1/2) rewards after one episode, and (1, 1, 3/4) after two.
    assert run.v.values.tolist() == [2.5, 2.5, 1.875, 0, 0, 0, 0, 0]
    assert run.episode_return.values.tolist() == [7.5, 7.5]
    assert run.episode_length.values.tolist() == [3, 3]
    assert (run.steps, run.episodes, run.truncations) == (6, 2, 0)
    assert (run.mean_return, run.total_reward) == (7.5, 15)
    assert (ds.attrs["episodes"], ds.attrs["seed"]) == (2, 0)
    assert json.loads(ds.attrs["configuration"])["agents"]["TD0"]["alpha"] == 0.5


def test_a_step_budget_leaves_nan_for_episodes_that_never_ended():
    ds = td.sweep(Conveyor(length=td.vary([1, 3, 7])), TD0, steps=2500).sel(run=0)
    assert ds.episodes.values.tolist() == [2500, 833, 357]
    assert ds.episode_length.count("episode").values.tolist() == [2500, 833, 357]
    assert ds.episode_length.max("episode").values.tolist() == [1, 3, 7]
    assert ds.episode_return.min("episode").values.tolist() == [1, 3, 7]
    assert ds.mean_return.values.tolist() == [1, 3, 7]
    assert (ds.total_reward == 2500).all()


def test_a_run_that_ends_no_episode_has_a_total_but_no_mean():
    ds = td.sweep(Treadmill(), TD0, steps=50)
    assert ds.sizes["episode"] == 0
    assert ds.mean_return.isnull().all()
    assert ds.total_reward == -50


def test_the_time_limit_may_come_from_a_varied_field():
    class Timed(Treadmill):
        patience: int = 1

        def time_limit(self):
            return self.patience

    env = Timed(patience=td.vary([4, 9]))
    ds = td.sweep(env, TD0, episodes=5).sel(run=0)
    assert ds.steps.values.tolist() == [20, 45]
    assert (ds.truncations == 5).all()
    assert (td.sweep(env, TD0, episodes=5, max_episode_steps=2).steps == 10).all()


@both_engines
def test_totals_are_exact_beyond_float32(engine):
    ds = td.sweep(Conveyor(reward=-100_001.0), TD0, episodes=2_001, engine=engine)
    exact = -100_001 * 3 * 2_001
    assert int(np.float32(exact)) != exact
    assert ds.total_reward.item() == exact
    assert ds.mean_return.item() == -300_003


@xla_if_exhaustive
@pytest.mark.parametrize("budget", [{"episodes": 1100}, {"steps": 6000}])
def test_a_run_has_the_same_bits_alone_and_in_any_sweep(engine, budget, monkeypatch):
    def sweep(env, agent, runs):
        return td.sweep(env, agent, runs=runs, seed=5, engine=engine, **budget)

    env = Corridor(slip=td.vary([0.1, 0.3]))
    whole = sweep(env, SARSA, 11)
    assert len(np.unique(whole.q.sel(state=0, action=1))) > 40
    alone = sweep(Corridor(slip=0.3), td.Sarsa(alpha=0.5), [9]).sel(run=9)
    assert_same_bits(alone, whole.sel(slip=0.3, alpha=0.5, run=9).dropna("episode"))
    for workers, batch_runs in [(1, 66), (3, 13)]:
        recut(monkeypatch, workers, batch_runs)
        assert_same_bits(sweep(env, SARSA, 11), whole)


def test_the_seed_matters():
    first, second = (td.sweep(Corridor(), SARSA, episodes=20, seed=s) for s in (0, 2**32 - 1))
    assert (first.episode_length != second.episode_length).any()


def test_an_agent_that_lacks_an_axis_fills_it():
    agents = {
        "by alpha": SARSA,
        "by both": td.Sarsa(epsilon=td.vary([0.1, 0.5]), alpha=td.vary([0.25, 0.5, 1])),
        "by epsilon": td.Sarsa(alpha=0.5, epsilon=td.vary([0.1, 0.5])),
    }
    ds = td.sweep(Corridor(), agents, episodes=20, runs=4)
    assert ds.steps.dims == ("agent", "alpha", "epsilon", "run")
    both = ds.sel(agent="by both")
    for epsilon in ds.epsilon.values:
        assert_same_bits(ds.sel(agent="by alpha", epsilon=epsilon), both.sel(epsilon=0.1))
    for alpha in ds.alpha.values:
        assert_same_bits(ds.sel(agent="by epsilon", alpha=alpha), both.sel(alpha=0.5))


def test_one_named_grid_ties_fields_together():
    rate = td.vary([0, 1], name="rate")
    ds = td.sweep(Conveyor(reward=rate), td.TD0(alpha=rate), episodes=1)
    assert ds.v.sel(run=0, state=0).values.tolist() == [0, 1]


def test_a_field_that_sets_a_shape_gets_padded_tables():
    ds = td.sweep(Corridor(size=td.vary([5, 3])), SARSA, episodes=20, runs=2)
    assert ds.q.sel(size=3, state=[3, 4]).isnull().all()
    assert_same_bits(ds.sel(size=5), td.sweep(Corridor(), SARSA, episodes=20, runs=2))
    assert ds.episode_length.sel(size=3).min() == 2


def test_control_and_prediction_share_a_sweep():
    ds = td.sweep(Corridor(), {"q": SARSA, "v": TD0}, episodes=5)
    for table, other in ["qv", "vq"]:
        assert ds[table].sel(agent=table).notnull().all()
        assert ds[table].sel(agent=other).isnull().all()


@both_engines
def test_new_values_compile_nothing(engine, monkeypatch):
    engines = set()

    def noted(*arguments, **options):
        engines.add(choose(*arguments, **options))
        return choose(*arguments, **options)

    def sweep(env, agent, **options):
        return td.sweep(env, agent, engine=engine, **options)

    monkeypatch.setattr("jaxtd.sweeps.execute.plan.choose", noted)
    sweep(Conveyor(reward=td.vary([2, 3])), td.TD0(alpha=0.1), episodes=300, runs=4)
    env = Conveyor(reward=np.float32(2))
    sweep(env, td.TD0(alpha=td.vary([0.2, 0.3]), gamma=0.9), episodes=900, seed=9)
    agents = {"a": td.TD0(alpha=1), "b": td.TD0(alpha=np.array(0.7), initial_value=3)}
    assert (sweep(env, agents, steps=60, runs=2).mean_return == 6).all()
    assert len(engines) == 1


def test_new_tables_are_data_too():
    for start in (np.arange(8), np.arange(8.0) * 2):
        ds = td.sweep(Conveyor(), td.TD0(alpha=0, initial_value=start), episodes=1)
        np.testing.assert_array_equal(ds.v[0], start)


@pytest.mark.parametrize("runs", [1, 45])
def test_reduce_gives_the_moments_of_the_full_result(runs, monkeypatch):
    def sweep(**options):
        agents = {"a": SARSA, "b": td.Sarsa(alpha=0.1)}
        return td.sweep(Corridor(), agents, episodes=8010, runs=runs, **options)

    full, reduced = sweep(), sweep(reduce=True)
    assert "episode_return" not in reduced
    np.testing.assert_array_equal(reduced.q, full.q)
    returns = full.episode_return.astype(float)
    np.testing.assert_allclose(reduced.episode_return_mean, returns.mean("run"), rtol=1e-12)
    spread = returns.std("run", ddof=1) if runs > 1 else np.nan
    np.testing.assert_allclose(reduced.episode_return_std, spread, atol=1e-12)
    recut(monkeypatch, workers=3, batch_runs=7)
    assert_same_bits(sweep(reduce=True), reduced)


def test_reduce_with_more_settings_than_a_block_holds():
    rewards = np.arange(100.0)
    ds = td.sweep(Conveyor(reward=td.vary(rewards)), TD0, episodes=2, runs=3, reduce=True)
    np.testing.assert_array_equal(ds.episode_return_mean.sel(episode=2), 3 * rewards)
    assert (ds.episode_return_std == 0).all()


@both_engines
def test_a_fault_names_its_run_and_keeps_the_finished_ones(engine, monkeypatch):
    recut(monkeypatch)  # With one worker, the short conveyor is done before the long one begins.
    env = Conveyor(length=td.vary([3, 20]))
    message = 'TD0, length=20, run 4, after 8 .*range.*on_failure="mark"'
    with pytest.raises(td.SweepError, match=message) as caught:
        td.sweep(env, TD0, episodes=2, runs=[4], engine=engine)
    so_far = pickle.loads(pickle.dumps(caught.value)).results.sel(run=4)
    assert so_far.finished.values.tolist() == [True, False]
    assert so_far.v.sel(length=20).isnull().all()
    assert so_far.episode_length.sel(length=20).isnull().all()
    assert so_far.episode_length.sel(length=3).values.tolist() == [3, 3]


def test_a_value_that_overflows_is_a_fault():
    with pytest.raises(td.SweepError, match="reward=3e.38, run 0.*not finite"):
        td.sweep(Treadmill(reward=td.vary([1.0, 3e38])), TD0, steps=10**9)


def test_a_table_that_is_not_finite_is_a_fault_even_if_no_update_says_so():
    class Careless(td.TD0):
        def values(self, memory):
            return 1 / memory.values

    with pytest.raises(td.SweepError, match="Careless, run 0.*not finite"):
        td.sweep(Conveyor(), Careless(alpha=0.5), episodes=1)


def test_the_guard_applies_to_episode_budgets_only(monkeypatch):
    monkeypatch.setattr("jaxtd.runs.budget.EPISODE_GUARD", 100)
    with pytest.raises(td.SweepError, match="after 100 steps.*max_episode_steps"):
        td.sweep(Treadmill(), TD0, episodes=1)
    assert td.sweep(Treadmill(), TD0, steps=200).steps == 200


def test_one_endless_run_stops_a_wide_sweep(monkeypatch):
    stepped = []
    conclude = blocks.conclude
    monkeypatch.setattr(
        blocks,
        "conclude",
        lambda run, *rest: stepped.append(run.tally.steps) or conclude(run, *rest),
    )
    with pytest.raises(td.SweepError, match="after 10,000,000 steps.*max_episode_steps"):
        td.sweep(Treadmill(), TD0, episodes=1, runs=5_000)
    # How far the others got follows the machine's speed. Left to go on, they would be near 10⁷.
    assert np.median(np.concatenate(stepped)) < 10**7 / 4


@both_engines
def test_a_state_may_hold_a_key(engine):
    class Seeded(td.Env):
        num_states, num_actions = 3, 1

        def reset(self, key):
            return jnp.int32(0), jax.random.key(5)

        def index(self, state):
            return state[0]

        def step(self, state, action, key):
            count, kept = state
            reward = jax.random.randint(kept, (), 0, 1000)
            return td.Step((count + 1, jax.random.fold_in(kept, 1)), reward, count == 1)

    keys = jax.random.key(5), jax.random.fold_in(jax.random.key(5), 1)
    expected = sum(jax.random.randint(key, (), 0, 1000) for key in keys)
    assert td.sweep(Seeded(), TD0, episodes=3, engine=engine).mean_return == expected


def test_an_infinite_mean_stays_infinite_when_it_is_reduced():
    record = {"huge": lambda episode: jnp.inf}
    ds = td.sweep(Conveyor(), TD0, episodes=1, runs=99, record=record, reduce=True)
    assert ds.huge_mean == np.inf


def test_running_out_of_steps_is_an_error(monkeypatch):
    for module in ("budget", "outcome"):
        monkeypatch.setattr(f"jaxtd.runs.{module}.MAX_STEPS", 100)
    with pytest.raises(td.SweepError, match="after 100 steps.*the most one can take"):
        td.sweep(Conveyor(), TD0, episodes=50)


def test_an_engine_that_fails_does_not_hang_the_sweep(monkeypatch):
    recut(monkeypatch, workers=2, on_advance=lambda: 1 / 0)
    with pytest.raises(td.SweepError, match="ZeroDivisionError"):
        td.sweep(Conveyor(), TD0, episodes=1, runs=50)


@pytest.mark.parametrize("budget", [{"episodes": 20}, {"steps": 100}])
def test_ctrl_c_leaves_the_finished_runs(budget, monkeypatch):
    whole = td.sweep(Corridor(), SARSA, runs=20, **budget)
    recut(monkeypatch, on_advance=ctrl_c_at(4))
    with pytest.raises(td.SweepInterrupted) as caught:
        td.sweep(Corridor(), SARSA, runs=20, **budget)
    so_far = caught.value.results.reindex_like(whole)
    assert 0 < so_far.finished.sum() < 60
    for name in whole.data_vars:
        np.testing.assert_array_equal(so_far[name], whole[name].where(so_far.finished))


def test_progress_goes_to_stderr_when_asked(capsys):
    td.sweep(Corridor(), SARSA, episodes=1100, runs=4)
    assert capsys.readouterr().err == ""
    td.sweep(Corridor(), SARSA, episodes=1100, runs=4, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": None}, "exactly one budget"),
        ({"steps": 5}, "exactly one budget"),
        ({"episodes": 0}, "episodes must be between"),
        ({"episodes": 2.5}, "episodes must be a whole"),
        ({"episodes": None, "steps": 2**31}, "steps must be between"),
        ({"max_episode_steps": 0}, "max_episode_steps"),
        ({"runs": 0}, "runs"),
        ({"runs": []}, "runs.*empty"),
        ({"runs": [1, 2, 1]}, "runs.*1 is given twice"),
        ({"runs": [0.5]}, "runs"),
        ({"runs": "many"}, "runs"),
        ({"runs": range(-1, 3)}, "runs"),
        ({"runs": [2**31]}, "runs"),
        ({"runs": range(10**30)}, "runs"),
        ({"seed": -1}, "seed"),
        ({"seed": 2**32}, "seed"),
        ({"engine": "fast"}, "engine"),
        ({"record": ["returns"]}, "record: unknown name 'returns'"),
        ({"record": "v"}, "record: no agent here learns 'v'"),
        ({"record": ["q", "q"]}, "record.*twice"),
        ({"record": lambda episode: 0}, "record.*cannot name"),
        ({"record": {"steps": len}}, "record.*taken"),
        ({"record": {"mine": 3}}, "record.*function"),
        ({"record": {"mine": lambda episode: "text"}}, "record: mine must return"),
        ({"record": {"alpha": lambda episode: 0}}, "'alpha' twice"),
        ({"record": 3}, "record"),
        ({"reduce": "mean"}, "reduce"),
        ({"reduce": True, "episodes": None, "steps": 5}, "reduce"),
        ({"checkpoint": True}, "checkpoint"),
        ({"env": Corridor}, "env must be"),
        ({"agent": [SARSA]}, "agent must be"),
        ({"agent": {}}, "agent.*empty"),
        ({"agent": {1: SARSA}}, "agent.*strings"),
        ({"every": 0}, "every must be between"),
        ({"on_failure": "ignore"}, "on_failure must be"),
        ({"env": {}}, "env.*empty"),
        ({"env": td.per_run(lambda run: run)}, "env must be"),
        ({"env": Corridor(size=0)}, "num_states must be at least 1, not 0"),
        ({"env": Corridor(size=2**31)}, "num_states × num_actions is 4,294,967,296"),
        ({"env": Corridor(size=2**30)}, "num_states × num_actions is 2,147,483,648"),
        ({"agent": td.TD0(alpha=0.1), "record": "greedy_return"}, "needs action values"),
        ({"env": Corridor(slip=td.vary(ALPHA.values, name="alpha"))}, "'alpha'.*name="),
        ({"env": Corridor(slip=td.vary([0.1], name="run"))}, "'run'.*name="),
        ({"env": Corridor(slip={0.1})}, "slip holds a set"),
        ({"env": Corridor(slip=np.array([2**40]))}, "slip.*32 bits"),
        ({"runs": 10**5, "episodes": 10**9}, "needs 2,400,000.* GB.*reduce=True"),
        ({"runs": 10**9, "env": Corridor(slip=td.vary(np.arange(10**4)))}, "GB.*totals alone"),
    ],
)
def test_bad_arguments_fail_before_any_work(arguments, message, monkeypatch):
    recut(monkeypatch, on_advance=lambda: 1 / 0)
    with pytest.raises((TypeError, ValueError), match=message):
        td.sweep(**{"env": Corridor(), "agent": SARSA, "episodes": 5, **arguments})


@pytest.mark.parametrize("field", ["alpha", "epsilon"])
@pytest.mark.parametrize("value", [-0.1, 1.1, np.nan, [], [0.1, 0.1], [0.5, 2], [0.5, np.nan]])
def test_bad_rates_are_named(field, value):
    with pytest.raises(ValueError, match=field):
        td.Sarsa(**{"alpha": 0.5, field: td.vary(value) if isinstance(value, list) else value})


def test_a_mistake_in_the_last_agent_comes_before_any_work(monkeypatch):
    class Mistaken(td.TDControl):
        def next_value(self, ahead):
            return ahead.max() if ahead.max() > 0 else jnp.float32(0)

    recut(monkeypatch, on_advance=lambda: 1 / 0)
    with pytest.raises(TypeError, match=r"test_sweep.py, line \d+.*jnp.where"):
        td.sweep(Corridor(), {"good": SARSA, "bad": Mistaken(alpha=0.5)}, episodes=5)


def test_curves_that_outgrow_memory_stop_a_step_budget(monkeypatch):
    def require_little(size, way_out):
        require_memory(size * (10**12 if size > 5_000 else 1), way_out)

    monkeypatch.setattr("jaxtd.sweeps.results.schema.require_memory", require_little)
    with pytest.raises(td.SweepError, match="GB.*Record less") as caught:
        td.sweep(Conveyor(), TD0, steps=9_000)
    assert not caught.value.results.finished.any()


FRESH_PROCESS = """
import os, sys, jax
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
settings = dict(jax.config.values)
import jaxtd as td
import jaxtd.sweeps.execute.blocks
from sweep_problems import SARSA, Conveyor
ds = td.sweep(td.envs.CliffWalking(), SARSA, episodes=5, runs=70)
td.save(ds, sys.argv[1])
alone = td.train(Conveyor(), td.TD0(alpha=0.5), jax.random.key(0), episodes=2)
assert alone.v.dtype == "float32" and alone.v[2] == 0.75
assert all(jax.config.values[name] == value for name, value in settings.items())
"""


@pytest.mark.exhaustive
def test_one_core_and_x64_change_no_bits_and_jaxtd_changes_no_setting(tmp_path):
    process = python(FRESH_PROCESS, tmp_path / "x64.nc", JAX_ENABLE_X64="1")
    expected = td.sweep(td.envs.CliffWalking(), SARSA, episodes=5, runs=70)
    output = output_of(process)
    assert process.returncode == 0, output
    assert_same_bits(td.load(tmp_path / "x64.nc"), expected)
