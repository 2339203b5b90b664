"""Gridworlds drawn as text, among them the cliff and the windy gridworld."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Step
from jaxtd.core.display import aligned, brief, holds_numbers, likeliest
from jaxtd.core.model import start_probabilities
from jaxtd.envs.finite import FiniteEnv
from jaxtd.envs.maps import CLIFF, FLOOR, GOAL, HOLE, START, WALL, MapError, read_map
from jaxtd.envs.tables import StartTable, StepTable

_COMPASS = [(-1, 0), (0, 1), (1, 0), (0, -1)]
_DIAGONALS = [(-1, 1), (1, 1), (1, -1), (-1, -1)]
_STILL = (0, 0)
_ARROWS = dict(zip([*_COMPASS, *_DIAGONALS, _STILL], "↑→↓←↗↘↙↖•", strict=True))

MOST_ROWS_SHOWN, MOST_COLUMNS_SHOWN = 24, 32

# The table holds these in place of the two rewards that a sweep can vary, as no real reward
# is infinite. Checkpoints of format 1 are recognised by a hash of this very table.
_STEP_REWARD, _CLIFF_REWARD = np.inf, -np.inf


class GridWorld(FiniteEnv):
    """A grid from a map. The state is `row * columns + column`, from the top left.

    Cells: `S` start, `.` or `F` floor, `#` wall, `G` goal and `H` hole (both end the episode),
    and `C` cliff, which pays `cliff_reward` (-100) and leads back to the start.
    Actions: up, right, down, left; then with `king_moves` up-right, down-right, down-left,
    up-left; then with `stay` no move.

    A step pays `step_reward` (-1), unless `rewards` lists the letter of the cell where it ends.
    `terminal` names more letters that end the episode. With probability `slip`, a move turns a
    right angle to either side. `wind` pushes upward, by column, and `stochastic_wind` adds -1,
    0 or 1 to it where it blows. The map may hold these settings too, as `name: value` lines.

    The map is one string, or a list of rows as FrozenLake's are written, or an array of letters.

    >>> GridWorld("S.#\\n..G", slip=0.2).shape
    (2, 3)
    """

    slip: float | None = eqx.field(repr=False)
    step_reward: float = eqx.field(repr=False)
    cliff_reward: float = eqx.field(repr=False)
    stochastic_wind: bool = eqx.field(repr=False)
    cells: np.ndarray = eqx.field(repr=False)
    """Each cell's letter, as a code point."""
    terminals: np.ndarray = eqx.field(repr=False)
    """Whether each cell ends the episode."""
    moves: np.ndarray = eqx.field(repr=False)
    """Each action's offset in rows and columns."""
    wind: np.ndarray = eqx.field(repr=False)
    steps: StepTable = eqx.field(repr=False)
    first_states: StartTable = eqx.field(repr=False)

    def __init__(
        self,
        text: str | Iterable[Any],
        *,
        step_reward: float | None = None,
        cliff_reward: float | None = None,
        rewards: Mapping[str, float] | None = None,
        terminal: str | None = None,
        slip: float | None = None,
        wind: Sequence[int] | None = None,
        stochastic_wind: bool | None = None,
        king_moves: bool | None = None,
        stay: bool | None = None,
    ) -> None:
        overrides = {
            "step_reward": step_reward, "cliff_reward": cliff_reward, "rewards": rewards,
            "terminal": terminal, "slip": slip, "wind": wind, "stochastic_wind": stochastic_wind,
            "king_moves": king_moves, "stay": stay,
        }  # fmt: skip
        letters, settings = read_map(text, overrides)
        self.slip = settings.get("slip")
        self.step_reward = settings.get("step_reward", -1.0)
        self.cliff_reward = settings.get("cliff_reward", -100.0)
        self.stochastic_wind = bool(settings.get("stochastic_wind"))
        self.cells = letters.view(np.int32)
        self.terminals = np.isin(letters, [GOAL, HOLE, *settings["terminal"]])
        diagonals = _DIAGONALS if settings.get("king_moves") else []
        still = [_STILL] if settings.get("stay") else []
        self.moves = np.array(_COMPASS + diagonals + still, np.int32)
        self.wind = np.array(settings.get("wind", [0] * letters.shape[1]), np.int32)
        first = self.start()  # A subclass may give one state.
        first = first if np.ndim(first) else start_probabilities(first, self.num_states)
        self.first_states = StartTable(first)

        payment = np.where(self.cliffs, _CLIFF_REWARD, _STEP_REWARD)
        for letter, reward in settings["rewards"].items():
            payment[letters == letter] = reward
        cell = self._landings()
        next_state = np.where(self.cliffs.ravel()[cell], self.starts.argmax(), cell)
        self.steps = StepTable(next_state, payment.ravel()[cell], self.terminals.ravel()[cell])

    @staticmethod
    def from_file(path: str | os.PathLike[str], **settings: Any) -> GridWorld:
        """Read a map from a UTF-8 file. Keywords win over the file's own settings."""
        try:
            return GridWorld(Path(path).read_text(encoding="utf-8-sig"), **settings)
        except UnicodeDecodeError:
            raise ValueError(f"{path}: not UTF-8 text. Save the map as UTF-8") from None
        except MapError as error:
            raise ValueError(f"{path}: {error}") from None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def num_states(self) -> int:
        return self.cells.size

    @property
    def num_actions(self) -> int:
        return len(self.moves)

    @property
    def starts(self) -> np.ndarray:
        return self.cells == ord(START)

    @property
    def walls(self) -> np.ndarray:
        return self.cells == ord(WALL)

    @property
    def cliffs(self) -> np.ndarray:
        return self.cells == ord(CLIFF)

    def start(self) -> np.ndarray:
        return self.starts.ravel() / self.starts.sum()

    def reset(self, key: Array) -> Array:
        return self.first_states.draw(key)

    model = FiniteEnv.model  # `reset` draws from `start`, only faster.

    def probabilities(self, state: Array, action: Array) -> Any:
        turns = [1.0] if self.slip is None else [1 - self.slip, self.slip / 2, self.slip / 2]
        gusts = self._gusts()
        return [turn / len(gusts) for turn in turns for _ in gusts]

    def transition(self, state: Array, action: Array, outcome: Array) -> Step:
        step = self.steps.read(state, action, outcome)
        # In the model's precision, so that a reward such as -0.04 reaches it unrounded.
        reward = jnp.asarray(step.reward, jnp.result_type(float))
        reward = jnp.where(step.reward == _STEP_REWARD, self.step_reward, reward)
        reward = jnp.where(step.reward == _CLIFF_REWARD, self.cliff_reward, reward)
        return step._replace(reward=reward)

    def _idle_states(self) -> np.ndarray | None:
        return (self.terminals | self.walls).ravel() if self._has_a_cell_a_state() else None

    def _arrows(self, policy: np.ndarray, shown: np.ndarray) -> str | None:
        if not self._has_a_cell_a_state() or policy.shape[1] != len(self.moves):
            return None
        arrows = np.array([_ARROWS.get(tuple(move), "?") for move in self.moves.tolist()])

        def mark(state: int, letter: str) -> str:
            if not shown[state]:
                return letter
            best = arrows[likeliest(policy[state])]
            moves = "*" if len(best) == len(arrows) else "".join(best)
            return moves if letter in FLOOR else letter + moves

        return self._drawn(mark)

    def _namers(self) -> list[tuple[str, str, Callable[[int], Any]]]:
        def cell(state: int) -> tuple[int, int]:
            return divmod(state, self.shape[1])

        def move(action: int) -> str:
            down, right = self.moves[action]
            words = {-1: "up", 1: "down"}.get(down), {-1: "left", 1: "right"}.get(right)
            return "-".join(filter(None, words)) or "stay"

        if not self._has_a_cell_a_state():
            return []
        return [
            ("cell", "state", cell),
            ("move", "action", move),
            ("next_cell", "next_state", cell),
        ]

    def _details(self) -> list[str]:
        """Return the map and its settings, in the form that is read."""
        if not hasattr(self, "steps") or not holds_numbers(self.cells, self.steps.words):
            return super()._details()
        settings = {"step_reward": self.step_reward}
        if self.cliffs.any():
            settings["cliff_reward"] = self.cliff_reward
        landing, reward = self.steps.listed()
        fixed = np.isfinite(reward)
        letters, firsts = np.unique(self.cells.ravel()[landing[fixed]], return_index=True)
        settings |= {
            f"reward {chr(x)}": y for x, y in zip(letters, reward[fixed][firsts], strict=True)
        }
        if self.slip is not None:
            settings["slip"] = self.slip
        lines = [f"{name}: {brief(value)}" for name, value in settings.items()]
        if ends := sorted(set(map(chr, np.unique(self.cells[self.terminals]))) - {GOAL, HOLE}):
            lines.append(f"terminal: {' '.join(ends)}")
        if self.wind.any():
            cut = " …" * (len(self.wind) > MOST_COLUMNS_SHOWN)
            lines.append(f"wind: {' '.join(map(str, self.wind[:MOST_COLUMNS_SHOWN]))}{cut}")
        moves = set(map(tuple, self.moves.tolist()))
        switches = {
            "stochastic_wind": self.stochastic_wind,
            "king_moves": _DIAGONALS[0] in moves,
            "stay": _STILL in moves,
        }
        lines += [f"{name}: yes" for name, on in switches.items() if on]
        return [self._drawn(lambda _, letter: letter), *lines, *super()._details()]

    def _has_a_cell_a_state(self) -> bool:
        """A subclass may add to the state, such as a key that is carried."""
        return self.num_states == self.cells.size and not self._indexes()

    def _drawn(self, mark: Callable[[int, str], str]) -> str:
        """Return the map, or its top left corner, with `mark(state, letter)` in each cell."""
        rows, columns = self.shape
        corner = np.asarray(self.cells)[:MOST_ROWS_SHOWN, :MOST_COLUMNS_SHOWN]
        drawing = aligned(
            (mark(row * columns + column, chr(cell)) for column, cell in enumerate(cells))
            for row, cells in enumerate(corner)
        )
        if corner.shape == self.shape:
            return drawing
        return f"{drawing}\n… the top left of {rows:,} rows and {columns:,} columns"

    def _gusts(self) -> list[int]:
        return [-1, 0, 1] if self.stochastic_wind else [0]

    def _landings(self) -> np.ndarray:
        """Return the cell where each state, action and outcome comes to rest."""
        sideways = self.moves[:, ::-1] * [1, -1]
        turns = [self.moves] if self.slip is None else [self.moves, sideways, -sideways]
        landings = [self._land(moves, gust) for moves in turns for gust in self._gusts()]
        return np.stack(landings, -1)

    def _land(self, moves: np.ndarray, gust: int) -> np.ndarray:
        """Make each move from each cell, then drift a row at a time until a wall is in the way.

        The edges apply once, to the sum, as in the book's windy gridworld.
        """
        walls = self.walls.ravel()

        def cell(place: np.ndarray) -> Any:
            return np.ravel_multi_index(tuple(place), self.shape, mode="clip")

        def shift(place: np.ndarray, offset: np.ndarray) -> np.ndarray:
            return np.where(walls[cell(place + offset)], place, place + offset)

        origin = np.indices(self.shape).reshape(2, -1, 1)
        lift = np.where(self.wind != 0, self.wind + gust, 0)[origin[1]]
        place = shift(origin, moves.T[:, None])
        for blown in range(abs(lift).max()):
            place = shift(place, np.stack([-np.sign(lift) * (abs(lift) > blown), 0 * lift]))
        return cell(place)


