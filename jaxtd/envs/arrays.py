"""Reading a model from transition and reward arrays, as MDP toolboxes hold them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxtd.core.fields import require_count
from jaxtd.core.model import (
    TOLERANCE,
    Model,
    as_flags,
    as_numbers,
    require_room,
    start_probabilities,
)

LAYOUTS = {
    "state_first": "(state, action, next state)",
    "action_first": "(action, state, next state)",
}


class _Stack(NamedTuple):
    """Sparse matrices of one shape, one below another."""

    rows: sparse.csr_array
    shape: tuple[int, ...]


class _Moves(NamedTuple):
    """The transitions that are not 0. Each array has an entry for each."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray

    def where(self, chosen: np.ndarray) -> _Moves:
        return _Moves(*(part[chosen] for part in self))

    def mask(self, shape: tuple[int, int], chosen: Any = slice(None)) -> np.ndarray:
        """Return which states and actions have one of the chosen transitions."""
        found = np.zeros(shape, bool)
        found[self.state[chosen], self.action[chosen]] = True
        return found


def read_arrays(
    transitions: Any,
    rewards: Any,
    layout: str | None,
    pairs: Any,
    start: Any,
    terminal: Any,
    legal: Any,
    keep_absorbing: bool,
) -> Model:
    """Return the model that `TabularMDP.from_arrays` describes."""
    transitions, rewards = _as_array("transitions", transitions), _as_array("rewards", rewards)
    if pairs is None:
        moves, shape = _by_layout(transitions, rewards, layout)
    elif layout is None:
        moves, shape = _by_pairs(transitions, rewards, pairs)
    else:
        raise TypeError("give layout or pairs, not both")
    ends = _state_mask("terminal", terminal, shape[0])
    if pairs is None and isinstance(rewards, np.ndarray):
        _require_no_lost_reward(rewards, ends, shape)

    barred = moves.mask(shape, moves.reward == -np.inf)
    moves = moves.where(~barred[moves.state, moves.action])
    legal = moves.mask(shape) if legal is None else as_flags("legal", legal, shape) & ~barred
    legal, start = legal & ~ends[:, None], start_probabilities(start, shape[0])
    absorbing = _absorbing(moves, legal) & (not keep_absorbing)
    if not start[~absorbing].any():
        raise ValueError(
            f"start: state {start.argmax()} is absorbing and pays nothing, so it counts as "
            "terminal. Give another with start=, or pass keep_absorbing=True"
        )
    # An episode that starts in one needs a step to end it.
    legal &= ~(absorbing & (start == 0))[:, None]
    ends |= absorbing
    entered = moves.next_state[legal[moves.state, moves.action]]
    for state in entered[(~ends & ~legal.any(-1))[entered]][:1]:
        raise ValueError(
            f"state {state} can be entered, but has no legal action. If it ends the episode, "
            "list it in terminal="
        )
    probability, next_state, reward = _outcome_lists(moves, shape)
    return Model(probability, next_state, reward, ends[next_state], start, legal)


def _as_array(name: str, given: Any) -> Any:
    """Return a dense array, a sparse matrix or a `_Stack`."""
    if sparse.issparse(given):
        if given.ndim != 3:
            return _as_matrix(name, given) if given.ndim == 2 else as_numbers(name, given.toarray())
        return _Stack(_as_matrix(name, given.reshape(-1, given.shape[-1])), given.shape)
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if not (isinstance(given, list | tuple) and any(map(sparse.issparse, given))):
        return as_numbers(name, given)
    if len(shapes := {np.shape(x) for x in given}) > 1 or len(np.shape(given[0])) != 2:
        raise ValueError(f"{name} must be matrices of one shape, not {sorted(shapes)}")
    rows = sparse.vstack([_as_matrix(name, x) for x in given], format="csr")
    return _Stack(rows, (len(given), *np.shape(given[0])))


