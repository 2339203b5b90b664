"""A whole environment and agent from a seed, as the source of a module."""

import random
import textwrap
from typing import NamedTuple

from .expressions import SCALARS, Table
from .statements import Statements, lines, pruned

DTYPES = ("float32", "float32", "float32", "int32", "int32", "bool_", "int8", "uint8", "uint32")
# Either side of each size at which the kernel changes how it holds or walks an array.
LENGTHS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 30, 65, 83)

SOURCE = """\
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxtd as td


def coarse(x):
    return jnp.clip(jnp.round(jnp.float32(x) * 8) / 8, -30, 30)


def noise(key, shape, dtype):
    ramp = jnp.cumsum(jnp.ones(shape, jnp.uint32), 0) * 7 + jnp.arange(shape[-1], dtype=jnp.uint32)
    return (jnp.int32((ramp * jax.random.key_data(key)[0] >> 9) % 23) - 9).astype(dtype)


def both(flag, first, second, carried):
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), first(carried), second(carried))


def until(most, body, carried):
    def goes_on(loop):
        return (loop[0] < most) & (loop[1][0].ravel()[0] % 7 != 6)

    return lax.while_loop(goes_on, lambda loop: (loop[0] + 1, body(*loop)), (0, carried))[1]


def each_until(limits, x):
    def one(limit):
        return lax.while_loop(lambda v: v[0] < limit, lambda v: (v[0] + 1, v[1] * 3 + 1), (0, x))

    return jax.vmap(one)(limits % 4)[1].sum()


def fixed(length, dtype):
    return (np.arange(length) * 37 % 23 - 9).astype(dtype)


def scan(turns, body, carried):
    carried, seen = lax.scan(lambda now, turn: (body(turn, now), now[0]), carried, turns)
    return carried, seen[turns[0] % len(seen)]


class World(td.Env):
    scale: float
    own: np.ndarray
    num_states, num_actions = {states}, {actions}

    def reset(self, key):
        return {world_start}

    def index(self, state):
        return (state[0] + state[1]) % {states}

    def legal_actions(self, state):
        return {legal}

    def step(self, state, action, key):
        {world_names} = state
        i0 += action + 1
        own = jnp.asarray(self.own)
{step}
        return td.Step(({world_names}), coarse(x0 + i1 % 5), (i0 ^ i2) % 6 == 0)


class Learner(td.Agent):
    rate: float

    def init(self, env, key):
        return {learner_start}

    def values(self, memory):
        return memory[{scalars}]

    def act(self, memory, seen, key):
        {learner_names} = memory
        s, n = seen.state, seen.step
        liked = jnp.arange({actions}) == {action} % {actions}
        return jnp.where(seen.legal, coarse(q[s]) + 9 * liked, -jnp.inf).argmax()

    def learn(self, memory, t, key):
        {learner_names} = memory
        s, n, a, after = t.before.state, t.before.step, t.action, t.after.state
{learn}
        return td.Update(({learner_names}), error=x0)
"""


class Program(NamedTuple):
    """The parts of the source. Only the two lists of statements are shrunk."""

    fields: dict
    step: tuple
    learn: tuple

    def source(self):
        bodies = {
            name: textwrap.indent("\n".join(lines(getattr(self, name))), 8 * " ")
            for name in ("step", "learn")
        }
        return SOURCE.format(**self.fields, **bodies)

    def smaller(self):
        yield from (self._replace(step=each) for each in pruned(self.step))
        yield from (self._replace(learn=each) for each in pruned(self.learn))


def generate(seed):
    rng = random.Random(seed)
    states = rng.choice([1, 2, 5, 12, 48])
    actions = rng.choice([1, 2, 3, 4, 4, 5, 8, 17, rng.randint(1, 100), 100])
    world = _tables(rng, "w", [])
    learner = _tables(rng, "t", [Table("q", (states, actions), "float32")])
    choosing = Statements(rng, learner, ["s", "n"], ["self.rate"])
    learning = Statements(rng, learner, ["s", "n", "a", "after"], ["self.rate", "t.reward"])
    masked = f"(jnp.arange({actions}) + state[2]) % 3 != 0"
    fields = {
        "states": states,
        "actions": actions,
        "scalars": len(SCALARS),
        "legal": f"(jnp.arange({actions}) == 0) | ({rng.choice([masked, 'True'])})",
        "action": choosing.integer(),
    }
    for owner, tables in {"world": world, "learner": learner}.items():
        starts = [f"noise(key, (7,), jnp.{dtype})[{k}]" for k, dtype in enumerate(SCALARS.values())]
        starts += [f"noise(key, {table.shape}, jnp.{table.dtype})" for table in tables]
        fields[f"{owner}_start"] = ", ".join(starts)
        fields[f"{owner}_names"] = ", ".join([*SCALARS, *(table.name for table in tables)])
    world = [*world, Table("own", (20,), "int32")]
    step = Statements(rng, world, ["action"], ["self.scale"]).several(rng.choice([0, 0, 1, 3]), 2)
    return Program(fields, step, learning.several(rng.randint(2, 4), rng.choice([2, 2, 3])))


def _tables(rng, letter, tables):
    for number in range(rng.randint(1, 2)):
        shape = tuple(rng.choice(LENGTHS[: (12, 8, 5)[k]]) for k in range(rng.choice([1, 2, 2, 3])))
        fresh = Table(f"{letter}{number}", tuple(rng.sample(shape, len(shape))), rng.choice(DTYPES))
        twin = tables and rng.random() < 0.5
        tables.append(tables[-1]._replace(name=fresh.name) if twin else fresh)
    return tables
