"""Lowers a traced function to StableHLO, with the arrays that it closes over left out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from iree.jax.compiler import diagnostics
from iree.jax.compiler.linker import WEIGHT_CALL
from iree.jax.errors import CompileError
from iree.jax.lowering import internals, narrow, shardings
from iree.jax.lowering.elementwise.expand import expand
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.rules import RULES
from iree.jax.lowering.rules.registry import Unsupported
from iree.jax.lowering.rules.sliding import is_dynamic

_CALLBACKS = ("debug_callback", "debug_print", "io_callback", "pure_callback")


@dataclass(frozen=True)
class Lowered:
    """MLIR text, in which custom calls stand for `weights` by index."""

    stablehlo: str
    weights: list[Any]


_weight_p = core.Primitive("iree_jax_weight")
_weight_p.def_abstract_eval(lambda *, index, aval: aval)


def _lower_weight(ctx: Any, *, index: int, aval: Any) -> Any:
    return custom_call(ctx, WEIGHT_CALL, [], {"index": mlir.i64_attr(index)})


def lower(closed: Any) -> Lowered:
    """Lowers a closed jaxpr. `main` keeps all of its arguments, used or not."""
    jaxprs = list(_nested(closed.jaxpr, list(closed.consts)))
    weights = list({id(c): c for _, consts in jaxprs for c in consts if _is_weight(c)}.values())
    indices = {id(weight): index for index, weight in enumerate(weights)}

    def evaluate(called: Any, *args: Any) -> Any:
        consts = [
            _weight_p.bind(index=indices[id(const)], aval=var.aval)
            if id(const) in indices
            else const
            for const, var in zip(called.consts, called.jaxpr.constvars, strict=True)
        ]
        return jax.core.eval_jaxpr(called.jaxpr, consts, *args)

    def lower_jit(ctx: Any, *args: Any, jaxpr: Any, **params: Any) -> Any:
        # An inner jax.jit keeps its own constants, which JAX would copy into the IR.
        if any(id(const) in indices for const in jaxpr.consts):
            return mlir.lower_fun(lambda *xs: evaluate(jaxpr, *xs))(ctx, *args)
        stock = internals.stock_rule(core.primitives.jit_p)
        assert stock
        return stock(ctx, *args, jaxpr=jaxpr, **params)

    rules: dict[Any, internals.Rule] = RULES | {
        _weight_p: _lower_weight,
        core.primitives.jit_p: lower_jit,
    }
    main = jax.jit(lambda *args: evaluate(closed, *args), keep_unused=True)
    try:
        module = internals.lower_with_rules(main.trace(*closed.in_avals), rules)
    except (NotImplementedError, ValueError, internals.Inconclusive) as error:
        raise _refusal(closed.jaxpr, error) from error
    with module.context, module.operation.location:
        shardings.strip(module)
        narrow.widen(module)
        expand(module)
    # As text: bytecode breaks when an operation's properties differ between the two StableHLOs.
    return Lowered(module.operation.get_asm(enable_debug_info=True), weights)


def _is_weight(const: Any) -> bool:
    aval = jax.typeof(const)
    return (
        isinstance(aval, jax.core.ShapedArray)
        and isinstance(aval.dtype, np.dtype)
        and aval.size > 1
    )


def _nested(jaxpr: Any, consts: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """A jaxpr and all those inside it, each once, with their constants."""
    pending, seen = [(jaxpr, consts)], set()
    while pending:
        jaxpr, consts = pending.pop()
        yield jaxpr, consts
        if id(jaxpr) not in seen:
            seen.add(id(jaxpr))
            for equation in jaxpr.eqns:
                pending += _jaxprs_among(equation.params)


def _jaxprs_among(params: Mapping[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The jaxprs among an equation's parameters, each with the constants that it closes over."""
    for value in params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, core.ClosedJaxpr):
                yield item.jaxpr, list(item.consts)
            elif isinstance(item, core.Jaxpr):
                yield item, []


def _stacks(jaxpr: Any, callers: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Each equation, followed by those that it is inside of."""
    for equation in jaxpr.eqns:
        yield equation, *callers
        for inner, _ in _jaxprs_among(equation.params):
            yield from _stacks(inner, (equation, *callers))


def _refusal(jaxpr: Any, error: Exception) -> CompileError:
    """JAX's error names the primitive that it has no rule for, but not who called it."""

    def calls(is_named: Callable[[str], bool]) -> list[tuple[Any, ...]]:
        return [stack for stack in _stacks(jaxpr) if is_named(stack[0].primitive.name)]

    if isinstance(error, Unsupported):
        found, reason = calls(error.primitive.__eq__), str(error)
        # If only some have symbolic sizes, the fault is with one of them.
        found.sort(key=lambda stack: not is_dynamic(*(v.aval for v in stack[0].invars)))
    elif found := calls(lambda name: f"'{name}'" in str(error)):
        reason = "it has no lowering rule"
    else:
        found, reason = calls(_CALLBACKS.__contains__), "a module cannot call back into Python"
    if not found:
        return CompileError(f"JAX cannot lower the program for IREE: {error}")
    frames = [frame for equation in found[0] for frame in internals.user_frames(equation)]
    headline = f"IREE cannot compile `{found[0][0].primitive.name}`: {reason}."
    return CompileError("\n  ".join([headline, *diagnostics.describe_user_frame(frames)]))
