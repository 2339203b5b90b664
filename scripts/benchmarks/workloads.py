"""Agents and environments as researchers write them: loops, scans, buffers and array states.

`numba_workloads.py` has the same algorithms, by the same names.
"""

import jax
import jax.numpy as jnp

import jaxtd as td

ALPHA, GAMMA, EPSILON, DECAY = 0.1, 0.95, 0.1, 0.8
PLANNING_STEPS, CAPACITY, BATCH, WINDOW, ATOMS = 50, 1_000, 8, 24, 51
TRACK, PICTURE, RING, BOARD = 40, (12, 40), 150, 8


class Learner(td.Agent):
    """Q-learning with its own ε-greedy, as the manual writes an agent."""

    def init(self, env, key):
        q = jnp.zeros((env.num_states, env.num_actions))
        return {"q": q, **self.extras(q)}

    def extras(self, q):
        return {}

    def values(self, memory):
        return memory["q"]

    def act(self, memory, observation, key):
        coin, pick = jax.random.split(key)
        q = memory["q"][observation.state]
        allowed = jax.random.bernoulli(coin, EPSILON) | (q == q.max())
        return jax.random.categorical(pick, jnp.where(allowed, 0.0, -jnp.inf))

    def learn(self, memory, t, key):
        return td.Update(memory | {"q": moved(memory["q"], *parts(t))})


def parts(t):
    return t.before.state, t.action, t.reward, t.after.state, t.terminated


def error(q, s, a, reward, after, ended):
    return reward + jnp.where(ended, 0, GAMMA * q[after].max(-1)) - q[s, a]


def moved(q, s, a, *rest):
    return q.at[s, a].add(ALPHA * error(q, s, a, *rest))


class Traces(Learner):
    """Every value and every trace changes at each step."""

    def extras(self, q):
        return {"trace": q}

    def learn(self, memory, t, key):
        q, trace = memory["q"], memory["trace"].at[t.before.state, t.action].set(1)
        q += ALPHA * error(q, *parts(t)) * trace
        return td.Update({"q": q, "trace": jnp.where(t.terminated | t.truncated, 0, DECAY * trace)})


def remembered(memory, place, t):
    return jax.tree.map(lambda column, x: column.at[place].set(x), memory["past"], parts(t))


def blank_past(length):
    return tuple(jnp.zeros(length, x) for x in (jnp.int32, jnp.int32, jnp.float32, jnp.int32, bool))


class Dyna(Learner):
    """A loop of planning steps, each with a `randint` and a write."""

    def extras(self, q):
        return {"past": blank_past(q.size), "place": jnp.full(q.shape, -1), "count": 0}

    def learn(self, memory, t, key):
        known = memory["place"][t.before.state, t.action]
        place, count = jnp.where(known < 0, memory["count"], known), memory["count"] + (known < 0)
        past = remembered(memory, place, t)

        def plan(turn, q):
            chosen = jax.random.randint(jax.random.fold_in(key, turn), (), 0, count)
            return moved(q, *(column[chosen] for column in past))

        q = jax.lax.fori_loop(0, PLANNING_STEPS, plan, moved(memory["q"], *parts(t)))
        places = memory["place"].at[t.before.state, t.action].set(place)
        return td.Update({"q": q, "past": past, "place": places, "count": count})


class Replay(Learner):
    """A ring of transitions, and one update from a batch of them."""

    def extras(self, q):
        return {"past": blank_past(CAPACITY)}

    def learn(self, memory, t, key):
        past = remembered(memory, t.before.step % CAPACITY, t)
        batch = jax.random.randint(key, (BATCH,), 0, jnp.minimum(t.before.step + 1, CAPACITY))
        return td.Update({"q": moved(memory["q"], *(x[batch] for x in past)), "past": past})


class Backwards(Learner):
    """A window that is rolled at each step, and a scan back through it."""

    def extras(self, q):
        return {"past": blank_past(WINDOW)}

    def learn(self, memory, t, key):
        past = remembered({"past": tuple(jnp.roll(x, 1) for x in memory["past"])}, 0, t)

        def update(q, row):
            return jnp.where(row[0] <= t.before.step, moved(q, *row[1:]), q), None

        q, _ = jax.lax.scan(update, memory["q"], (jnp.arange(WINDOW), *past))
        return td.Update({"q": q, "past": past})


class Centred(Learner):
    """Rewards less a mean of the latest, whose weights it works out from a field at each step."""

    decay: float = DECAY

    def extras(self, q):
        return {"rewards": jnp.zeros(WINDOW)}

    def learn(self, memory, t, key):
        s, a, reward, *rest = parts(t)
        rewards = jnp.roll(memory["rewards"], 1).at[0].set(reward)
        weights = self.decay ** jnp.arange(WINDOW)
        q = moved(memory["q"], s, a, reward - rewards @ (weights / weights.sum()), *rest)
        return td.Update({"q": q, "rewards": rewards})


