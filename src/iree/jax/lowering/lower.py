"""Lowers a traced function to StableHLO, with the arrays that it closes over left out."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from iree.jax.compiler import bugs
from iree.jax.compiler.ir import messages
from iree.jax.compiler.link.linker import WEIGHT_CALL
from iree.jax.errors import CompileError
from iree.jax.format.callbacks import Print
from iree.jax.lowering import (
    callbacks,
    internals,
    low_precision,
    packing,
    powers,
    shardings,
    tokens,
)
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.math.expand import expand
from iree.jax.lowering.meshes import shard_map
from iree.jax.lowering.primitives import rules_for, sizes, sparse, symbolic
from iree.jax.lowering.primitives.registry import Unsupported
from iree.jax.lowering.primitives.sliding import is_dynamic


@dataclass(frozen=True)
class Lowered:
    """MLIR text, in which custom calls stand for `weights` and `imports` by index."""

    stablehlo: str
    weights: list[Any]
    imports: list[callbacks.Callback | Print]


_weight_p = core.Primitive("iree_jax_weight")
_weight_p.def_abstract_eval(lambda *, index, aval: aval)


def _load_weight(index: int, aval: Any) -> Any:
    return packing.unpacked(_weight_p.bind(index=index, aval=packing.packed_type(aval)), aval)


def _lower_weight(ctx: Any, *, index: int, aval: Any) -> Any:
    return custom_call(ctx, WEIGHT_CALL, [], {"index": mlir.i64_attr(index)})


def lower(closed: Any, is_for_gpu: bool = False) -> Lowered:
    """Lowers a closed jaxpr. `main` keeps all of its arguments, used or not."""
    try:
        closed = closed if is_for_gpu else sparse.with_known_patterns(closed)
    except Unsupported as error:
        raise _refusal(closed.jaxpr, error) from error
    jaxprs = list(_nested(closed.jaxpr, list(closed.consts)))
    weights = list({id(c): c for _, consts in jaxprs for c in consts if _is_weight(c)}.values())
    indices = {id(weight): index for index, weight in enumerate(weights)}

    def evaluate(called: Any, *args: Any) -> Any:
        consts = [
            _load_weight(indices[id(const)], var.aval) if id(const) in indices else const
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

    def load_saved_weight(array: Any) -> Any:
        if indices.setdefault(id(array), len(weights)) == len(weights):
            weights.append(array)
        return _load_weight(indices[id(array)], jax.typeof(array))

    imports: list[callbacks.Callback | Print] = []
    rules = rules_for(is_for_gpu)
    if is_dynamic(*closed.in_avals):
        rules |= symbolic.rules() | sizes.rules()
    saved = internals.primitives()["call_exported"]
    rules[saved] = functools.partial(rules[saved], load_weight=load_saved_weight)
    if has_mesh := any(_has_mesh(equation) for jaxpr, _ in jaxprs for equation in jaxpr.eqns):
        rules = {x: functools.partial(internals.lower_unsharded, rules[x]) for x in rules}
    rules |= callbacks.rules(imports)
    rules |= {_weight_p: _lower_weight, core.primitives.jit_p: lower_jit}
    main = jax.jit(lambda *args: evaluate(closed, *args), keep_unused=True)
    try:
        module = internals.lower_with_rules(main.trace(*closed.in_avals), rules)
    except (NotImplementedError, ValueError, internals.Inconclusive) as error:
        raise _refusal(closed.jaxpr, error) from error
    reporting = bugs.reporting("the lowering", lambda: _last_frames(closed.jaxpr))
    with module.context, module.operation.location, reporting:
        if has_mesh:
            shard_map.unroll(module, module.operation.attributes["mhlo.num_partitions"].value)
        shardings.strip(module)
        if closed.effects:
            tokens.remove(module)
        low_precision.widen(module)
        powers.simplify(module)
        expand(module)
    # As text: bytecode breaks when an operation's properties differ between the two StableHLOs.
    return Lowered(module.operation.get_asm(enable_debug_info=True), weights, imports)


def _has_mesh(equation: Any) -> bool:
    shardings = (getattr(var.aval, "sharding", None) for var in equation.outvars)
    return equation.primitive.name == "shard_map" or any(x and not x.mesh.empty for x in shardings)


def _is_weight(const: Any) -> bool:
    # A library's primitive may keep a jaxpr that it never runs, with tracers of a finished trace.
    if isinstance(const, jax.core.Tracer):
        return False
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


def _calls(jaxpr: Any, is_named: Callable[[str], bool]) -> list[tuple[Any, ...]]:
    return [stack for stack in _stacks(jaxpr) if is_named(stack[0].primitive.name)]


def _user_line(stack: tuple[Any, ...]) -> list[str]:
    frames = [frame for equation in stack for frame in internals.user_frames(equation)]
    return messages.describe_user_frame(frames)


def _last_frames(jaxpr: Any) -> list[tuple[str, int, str]]:
    return internals.user_frames(jaxpr.eqns[-1]) if jaxpr.eqns else []


def _refusal(jaxpr: Any, error: Exception) -> CompileError:
    """JAX's error names the primitive that it has no rule for, but not who called it."""
    if isinstance(error, Unsupported):
        found, reason = _calls(jaxpr, error.primitive.__eq__), str(error)
        # If only some have symbolic sizes, the fault is with one of them.
        found.sort(key=lambda stack: not is_dynamic(*(v.aval for v in stack[0].invars)))
    else:
        found = _calls(jaxpr, lambda name: f"'{name}'" in str(error))
        reason = "it has no lowering rule"
    if not found:
        return CompileError(f"JAX cannot lower the program for IREE: {error}")
    headline = f"IREE cannot compile `{found[0][0].primitive.name}`: {reason}."
    return CompileError("\n  ".join([headline, *_user_line(found[0])]))
