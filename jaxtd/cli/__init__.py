"""The `jaxtd` command. Anything slow to import waits until a command needs it."""

import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxtd as td
from jaxtd import figures
from jaxtd.cli import options
from jaxtd.cli.agents import FIELDS, build_agents, grid_sizes
from jaxtd.cli.interrupts import leave, on_ctrl_c
from jaxtd.cli.output import claim_name, require_writable
from jaxtd.cli.parsing import ENVIRONMENTS, build_env

WATCHED_EPISODES = 500

app = typer.Typer(
    help="Temporal-difference learning: the figures of Sutton and Barto, and your own sweeps.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def figure(
    name: Annotated[str, Argument(help="A figure such as 6.3, or 'all', or 'list'.")],
    out: options.Folder = Path("out"),
    quick: Annotated[bool, Option("--quick", help="Use fewer runs, and say so.")] = False,
) -> None:
    """Compute a figure of the book, as a PNG and a CSV."""
    if name == "list":
        for key, entry in figures.FIGURES.items():
            print(f"{key:20}{entry.summary}")
        return
    names = list(figures.FIGURES) if name == "all" else [name]
    require_writable(out, [file for name in names for file in figures.files(name, out)])
    for name in names:
        print("Wrote {} and {}".format(*figures.write(name, out, quick=quick)), flush=True)


@app.command()
def sweep(
    context: typer.Context,
    env: Annotated[
        str, Argument(help=f"A Gymnasium id, a map file, FILE.py:CLASS, {', '.join(ENVIRONMENTS)}.")
    ],
    agent: Annotated[
        list[str],
        Option(metavar="NAMES", help="Such as sarsa,q-learning or td0: any agent of the library."),
    ],
    alpha: options.Alpha,
    epsilon: options.Epsilon = None,
    gamma: options.Gamma = None,
    initial_value: options.InitialValue = None,
    n: options.N = None,
    lam: options.Lam = None,
    trace: options.Trace = None,
    planning_steps: options.PlanningSteps = None,
    kappa: options.Kappa = None,
    tables: options.Tables = None,
    beta: options.Beta = None,
    first_visit: options.FirstVisit = None,
    policy: options.Policy = None,
    target_policy: options.TargetPolicy = None,
    features: options.Features = None,
    env_option: options.EnvOption = None,
    episodes: options.Episodes = None,
    steps: options.Steps = None,
    runs: Annotated[int, Option(min=1, help="Runs of each setting.")] = 100,
    seed: options.Seed = 0,
    max_episode_steps: options.TimeLimit = None,
    record: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="What to keep for every run, such as episode_return or q."),
    ] = None,
    every: Annotated[
        int | None, Option(help="Record curves at every so many episodes or steps.")
    ] = None,
    on_failure: Annotated[
        str, Option(metavar="NAME", help="raise, or mark a run that diverges and go on.")
    ] = "raise",
    engine: Annotated[str, Option(metavar="NAME", help="auto, kernel or xla.")] = "auto",
    device: Annotated[str | None, Option(metavar="NAME", help="cpu or gpu.")] = None,
    checkpoint: Annotated[
        Path | None, Option(help="Keep progress here, and resume from it.")
    ] = None,
    out: options.Folder = Path("out"),
) -> None:
    """Run agents over grids of settings, and report the best.

    A GRID is a number, a list such as 0.1,0.5,1 or a range such as 0.1:1:0.05
    (first:last:step). Results go in sweep.nc, sweep.csv and sweep.png, or in
    sweep-2.nc and so on if those exist.
    """
    if (episodes is None) == (steps is None):
        raise ValueError("give either --episodes or --steps")
    problem, agents = _problem_and_agents(context, agent)
    require_writable(out)

    from jaxtd.cli.report import run_and_report

    run_and_report(
        problem,
        agents,
        title=env,
        out=out,
        record=record or [],
        episodes=episodes,
        steps=steps,
        runs=runs,
        seed=seed,
        max_episode_steps=max_episode_steps,
        every=every,
        on_failure=on_failure,
        engine=engine,
        device=device,
        checkpoint=checkpoint,
    )


