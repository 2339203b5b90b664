"""The check of each kernel against plain JAX: faults put into the compiler, and no false alarms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from marks import both_engines
from sweep_problems import Pays, Treadmill, paying

import jaxtd as td
from jaxtd.engines.audit import primitives
from jaxtd.engines.audit.reference import Reference, Way
from jaxtd.kernel import Miscompiled
from jaxtd.kernel.back.emitter import Emitter
from jaxtd.kernel.back.instructions import BINARY, Register
from jaxtd.kernel.front import elementwise, maths, operations
from jaxtd.kernel.middle.schedule import Schedule
from jaxtd.runs.memo import Memo

TD0 = td.TD0(alpha=1.0)


@pytest.fixture(autouse=True)
def nothing_compiled(monkeypatch):
    monkeypatch.setattr("jaxtd.runs.programs._by_digest", Memo())
    yield
    primitives._alone.cache_clear()


def replace_operation(monkeypatch, name, rule):
    monkeypatch.setitem(operations.OPERATIONS, name, functools.partial(operations._each, rule))


def assert_caught(*arguments, **options):
    """Return what `auto` gives, having seen that it is XLA's and that "kernel" raises."""
    with pytest.warns(UserWarning, match="XLA.*cannot be trusted"):
        ds = td.sweep(*arguments, **options)
    assert ds.attrs["engine"] == "xla"
    with pytest.raises(Miscompiled):
        td.sweep(*arguments, engine="kernel", **options)
    return ds


class Bins(Pays):
    num_states = 6

    def reset(self, key):
        return jax.random.uniform(key, minval=-0.25, maxval=-0.15)

    def index(self, x):
        return jnp.digitize(x, jnp.array([-0.9, -0.6, -0.3, 0.0, 0.3]))


@pytest.mark.exhaustive
def test_negative_constants_out_of_order_are_caught(monkeypatch):
    def faulty(x):
        pattern = maths.bits(x)
        return (pattern < 0).choose(pattern ^ pattern.high, pattern)

    monkeypatch.setattr(elementwise, "_in_total_order", faulty)
    assert assert_caught(Bins(), TD0, episodes=1).v.values.ravel().tolist() == [0, 0, 0, 1, 0, 0]


class Imagines(td.Agent):
    def init(self, env, key):
        return jnp.zeros((env.num_states, env.num_actions)), jnp.float32(0)

    def values(self, memory):
        return memory[0]

    def act(self, memory, observation, key):
        return 0

    def learn(self, memory, t, key):
        q = memory[0].at[t.before.state, t.action].add(1.0)
        trial = lax.fori_loop(0, 20, lambda i, x: x.at[i, 1].add(100.0), q)
        return td.Update((q, trial[t.after.state, 1]))


def test_a_loop_that_overwrites_what_is_kept_is_caught(monkeypatch):
    readers = Schedule._readers

    def faulty(schedule, node):
        with monkeypatch.context() as patch:
            patch.setattr(schedule, "_roots", set())
            return readers(schedule, node)

    monkeypatch.setattr(Schedule, "_readers", faulty)
    assert assert_caught(td.envs.CliffWalking(), Imagines(), steps=5).q.sum() == 5


class PaysAtTheEnd(Treadmill):
    def step(self, state, action, key):
        ended = state == 50_000
        return td.Step(state + 1, jnp.where(ended, jnp.floor(state / 3), 0), ended)

    def index(self, state):
        return 0 * state


@pytest.fixture
def any_speed(monkeypatch):
    """The audit's budgets are in seconds, and an emulator takes 30 times as many."""
    monkeypatch.setattr("jaxtd.engines.audit.rehearsal.SECONDS_FOR_A_MILESTONE", 60)
    monkeypatch.setattr("jaxtd.engines.compiled.AUDIT_SECONDS", 60)


def test_a_fault_at_the_end_of_a_long_episode_is_caught(monkeypatch, any_speed):
    replace_operation(monkeypatch, "floor", lambda x: x.apply("ceil"))
    assert assert_caught(PaysAtTheEnd(), TD0, episodes=1).mean_return == 16_666


def test_a_fault_that_a_short_sweep_missed_is_caught_by_a_longer_one(monkeypatch, any_speed):
    replace_operation(monkeypatch, "floor", lambda x: x.apply("ceil"))
    assert td.sweep(PaysAtTheEnd(), TD0, steps=2, record=()).attrs["engine"] == "kernel"
    assert_caught(PaysAtTheEnd(), TD0, episodes=1, record=())


