"""The options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxtd.cli.agents import POLICIES

Texts = list[str] | None


def _field(text: str, metavar: str = "GRID") -> Any:
    return Option(metavar=metavar, help=text)


Folder = Annotated[Path, Option(metavar="DIR", help="The folder to write in.")]
Alpha = Annotated[list[str], _field("The step size.")]
Epsilon = Annotated[Texts, _field("The chance of exploring; 0.1 by default.")]
Gamma = Annotated[Texts, _field("The discount; 1 by default.")]
InitialValue = Annotated[Texts, _field("What the table starts at; 0 by default.")]
N = Annotated[Texts, _field("The steps of an n-step method; 4 by default.")]
Lam = Annotated[Texts, _field("The decay of traces; 0.8 by default.")]
Trace = Annotated[Texts, _field("accumulating or replacing.", "NAMES")]
PlanningSteps = Annotated[Texts, _field("Dyna's for each real step; 50 by default.")]
Kappa = Annotated[Texts, _field("The bonus of Dyna-Q+; 0 by default.")]
Tables = Annotated[Texts, _field("Maxmin's number of tables; 4 by default.")]
Beta = Annotated[Texts, _field("The reward rate's step size; 0.01 by default.")]
FirstVisit = Annotated[Texts, _field("true or false, for Monte Carlo.", "NAMES")]
Policy = Annotated[
    Texts, _field(f"The behaviour, such as ucb=1,2: {', '.join(POLICIES)}.", "NAME[=GRID]")
]
TargetPolicy = Annotated[Texts, _field("The policy to learn about.", "NAME[=GRID]")]
Features = Annotated[
    Texts, _field("tiles=TILINGSxTILES or groups=COUNT, in place of a table.", "NAME=SIZE")
]
EnvOption = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="An argument of the environment. Can be repeated."),
]
Episodes = Annotated[int | None, Option(help="Episodes in a run.")]
Steps = Annotated[int | None, Option(help="Steps in a run, in place of --episodes.")]
Seed = Annotated[int, Option(help="The same seed gives the same results.")]
TimeLimit = Annotated[int | None, Option(help="The time limit of an episode.")]
