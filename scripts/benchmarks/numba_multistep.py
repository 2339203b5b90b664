"""Hand-tuned Numba for the agents beyond one step, in the manner of `numba_td`.

Traces are a compact list of the live ones. An n-step return takes a constant time a step. n,
the tables and the planning steps are compile-time constants, and no index is checked.
"""

import functools

import numba
import numpy as np

from .numba_td import F32, U64, Result, _below, _draw, _mix, _uniform, sampler, uncounted

inline = numba.njit(inline="always")
ONE, ZERO = U64(1), U64(0)
PREDICTION = ("NStepTD", "TDLambda", "TrueOnlineTDLambda")
SAMPLED = ("NStepSarsa", "SarsaLambda", "TrueOnlineSarsaLambda", "DifferentialSarsa")
SHORT_WINDOW = 8
NEGLIGIBLE = F32(2.0**-24)


def _rows(width):
    """Return functions of the row that starts at `row`."""

    @inline
    def top(q, row):
        best = q[row]
        for a in range(1, width):
            best = max(best, q[row + U64(a)])
        return best

    @inline
    def mean(q, row):
        total = q[row]
        for a in range(1, width):
            total += q[row + U64(a)]
        return total * F32(1 / width)

    @inline
    def greedy(q, row, bits):
        best, chosen, ties = q[row], 0, 1
        for a in range(1, width):
            value = q[row + U64(a)]
            if value > best:
                best, chosen, ties = value, a, 1
            elif value == best:
                ties += 1
        if ties > 1:
            skip = _below(bits, ties)
            for a in range(width):
                if q[row + U64(a)] == best:
                    if skip == 0:
                        chosen = a
                    skip -= 1
        return U64(chosen)

    return top, mean, greedy


# Each rule gives its numbers of floats and integers, and `learn`. That takes what the step did,
# and returns the two counts and the float that it keeps between steps.


def _n_step(name, width, size, n):
    room = 2 ** (n - 1).bit_length()
    mask, suffix, rest = U64(room - 1), U64(room), U64(2 * room)
    top = _rows(width)[0]

    @inline
    def tree_return(q, floats, ints, first, last, gamma, ahead):
        gain, weight = floats[first & mask], gamma
        for k in range(first + ONE, last):
            entry = U64(ints[k & mask])
            row = entry // U64(width) * U64(width)
            best = top(q, row)
            if q[entry] < best:
                return gain + weight * best
            ties = F32(0)
            for a in range(width):
                ties += F32(q[row + U64(a)] == best)
            chance = F32(1) / ties
            gain += weight * (best + chance * (floats[k & mask] - best))
            weight *= chance * gamma
        return gain + weight * ahead

    @inline
    def backwards(floats, first, last, gamma, gain):
        for k in range(last - first):
            slot = (last - ONE - k) & mask
            gain = floats[slot] + gamma * gain
            floats[suffix + slot] = gain

    @inline
    def learn(q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter):
        (last, scanned, gain), (alpha, gamma, _) = kept, rates
        ints[last & mask], floats[last & mask] = entry, r
        last += ONE
        first, ahead = last - min(last, U64(n)), F32(0) if done else ahead
        if ended:
            if name != "TreeBackup":
                backwards(floats, first, last, gamma, ahead)
            for k in range(first, last):
                target = floats[suffix + (k & mask)]
                if name == "TreeBackup":
                    target = tree_return(q, floats, ints, k, last, gamma, ahead)
                q[ints[k & mask]] += alpha * (target - q[ints[k & mask]])
            return (ZERO, ZERO, F32(0)), counter
        if last < U64(n):
            return (last, scanned, gain), counter
        if name == "TreeBackup":
            ahead = tree_return(q, floats, ints, first, last, gamma, ahead)
        elif n <= SHORT_WINDOW:
            for k in range(n):
                ahead = floats[(last - U64(k + 1)) & mask] + gamma * ahead
        else:
            if first == scanned:
                if floats[rest] == 0:
                    for k in range(n + 1):
                        floats[rest + U64(k)] = gamma ** F32(k)
                backwards(floats, first, last, gamma, F32(0))
                scanned, gain = last, F32(0)
            else:
                gain += floats[rest + last - scanned - ONE] * r
            later = floats[rest + scanned - first] * gain + floats[rest + U64(n)] * ahead
            ahead = floats[suffix + (first & mask)] + later
        q[ints[first & mask]] += alpha * (ahead - q[ints[first & mask]])
        return (last, scanned, gain), counter

    return 2 * room + n + 1, room, learn


