"""Stepping a Gymnasium environment towards what has been tried least, and counting."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from jaxtd.envs.estimation.endings import Endings
from jaxtd.envs.estimation.masks import legal_flags, mask_reader
from jaxtd.envs.estimation.routes import routes
from jaxtd.envs.estimation.spaces import actions_of, is_discrete, key_of
from jaxtd.envs.estimation.tally import Outcome, Tally
from jaxtd.envs.gym import seeded

STRIDE = 1_000
"""The steps between reports of progress, and the fewest between two plans."""
STEPS_FOR_A_RESET = 50
"""For each of these, one reset is made only to see where episodes start."""
LINGERING_STEPS, LINGERING_EPISODES = 20_000, 8
"""The most that goes to looking for a time limit. It also gets at most a twentieth of the steps."""
RATE = 0.1
"""The step size that keeps the cost of an action with random results up to date."""

TOO_MANY = (
    "If the observations are unbounded, or hold a score or a count of steps, clip that or leave "
    "it out with gymnasium.wrappers.TransformObservation. Otherwise raise steps"
)

_UNREAD = object()


class Survey:
    """What has been seen of an environment. States are numbered in the order of finding them."""

    def __init__(self, env: Any, steps: int, masks: bool) -> None:
        self.env, self.name, self.steps = env, type(env.unwrapped).__name__, steps
        self.actions = actions_of(env.action_space)
        self.numbers: dict[Hashable, int] = {}
        self.observations: list[Any] = []
        self.counts: dict[Outcome, int] = {}
        self.starts: Counter[int] = Counter()
        self.endings = Endings()
        self.tries: list[list[float]] = []
        """By state and action. It is infinite where the action is illegal."""
        self.taken = self.latest_find = 0

        self._read_mask = mask_reader(env, masks)
        self._masks: list[Any] = []
        self._num_pairs = 0
        self._costs: list[list[float]] = []
        """The expected steps to an action tried under `_enough` times. `_restart` is a reset's."""
        self._enough, self._restart = 1, 1.0
        self._state, self._age = -1, 0

    def run(self, seed: int, report: Callable[[int], Any]) -> None:
        """Take all the steps, and `report` each batch of them."""
        with seeded(self.env, seed) as self._reset_env:
            for _ in range(self.steps // STEPS_FOR_A_RESET + 1):
                self._reset()
                report(0)
            self._explore(self.steps - min(self.steps // 20, LINGERING_STEPS), report)
            self._linger(report)
            self._explore(self.steps, report)
            self.endings.note_passed(self._age)

    def start_counts(self) -> np.ndarray:
        return np.bincount(list(self.starts), list(self.starts.values()), len(self.tries))

    def _explore(self, until: int, report: Callable[[int], Any]) -> None:
        """Take turns at travelling to the rarest actions, and at trying the rarest at hand.

        Travelling reaches what is far. Alone, it would neglect the states that are met most.
        """
        turn = 0
        while self.taken < until:
            tries = np.array(self.tries)
            turn += 1
            travels = turn % (4 if tries.min() == 0 else 2) != 0
            if travels:
                self._enough = 2 * int(tries.min()) + 1
                tally = Tally.of(self.counts)
                costs, self._restart = routes(tally, self.start_counts(), tries, self._enough)
                self._costs = costs.tolist()
            else:
                self._reset()  # It may be in a trap, which only a traveller would leave.
            # A turn outlasts its plan, so planning costs the same a step at any size.
            end = min(until, self.taken + max(STRIDE, len(self.counts), tries.size // 2))
            while steps := min(STRIDE, end - self.taken):
                (self._travel if travels else self._wander)(steps)
                report(steps)

    def _wander(self, steps: int) -> None:
        for _ in range(steps):
            tries = self.tries[self._state]
            self._step(tries.index(min(tries)))

    def _travel(self, steps: int) -> None:
        """Follow the costs, and raise each as it is used, so that a spent target stops drawing."""
        table, enough = self._costs, self._enough
        nearest = min(table[self._state])
        for _ in range(steps):
            if nearest > self._restart and self._age:
                self._reset()
                nearest = self._after_reset()
            costs, tries = table[self._state], self.tries[self._state]
            # From a start that is no use to it, a traveller may as well take what is rarest.
            guide = tries if nearest > self._restart else costs
            action = guide.index(min(guide))
            alike = self._step(action)
            if self._age:
                nearest = min(table[self._state])
                onward = 1 + nearest
            else:
                nearest = self._after_reset()
                onward = 1 + self._restart
            count = tries[action]
            if count < enough:
                costs[action] = count / enough
            elif count in (enough, alike):
                costs[action] = onward
            else:
                costs[action] += RATE * (onward - costs[action])

    def _after_reset(self) -> float:
        nearest = min(self._costs[self._state])
        self._restart += max(RATE, 1 / len(self.starts)) * (1 + nearest - self._restart)
        return nearest

    def _linger(self, report: Callable[[int], Any]) -> None:
        """Make a few episodes last, or a limit that exploring never met would go unnoticed."""
        tally, tries = Tally.of(self.counts), np.array(self.tries)
        ended = tally.only(tally.terminated).tries(tries.shape)
        risks = np.where(np.isinf(tries), np.inf, ended / np.maximum(tries, 1))
        safest = risks == risks.min(-1, keepdims=True)
        episodes = 0
        self._reset()
        while self.taken < self.steps and episodes < LINGERING_EPISODES:
            options = self.tries[self._state]
            if self._state < len(safest):
                options = np.where(safest[self._state], options, np.inf).tolist()
            self._step(options.index(min(options)))
            episodes += not self._age
            report(1)

    def _step(self, action: int) -> int:
        """Take an action, reset if that ends the episode, and return the outcome's count."""
        own = self.actions[action]  # A step may change an array that it is given.
        answer = self.env.step(own if type(own) is int else copy.deepcopy(own))
        try:
            observation, reward, terminated, truncated, info = answer
            reward = float(reward)
        except TypeError, ValueError:
            raise TypeError(
                f"{self.name}.step must return (observation, reward, terminated, truncated, info) "
                f"with one number as the reward, not {answer!r}"
            ) from None
        state = self._state
        after = self._state = self._number(observation)
        outcome = state, action, after, reward, bool(terminated)
        alike = self.counts[outcome] = self.counts.get(outcome, 0) + 1
        if alike == 1 and not math.isfinite(reward):
            raise ValueError(
                f"{self.name} paid {reward} for {self.describe(state, action)}. Rewards must be "
                'finite. To forbid an action, give info["action_mask"]'
            )
        self.tries[state][action] += 1
        self.taken += 1
        self._age += 1
        if terminated or truncated:
            if not terminated and self._masks[after] is _UNREAD:
                # It is a state to come back to, but the mask of an ended episode may be empty.
                self._allow(after, [True] * len(self.actions))
            self.endings.note_end(self._age, outcome, bool(truncated))
            self._age = 0
            self._reset()
        else:
            self._enter(observation, info)
        return alike

    def _reset(self) -> None:
        self.endings.note_passed(self._age)
        answer = self._reset_env()
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
            raise TypeError(f"{self.name}.reset must return (observation, info), not {answer!r}")
        self._state, self._age = self._number(answer[0]), 0
        self.starts[self._state] += 1
        self._enter(*answer)

    def _number(self, observation: Any) -> int:
        key = key_of(observation)
        try:
            return self.numbers[key]
        except KeyError, TypeError:
            pass
        if not is_discrete(key):
            raise ValueError(
                f"{self.name} gave the observation {observation!r}, and estimate needs whole "
                "numbers. For real ones, give features a problem in JAX (a td.Env, or "
                "td.envs.from_gymnax), or for a rough table bin them with "
                "gymnasium.wrappers.DiscretizeObservation"
            )
        self.numbers[key] = len(self.observations)
        self.observations.append(copy.deepcopy(observation))  # The next step may overwrite it.
        self.tries.append([math.inf] * len(self.actions))
        self._costs.append([math.inf] * len(self.actions))
        self._masks.append(_UNREAD)
        self.latest_find = self.taken
        return self.numbers[key]

    def _enter(self, observation: Any, info: Any) -> None:
        """Note the legal actions of the present state."""
        state, mask = self._state, self._read_mask(observation, info)
        if mask == self._masks[state]:
            return
        where = f"{self.name}'s action mask at {self.observations[state]!r}"
        try:
            legal = legal_flags(mask, self.env.action_space, len(self.actions))
        except ValueError as error:
            raise ValueError(
                f"{where} is {mask}. {error}. To allow every action, pass masks=False"
            ) from None
        if self._masks[state] is not _UNREAD:
            if legal == [tries < math.inf for tries in self.tries[state]]:
                return
            raise ValueError(
                f"{where} was {self._masks[state]} and is now {mask}. Give a mask at each reset "
                "and step, and put what decides it in the observation, or pass masks=False"
            )
        self._allow(state, legal)
        self._masks[state] = mask
        self._num_pairs += self.tries[state].count(0)
        if self._num_pairs > self.steps:
            raise ValueError(
                f"{self.name} has shown {len(self.observations):,} observations, the latest "
                f"{observation!r}, with more actions than {self.steps:,} steps can try. {TOO_MANY}"
            )

    def _allow(self, state: int, mask: list[Any]) -> None:
        self.tries[state][:] = self._costs[state][:] = [0 if x else math.inf for x in mask]

    def describe(self, state: int, action: int) -> str:
        return f"action {self.actions[action]!r} at {self.observations[state]!r}"
