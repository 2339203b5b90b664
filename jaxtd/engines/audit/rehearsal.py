"""Take a few runs forward on a kernel, and compare some of their steps with the reference.

Leaps of doubling length reach late states. When a leap changes a part of the state that no
compared step has changed, halving finds the step that did it. That is how rare events, such as
the end of an episode, come to be compared.
"""

import collections
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtd.engines.audit.reference import Reference, Way
from jaxtd.engines.base import Engine, Program, size_in_bytes
from jaxtd.kernel.errors import Miscompiled

SECONDS = 0.05
SECONDS_FOR_A_MILESTONE = 0.3
"""A rehearsal goes on for this long if it has not yet compared a step that is one."""
SIGHTINGS = 2
"""How often each part of the state should be seen to change."""
MOST_RUNS, MOST_BYTES = 32, 2**23

Leap = Callable[[Any, Any, Any, int], Any]
"""(shared, inputs, state, steps) -> the state after each run has taken up to that many steps"""


class Audit:
    """The reference for one program. Its methods raise `Miscompiled` if a kernel disagrees."""

    def __init__(self, program: Program) -> None:
        self.program, given = program, (program.shared, program.inputs)
        self.state = jax.eval_shape(program.start, *given)
        self.start = Reference(program.start, *given)
        self.running, self.step, self.finish = (
            Reference(function, *given, self.state)
            for function in (program.running, program.step, program.finish)
        )

    def sample(self, runs: int) -> np.ndarray:
        """Return which of so many runs to rehearse."""
        room = MOST_BYTES // size_in_bytes((self.program.inputs, self.state))
        return np.linspace(0, runs - 1, min(runs, MOST_RUNS, max(room, 1))).round().astype(int)

    def check_runs(self, engine: Engine, leap: Leap, shared: Any, inputs: Any) -> None:
        """Check the start, some steps and the finish of these runs."""
        state = jax.tree.map(np.array, engine.batch(shared, inputs).state())
        _require("start", _row(state, -1), lambda way: self.start(way, shared, _row(inputs, -1)))
        state = self.check_steps(leap, shared, inputs, state)
        outputs = engine.batch(shared, inputs, state).finish(shared)
        last = shared, *_row((inputs, state), -1)
        _require("finish", _row(outputs, -1), lambda way: self.finish(way, *last))

    def check_steps(self, leap: Leap, shared: Any, inputs: Any, state: Any) -> Any:
        """Check some of the steps that follow `state`, and return the last state reached."""
        return _Rehearsal(self, leap, shared, inputs).run(state)


class _Rehearsal:
    def __init__(self, audit: Audit, leap: Leap, shared: Any, inputs: Any) -> None:
        self.audit, self.shared, self.inputs = audit, shared, inputs
        self.leap = lambda state, steps: leap(shared, inputs, state, steps)
        self.sightings = np.zeros(len(jax.tree.leaves(audit.state)), int)
        self.patterns: collections.Counter[bytes] = collections.Counter()
        self.compared: collections.Counter[int] = collections.Counter()
        self.met_milestone = False

    def run(self, state: Any) -> Any:
        began, steps = time.perf_counter(), 1
        while True:
            state = self._compare_next(state)
            later = self.leap(state, steps)
            changed = _changes(state, later)
            if not changed.any():
                return later
            if (rare := changed.any(0) & (self.sightings < SIGHTINGS)).any():
                self._compare_next(self._just_before(state, steps, self._rarest(rare)))
            patience = SECONDS if self.met_milestone else SECONDS_FOR_A_MILESTONE
            if time.perf_counter() - began > patience:
                return later
            state, steps = later, 2 * steps

    def _rarest(self, parts: np.ndarray) -> np.ndarray:
        return parts & (self.sightings == self.sightings[parts].min())

    def _just_before(self, state: Any, steps: int, parts: np.ndarray) -> Any:
        """Return a state from which one step changes one of `parts`, as `steps` steps do."""
        while steps > 1:
            middle = self.leap(state, steps // 2)
            if (_changes(state, middle) & parts).any():
                steps //= 2
            else:
                state, steps = middle, steps - steps // 2
        return state

    def _compare_next(self, before: Any) -> Any:
        """Take a step, and compare it in the run where it is least like those compared so far."""
        audit, after = self.audit, self.leap(before, 1)
        changed = _changes(before, after)
        milestones = np.not_equal(*map(audit.program.milestones, (before, after)))
        milestones = np.broadcast_to(milestones, len(changed))

        def familiarity(row: int) -> tuple[Any, ...]:
            rarest = self.sightings[changed[row]].min(initial=SIGHTINGS)
            news = milestones[row] and not self.met_milestone
            return not news, rarest, self.patterns[changed[row].tobytes()], self.compared[row]

        row = min(reversed(range(len(changed))), key=familiarity)
        given = self.shared, *_row((self.inputs, before), row)

        def expected(way: Way) -> list[Any]:
            going = audit.running(way, *given)[0]
            return audit.step(way, *given) if going else jax.tree.leaves(given[-1])

        _require("step", _row(after, row), expected)
        self.sightings += changed[row]
        self.patterns[changed[row].tobytes()] += 1
        self.compared[row] += 1
        self.met_milestone |= milestones[row]
        return after


def _row(tree: Any, row: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[row], tree)


def _changes(before: Any, after: Any) -> np.ndarray:
    """Return whether each (run, leaf) differs."""
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    return np.array([_differs(a, b).any(tuple(range(1, a.ndim))) for a, b in pairs]).T


def _differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a != b) & ((a == a) | (b == b))


def _require(what: str, actual: Any, expected: Callable[[Way], list[Any]]) -> None:
    """Raise unless some way of evaluating gives `actual`. The last way is JAX's own."""
    for way in Way:
        try:
            theirs = expected(way)
        except TypeError, ValueError, IndexError:
            if way == Way.JAX:
                raise
            continue
        if not (found := difference(actual, theirs, "JAX")):
            return
    raise Miscompiled(f"its {what} gives {found}")


def difference(actual: Any, expected: Any, authority: str) -> str | None:
    """Describe the first element in which two pytrees differ, if there is one."""
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, ours), theirs in pairs:
        if (wrong := _differs(ours, theirs)).any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{ours[place]} in {jax.tree_util.keystr(path)}{list(place) or ''}, "
                f"where {authority} gives {theirs[place]}"
            )
    return None
