"""Writes a convolution as the sliding windows of its input, multiplied by its kernel."""

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import contractions, ops, size_math, stablehlo
from iree.jax.compiler.ir.contractions import Axes
from iree.jax.compiler.unit import Unit


def convert(unit: Unit) -> None:
    """Rewrites each convolution, but for the static ones of a portable module."""
    for op in ops.find(unit.module.operation, "stablehlo.convolution"):
        if (is_ours := unit.machine is not None) or ops.is_dynamic(*op.operands):
            with ir.InsertionPoint(op), op.location:
                ops.replace(op, _from_windows(op, is_ours))


def _from_windows(op: ir.Operation, is_ours: bool) -> ir.Value:
    (x, kernel), groups = op.operands, op.attributes["feature_group_count"].value
    (*window, inputs, outputs), shape = ops.shape_of(kernel), contractions.result_shape(op)
    columns, spatial = size_math.apply("floordiv", outputs, groups), len(window)
    strides, dilations = map(ops.ints, contractions.steps(op))
    windows = stablehlo.sized(
        ops.WINDOWS,
        stablehlo.reshape(x, [*ops.shape_of(x)[:-1], groups, inputs]),
        [*shape[:-1], groups, inputs, *window],
        axes=ops.ints(range(1, spatial + 1)),
        strides=strides,
        dilations=dilations,
    )
    if is_ours and groups == 1:
        kernel = _with_outputs_apart(kernel)
    else:
        kernel = stablehlo.reshape(kernel, [*window, inputs, groups, columns])
    places, group = list(range(spatial + 1)), spatial + 1
    if (
        is_ours
        and groups > 1
        and isinstance(columns, int)
        and columns < choices.FEWEST_GROUP_OUTPUTS
    ):
        terms = [*shape[:-1], groups, columns, inputs, *window]
        within = range(group + 3, len(terms))
        factors = (
            stablehlo.broadcast(windows, terms, [*places, group, group + 2, *within]),
            stablehlo.broadcast(kernel, terms, [*within, group + 2, group, group + 1]),
        )
        products = ops.build("stablehlo.multiply", factors[0].type, *factors)
        return stablehlo.reshape(stablehlo.summed(products, range(group + 2, len(terms))), shape)
    left = Axes([group], places, [*range(group + 2, group + 2 + spatial), group + 1])
    right = Axes([group], list(range(group + 1, kernel.type.rank)), places)
    product = contractions.dot([windows, kernel], [left, right])
    if groups > 1:
        product = stablehlo.transpose(product, [*range(1, group + 1), 0, group + 1])
    return stablehlo.reshape(product, shape)


def _with_outputs_apart(kernel: ir.Value) -> ir.Value:
    """The kernel with an axis for its one group, before any reshape merged the axes of its outputs.

    Lowering merges phases into the outputs so. Unmerged, they are still a view of a weight.
    """
    last, op = kernel.type.rank - 1, ops.producer(kernel)
    if op and op.name == "stablehlo.reshape" and not ops.is_unknown(kernel):
        is_merge = ops.shape(op.operands[0])[:last] == ops.shape(kernel)[:last]
        kernel = op.operands[0] if is_merge else kernel
    shape = ops.shape_of(kernel)
    return stablehlo.reshape(kernel, [*shape[:last], 1, *shape[last:]])
