"""Access control for a queue, after Example 10.2: a dict state, `bits` and `fori_loop`."""

import jax
import jax.numpy as jnp

import jaxtd as td

SERVERS = 4
REJECT, ACCEPT = 0, 1


def next_priority(key):
    return (jax.random.bits(key, dtype=jnp.uint32) >> 30).astype(jnp.int32)


class ServerQueue(td.Env):
    """A customer pays 1, 2, 4 or 8 if given a server. Busy servers come free at random."""

    finish_probability: float = 0.1

    num_states = (SERVERS + 1) * 4
    num_actions = 2

    def reset(self, key):
        return {"busy": jnp.int32(0), "priority": next_priority(key)}

    def index(self, state):
        return state["busy"] * 4 + state["priority"]

    def legal_actions(self, state):
        return jnp.array([True, state["busy"] < SERVERS])

    def step(self, state, action, key):
        finish_key, arrival_key = jax.random.split(key)
        working = state["busy"] + (action == ACCEPT)

        def serve(server, busy):
            key = jax.random.fold_in(finish_key, server)
            return busy - jax.random.bernoulli(key, self.finish_probability)

        busy = jax.lax.fori_loop(0, working, serve, working)
        return td.Step(
            state={"busy": busy, "priority": next_priority(arrival_key)},
            reward=jnp.where(action == ACCEPT, 1 << state["priority"], 0),
            terminated=False,
        )

    def time_limit(self):
        return 100
