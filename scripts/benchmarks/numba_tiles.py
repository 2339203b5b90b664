"""Hand-tuned Numba for Sarsa and Sarsa(λ) with tiles, in the manner of `numba_td`.

Every size is a compile-time constant, states are tuples in registers, and sines are short
polynomials. Traces are replacing, in a compact list of the live ones.
"""

import functools

import numba
import numpy as np

from examples import cart_pole as pole

from .numba_multistep import NEGLIGIBLE, ONE, ZERO, _rows
from .numba_td import F32, U64, _below, _draw, _mix, _uniform, uncounted

inline = numba.njit(inline="always")
TILINGS = 8


@inline
def _cos(x):
    """Good to 10⁻⁶ from −3.6 to 3.6."""
    y = x * x * F32(0.25)
    half = F32(1 / 40320) + y * (F32(-1 / 3628800) + y * F32(1 / 479001600))
    half = F32(1) + y * (F32(-1 / 2) + y * (F32(1 / 24) + y * (F32(-1 / 720) + y * half)))
    return F32(2) * half * half - F32(1)


@inline
def _car_reset(counter):
    counter, bits = _draw(counter)
    return counter, (F32(-0.6) + F32(0.2) * _uniform(bits), F32(0))


@inline
def _car_step(state, action):
    x, v = state
    v += F32(0.001) * (F32(action) - F32(1)) - F32(0.0025) * _cos(F32(3) * x)
    v = min(max(v, F32(-0.07)), F32(0.07))
    x = min(max(x + v, F32(-1.2)), F32(0.5))
    return (x, F32(0) if x == F32(-1.2) else v), F32(-1), x == F32(0.5)


@inline
def _pole_reset(counter):
    counter, a = _draw(counter)
    counter, b = _draw(counter)
    counter, c = _draw(counter)
    counter, d = _draw(counter)
    scale, half = F32(0.1), F32(0.05)
    return counter, (
        scale * _uniform(a) - half, scale * _uniform(b) - half, scale * _uniform(c) - half,
        scale * _uniform(d) - half,
    )  # fmt: skip


@inline
def _pole_step(state, action):
    x, v, angle, spin = state
    y, arm, tick = angle * angle, F32(pole.POLE_MASS * pole.HALF_LENGTH / pole.MASS), F32(pole.TICK)
    sin = angle * (F32(1) + y * (F32(-1 / 6) + y * F32(1 / 120)))
    cos = F32(1) + y * (F32(-1 / 2) + y * F32(1 / 24))
    push = F32(pole.FORCE / pole.MASS) * (F32(2) * F32(action) - F32(1)) + arm * spin * spin * sin
    turn = F32(pole.GRAVITY) * sin - cos * push
    turn /= F32(pole.HALF_LENGTH * 4 / 3) - arm * cos * cos
    x, angle = x + tick * v, angle + tick * spin
    fallen = abs(x) > F32(pole.HIGH[0]) or abs(angle) > F32(pole.HIGH[2])
    return (x, v + tick * (push - arm * turn * cos), angle, spin + tick * turn), F32(1), fallen


PROBLEMS = {
    "MountainCar": (_car_reset, _car_step, 3, (-1.2, -0.07), (0.5, 0.07)),
    "CartPole": (_pole_reset, _pole_step, 2, pole.LOW, pole.HIGH),
}


