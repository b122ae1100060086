"""Looks rows of a weight up in its packed form, so that a tied embedding is stored once."""

from iree.compiler import ir

from iree.jax.compiler.cpu import views
from iree.jax.compiler.cpu.layouts import Layout
from iree.jax.compiler.cpu.packing import Weights
from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS


def find(module: ir.Module, weights: Weights) -> list[ir.Operation]:
    """The gathers of whole rows of a weight. `weights` learns of their tables."""
    found = []
    for gather in filter(_looks_up_rows, ops.find(module.operation, "stablehlo.gather")):
        view = views.of(gather.operands[0])
        is_fixed = not view.choices and isinstance(view.offset, int)
        if is_fixed and (weight := weights.find(view.base)):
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
        if weights.dtype_for(weight) == weight.dtype:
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
        and not ops.is_unknown(gather.result)
        and 0 not in gather.result.type.shape
    )


def _look_up(packed: ir.Value, indices: ir.Value, n: int, result: ir.Type) -> ir.Value:
    """Rows of the weight `[N, K]`. Indices are clamped, as in a gather."""
    _, _, k, panel = packed.type.shape
    shape = ops.shape(indices)
    whole = ops.build(
        "stablehlo.convert", ops.array_type(shape, ir.IntegerType.get_signless(64)), indices
    )

    def apply(name: str, x: ir.Value, number: int) -> ir.Value:
        other = stablehlo.broadcast(stablehlo.splat(ops.reshaped_type(x, []), number), shape, [])
        return ops.build(f"stablehlo.{name}", x.type, x, other)

    row, last = apply("minimum", apply("maximum", whole, 0), n - 1), len(shape) - 1
    places = ops.build(
        "stablehlo.concatenate",
        ops.reshaped_type(row, [*shape[:-1], 2]),
        *(apply(name, row, panel) for name in ("divide", "remainder")),
        dimension=ops.integer(last),
    )
    numbers = f"""#stablehlo.gather<offset_dims = [{last}], collapsed_slice_dims = [0, 1, 3],
        start_index_map = [1, 3], index_vector_dim = {last}>"""
    rows = ops.build(
        "stablehlo.gather",
        ops.reshaped_type(packed, [*shape[:-1], k]),
        *(packed, places),
        dimension_numbers=ir.Attribute.parse(numbers),
        slice_sizes=ops.ints([1, 1, k, 1]),
    )
    if ops.dtype(packed) == BFLOAT16_BITS:
        halves = ops.array_type(ops.shape(rows), ir.BF16Type.get())
        rows = ops.build("stablehlo.bitcast_convert", halves, rows)
    return ops.build("stablehlo.convert", result, rows)
