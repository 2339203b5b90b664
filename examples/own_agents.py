"""Two published rules that are not built in, made of the shared parts."""

from jax import Array

import jaxtd as td


class SpeedyQ(td.TDAgent):
    """Azar and others, 2011. The second table has each entry's value before its latest update."""

    def init(self, env: td.Env, key: Array) -> tuple[td.Table, td.Table]:
        return self.new_table(env), self.new_table(env)

    def learn(
        self, memory: tuple[td.Table, td.Table], transition: td.Transition, key: Array
    ) -> td.Update:
        new, old = (
            self.target(transition, self.options(x, transition.after).max()) for x in memory
        )
        entry = self.entry_of(transition)
        q, alpha = self.visit(memory[0], entry, transition.before)
        step = alpha * (old - q.at(entry)) + (1 - alpha) * (new - old)
        return td.Update((q.add(entry, step), memory[1].set(entry, q.at(entry))))


class QSigmaLambda(td.TraceAgent):
    """Yang and others, 2018. It is Sarsa(λ) at σ = 1, and tree backup with traces at 0."""

    sigma: float = 0.5

    def next_value(self, ahead: td.Lookahead) -> Array:
        sampled = ahead.q[ahead.choose_action()]
        return self.sigma * sampled + (1 - self.sigma) * ahead.expectation()

    def continuation(self, ahead: td.Lookahead) -> Array:
        return self.sigma + (1 - self.sigma) * ahead.probabilities()