@functools.cache
def _compile(problem, tiles, traced):
    reset, step, actions, low, high = PROBLEMS[problem]
    dimensions, fine, greedy = len(low), tiles * TILINGS, _rows(actions)[2]
    width, lows = 2 ** (actions - 1).bit_length(), F32(low)
    scales, size = F32(fine / np.subtract(high, low)), TILINGS * (tiles + 1) ** dimensions * width
    shifts = np.int32(np.outer(2 * np.arange(dimensions) + 1, np.arange(TILINGS)) % TILINGS)

    @inline
    def choose(w, q, rows, first, state, epsilon, bits):
        """Put the state's rows from `first` on, and return an action and its value."""
        for k in range(TILINGS):
            rows[first + U64(k)] = k
        for d in range(dimensions):
            cell = min(max(np.int32((state[d] - lows[d]) * scales[d]), 0), fine - 1)
            for k in range(TILINGS):
                place = first + U64(k)
                rows[place] = rows[place] * (tiles + 1) + ((cell + shifts[d, k]) >> 3)
        for a in range(actions):
            total = F32(0)
            for k in range(TILINGS):
                total += w[U64(rows[first + U64(k)]) * U64(width) + U64(a)]
            q[a] = total
        action = U64(_below(bits, actions)) if _uniform(bits) < epsilon else greedy(q, ZERO, bits)
        return action, q[action]

    @inline
    def spread(w, z, live, places, count, change, decay):
        for k in range(count):
            w[live[k]] += change * z[k]
        faint = 0
        for k in range(count):
            z[k] *= decay
            faint += z[k] < NEGLIGIBLE
        if faint > 2 * TILINGS:
            kept = ZERO
            for k in range(count):
                z[kept], live[kept], places[live[k]] = z[k], live[k], kept
                kept += U64(z[k] >= NEGLIGIBLE)
            return kept
        return count

    @uncounted
    def one_run(w, q, rows, z, live, places, rates, episodes, limit, counter):
        (alpha, epsilon, gamma, lam), total, steps = rates, 0.0, 0
        for _ in range(episodes):
            counter, state = reset(counter)
            counter, bits = _draw(counter)
            here, count = ZERO, ZERO
            action = choose(w, q, rows, here, state, epsilon, bits)[0]
            for _ in range(limit):
                state, reward, done = step(state, action)
                counter, bits = _draw(counter)
                chosen, ahead = choose(w, q, rows, here ^ U64(TILINGS), state, epsilon, bits)
                error = reward if done else reward + gamma * ahead
                for k in range(TILINGS):
                    error -= w[U64(rows[here + U64(k)]) * U64(width) + action]
                for k in range(TILINGS):
                    entry = U64(rows[here + U64(k)]) * U64(width) + action
                    if not traced:
                        w[entry] += alpha * error
                        continue
                    place = U64(places[entry])
                    if place >= count or live[place] != entry:
                        place, count = count, count + ONE
                        live[place], places[entry] = entry, place
                    z[place] = 1
                if traced:
                    count = spread(w, z, live, places, count, alpha * error, gamma * lam)
                total += reward
                steps += 1
                if done:
                    break
                here, action = here ^ U64(TILINGS), chosen
        return total / episodes, steps

    @numba.njit(parallel=True)
    def all_runs(rates, episodes, runs, limit, threads):
        mean_return, steps = np.zeros((1, runs)), np.zeros((1, runs), np.int64)
        for thread in numba.prange(threads):
            w, z, q = np.empty(size, F32), np.empty(size, F32), np.empty(32, F32)
            live, places = np.zeros(size, np.uint32), np.zeros(size, np.uint32)
            rows, given = np.empty(32, np.uint32), (rates[0], rates[1], rates[2], rates[3])
            for run in range(np.int64(thread), runs, threads):
                w[:] = 0
                mean_return[0, run], steps[0, run] = one_run(
                    w, q, rows, z, live, places, given, episodes, limit, _mix(U64(run + 1))
                )
        return mean_return, steps

    return all_runs


def sweep(problem, *, tiles, alpha, epsilon, gamma, lam, episodes, runs, limit):
    """Return each run's mean return and steps. With no `lam` this is one-step Sarsa."""
    all_runs = _compile(problem, tiles, lam is not None)
    rates = F32([alpha, epsilon, gamma, lam or 0])
    return all_runs(rates, episodes, runs, limit or 2**62, numba.get_num_threads())
