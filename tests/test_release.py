"""What release 0.1.0 computed and stored."""

import shutil

import golden
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sweep_problems import recut

import jaxtd as td
from jaxtd.cli import main

pytestmark = pytest.mark.optimized_xla


@pytest.mark.parametrize("name", golden.RESULTS)
def test_a_seed_gives_the_same_bits(name):
    then, now = td.load(golden.FOLDER / f"{name}.nc"), td.sweep(**golden.RESULTS[name])
    assert set(now.variables) == set(then.variables)
    if name == "masked":
        then["q"] = then.q.where((then.state == 1) | (then.action < 2))
    for variable in then.variables:
        assert now[variable].dims == then[variable].dims
        assert now[variable].dtype.kind == then[variable].dtype.kind
        # That release rounded each episode's return before adding it to the total.
        if variable in ("mean_return", "total_reward") and name in ("masked", "steps"):
            np.testing.assert_allclose(now[variable], then[variable], rtol=1e-6)
        else:
            np.testing.assert_array_equal(now[variable], then[variable], variable)
    for attribute in then.attrs.keys() - {"jaxtd_version", "jax_version"}:
        assert now.attrs[attribute] == then.attrs[attribute]


@pytest.mark.parametrize("name", ["masked", "steps"])
def test_a_stored_run_replays(name):
    call, then = golden.RESULTS[name], td.load(golden.FOLDER / f"{name}.nc")
    run = then.isel(dict.fromkeys(then.steps.dims, -1))
    assert len(td.replay(call["env"], call["agent"], run)) == run.steps


def test_a_stored_result_credits_no_agent_with_a_copy():
    scores = td.load(golden.FOLDER / "masked.nc").mean_return.sel(agent=["fixed"])
    assert td.stats.best(scores).setting == {"agent": "fixed"}


def copy_of(name, folder):
    return shutil.copy(golden.FOLDER / f"{name}.checkpoint", folder)


@pytest.mark.parametrize("name", ["finished", "half", "half_reduced"])
def test_a_checkpoint_goes_on(name, tmp_path, monkeypatch):
    call, path = golden.CHECKPOINTS[name], copy_of(name, tmp_path)
    with pytest.raises(ValueError, match="format 1.*td.sweep again"):
        td.load(path)
    resumed = td.sweep(**call, checkpoint=path)
    xr.testing.assert_allclose(resumed, td.sweep(**call), rtol=1e-6)
    assert td.load(path).identical(resumed)
    recut(monkeypatch, on_advance=lambda: 1 / 0)
    assert td.sweep(**call, checkpoint=path).identical(resumed)


def test_a_checkpoint_whose_jobs_have_changed_gives_its_runs(tmp_path):
    with pytest.raises(td.SweepError, match="finished runs are in") as caught:
        td.sweep(
            **golden.CHECKPOINTS["half_integers"], checkpoint=copy_of("half_integers", tmp_path)
        )
    so_far = caught.value.results
    assert so_far.finished.sum() == 12
    assert so_far.mean_return.mean("run").values.tolist() == [2, 3]


def test_a_checkpoint_of_rounded_values_gives_its_runs_under_those(tmp_path):
    with pytest.raises(td.SweepError, match="other values") as caught:
        td.sweep(**golden.CHECKPOINTS["rounded"], checkpoint=copy_of("rounded", tmp_path))
    assert (caught.value.results.mean_return.sel(reward=1.0) == 3).all()


@pytest.mark.parametrize(
    ("change", "part"),
    [({"seed": 8}, "seed"), ({"agent": td.Sarsa(alpha=golden.ALPHA, gamma=0.5)}, "field values")],
)
def test_a_checkpoint_of_another_sweep_is_refused(change, part, tmp_path):
    with pytest.raises(ValueError, match=f"differs in: {part}"):
        td.sweep(**golden.CHECKPOINTS["half"] | change, checkpoint=copy_of("half", tmp_path))


@pytest.mark.parametrize("name", golden.COMMANDS)
def test_a_commands_checkpoint_opens_with_its_own_recording(name, tmp_path, capsys):
    command = f"sweep {golden.COMMANDS[name]} --alpha 0.1,0.2 --runs 4".split()
    resuming = ["--checkpoint", copy_of(name, tmp_path)]
    for extra in ([], resuming, resuming):
        assert main([*command, *extra, "--out", str(tmp_path)]) == 0
    anew, *resumed = (pd.read_csv(tmp_path / f"sweep{k}.csv") for k in ("", "-2", "-3"))
    for table in resumed:
        pd.testing.assert_frame_equal(table, anew, rtol=1e-4)
    assert main([*command, *resuming, "--seed", "1", "--out", str(tmp_path)]) == 1
    assert "differs in: seed." in capsys.readouterr().err
