import dataclasses
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from legend_check import covered
from matplotlib.figure import Figure

import jaxtd as td
from jaxtd.cli import main
from jaxtd.cli.agents import FIELDS, build_agents, built_in_agents
from jaxtd.cli.parsing import build_env, parse_grid
from jaxtd.figures import FIGURES

CLIFF = "sweep cliff-walking --agent sarsa --runs 8"
SMALL = f"{CLIFF} --alpha 0.5 --episodes 10"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def jaxtd(capsys):
    def run(command):
        status = main(command.split())
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


def python(*args):
    root = os.path.dirname(os.path.dirname(td.__file__))
    env = os.environ | {"PYTHONPATH": root}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *args], env=env, text=True, **pipes)


@pytest.mark.parametrize(
    ("text", "grid"),
    [
        ("0.5", [0.5]),
        ("0.1,1e-2,1", [0.1, 0.01, 1]),
        ("0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("0:1:0.4", [0, 0.4, 0.8]),
        ("0.01,-1:1:1", [0.01, -1, 0, 1]),
        ("0.1:1:0.05", [i / 100 for i in range(10, 101, 5)]),
    ],
)
def test_grids(text, grid):
    assert parse_grid("--alpha", text) == grid


@pytest.mark.parametrize(
    "args", [["--help"], ["sweep", "--help"], ["watch", "-h"], ["figure", "list"]]
)
def test_help_imports_nothing_heavy(args):
    printed, imports = python("-X", "importtime", "-m", "jaxtd", *args).communicate()
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"jax", "numpy", "rich", "matplotlib"}
    assert "Usage: jaxtd" in printed or all(name in printed for name in FIGURES)


def test_figure_writes_a_plot_and_its_numbers(jaxtd, tmp_path):
    jaxtd("figure predictor --out new/folder")
    assert (tmp_path / "new/folder/predictor.png").read_bytes().startswith(b"\x89PNG")
    assert len(pd.read_csv("new/folder/predictor.csv")) > 0


