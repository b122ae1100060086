"""Rewrites the operations of dynamic size that only move elements.

Each rewrite gets the result's type without its sign.
"""

import collections
from collections.abc import Callable, Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math, stablehlo
from iree.jax.compiler.ir.copies import opaque_copy
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.ir.size_math import apply
from iree.jax.compiler.ir.snippets import Snippet


def _size(op: ir.Operation, result: ir.Type) -> ir.Value:
    return size_math.as_array(size_math.known(op.result), result)


def _iota(op: ir.Operation, result: ir.Type) -> ir.Value:
    index, element = f"%d{op.attributes['iota_dimension'].value}", result.element_type
    if isinstance(element, ir.IntegerType):
        body = f"%element = arith.index_cast {index} : index to {element}"
    else:
        body = f"""%number = arith.index_cast {index} : index to i32
            %element = arith.sitofp %number : i32 to {element}"""
    return Snippet().generate(result, size_math.elements(op.operands[0]), body)


def _broadcast(op: ir.Operation, result: ir.Type) -> ir.Value:
    # JAX stretches only axes whose size is statically one.
    x = ops.signless(op.operands[0])
    pairs = zip(x.type.shape, op.attributes["broadcast_dimensions"], strict=True)
    axes = ["0" if size == 1 and result.shape[axis] != 1 else f"d{axis}" for size, axis in pairs]
    return Snippet().generate(result, _requested_shape(op), "", [(x, axes)])


def _windows(op: ir.Operation, result: ir.Type) -> ir.Value:
    x = ops.signless(op.operands[0])
    axes = [f"d{axis}" for axis in range(x.type.rank)]
    steps = zip(*(op.attributes[name] for name in ("axes", "strides", "dilations")), strict=True)
    for inner, (axis, stride, dilation) in enumerate(steps, x.type.rank):
        axes[axis] = f"d{axis} * {stride} + d{inner} * {dilation}"
    return Snippet().generate(result, _requested_shape(op), "", [(x, axes)])


def _reshape(op: ir.Operation, result: ir.Type) -> ir.Value:
    x = ops.signless(op.operands[0])
    before, after = (
        ops.dynamic_sizes(x.type, ops.shape_of(x)),
        ops.dynamic_sizes(result, _requested_shape(op)),
    )
    if x.type == result and len(after) == 1:
        # IREE would drop the reshape, and with it the knowledge that two sizes are equal.
        return ops.build("flow.tensor.tie_shape", result, x, *after)
    return ops.segmented("flow.tensor.reshape", [result], [x], before, after).result


def _bitcast(op: ir.Operation, result: ir.Type) -> ir.Value:
    x = ops.signless(op.operands[0])
    if result.rank == x.type.rank:
        return ops.build(op.name, result, x)
    sizes = ops.dynamic_sizes(x.type, ops.shape_of(x))
    return ops.segmented("flow.tensor.bitcast", [result], [x], sizes, sizes).result


def _static_slice(op: ir.Operation, result: ir.Type) -> ir.Value:
    starts, strides = (list(op.attributes[name]) for name in ("start_indices", "strides"))
    return _extract(ops.signless(op.operands[0]), result, starts, result.shape, strides)


def _slice_at(op: ir.Operation, result: ir.Type) -> ir.Value:
    x, starts = ops.signless(op.operands[0]), _scalars(op.operands[1:])
    return _extract(x, result, starts, result.shape, [1] * result.rank)


def _slice_between(op: ir.Operation, result: ir.Type) -> ir.Value:
    x, first, limit, stride = op.operands
    starts, strides, sum_ = (
        size_math.elements(first),
        size_math.elements(stride),
        ops.producer(limit),
    )
    if sum_ and sum_.name == "stablehlo.add" and sum_.operands[0] == first:
        # The start may depend on data, and the size then does not.
        spans = size_math.elements(sum_.operands[1])
    else:
        spans = [apply("subtract", *p) for p in zip(size_math.elements(limit), starts, strict=True)]
    shape = [size_math.ceil_divide(*pair) for pair in zip(spans, strides, strict=True)]
    return _extract(ops.signless(x), result, starts, shape, strides)


def _update(op: ir.Operation, result: ir.Type) -> ir.Value:
    x, update = map(ops.signless, op.operands[:2])
    return _insert(update, x, _scalars(op.operands[2:]), [1] * result.rank)


def _pad(op: ir.Operation, result: ir.Type) -> ir.Value:
    """Pads by the amounts that are positive, and then crops by the others."""
    # IREE would merge two equal fills, and then pad two arrays into the one buffer.
    x, filler = ops.signless(op.operands[0]), ops.signless(opaque_copy(op.operands[1]))
    amounts = list(map(size_math.elements, op.operands[2:])) or stablehlo.padding(op)
    starts, strides, grown, skipped, shape = [], [], [], [], []
    for size, low, high, gap in zip(ops.shape_of(x), *amounts, strict=True):
        spread = apply("add", size, apply("mul", gap, apply("max", apply("add", size, -1), 0)))
        starts.append(apply("max", low, 0))
        strides.append(apply("add", gap, 1))
        grown.append(apply("add", spread, apply("add", starts[-1], apply("max", high, 0))))
        skipped.append(apply("max", apply("mul", -1, low), 0))
        shape.append(apply("add", spread, apply("add", low, high)))
    filled = Snippet().generate(ops.reshaped_type(x, grown), grown, "", [(filler, [])])
    padded = _insert(x, filled, starts, strides)
    crops = any(not isinstance(n, int) or n < 0 for n in (*amounts[0], *amounts[1]))
    if crops or padded.type != result:
        return _extract(padded, result, skipped, shape, [1] * result.rank)
    return padded


