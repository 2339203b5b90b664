"""Hand-tuned Numba TD learning: what an expert would write without jaxtd.

It is the speed baseline and an independent check on results. It shares no code
with jaxtd. Rows are unrolled for the action count, tables are float32, one
SplitMix64 draw serves each step, and runs are spread over every core.
Each feature is a compile-time constant, so a case pays only for those it uses.
"""

import functools
from typing import NamedTuple

import numba
import numpy as np

CONTROL = ("sarsa", "q_learning", "expected_sarsa", "double_q", "double_expected_sarsa")
PREDICTION = ("td0", "monte_carlo")
ALGORITHMS = CONTROL + PREDICTION
LONGEST_EPISODE = 2**14  # where Monte Carlo cuts an episode off
U64, F32 = np.uint64, np.float32


class Model(NamedTuple):
    """Outcome lists, each shaped (state, action, outcome)."""

    cumulative_probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start_states: np.ndarray  # one is drawn uniformly per episode
    legal_counts: np.ndarray | None = None  # a state's legal actions are its first so many
    reward_std: np.ndarray | None = None  # of normal noise, by state


class Result(NamedTuple):
    """Per-run totals, each shaped (alpha, run)."""

    mean_return: np.ndarray  # undiscounted, averaged over the run's episodes
    steps: np.ndarray
    start_value: np.ndarray  # the learned V of the first start state, or Q of its action 0
    rms_error: np.ndarray  # after each episode, along a third axis, if true values were given


def from_outcomes(outcomes, start_states) -> Model:
    """Build a model from `outcomes[s][a] = [(probability, next, reward, terminated)]`."""
    states, actions = len(outcomes), len(outcomes[0])
    width = max(len(outcomes[s][a]) for s in range(states) for a in range(actions))
    table = np.zeros((states, actions, width, 4))
    for s, a in np.ndindex(states, actions):
        table[s, a, : len(outcomes[s][a])] = outcomes[s][a]
    cumulative = table[..., 0].cumsum(-1)
    return Model(
        (cumulative / cumulative[..., -1:]).astype(F32),
        table[..., 1].astype(np.int32),
        table[..., 2].astype(F32),
        table[..., 3].astype(np.bool_),
        np.asarray(start_states, np.int32),
    )


