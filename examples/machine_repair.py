"""A machine that wears out: `switch`, `normal`, `bernoulli` and a little maths."""

import jax
import jax.numpy as jnp

import jaxtd as td

WORST = 7


class MachineRepair(td.Env):
    """The state is the wear. The actions run, service or sell the machine."""

    noise: float = 0.5
    service_cost: float = 2.0

    num_states = WORST + 1
    num_actions = 3

    def reset(self, key):
        return jnp.int32(0)

    def step(self, wear, action, key):
        output_key, failure_key = jax.random.split(key)

        def run():
            output = jnp.exp(-wear / 4) + self.noise * jax.random.normal(output_key)
            broke = jax.random.bernoulli(failure_key, jax.nn.sigmoid(wear - 5.0))
            return td.Step(jnp.minimum(wear + 1, WORST), jnp.float32(output), broke)

        def service():
            return td.Step(wear // 2, -jnp.float32(self.service_cost), jnp.bool_(False))

        def sell():
            return td.Step(wear, jnp.sqrt(jnp.float32(WORST - wear)), jnp.bool_(True))

        return jax.lax.switch(action, [run, service, sell])

    def time_limit(self):
        return 100
