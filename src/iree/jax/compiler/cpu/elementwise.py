"""Which of StableHLO's operations our kernels can compute element by element."""

from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import elementwise, float8
from iree.jax.compiler.kernels.values import BOOL
from iree.jax.format.arrays import DTYPES

_DTYPES = {element for name, element in DTYPES.items() if not name.startswith("complex")}


def unsupported(*arrays: ir.Value) -> str | None:
    """None for arrays of known shape, with elements of types that this file computes in."""
    for type_ in (array.type for array in arrays):
        if not isinstance(type_, ir.RankedTensorType) or not (facts := ops.facts(type_)).is_known:
            return "its size is not known"
        if facts.element not in _DTYPES:
            return f"its dtype is {ops.dtype_of(facts.element).name}"
        if 0 in facts.shape:
            return "it is empty"
    return None


def objection(op: ir.Operation) -> str | None:
    """Why an operation has no `function_of`."""
    if function_of(op):
        return None
    if op.name not in table.named(Trait.ELEMENTWISE):
        return "it is not elementwise"
    return unsupported(*op.operands, op.result) or "our kernels lack it for these operands"


def function_of(op: ir.Operation) -> Callable[..., Any] | None:
    """What an operation does to elements, or None if this file cannot do it."""
    name = op.name.partition(".")[2]
    if op.name not in table.named(Trait.ELEMENTWISE) or unsupported(*op.operands, op.result):
        return None
    source, target = ops.dtype(op.operands[0]), ops.dtype(op.result)
    if name == "bitcast_convert" and not _can_reinterpret(op):
        return None
    if name == "compare":
        name += " " + str(op.attributes["comparison_direction"])[-3:-1]
        name += " TOTALORDER" * ("TOTALORDER" in str(dict(op.attributes).get("compare_type")))
    return elementwise.function(name, source, target)


def _can_reinterpret(op: ir.Operation) -> bool:
    source, target = ops.dtype(op.operands[0]), ops.dtype(op.result)
    if source.itemsize != target.itemsize or BOOL in (source, target):
        return False
    # Widening these changes the bits of some NaNs, so an array is left to be cast in memory.
    loses_bits = {source.name, target.name} & {"float16", *float8.FORMATS}
    return not loses_bits or bool(op.parent.name == "stablehlo.reduce")