class CliffWalking(GridWorld):
    """Example 6.6. A step pays -1. The cliff pays -100 and the episode goes on from the start."""

    def __init__(
        self, *, slip: float | None = None, step_reward: float = -1.0, cliff_reward: float = -100.0
    ) -> None:
        text = """
            ............
            ............
            ............
            SCCCCCCCCCCG
        """
        super().__init__(text, slip=slip, step_reward=step_reward, cliff_reward=cliff_reward)


class WindyGridworld(GridWorld):
    """Example 6.5, with the options of Exercises 6.9 and 6.10. A step pays -1."""

    def __init__(
        self,
        king_moves: bool = False,
        stay: bool = False,
        stochastic_wind: bool = False,
        *,
        slip: float | None = None,
    ) -> None:
        text = """
                  . . . . . . . . . .
                  . . . . . . . . . .
                  . . . . . . . . . .
                  S . . . . . . G . .
                  . . . . . . . . . .
                  . . . . . . . . . .
                  . . . . . . . . . .
            wind: 0 0 0 1 1 1 2 2 1 0
        """
        super().__init__(
            text, king_moves=king_moves, stay=stay, stochastic_wind=stochastic_wind, slip=slip
        )


class DynaMaze(GridWorld):
    """Example 8.1. The goal pays 1 and all else 0, so it needs a `gamma` below 1, such as 0.95."""

    def __init__(self, *, slip: float | None = None) -> None:
        text = """
            .......#G
            ..#....#.
            S.#....#.
            ..#......
            .....#...
            .........
        """
        super().__init__(text, slip=slip, step_reward=0, rewards={GOAL: 1})
