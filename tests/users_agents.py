"""Agents as users write them."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

import jaxtd as td


class QSigma(td.TDControl):
    """A user's one-step rule."""

    sigma: float = 0.5

    def next_value(self, ahead):
        sampled = ahead.q[ahead.choose_action()]
        return self.sigma * sampled + (1 - self.sigma) * ahead.expectation()


class Explorer(td.Agent):
    """The shared part of two agents that use nothing but the protocol."""

    alpha: float
    gamma: float = 1.0
    initial_value: float = 0.0

    def start(self, env):
        return jnp.full((env.num_states, env.num_actions), self.initial_value, jnp.float32)

    def values(self, memory):
        return memory.q

    def act(self, memory, observation, key):
        coin, pick = jax.random.split(key)
        q = jnp.where(observation.legal, memory.q[observation.state], -jnp.inf)
        allowed = observation.legal & (jax.random.bernoulli(coin, 0.1) | (q == q.max()))
        return jax.random.categorical(pick, jnp.where(allowed, 0.0, -jnp.inf))


class Traces(NamedTuple):
    q: jax.Array
    trace: jax.Array


class SarsaLambda(Explorer):
    decay: float = 0.5

    def init(self, env, key):
        return Traces(self.start(env), jnp.zeros_like(self.start(env)))

    def learn(self, memory, transition, key):
        before, action, reward, after, terminated, truncated = transition
        chosen = self.act(memory, after, key)
        target = reward + jnp.where(terminated, 0, self.gamma * memory.q[after.state, chosen])
        error = target - memory.q[before.state, action]
        trace = memory.trace.at[before.state, action].set(1)
        q = memory.q + self.alpha * error * trace
        trace = jnp.where(terminated | truncated, 0, self.gamma * self.decay * trace)
        return td.Update(Traces(q, trace), target, error, q[before.state, action], chosen)


class Replays(NamedTuple):
    q: jax.Array
    recent: tuple


class DynaQ(Explorer):
    """Plans with transitions drawn from the last 64."""

    planning_steps: int = 3
    room: ClassVar[int] = 64

    def init(self, env, key):
        entry = 0, 0, jnp.float32(0), 0, jnp.ones(env.num_actions, bool), False
        return Replays(self.start(env), tuple(jnp.stack([x] * self.room) for x in entry))

    def backup(self, q, state, action, reward, after, legal, terminated):
        best = jnp.where(legal, q[after], -jnp.inf).max()
        target = reward + jnp.where(terminated, 0, self.gamma * best)
        # Shared among a step's updates, so that it is as noisy, and as biased, as the others.
        alpha = self.alpha / (1 + self.planning_steps)
        return q.at[state, action].add(alpha * (target - q[state, action]))

    def learn(self, memory, transition, key):
        before, action, reward, after, terminated, _ = transition
        entry = before.state, action, reward, after.state, after.legal, terminated
        slot = before.step % self.room
        recent = jax.tree.map(lambda kept, new: kept.at[slot].set(new), memory.recent, entry)

        def plan(i, q):
            known = jnp.minimum(after.step, self.room)
            drawn = jax.random.randint(jax.random.fold_in(key, i), (), 0, known)
            return self.backup(q, *(column[drawn] for column in recent))

        q = jax.lax.fori_loop(0, self.planning_steps, plan, self.backup(memory.q, *entry))
        return td.Update(Replays(q, recent), value=q[before.state, action])
