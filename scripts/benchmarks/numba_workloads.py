"""The algorithms of `workloads.py` in tuned Numba, under a budget of steps.

Each keeps the data that its JAX twin keeps, and does the work that a result depends on.
"""

import functools

import numba
import numpy as np

from . import workloads as w
from .numba_td import F32, U64, _below, _draw, _mix, _uniform, uncounted

ALPHA, GAMMA, EPSILON, DECAY = map(F32, (w.ALPHA, w.GAMMA, w.EPSILON, w.DECAY))
PLANNING_STEPS, CAPACITY, BATCH, WINDOW = w.PLANNING_STEPS, w.CAPACITY, w.BATCH, w.WINDOW
TRACK, (HEIGHT, WIDTH), RING, BOARD = w.TRACK, w.PICTURE, w.RING, w.BOARD
ATOMS = w.ATOMS
PAST = np.dtype([("s", "u2"), ("a", "u1"), ("ended", "?"), ("after", "u4"), ("reward", "f4")])

inline = numba.njit(inline="always")


def _tabular():
    """A deterministic model. Its board is unused."""

    @inline
    def reset(model, board, bits):
        return np.int64(model[3][_below(bits, len(model[3]))])

    @inline
    def step(model, board, s, a):
        return np.int64(model[0][s, a]), model[1][s, a], model[2][s, a]

    return np.zeros(0, F32), reset, step


def _picture():
    @inline
    def paint(board, x):
        for i in range(HEIGHT * WIDTH):
            board[i] = False
        for row in range(HEIGHT):
            board[U64(row * WIDTH) + U64(x + 3 * row) % U64(WIDTH)] = True
        return x

    @inline
    def step(model, board, s, a):
        reward = F32(-1) - F32(board[WIDTH + 5])
        return paint(board, s + a), reward, s + a == TRACK

    return np.zeros(HEIGHT * WIDTH, bool), inline(lambda model, board, bits: paint(board, 0)), step


@inline
def _argmax(values, length):
    """Floats that are not negative order as their bits do, and LLVM vectorizes integer maxima."""
    words, top, first = values.view(np.int32), np.int32(0), np.int32(length)
    for i in range(length):
        top = max(top, words[i])
    for i in range(length):
        first = min(first, np.int32(i) if words[i] == top else np.int32(length))
    return np.int64(first)


def _one_hot():
    @inline
    def put(board, x):
        for i in range(RING):
            board[i] = 0
        board[x] = 1
        return _argmax(board, RING)

    @inline
    def step(model, board, s, a):
        return put(board, s + a), F32(-1), s + a == RING - 1

    return np.zeros(RING, F32), inline(lambda model, board, bits: put(board, 0)), step


def _spread():
    cells = BOARD * BOARD

    @inline
    def reset(model, board, bits):
        for i in range(cells):
            board[i] = i == BOARD + 2
        return 1

    @inline
    def step(model, board, s, a):
        for j in range(BOARD):
            board[2 * a * BOARD + j] = 1
        lit = 0
        for i in range(BOARD):
            for j in range(BOARD):
                around = board[(i + 1) % BOARD * BOARD + j] + board[(i - 1) % BOARD * BOARD + j]
                around += board[i * BOARD + (j + 1) % BOARD] + board[i * BOARD + (j - 1) % BOARD]
                board[cells + i * BOARD + j] = (around == 1) | (around + board[i * BOARD + j] == 3)
        for i in range(cells):
            board[i] = board[cells + i]
            lit += board[i]
        return lit, F32(lit) / F32(64), lit == 0

    return np.zeros(2 * cells, np.int32), reset, step


