"""Finds the integer arrays of a jaxpr that follow from its constants, for rules that gain by them.

Only integers are followed. They are exact, so they are the same at export as in the module.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from iree.jax.lowering import internals
from iree.jax.lowering.primitives.registry import Unsupported, standard_config

Integers = np.ndarray[Any, Any]
# Takes an equation's operands and parameters, and gives a function of the same operands to take its
# place, or None. It gets each known operand as a NumPy array, and only the type of the others.
Specialist = Callable[..., Callable[..., Any] | None]

# Each step of a chain takes a few frames of Python's stack.
_LONGEST_CHAIN = 64
# Their operands are values and indices, and so are their results. The indices ignore the values.
_REARRANGEMENTS = ("bcoo_sort_indices", "bcoo_sum_duplicates", "bcoo_transpose")
# What these give at export may not be what they would give in the module.
_UNSETTLED = (
    *("call_exported", "dim_as_value", "ffi_call"),
    *("platform_index", "pure_callback", "rng_uniform"),
)
# The parameter that holds a jaxpr with the same operands and results as the equation.
_CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}


class _Known(NamedTuple):
    """An array that is computed only if it is needed, by a chain of `depth` equations."""

    value: Callable[[], Integers]
    depth: int = 0


_Facts = Sequence[_Known | None]


def specialized(closed: Any, specialists: Mapping[str, Specialist]) -> Any:
    """Replaces equations of the primitives that `specialists` names, inside loops and calls too."""
    is_needed = any(name in specialists for name in _primitives(closed.jaxpr))
    return _Rewriter(specialists).jaxpr(closed, [])[0] if is_needed else closed


class _Rewriter:
    def __init__(self, specialists: Mapping[str, Specialist]) -> None:
        self._specialists = specialists
        # Equal equations share one replacement, and so its tables.
        self._calls: dict[tuple[Any, ...], Any] = {}

    def jaxpr(self, given: Any, arguments: _Facts) -> tuple[Any, _Facts]:
        """Its replacement, and what is known of its results. `arguments` may stop early."""
        is_closed = isinstance(given, core.ClosedJaxpr)
        jaxpr, consts = (given.jaxpr, given.consts) if is_closed else (given, [])
        facts = dict(zip(jaxpr.constvars, map(_constant, consts), strict=False))
        facts.update(zip(jaxpr.invars, arguments, strict=False))

        def read(atoms: Sequence[Any]) -> _Facts:
            return [_constant(x.val) if type(x) is core.Literal else facts.get(x) for x in atoms]

        equations = []
        for equation in jaxpr.eqns:
            new, results = self._equation(equation, read(equation.invars))
            facts.update(zip(equation.outvars, results, strict=False))
            equations.append(new)
        if not _are_same(equations, jaxpr.eqns):
            jaxpr = jaxpr.replace(eqns=equations)
            given = core.ClosedJaxpr(jaxpr, consts) if is_closed else jaxpr
        return given, read(jaxpr.outvars)

    def _equation(self, equation: Any, operands: _Facts) -> tuple[Any, _Facts]:
        name, params = equation.primitive.name, equation.params
        if name in self._specialists:
            return self._replaced(equation, operands, self._specialists[name]), []
        if name in _CALLS:
            inner, results = self.jaxpr(params[_CALLS[name]], operands)
            return _with_params(equation, {_CALLS[name]: inner}), results
        if bodies := self._bodies(equation, operands):
            return _with_params(equation, bodies), []
        if name in _REARRANGEMENTS and operands[1]:
            return equation, [None, *_results(equation, operands)[1:]]
        # This is how the gradient of `spsolve` transposes its matrix.
        if name == "sort" and all(operands[: params["num_keys"]]) and not all(operands):
            return self._replaced(equation, operands, _sort), _sorted_keys(equation, operands)
        is_known = all(operands) and not equation.effects
        return equation, _results(equation, operands) if is_known else []

    def _bodies(self, equation: Any, operands: _Facts) -> dict[str, Any]:
        """The new jaxprs of a loop, a branch or a solver, by their parameters."""
        params, remaining = equation.params, iter(operands)

        def taking(jaxpr: Any, count: int) -> Any:
            given = [next(remaining) for _ in range(count)]
            return jaxpr and self.jaxpr(jaxpr, given)[0]

        match equation.primitive.name:
            case "while":
                return {
                    f"{part}_jaxpr": taking(params[f"{part}_jaxpr"], params[f"{part}_nconsts"])
                    for part in ("cond", "body")
                }
            case "scan":
                return {"jaxpr": taking(params["jaxpr"], _constants_of_scan(equation))}
            case "cond":
                arms = tuple(self.jaxpr(arm, operands[1:])[0] for arm in params["branches"])
                return {"branches": arms}
            case "custom_linear_solve":
                parts = map(taking, params["jaxprs"], params["const_lengths"])
                return {"jaxprs": type(params["jaxprs"])(*parts)}
        return {}

    def _replaced(self, equation: Any, operands: _Facts, specialist: Specialist) -> Any:
        types = [atom.aval for atom in equation.invars]
        given = [x.value() if x else type_ for x, type_ in zip(operands, types, strict=True)]
        contents = (x.tobytes() if isinstance(x, np.ndarray) else None for x in given)
        key = equation.primitive, str(equation.params), *types, *contents
        if key not in self._calls:
            try:
                function = specialist(*given, **equation.params)
            except Unsupported as error:
                error.primitive = equation.primitive.name
                raise
            # The tables that the function closes over become weights, as those of any `jax.jit`.
            with standard_config(*types), internals.without_traceback():
                self._calls[key] = function and jax.make_jaxpr(jax.jit(function))(*types).eqns[0]
        call = self._calls[key]
        return equation.replace(primitive=call.primitive, params=call.params) if call else equation


def _primitives(jaxpr: Any) -> Iterator[str]:
    pending, seen = [jaxpr], set()
    while pending:
        if id(jaxpr := pending.pop()) not in seen:
            seen.add(id(jaxpr))
            yield from (equation.primitive.name for equation in jaxpr.eqns)
            pending += (getattr(x, "jaxpr", x) for x in core.subjaxprs(jaxpr))


def _is_integral(type_: Any) -> bool:
    return _is_static(type_) and isinstance(type_.dtype, np.dtype) and type_.dtype.kind in "biu"


def _is_static(type_: Any) -> bool:
    return isinstance(type_, jax.core.ShapedArray) and all(isinstance(n, int) for n in type_.shape)


def _constant(x: Any) -> _Known | None:
    if isinstance(x, jax.core.Tracer) or not _is_integral(type_ := jax.typeof(x)):
        return None
    return _Known(lambda: np.asarray(x, type_.dtype))


def _results(equation: Any, operands: _Facts) -> _Facts:
    """An equation's integer results, with zeros in place of the operands that are not known."""
    depth = 1 + max((x.depth for x in operands if x), default=0)
    is_static = all(_is_static(atom.aval) for atom in equation.invars)
    if depth > _LONGEST_CHAIN or equation.primitive.name in _UNSETTLED or not is_static:
        return []

    @functools.cache
    def evaluate() -> list[Integers]:
        pairs = zip(operands, (atom.aval for atom in equation.invars), strict=True)
        given = [x.value() if x else np.zeros(type_.shape, type_.dtype) for x, type_ in pairs]
        with jax.ensure_compile_time_eval(), standard_config(*given):
            return list(map(np.asarray, internals.evaluate(equation, given)))

    def result(number: int) -> Integers:
        return evaluate()[number]

    return [
        _Known(functools.partial(result, number), depth) if _is_integral(x.aval) else None
        for number, x in enumerate(equation.outvars)
    ]


