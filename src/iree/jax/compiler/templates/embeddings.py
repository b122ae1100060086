"""Looks rows of a weight up in its packed form, so that a tied embedding is stored once."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.layouts import Layout
from iree.jax.compiler.templates.packing import Packed, Weight, Weights


def find(module: ir.Module, weights: Weights) -> list[ir.Operation]:
    """The gathers of whole rows of a weight. Each such weight is noted as a table in `weights`."""
    dots = ops.find(module.operation, "stablehlo.dot_general")
    multiplied = {x.source for dot in dots for y in dot.operands if (x := _weight(y, weights))}
    for op in filter(_slices_a_row, ops.find(module.operation, "stablehlo.dynamic_slice")):
        # Other weights that are read a row at a time are a scan's biases and the like.
        if (weight := _weight(op.operands[0], weights)) and weight.source in multiplied:
            _as_gather(op)
    found = []
    for gather in filter(_looks_up_rows, ops.find(module.operation, "stablehlo.gather")):
        if weight := _weight(gather.operands[0], weights):
            weights.note_table(weight)
            found.append(gather)
    return found


def _weight(array: ir.Value, weights: Weights) -> Weight | None:
    """The weight that an array is a fixed view of."""
    view = views.of(array)
    return weights.find(view.base) if not view.choices and isinstance(view.offset, int) else None


def _slices_a_row(op: ir.Operation) -> bool:
    """JAX writes `table[token]` so, for a single token."""
    table = op.operands[0].type
    is_matrix = table.rank == 2 and table.has_static_shape
    return is_matrix and tuple(op.result.type.shape) == (1, table.shape[1])


def _as_gather(op: ir.Operation) -> None:
    numbers = """#stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
        start_index_map = [0], index_vector_dim = 1>"""
    with ir.InsertionPoint(op), op.location:
        gather = ops.build(
            "stablehlo.gather",
            op.result.type,
            *(op.operands[0], stablehlo.reshape(op.operands[1], [1, 1])),
            dimension_numbers=ir.Attribute.parse(numbers),
            slice_sizes=ops.ints(op.result.type.shape),
        )
        ops.replace(op, gather)


def rewrite(gather: ir.Operation, weights: Weights) -> None:
    """Has a gather read the panels that a matmul has packed, or else a low-precision copy.

    If there are no such panels and no lower precision is wanted, it stays as it is.
    """
    table, indices = gather.operands
    view = views.of(table)
    (rows, columns), weight = view.axes, weights.find(view.base)
    assert weight is not None
    plain = Layout(views.merged([]), views.merged([rows]), views.merged([columns]), 1, columns.size)
    layout = weights.layout_like(view, plain)
    # A row would be scattered over the panels of a matmul whose groups are others.
    if layout is None or layout.run not in (0, columns.size):
        if weights.dtype_for(weight) == weight.dtype:
            return
        layout = plain
    with ir.InsertionPoint(gather), gather.location:
        found = _look_up(weights.pack(view, layout), indices, rows.size)
        ops.replace(
            gather,
            _converted(
                stablehlo.window(found, [0] * found.type.rank, ops.shape(gather.result)),
                gather.result.type.element_type,
            ),
        )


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


def _look_up(packed: Packed, indices: ir.Value, count: int) -> ir.Value:
    """Rows of the weight, perhaps with padding. Indices are clamped, as in a gather."""
    layout, last = packed.layout, indices.type.rank - 1
    row = _converted(indices, ir.IntegerType.get_signless(64))
    row = _apply("minimum", _apply("maximum", row, 0), count - 1)
    places = ops.build(
        "stablehlo.concatenate",
        ops.reshaped_type(row, [*ops.shape(row)[:-1], 2]),
        *(_apply(name, row, layout.panel) for name in ("divide", "remainder")),
        dimension=ops.integer(last),
    )
    found = _columns(packed.panels, places, layout.terms or 1)
    if packed.scales is None:
        return found
    # Adding 128 in a byte has flipped its highest bit.
    steps = _converted(_apply("xor", found, -layout.offset), ir.F32Type.get())
    scales = _converted(_columns(packed.scales, places, 1), ir.F32Type.get())
    *outer, groups = ops.shape(scales)
    spread = stablehlo.broadcast(scales, [*outer, groups, layout.group], range(last + 1))
    spread = stablehlo.reshape(spread, [*outer, groups * layout.group])
    cropped = stablehlo.window(spread, [0] * (last + 1), ops.shape(steps))
    return ops.build("stablehlo.multiply", steps.type, steps, cropped)


def _columns(panels: ir.Value, places: ir.Value, terms: int) -> ir.Value:
    """Gathers columns of packed panels. Each of `places` has a panel and a column in it."""
    (_, count, k, panel), (*outer, _) = panels.type.shape, ops.shape(places)
    last = len(outer)
    numbers = f"""#stablehlo.gather<offset_dims = [{last}, {last + 1}],
        collapsed_slice_dims = [0, 2], start_index_map = [0, 2], index_vector_dim = {last}>"""
    found = ops.build(
        "stablehlo.gather",
        ops.reshaped_type(panels, [*outer, k // terms, terms]),
        *(stablehlo.reshape(panels, [count, k // terms, panel, terms]), places),
        dimension_numbers=ir.Attribute.parse(numbers),
        slice_sizes=ops.ints([1, k // terms, 1, terms]),
    )
    found = stablehlo.reshape(found, [*outer, k])
    if ops.dtype(panels) != BFLOAT16_BITS:
        return found
    halves = ops.array_type(ops.shape(found), ir.BF16Type.get())
    return ops.build("stablehlo.bitcast_convert", halves, found)


def _apply(name: str, x: ir.Value, number: int) -> ir.Value:
    other = stablehlo.broadcast(stablehlo.splat(ops.reshaped_type(x, []), number), ops.shape(x), [])
    return ops.build(f"stablehlo.{name}", x.type, x, other)


def _converted(x: ir.Value, element: ir.Type) -> ir.Value:
    return ops.build("stablehlo.convert", ops.array_type(ops.shape(x), element), x)
