"""Finds the arrays that hold no negative number, such as those that come from a ReLU."""

import math

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait

_PICK = (*table.named(Trait.VIEW), "stablehlo.convert", "stablehlo.reduce")
_CHOOSE = "stablehlo.concatenate", "stablehlo.minimum", "stablehlo.pad"


def unsigned(root: ir.Operation) -> set[ir.Value]:
    """Arrays of floats of which no finite element is negative. Pools pad with minus infinity."""
    found: set[ir.Value] = set()

    def holds(x: ir.Value) -> bool:
        return x in found or _is_unsigned_splat(x) or ops.splat_value(x) == -math.inf

    for op in ops.find(root, *_PICK, *_CHOOSE, "stablehlo.maximum"):
        if not isinstance(getattr(op.results[0].type, "element_type", None), ir.FloatType):
            continue
        if op.name == "stablehlo.maximum":
            is_unsigned = any(map(_is_unsigned_splat, op.operands))
        elif op.name == "stablehlo.reduce":
            steps = [step.operation.name for step in op.regions[0].blocks[0].operations]
            is_unsigned = steps[:-1] == ["stablehlo.maximum"] and all(map(holds, op.operands))
        elif op.name in _CHOOSE:
            is_unsigned = all(map(holds, op.operands))
        else:
            is_unsigned = bool(op.operands) and op.operands[0] in found
        if is_unsigned:
            found.update(op.results)
    return found


def _is_unsigned_splat(x: ir.Value) -> bool:
    return (number := ops.splat_value(x)) is not None and number >= 0
