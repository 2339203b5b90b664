"""`on_failure="mark"`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from marks import both_engines
from sweep_problems import Conveyor, Pays, Treadmill

import jaxtd as td

pytestmark = pytest.mark.traced_once

TD0 = td.TD0(alpha=0.5)


class Risky(Pays):
    risk: float = 0.0

    def pay(self, key):
        return jnp.where(jax.random.bernoulli(key, self.risk), jnp.nan, 1.0)


RISKY = Risky(risk=td.vary([0, 0.00005, 1]))


@pytest.mark.routine("kernel|episodes")
@both_engines
@pytest.mark.parametrize(
    "budget", [{"episodes": 9_000}, {"steps": 9_000}, {"steps": 9_000, "every": 1}]
)
def test_failed_runs_are_marked_and_the_rest_go_on(budget, engine, tmp_path):
    ds = td.sweep(RISKY, TD0, runs=20, on_failure="mark", engine=engine, **budget)
    counts = ds.failed.sum("run").values
    assert counts[0] == 0 and 0 < counts[1] < 20 and counts[2] == 20
    assert (ds.failure == np.where(ds.failed, "non-finite reward", "")).all()
    assert (ds.mean_return.isnull() == ds.failed).all() and (ds.v.isnull() == ds.failed).all()
    clock = ds.episode_return.dims[-1]
    assert (ds.episode_return.sum(clock) == ds.steps - ds.failed).all()
    assert (ds.episode_length.count(clock) == ds.steps).all()
    td.save(ds, tmp_path / "marked.nc")
    assert td.load(tmp_path / "marked.nc").identical(ds)


def test_a_reduced_curve_is_nan_from_the_first_failure_on():
    ds = td.sweep(RISKY, TD0, runs=40, episodes=9_000, on_failure="mark", reduce=True)
    sound = (ds.steps - ds.failed).min("run")
    assert (ds.episode_return_mean.count("episode") == sound).all()
    with pytest.warns(RuntimeWarning, match="some runs failed.*risk=5e-05; risk=1"):
        curve = td.stats.curve(ds)
    assert (curve.missing.sel(episode=9_000) == ds.failed.sum("run")).all()


def test_each_cause_is_named():
    envs = {"fine": Conveyor(), "endless": Treadmill(), "long": Conveyor(length=20)}
    ds = td.sweep(envs, TD0, episodes=2, on_failure="mark").sel(run=0)
    assert ds.failure.values.tolist() == ["", "endless episode", "state out of range"]
    assert ds.steps.values.tolist() == [6, 10**7, 8]
    assert td.replay(envs, TD0, ds.sel(env="long")).next_state.tolist() == list(range(1, 9))


def test_statistics_say_where_runs_failed():
    scores = td.sweep(RISKY, TD0, runs=20, episodes=9_000, on_failure="mark").mean_return
    with pytest.warns(RuntimeWarning, match="20 of 20 runs.*risk=5e-05; risk=1"):
        summary = td.stats.mean_interval(scores)
    assert (summary.missing == scores.isnull().sum("run")).all()
    assert "Not ranked (NaN or infinite runs): risk=5e-05; risk=1" in str(td.stats.best(scores))
