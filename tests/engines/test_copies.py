"""A step that makes the kernel copy a whole table is reported once, with its line."""

import inspect
import warnings

import jax
import pytest

import jaxtd as td
from scripts.benchmarks import workloads
from scripts.benchmarks.workloads import Learner, moved, parts


class JudgesByOldValues(Learner):
    def learn(self, memory, t, key):
        old = memory["q"]
        q = jax.lax.fori_loop(0, 20, lambda _, q: moved(q, *parts(t)), old)
        return td.Update({"q": q}, error=old[q[0].argmax()].max())


class KeepsThePrevious(Learner):
    def extras(self, q):
        return {"previous": q}

    def learn(self, memory, t, key):
        q = memory["q"].at[t.before.state, t.action].add(memory["previous"][0, 0] - 1)
        return td.Update({"q": q, "previous": memory["q"]})


def messages(agent, env=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            td.sweep(
                env or td.envs.CliffWalking(),
                agent,
                episodes=1,
                max_episode_steps=3,
                record="td_error",
            )
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(("agent", "offset"), [(JudgesByOldValues, 2), (KeepsThePrevious, 1)])
def test_a_copy_is_reported_once(agent, offset):
    (message,) = messages(agent())
    line = inspect.getsourcelines(agent.learn)[1] + offset
    assert f"copies all 192 entries of memory['q'] at {__file__}:{line}," in message


@pytest.mark.parametrize("name", ["Traces", "Backwards", "Prioritized"])
def test_work_that_the_user_asked_for_is_not(name):
    assert not messages(getattr(workloads, name)())


def test_a_short_loop_needs_no_copy_for_the_old_values():
    class Short(Learner):
        def learn(self, memory, t, key):
            old = memory["q"]
            q = jax.lax.fori_loop(0, 5, lambda _, q: moved(q, *parts(t)), old)
            return td.Update({"q": q}, error=old[q[0].argmax()].max())

    assert not messages(Short())


def test_nor_is_a_sort():
    class Sorts(Learner):
        def learn(self, memory, t, key):
            q = moved(memory["q"], *parts(t))
            return td.Update({"q": q}, error=q.ravel().sort()[7])

    assert not messages(Sorts())


def test_nor_is_a_long_row():
    assert not messages(workloads.Successors(), td.envs.WindyGridworld())
