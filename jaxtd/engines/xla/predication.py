"""Branches and loops that stay quick under `vmap`. Nothing here knows of learning.

`vmap` turns a branch, and the end of a loop, into a select over every array involved, so a
step that writes one entry would cost the whole table. Here each write is masked instead, by
sending its index out of range, and a table that only such writes have touched needs no select.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxtd.engines.xla.rewrites import REWRITES

COSTLY_SIZE = 64
"""A branch that computes on a larger array is skipped when no lane takes it."""


class _Result(NamedTuple):
    value: Any
    """Meaningless in a lane that is not active, unless there is an `otherwise`."""
    otherwise: Any = None
    """The very argument that `value` equals in such a lane."""


def when[State](active: Array, function: Callable[[State], State], state: State) -> State:
    """Return `function(state)` if `active`, and `state` if not.

    >>> jax.vmap(lambda on: when(on, lambda x: x.at[1].set(5), jnp.arange(3)))(
    ...     jnp.array([True, False])
    ... ).tolist()
    [[0, 5, 2], [0, 1, 2]]
    """
    old, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, state))

    def flat(*leaves: Array) -> list[Array]:
        new = function(jax.tree.unflatten(structure, leaves))
        return jax.tree.leaves(jax.tree.map(lambda _, leaf: leaf, state, new))

    results = _run(jax.make_jaxpr(flat)(*old), old, active)
    return jax.tree.unflatten(structure, _merge(active, results, old))


def while_loop[State](
    condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """Do what `jax.lax.while_loop` does, at a cost under `vmap` that is that of the writes."""

    def iterate(carry: tuple[Array, State]) -> tuple[Array, State]:
        state = when(carry[0], body, carry[1])
        return carry[0] & condition(state), state

    first = jnp.asarray(condition(state))
    return lax.while_loop(lambda carry: any_lane(carry[0]), iterate, (first, state))[1]


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, rounded as it would be inside `when`."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = _run(jaxpr, jax.tree.leaves(arguments), jnp.bool_(True))
    return jax.tree.unflatten(jax.tree.structure(shapes), [jnp.asarray(x) for x, _ in results])


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Return whether `flag` holds in any lane of the enclosing `vmap`s."""
    return flag


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return any_lane(flags.any()), False


def _merge(active: Array, results: Sequence[_Result], old: Sequence[Any]) -> list[Any]:
    return [
        new if otherwise is was else jnp.where(active, new, was)
        for (new, otherwise), was in zip(results, old, strict=True)
    ]


def _run(closed: Any, arguments: Sequence[Any], active: Array) -> list[_Result]:
    """Evaluate a jaxpr with its writes masked."""
    jaxpr = closed.jaxpr
    known = {var: _Result(x) for var, x in zip(jaxpr.constvars, closed.consts, strict=True)}
    known |= {var: _Result(x, x) for var, x in zip(jaxpr.invars, arguments, strict=True)}

    def read(atom: Any) -> _Result:
        return _Result(atom.val) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        origins = {id(value): otherwise for value, otherwise in operands}
        with equation.ctx.manager:
            results = _apply(equation, [operand.value for operand in operands], active)
        for var, (value, otherwise) in zip(equation.outvars, results, strict=True):
            known[var] = _Result(value, origins.get(id(otherwise)))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    name = equation.primitive.name
    if _calls_host(equation):
        return _plain(equation, operands, active)
    if name in REWRITES and (values := REWRITES[name](call, *operands, **equation.params)):
        return [_Result(value) for value in values]
    return _RULES.get(name, _plain)(equation, operands, active)


def calls_host(function: Callable[..., Any], *arguments: Any) -> bool:
    """Return whether a function prints or calls back, which masking cannot take back."""
    return any_calls_host(jax.make_jaxpr(function)(*arguments).jaxpr)


def any_calls_host(jaxpr: Any) -> bool:
    return any(map(_calls_host, jaxpr.eqns))


def _calls_host(equation: Any) -> bool:
    """A print or an error check must keep the branch that guards it."""
    if equation.effects or "callback" in equation.primitive.name:
        return True
    return any(map(any_calls_host, core.jaxprs_in_params(equation.params)))


