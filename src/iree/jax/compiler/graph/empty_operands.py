"""Rewrites operations that make a non-empty array from an empty one, which no kernel reads."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait

_COMPUTING = Trait.ELEMENTWISE | Trait.VIEW | Trait.LINEAR | Trait.REDUCTION | Trait.CONTRACTION


def remove(module: ir.Module) -> None:
    for op in ops.find(module.operation, *table.named(_COMPUTING)):
        if any(map(ops.is_unknown, op.results)):
            continue
        if any(map(ops.is_empty, op.operands)) and not ops.is_empty(op.results[0]):
            with ir.InsertionPoint(op), op.location:
                _rewrite(op)


def _rewrite(op: ir.Operation) -> None:
    result, kept = op.results[0], [x for x in op.operands if not ops.is_empty(x)]
    shape = ops.shape(result)
    match op.name.removeprefix("stablehlo."):
        case "concatenate" if kept:
            axis = op.attributes["dimension"]
            ops.replace(op, ops.build(op.name, result.type, *kept, dimension=axis))
        case "dynamic_update_slice":
            ops.replace(op, op.operands[0])
        case "pad" | "dynamic_pad":
            ops.replace(op, stablehlo.broadcast(op.operands[1], shape, []))
        case "reduce":
            ops.replace(op, *(stablehlo.broadcast(start, shape, []) for start in kept))
        case "gather" | "dynamic_gather" if not ops.is_empty(op.operands[0]):
            # Each start has no coordinates, so nothing reads what stands in for them.
            starts = op.operands[1]
            op.operands[1] = _zeros(starts, [size or 1 for size in ops.shape(starts)])
        case "bitcast_convert":
            pass
        case _:
            # A sum of no terms, or a result that is empty too once its sizes are known.
            ops.replace(op, _zeros(result, list(shape)))


def _zeros(model: ir.Value, shape: list[ops.Size]) -> ir.Value:
    return stablehlo.broadcast(stablehlo.splat(ops.reshaped_type(model, []), 0), shape, [])