@app.command()
def watch(
    context: typer.Context,
    env: Annotated[
        str, Argument(help="A map file, cliff-walking, windy-gridworld, dyna-maze, or see --shape.")
    ],
    agent: Annotated[str, Option(metavar="NAME", help="Such as sarsa, dyna-q or td0.")],
    alpha: options.Alpha = ["0.1"],  # noqa: B006
    epsilon: options.Epsilon = None,
    gamma: options.Gamma = None,
    initial_value: options.InitialValue = None,
    n: options.N = None,
    lam: options.Lam = None,
    trace: options.Trace = None,
    planning_steps: options.PlanningSteps = None,
    kappa: options.Kappa = None,
    tables: options.Tables = None,
    beta: options.Beta = None,
    first_visit: options.FirstVisit = None,
    policy: options.Policy = None,
    target_policy: options.TargetPolicy = None,
    features: options.Features = None,
    env_option: options.EnvOption = None,
    episodes: options.Episodes = None,
    steps: options.Steps = None,
    run: Annotated[int, Option(help="Which of a sweep's runs to show.")] = 0,
    seed: options.Seed = 0,
    max_episode_steps: options.TimeLimit = None,
    shape: Annotated[
        str | None,
        Option(metavar="ROWSxCOLUMNS", help="The grid of a problem with no map, as FrozenLake-v1."),
    ] = None,
    out: Annotated[
        Path, Option(metavar="PATH", help="The folder to write in, or a file ending in .gif.")
    ] = Path("out"),
) -> None:
    """Animate one run learning on a grid, as a GIF.

    Each GRID is one number here. A run has 500 episodes by default. It goes in
    watch.gif, or in watch-2.gif and so on if that exists.
    """
    if episodes is not None and steps is not None:
        raise ValueError("give either --episodes or --steps")
    episodes = WATCHED_EPISODES if episodes is None and steps is None else episodes
    sides = re.fullmatch(r"(\d+)[xX×](\d+)", shape or "")
    if shape is not None and not sides:
        raise ValueError(f"--shape must be rows and columns, such as 4x4, not {shape!r}")
    problem, agents = _problem_and_agents(context, [agent])
    if len(agents) > 1 or grid_sizes(problem, agents):
        raise ValueError("watch shows one run: give one agent, and one value for each option")
    ((name, learner),) = agents.items()
    named = out.suffix.lower() == ".gif"
    require_writable(out.parent if named else out, [out] * named)

    animation = td.plot.watch(
        problem, learner, episodes=episodes, steps=steps, run=run, seed=seed,
        max_episode_steps=max_episode_steps, title=f"{name} on {Path(env).name}",
        shape=(int(sides[1]), int(sides[2])) if sides else None,
    )  # fmt: skip
    file = out if named else claim_name(out, "watch", [".gif"])
    animation.save(file)
    print(f"Wrote {file}: {animation.steps[-1]:,} steps in {len(animation.steps):,} frames")


def _problem_and_agents(context: typer.Context, names: list[str]) -> tuple[Any, dict[str, Any]]:
    fields = {name: context.params[name] for name in FIELDS}
    # An estimate takes a while, so a mistake in the agents is looked for first.
    build_agents(names, **fields | {"features": None})
    problem = build_env(context.params["env"], context.params["env_option"] or [])
    return problem, build_agents(names, problem, **fields)


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake gets one line on stderr."""
    args = (sys.argv[1:] if args is None else args) or ["--help"]
    try:
        with on_ctrl_c(leave), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")  # type: ignore[misc, assignment]
            return typer.main.get_command(app).main(args, "jaxtd", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (ValueError, TypeError, OSError, RuntimeError, ImportError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__, 1)


def _fail(message: str, status: int) -> int:
    _say(message)
    return status


def _say(message: str) -> None:
    message = re.sub(r'on_failure="(\w+)"', r"--on-failure \1", message)
    print("jaxtd:", " ".join(message.split()), file=sys.stderr)
