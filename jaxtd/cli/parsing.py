"""From the words of a command line to grids, agents and environments."""

import inspect
import re
import warnings
from collections.abc import Iterable
from configparser import ConfigParser
from decimal import Decimal, DecimalException
from pathlib import Path
from typing import Any

import jaxtd as td

ENVIRONMENTS = {
    "cliff-walking": "CliffWalking",
    "windy-gridworld": "WindyGridworld",
    "random-walk": "RandomWalk",
    "maximization-bias": "MaximizationBias",
}
LONGEST_RANGE = 10_000


def parse_grid(option: str, text: str) -> list[float]:
    """Return the numbers in a comma-separated list of numbers and first:last:step ranges."""
    try:
        return [float(x) for part in text.split(",") for x in _expand(option, part)]
    except DecimalException:
        raise ValueError(
            f"{option} must be a number, a list such as 0.1,0.5 or a range such as 0.1:1:0.05, "
            f"not {text!r}"
        ) from None


def _expand(option: str, text: str) -> list[Decimal]:
    # In decimal, 0.1:0.3:0.1 reaches 0.3 exactly.
    numbers = [Decimal(word) for word in text.split(":")]
    if len(numbers) not in (1, 3) or not all(number.is_finite() for number in numbers):
        raise DecimalException
    if len(numbers) == 1:
        return numbers
    first, last, step = numbers
    if step <= 0 or last < first:
        raise ValueError(f"{option}: {text} must be first:last:step, rising by a step above 0")
    if (last - first) / step >= LONGEST_RANGE:
        raise ValueError(f"{option}: {text} has more than {LONGEST_RANGE:,} values")
    return [first + i * step for i in range(int((last - first) // step) + 1)]


def split_names(given: Iterable[str]) -> list[str]:
    """Return the names in an option that was repeated, or written with commas, or both."""
    return [name.strip() for names in given for name in names.split(",")]


def built_in_agents() -> dict[str, type]:
    """Return every agent that jaxtd exports, by its name on the command line."""
    exported = (getattr(td, name) for name in dir(td) if name[0].isupper())
    kinds = [
        kind for kind in exported if issubclass(kind, td.Agent) and not inspect.isabstract(kind)
    ]
    return {re.sub(r"(?<=.)(?=[A-Z][a-z])", "-", kind.__name__).lower(): kind for kind in kinds}


def build_agents(names: list[str], **grids: list[str] | None) -> dict[str, Any]:
    """Return the named agents, each with the fields that were given."""
    fields = {
        field: _number_or_axis(f"--{field.replace('_', '-')}", ",".join(texts))
        for field, texts in grids.items()
        if texts
    }
    agents: dict[str, Any] = {}
    kinds = built_in_agents()
    for given in split_names(names):
        name = _match(given, kinds)
        if name is None:
            raise ValueError(f"--agent: there is no {given!r}; choose from {', '.join(kinds)}")
        if name in agents:
            raise ValueError(f"--agent: {name} is named twice")
        agents[name] = kinds[name](**fields)
    if len({agent.table for agent in agents.values()}) > 1:
        raise ValueError("--agent: prediction and control have different scores; sweep them apart")
    return agents


def build_env(given: str, options: list[str]) -> Any:
    """Return a built-in environment, the gridworld in a map file, or a Gymnasium task."""
    arguments: dict[str, Any] = {}
    for option in options:
        key, equals, text = option.partition("=")
        key = key.replace("-", "_")
        if not (equals and key.isidentifier()) or key in arguments:
            raise ValueError(f"--env-option must be NAME=VALUE, once for a name, not {option!r}")
        arguments[key] = _option_value(key, text)
    if name := _match(given, ENVIRONMENTS):
        kind = getattr(td.envs, ENVIRONMENTS[name])
        known = inspect.signature(kind).parameters
        for key in arguments.keys() - known:
            raise ValueError(f"--env-option: {name} has no {key!r}; it has {list(known)}")
        return kind(**arguments)
    if Path(given).is_file():
        return td.envs.GridWorld.from_file(given, **arguments)
    if not given.rpartition("-v")[2].isdigit():
        raise ValueError(
            f"{given!r} is not a map file, a Gymnasium id such as FrozenLake-v1, "
            f"or one of {', '.join(ENVIRONMENTS)}"
        )
    try:
        with warnings.catch_warnings(record=True):  # Gymnasium warns of what it then raises.
            return td.envs.from_gymnasium(given, **arguments)
    except (LookupError, AssertionError, AttributeError) as error:
        raise ValueError(f"--env-option: {given} refuses {arguments}: {error!r}") from error


def _match(given: str, names: Iterable[str]) -> str | None:
    """Find a name whatever its case and punctuation: q_learning and QLearning both do."""

    def letters(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    return next((name for name in names if letters(name) == letters(given)), None)


def _number_or_axis(option: str, text: str) -> Any:
    grid = parse_grid(option, text)
    return td.vary(grid) if "," in text or ":" in text else grid[0]


def _option_value(key: str, text: str) -> Any:
    if text.lower() in ConfigParser.BOOLEAN_STATES and text.isalpha():
        return ConfigParser.BOOLEAN_STATES[text.lower()]
    if text.removeprefix("-").isdecimal():
        return int(text)
    if set(text) <= set("0123456789+-.e,:"):
        return _number_or_axis(f"--env-option {key}", text)
    return text
