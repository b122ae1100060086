"""Rewrites for the targets whose kernels are SPIR-V, where IREE gets some matmuls wrong."""

import math

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.snippets import Snippet

_BY_GROUP = """#stablehlo.dot<
    lhs_batching_dimensions = [0], rhs_batching_dimensions = [0],
    lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]
>"""


def simplify_matmuls(module: ir.Module) -> None:
    """Leaves only matmuls, into which no widening of a narrow type is fused."""
    for op in ops.find(module.operation, "stablehlo.convolution"):
        with ir.InsertionPoint(op), op.location:
            ops.replace(op, _as_matmul(op))
    for op in ops.find(module.operation, "stablehlo.dot_general"):
        with ir.InsertionPoint(op), op.location:
            for index, operand in enumerate(op.operands):
                op.operands[index] = ops.barrier(operand)


def _as_matmul(convolution: ir.Operation) -> ir.Value:
    """Its rule has left it static, with channels last and no padding."""
    x, kernel = convolution.operands
    *window, inputs, outputs = kernel.type.shape
    places, spatial = convolution.result.type.shape[:-1], len(window)
    groups = x.type.shape[-1] // inputs
    strides, dilations = (
        list(convolution.attributes[name]) if name in convolution.attributes else [1] * spatial
        for name in ("window_strides", "rhs_dilation")
    )

    # The loops are the group, the batch, the places, the window and the group's channels.
    shape = [groups, *places, *window, inputs]
    space = [
        f"d{2 + axis} * {strides[axis]} + d{2 + spatial + axis} * {dilations[axis]}"
        for axis in range(spatial)
    ]
    source = x, ["d1", *space, f"d0 * {inputs} + d{len(shape) - 1}"]
    patches = Snippet().generate(ops.reshaped_type(x, shape), shape, "", [source])

    rows, depth, columns = math.prod(places), math.prod(window) * inputs, outputs // groups
    matmul = ops.build(
        "stablehlo.dot_general",
        ops.reshaped_type(x, [groups, rows, columns]),
        ops.reshape(patches, [groups, rows, depth]),
        ops.transpose(ops.reshape(kernel, [depth, groups, columns]), [1, 0, 2]),
        dot_dimension_numbers=ir.Attribute.parse(_BY_GROUP),
    )
    return ops.reshape(ops.transpose(matmul, [1, 0, 2]), convolution.result.type.shape)
