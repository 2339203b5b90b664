import numpy as np
import pytest
from marks import xla_if_exhaustive
from sweep_problems import Conveyor, Corridor

import jaxtd as td
from jaxtd.envs import CliffWalking, Switching

pytestmark = pytest.mark.traced_once

AGENT = td.QLearning(alpha=0.5)


@xla_if_exhaustive
def test_it_changes_at_its_steps_even_within_an_episode(engine):
    later = Switching(Conveyor(reward=10.0), Conveyor(reward=100.0), at_step=7)
    env = Switching(Conveyor(reward=1.0), later, at_step=td.vary([0, 4]))
    ds = td.sweep(env, AGENT, steps=9, every=1, record="cumulative_reward", engine=engine)
    paid = [[10] * 7 + [100] * 2, [1] * 4 + [10] * 3 + [100] * 2]
    np.testing.assert_array_equal(ds.cumulative_reward.sel(run=0), np.cumsum(paid, 1))


def test_until_then_a_run_is_the_first_worlds_own():
    env = Switching(Corridor(slip=0.3), Corridor(slip=0.9), at_step=200)
    td.check_env(env)
    alone, within = (td.sweep(x, AGENT, steps=200, runs=4).q for x in (env.before, env))
    np.testing.assert_array_equal(alone, within)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: Switching(Corridor(), CliffWalking(), at_step=5), "num_states is 5 before"),
        (lambda: Switching(Corridor(), Corridor(), at_step=-1), "at_step"),
        (lambda: Switching(Corridor(), "maze", at_step=1), "after must be"),
        (lambda: Switching(Corridor(), Corridor(), at_step=1).reset(None), "as_of"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_an_observation_that_only_the_second_world_has():
    class Mirrored(td.envs.RandomWalk):
        def observe(self, state):
            return 4 - state

    agent = td.TD0(alpha=0.1, features=td.features.TileCoding(0, 4))
    envs = Mirrored(), Switching(td.envs.RandomWalk(), Mirrored(), at_step=0)
    np.testing.assert_array_equal(*(td.sweep(x, agent, episodes=9).weights for x in envs))
