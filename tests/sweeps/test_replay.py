import numpy as np
import pytest
from marks import both_engines, xla_if_exhaustive
from sweep_problems import SARSA, Conveyor, Corridor

import jaxtd as td

pytestmark = pytest.mark.traced_once

AGENTS = {"fixed": td.Sarsa(alpha=0.1), "varied": SARSA}


@pytest.mark.routine("kernel")
@both_engines
@pytest.mark.parametrize("budget", [{"episodes": 300}, {"steps": 2000}])
def test_the_steps_rebuild_the_runs_table(engine, budget, tmp_path):
    ds = td.sweep(Corridor(), AGENTS, runs=[3, 8], seed=2, engine=engine, **budget)
    td.save(ds, tmp_path / "sweep.nc")
    run = td.load(tmp_path / "sweep.nc").sel(agent="varied", alpha=0.25, run=8)
    steps = td.replay(Corridor(), AGENTS, run)
    assert len(steps) == run.steps > 1000
    returns = steps.groupby("episode").reward.sum()[: int(run.episodes)]
    np.testing.assert_array_equal(returns, run.episode_return.dropna("episode"))
    q = np.zeros((5, 2))
    for step in steps.itertuples():
        assert step.td_error == pytest.approx(step.target - q[step.state, step.action], abs=1e-5)
        q[step.state, step.action] += 0.25 * step.td_error
        assert step.new_value == pytest.approx(q[step.state, step.action], abs=1e-5)
        q[step.state, step.action] = step.new_value
    np.testing.assert_array_equal(q, run.q)


def test_a_replay_worked_by_hand():
    env, agent = Conveyor(reward=td.vary([1, 2])), td.TD0(alpha=0.5)
    ds = td.sweep(env, agent, episodes=2, max_episode_steps=2)
    assert td.replay(env, agent, ds.sel(reward=2)).to_dict("list") == {
        "episode": [1, 1, 2, 2],
        "state": [0, 1, 0, 1],
        "action": [0, 0, 0, 0],
        "reward": [2, 2, 2, 2],
        "next_state": [1, 2, 1, 2],
        "terminated": [False] * 4,
        "truncated": [False, True, False, True],
        "target": [2, 2, 3, 2],
        "td_error": [2, 2, 2, 1],
        "new_value": [1, 1, 2, 1.5],
    }


def test_mistakes():
    ds = td.sweep(Corridor(), AGENTS, episodes=20, runs=2)
    run = ds.sel(agent="varied", alpha=0.5, run=1)
    with pytest.raises(ValueError, match="differs from the dataset"):
        td.replay(Corridor(slip=0.5), AGENTS, run)
    with pytest.raises(ValueError, match=r"Choose one with .sel\(alpha=..., run=...\)"):
        td.replay(Corridor(), AGENTS, ds.sel(agent="varied"))
    with pytest.raises(ValueError, match="not among"):
        td.replay(Corridor(), {"other": SARSA}, run)
    with pytest.raises(TypeError, match="whole dataset"):
        td.replay(Corridor(), AGENTS, run.mean_return)
    with pytest.raises(TypeError, match="seed: give these with a run's id"):
        td.replay(Corridor(), AGENTS, run, seed=0)
    with pytest.raises(ValueError, match="one setting"):
        td.replay(Corridor(), SARSA, episodes=2)
    with pytest.raises(ValueError, match="exactly one budget"):
        td.replay(Corridor(), AGENTS["fixed"])


def test_a_replay_needs_no_sweep():
    call = {"episodes": 20, "seed": 5, "max_episode_steps": 6}
    ds = td.sweep(Corridor(), AGENTS, runs=4, **call)
    alone = td.replay(Corridor(), td.Sarsa(alpha=0.25), 3, **call)
    assert alone.equals(td.replay(Corridor(), AGENTS, ds.sel(agent="varied", alpha=0.25, run=3)))


def test_a_new_run_that_fails_is_listed_with_a_warning():
    with pytest.warns(RuntimeWarning, match="failed after 2 steps"):
        assert len(td.replay(Conveyor(reward=3e38), td.TD0(alpha=0.5), episodes=9)) == 2


def test_cells_and_moves_are_named():
    env = td.envs.GridWorld("S...\n....\n...G", king_moves=True, stay=True)
    steps = td.replay(env, td.Sarsa(alpha=0.5, epsilon=1), steps=300)
    offsets = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1), "stay": (0, 0)}
    assert steps.cell[1] == (0, 0)
    assert steps.move.nunique() == 9
    assert (steps.terminated == (steps.next_cell == (2, 3))).all()
    for step in steps.itertuples():
        moved = np.sum([step.cell, *map(offsets.get, step.move.split("-"))], axis=0)
        assert step.next_cell == tuple(np.clip(moved, 0, (2, 3)))


@xla_if_exhaustive
def test_snapshots_are_the_ends_of_shorter_runs(engine):
    agent, call = td.SarsaLambda(alpha=0.25), {"seed": 2, "max_episode_steps": 9}
    shots = td.snapshots(Corridor(), agent, [3000, 1, 2, 57], run=3, engine=engine, **call)
    steps = td.replay(Corridor(), agent, 3, steps=3000, **call)
    assert shots.step.values.tolist() == [1, 2, 57, 3000]
    for step in shots.step.values:
        shorter = td.sweep(Corridor(), agent, steps=step, runs=[3], record="q", **call)
        np.testing.assert_array_equal(shots.q.sel(step=step), shorter.q[0])
    listed = steps.loc[shots.step].rename(columns={"state": "from_state", "action": "action_taken"})
    for name, column in listed.items():
        np.testing.assert_array_equal(shots[name], column)


def test_snapshots_name_mistakes():
    for steps in (100, [], [0], [1.5]):
        with pytest.raises((ValueError, TypeError), match="steps"):
            td.snapshots(Corridor(), AGENTS["fixed"], steps)
    with pytest.raises(ValueError, match="after 2 steps"):
        td.snapshots(Conveyor(reward=3e38), td.TD0(alpha=0.5), [1, 9])
