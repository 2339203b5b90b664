"""The problems that are timed, and one piece of work as jaxtd and as Numba do it."""

import dataclasses
import functools

import gymnasium
import numpy as np

import jaxtd as td
from examples import cart_pole
from examples.cliff import Cliff
from examples.slippery_lake import SlipperyLake

from . import numba_multistep, numba_td, numba_tiles, numba_workloads, workloads

AGENTS = {
    "sarsa": td.Sarsa,
    "q_learning": td.QLearning,
    "expected_sarsa": td.ExpectedSarsa,
    "double_q": td.DoubleQLearning,
    "double_expected_sarsa": td.DoubleExpectedSarsa,
    "td0": td.TD0,
    "monte_carlo": td.MonteCarlo,
}
FIGURE_ALPHAS = tuple(np.linspace(0.1, 1, 19))


def _gymnasium(name, **options):
    """Numba reads Gymnasium's own table, so that it checks `from_gymnasium` too."""
    env = gymnasium.make(name, **options)
    starts = np.flatnonzero(env.unwrapped.initial_state_distrib)
    return td.envs.from_gymnasium(env), numba_td.from_outcomes(env.unwrapped.P, starts)


def _with_own_model(env):
    model = env.model()
    cumulative = model.probability.cumsum(-1)
    cumulative /= np.maximum(cumulative[..., -1:], 1e-30)
    return env, numba_td.Model(
        np.ascontiguousarray(cumulative, np.float32),
        np.ascontiguousarray(np.where(model.terminated, 0, model.next_state), np.int32),
        np.ascontiguousarray(model.reward, np.float32),
        np.ascontiguousarray(model.terminated),
        np.flatnonzero(model.start).astype(np.int32),
    )


def _random_mdp(states):
    random, shape = np.random.default_rng(0), (states, 4, 3)
    model = td.Model(
        probability=random.dirichlet(np.ones(3), shape[:2]),
        next_state=random.integers(states, size=shape),
        reward=random.normal(size=shape),
        terminated=random.random(shape) < 0.01,
        start=np.full(states, 1 / states),
        legal=np.ones(shape[:2], bool),
    )
    return _with_own_model(td.envs.TabularMDP(model))


PROBLEMS = {
    "cliff": lambda: (td.envs.CliffWalking(), numba_td.cliff_walking()),
    "user's cliff": lambda: (Cliff(), numba_td.cliff_walking()),
    "user's lake": lambda: (SlipperyLake(), problem("FrozenLake 8×8")[1]),
    "random walk": lambda: _with_own_model(td.envs.RandomWalk()),
    "random walk of 19": lambda: _with_own_model(td.envs.RandomWalk(19)),
    "random walk of 27": lambda: _with_own_model(td.envs.RandomWalk(27)),
    "maximization bias": lambda: (td.envs.MaximizationBias(), numba_td.maximization_bias()),
    "FrozenLake": lambda: _gymnasium("FrozenLake-v1"),
    "FrozenLake 8×8": lambda: _gymnasium("FrozenLake-v1", map_name="8x8"),
    "slippery cliff": lambda: _gymnasium("CliffWalking-v1", is_slippery=True),
    "Taxi": lambda: _gymnasium(
        next(name for name in gymnasium.registry if name.startswith("Taxi"))
    ),
    "open grid of 15 × 15": lambda: _with_own_model(
        td.envs.GridWorld("\n".join(["S" + "." * 14, *["." * 15] * 13, "." * 14 + "G"]))
    ),
    "777 states": lambda: _random_mdp(777),
    "100,000 states": lambda: _random_mdp(100_000),
}


@functools.cache
def problem(name):
    """Return the problem as an environment, and as a model for Numba."""
    return PROBLEMS[name]()


@dataclasses.dataclass(frozen=True)
class Case:
    """Each method returns what every run learned and its steps, shaped (alpha, run).

    What a run learned is its mean return in control, and V of the start in prediction.
    """

    problem: str
    algorithm: str
    runs: int
    episodes: int
    alphas: tuple = (0.5,)
    gamma: float = 1.0
    power: float = 0.0
    """If not 0, α decays as 1/visits^power."""
    record: tuple | None = ()
    reduce: bool = False

    def scaled(self, scale):
        """Return a case with `scale` times the work, by changing the larger count."""
        name = "runs" if self.runs >= self.episodes else "episodes"
        return dataclasses.replace(self, **{name: max(round(getattr(self, name) * scale), 1)})

    def rehearsal(self):
        """Return a case that compiles the same code."""
        return dataclasses.replace(self, episodes=1)

    def agent(self):
        alpha = td.vary(self.alphas, name="alpha")
        if self.power:
            alpha = td.schedules.Inverse(alpha, self.power)
        return AGENTS[self.algorithm](alpha=alpha, gamma=self.gamma)

    def time_limit(self):
        return problem(self.problem)[0].time_limit()

    def with_jaxtd(self, engine, device="cpu"):
        (env, model), agent = problem(self.problem), self.agent()
        predicts = agent.table == "v"
        ds = td.sweep(
            env, agent, episodes=self.episodes, runs=self.runs, engine=engine, device=device,
            record=("v",) if predicts else self.record, progress=False,
            max_episode_steps=self.time_limit(), reduce=self.reduce,
        )  # fmt: skip
        learned = ds.v.isel(state=model.start_states[0]) if predicts else ds.mean_return
        return learned.values, ds.steps.values

    def with_numba(self):
        result = self._numba_sweep(
            problem(self.problem)[1], episodes=self.episodes, runs=self.runs, gamma=self.gamma,
            max_steps=self.time_limit() or 2**62,
        )  # fmt: skip
        return result.start_value if self.agent().table == "v" else result.mean_return, result.steps

    def _numba_sweep(self, model, **options):
        return numba_td.sweep(model, self.algorithm, self.alphas, power=self.power, **options)


