"""Recognizes a gather or a scatter of one element in each row, as a loss makes for its labels."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion.chains.layouts import by_axis, joined
from iree.jax.compiler.ir import ops, shapes, stablehlo
from iree.jax.compiler.ir.named_axes import Axes
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.loops import support

Numbers = np.ndarray[Any, Any]

# What JAX and lowering do to indices. Each gives NaN, which stands for unknown, if an operand is.
_ON_INDICES: Mapping[str, Callable[..., Numbers]] = {
    "add": np.add,
    "compare LT": lambda a, b: np.heaviside(b - a, 0),
    "convert": np.asarray,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "select": lambda truth, a, b: truth * a + (1 - truth) * b,
}


class Pick(NamedTuple):
    """One element of each row, at `indices`, whose elements lie in the order of `rows`."""

    indices: ir.Value
    rows: Axes


def of_gather(op: ir.Operation, layout: Axes, columns: Axes) -> Pick | None:
    """What a gather picks from an array with this layout."""
    if op.name != "stablehlo.gather" or set(op.attributes["slice_sizes"]) != {1}:
        return None
    numbers = ops.fields(op.attributes["dimension_numbers"])
    sides = (numbers.get(f"{x}_batching_dims", []) for x in ("operand", "start_indices"))
    if numbers.get("index_vector_dim") != [op.operands[1].type.rank - 1]:
        return None
    indexed = numbers.get("start_index_map", [])
    return _pick(op, layout, columns, indexed, dict(zip(*sides, strict=True)))


def of_scatter(op: ir.Operation, layout: Axes, columns: Axes) -> Pick | None:
    """Where a scatter adds to an array with this layout."""
    if not ops.is_call_to(op, calls.KERNEL_CALL) or calls.MEANING not in op.attributes:
        return None
    meaning = json.loads(op.attributes[calls.MEANING].value)
    if meaning["kind"] != "scatter" or meaning["combiner"] != "add":
        return None
    found = _pick(op, layout, columns, meaning["indexed"], dict(meaning["batched"]))
    return found if found and ops.size(op.operands[2]) == ops.size(found.indices) else None


def _pick(
    op: ir.Operation, layout: Axes, columns: Axes, indexed: Sequence[int], batched: dict[int, int]
) -> Pick | None:
    """`batched` has, for an axis of the array, the axis of the indices that runs along it."""
    array, indices = op.operands[:2]
    if support.unsupported(array, indices) or columns not in (own := by_axis(array, layout)):
        return None
    if (along := own.index(columns)) not in indexed:
        return None
    *shape, _ = ops.shape(indices)
    for place, axis in enumerate(indexed):
        if axis != along:
            batched[axis] = _counted_axis(indices, place, ops.shape(array)[axis])
    names = {source: own[axis] for axis, source in batched.items()}
    long = shapes.long_axes(shape)
    rows = joined(names.get(axis, ()) for axis in long)
    if -1 in names or not set(long).issubset(names) or {*rows, *columns} != set(layout):
        return None
    with ir.InsertionPoint(op):
        corner = [0] * len(shape) + [indexed.index(along)]
        return Pick(
            stablehlo.window(indices, corner, [*shape, 1]) if indexed[1:] else indices, rows
        )


def _counted_axis(indices: ir.Value, place: int, length: ops.Size) -> int:
    """The axis along which one part of each index is `arange(length)`, or else -1."""
    if ops.is_dynamic(indices):
        return -1
    found = _evaluate(indices, {}, choices.DEEPEST_CHAIN)[..., place]
    for axis, size in enumerate(found.shape):
        if size == length and np.all(np.moveaxis(found, axis, -1) == np.arange(size)):
            return axis
    return -1


def _evaluate(value: ir.Value, known: dict[ir.Value, Numbers], depth: int) -> Numbers:
    """The elements of an array of integers, with NaN for those that are not plainly constant."""
    if value not in known:
        op, shape = ops.producer(value), ops.shape(value)
        is_exact = op and depth and ops.dtype(value).kind in "bi"
        found = _result(op, lambda x: _evaluate(x, known, depth - 1)) if op and is_exact else np.nan
        # What overflows its dtype wraps around.
        limit = 2 ** (8 * ops.dtype(value).itemsize - 1)
        known[value] = np.broadcast_to(np.where(np.abs(found) < limit, found, np.nan), shape)
    return known[value]


def _result(op: ir.Operation, read: Callable[[ir.Value], Numbers]) -> Any:
    if len(op.results) != 1 or ops.is_dynamic(*op.operands):
        return np.nan
    shape = ops.shape(op.result)
    if not support.against_elementwise(op):
        function = _ON_INDICES.get(support.function_name(op) or "")
        is_logic = ops.dtype(op.result) == np.bool_ and op.name != "stablehlo.compare"
        return function(*map(read, op.operands)) if function and not is_logic else np.nan
    match op.name.removeprefix("stablehlo."):
        case "constant" if ops.is_splat(op.result):
            return float(ops.splat_value(op.result) or 0)
        case "constant" if ops.dtype(op.result).itemsize >= 4:
            return np.array(op.attributes["value"], float).reshape(shape)
        case "iota":
            return np.indices(shape, sparse=True)[op.attributes["iota_dimension"].value]
        case "reshape":
            return read(op.operands[0]).reshape(shape)
        case "concatenate":
            return np.concatenate(list(map(read, op.operands)), op.attributes["dimension"].value)
        case "broadcast_in_dim":
            axes, given = list(op.attributes["broadcast_dimensions"]), read(op.operands[0])
            added = [axis for axis in range(len(shape)) if axis not in axes]
            return np.expand_dims(given.transpose(np.argsort(axes)), added)
    return np.nan
