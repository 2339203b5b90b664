"""Order a graph's nodes, and find the work that is needed only under some condition."""

import dataclasses
import graphlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from jaxtd.kernel.errors import Overwritten
from jaxtd.kernel.middle.graph import SLOW
from jaxtd.kernel.middle.nodes import MEMORY, Loop, Node, buffer_of, offset_of, walk

Guard = tuple[Node, bool]
"""A condition, and the value it must have."""

WORTH_A_BRANCH = 100
"""Cheaper work is done in every lane: a wrong guess at a branch would cost more."""
COSTS = {"loop": 1000, "call": 100, "load": 8, "store": 12, **SLOW}
LATENCIES = {
    "load": (20, 20), "div": (8, 11), "mul": (3, 3), "add": (1, 3), "sub": (1, 3), "cast": (0, 3),
    "store": (60, 60),
}  # fmt: skip
"""Rough cycles, for integers and for floats. A store holds up the next step's loads."""


@dataclasses.dataclass(eq=False)
class Branch:
    """Work to skip unless some lane meets the guard."""

    guard: Guard
    steps: list[Node | Branch]
    escaping: list[Node]
    """Its nodes that are used outside it."""

    def nodes(self) -> Iterator[Node]:
        for step in self.steps:
            yield from step.nodes() if isinstance(step, Branch) else [step]


class Schedule:
    """The steps that compute `roots` from the nodes in `given`."""

    def __init__(self, roots: Sequence[Node], given: Collection[Node] = ()) -> None:
        self._roots, self._given = set(roots), set(given)
        reached = walk(roots, lambda node: node not in self._given)
        needed = (node for node in reached if node not in self._given and not node.constant)
        self.nodes = sorted(needed, key=lambda node: node.number)
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for arg in dict.fromkeys(node.args):
                self.users[arg].append(node)
        self.offsets: dict[tuple[object, ...], set[int]] = defaultdict(set)
        """The offsets that are used at each `place_of`."""
        for node in self.nodes:
            if node.op in ("load", "store"):
                self.offsets[place_of(node)].add(offset_of(node))
        self.guards = self._find_guards()
        """For each node, conditions without which no one needs it."""
        self._guarded: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for condition, _ in self.guards[node]:
                self._guarded[condition].append(node)
        self._given_tables = [x for x in given if x.dtype == MEMORY]
        self._waits_for = {node: [*node.args, *self._readers(node)] for node in self.nodes}
        self._require_no_circle()
        self._placed = set(self._given)
        self.steps: list[Node | Branch] = []
        self.conditions = {x.args[0] for x in self.nodes if x.op == "loop"}
        """The conditions on which work is skipped."""
        last_stores = defaultdict(list)
        for node in self._longest_chains_first():
            if not self.guards[node]:
                self._place_seldom_readers(node)
                self._place([node], (), self.steps)
            elif node in self._roots:
                last_stores[self.guards[node]].append(node)
        for stores in last_stores.values():
            self._place(stores, (), self.steps)

    def _require_no_circle(self) -> None:
        waits = {x: [*self._waits_for[x], *(g[0] for g in self.guards[x])] for x in self.nodes}
        try:
            graphlib.TopologicalSorter(waits).prepare()
        except graphlib.CycleError as error:
            lost = (old for node in error.args[1] for old in _overwritten(node))
            raise Overwritten(*map(buffer_of, lost)) from None

    def needed_by(self, branch: Branch) -> list[Node]:
        """Return the values that a branch takes from outside."""
        inside = dict.fromkeys(branch.nodes())
        working = (x for x in inside if x.op != "result")
        used = (y for x in working for y in (*x.args, *(g[0] for g in self.guards[x])))
        return [x for x in dict.fromkeys(used) if x not in inside or x.op == "input"]

    def latches(self, changes: Mapping[Node, Node]) -> dict[Node, Node]:
        """Return the changes that keep the old value, but on a condition that has a branch."""
        takers = Counter(changes.values())
        return {
            old: new
            for old, new in changes.items()
            if new.op == "select" and new.args[2] is old and new.args[0] in self.conditions
            if takers[new] == 1 and not self.users[new]
        }

    def _longest_chains_first(self) -> list[Node]:
        """Interleave independent chains, which are too long for a processor to overlap unaided."""
        cycles: dict[Node, int] = {}
        for node in reversed(self.nodes):
            own = LATENCIES.get(node.op, (1, 1))[node.dtype.kind == "f"]
            own *= not (node.op == "store" and self.guards[node])
            cycles[node] = own + max((cycles[user] for user in self.users[node]), default=0)
        return sorted(self.nodes, key=lambda node: -cycles[node])

    def _find_guards(self) -> dict[Node, tuple[Guard, ...]]:
        guards: dict[Node, tuple[Guard, ...]] = dict.fromkeys(self._roots, ())
        for node in reversed(self.nodes):
            inherited = guards[node]
            if node.op == "store" and not (when := node.args[4]).constant:
                guards[node] = tuple(dict.fromkeys([*inherited, (when, True)]))
            for arg, extra in _uses(node):
                here = inherited + extra
                guards[arg] = tuple(g for g in guards.get(arg, here) if g in here)
        return guards

    def _readers(self, node: Node) -> list[Node]:
        """Return the nodes that must read memory before `node` overwrites it."""
        lost = set(_overwritten(node))
        readers = [x for old in _overwritten(node) for x in self.users[old] if x is not node]
        # A root must outlast the pass, and only one node can overwrite a version.
        if lost & self._roots or any(lost & set(_overwritten(x)) for x in readers):
            raise Overwritten(*map(buffer_of, lost))
        if node.op == "store":
            # A fill reads a table as it was before the loop, at the element that it then writes.
            earlier = [x for x in self._given_tables if buffer_of(x) is buffer_of(node)]
            readers += [x for old in earlier for x in self.users[old] if x.op == "load"]
        return readers

    def _place_seldom_readers(self, node: Node) -> None:
        """Place guarded loads that `node` would overwrite, with the work that they feed.

        Alone, each would seem too cheap to skip.
        """
        by_guard: dict[Guard, dict[Node, None]] = defaultdict(dict)
        stack = [(x, self.guards[x][0]) for x in self._readers(node) if self.guards[x]]
        while stack:
            reader, guard = stack.pop()
            if guard in self.guards[reader] and reader not in by_guard[guard]:
                by_guard[guard][reader] = None
                stack += [(user, guard) for user in self.users[reader]]
        for guard, nodes in by_guard.items():
            self._place([x for x in nodes if self.guards[x] == (guard,)], (), self.steps)

    def _place(self, nodes: list[Node], met: tuple[Guard, ...], steps: list[Node | Branch]) -> None:
        """Place nodes that have the same guards, after all that they wait for."""
        nodes = [x for x in nodes if x not in self._placed and not x.constant]
        if guard := next((g for x in nodes for g in self.guards[x] if g not in met), None):
            self._place_guarded(nodes, guard, met, steps)
            return
        for node in nodes:
            for earlier in self._waits_for[node]:
                if earlier not in self._placed:
                    self._place([earlier], met, steps)
            # A loop's results come with it, so that only values ever leave a branch.
            results = self.users[node] if node.op == "loop" else []
            if node not in self._placed:
                self._placed.update([node, *results])
                steps += [node, *results]

    def _place_guarded(
        self, nodes: list[Node], guard: Guard, met: tuple[Guard, ...], steps: list[Node | Branch]
    ) -> None:
        """Place all that the nodes need from outside the guard, and then the rest together."""
        inside, stack = dict.fromkeys(nodes), list(nodes)
        outside = [guard[0]]
        while stack:
            current = stack.pop()
            for earlier in [*(g[0] for g in self.guards[current]), *self._waits_for[current]]:
                if earlier in self._placed or earlier.constant or earlier in inside:
                    continue
                if guard in self.guards[earlier]:
                    inside[earlier] = None
                    stack.append(earlier)
                else:
                    outside.append(earlier)
        for earlier in outside:
            self._place([earlier], met, steps)
        work = {x: None for x in inside if x not in self._placed}
        # A masked store branches on its lanes in any case.
        stores = any(x.op == "store" and (x.args[4], True) == guard for x in work)
        if not stores and sum(COSTS.get(x.op, 1) for x in work) < WORTH_A_BRANCH:
            self._place(nodes, (*met, guard), steps)
            return
        branch = Branch(guard, [], [])
        self.conditions.add(guard[0])
        self._place(nodes, (*met, guard), branch.steps)
        work = dict.fromkeys(branch.nodes())
        branch.escaping = [
            x for x in work if any(user not in work for user in (*self.users[x], *self._guarded[x]))
        ]
        steps.append(branch)


