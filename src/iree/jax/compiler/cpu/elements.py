"""Reads elements of StableHLO's arrays inside a kernel, computing those that are not in memory."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import elementwise, indices, views
from iree.jax.compiler.cpu.indices import Index
from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Array, Lanes
from iree.jax.compiler.kernels.values import Number, Value


def is_view(op: ir.Operation) -> bool:
    """Whether a Reader can see through an operation without computing."""
    if op.name not in table.named(Trait.VIEW) or elementwise.unsupported(*op.operands, op.result):
        return False
    return not is_table(op)


def is_table(op: ir.Operation) -> bool:
    """Whether it is a constant whose elements differ."""
    return bool(op.name == "stablehlo.constant" and not op.attributes["value"].is_splat)


def sources(arrays: Iterable[ir.Value]) -> list[ir.Value]:
    """What a kernel must be given in order to read these, in a fixed order."""
    found: dict[ir.Value, None] = {}
    for array in arrays:
        op = ops.producer(array)
        found |= dict.fromkeys(sources(op.operands) if op and is_read_through(op) else [array])
    return list(found)


def is_read_through(op: ir.Operation) -> bool:
    is_window = op.name == "stablehlo.slice" and set(op.attributes["strides"]) <= {1}
    return is_view(op) and (is_window or op.name in (*table.named(Trait.FREE), "stablehlo.reshape"))


def bind(value: ir.Value) -> Array:
    """The kernel's next operand or result, which has the type of `value`."""
    dtype = ops.dtype(value)
    plane = statements.next_binding(dtype, ops.size(value))
    return Array((plane,), dtype, tuple(value.type.shape))


def store(array: Array, index: Index, value: Value) -> None:
    """The lanes of `index` must be adjacent in `array`."""
    array.reshape(-1)[_position(array, index)] = value


def clamped(start: Value, limit: int) -> Value:
    """A start as an index from 0 to `limit`."""
    wide = values.convert(start, np.dtype(f"{np.dtype(start.dtype).kind}8"))
    return values.as_index(values.minimum(values.maximum(wide, 0), limit))