def test_sweep_gives_what_the_library_gives(jaxtd, tmp_path):
    printed = jaxtd(f"{CLIFF} --agent q_learning --alpha 0.1:0.5:0.2 --episodes 10 --seed 3")
    alpha = td.vary([0.1, 0.3, 0.5])
    agents = {"sarsa": td.Sarsa(alpha=alpha), "q-learning": td.QLearning(alpha=alpha)}
    expected = td.sweep(td.envs.CliffWalking(), agents, episodes=10, runs=8, seed=3, record=())
    saved = td.load("out/sweep.nc")
    xr.testing.assert_equal(saved.mean_return, expected.mean_return)
    assert not any({"run", "episode"} <= set(variable.dims) for variable in saved.values())

    means = expected.mean_return.mean("run").values.ravel()
    np.testing.assert_allclose(pd.read_csv("out/sweep.csv")["mean"], means, rtol=1e-6)
    rows = [
        line.split() for line in printed.splitlines() if line.lstrip().startswith(tuple(agents))
    ]
    np.testing.assert_allclose([float(row[2]) for row in rows], means, rtol=1e-4)
    assert str(td.stats.best(expected.mean_return)) in printed
    assert (tmp_path / "out/sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def figures(monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    return drawn


def test_fields_that_the_best_agent_lacks_are_drawn_at_their_own_best(jaxtd, figures):
    grids = "--alpha 0.3,0.5 --epsilon 0,0.1 --beta 0.5,1 --initial-value 0,1"
    agents = "--agent sarsa,differential-sarsa --max-episode-steps 200"
    assert "Best: agent=sarsa" in jaxtd(f"sweep cliff-walking {agents} {grids} --episodes 50")
    own = td.stats.best(td.load("out/sweep.nc").mean_return.sel(agent="differential-sarsa"))
    assert f"beta = {own.setting['beta']:g}" in figures[0].axes[-1].get_title()


def test_one_run_is_drawn(jaxtd, figures):
    printed = jaxtd(f"{SMALL} --runs 1")
    assert "one run" in printed and "nan" not in printed.lower()
    run = td.sweep(td.envs.CliffWalking(), td.Sarsa(alpha=0.5), episodes=10).sel(run=0)
    curves, learned = figures[0].axes
    np.testing.assert_array_equal(curves.lines[0].get_ydata(), run.episode_return)
    np.testing.assert_array_equal(
        learned.images[-1].get_array()[:3].ravel(), run.q[:36].max(axis=1)
    )
    assert not covered(figures[0])


def test_watch_writes_the_librarys_animation(jaxtd, tmp_path):
    (tmp_path / "$x^$.txt").write_text("S.#\n..G\n")
    command = "watch $x^$.txt --agent dyna-q --planning-steps 2 --episodes 3 --seed 4 --run 2"
    printed = [jaxtd(command), jaxtd(command), jaxtd(f"{command} --out new/run.gif")]
    expected = td.plot.watch(
        td.envs.GridWorld("S.#\n..G"), td.DynaQ(alpha=0.1, planning_steps=2), episodes=3, seed=4,
        run=2, title="dyna-q on $x^$.txt",
    )  # fmt: skip
    for said, file in zip(
        printed, ["out/watch.gif", "out/watch-2.gif", "new/run.gif"], strict=True
    ):
        assert file in said
        assert (tmp_path / file).read_bytes() == expected.gif


def test_a_second_sweep_keeps_the_first(jaxtd, tmp_path):
    jaxtd(SMALL)
    first = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    assert "sweep-2.nc" in jaxtd(f"{SMALL} --seed 1")
    assert len(first) == 3
    assert all(file.read_bytes() == content for file, content in first.items())
    assert td.load("out/sweep-2.nc").attrs["seed"] == 1


@pytest.mark.routine("checkpoint|steps")
@pytest.mark.parametrize(
    ("options", "dims"),
    [
        ("--alpha 0.1,0.5 --epsilon 0.1,0.2 --episodes 10", {"alpha", "epsilon"}),
        (
            "--alpha 0.1,0.5 --gamma 0.9,1 --initial-value -1,0 --episodes 10",
            {"alpha", "gamma", "initial_value"},
        ),
        ("--alpha 0.5 --steps 500 --max-episode-steps 50", set()),
        ("--alpha 0.5 --episodes 10 --checkpoint progress --device cpu --engine xla", set()),
    ],
)
def test_sweep_shapes(jaxtd, tmp_path, options, dims):
    jaxtd(f"{CLIFF} {options}")
    assert set(td.load("out/sweep.nc").mean_return.dims) - {"agent", "run"} == dims
    assert (tmp_path / "out/sweep.png").exists()


@pytest.mark.parametrize("command", ["sweep", "watch"])
def test_every_field_of_every_agent_has_an_option(jaxtd, command):
    offered = jaxtd(f"{command} --help").split()
    for kind in built_in_agents().values():
        for field in (x.name for x in dataclasses.fields(kind) if x.name[0] != "_"):
            assert f"--{field.replace('_', '-')}" in offered
            assert field in FIELDS


@pytest.mark.exhaustive
def test_fields_go_to_the_agents_that_have_them(jaxtd):
    jaxtd(
        "sweep dyna-maze --agent n-step-sarsa,sarsa-lambda --alpha 0.5 --n 1,4 --lam 0.9 "
        "--trace replacing,Accumulating --policy softmax=0.1,1 --episodes 3 --runs 4"
    )
    saved = td.load("out/sweep.nc")
    kinds = [f"sarsa-lambda trace={word}" for word in ("replacing", "accumulating")]
    assert saved.agent.values.tolist() == ["n-step-sarsa", *kinds]
    agent = td.NStepSarsa(alpha=0.5, n=4, policy=td.policies.Softmax(0.1))
    expected = td.sweep(td.envs.DynaMaze(), agent, episodes=3, runs=4)
    chosen = saved.sel(agent="n-step-sarsa", n=4, temperature=0.1)
    np.testing.assert_array_equal(chosen.steps, expected.steps)


def test_a_task_that_never_ends_is_scored_by_its_reward(jaxtd):
    jaxtd("sweep access-control --agent differential-sarsa --alpha 0.01 --beta 0.01 --steps 50000")
    assert 2.3 < pd.read_csv("out/sweep.csv")["mean"].item() < 2.65


def test_features(jaxtd):
    jaxtd(
        "sweep mountain-car --agent sarsa --features tiles=8x8,Tiles=4X6 --alpha 0.05 "
        "--episodes 5 --record weights,episode_return"
    )
    sizes = td.load("out/sweep.nc").weights.isel(run=0, action=0).count("feature")
    assert sizes.values.ravel().tolist() == [8 * 9 * 9, 4 * 7 * 7]
    jaxtd("sweep random-walk --agent td0 --features groups=1 --alpha 0 --episodes 5")
    error = np.sqrt(np.mean((np.arange(1, 6) / 6) ** 2))
    assert pd.read_csv("out/sweep-2.csv")["mean"].item() == pytest.approx(error)


def test_record_keeps_every_run(jaxtd):
    jaxtd(f"{SMALL} --record episode_return,q")
    saved = td.load("out/sweep.nc")
    assert {"run", "episode"} <= set(saved.episode_return.dims)
    assert saved.q.shape[-3:] == (8, 48, 4)


def test_prediction_is_scored_by_its_final_error(jaxtd):
    jaxtd("sweep random-walk --env-option size=3,5 --agent td0 --alpha 0,0.1 --episodes 50")
    errors = pd.read_csv("out/sweep.csv").set_index(["size", "alpha"])["mean"]
    for size in (3, 5):
        true = np.arange(1, size + 1) / (size + 1)
        assert errors[size, 0] == pytest.approx(np.sqrt(np.mean(true**2)))
        assert errors[size, 0.1] < errors[size, 0] / 3


def test_a_map_file_with_a_swept_option(jaxtd, tmp_path):
    (tmp_path / "$x^$.txt").write_text("S.G\n")
    jaxtd("sweep $x^$.txt --env-option slip=0,0.5 --agent sarsa --alpha 0.5 --episodes 30")
    returns = pd.read_csv("out/sweep.csv").set_index("slip")["mean"]
    assert returns[0.5] < returns[0] < -2


def test_a_gymnasium_id_keeps_its_time_limit(jaxtd):
    jaxtd("sweep Taxi-v4 --agent q-learning --alpha 0.5 --episodes 3 --runs 4")
    saved = td.load("out/sweep.nc")
    assert saved.steps.max() == 3 * 200
    assert saved.truncations.max() == 3


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("figure 9.9", "no figure '9.9'"),
        ("figure 6.3 --out file/below", "cannot write"),
        ("figure 6.3 --out taken", "figure_6_3.csv"),
        ("frobnicate", "frobnicate"),
        (f"{CLIFF} --episodes 1", "--alpha"),
        (f"{CLIFF} --alpha 0.5", "--episodes or --steps"),
        (f"{SMALL} --steps 5", "--episodes or --steps"),
        (f"{SMALL} --alpha 2", "alpha must be between 0 and 1"),
        (f"{SMALL} --alpha nan", "--alpha must be a number"),
        (f"{SMALL} --alpha 0.1,", "--alpha must be a number"),
        (f"{SMALL} --alpha 0.1:1", "--alpha must be a number"),
        (f"{SMALL} --alpha 1:0:0.1", "first:last:step"),
        (f"{SMALL} --alpha 0:1:0", "first:last:step"),
        (f"{SMALL} --alpha 0:1:1e-12", "more than 10,000"),
        (f"{SMALL} --alpha 0.1,0.1", "repeats"),
        (f"{SMALL} --agent salsa", "'salsa'"),
        (f"{SMALL} --agent Sarsa", "twice"),
        (f"{SMALL} --agent td0", "prediction and control"),
        (f"{SMALL} --runs many", "--runs"),
        (f"{SMALL} --runs 0", "--runs"),
        ("sweep mountain-car --agent td0 --alpha 0.1 --steps 9", "mountain-car has none"),
        ("watch random-walk --agent td0", "has no grid"),
        ("watch FrozenLake-v1 --agent sarsa", "--shape 4x4"),
        ("watch FrozenLake-v1 --agent sarsa --shape 4", "--shape must be"),
        ("watch FrozenLake-v1 --agent sarsa --shape 3x4", "hold 16 states"),
        ("watch mountain-car --agent sarsa --shape 3x4", "no model"),
        ("watch cliff-walking --agent sarsa,q-learning", "one agent"),
        ("watch cliff-walking --agent sarsa --alpha 0.1,0.5", "one value"),
        ("watch cliff-walking --agent sarsa --steps 5 --episodes 5", "--episodes or --steps"),
        ("watch cliff-walking --agent sarsa --out file/run.gif", "cannot write"),
        (f"{SMALL} --episodes 0", "episodes"),
        (f"{SMALL} --engine steam", "steam"),
        (f"{SMALL} --device abacus", "abacus"),
        (f"{SMALL} --record everything", "everything"),
        (f"{SMALL} --env-option size", "NAME=VALUE"),
        (f"{SMALL} --env-option size=3", "no 'size'"),
        (f"{SMALL} --out file", "cannot write"),
        (f"{SMALL} --checkpoint file", "file"),
        (SMALL.replace("cliff-walking", "missing.txt"), "not a map file"),
        (SMALL.replace("cliff-walking", "file"), "line 2"),
        (SMALL.replace("cliff-walking", "Nowhere-v0"), "Nowhere"),
        (SMALL.replace("cliff-walking", "FrozenLake-v1 --env-option map_name=9x9"), "9x9"),
        (f"{SMALL} --alpha 1 --env-option step_reward=-3e38", "With --on-failure mark,"),
        (SMALL.replace("cliff-walking", "CartPole-v1"), "CartPole"),
    ],
)
def test_a_mistake_gets_one_line(command, cause, capsys, tmp_path):
    (tmp_path / "file").write_text("S.G\n.?.\n")
    (tmp_path / "taken/figure_6_3.csv").mkdir(parents=True)
    assert main(command.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("jaxtd: ")
    assert cause in line


def test_a_sweep_that_fails_keeps_its_finished_runs(capsys, monkeypatch):
    # Which runs of a real sweep finish before one fails depends on its threads.
    partial = xr.Dataset({"steps": ("run", [5, np.nan]), "finished": ("run", [True, False])})

    def fail(*args, **options):
        raise td.SweepError("run 1 went wrong", partial)

    monkeypatch.setattr(td, "sweep", fail)
    assert main(SMALL.split()) == 1
    assert capsys.readouterr().err == "jaxtd: run 1 went wrong\n"
    xr.testing.assert_equal(td.load("out/sweep.nc"), partial)


@pytest.mark.exhaustive
def test_ctrl_c_stops_the_figure_without_a_traceback(tmp_path):
    with python("-m", "jaxtd", "figure", "6.3") as process:
        assert process.stderr.read(1)  # The progress bar has appeared.
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert rest.endswith("jaxtd: interrupted\n")
    assert "Traceback" not in rest
    assert not list((tmp_path / "out").iterdir())


def test_the_command_line_reads_no_as_false_and_adds_up_repeated_grids():
    lake = build_env("FrozenLake-v1", ["is_slippery=no"])
    assert set(lake.model().probability.ravel()) <= {0, 1}
    assert build_agents(["sarsa"], alpha=["0.1", "0.5"])["sarsa"].alpha.values == (0.1, 0.5)


def test_every_exported_agent_is_on_the_command_line():
    assert {"td0", "monte-carlo", "q-learning", "double-expected-sarsa"} < built_in_agents().keys()
    assert td.TDControl not in built_in_agents().values()


def sweep_map(text, options, folder, capsys):
    (folder / "map.txt").write_text(text)
    words = f"--agent q-learning --runs 20 {options}".split()
    assert main(["sweep", str(folder / "map.txt"), "--out", str(folder), *words]) == 0
    return capsys.readouterr().out, td.load(folder / "sweep.nc"), pd.read_csv(folder / "sweep.csv")


def test_a_maze_that_pays_only_at_the_goal_is_scored_by_its_steps(tmp_path, capsys, figures):
    maze, options = (
        "S...\n...G\nstep_reward: 0\nreward G: 1",
        "--alpha 0,0.5 --gamma 0.9 --episodes 30",
    )
    out, ds, table = sweep_map(maze, options, tmp_path, capsys)
    assert "Every setting ties on mean_return" in out and "Best: agent=q-learning, alpha=0.5" in out
    np.testing.assert_allclose(table["mean"], (ds.steps / 30).mean("run").values.ravel())
    curves = [line.get_ydata().mean() for line in figures[0].axes[-1].lines]
    np.testing.assert_allclose(curves, table["mean"], rtol=1e-6)


@pytest.mark.exhaustive
def test_a_task_with_no_end_has_a_score_and_curves(tmp_path, capsys):
    options = "--alpha 0,0.5 --gamma 0.9 --steps 2000"
    out, ds, _ = sweep_map("S..X\nreward X: 1", options, tmp_path, capsys)
    assert "reward_per_step" in out and "alpha=0.5, with" in out
    assert ds.reward_mean.dims[-1] == "step" and ds.sizes["step"] == 200


def test_runs_that_end_no_episode_are_scored_beside_the_rest(tmp_path, capsys):
    options = "--agent differential-q-learning --alpha 0.5 --gamma 0.9 --steps 3"
    out, ds, table = sweep_map("S.G\nreward G: 5", options, tmp_path, capsys)
    assert "Some runs ended no episode" in out
    np.testing.assert_allclose(table["mean"], ds.total_reward.mean("run").values.ravel() / 3)


def test_failed_runs_are_counted_and_placed(tmp_path, capsys):
    options = "--alpha 0.5 --env-option step_reward=-1,-3e38 --episodes 9 --on-failure mark"
    out, _, table = sweep_map("S..G", options, tmp_path, capsys)
    assert "20 of 40 runs failed: reward overflow" in out and "Not ranked" in out
    assert table.failed.tolist() == [0, 20]


def test_the_finished_runs_of_a_checkpoint_that_cannot_go_on_are_saved(jaxtd, monkeypatch):
    jaxtd(f"{SMALL} --checkpoint progress")
    monkeypatch.setattr("jaxtd.sweeps.execute.resuming._library_has_changed", lambda *_: True)
    monkeypatch.setattr("jaxtd.sweeps.execute.resuming._obstacle", lambda *_: "and differs")
    assert main(f"{SMALL} --checkpoint progress".split()) == 1
    assert td.load("out/sweep-2.nc").mean_return.equals(td.load("out/sweep.nc").mean_return)


def test_an_agent_counts_once_along_a_field_that_it_lacks(jaxtd):
    fields = "--agent differential-sarsa --beta 0.1,0.5 --max-episode-steps 5"
    assert "ended 240 of 240 episodes" in jaxtd(f"{SMALL} {fields}")
    table = pd.read_csv("out/sweep.csv").fillna(0)
    assert table.beta.tolist() == [0, 0.1, 0.5] and table.agent[0] == "sarsa"


def test_control_is_scored_by_its_return_whatever_is_recorded(jaxtd):
    assert "mean_return over" in jaxtd(f"{SMALL} --record final_rms_error")


def test_a_warning_is_one_line(capsys, monkeypatch):
    monkeypatch.setattr("jaxtd.cli.build_env", lambda *_: warnings.warn("mind", stacklevel=1))
    main(SMALL.split())
    assert capsys.readouterr().err.startswith("jaxtd: warning: mind\n")
