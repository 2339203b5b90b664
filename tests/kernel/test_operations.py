"""Each operation of the kernel against XLA, on generated inputs with edge values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_harness import ROWS, assert_matches_xla, assert_same, generate, on_kernel, shaped_like

from jaxtd.kernel import Unsupported
from jaxtd.kernel.back.host import host_cpu

pytestmark = pytest.mark.optimized_xla

BOTH = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max]
COMPARE = [lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne]
BITS = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]


def each(functions, *args):
    return {f.__name__: f(*args) for f in functions}


def pair(dtype):
    return generate(dtype), generate(dtype, seed=1)


@pytest.mark.routine("^(int8|int32|uint32)")
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic(dtype):
    def operations(a, b):
        unary = [lax.neg, lax.sign, lax.bitwise_not, lax.population_count, lax.clz, jnp.abs]
        binary = [*BOTH, *COMPARE, *BITS, *SHIFTS, jnp.floor_divide, jnp.mod]
        constants = [each(binary, a, jnp.asarray(k, dtype)) for k in (0, 5)]
        return each(unary, a), each(binary, a, b), constants, lax.clamp(b, a, b + 3), a**3

    with jax.enable_x64(True):
        assert_matches_xla(operations, *pair(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_float_arithmetic(dtype):
    def operations(a, b):
        unary = [lax.neg, lax.sign, lax.abs, lax.floor, lax.ceil, lax.round, jnp.rint, lax.sqrt]
        tests = [lax.is_finite, jnp.isnan, jnp.signbit]
        return each(unary + tests, a), each(BOTH + COMPARE, a, b), jnp.clip(a, -1, b), a / 4

    with jax.enable_x64(True):
        assert_matches_xla(operations, *pair(dtype))


def test_booleans():
    def operations(a, b):
        return each([*BITS, *COMPARE, jnp.add, jnp.multiply, lax.min, lax.max], a, b), ~a

    assert_matches_xla(operations, *pair(bool))


@pytest.mark.parametrize("source", ["bool", "int8", "int32", "uint32", "int64", "float32"])
def test_conversions(source):
    targets = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"]
    with jax.enable_x64(True):
        assert_matches_xla(lambda x: {t: x.astype(t) for t in targets}, generate(source))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions(dtype):
    def operations(a, b):
        unary = [lax.exp, lax.expm1, lax.log, lax.log1p, lax.tanh, lax.logistic, lax.rsqrt]
        unary += [lax.sin, lax.cos, lax.tan, lax.cbrt, jnp.log2, jnp.exp2]
        return each(unary, a), each([lax.pow, lax.atan2], a, b)

    with jax.enable_x64(True):
        assert_matches_xla(operations, *pair(dtype), rtol=2e-6)


def test_float32_functions_are_within_a_few_last_places():
    rng = np.random.default_rng(0)
    x = np.float32([rng.uniform(-20, 20, 20_000), 10 ** rng.uniform(-30, 30, 20_000)]).T
    names = {"exp": 0, "expm1": 0, "tanh": 0, "sin": 1, "cos": 1, "log": 1, "log1p": 1}
    for results in on_kernel(lambda x: {f: getattr(jnp, f)(x[k]) for f, k in names.items()}, x):
        for name, k in names.items():
            exact = getattr(np, name)(x[:, k].astype(np.float64))
            np.testing.assert_allclose(results[name], exact, rtol=6e-7, atol=2e-11, err_msg=name)


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="it spells these with exp and log")
def test_base_two_is_exact_at_whole_powers_and_close_elsewhere():
    x = np.random.default_rng(0).uniform(-125, 125, 20_000).astype(np.float32)
    for power, log in on_kernel(lambda x: (jnp.exp2(x), jnp.log2(abs(x))), x):
        np.testing.assert_allclose(power, np.exp2(x.astype(np.float64)), rtol=3e-7)
        np.testing.assert_allclose(log, np.log2(abs(x).astype(np.float64)), rtol=3e-7)
    n = np.arange(-126, 128, dtype=np.float32)
    for power, back in on_kernel(lambda n: (jnp.exp2(n), jnp.log2(jnp.exp2(n))), n):
        np.testing.assert_array_equal(power, 2.0 ** n.astype(np.float64))
        np.testing.assert_array_equal(back, n)


def test_bounds_do_not_hide_overflow():
    def operations(a, b):
        small = jnp.clip(a, 0, 70_000)
        wrapped = [small * small, small + (2**31 - 5), (b & 255).astype(jnp.int8), small % 7 - 3]
        return [(x < 0, x.astype(jnp.uint32) < 9, jnp.minimum(x, 2), x >> 3) for x in wrapped]

    assert_matches_xla(operations, *pair("int32"))


@pytest.mark.parametrize("shape", [(2, 2), (3, 4), (9, 3), (30, 10)])
def test_reads_clamp_and_writes_drop(shape):
    constant = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) ** 2

    def operations(table, i, j):
        written = table.at[i, j].set(7).at[j].add(1).at[i, 0].max(j)
        several = jnp.stack([i, j, i])
        return (
            (table[i, j], table[i], table[:, j], jnp.asarray(constant)[i], table[several, 1]),
            (written, written[j], written[i, j], table.at[several, j].add(2)),
            table.at[i].get(mode="fill", fill_value=-1),
            lax.dynamic_update_slice(table, table[:2, :1] + 1, (i, j)),
            jnp.take_along_axis(table, (table[:, :1] + i) % shape[1], 1),
        )

    assert_matches_xla(operations, generate("int32", *shape, seed=2), *pair("int32"))


@pytest.mark.parametrize("shape", [(2, 3), (5, 4), (25, 6)])
def test_shapes_and_reductions(shape):
    def operations(x, i):
        padded = lax.pad(x, 9, [(1, -1, 1), (0, 2, 0)])
        shapes = x.T, x[::-1, 1::2], jnp.concatenate([x, x[:1] * 2]), padded, jnp.roll(x, i, 0)
        sums = x.sum(), x.max(0), x.argmax(1), x.argmin(), (x > 0).any(1), x.T @ x, x[0] @ x[1]
        running = jnp.cumsum(x, 1), lax.cummax(x.ravel(), reverse=True), x.reshape(-1)[i]
        return shapes, sums, running, jnp.sort(x[0]), x.at[:, :].set(x + 1), jnp.eye(5)[i]

    assert_matches_xla(operations, generate("int32", *shape), generate("int32", seed=1))


def test_reductions_and_sorting_with_nan():
    def operations(x):
        return (
            x.max(),
            x.min(),
            x.argmax(),
            jnp.argsort(x),
            jnp.searchsorted(jnp.arange(40.0), x[0]),
        )

    assert_matches_xla(operations, generate("float32", 5))


def as_key(words):
    return jax.random.wrap_key_data(words)


def test_discrete_random_numbers():
    def draws(words):
        a, b, c = jax.random.split(as_key(words), 3)
        return (
            (jax.random.bits(a), jax.random.uniform(b, (3,)), jax.random.bernoulli(c, 0.3)),
            (jax.random.randint(a, (), -3, 11), jax.random.randint(b, (), 0, words[0] % 9)),
            (jax.random.choice(b, 4, p=jnp.array([0.5, 0.25, 0.125, 0.125]))),
            (jax.random.categorical(c, jnp.arange(3.0)), jax.random.permutation(a, 4)),
        )

    assert_matches_xla(draws, generate("uint32", 2))


def test_continuous_random_numbers():
    def draws(words):
        key = as_key(words)
        return jax.random.normal(key), jax.random.normal(key, (40,)), jax.random.exponential(key)

    assert_matches_xla(draws, generate("uint32", 2), rtol=2e-5)


def branches_and_loops(i, x):
    def collatz(state):
        n, steps = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    # Lanes that do not take the branch would never leave its loop.
    steps = lax.cond(
        (i > 0) & (i < 100),
        lambda: lax.while_loop(lambda s: s[0] != 1, collatz, (i, 0))[1],
        lambda: -1,
    )
    chosen = lax.switch(i, [lambda: x[0], lambda: x.sum(), lambda: x[i] // x[1]])
    nested = lax.fori_loop(0, i % 5, lambda k, y: lax.fori_loop(0, k, lambda j, z: z + x[j], y), i)
    return steps, chosen, nested, lax.scan(lambda total, y: (total + y, total), i, x)


@pytest.mark.parametrize(
    "cpu",
    [host_cpu(), shaped_like(4, False), shaped_like(16, True)],
    ids=["host", "NEON", "AVX-512"],
)
def test_control_flow_in_every_shape_of_code(cpu):
    assert_matches_xla(branches_and_loops, generate("int32"), generate("int32", 40), cpu=cpu)


@pytest.mark.skipif("+avx2" not in host_cpu().features, reason="needs AVX2")
def test_code_limited_to_avx2(monkeypatch):
    monkeypatch.setenv("JAXTD_CPU", "haswell")
    assert host_cpu().name == "haswell"
    assert_matches_xla(branches_and_loops, generate("int32"), generate("int32", 40))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: jnp.linalg.eigvalsh(x), "custom_call"),
        (lambda x: x.astype(jnp.float16).astype(jnp.float32) + 1, "f16"),
        (lambda x: jax.pure_callback(np.sin, x, x), "callback"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(function, named):
    with pytest.raises(Unsupported, match=rf"{named}.* at .*test_operations.py:\d+"):
        next(on_kernel(function, np.ones((ROWS, 2, 2), np.float32)))


def test_a_complex_constant_is_refused_and_is_no_fault_of_the_compiler():
    with pytest.raises(Unsupported, match="complex"):
        next(on_kernel(lambda x: abs(x + 1j), generate("float32")))


def operands_of(dtype):
    """Edge values and ordinary ones, of both signs."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype == "float32":
        return np.float32([0, 1, -1, 0.25, -2.5, 4, np.inf, -np.inf, np.nan, -3e38])
    info = np.iinfo(dtype)
    return np.array([0, 1, -1, 5, -3, info.bits, info.min, info.max]).astype(dtype)


