"""Sweeps whose results release 0.1.0 stored in `data/release_0.1.0`, to pin its bits."""

from pathlib import Path

import numpy as np
from sweep_problems import Conveyor, Corridor

import jaxtd as td

FOLDER = Path(__file__).parent / "data" / "release_0.1.0"
ALPHA = td.vary([0.001, 0.5])
CONTROL = td.Sarsa, td.QLearning, td.ExpectedSarsa, td.DoubleQLearning, td.DoubleExpectedSarsa


def start_value(episode):
    return episode.values[0].max()


def call(env, agent, **options):
    return {"env": env, "agent": agent, "runs": 3, "seed": 7, **options}


RESULTS = {
    "control": call(
        td.envs.CliffWalking(),
        {kind.__name__: kind(alpha=ALPHA) for kind in CONTROL},
        episodes=12,
    ),
    "prediction": call(
        td.envs.RandomWalk(size=7),
        {"TD": td.TD0(alpha=ALPHA), "MC": td.MonteCarlo(alpha=ALPHA, gamma=0.9)},
        episodes=30,
        record=["v", "rms_error", "td_error", "abs_td_error"],
    ),
    "masked": call(
        td.envs.MaximizationBias(reward_std=0),  # The last bits of a normal draw depend on JAX.
        {"Q": td.QLearning(alpha=ALPHA), "fixed": td.QLearning(alpha=0.2)},
        episodes=40,
    ),
    "steps": call(
        td.envs.GridWorld("S..#\n.H..\n...G", slip=td.vary([0.1, 0.3]), step_reward=-0.04),
        td.Sarsa(alpha=td.schedules.Inverse(), policy=td.policies.Softmax(0.5)),
        steps=200,
        max_episode_steps=9,
    ),
    "reduced": call(
        Corridor(),
        td.QLearning(alpha=ALPHA, epsilon=td.schedules.Exponential(1, 0.9999, clock="step")),
        episodes=15,
        record=["episode_return", start_value],
        reduce=True,
        runs=70,
    ),
    "xla": call(Corridor(), td.Sarsa(alpha=ALPHA), episodes=15, engine="xla"),
}

# The last two hold settings that later releases put in other jobs, or run at other values.
CHECKPOINTS = {
    "finished": RESULTS["masked"],
    "half": call(Corridor(), td.Sarsa(alpha=ALPHA), episodes=30, runs=8),
    "half_reduced": RESULTS["reduced"],
    "half_integers": call(Conveyor(length=td.vary([2, 3])), td.TD0(alpha=0.5), episodes=5, runs=8),
    "rounded": call(
        Conveyor(reward=td.vary(np.float32([0.9999999, 0.5]))), td.TD0(alpha=0.5), episodes=5
    ),
}

COMMANDS = {
    "command_prediction": "random-walk --agent td0 --gamma 0.5,1 --episodes 5",
    "command_steps": "cliff-walking --agent sarsa --steps 100 --max-episode-steps 20",
}
"""What followed `jaxtd sweep --alpha 0.1,0.2 --runs 4` to make these checkpoints."""
