"""Replaces powers with a few constant exponents by products and quotients, as XLA does.

This comes before a power is expanded into its formula, which has about a hundred operations.
"""

from collections.abc import Callable
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.lowering.jax_ir import all_operations, replace

_KEEP_VALUES = tuple(
    f"stablehlo.{name}" for name in ("broadcast_in_dim", "convert", "dynamic_broadcast_in_dim")
)
# The ones are made from the exponent, which has the right shape even if that is dynamic.
_FORMS: dict[float | None, Callable[[Any, Any], Any]] = {
    -1: lambda x, exponent: stablehlo.divide(stablehlo.negate(exponent), x),
    0: lambda _, exponent: stablehlo.exponential(exponent),
    1: lambda x, _: x,
    2: lambda x, _: stablehlo.multiply(x, x),
    3: lambda x, _: stablehlo.multiply(x, stablehlo.multiply(x, x)),
}


def simplify(module: ir.Module) -> None:
    for op in all_operations(module):
        if op.name == "stablehlo.power" and (form := _FORMS.get(_number(op.operands[1]))):
            with ir.InsertionPoint(op), op.location:
                replace(op, form(*op.operands))


def _number(value: Any) -> float | None:
    """What all elements of an array of 32-bit or 64-bit floats are, if it is a constant."""
    if str(value.type.element_type) not in ("f32", "f64") or isinstance(value.owner, ir.Block):
        return None
    op = value.owner.operation
    if op.name == "stablehlo.constant":
        dense = ir.DenseElementsAttr(op.attributes["value"])
        return float(ir.FloatAttr(dense.get_splat_value()).value) if dense.is_splat else None
    return _number(op.operands[0]) if op.name in _KEEP_VALUES else None