def _traces(name, width, size, n):
    dutch, places = name.startswith("TrueOnline"), U64(size)

    @inline
    def learn(q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter):
        (count, best, before), (alpha, gamma, lam) = kept, rates
        if name == "QLambda" and not best >> entry % U64(width) & ONE:
            count = ZERO
        place = U64(ints[places + entry])
        if place >= count or ints[place] != entry:
            place, count = count, count + ONE
            ints[place], ints[places + entry], floats[place] = entry, place, 0
        value = q[entry]
        step = alpha * ((r if done else r + gamma * ahead) - value)
        if name == "QLambda":
            best = ZERO
            for a in range(width):
                best |= U64(q[s2 * U64(width) + U64(a)] == ahead) << U64(a)
        if dutch:
            step += alpha * (value - before)
            q[entry] -= alpha * (value - before)
            floats[place] += F32(1) - alpha * floats[place]
        else:
            floats[place] = floats[place] + F32(1) if name == "TDLambda" else F32(1)
        decay, faint = gamma * lam, count
        for k in range(count):
            trace = floats[k]
            q[ints[k]] += step * trace
            floats[k] = trace * decay
            faint = k if trace < NEGLIGIBLE else faint
        if faint < count:  # One comes in each step, so one leaving is enough.
            count -= ONE
            ints[faint], floats[faint] = ints[count], floats[count]
            ints[places + ints[faint]] = faint
        return (ZERO if ended else count, best, ahead), counter

    return size, 2 * size, learn


def _dyna(name, width, size, n):
    """A visited state has a row: how many actions were tried, then each one's outcome."""
    top, states = _rows(width)[0], size // width
    stride, places = U64(1 + 3 * width), U64(states * (1 + 3 * width))

    @inline
    def learn(q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter):
        (count, _, _), (alpha, gamma, _) = kept, rates
        q[entry] += alpha * ((r if done else r + gamma * ahead) - q[entry])
        if not ints[places + entry]:
            own = places + U64(size) + entry // U64(width)
            if not ints[own]:
                count += ONE
                ints[own] = count
            row = (ints[own] - ONE) * stride
            ints[places + entry] = row + ONE + U64(3) * ints[row]
            ints[row] += 1
        slot, reals = U64(ints[places + entry]), ints.view(F32)
        ints[slot], ints[slot + ONE], reals[slot + U64(2)] = entry, s2 * U64(2 * width) + done, r
        for _ in range(n):
            counter, bits = _draw(counter)
            row = U64(_below(bits, count)) * stride
            slot = row + ONE + U64(3 * _below(bits >> U64(32), ints[row]))
            entry, after = U64(ints[slot]), U64(ints[slot + ONE])
            ahead = F32(0) if after & ONE else gamma * top(q, after >> ONE)
            q[entry] += alpha * (reals[slot + U64(2)] + ahead - q[entry])
        return (count, ZERO, F32(0)), counter

    return 0, int(places) + size + states, learn


def _maxmin(name, width, size, n):
    """`q` holds the minimum, so that choosing reads one row."""

    @inline
    def learn(q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter):
        counter, bits = _draw(counter)
        first = entry * U64(n)
        own = first + U64(_below(bits, n))
        floats[own] += rates[0] * ((r if done else r + rates[1] * ahead) - floats[own])
        lowest = floats[first]
        for k in range(1, n):
            lowest = min(lowest, floats[first + U64(k)])
        q[entry] = lowest
        return kept, counter

    return size * n, 0, learn


def _differential(name, width, size, n):
    @inline
    def learn(q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter):
        error = r - kept[2] + ahead - q[entry]
        q[entry] += rates[0] * error
        return (ZERO, ZERO, kept[2] + rates[2] * error), counter

    return 0, 0, learn


def _ucb(name, width, size, n):
    """Q-learning that counts in `floats`."""

    @inline
    def learn(q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter):
        q[entry] += rates[0] * ((r if done else r + rates[1] * ahead) - q[entry])
        floats[entry] += 1
        return kept, counter

    return size + width, 0, learn


RULES = {"NStep": _n_step, "Tree": _n_step, "Lambda": _traces, "Dyna": _dyna, "Maxmin": _maxmin}
RULES |= {"Differential": _differential, "UCB": _ucb}