@dataclasses.dataclass(frozen=True)
class Beyond(Case):
    """An agent by its class name, or Q-learning with "UCB", and one field of its own."""

    field: str = ""
    value: float = 0
    limit: int | None = None

    def agent(self):
        own = {self.field: self.value}
        if self.algorithm == "UCB":
            own = {"policy": td.policies.UCB(**own)}
        kind = getattr(td, self.algorithm, td.QLearning)
        return kind(alpha=td.vary(self.alphas), gamma=self.gamma, **own)

    def time_limit(self):
        return self.limit or super().time_limit()

    def _numba_sweep(self, model, **options):
        return numba_multistep.sweep(model, self.algorithm, *self.alphas, self.value, **options)


@dataclasses.dataclass(frozen=True)
class Tiles:
    """Sarsa, or with `lam` Sarsa(λ), on eight tilings."""

    problem: str
    runs: int
    episodes: int
    lam: float | None = None
    tiles: int = 8
    alpha: float = 0.3 / 8

    def scaled(self, scale):
        return dataclasses.replace(self, episodes=max(round(self.episodes * scale), 1))

    def rehearsal(self):
        return dataclasses.replace(self, episodes=1)

    def _task(self):
        if self.problem == "CartPole":
            return cart_pole.CartPole(), cart_pole.LOW, cart_pole.HIGH, 0.1, 0.99
        env = td.envs.MountainCar()
        return env, env.low, env.high, 0.0, 1.0

    def with_jaxtd(self, engine, device="cpu"):
        env, low, high, epsilon, gamma = self._task()
        kind = td.Sarsa if self.lam is None else functools.partial(td.SarsaLambda, lam=self.lam)
        features = td.features.TileCoding(low, high, numba_tiles.TILINGS, self.tiles)
        agent = kind(alpha=self.alpha, epsilon=epsilon, gamma=gamma, features=features)
        options = {"engine": engine, "device": device, "record": (), "progress": False}
        ds = td.sweep(env, agent, episodes=self.episodes, runs=self.runs, **options)
        return ds.mean_return.values[None], ds.steps.values

    def with_numba(self):
        env, _, _, epsilon, gamma = self._task()
        rates = {"epsilon": epsilon, "gamma": gamma, "limit": env.time_limit()}
        return numba_tiles.sweep(**dataclasses.asdict(self), **rates)


@dataclasses.dataclass(frozen=True)
class Workload:
    """A class from `workloads` on a built-in problem, or under Q-learning if it is a problem."""

    name: str
    problem: str | None
    steps: int
    runs: int = 512

    def scaled(self, scale):
        return dataclasses.replace(self, steps=max(round(self.steps * scale), 1))

    def rehearsal(self):
        return dataclasses.replace(self, steps=1)

    def pair(self):
        own = getattr(workloads, self.name)()
        if self.problem:
            return problem(self.problem)[0], own
        return own, td.QLearning(alpha=workloads.ALPHA, gamma=workloads.GAMMA)

    def with_jaxtd(self, engine, device="cpu"):
        ds = td.sweep(
            *self.pair(), steps=self.steps, runs=self.runs, engine=engine, device=device, record=(),
            progress=False,
        )  # fmt: skip
        return ds.total_reward.values[None], ds.steps.values

    def with_numba(self):
        model = problem(self.problem or "cliff")[1]
        totals = numba_workloads.sweep(*self.pair(), model, steps=self.steps, runs=self.runs)
        return totals, np.full(self.runs, self.steps)


def interim(algorithm, runs):
    """Return the first half of Figure 6.3 for one method."""
    return Case("cliff", algorithm, runs, 100, FIGURE_ALPHAS)


def asymptotic(algorithm):
    """Return the second half of Figure 6.3 for one method."""
    return Case("cliff", algorithm, 10, 100_000, FIGURE_ALPHAS)
