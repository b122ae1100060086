"""Keeps IREE's simplifications of StableHLO, which assume static shapes, off dynamic arrays."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.snippets import Snippet


def hide_empty_axes(module: ir.Module) -> None:
    """Makes a dynamic array's axes of size 0 dynamic too. IREE would lose its other sizes."""
    for op in ops.find(module.operation, "stablehlo.concatenate"):
        axis = op.attributes["dimension"].value
        pieces = [x for x in op.operands if x.type.shape[axis] != 0]
        if ops.is_dynamic(op.result) and 0 < len(pieces) < len(op.operands):
            with ir.InsertionPoint(op), op.location:
                dimension = op.attributes["dimension"]
                ops.replace(op, ops.build(op.name, op.result.type, *pieces, dimension=dimension))
    for op in ops.find(module.operation):
        arguments = (x for region in op.regions for block in region for x in block.arguments)
        for value in (*op.results, *arguments):
            if ops.is_dynamic(value) and 0 in (shape := value.type.shape):
                value.set_type(ops.reshaped_type(value, [size or None for size in shape]))
        if op.name == "func.func" and op.regions[0].blocks:
            ops.update_type(op)


def hide_equal_operands(module: ir.Module) -> None:
    """Rewrites subtractions and comparisons of dynamic integers so that IREE does not fold them.

    It would replace `x - x` and `x == x` by a constant, which has no sizes.
    """
    for op in ops.find(module.operation, "stablehlo.compare", "stablehlo.subtract"):
        x, y = op.operands
        if not ops.is_dynamic(x) or not isinstance(x.type.element_type, ir.IntegerType):
            continue
        if op.name == "stablehlo.subtract":
            with ir.InsertionPoint(op), op.location:
                negated = ops.build("stablehlo.negate", y.type, y)
                ops.replace(op, ops.build("stablehlo.add", op.result.type, x, negated))
        elif "compare_type" in op.attributes:
            del op.attributes["compare_type"]


def hide_sizes(module: ir.Module) -> None:
    """Hides from IREE that an array which holds a size is made by `from_elements`.

    IREE turns StableHLO on such an array into scalar code, and fails on unsigned types.
    """
    for op in ops.find(module.operation, "tensor.from_elements"):
        source = ops.producer(op.operands[0]) if op.operands else None
        uses = [(use.owner, use.operand_number) for use in op.result.uses]
        uses = [use for use in uses if use[0].operation.name.startswith("stablehlo.")]
        if uses and source and source.name == "arith.index_cast":
            with ir.InsertionPoint(op), op.location:
                text, element = Snippet(), op.result.type.element_type
                body = (
                    f"%element = arith.index_cast {text(source.operands[0])} : index to {element}"
                )
                array = text.generate(op.result.type, [], body)
            for user, index in uses:
                user.operands[index] = array
