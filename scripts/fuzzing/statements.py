"""Random statements and control flow, as a tree that can be printed and pruned."""

from typing import NamedTuple

from .expressions import SCALARS, Expressions

BLOCKS = {
    "cond": "{kept} = lax.cond({argument}, {bodies}, ({carried},))",
    "switch": "{kept} = lax.switch({argument}, [{bodies}], ({carried},))",
    "where": "{kept} = both({argument}, {bodies}, ({carried},))",
    "fori": "{kept} = lax.fori_loop(0, {argument}, {bodies}, ({carried},))",
    "while": "{kept} = until({argument}, {bodies}, ({carried},))",
    "scan": "{kept}, i2 = scan({argument}, {bodies}, ({carried},))",
}
LOOPS = ("fori", "while", "scan")


class Assignment(NamedTuple):
    names: tuple[str, ...]
    value: str


class Block(NamedTuple):
    kind: str
    argument: str
    bodies: tuple[tuple, ...]
    thrown_away: bool
    """Whether it works on copies of the tables, and only its scalars are kept."""


class Statements(Expressions):
    def several(self, count, depth):
        return tuple(
            self.block(depth) if depth and self.rng.random() < 0.2 * depth else self.assignment()
            for _ in range(count)
        )

    def block(self, depth):
        rng, kind = self.rng, self.rng.choice([*BLOCKS, "cond", "fori", "fori"])
        argument = {
            "cond": self.flag,
            "switch": lambda: f"{self.integer(1)} % 5 - 1",
            "where": self.flag,
            "fori": lambda: rng.choice(["1", "3", "17", "20", f"{self.integer(1)} % 5"]),
            "while": lambda: f"{self.integer(1)} % 6",
            "scan": lambda: f"jnp.int32({self.vector(0)})[:{rng.choice([2, 18])}]",
        }[kind]()
        count = {"cond": 2, "where": 2, "switch": 3}.get(kind, 1)
        bodies = tuple(self.several(rng.randint(count == 1, 2), depth - 1) for _ in range(count))
        if thrown_away := rng.random() < 0.3:
            bodies = tuple((*body, Assignment(("i1",), self.looked_at(body))) for body in bodies)
        return Block(kind, argument, bodies, thrown_away)

    def looked_at(self, body):
        """Return an integer that depends on a table which `body` writes."""
        table = self.rng.choice([t for t in self.tables if t.name in assigned(body)] or self.tables)
        return f"i1 + jnp.int32({table.name}[{self.index(table.shape, 0)}])"

    def assignment(self):
        rng = self.rng
        if rng.random() < 0.3:
            name, other = rng.choice([("i0", "i1"), ("i1", "i2"), ("i2", "i0"), ("x0", "x1")])
            if rng.random() < 0.15:
                return Assignment((name, other), f"{other}, {name}")
            name = rng.choice([name, other])
            return Assignment(
                (name,), f"{name} * 3 + {self.integer()}" if name[0] == "i" else self.real(2)
            )
        table = rng.choice(self.tables)
        twin = rng.choice([other for other in self.tables if other[1:] == table[1:]]).name
        if twin != table.name and rng.random() < 0.35:
            other = self.changed(table._replace(name=twin), table.name)
            both = f"{self.changed(table, twin)}, {other}"
            return Assignment((table.name, twin), rng.choice([both, both, f"{twin}, {table.name}"]))
        return Assignment((table.name,), self.changed(table, twin))

    def changed(self, table, twin):
        rng, (name, shape, dtype) = self.rng, table
        add = "max" if dtype == "bool_" else "add"
        verb = rng.choice(["set", "set", add, add, "max", "min"])

        def typed(value):
            return f"jnp.{dtype}({f'coarse({value})' if dtype == 'float32' else value})"

        def value():
            return typed(self.real() if dtype == "float32" else self.integer(1))

        def line():
            (index, length), source = self.line(table), rng.choice([name, twin])
            other = ", ".join(
                part if part == ":" else self.position(n, 0)
                for part, n in zip(_parts(index), shape, strict=True)
            )
            new = typed(self.rearranged(f"{source}[{other}]", length))
            return f"{name}.at[{index}].{verb}({rng.choice([new, value()])})"

        def several_places():
            places = f"jnp.int32({self.vector(0)}) % {shape[0] + 1}"
            rest = self.index(shape[1:], 0)
            return f"{name}.at[{places}, {rest}].{rng.choice([add, 'max'])}({value()})"

        def window():
            sizes = tuple(rng.choice([rng.randint(1, min(n, 3)), n]) for n in shape)
            source, target = ([self.integer(0) + f" % {n + 1}" for n in shape] for _ in "st")
            piece = f"lax.dynamic_slice({twin}, [{', '.join(source)}], {sizes})"
            return f"lax.dynamic_update_slice({name}, {piece}, [{', '.join(target)}])"

        def entry():
            return f"{name}.at[{self.index(shape)}].{verb}({value()})"

        def painted():
            marks = (
                f".at[{self.index(shape, 0)}].set({value()})" for _ in range(rng.choice([1, 5]))
            )
            return f"jnp.zeros_like({name}){''.join(marks)}"

        def whole():
            return self.one_of(
                lambda: typed(f"{name} + {twin} * {value()}"),
                lambda: typed(f"{twin}[::-1] + {name}.max()"),
                lambda: f"jnp.roll({name}, {self.integer(0)} % 3, {rng.randrange(len(shape))})",
                lambda: f"jnp.where({self.flag()}, {rng.choice([twin, value()])}, {name})",
                lambda: f"jnp.where({twin} > {value()}, {name}, {value()})",
                lambda: f"jnp.full_like({name}, {value()}).at[{self.index(shape)}].set({value()})",
                lambda: f"{twin}.T.reshape({shape})",
                lambda: f"{twin}.at[{self.index(shape)}].set({value()})",
                lambda: twin,
                lambda: typed(
                    f"{name} {rng.choice('+-')} jnp.float32({painted()}) * {self.real(0)}"
                ),
                lambda: f"{name} + {painted()}" if dtype == "int32" else typed(f"{painted()} * 2"),
                lambda: name + "".join(entry().removeprefix(name) for _ in range(10)),
                lambda: f"jnp.where({twin} > {value()}, {entry()}, {rng.choice([name, entry()])})",
                lambda: f"jnp.where({self.flag()}, {typed(self.costly(shape))}, {name})",
                lambda: typed(self.reread(table)),
                lambda: f"jnp.where({self.flag()}, {painted()}, {painted()})",
            )

        return self.one_of(entry, entry, entry, line, line, several_places, window, whole)


