"""A sweep sees users' code as it is at that call, and nothing else that the process holds."""

import dataclasses
import functools
import os
import random
import sys
import threading
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from marks import xla_if_exhaustive
from sweep_problems import Corridor, Pays, assert_same_bits, output_of, paying, python

import jaxtd as td
from jaxtd.engines.cpu import KernelEngine
from jaxtd.runs.memo import Memo

TD0 = td.TD0(alpha=0.5)
OUTSIDE = {"pay": 1.0, "table": np.ones(40, np.float32)}

CALLS = {
    "kernel": lambda env, agent=TD0, **x: td.sweep(env, agent, episodes=2, engine="kernel", **x),
    "xla": lambda env, agent=TD0, **x: td.sweep(env, agent, episodes=2, engine="xla", **x),
    "train": lambda env, agent=TD0, **x: td.train(env, agent, jax.random.key(0), episodes=2, **x),
}


def read_pay(*_):
    return jnp.float32(OUTSIDE["pay"])


READERS = {
    "a global": read_pay,
    "a jitted helper": jax.jit(read_pay),
    "a branch": lambda key: jax.lax.cond(jax.random.bernoulli(key), read_pay, read_pay),
    "an array": lambda key: jnp.asarray(OUTSIDE["table"])[jax.random.bits(key) % 40],
}


@pytest.mark.routine("kernel|a global")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("reader", READERS)
def test_a_changed_value_is_seen(reader, call):
    env = paying(READERS[reader])
    for pay in (1.0, 2.0, 1.0):
        OUTSIDE["pay"] = OUTSIDE["table"][:] = pay
        assert CALLS[call](env).mean_return == pay


@pytest.mark.exhaustive
def test_a_changed_value_is_seen_by_records_schedules_models_and_simulations():
    class Modelled(td.envs.FiniteEnv):
        num_states = num_actions = 1

        def transition(self, state, action, outcome):
            return td.Step(state, READERS["a jitted helper"](), True)

    agent = td.TD0(alpha=td.schedules.Custom(lambda n: OUTSIDE["pay"], clock="step"))
    for pay in (0.5, 0.25):
        OUTSIDE["pay"] = pay
        ds = td.sweep(td.envs.RandomWalk(size=1, left_reward=1), agent, episodes=1)
        assert ds.v == pay
        assert td.sweep(td.envs.RandomWalk(), TD0, episodes=1, record=read_pay).read_pay == pay
        assert td.exact.solve(Modelled()).start_value == pay
        assert td.batch.simulate(Modelled(), 1).reward.item() == pay


def test_code_is_not_reused_once_its_constants_have_been_overwritten():
    def reading(table):
        return paying(lambda key: jnp.asarray(table)[jax.random.bits(key) % 30])

    first = np.full(30, 3, np.float32)
    td.sweep(reading(first), TD0, episodes=1)
    second, first[:] = first.copy(), 0
    assert td.sweep(reading(second), TD0, episodes=1, engine="xla").mean_return == 3


def test_code_that_traces_alike_is_compiled_once(monkeypatch):
    built, build = [], KernelEngine.__init__
    monkeypatch.setattr("jaxtd.runs.programs._by_digest", Memo())
    monkeypatch.setattr(KernelEngine, "__init__", lambda *x: built.append(build(*x)))
    for pay in (17.0, 17.0, 18.0, 17.0):
        assert td.sweep(paying(lambda key, pay=pay: pay), TD0, episodes=1).mean_return == pay
    assert len(built) == 2


@pytest.mark.exhaustive
def test_a_new_callback_is_the_one_that_is_called():
    for seen in ([], []):
        env = paying(lambda key, seen=seen: jax.debug.callback(seen.append, 1) or 1.0)
        td.sweep(env, TD0, episodes=1, engine="xla")
        assert len(seen) == 1


def test_train_may_close_over_what_is_traced():
    def mean_return(pay):
        return CALLS["train"](paying(lambda key: pay)).mean_return

    assert jax.jit(jax.vmap(mean_return))(jnp.float32([1, 5])).tolist() == [1, 5]


RNG, OWN = np.random.default_rng(0), random.Random(0)


@dataclasses.dataclass(slots=True)
class Holder:
    rng: object


HOLDER, LIST, BOUND = Holder(np.random.RandomState(0)), [RNG], functools.partial(RNG.uniform, 0, 1)
NESTED, PLAIN = {"parts": [{"rng": RNG}]}, types.SimpleNamespace(rng=RNG)
HIDDEN = iter(RNG.random, None)

# All but the last two nearly always give the same trace, so only seeing the draw can catch them.
DRAWS = {
    "a generator": lambda key: RNG.random() < 2,
    "NumPy's own": lambda key: np.random.random() < 2,
    "Python's own": lambda key: random.gauss(0, 1) < 99,
    "an instance": lambda key: OWN.random() < 2,
    "the system's": lambda key: random.SystemRandom().random() < 2,
    "a new one": lambda key: np.random.default_rng().random() < 2,
    "a new, seeded one": lambda key: np.random.default_rng(0).random(),
    "an attribute": lambda key: HOLDER.rng.rand() < 2,
    "an item": lambda key: LIST[0].random() < 2,
    "an item of an item": lambda key: NESTED["parts"][0]["rng"].random() < 2,
    "of what a call gives": lambda key: (lambda: PLAIN)().rng.random() < 2,
    "a partial": lambda key: BOUND() < 2,
    "SciPy": lambda key: scipy.stats.uniform.rvs() < 2,
    "a hidden one": lambda key: next(HIDDEN),
    "the system itself": lambda key: int.from_bytes(os.urandom(3)),
}