def cliff_walking() -> Model:
    """Example 6.6. Actions are up, right, down, left."""

    def outcome(state, d_row, d_col):
        row = min(max(state // 12 + d_row, 0), 3)
        col = min(max(state % 12 + d_col, 0), 11)
        if row == 3 and 0 < col < 11:
            return [(1.0, 36, -100.0, False)]
        return [(1.0, row * 12 + col, -1.0, (row, col) == (3, 11))]

    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    return from_outcomes([[outcome(s, *m) for m in moves] for s in range(48)], [36])


def maximization_bias() -> Model:
    """Example 6.7. State 0 is A, where action 0 leads to B."""
    in_a = [[(1.0, 1, 0.0, action != 0)] for action in range(10)]
    model = from_outcomes([in_a, [[(1.0, 1, -0.1, True)]] * 10], [0])
    return model._replace(legal_counts=np.int32([2, 10]), reward_std=F32([0, 1]))


# Numba would otherwise count references to the arrays at every step.
uncounted = numba.njit(error_model="numpy", _nrt=False)


@numba.njit(inline="always")
def _mix(x):
    x = (x ^ (x >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> U64(27))) * U64(0x94D049BB133111EB)
    return x ^ (x >> U64(31))


@numba.njit(inline="always")
def _draw(counter):
    counter += U64(0x9E3779B97F4A7C15)
    return counter, _mix(counter)


@numba.njit(inline="always")
def _uniform(bits):
    return F32(bits >> U64(40)) * F32(2.0**-24)


@numba.njit(inline="always")
def _below(bits, n):
    return np.int64(((bits & U64(0xFFFFFFFF)) * U64(n)) >> U64(32))


@numba.njit(inline="always")
def _normal(counter):
    """Marsaglia's polar method, with both uniforms from one draw."""
    x, square = F32(0), F32(0)
    while not 0 < square < 1:
        counter, bits = _draw(counter)
        x, y = F32(2) * _uniform(bits) - F32(1), F32(2) * _uniform(bits << U64(24)) - F32(1)
        square = x * x + y * y
    return counter, x * np.sqrt(F32(-2) * np.log(square) / square)


def _control(algorithm, actions, masked, sample, step_size, scheduled, judged):
    sarsa, _, expected, double_q, double_expected = (algorithm == name for name in CONTROL)
    double = double_q or double_expected

    @numba.njit(inline="always")
    def value(q, s, a, table):
        return q[0, s, a] + q[1, s, a] if table < 0 else q[table, s, a]

    @numba.njit(inline="always")
    def greedy(q, s, n, table, bits):
        top, best, ties = value(q, s, 0, table), 0, 1
        for a in range(1, n):
            v = value(q, s, a, table)
            if v > top:
                top, best, ties = v, a, 1
            elif v == top:
                ties += 1
        if ties > 1:
            skip = _below(bits, ties)
            for a in range(n):
                if value(q, s, a, table) == top:
                    if skip == 0:
                        best = a
                    skip -= 1
        return best

    @numba.njit(inline="always")
    def act(q, s, n, epsilon, bits):
        if _uniform(bits) < epsilon:
            return _below(bits, n)
        return greedy(q, s, n, -1 if double else 0, bits)

    @numba.njit(inline="always")
    def judged_expectation(q, s, n, table, epsilon):
        top = q[table, s, 0]
        for a in range(1, n):
            top = max(top, q[table, s, a])
        row_sum, best_sum, ties = F32(0), F32(0), F32(0)
        for a in range(n):
            best = F32(q[table, s, a] == top)
            row_sum += q[1 - table, s, a]
            best_sum += best * q[1 - table, s, a]
            ties += best
        return epsilon * row_sum * F32(1 / n) + (F32(1) - epsilon) * best_sum / ties

    @numba.njit
    def one_run(model, alpha, power, epsilon, gamma, episodes, max_steps, counter, truth, errors):
        q = np.zeros((2 if double else 1, len(model[0]), actions), F32)
        visits = np.zeros(q.shape if scheduled else (0, 0, 0), np.int32)
        return learn(model, q, visits, alpha, power, epsilon, gamma, episodes, max_steps, counter)

    @uncounted
    def learn(model, q, visits, alpha, power, epsilon, gamma, episodes, max_steps, counter):
        cumulative, next_state, reward, terminated, starts, legal, noise = model
        total, steps = 0.0, 0
        for _ in range(episodes):
            counter, bits = _draw(counter)
            s = np.int64(starts[_below(bits, len(starts))])
            counter, bits = _draw(counter)
            a = act(q, s, legal[s] if masked else actions, epsilon, bits)
            for _ in range(max_steps):
                counter, k, r = sample(cumulative, reward, noise, s, a, counter)
                s2, done = np.int64(next_state[s, a, k]), terminated[s, a, k]
                n = legal[s2] if masked else actions
                counter, bits = _draw(counter)
                table, a2 = 0, 0
                if sarsa:
                    a2 = act(q, s2, n, epsilon, bits)
                    bootstrap = q[0, s2, a2]
                elif double:
                    counter, more = _draw(counter)
                    table = np.int64(more >> U64(63))
                    if double_q:
                        bootstrap = q[1 - table, s2, greedy(q, s2, n, table, more)]
                    else:
                        bootstrap = judged_expectation(q, s2, n, table, epsilon)
                else:
                    bootstrap = row_sum = q[0, s2, 0]
                    for b in range(1, n):
                        bootstrap = max(bootstrap, q[0, s2, b])
                        row_sum += q[0, s2, b]
                    if expected:
                        bootstrap += epsilon * (row_sum * F32(1 / n) - bootstrap)
                target = r if done else r + gamma * bootstrap
                size = alpha
                if scheduled:
                    visits[table, s, a] += 1
                    size = step_size(alpha, power, visits[table, s, a])
                q[table, s, a] += size * (target - q[table, s, a])
                total += r
                steps += 1
                if done:
                    break
                s, a = s2, a2 if sarsa else act(q, s2, n, epsilon, bits)
        return total / episodes, steps, value(q, starts[0], 0, -1 if double else 0) / len(q)

    return one_run


def _prediction(algorithm, actions, masked, sample, step_size, scheduled, judged):
    """Evaluate the uniform policy. Monte Carlo is every-visit, and goes backwards."""
    monte_carlo = algorithm == "monte_carlo"

    @numba.njit(inline="always")
    def move(v, visits, s, target, alpha, power):
        size = alpha
        if scheduled:
            visits[s] += 1
            size = step_size(alpha, power, visits[s])
        v[s] += size * (target - v[s])

    @numba.njit
    def one_run(model, alpha, power, epsilon, gamma, episodes, max_steps, counter, truth, errors):
        v = np.zeros(len(model[0]), F32)
        visits = np.zeros(len(v) if scheduled else 0, np.int32)
        room = min(max_steps, LONGEST_EPISODE) if monte_carlo else 0
        arrays = v, visits, np.empty(room, np.int32), np.empty(room, F32), truth, errors
        return learn(model, arrays, alpha, power, gamma, episodes, max_steps, counter)

    @uncounted
    def learn(model, arrays, alpha, power, gamma, episodes, max_steps, counter):
        cumulative, next_state, reward, terminated, starts, legal, noise = model
        v, visits, states, rewards, truth, errors = arrays
        total, steps, room = 0.0, 0, len(states)
        for episode in range(episodes):
            counter, bits = _draw(counter)
            s, length, done = np.int64(starts[_below(bits, len(starts))]), 0, False
            while not done and length < (room if monte_carlo else max_steps):
                a = 0
                if actions > 1:
                    counter, bits = _draw(counter)
                    a = _below(bits, legal[s] if masked else actions)
                counter, k, r = sample(cumulative, reward, noise, s, a, counter)
                s2, done = np.int64(next_state[s, a, k]), terminated[s, a, k]
                if monte_carlo:
                    states[length], rewards[length] = s, r
                else:
                    move(v, visits, s, r if done else r + gamma * v[s2], alpha, power)
                total += r
                s, length = s2, length + 1
            steps += length
            if monte_carlo:
                gain = F32(0) if done else v[s]
                for t in range(length - 1, -1, -1):
                    gain = rewards[t] + gamma * gain
                    move(v, visits, states[t], gain, alpha, power)
            if judged:
                squares = F32(0)
                for s in range(len(v)):
                    squares += (v[s] - truth[s]) * (v[s] - truth[s])
                errors[episode] = np.sqrt(squares / F32(len(v)))
        return total / episodes, steps, v[starts[0]]

    return one_run


def sampler(outcomes, noisy):
    """Return the function that draws a step's outcome and reward."""

    @numba.njit(inline="always")
    def sample(cumulative, reward, noise, s, a, counter):
        k = 0
        if outcomes > 1:
            counter, bits = _draw(counter)
            for j in range(outcomes - 1):
                k += _uniform(bits) >= cumulative[s, a, j]
        r = reward[s, a, k]
        if noisy and noise[s] > 0:
            counter, normal = _normal(counter)
            r += noise[s] * normal
        return counter, k, r

    return sample


@functools.cache
def _compile(algorithm, actions, outcomes, masked, noisy, scheduled, judged):
    sample = sampler(outcomes, noisy)

    @numba.njit(inline="always")
    def step_size(alpha, power, visits):
        return alpha * F32(visits) ** -power

    build = _control if algorithm in CONTROL else _prediction
    one_run = build(algorithm, actions, masked, sample, step_size, scheduled, judged)

    @numba.njit(parallel=True)
    def all_runs(cumulative, next_state, reward, terminated, starts, legal, noise, alphas, power,
                 epsilon, gamma, episodes, runs, max_steps, seed, truth):  # fmt: skip
        mean_return, start_value = np.zeros((len(alphas), runs)), np.zeros((len(alphas), runs))
        steps = np.zeros((len(alphas), runs), np.int64)
        errors = np.empty((len(alphas), runs, episodes if judged else 0), F32)
        for run in numba.prange(runs):
            model = (cumulative, next_state, reward, terminated, starts, legal, noise)
            for i in range(len(alphas)):
                counter = _mix(_mix(_mix(U64(seed + 1)) + U64(run)) + U64(i))
                mean_return[i, run], steps[i, run], start_value[i, run] = one_run(
                    model, alphas[i], power, epsilon, gamma, episodes, max_steps, counter, truth,
                    errors[i, run],
                )  # fmt: skip
        return mean_return, steps, start_value, errors

    return all_runs


def sweep(model, algorithm, alphas, *, episodes, runs, epsilon=0.1, gamma=1.0, power=0.0,
          max_steps=2**62, seed=0, truth=()) -> Result:  # fmt: skip
    """Train `runs` agents from zero tables for each step size, which decays as 1/visits^power.

    An episode cut off at `max_steps` still bootstraps from its last state. Prediction records
    its error if it is given the `truth`.
    """
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {ALGORITHMS}, not {algorithm!r}")
    masked, noisy = model.legal_counts is not None, model.reward_std is not None
    all_runs = _compile(
        algorithm, *model.reward.shape[1:], masked, noisy, power != 0, len(truth) > 0
    )
    legal = model.legal_counts if masked else np.zeros(0, np.int32)
    noise = model.reward_std if noisy else np.zeros(0, F32)
    rates = np.asarray(alphas, F32), F32(power), F32(epsilon), F32(gamma)
    counts = episodes, runs, max_steps, seed
    return Result(*all_runs(*model[:5], legal, noise, *rates, *counts, np.asarray(truth, F32)))