def place_of(access: Node) -> tuple[object, ...]:
    """Return what a load, or a store, shares with those of its row."""
    return access.args if access.op == "load" else (buffer_of(access), *access.args[1:3])


def schedule_of(loop: Loop) -> Schedule:
    """Return the schedule of a loop's body."""
    if loop.schedule is None:
        loop.schedule = Schedule(loop.following, [*loop.carried, *loop.outside])
    return loop.schedule


def _uses(node: Node) -> Iterator[tuple[Node, tuple[Guard, ...]]]:
    """Yield each argument, with the further conditions under which `node` needs it."""
    for position, arg in enumerate(node.args):
        guards: list[Guard] = []
        if node.op == "select" and position > 0:
            guards = [(node.args[0], position == 1)]
        elif node.op == "store" and position in (1, 2, 3) and arg is not node.args[4]:
            guards = [(node.args[4], True)]
        elif node.op == "loop" and position >= len(node.detail.carried):
            within = schedule_of(node.detail).guards.get(arg, ())
            steady = (x for x in within if node.detail not in x[0].loops)
            guards = [(node.args[0], True), *steady]
        yield arg, tuple(x for x in dict.fromkeys(guards) if not x[0].constant)


def _overwritten(node: Node) -> list[Node]:
    if node.op == "loop":
        return [x for x in node.args[: len(node.detail.carried)] if x.dtype == MEMORY]
    return [node.args[0]] if node.op == "store" else []
