"""The boxes of chapters 7, 8, 10 and 12 in float64, with whole tables and lists of steps.

As in `agent_reference`, each is fed a replay. A `policy` gives what S′ is worth, and is None for
the action that was sampled. Prediction is the case of one column.
"""

import numpy as np
from agent_reference import LEGAL, at, epsilon_greedy

GREEDY = epsilon_greedy(0)


class Learner:
    """A table, and each step with its entry, its α and a function for what S′ is worth."""

    def __init__(self, steps, initial, alpha, gamma, policy):
        self.rows, self.shape = list(steps.itertuples()), initial.shape
        self.q = initial
        if isinstance(initial, np.ndarray):
            self.q = initial.astype(float).reshape(len(initial), -1)
        self.alpha, self.gamma, self.policy = alpha, gamma, policy
        self.visits, self.rate = np.zeros((*self.shape, 1)[:2], int), 0.0

    def __iter__(self):
        for t, row in enumerate(self.rows):
            self.t, self.sampled = t, None
            entry = row.state, row.action if len(self.shape) == 2 else 0
            self.visits[entry] += 1
            yield row, entry, self.visits[entry] - 1, self._worth(row)

    def step_size(self, visit):
        return at(self.alpha, step=self.t, episode=self.rows[self.t].episode - 1, visit=visit)

    def _worth(self, row):
        after, q = row.next_state, self.q
        if row.terminated:
            return lambda: 0.0
        if len(self.shape) == 1:
            return lambda: q[after, 0]
        if self.policy:
            return lambda: self.policy(after, q[after]) @ q[after]
        if row.truncated or self.t + 1 == len(self.rows):
            # A′ is never taken here, so it shows only in the one-step target.
            targets = np.where(LEGAL[after], row.reward - self.rate + self.gamma * q[after], np.inf)
            action = abs(targets - row.target).argmin()
        else:
            action = self.rows[self.t + 1].action
        self.sampled = after, action
        return lambda: q[after, action]

    def table(self):
        return self.q.reshape(self.shape)


def n_step(steps, initial, *, alpha, n, gamma=0.9, policy=None, ratio=None, tree=False):
    learner, episode = Learner(steps, initial, alpha, gamma, policy), []
    q = learner.q

    def update(first, rest):
        (_, entry, visit), later = episode[first], [row for row, *_ in episode[first:]]
        gain = later[-1].reward + gamma * rest
        for row, following in zip(later[-2::-1], later[:0:-1], strict=True):
            if tree:
                s, taken = following.state, np.arange(q.shape[1]) == following.action
                gain = policy(s, q[s]) @ np.where(taken, gain, q[s])
            gain = row.reward + gamma * gain
        corrected = later[initial.ndim - 1 :] if ratio else []
        weight = np.prod([ratio(row.state, row.action) for row in corrected])
        weight *= ratio(*learner.sampled) if ratio and learner.sampled else 1
        q[entry] += learner.step_size(visit) * weight * (gain - q[entry])

    for row, entry, visit, worth in learner:
        episode.append((row, entry, visit))
        ended, due, rest = row.terminated or row.truncated, len(episode) - n, worth()
        for first in range(max(due, 0), len(episode) if ended else due + 1):
            update(first, rest)
        episode = [] if ended else episode
    return learner.table()


def traces(
    steps, initial, *, alpha, lam, gamma=0.9, policy=None, replacing=False, ratio=None, own=False
):
    """With a greedy `policy` this is Watkins's Q(λ). With `own`, each entry's α is in its trace."""
    learner = Learner(steps, initial, alpha, gamma, policy)
    q, z, best = learner.q, np.zeros(learner.q.shape), None
    for row, entry, visit, worth in learner:
        if policy and best is not None and not best[row.action]:
            z[:] = 0
        error, size = row.reward + gamma * worth() - q[entry], learner.step_size(visit)
        if policy and not row.terminated:
            best = policy(row.next_state, q[row.next_state]) > 0
        z[entry] = (size if own else 1) + (0 if replacing else z[entry])
        z *= ratio(row.state, row.action) if ratio else 1
        q += (1 if own else size) * error * z
        z *= 0 if row.terminated or row.truncated else gamma * lam
    return learner.table()


def true_online(steps, initial, *, alpha, lam, gamma=0.9):
    learner = Learner(steps, initial, alpha, gamma, None)
    q, z, old = learner.q, np.zeros(learner.q.shape), 0.0
    for row, entry, _, worth in learner:
        now, ahead = q[entry], worth()
        z *= gamma * lam
        z[entry] += 1 - alpha * z[entry]
        q += alpha * (row.reward + gamma * ahead - old) * z
        q[entry] -= alpha * (now - old)
        old = ahead
        if row.terminated or row.truncated:
            z[:], old = 0, 0.0
    return learner.table()


def online_lambda_return(steps, initial, *, alpha, lam, gamma=0.9):
    """Section 12.4: at each horizon, do all of the episode's updates again."""
    v = initial.astype(float)
    for _, episode in steps.groupby("episode"):
        rows, start, aheads = list(episode.itertuples()), v, []
        for horizon, latest in enumerate(rows, 1):
            aheads.append(0 if latest.terminated else v[latest.next_state])
            returns = [aheads[-1]]
            for row, ahead in zip(rows[horizon - 1 :: -1], aheads[::-1], strict=True):
                returns.append(row.reward + gamma * ((1 - lam) * ahead + lam * returns[-1]))
            v = start.copy()
            for row, gain in zip(rows, returns[:0:-1], strict=False):
                v[row.state] += at(alpha, episode=row.episode - 1) * (gain - v[row.state])
    return v


def differential(steps, initial, *, alpha, beta, policy=None):
    learner = Learner(steps, initial, alpha, 1.0, policy)
    for row, entry, visit, worth in learner:
        error = row.reward - learner.rate + worth() - learner.q[entry]
        learner.q[entry] += learner.step_size(visit) * error
        learner.rate += beta * error
    return learner.table()


def maxmin(steps, initial, tables, *, alpha, gamma=0.9):
    """`tables` lists the one that each step updates."""
    q = np.array([initial] * (max(tables) + 1), float)
    for row, table in zip(steps.itertuples(), tables, strict=True):
        after, entry = row.next_state, (table, row.state, row.action)
        ahead = 0 if row.terminated else q.min(0)[after, LEGAL[after]].max()
        q[entry] += alpha * (row.reward + gamma * ahead - q[entry])
    return q.min(0)


def dyna(steps, initial, planned, *, alpha, kappa, gamma=0.9):
    """`planned` lists the (state, action) pairs that each step recalls."""
    q, model = initial.astype(float), {}

    def update(entry, reward, after, terminated):
        ahead = 0 if terminated else q[after, LEGAL[after]].max()
        q[entry] += alpha * (reward + gamma * ahead - q[entry])

    for row, pairs in zip(steps.itertuples(), planned, strict=True):
        for action in np.flatnonzero(LEGAL[row.state]) if kappa else []:
            model.setdefault((row.state, action), (0, 0.0, row.state, False))
        model[row.state, row.action] = row.Index, row.reward, row.next_state, row.terminated
        update((row.state, row.action), *model[row.state, row.action][1:])
        for entry in map(tuple, pairs):
            when, reward, *rest = model[entry]
            update(entry, reward + kappa * np.sqrt(row.Index - when), *rest)
    return q