def in_total_order(a, b):
    return jnp.searchsorted(jnp.asarray(a)[None], b), jnp.argsort(jnp.stack([a, b]))


def choices(a, b):
    return jnp.where(a < b, a, b), jnp.where(a < b, b, a), lax.clamp(a, b, a), lax.clamp(b, a, b)


def conversions(a):
    return [a.astype(t) for t in ("bool", "int8", "uint8", "int32", "uint32", "float32")]


def reinterpreted(a):
    return lax.bitcast_convert_type(lax.bitcast_convert_type(a, "float32"), "uint32")


INTEGER_UNARY = [lax.neg, lax.sign, lax.bitwise_not, lax.population_count, lax.clz, jnp.abs]
FLOAT_UNARY = [lax.neg, lax.sign, lax.abs, lax.floor, lax.ceil, lax.round, jnp.rint, lax.sqrt]
FLOAT_UNARY += [lax.is_finite, jnp.isnan, jnp.signbit, lax.exp, lax.expm1, lax.log, lax.log1p]
FLOAT_UNARY += [lax.tanh, lax.logistic, lax.rsqrt, lax.sin, lax.cos, lax.tan, lax.cbrt]
INTEGER_BINARY = [*BOTH, *BITS, *SHIFTS]
FOLDED = {
    "bool": ([lax.bitwise_not], [*BITS, jnp.add, jnp.multiply, lax.min, lax.max]),
    "int8": (INTEGER_UNARY, INTEGER_BINARY),
    "int32": ([*INTEGER_UNARY, reinterpreted], INTEGER_BINARY),
    "uint32": (INTEGER_UNARY, INTEGER_BINARY),
    "float32": (FLOAT_UNARY, [*BOTH, lax.pow, lax.atan2]),
}


