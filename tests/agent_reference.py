"""The chapter's update rules in plain NumPy, and a small problem that exercises them.

Each rule is fed the steps of a replay, and shares no code with the agents.
"""

import numpy as np

import jaxtd as td

STATES, ACTIONS = 6, 3
_rng = np.random.default_rng(0)
LEGAL = np.ones((STATES, ACTIONS), bool)
LEGAL[1, 0] = LEGAL[2, 2] = LEGAL[3, :2] = False
# An illegal action looks best, so any rule that forgets the mask goes wrong.
INITIAL_Q = np.where(LEGAL, _rng.normal(size=LEGAL.shape), 50).astype(np.float32)
INITIAL_V = _rng.normal(size=STATES).astype(np.float32)
BEHAVIOUR, TARGET = (1 + 3 * _rng.dirichlet(np.ones(ACTIONS), (2, STATES))) / 6


def tangle(ending=0.08):
    """Random moves and rewards, with a random start, illegal actions and self-loops."""
    rng, shape = np.random.default_rng(1), (STATES, ACTIONS, 4)
    next_state = rng.integers(STATES, size=shape)
    next_state[..., 0] = np.arange(STATES)[:, None]
    probability = np.broadcast_to([0.3, 0.35, 0.35 - ending, ending], shape)
    terminated = np.broadcast_to(np.arange(4) == 3, shape)
    start = np.full(STATES, 1 / STATES)
    reward = rng.normal(size=shape)
    return td.envs.TabularMDP(td.Model(probability, next_state, reward, terminated, start, LEGAL))


def spread(weights):
    return weights / weights.sum()


def at(rate, **counts):
    """A rate is a number, or a function that picks its clock from keyword arguments."""
    return rate(**counts) if callable(rate) else rate


def epsilon_greedy(epsilon):
    def policy(state, q, **counts):
        legal, chance = LEGAL[state], at(epsilon, **counts)
        return chance * spread(legal) + (1 - chance) * spread(legal & (q == q[legal].max()))

    return policy


def softmax(temperature):
    return lambda state, q, **_: spread(np.exp(np.where(LEGAL[state], q / temperature, -np.inf)))


def fixed(table):
    return lambda state, q=None, **_: spread(table[state] * LEGAL[state])


def control(steps, *, alpha, behaviour, target=None, gamma=0.9, double=False):
    """Return Q, each step's (target, error, new value), and the distribution of each action.

    Without a `target` policy the rule is Sarsa. For `double`, `steps` has a `coin` column.
    """
    q = np.array([INITIAL_Q] * (1 + double), float)
    visits = np.zeros(q.shape, int)
    rows, updates, chances, chosen_early = list(steps.itertuples()), [], [], None
    for t, row in enumerate(rows):
        s, a, after, table = row.state, row.action, row.next_state, row.coin if double else 0
        now = {"step": t, "episode": row.episode - 1}
        fresh = behaviour(s, q.mean(0)[s], visit=visits[:, s].sum(), **now)
        chances.append(fresh if chosen_early is None else chosen_early)
        goal, chosen_early = row.reward, None
        if not row.terminated:
            then = now | {"step": t + 1, "visit": visits[:, after].sum()}
            ahead = q[1 - table if double else 0, after]
            if target:
                goal += gamma * target(after, q[table, after], **then) @ ahead
            elif row.truncated or t + 1 == len(rows):
                # A′ is never taken here, so any legal one will do.
                goals = goal + gamma * ahead[LEGAL[after]]
                goal = goals[np.abs(goals - row.target).argmin()]
            else:
                goal += gamma * ahead[rows[t + 1].action]
                chosen_early = behaviour(after, ahead, **then)
        error = goal - q[table, s, a]
        q[table, s, a] += at(alpha, visit=visits[table, s, a], **now) * error
        visits[table, s, a] += 1
        updates.append((goal, error, q[table, s, a]))
    return q.mean(0), np.array(updates), np.array(chances)


def td0(steps, *, alpha, gamma=0.9, ratio=lambda state, action: 1):
    v, visits = INITIAL_V.astype(float), np.zeros(STATES, int)
    for t, row in enumerate(steps.itertuples()):
        s = row.state
        goal = row.reward + (0 if row.terminated else gamma * v[row.next_state])
        size = at(alpha, step=t, episode=row.episode - 1, visit=visits[s])
        v[s] += size * ratio(s, row.action) * (goal - v[s])
        visits[s] += 1
    return v


def returns_by_episode(steps, gamma, first_visit, rest):
    """Yield each ended episode's (step, state, return), last first. `rest` values a time limit."""
    for _, episode in steps.groupby("episode"):
        rows = list(episode.itertuples())
        if not (rows[-1].terminated or rows[-1].truncated):
            return
        gain, visits = 0 if rows[-1].terminated else rest[rows[-1].next_state], []
        firsts = set(episode.drop_duplicates("state").index)
        for row in reversed(rows):
            gain = row.reward + gamma * gain
            if row.Index in firsts or not first_visit:
                visits.append((row.Index - 1, row.state, gain))
        yield visits


def monte_carlo(steps, *, alpha, gamma, first_visit):
    v = INITIAL_V.astype(float)
    for episode, visits in enumerate(returns_by_episode(steps, gamma, first_visit, v)):
        for step, state, gain in visits:
            v[state] += at(alpha, step=step, episode=episode) * (gain - v[state])
    return v
