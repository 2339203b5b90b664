"""Episodes in the forms that users have them, checked and turned into flat arrays."""

import contextlib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

END = -1
OTHER_ENDINGS = ("done", "dones", "terminal", "is_terminal", "terminated", "truncated")
"""A column with such a name says that an episode may end without terminating."""


class Experience(NamedTuple):
    """One entry per step, ordered by run, episode and time. All numbering is from 0."""

    run: np.ndarray
    episode: np.ndarray
    state: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    """END after termination."""
    last: np.ndarray
    """Whether the step is the last of its episode."""
    state_names: pd.Index
    run_names: pd.Index | None


def read(episodes: Any) -> Experience:
    """Take a DataFrame of steps, or a list of episodes such as ["A", 0, "B", 1]."""
    frame = episodes if isinstance(episodes, pd.DataFrame) else _as_frame(episodes)
    if missing := [name for name in ("episode", "state", "reward") if name not in frame]:
        raise ValueError(f"episodes: the DataFrame has no column {missing[0]!r}")
    if frame.empty:
        raise ValueError("episodes: there are none")
    for name in frame.columns.intersection(["run", "episode", "state", "terminated"]):
        _refuse(frame, frame[name].isna(), f"has no {name}")
    if frame["reward"].dtype.kind not in "biuf":
        raise TypeError(f"episodes: rewards must be numbers, not {frame['reward'].dtype}")
    if "terminated" in frame:
        _refuse(frame, ~frame["terminated"].isin([0, 1]), "has a `terminated` that is no boolean")
    elif others := [name for name in frame if str(name).strip().lower() in OTHER_ENDINGS]:
        raise ValueError(
            f"episodes: there is a column {others[0]!r}, but no 'terminated'. Add that, true where "
            f"an episode reached a terminal state. If all did, you may drop {others[0]!r} instead"
        )

    run, run_names = pd.factorize(frame["run"]) if "run" in frame else (np.zeros(len(frame)), None)
    group = frame.groupby([run, pd.factorize(frame["episode"])[0]], sort=False).ngroup().to_numpy()
    order = np.lexsort((group, run))
    frame, run, group = frame.iloc[order], run[order].astype(int), group[order]
    last = np.append(group[1:] != group[:-1], True)
    episode = np.cumsum(last) - last
    episode -= episode[np.searchsorted(run, run)]
    reward = frame["reward"].to_numpy(np.float64, na_value=np.nan)
    _refuse(frame, ~np.isfinite(reward), "has a reward that is not finite")

    terminated = frame["terminated"].to_numpy(bool) if "terminated" in frame else last
    _refuse(frame, terminated & ~last, "terminates, but its episode goes on")
    cut = last & ~terminated
    given = frame.get("next_state", pd.Series(None, frame.index, object))
    _refuse(frame, cut & given.isna(), "ends its episode unterminated, so it needs a next_state")
    if given.dtype.kind == "f" and frame["state"].dtype.kind != "f":
        rounded = "has a next_state too large for a float. Read that column with dtype='Int64'"
        _refuse(frame, ~terminated & (given.abs() > 2**53), rounded)
    names = _state_names(frame["state"], given[cut])
    state, stated_next = (_numbered(column, names) for column in (frame["state"], given))
    next_state = np.select([terminated, cut], [END, stated_next], np.roll(state, -1))
    broken = ~last & given.notna() & (stated_next != next_state)
    for row in np.flatnonzero(broken)[:1]:
        pair = given.tolist()[row], frame["state"].tolist()[row + 1]
        what = "has a next_state, {!r}, that is not the state of the following step, {!r}"
        _refuse(frame, broken, what.format(*pair))
    return Experience(run, episode, state, reward, next_state, last, names, run_names)


def _state_names(left: pd.Series, last: pd.Series) -> pd.Index:
    """Return the states, in their column's own type and order if the `last` ones share it."""
    if len(last) and last.dtype != left.dtype:  # Else whole numbers could be rounded to floats.
        left, last = left.astype(object), last.astype(object)
    seen = pd.concat([left, last]) if len(last) else left
    try:
        names = pd.Index(seen.unique(), seen.dtype, tupleize_cols=False)
    except TypeError as error:
        raise TypeError(f"episodes: a state must be a number, word or tuple: {error}") from None
    with contextlib.suppress(TypeError):  # Names of mixed types stay in order of appearance.
        names = names.sort_values()
    return names


def _numbered(states: pd.Series, names: pd.Index) -> np.ndarray:
    """Return each state's place among the names, or −1."""
    return names.get_indexer(states if states.dtype == names.dtype else states.astype(object))


def _refuse(frame: pd.DataFrame, wrong: Any, what: str) -> None:
    for row in np.flatnonzero(wrong)[:1]:
        episode = frame["episode"].iloc[row]
        raise ValueError(f"episodes: row {frame.index[row]}, in episode {episode}, {what}")


def _as_frame(episodes: Any) -> pd.DataFrame:
    rows = []
    for number, episode in enumerate(_as_list(episodes)):
        items = _as_list(episode)
        if len(items) < 2:
            raise ValueError(f"episodes: episode {number} needs a state and a reward: {items!r}")
        for i in range(1, len(items), 2):
            if not isinstance(items[i], numbers.Real):
                raise TypeError(
                    f"episodes: states and rewards must alternate, but episode {number} has "
                    f"{items[i]!r} where a reward belongs"
                )
            ends = i + 1 == len(items)
            after = None if ends else items[i + 1]
            rows.append((number, items[i - 1], float(items[i]), after, ends))
    columns = ["episode", "state", "reward", "next_state", "terminated"]
    frame = pd.DataFrame(rows, columns=columns, dtype=object)
    return frame.astype({"reward": float, "terminated": bool})


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(
            f"episodes must be a DataFrame or a list of lists, such as [['A', 0, 'B', 1]]; "
            f"found {items!r} in place of a list"
        )
    return list(items)