@pytest.mark.routine("^(int32|float32)")
@pytest.mark.parametrize("dtype", FOLDED)
def test_every_operation_with_constant_operands(dtype):
    """Folding is a second implementation. XLA is given the same values as data."""
    values, (unary, binary) = operands_of(dtype), FOLDED[dtype]

    def operations(a, b):
        return each([*binary, *COMPARE, in_total_order, choices], a, b)

    def alone(a):
        return each([*unary, conversions], a)

    on_pairs, on_each = jax.jit(jax.vmap(operations)), jax.jit(jax.vmap(alone))
    for k, other in zip(values, np.roll(values, 3), strict=True):

        def folded(x, k=k, other=other):
            k, other = lax.optimization_barrier((k, other))  # Or JAX would fold some itself.
            both = operations(k, k), operations(k, other), operations(other, k)
            return alone(k), operations(k, x), operations(x, k), both

        k, other = (np.full_like(values, x) for x in (k, other))
        both = on_pairs(k, k), on_pairs(k, other), on_pairs(other, k)
        expected = on_each(k), on_pairs(k, values), on_pairs(values, k), both
        assert_same(next(on_kernel(folded, values)), expected, 2e-6)


@pytest.mark.parametrize("length", [2, 5, 40])
def test_a_search_among_constants(length):
    edges = np.linspace(-4, 1, length, dtype=np.float32)
    assert_matches_xla(lambda x: jnp.digitize(x, edges), generate("float32"))


@pytest.mark.parametrize("shape", [(2, 2), (9, 3), (30, 10)])
def test_constant_indices_and_tables(shape):
    constant = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 5

    def operations(table, x):
        results = []
        for i in map(jnp.int32, (-99, -1, 1, 99)):
            written = [t.at[i, 1].add(x).at[1, i].set(3) for t in (table, jnp.asarray(constant))]
            results += [table[i], written, lax.dynamic_update_slice(table, constant[:1], (i, i))]
        fixed = jnp.asarray(constant)
        return results, fixed.sum(0), fixed.argmin(), jnp.sort(-fixed[0]), fixed[0] @ fixed[1]

    assert_matches_xla(operations, generate("float32", *shape), generate("float32"))


@pytest.mark.routine("^(2|7|17|100)$")
@pytest.mark.parametrize("length", [2, 7, 16, 17, 100])
def test_sorts_are_stable_at_any_length(length):
    def function(x, y):
        return jnp.argsort(x % 5), jnp.sort(y, axis=0), jnp.argsort(y, axis=0, descending=True)

    assert_matches_xla(function, generate("int32", length), generate("float32", length, 2))


@pytest.mark.routine("float")
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_the_largest_few_with_ties_and_edge_values(dtype):
    def operations(x):
        return lax.top_k(x, 3), lax.top_k(x[:17], 16), lax.top_k(x.reshape(2, -1), 2)

    assert_matches_xla(operations, generate(dtype, 70))


def test_slices_of_one_array_joined_in_any_order():
    def operations(x):
        rows, columns = (x[5:, :4], x[:1, 2:6], x[2:4, 1:5]), (x[1:, 6:], x[:-1, :0], x[:-1, :3])
        return jnp.concatenate(rows), jnp.concatenate(columns, 1), jnp.roll(x, (2, -3), (0, 1))

    assert_matches_xla(operations, generate("int32", 20, 9))
