"""Reading a gridworld's map: rows of cells, and `name: value` lines."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtd.core.fields import require_between, require_count

FLOOR, START, GOAL, HOLE, WALL, CLIFF = ".F", "S", "G", "H", "#", "C"

_KNOWN = FLOOR + START + GOAL + HOLE + WALL + CLIFF
_RANGES = {"slip": (0, 1), "step_reward": (), "cliff_reward": ()}
_SWITCHES = ("king_moves", "stay", "stochastic_wind")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_SETTINGS = (*_RANGES, *_SWITCHES, "wind", "terminal", "reward X")


class MapError(ValueError):
    """A fault at one place in a map. Lines and columns count from 1."""

    def __init__(self, line: int, column: int, message: str) -> None:
        super().__init__(line, column, message)
        self.line, self.column = line, column

    def __str__(self) -> str:
        return "line {}, column {}: {}".format(*self.args)


class _Token(NamedTuple):
    text: str
    line: int
    column: int

    def error(self, message: str) -> MapError:
        return MapError(self.line, self.column, message)


def read_map(text: Any, overrides: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the cells, as capital letters, and the settings. `overrides` win over the map's."""
    if not isinstance(text, str):
        text = _joined(text)
    rows, lines = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if re.search("[:=]", line):
            lines.append(_Token(line, number, len(line) - len(line.lstrip()) + 1))
        elif line.strip():
            rows.append(_tokens(line, number, r"\S"))
    if not rows:
        raise MapError(1, 1, "the map has no cells")
    _check_layout(rows)
    cells = np.array([[cell.text.upper()[0] for cell in row] for row in rows])

    settings: dict[str, Any] = {"rewards": {}, "terminal": ""}
    for line_token in lines:
        _read_setting(line_token, cells, settings)
    for name, value in overrides.items():
        if value is not None:
            _add_setting(name, value, cells, settings)
    _check_cells(rows, cells, {*_KNOWN, *settings["rewards"], *settings["terminal"]})
    return cells, settings


def _joined(rows: Any) -> str:
    """Return a list of rows as one text. A row is a line, or a list of letters."""
    if not np.iterable(rows) or isinstance(rows, bytes | Mapping | set | frozenset):
        raise TypeError(
            f"a map must be a string or a list of rows, not {rows!r}. "
            "For a file, use from_file(path)"
        )
    return "\n".join(_line(row, number) for number, row in enumerate(rows, 1))


def _line(row: Any, number: int) -> str:
    if isinstance(row := _decoded(row), str):
        return row.rstrip("\r\n")
    if not isinstance(row, Iterable):
        raise MapError(number, 1, f"a row must be a string or a list of letters, not {row!r}")
    letters = list(map(_decoded, row))
    for column, letter in enumerate(letters, 1):
        if not (isinstance(letter, str) and re.fullmatch(r"[^\s:=]", letter)):
            advice = f"a cell must be one letter, such as '.' for an empty one, not {letter!r}"
            raise MapError(number, column, advice)
    return "".join(letters)


def _decoded(given: Any) -> Any:
    given = given.item() if isinstance(given, np.generic) else given
    return given.decode(errors="replace") if isinstance(given, bytes) else given


def _tokens(line: str, number: int, pattern: str, start: int = 0) -> list[_Token]:
    found = re.compile(pattern).finditer(line, start)
    return [_Token(match[0], number, match.start() + 1) for match in found]


def _check_layout(rows: list[list[_Token]]) -> None:
    # Spaces may part all cells or none. Otherwise they may be meant as cells themselves.
    gaps = [(a, b.column - a.column > 1) for r in rows for a, b in zip(r, r[1:], strict=False)]
    for cell, spaced in gaps:
        if spaced != gaps[0][1]:
            advice = "put spaces between all cells or none, and write '.' for an empty cell"
            raise MapError(cell.line, cell.column + 1, advice)
    width = len(rows[0])
    for row in rows:
        if len(row) != width:
            column = row[width].column if len(row) > width else row[-1].column + 1
            found = f"this row has {len(row)} cells, but line {rows[0][0].line} has {width}"
            raise MapError(row[0].line, column, found)


