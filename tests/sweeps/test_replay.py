import numpy as np
import pytest
from sweep_problems import SARSA, Conveyor, Corridor

import jaxtd as td

AGENTS = {"fixed": td.Sarsa(alpha=0.1), "varied": SARSA}


@pytest.mark.parametrize("engine", ["kernel", "xla"])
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
