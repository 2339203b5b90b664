"""From the words of a command line to grids and environments."""

import contextlib
import importlib
import inspect
import os
import re
import runpy
import sys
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
    "dyna-maze": "DynaMaze",
    "access-control": "AccessControl",
    "mountain-car": "MountainCar",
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


def build_env(given: str, options: list[str]) -> Any:
    """Return a built-in environment, the gridworld in a map file, a Gymnasium task or a class."""
    arguments: dict[str, Any] = {}
    for option in options:
        key, equals, text = option.partition("=")
        key = key.replace("-", "_")
        if not (equals and key.isidentifier()) or key in arguments:
            raise ValueError(f"--env-option must be NAME=VALUE, once for a name, not {option!r}")
        arguments[key] = option_value(f"--env-option {key}", text)
    if name := find_name(given, ENVIRONMENTS):
        kind = getattr(td.envs, ENVIRONMENTS[name])
        known = inspect.signature(kind).parameters
        for key in arguments.keys() - known:
            raise ValueError(f"--env-option: {name} has no {key!r}; it has {list(known)}")
        return kind(**arguments)
    if re.fullmatch(r".+\.py(:\w+)?", given):
        return _from_python(given, arguments)
    if Path(given).is_file():
        return td.envs.GridWorld.from_file(given, **arguments)
    if ":" in given:
        sys.path.append(os.getcwd())  # As `python -m` would, so that a module here is found.
    if given.rpartition("-v")[2].isdigit():
        return _from_id(given, arguments)
    if re.fullmatch(r"[\w.]+:\w+", given):
        return _from_python(given, arguments)
    raise ValueError(
        f"{given!r} is not a map file, a Gymnasium id such as FrozenLake-v1, a class such as "
        f"maze.py:Maze, or one of {', '.join(ENVIRONMENTS)}"
    )


def _from_id(given: str, arguments: dict[str, Any]) -> Any:
    _require_no_grid(given, arguments)
    settings = _take_estimate_settings(arguments)
    try:
        import gymnasium
    except ImportError as error:
        raise ImportError(f"{given} needs Gymnasium: pip install gymnasium") from error
    try:
        with warnings.catch_warnings(record=True):  # Gymnasium warns of what it then raises.
            env = gymnasium.make(given, **arguments)
    except gymnasium.error.Error as error:
        raise ValueError(f"Gymnasium cannot make {given!r}: {error}") from error
    except (LookupError, AssertionError, AttributeError) as error:
        raise ValueError(f"--env-option: {given} refuses {arguments}: {error!r}") from error
    return _as_table(env, settings)


def _from_python(given: str, arguments: dict[str, Any]) -> Any:
    """Call the class or function that FILE.py:NAME or MODULE:NAME names."""
    source, _, name = (f"{given}:" if given.endswith(".py") else given).rpartition(":")
    if source.endswith(".py"):
        sys.path.append(str(Path(source).resolve().parent))
        names = runpy.run_path(source, run_name="<environment>")
    else:
        names = vars(importlib.import_module(source))
    classes = {key: x for key, x in names.items() if isinstance(x, type) and hasattr(x, "step")}
    own = [key for key, kind in classes.items() if kind.__module__ == names["__name__"]]
    name = name or (own[0] if len(own) == 1 else "")
    if not callable(names.get(name)):
        raise ValueError(
            f"{given}: name a class or a function that makes the environment, as in "
            f"{source}:NAME. Its classes with a step are {own}"
        )
    settings = _take_estimate_settings(arguments)
    if not (inspect.isclass(names[name]) and issubclass(names[name], td.Env)):
        _require_no_grid(name, arguments)
    env = names[name](**arguments)
    if isinstance(env, td.Env) and settings:
        raise ValueError(f"--env-option: {name} makes a td.Env, which needs no estimate")
    return env if isinstance(env, td.Env) else _as_table(env, settings)


def _require_no_grid(name: str, arguments: dict[str, Any]) -> None:
    for key in (key for key, value in arguments.items() if hasattr(value, "labels")):
        raise ValueError(f"--env-option {key}: {name} takes one value, so sweep each apart")


def _take_estimate_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in ("steps", "seed", "masks") if f"estimate_{name}" in arguments]
    return {name: arguments.pop(f"estimate_{name}") for name in names}


def _as_table(env: Any, settings: dict[str, Any]) -> Any:
    """Return a Gymnasium environment's own table, or an estimate if need be or if asked."""
    if not settings:
        with contextlib.suppress(td.envs.NoTable):
            return td.envs.from_gymnasium(env)
    try:
        estimated = td.envs.estimate(env, **settings)
    except ValueError as error:
        hint = "Here estimate's settings are written as --env-option estimate-steps=2000000"
        raise ValueError(f"{error}. {hint}") from error
    print(f"{estimated}\n", flush=True)
    return estimated


def find_name(given: str, names: Iterable[str]) -> str | None:
    """Find a name whatever its case and punctuation: q_learning and QLearning both do."""

    def letters(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    return next((name for name in names if letters(name) == letters(given)), None)


def number_or_axis(option: str, text: str) -> Any:
    grid = parse_grid(option, text)
    return td.vary(grid) if "," in text or ":" in text else grid[0]


def option_value(option: str, text: str) -> Any:
    """Return a boolean, a number, a grid or a word."""
    if text.lower() in ConfigParser.BOOLEAN_STATES and text.isalpha():
        return ConfigParser.BOOLEAN_STATES[text.lower()]
    if text.removeprefix("-").isdecimal():
        return int(text)
    if set(text) <= set("0123456789+-.e,:"):
        return number_or_axis(option, text)
    return text