def _as_matrix(name: str, given: Any) -> sparse.csr_array:
    """Return a copy in float64 that stores each entry once, in order, and no zero."""
    matrix = sparse.csr_array(given, copy=True)
    matrix.data = as_numbers(name, matrix.data)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _entries(array: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, column and value of each that is not 0. Leading axes count as one."""
    rows = array.rows if isinstance(array, _Stack) else array.reshape(-1, array.shape[-1])
    listed = sparse.coo_array(rows)
    return listed.row.astype(np.intp), listed.col.astype(np.intp), listed.data


def _by_layout(transitions: Any, rewards: Any, given: str | None) -> tuple[_Moves, tuple[int, int]]:
    layout = _chosen_layout(transitions, rewards, given)
    row, next_state, probability = _entries(transitions)
    first, second = np.divmod(row, transitions.shape[1])
    if layout == "state_first":
        (states, actions, _), state, action = transitions.shape, first, second
    else:
        (actions, states, _), action, state = transitions.shape, first, second

    full = transitions.shape
    if isinstance(rewards, _Stack) and rewards.shape == full:
        reward = rewards.rows[row, next_state] if len(row) else probability
    elif isinstance(rewards, np.ndarray) and rewards.shape in (full, (1, 1, states)):
        reward = np.broadcast_to(rewards, full)[first, second, next_state]
    elif rewards.shape == (states, actions):
        reward = (rewards.toarray() if sparse.issparse(rewards) else rewards)[state, action]
    elif rewards.shape == (states,):
        reward = rewards[state]
    else:
        turned = rewards.shape == (actions, states) or rewards.shape == (*full[1::-1], states)
        raise ValueError(
            f"rewards must be shaped {(states,)} by state, {(states, actions)} by state and "
            f"action, or {full} as transitions is, not {rewards.shape}"
            + ". Swap its first two axes"
            * turned
        )
    return _Moves(state, action, next_state, probability, reward), (states, actions)


def _chosen_layout(transitions: Any, rewards: Any, given: str | None) -> str:
    if given not in (None, *LAYOUTS):
        raise ValueError(f"layout must be {' or '.join(map(repr, LAYOUTS))}, not {given!r}")
    shape = transitions.shape
    layout = given or ("action_first" if isinstance(transitions, _Stack) else "state_first")
    whole = len(shape) == 3 and 0 not in shape
    fitting = [name for axis, name in enumerate(LAYOUTS) if whole and shape[axis] == shape[2]]
    if layout not in fitting:
        advice = "".join(f'. For {LAYOUTS[name]}, pass layout="{name}"' for name in fitting)
        if len(shape) == 2:
            advice = (
                '. For one action, put the matrix in a list, with layout="action_first". For a '
                "row for each state and action, pass pairs=(states, actions)"
            )
        elif whole and not fitting and shape[0] == shape[1]:
            advice = ". For (state, next state, action), pass transitions.transpose(0, 2, 1)"
        raise ValueError(f"transitions must be shaped {LAYOUTS[layout]}, not {shape}{advice}")
    if given is None and len(fitting) > 1 and not all(map(_reads_alike, (transitions, rewards))):
        choices = (f'layout="{name}" for {axes}' for name, axes in LAYOUTS.items())
        raise ValueError(
            f"transitions has as many states as actions, so its shape {shape} does not say which "
            f"come first. Pass {', or '.join(choices)}"
        )
    return layout


def _reads_alike(array: Any) -> bool:
    """Return whether the two layouts give an array the same meaning."""
    if isinstance(array, _Stack):
        return array.shape[0] == 1
    return array.ndim != 3 or np.array_equal(array, array.swapaxes(0, 1))


def _by_pairs(transitions: Any, rewards: Any, pairs: Any) -> tuple[_Moves, tuple[int, int]]:
    if len(transitions.shape) != 2 or 0 in transitions.shape:
        raise ValueError(
            f"with pairs, transitions must be shaped (pair, next state), not {transitions.shape}"
        )
    (count, states), listed = transitions.shape, as_numbers("pairs", pairs)
    if listed.shape != (2, count):
        raise ValueError(f"pairs must be (states, actions): two lists of {count:,} numbers")
    if rewards.shape != (count,):
        raise ValueError(f"with pairs, rewards must be shaped {(count,)}, not {rewards.shape}")
    sound = (listed >= 0) & (listed < [[states], [2**31]]) & (listed == np.floor(listed))
    for row in np.flatnonzero(~sound.all(0))[:1]:
        raise ValueError(f"pairs: there is no state {listed[0, row]:g}, action {listed[1, row]:g}")
    state, action = listed.astype(np.intp)
    shape = states, int(action.max()) + 1
    require_room((*shape, 1))
    places, counts = np.unique(state * shape[1] + action, return_counts=True)
    for place in places[counts > 1][:1]:
        raise ValueError("pairs lists state {}, action {} twice".format(*divmod(place, shape[1])))
    row, next_state, probability = _entries(transitions)
    return _Moves(state[row], action[row], next_state, probability, rewards[row]), shape


def _state_mask(name: str, states: Any, num_states: int) -> np.ndarray:
    given = np.atleast_1d(list(states) if np.iterable(states) else states)
    if given.dtype == bool:
        return as_flags(name, given, (num_states,))
    listed = [require_count(f"a {name} state", x, 0, num_states - 1) for x in given.tolist()]
    if len(set(listed)) < len(listed):
        raise ValueError(f"{name} lists a state twice. To give a mask, use True and False")
    return np.isin(np.arange(num_states), listed)


def _require_no_lost_reward(rewards: np.ndarray, ends: np.ndarray, shape: tuple[int, int]) -> None:
    by_state = rewards
    if rewards.shape == shape and (rewards == rewards[:, :1]).all():
        # A cost that other states have too was not meant for the terminal one.
        by_state = np.where(np.isin(rewards[:, 0], rewards[~ends]), 0, rewards[:, 0])
    if by_state.ndim != 1:
        return
    for state in np.flatnonzero(ends & (by_state != 0) & (by_state != -np.inf))[:1]:
        raise ValueError(
            f"rewards by state are paid on leaving it, so the {by_state[state]:g} of terminal "
            f"state {state} never would be. Set it to 0, or to pay each reward on entering its "
            "state, give them the shape (1, 1, states)"
        )


def _absorbing(moves: _Moves, legal: np.ndarray) -> np.ndarray:
    """Return the states in which every legal action is sure to stay, and pays nothing."""
    stays = (moves.next_state == moves.state) & (moves.reward == 0)
    idle = moves.mask(legal.shape, stays & (abs(moves.probability - 1) <= TOLERANCE))
    idle &= ~moves.mask(legal.shape, ~stays)
    return legal.any(-1) & (idle | ~legal).all(-1)


def _outcome_lists(moves: _Moves, shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the probability, next state and reward of each state, action and outcome."""
    pair = moves.state * shape[1] + moves.action
    order = np.argsort(pair, stable=True)
    moves, pair = moves.where(order), pair[order]
    counts = np.bincount(pair, minlength=shape[0] * shape[1])
    longest = max(int(counts.max()), 1)
    require_room((*shape, longest))
    # Short lists go on with the first states that they lack, at probability 0.
    listed, early = np.zeros((len(counts), longest), bool), moves.next_state < longest
    listed[pair[early], moves.next_state[early]] = True
    lacking = np.argsort(listed, axis=-1, stable=True)
    next_state = np.take_along_axis(lacking, np.arange(longest) - counts[:, None], -1)
    probability, reward = np.zeros((2, *listed.shape))
    places = pair, np.arange(len(pair)) - (np.cumsum(counts) - counts)[pair]
    next_state[places], probability[places], reward[places] = (
        moves.next_state,
        moves.probability,
        moves.reward,
    )
    return tuple(x.reshape(*shape, longest) for x in (probability, next_state, reward))