@functools.cache
def _compile(name, n, states, actions, outcomes):
    predicts, sampled, endless = name in PREDICTION, name in SAMPLED, "Differential" in name
    width = 1 if predicts else actions
    size, sample, (top, mean, greedy) = states * width, sampler(outcomes, False), _rows(width)
    rule = next(rule for word, rule in RULES.items() if word in name)
    floats_wanted, ints_wanted, learn = rule(name, width, size, n)

    @inline
    def act(q, floats, s, epsilon, c, bits):
        row = s * U64(width)
        if name == "UCB":
            log = np.log(mean(floats, row) * F32(width) + F32(1))
            for a in range(width):
                count = floats[row + U64(a)]
                floats[size + a] = q[row + U64(a)] + c * np.sqrt(log / count) if count else np.inf
            return greedy(floats, U64(size), bits)
        if predicts or _uniform(bits) < epsilon:
            return U64(_below(bits, actions))
        return greedy(q, row, bits)

    @uncounted
    def one_run(model, q, floats, ints, rates, epsilon, episodes, max_steps, counter):
        cumulative, next_state, reward, terminated, starts = model
        total, steps, kept, s2 = 0.0, 0, (ZERO, ZERO, F32(0)), ZERO
        for _ in range(episodes):
            counter, bits = _draw(counter)
            s = U64(starts[_below(bits, len(starts))])
            counter, bits = _draw(counter)
            a = act(q, floats, s, epsilon, rates[2], bits) if actions > 1 else ZERO
            for length in range(max_steps):
                counter, k, r = sample(cumulative, reward, q, s, a, counter)
                s2, done = U64(next_state[s, a, U64(k)]), terminated[s, a, U64(k)]
                counter, bits = _draw(counter)
                if endless and done:
                    s2 = U64(starts[_below(bits >> U64(8), len(starts))])
                row, a2, ended = s2 * U64(width), ZERO, done or length + 1 == max_steps
                if sampled:
                    a2 = act(q, floats, s2, epsilon, rates[2], bits)
                    ahead = q[row + a2]
                else:
                    ahead = top(q, row)
                    if name == "NStepExpectedSarsa":
                        ahead += epsilon * (mean(q, row) - ahead)
                entry = s if predicts else s * U64(width) + a
                kept, counter = learn(
                    q, floats, ints, kept, rates, entry, r, s2, ahead, done, ended, counter
                )
                total += r
                steps += 1
                if ended:
                    break
                if actions > 1:
                    a = a2 if sampled else act(q, floats, s2, epsilon, rates[2], bits)
                s = s2
        return total / episodes, steps, q[starts[0] * width]

    @numba.njit(parallel=True)
    def all_runs(a, b, c, d, e, rates, epsilon, episodes, runs, max_steps, seed, threads):
        mean_return, start_value = np.zeros((1, runs)), np.zeros((1, runs))
        steps = np.zeros((1, runs), np.int64)
        for thread in numba.prange(threads):
            # New pages for each run would cost more than its steps, in a large problem.
            q, floats = np.empty(size, F32), np.empty(floats_wanted, F32)
            ints = np.empty(ints_wanted, np.uint32)
            for run in range(np.int64(thread), runs, threads):
                q[:], floats[:], ints[:] = 0, 0, 0
                mean_return[0, run], steps[0, run], start_value[0, run] = one_run(
                    (a, b, c, d, e), q, floats, ints, (rates[0], rates[1], rates[2]), epsilon,
                    episodes, max_steps, _mix(_mix(U64(seed + 1)) + U64(run)),
                )  # fmt: skip
        return mean_return, steps, start_value

    return all_runs


def sweep(model, name, alpha, own, *, episodes, runs, epsilon=0.1, gamma=1.0, max_steps=2**62,
          seed=0) -> Result:  # fmt: skip
    """Train the agent with this class name, or Q-learning with "UCB".

    `own` is its one other field: a count (n, the tables or the planning steps), or λ, β or c.
    """
    all_runs = _compile(name, own if isinstance(own, int) else 0, *model.reward.shape)
    rates = F32([alpha, gamma, own]), F32(epsilon)
    sizes = episodes, runs, max_steps, seed, numba.get_num_threads()
    return Result(*all_runs(*model[:5], *rates, *sizes), None)