def _check_cells(rows: list[list[_Token]], cells: np.ndarray, known: set[str]) -> None:
    for row, column in np.argwhere(~np.isin(cells, list(known)))[:1]:
        cell = rows[row][column]
        raise cell.error(
            f"unknown cell {cell.text!r}. Use one of {' '.join(_KNOWN)}, "
            f"or define it with a line such as 'reward {cell.text}: 5'"
        )
    starts = [rows[row][column] for row, column in np.argwhere(cells == START)]
    if not starts:
        raise rows[0][0].error("the map has no start: mark a cell with S")
    if len(starts) > 1 and (cells == CLIFF).any():
        raise starts[1].error("a second S, but a map with cliffs needs one start to return to")


def _read_setting(line: _Token, cells: np.ndarray, settings: dict[str, Any]) -> None:
    label = re.split("[:=]", line.text)[0]
    words = _tokens(line.text, line.line, r"\S+", len(label) + 1)
    name = re.sub(r"[\s_-]+", "_", label.strip().lower())
    reward = re.fullmatch(r"reward\s+(\S)", label.strip(), re.IGNORECASE)
    if not reward and name not in _SETTINGS:
        raise line.error(f"unknown setting {label.strip()!r}. Use one of {', '.join(_SETTINGS)}")
    if not words:
        raise MapError(line.line, len(label) + 2, f"{label.strip()} has no value")
    if (
        reward[1].upper() in settings["rewards"]
        if reward
        else name in settings.keys() - {"terminal"}
    ):
        raise line.error(f"{label.strip()} is set twice")

    value: Any
    if name == "wind":
        value = [_number(w) for w in _tokens(line.text, line.line, r"[^\s,]+", len(label) + 1)]
    elif name == "terminal":
        value = "".join(word.text for word in words).replace(",", "")
    elif len(words) > 1:
        raise words[1].error(f"{label.strip()} takes one value")
    elif name in _SWITCHES:
        value = _TRUTH.get(words[0].text.lower(), words[0].text)
    elif reward:
        name, value = "rewards", {reward[1]: _number(words[0])}
    else:
        value = _number(words[0])
    try:
        _add_setting(name, value, cells, settings)
    except (TypeError, ValueError) as error:
        raise words[0].error(str(error)) from None


def _number(word: _Token) -> float:
    try:
        return float(word.text.replace("−", "-"))
    except ValueError:
        raise word.error(f"{word.text!r} is not a number such as -1 or 0.25") from None


def _add_setting(name: str, value: Any, cells: np.ndarray, settings: dict[str, Any]) -> None:
    if name in _RANGES:
        require_between(name, value, *_RANGES[name])
    elif name in _SWITCHES and not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    elif name == "wind":
        rows, columns = cells.shape
        if np.shape(value) != (columns,):
            raise ValueError(f"wind needs {columns} numbers, one for each column")
        value = [require_count("wind", strength, -rows, rows) for strength in value]
    elif name == "terminal":
        value = settings[name] + "".join(
            _letter(name, x, cells, START + WALL + CLIFF) for x in value
        )
    elif name == "rewards":
        if not isinstance(value, Mapping):
            raise TypeError(f"rewards must be a dict such as {{'G': 1.0}}, not {value!r}")
        for letter, reward in value.items():
            if not isinstance(reward, int | float | np.number):
                raise TypeError(f"the reward of {letter!r} must be one fixed number")
            require_between(f"the reward of {letter!r}", reward)
        value = settings[name] | {_letter(name, x, cells, WALL + CLIFF): value[x] for x in value}
    settings[name] = value


def _letter(name: str, given: Any, cells: np.ndarray, barred: str) -> str:
    letter = str(given).upper()
    if not (cells == letter).any():
        raise ValueError(f"{name}: the map has no cell {given!r}")
    if letter in barred:
        advice = "; a cliff pays cliff_reward, and H is a cell that ends the episode"
        raise ValueError(f"{name} cannot apply to {letter!r}{advice * (letter == CLIFF)}")
    return letter
