"""Random expressions over the variables of a generated program, as Python text.

Floats stay on a coarse grid, where sums and products are exact in any order. So every engine
must give the same bits, and no tolerance can hide a fault.
"""

import collections
from typing import NamedTuple

SCALARS = {"i0": "int32", "i1": "int32", "i2": "int32", "x0": "float32", "x1": "float32"}
"""Every program has these variables, so any statement can be deleted from it."""


class Table(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


class Expressions:
    """Each method returns the text of one expression, at most `depth` operations deep."""

    def __init__(self, rng, tables, integers, floats):
        self.rng, self.tables = rng, tables
        self.integers = [*integers, "i0", "i1", "i2"]
        self.floats = [*floats, "x0", "x1"]
        self.tastes = collections.defaultdict(lambda: rng.random() ** 3)

    def one_of(self, *makers):
        """Each program leans on a few constructs. In an even mix, some would mask the rest."""
        return self.rng.choices(makers, [self.tastes[x.__code__] for x in makers])[0]()

    def integer(self, depth=2):
        rng, sub = self.rng, lambda: self.integer(depth - 1)
        if depth <= 0 or rng.random() < 0.2:
            constant = rng.choice([0, 1, 2, 3, -1, -4, 7, 33, 2**31 - 1, -(2**31)])
            return rng.choice(self.integers) if rng.random() < 0.8 else f"jnp.int32({constant})"
        function = rng.choice(["minimum", "maximum", "mod", "fmod", "right_shift"])
        edges = sorted(rng.sample(range(-12, 6), rng.choice([2, 5, 11])))
        return self.one_of(
            lambda: f"({sub()} {rng.choice('++-*&|^')} {sub()})",
            lambda: f"({sub()} {rng.choice(['+', '-', '*', '%', '//', '<<'])} {rng.randint(1, 9)})",
            lambda: f"jnp.{function}({sub()}, {sub()})",
            # XLA's own answer for 0 // 0 depends on what it can fold.
            lambda: f"({sub()} // ({sub()} | 1))",
            lambda: f"jnp.clip({sub()}, {rng.randint(-5, 1)}, {rng.randint(1, 40)})",
            lambda: f"jnp.where({self.flag(depth - 1)}, {sub()}, {sub()})",
            lambda: f"jnp.int32({self.one_of(self.real, self.flag)})",
            lambda: f"jnp.int32({self.entry(depth - 1)})",
            lambda: f"jnp.int32({self.entry(depth - 1)})",
            lambda: f"{self.vector(depth - 1)}.{rng.choice(['argmax', 'argmin'])}()",
            lambda: f"jnp.int32({self.vector(depth - 1)}).{rng.choice(['sum', 'max', 'min'])}()",
            lambda: f"jnp.digitize({self.real(depth - 1)}, jnp.float32({edges}) / 4)",
            lambda: f"jnp.array({edges})[{sub()} % {len(edges)}]",
            lambda: f"jax.random.randint(jax.random.fold_in(key, {sub()}), (), -3, 50)",
            lambda: (
                f"jnp.int32(jnp.uint32({sub()}) {rng.choice(['//', '%'])} jnp.uint32({sub()} | 1))"
            ),
            lambda: f"jnp.int32({self.constants()}[{sub()} % 350])",
            lambda: f"jnp.int32({self.constants()}.reshape(-1, 2)[{sub()}]).sum()",
            lambda: f"jnp.int32({self.constants()}).sum()",
            lambda: f"lax.top_k(jnp.tile(jnp.int32({self.vector(0)}), 3), 3)[1].sum()",
            lambda: f"each_until(jnp.int32({self.vector(0)})[:3], {sub()})",
            lambda: f"jnp.int32({self.reread(rng.choice(self.tables))}).argmax()",
            lambda: f"{self.steady()}[{sub()} % 20]",
            lambda: f"({self.steady()} * {sub()}).max()",
        )

    def steady(self):
        """Return a vector that no step changes. It is the same in all runs, or a run's own."""
        rng, length = self.rng, self.rng.choice([3, 9, 20, 70, 1100])
        field = rng.choice([self.floats[0], "1.5"])
        x = f"jnp.int32(coarse(fixed({length}, np.float32) * {field}) * 8)"
        for _ in range(rng.randint(1, 2)):
            x = rng.choice(
                [
                    f"jnp.cumsum({x})",
                    f"jnp.argsort({x})",
                    f"(lambda v: v - v.sum() % 7)({x})",
                    f"({x} + {self.costly((length,), steady=True)})",
                    f"lax.fori_loop(0, 18, lambda i, v: v.at[v[i] % {length}].add(i), {x})",
                    f"lax.cond({field} > 0, jnp.sort, jnp.cumsum, {x})",
                    f"(lambda v: (v[:9, None] * v % 5).sum(0))({x})",
                ]
            )
        return x

    def constants(self):
        """Return a table that all runs share, either side of the sizes that are permuted."""
        dtype = self.rng.choice(["float32", "int32", "int8", "bool_"])
        return f"jnp.asarray(fixed({self.rng.choice([10, 32, 34, 96, 200, 400])}, np.{dtype}))"

    def costly(self, shape, steady=False):
        """Return random numbers, which may be the same in every run."""
        own = f"jax.random.fold_in(key, {self.integer(0)})"
        key = "jax.random.key(3)" if steady or self.rng.random() < 0.5 else own
        return f"jnp.int32(jax.random.bits({key}, {shape}) % 19 - 9)"

    def reread(self, table):
        """Return a computed array whose elements are each read several times."""
        name, axis = table.name, self.rng.randrange(len(table.shape))
        costly = f"coarse(coarse({name}) * {self.real(0)} + coarse(jnp.roll({name}, 1, {axis})))"
        window, ones = [self.rng.randint(1, 3) for _ in table.shape], [1] * len(table.shape)
        return self.rng.choice(
            [
                f"(lambda v: coarse(v + jnp.roll(v, 2, {axis}) - jnp.flip(v)))({costly})",
                f"(lambda v: coarse(v - v.max({axis}, keepdims=True)))({costly})",
                f"jnp.sort({costly}, {axis})",
                f"coarse(jnp.where({self.flag(0)}, {self.costly(table.shape)}, {name}))",
                f"lax.reduce_window({costly}, -jnp.inf, lax.max, {window}, {ones}, 'SAME')",
                f"coarse({name} + jnp.indices({table.shape})[{axis}] * 5 % 7 // 2 / 4)",
            ]
        )

    def real(self, depth=1):
        rng, sub = self.rng, lambda: self.real(depth - 1)
        if depth <= 0 or rng.random() < 0.2:
            constant = f"jnp.float32({rng.randint(-20, 20) / 8})"
            return rng.choice(self.floats) if rng.random() < 0.75 else constant
        return self.one_of(
            lambda: f"coarse({sub()} {rng.choice('+-*')} {sub()})",
            lambda: f"jnp.{rng.choice(['minimum', 'maximum'])}({sub()}, {sub()})",
            lambda: f"jnp.{rng.choice(['abs', 'floor', 'sign', 'negative'])}({sub()})",
            lambda: f"jnp.where({self.flag(depth - 1)}, {sub()}, {sub()})",
            lambda: f"coarse({self.integer(depth - 1)} % 64 / 8 - 4)",
            lambda: f"coarse({self.entry(depth - 1)})",
            lambda: f"coarse(coarse({self.vector(depth - 1)}).{rng.choice(['sum', 'max'])}())",
            lambda: f"coarse(coarse({rng.choice(self.tables).name}).sum())",
            lambda: f"coarse(jax.random.uniform(jax.random.fold_in(key, {self.integer(0)})))",
        )

    def flag(self, depth=1):
        rng, order = self.rng, self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        return self.one_of(
            lambda: f"({self.integer(depth)} % {rng.choice([2, 2, 3, 7])} == 0)",
            lambda: f"({self.integer(depth)} {order} {self.integer(0)})",
            lambda: f"({self.real(depth)} {order} {self.real(0)})",
            lambda: f"(({self.integer(0)} % 3 > 0) {rng.choice('&|^')} ({self.real(0)} > 0))",
        )

    def position(self, length, depth=1):
        """Mostly in range. Otherwise reads must clamp, and writes must drop."""
        return self.one_of(
            lambda: str(self.rng.randrange(length)),
            lambda: f"{self.integer(depth)} % {length}",
            lambda: f"{self.integer(0)} % {length}",
            lambda: f"{self.integer(0)} % {max(length - 1, 1)} + 1",
            lambda: f"{self.integer(0)} % {3 * length} - {length + 1}",
            lambda: self.integer(0),
        )

    def index(self, shape, depth=1):
        return ", ".join(self.position(length, depth) for length in shape)

    def entry(self, depth):
        table = self.rng.choice(self.tables)
        return f"{table.name}[{self.index(table.shape, depth)}]"

    def line(self, table, depth=1):
        """Return the index of a row or column, and its length."""
        axis = self.rng.choice([len(table.shape) - 1, self.rng.randrange(len(table.shape))])
        parts = [":" if a == axis else self.position(n, depth) for a, n in enumerate(table.shape)]
        return ", ".join(parts), table.shape[axis]

    def vector(self, depth):
        table = self.rng.choice(self.tables)
        index, length = self.line(table, depth)
        return self.rearranged(f"{table.name}[{index}]", length)

    def rearranged(self, line, length):
        """Return a vector of the same length."""
        ways = [line] * 3 + [f"{line}[::-1]", f"jnp.roll({line}, {self.integer(0)} % 5)"]
        ways += [f"jnp.cumsum(coarse({line}))", f"jnp.where({line} > 0, {line}, {self.real(0)})"]
        ways += [f"jnp.sort({line})", f"jnp.argsort({line})"]
        ways += [f"jnp.convolve(coarse({line}), jnp.float32([1, -2, 0.5]))[1:-1]"]
        ways += [f"jnp.pad({line}, (2, 0))[:{length}]"]
        return self.rng.choice(ways)
