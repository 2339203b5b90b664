"""Methods with eligibility traces (chapter 12)."""

from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple, get_args

import jax.numpy as jnp
from jax import Array

from jaxtd.agents.bootstrapping import Bootstrapping, Lookahead
from jaxtd.agents.control import QLearning, Sarsa
from jaxtd.agents.prediction import TD0, Prediction
from jaxtd.agents.table import Entry
from jaxtd.agents.traces import Traces
from jaxtd.core import Env, Transition, Update
from jaxtd.core.fields import overrides, require_between
from jaxtd.schedules import counts_visits

TraceKind = Literal["accumulating", "replacing"]


class Memory(NamedTuple):
    traces: Traces
    decay: Array
    """What the traces decay by as the next step begins, or that for each action it may take."""
    ahead: Array | None = None
    """What the latest step took S′ to be worth, in the true online methods."""


class _Decaying(Bootstrapping):
    """What the rules with traces share: λ, and traces that an episode's end clears."""

    _: KW_ONLY
    lam: float = 0.8

    def __check_init__(self) -> None:
        require_between("lam", self.lam, 0, 1)

    def continuation(self, ahead: Lookahead) -> Array | None:
        """Return the share of the traces that outlasts each action in S′, unless all does."""
        return None

    def init(self, env: Env, key: Array) -> Memory:
        by_action = overrides(self, _Decaying, "continuation")
        decay = jnp.zeros((env.num_actions,) if by_action else (), jnp.float32)
        return Memory(Traces.on(self.new_table(env)), decay)

    def _decayed(self, memory: Memory, transition: Transition) -> Traces:
        decay = memory.decay
        return memory.traces.decay(decay[transition.action] if decay.ndim else decay)

    def _next_decay(self, memory: Memory, transition: Transition, ahead: Lookahead) -> Array:
        decay, share = jnp.float32(self.gamma * self.lam), self.continuation(ahead)
        decay = jnp.broadcast_to(decay if share is None else decay * share, memory.decay.shape)
        return jnp.where(transition.terminated | transition.truncated, 0, decay)


class TraceAgent(_Decaying):
    """Give each TD error to every entry, by its trace. Subclasses give `next_value`.

    z ← γλ z, and then z(S, A) grows by 1, or if traces are replacing becomes 1
    Q ← Q + α δ z
    """

    _: KW_ONLY
    trace: TraceKind = "replacing"

    def __check_init__(self) -> None:
        if not (isinstance(self.trace, str) and self.trace in get_args(TraceKind)):
            raise ValueError(f"trace must be one of {get_args(TraceKind)}, not {self.trace!r}")

    def learn(self, memory: Memory, transition: Transition, key: Array) -> Update:
        traces, entry = self._decayed(memory, transition), self.entry_of(transition)
        ahead = self.look_ahead(memory._replace(traces=traces), transition, key)
        target = self.target(transition, self._worth(ahead))
        error = target - traces.at(entry)
        decay, ratio = self._next_decay(memory, transition, ahead), 1.0
        if (weight := self.update_weight(traces, transition)) is not None:
            decay, ratio = decay * weight, weight  # type: ignore[assignment]

        traces, alpha = self.visit(traces, entry, transition.before)
        # A step size that belongs to one entry must travel in that entry's trace.
        own, common = (alpha, 1.0) if counts_visits(self.alpha) else (1.0, alpha)
        step = common * ratio * error
        traces = self._marked(traces.credit(step), entry, own, step)
        return Update(Memory(traces, decay), target, error, traces.at(entry), ahead.chosen)

    def _marked(self, traces: Traces, entry: Entry, size: Any, step: Array) -> Traces:
        if self.trace == "replacing":
            return traces.renew(entry, size, step)
        return traces.mark(entry, size, size * step)


class TDLambda(TraceAgent, TD0):
    """TD(λ) for prediction (section 12.2). With a `target_policy`, z ← ρ (γλ z + x)."""

    _: KW_ONLY
    trace: TraceKind = "accumulating"


class SarsaLambda(TraceAgent, Sarsa):
    """Sarsa(λ) (section 12.7). A replacing trace leaves the state's other actions alone."""


class QLambda(TraceAgent, QLearning):
    """Watkins's Q(λ) (section 12.10). An action that the target did not take ends the traces."""

    def continuation(self, ahead: Lookahead) -> Array:
        return ahead.best()


class _TrueOnline(_Decaying):
    """Dutch traces, which give exactly the online λ-return algorithm (section 12.5).

    The book's update is done in two parts, with α in the trace so that it may change:

    w ← w + (target − Q_old) γλ z
    w ← w + α (target − w·x) x, and z ← γλ z + α (1 − γλ z·x) x
    """

    def init(self, env: Env, key: Array) -> Memory:
        return super().init(env, key)._replace(ahead=jnp.float32(0))

    def learn(self, memory: Memory, transition: Transition, key: Array) -> Update:
        traces, entry = self._decayed(memory, transition), self.entry_of(transition)
        ahead = self.look_ahead(memory._replace(traces=traces), transition, key)
        next_value = self._worth(ahead)
        target = self.target(transition, next_value)
        error = target - traces.at(entry)

        traces, alpha = self.visit(traces, entry, transition.before)
        traces = traces.credit(target - memory.ahead)  # type: ignore[operator]
        step = alpha * (target - traces.at(entry))
        traces = traces.mark(entry, alpha * (1 - traces.trace(entry)), step)
        memory = Memory(traces, self._next_decay(memory, transition, ahead), next_value)
        return Update(memory, target, error, traces.at(entry), ahead.chosen)


class TrueOnlineTDLambda(_TrueOnline, Prediction):
    """True online TD(λ) (section 12.5)."""

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.v


class TrueOnlineSarsaLambda(_TrueOnline, Sarsa):
    """True online Sarsa(λ) (section 12.7)."""
