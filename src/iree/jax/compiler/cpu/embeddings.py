"""Looks rows of a weight up in its packed form, so that a tied embedding is stored once."""

from iree.compiler import ir

from iree.jax.compiler.cpu import views
from iree.jax.compiler.cpu.packing import Layout, Weights
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.snippets import Snippet
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS


def find(module: ir.Module, weights: Weights) -> list[ir.Operation]:
    """The gathers of whole rows of a weight. `weights` learns of their tables."""
    found = []
    for gather in filter(_looks_up_rows, ops.find(module.operation, "stablehlo.gather")):
        view = views.of(gather.operands[0])
        if not view.choices and (weight := weights.find(view.base)):
            weights.note_table(weight)
            found.append(gather)
    return found


def rewrite(gather: ir.Operation, weights: Weights, panel: int) -> None:
    """Reads the panels that a matmul has left, or else a low-precision copy if one is wanted."""
    table, indices = gather.operands
    view = views.of(table)
    (rows, columns), weight = view.axes, weights.find(view.base)
    assert weight is not None
    layout = Layout(views.merged([]), views.merged([rows]), views.merged([columns]), panel, 0)
    if not weights.is_packed(view, layout):
        if weights.dtype_for(weight) == weight.data.dtype:
            return
        layout = layout._replace(panel=1)
    with ir.InsertionPoint(gather), gather.location:
        packed = weights.pack(view, layout)
        ops.replace(gather, _look_up(packed.panels, indices, rows.size, gather.result.type))


def _looks_up_rows(gather: ir.Operation) -> bool:
    table, indices = (operand.type for operand in gather.operands)
    last = gather.result.type.rank - 1
    numbers = {"offset_dims": [last], "collapsed_slice_dims": [0], "start_index_map": [0]}
    found = {"index_vector_dim": [0]} | ops.fields(gather.attributes["dimension_numbers"])
    return (
        table.rank == 2
        and table.has_static_shape
        and found == numbers | {"index_vector_dim": [last]}
        and list(gather.attributes["slice_sizes"]) == [1, table.shape[1]]
        and indices.element_type.is_signless
        and 0 not in gather.result.type.shape
    )


def _look_up(packed: ir.Value, indices: ir.Value, n: int, result: ir.Type) -> ir.Value:
    """Rows of the weight `[N, K]`. Indices are clamped, as in a gather."""
    _, _, k, panel = packed.type.shape
    batch = ops.shape_of(indices)[:-1]
    flat, table = ops.reshape(indices, [count := size_math.product(batch)]), ops.signless(packed)
    text = Snippet()
    body = f"""
        %zero = arith.constant 0 : index
        %last = arith.constant {n - 1} : index
        %panel = arith.constant {panel} : index
        %any = arith.index_cast %in0 : {flat.type.element_type} to index
        %low = arith.maxsi %any, %zero : index
        %row = arith.minsi %low, %last : index
        %outer = arith.divui %row, %panel : index
        %inner = arith.remui %row, %panel : index
        %element = tensor.extract {text(table)}[%zero, %outer, %d1, %inner] : {table.type}
    """
    rows = text.generate(ops.reshaped_type(table, (count, k)), (count, k), body, [(flat, ["d0"])])
    if ops.dtype(packed) == BFLOAT16_BITS:
        halves = ir.RankedTensorType.get(rows.type.shape, ir.BF16Type.get())
        rows = ops.build("stablehlo.bitcast_convert", halves, rows)
    return ops.build("stablehlo.convert", result, ops.reshape(rows, (*batch, k)))