def _plain(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    primitive = equation.primitive
    values = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return [_Result(value) for value in (values if primitive.multiple_results else [values])]


def _convert(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    [(value, _)] = _plain(equation, operands, active)
    unchanged = equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype
    return [_Result(value, operands[0] if unchanged else None)]


def _scatter(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    table, indices, updates = operands
    numbers = equation.params["dimension_numbers"]
    axes = numbers.scatter_dims_to_operand_dims
    if not axes:
        return _plain(equation, operands, active)
    if equation.params["mode"] == lax.GatherScatterMode.CLIP:
        windows = iter(numbers.update_window_dims)
        single = numbers.inserted_window_dims + numbers.operand_batching_dims
        last = [
            size - (1 if axis in single else updates.shape[next(windows)])
            for axis, size in enumerate(table.shape)
        ]
        indices = jnp.clip(indices, 0, jnp.array([last[axis] for axis in axes], indices.dtype))
    if indices.dtype.itemsize < 4:
        indices = indices.astype(jnp.int32)
    indices = jnp.where(active, indices, max(table.shape))
    params = equation.params | {"mode": lax.GatherScatterMode.FILL_OR_DROP}
    params["indices_are_sorted"] = False
    return [_Result(equation.primitive.bind(table, indices, updates, **params), table)]


def _update_slice(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    table, update, *starts = operands
    kept = lax.dynamic_slice(table, starts, update.shape, allow_negative_indices=False)
    [(value, _)] = _plain(equation, [table, jnp.where(active, update, kept), *starts], active)
    return [_Result(value, table)]


def _call(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    return _run(equation.params["jaxpr"], operands, active)


def _branch(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    """Run the branches in turn, each on the tables that the one before has left."""
    if equation.params.get("branches_platforms"):
        return _plain(equation, operands, active)
    index, *current = operands
    origins = {id(operand): operand for operand in current}
    merged: list[Any] = []
    for number, branch in enumerate(equation.params["branches"]):
        taken = active & (index == number)
        run = _run_if_any if _is_costly(branch.jaxpr) else _run
        results = run(branch, current, taken)
        values = _merge(taken, results, merged) if merged else [value for value, _ in results]
        for (value, otherwise), kept in zip(results, values, strict=True):
            if otherwise is not None and value is kept:
                origins[id(value)] = origins.get(id(otherwise))
                current = [value if operand is otherwise else operand for operand in current]
        merged = values
    return [_Result(value, origins.get(id(value))) for value in merged]


def _is_costly(jaxpr: Any) -> bool:
    """Return whether it computes on a whole table, rather than reading and writing entries."""
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(core.jaxprs_in_params(equation.params))
        indexes = name.startswith(("scatter", "dynamic_", "gather"))
        touched = equation.invars[1:] if indexes else equation.invars + equation.outvars
        if inner and not indexes:
            if any(map(_is_costly, inner)):
                return True
        elif any(atom.aval.size > COSTLY_SIZE for atom in touched):
            return True
    return False


def _run_if_any(closed: Any, arguments: Sequence[Any], active: Array) -> list[_Result]:
    """Do what `_run` does, and skip the work when no lane is active."""
    origins: list[Any] = []
    jax.eval_shape(lambda: origins.extend(x.otherwise for x in _run(closed, arguments, active)))

    def run_once(loop: tuple[Array, list[Any]]) -> tuple[Array, list[Any]]:
        carried = dict(zip(map(id, origins), loop[1], strict=True))
        results = _run(closed, [carried.get(id(x), x) for x in arguments], active)
        return jnp.bool_(False), [value for value, _ in results]

    pairs = zip(origins, closed.out_avals, strict=True)
    skipped = [jnp.zeros(aval.shape, aval.dtype) if x is None else x for x, aval in pairs]
    # A loop of one turn or none, since XLA may copy the tables that pass through a branch.
    _, values = lax.while_loop(lambda loop: loop[0], run_once, (any_lane(active), skipped))
    return [_Result(*pair) for pair in zip(values, origins, strict=True)]


def _while(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    params = equation.params
    body_from, carry_from = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    first = operands[carry_from:]

    # Under a `vmap` of the user's own, the test has an answer for each of its lanes.
    def tests(going: Array, carry: list[Any]) -> Array:
        return _run(params["cond_jaxpr"], operands[:body_from] + carry, going)[0].value

    def goes_on(going: Array, carry: list[Any]) -> Array:
        return going & jnp.any(tests(going, carry))

    def iterate(loop: tuple[Array, list[Any]]) -> tuple[Array, list[Any]]:
        going, carry = loop
        results = _run(params["body_jaxpr"], operands[body_from:carry_from] + carry, going)
        moved = _merge(going, results, carry)
        if params["cond_jaxpr"].out_avals[0].ndim:
            moved = where_leading(jnp, tests(going, carry), moved, carry)
        return goes_on(going, moved), moved

    _, last = lax.while_loop(
        lambda loop: any_lane(loop[0]), iterate, (goes_on(active, first), first)
    )
    return [_Result(*pair) for pair in zip(last, first, strict=True)]


def where_leading(numpy: Any, flags: Any, new: list[Any], old: list[Any]) -> list[Any]:
    """Choose between arrays by flags that span their leading axes."""
    return [
        numpy.where(flags.reshape(flags.shape + (1,) * (a.ndim - flags.ndim)), a, b)
        for a, b in zip(new, old, strict=True)
    ]


def scan_operands(equation: Any, operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """Return a scan's constants, the first values that it carries, and what it goes through."""
    body = equation.params["jaxpr"].jaxpr

    def unsliced(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    rows_from = unsliced(equation.invars, body.invars)
    carry_from = rows_from - unsliced(equation.outvars, body.outvars)
    return operands[:carry_from], operands[carry_from:rows_from], operands[rows_from:]


def _scan(equation: Any, operands: list[Any], active: Array) -> list[_Result]:
    params, body = equation.params, equation.params["jaxpr"]
    constants, first, rows = scan_operands(equation, operands)
    carried = len(first)

    def iterate(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _run(body, constants + carry + row, active)
        return _merge(active, results[:carried], carry), [value for value, _ in results[carried:]]

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(iterate, first, rows, **options)
    return [_Result(*pair) for pair in zip(last, first, strict=True)] + list(map(_Result, stacked))


_RULES = {
    "convert_element_type": _convert,
    "dynamic_update_slice": _update_slice,
    "jit": _call,
    "cond": _branch,
    "while": _while,
    "scan": _scan,
} | {f"scatter{kind}": _scatter for kind in ("", "-add", "-sub", "-mul", "-min", "-max")}