class Prioritized(Learner):
    """Each step also repeats the transition that was most wrong, found by searching a table."""

    def extras(self, q):
        return {"past": blank_past(q.size), "urgency": jnp.zeros(q.size)}

    def learn(self, memory, t, key):
        q, place = memory["q"], t.before.state * memory["q"].shape[1] + t.action
        past = remembered(memory, place, t)
        urgency = memory["urgency"].at[place].set(abs(error(q, *parts(t))) + 1e-6)
        worst = urgency.argmax()
        q = moved(moved(q, *parts(t)), *(column[worst] for column in past))
        return td.Update({"q": q, "past": past, "urgency": urgency.at[worst].multiply(0.5)})


class Successors(Learner):
    """A row of the successor representation changes at each step, and gives a bonus."""

    def extras(self, q):
        return {"m": jnp.zeros((len(q), len(q)))}

    def learn(self, memory, t, key):
        m, (s, a, reward, after, ended) = memory["m"], parts(t)
        target = jax.nn.one_hot(s, len(m)) + jnp.where(ended, 0, GAMMA) * m[after]
        m = m.at[s].add(ALPHA * (target - m[s]))
        return td.Update({"q": moved(memory["q"], s, a, reward - m[s, s], after, ended), "m": m})


class Gradient(Learner):
    """A step down the gradient of a loss, which has the shape of the whole table."""

    def learn(self, memory, t, key):
        s, a, *rest = parts(t)
        target = memory["q"][s, a] + error(memory["q"], s, a, *rest)
        slope = jax.grad(lambda q: (target - q[s, a]) ** 2 / 2)(memory["q"])
        return td.Update({"q": memory["q"] - ALPHA * slope})


class Categorical(Learner):
    """A distribution of returns from −50 to 0 for each entry, projected by two scatters."""

    def extras(self, q):
        return {"z": jnp.zeros((*q.shape, ATOMS)).at[..., -1].set(1)}

    def learn(self, memory, t, key):
        q, z, (s, a, reward, after, ended) = memory["q"], memory["z"], parts(t)
        atoms, ahead = jnp.arange(1.0 - ATOMS, 1), z[after, q[after].argmax()]
        place = jnp.clip(reward + jnp.where(ended, 0, GAMMA) * atoms + ATOMS - 1, 0, ATOMS - 1)
        below = jnp.minimum(place.astype(int), ATOMS - 2)
        upper = ahead * (place - below)
        target = jnp.zeros(ATOMS).at[below].add(ahead - upper).at[below + 1].add(upper)
        new = z[s, a] + ALPHA * (target - z[s, a])
        return td.Update({"q": q.at[s, a].set(new @ atoms), "z": z.at[s, a].set(new)})


class Picture(td.Env):
    """A track, with a picture of the position that is painted anew at each step."""

    num_states, num_actions = TRACK, 2

    def at(self, x):
        def paint(row, picture):
            return picture.at[row, (x + 3 * row) % PICTURE[1]].set(True)

        return x, jax.lax.fori_loop(0, PICTURE[0], paint, jnp.zeros(PICTURE, bool))

    def reset(self, key):
        return self.at(jnp.int32(0))

    def index(self, state):
        return state[0]

    def step(self, state, action, key):
        x, picture = state
        return td.Step(self.at(x + action), -1.0 - picture[1, 5], x + action == TRACK)


class OneHot(td.Env):
    """The state is a one-hot vector, which must be searched."""

    num_states, num_actions = RING, 2

    def reset(self, key):
        return jax.nn.one_hot(0, RING)

    def index(self, state):
        return state.argmax()

    def step(self, state, action, key):
        x = state.argmax() + action
        return td.Step(jax.nn.one_hot(x, RING), -1.0, x == RING - 1)


class Spread(td.Env):
    """A board on a torus. Each cell follows its four neighbours, and an action lights a row."""

    num_states, num_actions = BOARD * BOARD + 1, 4

    def reset(self, key):
        return jnp.zeros((BOARD, BOARD), jnp.int32).at[1, 2].set(1)

    def index(self, state):
        return state.sum()

    def step(self, state, action, key):
        board = state.at[2 * action].set(1)
        around = sum(jnp.roll(board, by, axis) for by in (-1, 1) for axis in (0, 1))
        board = ((around == 1) | (around + board == 3)).astype(jnp.int32)
        return td.Step(board, board.sum() / 64, board.sum() == 0)
