"""Looks into the equations of a jaxpr that hold other jaxprs, and follows values through them."""

from collections.abc import Sequence
from typing import Any

from jax.core import Tracer
from jax.extend import core

_CALLS = ("jit", "remat2", "checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call")


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr, which may be closed, and its constants."""
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else (jaxpr, ())


def callee(equation: Any) -> Any:
    """The jaxpr that an equation runs once on its operands, or None if it is no call."""
    if equation.primitive.name not in _CALLS:
        return None
    return equation.params.get("jaxpr", equation.params.get("call_jaxpr"))


def scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many it carries. The rest it slices."""
    body, _ = opened(equation.params["jaxpr"])

    def whole(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried = whole(equation.outvars, body.outvars)
    return whole(equation.invars, body.invars) - carried, carried


def passed_through(closed: Any) -> list[int | None]:
    """For each output, the index of the input that it is sure to equal, or None."""
    jaxpr, _ = opened(closed)
    sources = {id(var): index for index, var in enumerate(jaxpr.invars)}
    for equation in jaxpr.eqns:
        if any(id(atom) in sources for atom in equation.invars):
            for var, index in zip(equation.outvars, _passed_by(equation), strict=False):
                if index is not None and id(equation.invars[index]) in sources:
                    sources[id(var)] = sources[id(equation.invars[index])]
    return [sources.get(id(atom)) for atom in jaxpr.outvars]


def _passed_by(equation: Any) -> list[int | None]:
    params = equation.params
    if (called := callee(equation)) is not None:
        return passed_through(called)
    match equation.primitive.name:
        case "cond":
            choices = zip(*map(passed_through, params["branches"]), strict=True)
            return [None if None in c or len(set(c)) > 1 else c[0] + 1 for c in choices]
        case "while":
            found = enumerate(passed_through(params["body_jaxpr"]), params["body_nconsts"])
            return [own + params["cond_nconsts"] if own == i else None for own, i in found]
        case "scan":
            constants, carried = scan_counts(equation)
            sliced = constants + carried
            found = enumerate(passed_through(params["jaxpr"]), constants)
            return [
                i if i is not None and (i == own if own < sliced else i >= sliced) else None
                for own, i in found
            ]
    return []


def needed_constants(closed: Any) -> list[Any]:
    """The constants of a closed jaxpr that its outputs may depend on."""
    jaxpr, consts = opened(closed)
    needed = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(id(var) in needed for var in equation.outvars):
            needed.update(map(id, equation.invars))
    return [x for var, x in zip(jaxpr.constvars, consts, strict=True) if id(var) in needed]


def are_constant(closed: Any) -> list[bool]:
    """For each output, whether it is computed from concrete constants alone."""
    jaxpr, consts = opened(closed)
    unknown = (v for v, x in zip(jaxpr.constvars, consts, strict=True) if isinstance(x, Tracer))
    varying = {*map(id, jaxpr.invars), *map(id, unknown)}
    for equation in jaxpr.eqns:
        if equation.effects or any(id(atom) in varying for atom in equation.invars):
            varying.update(map(id, equation.outvars))
    return [id(atom) not in varying for atom in jaxpr.outvars]
