"""Chooses the arrays that a matmul's epilogue loads, and so which others it computes again.

The gradient of an activation reads several arrays that all follow from the activation's operand.
Computing them again is faster than keeping each from the forward pass, and needs less memory.
"""

from collections.abc import Iterable, Sequence

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion import regions
from iree.jax.compiler.ir import ops, table, view_axes
from iree.jax.compiler.ir.polynomials import typical
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.loops import expressions, support
from iree.jax.compiler.loops.nodes import Array, Parameter
from iree.jax.compiler.schedule import costs, formulas

_FUSED = table.named(Trait.ELEMENTWISE | Trait.VIEW | Trait.REDUCTION)


def inputs(matmul: ir.Operation, steps: Sequence[ir.Operation]) -> list[ir.Value]:
    """The cheapest set of arrays from which the steps after a matmul can be computed.

    It takes in the operations before them one by one, from the last, and keeps the best outcome.
    """
    own = {op.result for op in (matmul, *steps)}
    best = loaded = formulas.sources(x for op in steps for x in op.operands if x not in own)
    if any(map(_compares_arrays, steps)):
        return best
    lowest, arithmetic = _time_in_memory(loaded), 0
    for _ in range(choices.MOST_RECOMPUTED_OPERATIONS):
        makers = [x.owner.operation for x in loaded if _can_recompute(x, matmul)]
        if not makers:
            break
        op = max(makers, key=regions.in_order)
        arithmetic += _time_of(op)
        loaded = formulas.sources([*(x for x in loaded if x != op.result), *op.operands])
        # One array in place of another gains nothing if other readers still need the first.
        is_fewer = sum(x.type.rank > 0 for x in loaded) < sum(x.type.rank > 0 for x in best)
        if is_fewer and (time := arithmetic + _time_in_memory(loaded)) < lowest:
            best, lowest = loaded, time
    return best


def _can_recompute(value: ir.Value, matmul: ir.Operation) -> bool:
    op = ops.producer(value)
    if not op or op.block != matmul.block or not op.is_before_in_block(matmul):
        return False
    if support.against_elementwise(op) or _compares_arrays(op):
        return False
    return bool(ops.size(value) == ops.size(matmul.result))


def _compares_arrays(op: ir.Operation) -> bool:
    """Two copies of a formula could round differently, and `x == x.max()` would then fail."""
    return op.name == "stablehlo.compare" and not any(map(ops.is_splat, op.operands))


def _time_of(op: ir.Operation) -> int:
    given = (Parameter(ops.dtype(x), number) for number, x in enumerate(op.operands))
    name = support.function_name(op)
    assert name
    return costs.of_arithmetic(expressions.apply(name, ops.dtype(op.result), *given))


def _time_in_memory(loaded: Sequence[ir.Value]) -> int:
    """For one vector: reading each array, and writing those that nothing else needs written."""
    time = 0
    for value in (x for x in loaded if x.type.rank):
        crowded = Array(ops.dtype(value), (typical(ops.size(value)) * choices.WAITING_ARRAYS,))
        time += costs.of_access(crowded) * (1 if _is_stored(value) else 2)
    return time


def _is_stored(value: ir.Value) -> bool:
    op = ops.producer(value)
    return op is None or op.name not in _FUSED or any(x.name not in _FUSED for x in _readers(value))


def _readers(value: ir.Value) -> Iterable[ir.Operation]:
    for user in ops.users(value):
        is_view = support.is_view(user) and view_axes.keeps_order(user)
        yield from _readers(user.result) if is_view else [user]
