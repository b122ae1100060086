"""Writes each `reverse` as lookups, since IREE's own fails after a strided slice.

Our kernels read it as a view, so that a flipped weight, as in a convolution's gradient, is packed.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo


def expand(module: ir.Module) -> None:
    for op in ops.find(module.operation, "stablehlo.reverse"):
        x = op.operands[0]
        with ir.InsertionPoint(op), op.location:
            for axis in op.attributes["dimensions"]:
                x = _looked_up_backwards(x, axis)
        ops.replace(op, x)


def _looked_up_backwards(x: ir.Value, axis: int) -> ir.Value:
    shape = list(ops.shape(x))
    type_ = ops.array_type([shape[axis], 1], ir.IntegerType.get_signless(32))
    counting = ops.build("stablehlo.iota", type_, iota_dimension=ops.integer(0))
    places = ops.build(
        "stablehlo.subtract", type_, stablehlo.splat(type_, shape[axis] - 1), counting
    )
    others, shape[axis] = [number for number in range(len(shape)) if number != axis], 1
    numbers = ir.Attribute.parse(
        f"""#stablehlo.gather<offset_dims = {others}, collapsed_slice_dims = [{axis}],
            start_index_map = [{axis}], index_vector_dim = 1>"""
    )
    sizes = ops.ints(shape)
    return ops.build(
        "stablehlo.gather", x.type, x, places, dimension_numbers=numbers, slice_sizes=sizes
    )