class Reader:
    """It remembers what it has read, so it serves one block of code with no store in between.

    `stored` arrays are loaded. An array in `known` has that value at whatever index is asked for.
    """

    def __init__(
        self, stored: Mapping[ir.Value, Array], known: Mapping[ir.Value, Value] | None = None
    ) -> None:
        self._stored, self._known = stored, known or {}
        self._seen: dict[tuple[ir.Value, tuple[object, ...]], Value] = {}

    def read(self, array: ir.Value, index: Index) -> Value:
        """A scalar may stand for a vector whose lanes are equal."""
        if array in self._known:
            return self._known[array]
        key = array, tuple(map(_name, index))
        if key not in self._seen:
            is_stored = array in self._stored
            self._seen[key] = (
                self._load(array, index)
                if is_stored
                else self.evaluate(array.owner.operation, index)
            )
        return self._seen[key]

    def read_as(self, array: ir.Value, shape: tuple[int, ...], index: Index) -> Value:
        """An element of `array` reshaped."""
        if (moved := indices.reshaped(index, shape, array.type.shape)) is not None:
            return self.read(array, moved)
        return self._by_lane(index, lambda reader, i: reader.read_as(array, shape, i))

    def evaluate(self, op: ir.Operation, index: Index) -> Value:
        """An element of an operation's result, also if that has memory waiting for it."""
        if (found := self._compute(op, index)) is not None:
            return found
        return self._by_lane(index, lambda reader, i: reader.evaluate(op, i))

    def _compute(self, op: ir.Operation, index: Index) -> Value | None:
        """None if it must be done lane by lane."""
        if function := elementwise.function_of(op):
            operands = (self.read(x, index if x.type.rank else ()) for x in op.operands)
            result: Value = function(*operands)
            return result
        match op.name.removeprefix("stablehlo."):
            case "constant":
                return _splat(op)
            case "iota":
                return _iota(index[op.attributes["iota_dimension"].value], ops.dtype(op.result))
            case "reshape":
                return self.read_as(op.operands[0], tuple(op.result.type.shape), index)
        moved = self._in_operand(op, index)
        return None if moved is None else self.read(op.operands[0], tuple(moved))

    def _by_lane(self, index: Index, read: Callable[["Reader", Index], Value]) -> Value:
        scalars = []
        for lane, one in enumerate(indices.each_lane(index)):
            known = {array: values.part(vector, lane, 1) for array, vector in self._known.items()}
            scalars.append(read(Reader(self._stored, known), one))
        return values.gathered(scalars)

    def _load(self, array: ir.Value, index: Index) -> Value:
        memory = self._stored[array]
        if indices.lane_axis(index) not in (None, indices.last_long_axis(memory.shape)):
            return self._by_lane(index, lambda reader, i: reader.read(array, i))
        loaded: Value = memory.reshape(-1)[_position(memory, index)]
        return loaded

    def _in_operand(self, op: ir.Operation, index: Index) -> list[Number] | None:
        if (origins := views.origins(op)) is None:
            return self._in_gathered(op, index)
        found = []
        for (axis, step, start, moved), size in zip(
            origins, op.operands[0].type.shape, strict=True
        ):
            place = 0 if axis is None else index[axis]
            if step != 1:
                if isinstance(place, Lanes):
                    return None
                place *= step
            if moved is not None:
                place += clamped(self.read(moved, ()), size - op.result.type.shape[axis])
            found.append(place + start if start else place)
        return found

    def _in_gathered(self, gather: ir.Operation, index: Index) -> list[Number] | None:
        array, starts = gather.operands
        numbers = {"index_vector_dim": [0]} | ops.fields(gather.attributes["dimension_numbers"])
        offsets, batched = (numbers.get(n, []) for n in ("offset_dims", "operand_batching_dims"))
        if indices.lane_axis(index) not in (None, *offsets):
            return None
        (vector,) = numbers["index_vector_dim"]
        place = [i for axis, i in enumerate(index) if axis not in offsets]
        place.insert(vector, 0)
        dropped = [*numbers.get("collapsed_slice_dims", []), *batched]
        within = (index[axis] for axis in offsets)
        result = [0 if axis in dropped else next(within) for axis in range(array.type.rank)]
        for axis, source in zip(
            batched, numbers.get("start_indices_batching_dims", []), strict=True
        ):
            result[axis] = place[source]
        for place[vector], axis in enumerate(numbers.get("start_index_map", [])):
            room = array.type.shape[axis] - gather.attributes["slice_sizes"][axis]
            result[axis] += clamped(self.read(starts, tuple(place[: starts.type.rank])), room)
        return result


def _position(array: Array, index: Index) -> Number:
    """An axis of one stands for an axis of any length, of which one place is in use at a time."""
    strides = zip(array.shape, indices.row_major(array.shape), strict=True)
    steps = zip(index, (stride if size > 1 else 0 for size, stride in strides), strict=True)
    start = sum((i.start if isinstance(i, Lanes) else i) * stride for i, stride in steps)
    return Lanes(start, indices.lane_count(index))


def _name(step: Number) -> object:
    return (
        (_name(step.start), step.count) if isinstance(step, Lanes) else getattr(step, "var", step)
    )


def _splat(constant: ir.Operation) -> Value:
    dtype = ops.dtype(constant.result)
    attribute = constant.attributes["value"]
    # From the array's memory, a NaN keeps its bits.
    element = (
        np.asarray(attribute).flat[0] if dtype.kind == "f" else attribute.get_splat_value().value
    )
    return values.constant(element, dtype)


def _iota(step: Number, dtype: np.dtype[Any]) -> Value:
    whole = np.dtype(np.int64 if dtype.itemsize > 4 else np.int32)
    start = values.constant(step.start if isinstance(step, Lanes) else step)
    counted = values.convert(start, whole)
    if isinstance(step, Lanes):
        counted += values.gathered([values.constant(lane, whole) for lane in range(step.count)])
    result: Value = values.convert(counted, dtype)
    return result
