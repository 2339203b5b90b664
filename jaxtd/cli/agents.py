"""From the words of a command line to agents."""

import dataclasses
import inspect
import itertools
import re
from typing import Any

import jaxtd as td
from jaxtd.cli.parsing import find_name, number_or_axis, option_value, split_names

WORDS = "trace", "first_visit"
POLICY_FIELDS = "policy", "target_policy"
FIELDS = (
    "alpha", "epsilon", "gamma", "initial_value", "n", "lam", "trace", "planning_steps", "kappa",
    "tables", "beta", "first_visit", "policy", "target_policy", "features",
)  # fmt: skip
"""The options that set a field of an agent."""
POLICIES = {
    "uniform": "Uniform",
    "greedy": "Greedy",
    "epsilon-greedy": "EpsilonGreedy",
    "softmax": "Softmax",
    "ucb": "UCB",
}


def built_in_agents() -> dict[str, type]:
    """Return every agent that jaxtd exports, by its name on the command line."""
    exported = (getattr(td, name) for name in dir(td) if name[0].isupper())
    kinds = [
        kind for kind in exported if issubclass(kind, td.Agent) and not inspect.isabstract(kind)
    ]
    boundary = r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])"
    return {re.sub(boundary, "-", kind.__name__).lower(): kind for kind in kinds}


def build_agents(names: list[str], env: Any = None, **given: list[str] | None) -> dict[str, Any]:
    """Return the named agents, each with those of the `given` fields that it has.

    Numbers become grids. Several words or policies for a field become an agent each.
    """
    kinds = _kinds(names)
    choices = {field: _choices(field, texts, env) for field, texts in given.items() if texts}
    for field in choices.keys() - {field for kind in kinds.values() for field in _fields(kind)}:
        owners = [name for name, kind in built_in_agents().items() if field in _fields(kind)]
        raise ValueError(f"{_option(field)} is for {', '.join(owners)}, and not {', '.join(kinds)}")
    agents = {}
    for name, kind in kinds.items():
        own = [field for field in choices if field in _fields(kind)]
        for words in itertools.product(*(choices[field] for field in own)):
            chosen = dict(zip(own, words, strict=True))
            marks = [f"{x}={word}" for x, word in chosen.items() if len(choices[x]) > 1]
            fields = {field: choices[field][word] for field, word in chosen.items()}
            agents[" ".join([name, *marks])] = kind(**fields)
    return agents


def grid_sizes(env: Any, agents: dict[str, Any]) -> list[int]:
    """Return the number of values in each grid."""
    import jax

    grids = (leaf for leaf in jax.tree.leaves((env, agents)) if hasattr(leaf, "labels"))
    return list({grid.origin: len(grid.labels) for grid in grids}.values())


def _kinds(names: list[str]) -> dict[str, Any]:
    known, kinds = built_in_agents(), dict[str, Any]()
    for given in split_names(names):
        name = find_name(given, known)
        if name is None:
            raise ValueError(f"--agent: there is no {given!r}; choose from {', '.join(known)}")
        if name in kinds:
            raise ValueError(f"--agent: {name} is named twice")
        kinds[name] = known[name]
    if len({kind.table for kind in kinds.values()}) > 1:
        raise ValueError("--agent: prediction and control have different scores; sweep them apart")
    return kinds


def _choices(field: str, texts: list[str], env: Any) -> dict[str, Any]:
    """Return a field's values, by the words that tell them apart."""
    option = _option(field)
    if field in WORDS:
        return {word: option_value(option, word) for word in map(str.lower, split_names(texts))}
    if field == "features":
        return {word: _features(word, env) for word in map(str.lower, split_names(texts))}
    if field in POLICY_FIELDS:
        # A comma before a digit is inside a policy's own grid.
        parts = [part.strip() for part in re.split(r",(?=\s*[A-Za-z])", ",".join(texts))]
        return {part: _policy(option, part) for part in parts}
    return {"": number_or_axis(option, ",".join(texts))}


def _policy(option: str, text: str) -> Any:
    given, equals, grid = text.partition("=")
    name = find_name(given, POLICIES)
    if name is None:
        raise ValueError(f"{option}: there is no {given!r}; choose from {', '.join(POLICIES)}")
    kind = getattr(td.policies, POLICIES[name])
    if equals and not _fields(kind):
        raise ValueError(f"{option}: {name} takes no number")
    return kind(number_or_axis(option, grid)) if equals else kind()


def _features(text: str, env: Any) -> Any:
    if found := re.fullmatch(r"groups=(\d+)", text):
        return td.features.Aggregation(int(found[1]))
    if not (found := re.fullmatch(r"tiles=(\d+)[x×](\d+)", text)):
        raise ValueError(f"--features must be such as tiles=8x8 or groups=10, not {text!r}")
    if not hasattr(env, "low"):
        raise ValueError(
            "--features: tiles need an environment with the bounds `low` and `high`, as "
            "mountain-car has. For numbered states, use groups=COUNT"
        )
    return td.features.TileCoding(env.low, env.high, int(found[1]), int(found[2]))


def _fields(kind: type) -> list[str]:
    undiscounted = issubclass(kind, td.DifferentialSarsa | td.DifferentialQLearning)
    return [x.name for x in dataclasses.fields(kind) if not (undiscounted and x.name == "gamma")]


def _option(field: str) -> str:
    return f"--{field.replace('_', '-')}"
