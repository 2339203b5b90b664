"""The `jaxtd` command. Anything slow to import waits until a command needs it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxtd import figures
from jaxtd.cli.agents import POLICIES, build_agents
from jaxtd.cli.interrupts import leave, on_ctrl_c
from jaxtd.cli.output import require_writable
from jaxtd.cli.parsing import ENVIRONMENTS, build_env

app = typer.Typer(
    help="Temporal-difference learning: the figures of Sutton and Barto, and your own sweeps.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Folder = Annotated[Path, Option(metavar="DIR", help="The folder to write in.")]
Texts = list[str] | None


def _field(text: str, metavar: str = "GRID") -> Any:
    return Option(metavar=metavar, help=text)


@app.command()
def figure(
    name: Annotated[str, Argument(help="A figure such as 6.3, or 'all', or 'list'.")],
    out: Folder = Path("out"),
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
    env: Annotated[
        str, Argument(help=f"A Gymnasium id, a map file, or one of: {', '.join(ENVIRONMENTS)}.")
    ],
    agent: Annotated[
        list[str],
        Option(metavar="NAMES", help="Such as sarsa,q-learning or td0: any agent of the library."),
    ],
    alpha: Annotated[list[str], _field("The step size.")],
    epsilon: Annotated[Texts, _field("The chance of exploring; 0.1 by default.")] = None,
    gamma: Annotated[Texts, _field("The discount; 1 by default.")] = None,
    initial_value: Annotated[Texts, _field("What the table starts at; 0 by default.")] = None,
    n: Annotated[Texts, _field("The steps of an n-step method; 4 by default.")] = None,
    lam: Annotated[Texts, _field("The decay of traces; 0.8 by default.")] = None,
    trace: Annotated[Texts, _field("accumulating or replacing.", "NAMES")] = None,
    planning_steps: Annotated[Texts, _field("Dyna's for each real step; 50 by default.")] = None,
    kappa: Annotated[Texts, _field("The bonus of Dyna-Q+; 0 by default.")] = None,
    tables: Annotated[Texts, _field("Maxmin's number of tables; 4 by default.")] = None,
    beta: Annotated[Texts, _field("The reward rate's step size; 0.01 by default.")] = None,
    first_visit: Annotated[Texts, _field("true or false, for Monte Carlo.", "NAMES")] = None,
    policy: Annotated[
        Texts, _field(f"The behaviour, such as ucb=1,2: {', '.join(POLICIES)}.", "NAME[=GRID]")
    ] = None,
    target_policy: Annotated[Texts, _field("The policy to learn about.", "NAME[=GRID]")] = None,
    features: Annotated[
        Texts, _field("tiles=TILINGSxTILES or groups=COUNT, in place of a table.", "NAME=SIZE")
    ] = None,
    env_option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An argument of the environment. Can be repeated."),
    ] = None,
    episodes: Annotated[int | None, Option(help="Episodes in a run.")] = None,
    steps: Annotated[int | None, Option(help="Steps in a run, in place of --episodes.")] = None,
    runs: Annotated[int, Option(min=2, help="Runs of each setting.")] = 100,
    seed: Annotated[int, Option(help="The same seed gives the same results.")] = 0,
    max_episode_steps: Annotated[int | None, Option(help="The time limit of an episode.")] = None,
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
    out: Folder = Path("out"),
) -> None:
    """Run agents over grids of settings, and report the best.

    A GRID is a number, a list such as 0.1,0.5,1 or a range such as 0.1:1:0.05
    (first:last:step). Results go in sweep.nc, sweep.csv and sweep.png, or in
    sweep-2.nc and so on if those exist.
    """
    if (episodes is None) == (steps is None):
        raise ValueError("give either --episodes or --steps")
    problem = build_env(env, env_option or [])
    agents = build_agents(
        agent, problem, alpha=alpha, epsilon=epsilon, gamma=gamma, initial_value=initial_value,
        n=n, lam=lam, trace=trace, planning_steps=planning_steps, kappa=kappa, tables=tables,
        beta=beta, first_visit=first_visit, policy=policy, target_policy=target_policy,
        features=features,
    )  # fmt: skip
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


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake gets one line on stderr."""
    args = (sys.argv[1:] if args is None else args) or ["--help"]
    try:
        with on_ctrl_c(leave):
            return typer.main.get_command(app).main(args, "jaxtd", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (ValueError, TypeError, OSError, RuntimeError, ImportError, MemoryError) as error:
        return _fail(str(error) or type(error).__name__, 1)


def _fail(message: str, status: int) -> int:
    print("jaxtd:", " ".join(message.split()), file=sys.stderr)
    return status