@pytest.mark.parametrize("call", ["kernel", "train"])
@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_is_refused(name, call):
    with pytest.raises(ValueError, match="random generator.*only once"):
        CALLS[call](paying(DRAWS[name]))


def test_a_draw_in_an_agent_or_a_record_names_its_line():
    class Jittery(td.QLearning):
        def next_value(self, ahead):
            return ahead.max() + RNG.normal()

    for options in ({"agent": Jittery(alpha=0.5)}, {"record": {"x": lambda _: RNG.normal()}}):
        with pytest.raises(ValueError, match=r"test_tracing.py, line \d+: this line draws"):
            CALLS["kernel"](Pays(), **options)


def test_a_draw_is_refused_while_another_thread_starts_and_ends_a_trace():
    def pay(key):
        other = threading.Thread(target=CALLS["kernel"], args=[paying(read_pay)])
        other.start()
        other.join()
        return RNG.random() < 2

    with pytest.raises(ValueError, match="this line draws"):
        CALLS["kernel"](paying(pay))


def test_an_import_may_draw_but_a_sweep_inside_one_may_not(tmp_path, monkeypatch):
    draws = "import random\ndef draw(key): return float(random.random() < 2)\n"
    (tmp_path / "drawn_table.py").write_text(f"{draws}PAY = draw(None)")
    sweep = "from sweep_problems import SARSA, paying, td\ntd.sweep(paying(draw), SARSA, steps=2)"
    (tmp_path / "drawing_study.py").write_text(draws + sweep)
    monkeypatch.syspath_prepend(tmp_path)
    assert CALLS["kernel"](paying(lambda key: __import__("drawn_table").PAY)).mean_return == 1
    with pytest.raises(ValueError, match="drawing_study.py, line 2: this line draws"):
        __import__("drawing_study")


def test_a_debugger_sees_a_users_code_and_no_monitor_is_left():
    called, previous = set(), sys.gettrace()
    sys.settrace(lambda frame, *_: called.add(frame.f_code))
    try:
        CALLS["kernel"](paying(read_pay))
    finally:
        sys.settrace(previous)
    assert read_pay.__code__ in called
    assert "jaxtd" not in map(sys.monitoring.get_tool, range(6))


def test_another_threads_draws_are_no_fault():
    def pay(key):
        for draw in (np.random.random, random.random, lambda: RNG.random()):
            other = threading.Thread(target=draw)
            other.start()
            time.sleep(0.001)
            other.join()
        return np.float32(0) * jax.random.normal(key) + 3

    assert CALLS["kernel"](paying(pay)).mean_return == 3
    assert CALLS["train"](paying(pay)).mean_return == 3


@pytest.mark.exhaustive
@xla_if_exhaustive
def test_jaxs_own_settings_change_nothing(engine, tmp_path):
    code = """
import sys, jax, jaxtd as td
from sweep_problems import SARSA, paying
own = paying(lambda key: jax.random.gumbel(key) + jax.random.uniform(jax.random.key(1)))
envs = {"ours": td.envs.MaximizationBias(), "own": own}
td.save(td.sweep(envs, SARSA, episodes=9, engine=sys.argv[2]), sys.argv[1])
"""
    odd = {"JAX_THREEFRY_PARTITIONABLE": "0", "JAX_DEFAULT_PRNG_IMPL": "rbg"}
    odd |= {"JAX_RANDOM_SEED_OFFSET": "5", "JAX_HIGH_DYNAMIC_RANGE_GUMBEL": "1"}
    both = python(code, tmp_path / "plain", engine), python(code, tmp_path / "odd", engine, **odd)
    assert [output_of(process) for process in both] == ["", ""]
    assert_same_bits(td.load(tmp_path / "odd"), td.load(tmp_path / "plain"))


@pytest.mark.parametrize("call", CALLS)
def test_a_state_needs_no_equality(call):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(eq=False)
    class State:
        x: jax.Array

    class Boxed(Pays):
        def reset(self, key):
            return State(jnp.int32(0)), key

        def index(self, state):
            return state[0].x

    td.check_env(Boxed(), steps=1)
    assert CALLS[call](Boxed()).total_reward == 2


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_agents_are_random_with_keys_straight_from_seeds(make_key):
    zero, keys = jnp.int32(0), jax.vmap(make_key)(jnp.arange(4_000))
    seen = td.Observation(zero, jnp.ones(2, bool), zero, zero)
    agent = td.DoubleQLearning(alpha=1.0)
    memory = agent.init(Corridor(), keys[0])
    step = td.Transition(seen, zero, jnp.float32(1), seen, jnp.bool_(True), jnp.bool_(False))
    actions = jax.vmap(lambda key: agent.act(memory, seen, key))(keys)
    coins = jax.vmap(lambda key: agent.learn(memory, step, key).memory.values[0, 0, 0])(keys)
    assert (actions.mean(), coins.mean()) == pytest.approx((0.5, 0.5), abs=0.03)


def test_a_schedule_that_leaves_its_range_stops_the_sweep():
    falling = td.schedules.Custom(lambda n: 1 - n / 5, clock="step")
    for fields in ({"alpha": falling}, {"alpha": 0.5, "epsilon": falling}):
        td.sweep(Corridor(), td.QLearning(**fields), steps=4)
        with pytest.raises(td.SweepError, match="schedule left its range"):
            td.sweep(Corridor(), td.QLearning(**fields), steps=9)