def _gather(op: ir.Operation, result: ir.Type) -> ir.Value:
    """Rewrites a gather. Its indices are in range, since lowering has clamped them."""
    x, indices = map(ops.signless, op.operands[:2])
    numbers = collections.defaultdict(list, ops.fields(op.attributes["dimension_numbers"]))
    part = (
        size_math.elements(op.operands[2])
        if op.operands[2:]
        else list(op.attributes["slice_sizes"])
    )
    dropped = numbers["collapsed_slice_dims"] + numbers["operand_batching_dims"]
    spanned = [axis for axis in range(x.type.rank) if axis not in dropped]
    batch = [axis for axis in range(result.rank) if axis not in numbers["offset_dims"]]
    shape = dict(zip(batch, ops.shape_of(indices), strict=False))
    terms: list[list[str]] = [[] for _ in range(x.type.rank)]
    for axis, loop in zip(spanned, numbers["offset_dims"], strict=True):
        shape[loop] = part[axis]
        terms[axis].append(f"%d{loop}")
    paired = zip(
        numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True
    )
    for axis, source in paired:
        terms[axis].append(f"%d{batch[source]}")

    text, lines = Snippet(), ["%zero = arith.constant 0 : index"]
    for k, axis in enumerate(numbers["start_index_map"]):
        at = ", ".join([*(f"%d{loop}" for loop in batch), f"%k{k}"])
        lines += [
            f"%k{k} = arith.constant {k} : index",
            f"%given{k} = tensor.extract {text(indices)}[{at}] : {indices.type}",
            f"%start{k} = arith.index_cast %given{k} : {indices.type.element_type} to index",
        ]
        terms[axis].append(f"%start{k}")
    for axis, summed in enumerate(terms):
        lines.append(f"%at{axis} = arith.addi {', '.join([*summed, '%zero', '%zero'][:2])} : index")
    at = ", ".join(f"%at{axis}" for axis in range(x.type.rank))
    lines.append(f"%element = tensor.extract {text(x)}[{at}] : {x.type}")
    return text.generate(result, [shape[loop] for loop in range(result.rank)], "\n".join(lines))


def _extract(
    x: ir.Value, result: ir.Type, starts: list[Size], shape: list[Size], strides: list[Size]
) -> ir.Value:
    text = Snippet()
    dynamic = iter(ops.dynamic_sizes(result, shape))
    sizes = [next(dynamic) if fixed < 0 else fixed for fixed in result.shape]
    # An empty slice may start at the end, which MLIR takes for out of bounds.
    ends = zip(starts, x.type.shape, strict=True)
    starts = [0 if isinstance(start, int) and start >= end >= 0 else start for start, end in ends]
    where = f"[{text(*starts)}] [{text(*sizes)}] [{text(*strides)}]"
    return text.insert(
        f"%result = tensor.extract_slice {text(x)}{where} : {x.type} to {result}", result
    )


def _insert(part: ir.Value, whole: ir.Value, starts: list[Size], strides: list[Size]) -> ir.Value:
    text = Snippet()
    where = f"[{text(*starts)}] [{text(*ops.shape_of(part))}] [{text(*strides)}]"
    operation = f"tensor.insert_slice {text(part)} into {text(whole)}{where}"
    return text.insert(f"%result = {operation} : {part.type} into {whole.type}", whole.type)


def _requested_shape(op: ir.Operation) -> list[Size]:
    return size_math.elements(op.operands[1]) if op.operands[1:] else list(op.result.type.shape)


def _scalars(arrays: Sequence[ir.Value]) -> list[Size]:
    return [size_math.elements(array)[0] for array in arrays]


Rewrite = Callable[[ir.Operation, ir.Type], ir.Value]

TAKE_SIZES: dict[str, Rewrite] = {
    ops.WINDOWS: _windows,
    ops.DYNAMIC_FORMS[ops.WINDOWS]: _windows,
    "stablehlo.dynamic_broadcast_in_dim": _broadcast,
    "stablehlo.dynamic_gather": _gather,
    "stablehlo.dynamic_iota": _iota,
    "stablehlo.dynamic_pad": _pad,
    "stablehlo.dynamic_reshape": _reshape,
    "stablehlo.real_dynamic_slice": _slice_between,
}
REWRITES: dict[str, Rewrite] = TAKE_SIZES | {
    "stablehlo.bitcast_convert": _bitcast,
    "stablehlo.dynamic_slice": _slice_at,
    "stablehlo.dynamic_update_slice": _update,
    "stablehlo.gather": _gather,
    "stablehlo.get_dimension_size": _size,
    "stablehlo.pad": _pad,
    "stablehlo.reshape": _reshape,
    "stablehlo.slice": _static_slice,
}