def _sorted_keys(sort: Any, operands: _Facts) -> _Facts:
    keys = [x for x in operands[: sort.params["num_keys"]] if x]

    def result(key: _Known) -> Integers:
        axis = sort.params["dimension"]
        return np.take_along_axis(key.value(), _order([x.value() for x in keys], axis), axis)

    depth = 1 + max(key.depth for key in keys)
    found = [_Known(functools.cache(functools.partial(result, key)), depth) for key in keys]
    return found if depth <= _LONGEST_CHAIN else []


def _sort(*operands: Any, dimension: int, num_keys: int, **_: Any) -> Callable[..., Any]:
    """A sort by known keys, as a lookup."""
    order = _order(operands[:num_keys], dimension)
    return lambda *xs: [jax.numpy.take_along_axis(x, order, dimension, mode="clip") for x in xs]


def _order(keys: Sequence[Integers], axis: int) -> Integers:
    return np.lexsort(keys[::-1], axis).astype(np.int32)


def _constants_of_scan(scan: Any) -> int:
    """How many operands a scan only reads. Releases of JAX differ in how its parameters say so."""
    body = scan.params["jaxpr"]
    whole, carries = (
        sum(x.aval.ndim == seen.ndim for x, seen in zip(atoms, types, strict=True))
        for atoms, types in ((scan.invars, body.in_avals), (scan.outvars, body.out_avals))
    )
    return int(whole - carries)


def _with_params(equation: Any, params: Mapping[str, Any]) -> Any:
    old = [equation.params[name] for name in params]
    if _are_same(*map(jax.tree.leaves, (list(params.values()), old))):
        return equation
    return equation.replace(params={**equation.params, **params})


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))