def _parts(index):
    """Split an index at the commas that are outside all brackets."""
    parts, depth = [""], 0
    for letter in index:
        depth += (letter in "([") - (letter in ")]")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts]


def assigned(statements):
    """Return the variables that statements change."""
    names = set()
    for each in statements:
        if isinstance(each, Assignment):
            names |= set(each.names)
        else:
            names |= {"i0", "i2", *assigned(sum(each.bodies, ()))}
    return names


def lines(statements):
    """Yield statements as lines of Python."""
    for each in statements:
        if isinstance(each, Assignment):
            yield f"{', '.join(each.names)} = {each.value}"
            continue
        names = sorted(assigned([each]))
        carried, bodies = ", ".join(names), [f"body{k}" for k in range(len(each.bodies))]
        for name, body in zip(bodies, each.bodies, strict=True):
            yield f"def {name}({'turn, ' * (each.kind in LOOPS)}carried):"
            yield f"    {carried} = carried"
            if each.kind in LOOPS:
                yield "    i0 = turn"
            yield from ("    " + line for line in lines(body))
            yield f"    return {carried}"
        kept = ", ".join(x if x in SCALARS or not each.thrown_away else "_" for x in names)
        yield BLOCKS[each.kind].format(
            kept=f"({kept})", argument=each.argument, bodies=", ".join(bodies), carried=carried
        )


def pruned(statements):
    """Yield each way to drop one statement, or to put one of a block's bodies in its place."""
    for k, each in enumerate(statements):
        before, after = statements[:k], statements[k + 1 :]
        yield (*before, *after)
        for b, body in enumerate(getattr(each, "bodies", ())):
            yield (*before, *body, *after)
            for smaller in pruned(body):
                bodies = (*each.bodies[:b], smaller, *each.bodies[b + 1 :])
                yield (*before, each._replace(bodies=bodies), *after)