def _learners(states, actions):
    """Return by name: the sizes of its floats, integers and past, and its `learn`."""
    size = states * actions

    @inline
    def error(q, s, a, reward, after, ended):
        top = q[U64(after * actions)]
        for b in range(1, actions):
            top = max(top, q[U64(after * actions + b)])
        return reward + (F32(0) if ended else GAMMA * top) - q[U64(s * actions + a)]

    @inline
    def move(q, s, a, reward, after, ended):
        q[U64(s * actions + a)] += ALPHA * error(q, s, a, reward, after, ended)

    @inline
    def repeat(q, x):
        move(q, np.int64(x.s), np.int64(x.a), x.reward, np.int64(x.after), x.ended)

    @inline
    def keep(x, s, a, reward, after, ended):
        x.s, x.a, x.reward, x.after, x.ended = s, a, reward, after, ended

    @inline
    def learner(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        move(q, s, a, reward, after, ended)
        return counter

    @inline
    def traces(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        change, decay = ALPHA * error(q, s, a, reward, after, ended), F32(0) if over else DECAY
        floats[s * actions + a] = 1
        for i in range(size):
            q[i] += change * floats[i]
            floats[i] *= decay
        return counter

    @inline
    def dyna(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        if integers[s * actions + a] == 0:
            integers[size] += 1
            integers[s * actions + a] = integers[size]
        keep(past[integers[s * actions + a] - 1], s, a, reward, after, ended)
        move(q, s, a, reward, after, ended)
        count = integers[size]
        for _ in range(PLANNING_STEPS):
            counter, bits = _draw(counter)
            repeat(q, past[U64(_below(bits, count))])
        return counter

    @inline
    def replay(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        keep(past[U64(step) % U64(CAPACITY)], s, a, reward, after, ended)
        for k in range(BATCH):
            counter, bits = _draw(counter)
            x = past[U64(_below(bits, min(step + 1, CAPACITY)))]
            floats[k] = error(q, np.int64(x.s), np.int64(x.a), x.reward, np.int64(x.after), x.ended)
            integers[k] = x.s * actions + x.a
        for k in range(BATCH):
            q[U64(integers[k])] += ALPHA * floats[k]
        return counter

    @inline
    def backwards(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        keep(past[step & 31], s, a, reward, after, ended)
        for k in range(min(step + 1, WINDOW)):
            repeat(q, past[(step - k) & 31])
        return counter

    @inline
    def centred(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        if step == 0:
            for k in range(WINDOW):
                floats[k] = DECAY**k * (1 - DECAY) / (1 - DECAY**WINDOW)
        # The ring is held twice over, so that the latest rewards lie in a row.
        newest, mean = U64(2 * WINDOW - 1) - U64(step) % U64(WINDOW), F32(0)
        floats[newest] = floats[newest + U64(WINDOW)] = reward
        for k in range(WINDOW):
            mean += floats[k] * floats[newest + U64(k)]
        move(q, s, a, reward - mean, after, ended)
        return counter

    @inline
    def prioritized(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        keep(past[s * actions + a], s, a, reward, after, ended)
        floats[s * actions + a] = abs(error(q, s, a, reward, after, ended)) + F32(1e-6)
        worst = _argmax(floats, size)
        move(q, s, a, reward, after, ended)
        repeat(q, past[worst])
        floats[worst] *= F32(0.5)
        return counter

    @inline
    def successors(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        here, there, discount = U64(s * states), U64(after * states), F32(0) if ended else GAMMA
        for i in range(states):
            target = F32(i == s) + discount * floats[there + U64(i)]
            floats[states * states + i] = ALPHA * (target - floats[here + U64(i)])
        for i in range(states):
            floats[here + U64(i)] += floats[states * states + i]
        move(q, s, a, reward - floats[here + U64(s)], after, ended)
        return counter

    @inline
    def categorical(q, floats, integers, past, step, s, a, reward, after, ended, over, counter):
        if step == 0:
            for entry in range(size):
                floats[entry * ATOMS + ATOMS - 1] = 1
        best = after * actions
        for b in range(best + 1, best + actions):
            best = b if q[U64(b)] > q[U64(best)] else best
        here, there, target = U64((s * actions + a) * ATOMS), U64(best * ATOMS), U64(size * ATOMS)
        for i in range(ATOMS):
            floats[target + U64(i)] = 0
        discount, top, mean = F32(0) if ended else GAMMA, F32(ATOMS - 1), F32(0)
        for i in range(ATOMS):
            place = min(max(reward + discount * (F32(i) - top) + top, F32(0)), top)
            below, ahead = min(np.int32(place), np.int32(ATOMS - 2)), floats[there + U64(i)]
            upper = ahead * (place - F32(below))
            floats[target + U64(below)] += ahead - upper
            floats[target + U64(below) + U64(1)] += upper
        for i in range(ATOMS):
            floats[here + U64(i)] += ALPHA * (floats[target + U64(i)] - floats[here + U64(i)])
        for i in range(ATOMS):
            mean += floats[here + U64(i)] * (F32(i) - top)
        q[U64(s * actions + a)] = mean
        return counter

    return {
        "Gradient": (0, 0, 0, learner),
        "Categorical": ((size + 1) * ATOMS, 0, 0, categorical),
        "Learner": (0, 0, 0, learner),
        "QLearning": (0, 0, 0, learner),
        "Traces": (size, 0, 0, traces),
        "Dyna": (0, size + 1, size, dyna),
        "Replay": (BATCH, BATCH, CAPACITY, replay),
        "Backwards": (0, 0, 32, backwards),
        "Centred": (3 * WINDOW, 0, 0, centred),
        "Prioritized": (size, 0, size, prioritized),
        "Successors": (states * states + states, 0, 0, successors),
    }


@functools.cache
def _compile(env, agent, states, actions):
    blank, reset, step = {"Picture": _picture, "OneHot": _one_hot, "Spread": _spread}.get(
        env, _tabular
    )()
    reals, whole, remembered, learn = _learners(states, actions)[agent]

    @inline
    def act(q, s, bits):
        if _uniform(bits) < EPSILON:
            return _below(bits, actions)
        row, best, ties = U64(s * actions), 0, 1
        top = q[row]
        for a in range(1, actions):
            if q[row + U64(a)] > top:
                top, best, ties = q[row + U64(a)], a, 1
            elif q[row + U64(a)] == top:
                ties += 1
        if ties > 1:
            skip = _below(bits, ties)
            for a in range(actions):
                if q[row + U64(a)] == top:
                    best, skip = a if skip == 0 else best, skip - 1
        return best

    @uncounted
    def one_run(model, board, q, floats, integers, past, steps, limit, counter):
        total, s, length = 0.0, 0, 0
        for n in range(steps):
            if length == 0:
                counter, bits = _draw(counter)
                s = reset(model, board, bits)
            counter, bits = _draw(counter)
            a = act(q, s, bits)
            after, reward, ended = step(model, board, s, a)
            after, over = 0 if ended else after, ended or length + 1 == limit
            counter = learn(q, floats, integers, past, n, s, a, reward, after, ended, over, counter)
            total, s, length = total + reward, after, 0 if over else length + 1
        return total

    @numba.njit
    def new_run(model, steps, limit, counter):
        own = np.zeros(reals, F32), np.zeros(whole, np.int32), np.zeros(remembered, PAST)
        q = np.zeros(states * actions, F32)
        return one_run(model, blank.copy(), q, *own, steps, limit, counter)

    @numba.njit(parallel=True)
    def all_runs(next_state, reward, terminated, starts, steps, limit, runs):
        totals = np.zeros((1, runs))
        for run in numba.prange(runs):
            model = next_state, reward, terminated, starts
            totals[0, run] = new_run(model, steps, limit, _mix(U64(run) + U64(1)))
        return totals

    return all_runs


def sweep(env, agent, model, *, steps, runs):
    """Return each run's total reward, shaped (1, run). `model` serves a built-in environment."""
    all_runs = _compile(type(env).__name__, type(agent).__name__, env.num_states, env.num_actions)
    tables = (np.ascontiguousarray(x[..., 0]) for x in model[1:4])
    return all_runs(*tables, model.start_states, steps, env.time_limit() or 0, runs)