def test_a_function_that_is_off_by_more_than_its_last_bits_is_caught(monkeypatch):
    replace_operation(monkeypatch, "exponential", lambda x: maths.exp(x) * 1.0001)
    assert_caught(paying(lambda key: jnp.exp(jax.random.uniform(key))), TD0, episodes=3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("function", [jnp.linalg.det, jnp.linalg.cholesky])
def test_a_factorization_that_is_off_by_more_than_rounding_is_caught(function, monkeypatch):
    replace_operation(monkeypatch, "divide", lambda a, b: a / b * 1.001)
    with pytest.raises(Miscompiled):
        env = paying(lambda key: function(jnp.eye(4) + jax.random.uniform(key)).sum())
        td.sweep(env, TD0, episodes=3, record=(), engine="kernel")


@pytest.mark.parametrize("stage", ["init", "values"])
def test_a_fault_in_the_start_or_the_finish_is_caught(stage, monkeypatch):
    class Floored(td.TD0):
        def init(self, env, key):
            table = super().init(env, key)
            return table.replace(values=jnp.floor(table.values)) if stage == "init" else table

        def values(self, memory):
            return jnp.floor(memory.values) if stage == "values" else memory.values

    replace_operation(monkeypatch, "floor", lambda x: x.apply("ceil"))
    assert assert_caught(Pays(), Floored(alpha=0, initial_value=2.5), episodes=1).v == 2


def test_a_crash_in_the_compiler_is_caught(monkeypatch):
    monkeypatch.setattr(Emitter, "update", lambda *_: {}["missing"])
    assert assert_caught(Pays(), TD0, episodes=2).total_reward == 2


def test_a_width_that_is_wrong_is_never_used(monkeypatch):
    compute = Register.compute

    def faulty(register, node, *args):
        with monkeypatch.context() as patch:
            if register.lanes > 1:
                patch.setitem(BINARY, "sub", BINARY["add"])
            return compute(register, node, *args)

    monkeypatch.setattr(Register, "compute", faulty)
    monkeypatch.setattr("jaxtd.engines.compiled.AUDIT_SECONDS", 0)
    monkeypatch.setattr("jaxtd.engines.cpu.WORTH_COMPILING_SECONDS", -1)
    agent = td.TD0(alpha=0.5)
    td.sweep(Pays(), agent, episodes=2)
    with pytest.warns(UserWarning, match="Keeping to other widths"):
        assert (td.sweep(Pays(), agent, episodes=2, runs=500).v == 0.75).all()


def draw(key, shape=()):
    return jax.random.uniform(key, shape, minval=0.1, maxval=2)


def low_bit(x):
    """A reward that magnifies any difference in the last place."""
    return lax.bitcast_convert_type(x, jnp.int32) % 2


LAST_BITS = {
    "a tie": lambda key: jnp.exp(jnp.log(draw(key))) == draw(key),
    "a normal draw": lambda key: low_bit(jax.random.normal(key)),
    "powers and angles": lambda key: low_bit(jnp.tan(draw(key)) + jnp.cos(99 * draw(key)) ** 3),
    "a long sum": lambda key: low_bit(draw(key, (300,)).sum()),
    "a product": lambda key: low_bit(draw(key, (70,)) @ draw(key, (70,))),
    "a division by a constant": lambda key: low_bit(draw(key) / 3 * 0.7 + 0.1),
    "a subnormal number": lambda key: draw(key) * 1e-30 * 1e-10 > 0,
    "a softmax": lambda key: low_bit(
        jax.nn.log_softmax(draw(key, (5,)))[0] + jax.nn.gelu(draw(key))
    ),
    "other draws": lambda key: jax.random.logistic(key) + jax.random.beta(key, 0.5, 2.0),
    "a convolution": lambda key: low_bit(jnp.convolve(draw(key, (30,)), draw(key, (20,)))[25]),
    "a Poisson draw": lambda key: jax.random.poisson(key, 10 * draw(key)),
    "an ill-conditioned solve": lambda key: low_bit(
        jnp.linalg.solve(1 + draw(key, (3, 3)) / 1e4, draw(key, (3,)))[0]
    ),
    "a factor": lambda key: low_bit(jnp.linalg.cholesky(jnp.eye(4) + draw(key))[3, 2]),
    "a matrix that may have no factor": lambda key: jnp.isnan(
        jnp.linalg.cholesky(draw(key, (4, 3)) @ draw(key, (4, 3)).T)[3, 3]
    ),
    "a long loop": lambda key: low_bit(
        lax.fori_loop(0, 5_000, lambda _, x: x * 0.999 + 0.01, draw(key))
    ),
}


@pytest.mark.routine("softmax|solve")
@pytest.mark.parametrize("name", LAST_BITS)
def test_last_bits_raise_no_alarm(name):
    ds = td.sweep(paying(LAST_BITS[name]), TD0, episodes=500, runs=5, engine="kernel")
    assert ds.mean_return.std() > 0 or name in ("a subnormal number", "a long loop")


@pytest.mark.parametrize("way", Way)
def test_each_way_of_evaluating_is_jax(way):
    def function(x, i, words):
        keys = jax.random.split(jax.random.wrap_key_data(words), 3)
        places = jnp.stack([i, 1, 99, i])
        scanned = lax.scan(lambda c, row: (c + row.max(), c), 0.0, x, reverse=True)
        return (
            (
                x.at[places, 1].add(2),
                x.at[i].set(x[0]),
                x.at[places].get(mode="fill", fill_value=7),
            ),
            (x[places], jnp.sort(x, 0), jnp.cumsum(x[::-1], 1), x.T.argmax(0), scanned),
            (x.astype(jnp.uint8), i >> 33, i // 0, -i % 3, jnp.round(x / 2)),
            jax.random.randint(keys[i % 3], (2,), 0, 9),
        )

    x = np.float32(np.arange(12).reshape(4, 3) * 37 % 11 - 5)
    arguments = x, np.int32(-2), np.uint32([3, 4])
    ours = Reference(function, *arguments)(way, *arguments)
    for actual, expected in zip(
        ours, jax.tree.leaves(function(*map(jnp.asarray, arguments))), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


@both_engines
def test_a_loop_under_a_users_own_vmap(engine):
    def pay(key):
        def first_power_above(limit):
            return lax.while_loop(lambda x: x <= limit, lambda x: 2 * x, 1)

        return jnp.float32(jax.vmap(first_power_above)(jnp.array([0, 5, 100])).sum())

    assert td.sweep(paying(pay), TD0, episodes=1, engine=engine).mean_return == 1 + 8 + 128
