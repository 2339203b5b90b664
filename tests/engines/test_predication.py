"""Predicated code must give what plain JAX gives, one lane at a time."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtd.engines.xla.predication import any_lane, call, when, while_loop

LANES = np.arange(-2, 10, dtype=np.int32)


def branches_write_in_turn(a, b, i):
    first = lambda a, b: (a.at[i].set(a[i + 1]), b)  # noqa: E731
    second = lambda a, b: (a.at[i + 1].add(a[i]), b.at[0].max(a[i]))  # noqa: E731
    return lax.switch(i % 3, [first, second, lambda a, b: (b, a)], a, b)


def one_table_twice(a, b, i):
    return lax.cond(i > 3, lambda x, y: (x.at[1].set(7), y), lambda x, y: (y.at[2].mul(3), x), a, a)


def old_table_outlives_branch(a, b, i):
    return lax.cond(i > 3, lambda: a.at[i].set(-1), lambda: a), a


def nested_loops(a, b, i):
    def outer(j, tables):
        a, b = tables
        a = lax.fori_loop(0, j, lambda k, a: a.at[k].add(b[j]), a)
        return a, lax.cond(j % 2 == 0, lambda: b.at[j].min(1), lambda: b + 1)

    return lax.fori_loop(0, i, outer, (a, b))


def loop_under_a_vmap_of_its_own(a, b, i):
    def doubled(limit):
        return lax.while_loop(lambda x: x[0] < limit, lambda x: x * 2 + 1, jnp.zeros(2, jnp.int32))

    return a.at[:3].set(jax.vmap(doubled)(i * jnp.arange(3))[:, 1].astype(a.dtype)), b


def scan_with_rows(a, b, i):
    return lax.scan(lambda a, x: (a.at[i].add(x), a[i]), a, b, reverse=True)


def clipped_writes(a, b, i):
    numbers = lax.ScatterDimensionNumbers((0,), (), (0,))
    window = lax.scatter(b, (40 * i)[None], a[:3], numbers, mode="clip")
    return a.at[20 * i].set(9, mode="clip"), lax.dynamic_update_slice(window, a[:2], (30 * i,))


def many_indices(a, b, i):
    return a.at[jnp.stack([i, i, 500])].add(1), b.at[i.astype(jnp.uint8)].set(3).at[2:5].set(0)


def costly_branch(a, b, i):
    return lax.cond(i == 5, lambda: (a.at[0].set(b.sum()), jnp.sort(-b)), lambda: (a, b))


def costly_branch_never_taken(a, b, i):
    return lax.cond(i > 99, lambda: (a.at[0].set(b.sum()), b * 2), lambda: (a.at[1].set(4), b))


def guarded_error(a, b, i):
    return eqx.error_if(a, i > 99, "never").at[i].set(1), jax.nn.relu(b - 5)


def random_numbers(a, b, i):
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(3), i))
    second = jnp.where(i > 2, jax.random.split(second), jax.random.fold_in(first, 7))[1]
    other = jax.random.uniform(jax.random.key(1, impl="rbg"))
    a = a.at[jax.random.randint(first, (), 0, 9)].set(other)
    return a, jax.random.uniform(second, b.shape, b.dtype)


def short_reductions(a, b, i):
    row = lax.dynamic_slice(a, (i,), (5,))
    found = [row.sum(), row.max(), row.min(), (row > 4).any(), (row > 4).all()]
    found += [lax.reduce(jnp.where(row > 6, -row, 2.5), 0.0, lambda x, y: x + y, [0])]
    return a.at[:5].set(jnp.cumsum(row)), b.at[:6].set(jnp.stack(found))


def long_sums(a, b, i):
    cube = (a + i).reshape(2, 5, 10)
    a = a.at[:5].set(cube.sum((0, 2))).at[5].set(b[:37].sum())
    return a, b.at[:2].set(cube @ b[:10] @ b[:5]).at[2:12].set(b[:5] @ cube[0])


@pytest.mark.parametrize(
    "function",
    [
        branches_write_in_turn,
        one_table_twice,
        old_table_outlives_branch,
        nested_loops,
        loop_under_a_vmap_of_its_own,
        scan_with_rows,
        clipped_writes,
        many_indices,
        costly_branch,
        costly_branch_never_taken,
        guarded_error,
        random_numbers,
        short_reductions,
        long_sums,
    ],
)
def test_when_agrees_with_plain_jax(function):
    tables = jnp.arange(100, dtype=jnp.float32), jnp.arange(100, dtype=jnp.float32)[::-1]
    plain = jax.jit(function)
    masked = jax.jit(jax.vmap(lambda on, i: when(on, lambda t: function(*t, i), tables)))
    for active in (LANES % 4 != 0, LANES % 4 == 0):
        expected = [
            plain(*tables, i) if on else tables for on, i in zip(active, LANES, strict=True)
        ]
        np.testing.assert_array_equal(np.stack(masked(active, LANES), 1), expected)


def test_while_loop_under_no_one_and_two_vmaps():
    def count_up(n):
        def body(state):
            return state[0] + 1, state[1].at[state[0] % 3].add(state[0])

        return while_loop(lambda state: state[0] < n, body, (0, jnp.zeros(3, int)))[1]

    limits = np.array([[0, 1, 7], [4, 2, 11]])
    expected = [[[sum(range(k, n, 3)) for k in range(3)] for n in row] for row in limits]
    assert count_up(7).tolist() == expected[0][2]
    assert jax.vmap(count_up)(limits[1]).tolist() == expected[1]
    assert jax.vmap(jax.vmap(count_up))(limits).tolist() == expected


def test_an_inactive_lane_does_not_enter_an_endless_loop():
    def halve_to_one(n):
        return lax.while_loop(lambda n: n != 1, lambda n: n // 2, n)

    assert jax.vmap(lambda n: when(n > 0, halve_to_one, n))(jnp.array([0, 8])).tolist() == [0, 1]


def test_any_lane():
    assert jax.vmap(any_lane)(jnp.array([False, True])).all()
    assert not jax.vmap(any_lane)(jnp.array([False, False])).any()


def test_products_are_rounded_before_they_are_added():
    x, y, z = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
    got = jax.jit(lambda *xyz: call(lambda x, y, z: x * y + z, *xyz))(x, y, z)
    np.testing.assert_array_equal(got, x * y + z)
