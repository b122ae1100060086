"""Helpers for JAX's own MLIR bindings, whose objects do not mix with IREE's."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax.export import is_symbolic_dim
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo


def all_operations(module: ir.Module) -> list[Any]:
    found: list[Any] = []

    def collect(op: Any) -> ir.WalkResult:
        found.append(op.operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    return found


def custom_call(
    ctx: Any, target: str, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> Any:
    """The results of a primitive that the compiler's rewrites take care of."""
    unknown = ir.ShapedType.get_dynamic_size()
    types = [
        ir.RankedTensorType.get(
            [unknown if is_symbolic_dim(size) else size for size in aval.shape],
            mlir.dtype_to_ir_type(aval.dtype),
        )
        for aval in ctx.avals_out
    ]
    op = stablehlo.CustomCallOp(types, list(operands), target)
    for name, attribute in attributes.items():
        op.attributes[name] = attribute
    return op.results
