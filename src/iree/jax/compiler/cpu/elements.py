"""Reads elements of StableHLO's arrays inside a kernel, computing those that are not in memory."""

import collections
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import elementwise, views
from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import dtypes, indices, shuffles, statements, values
from iree.jax.compiler.kernels.indices import Index, Shape
from iree.jax.compiler.kernels.statements import Array, Variable
from iree.jax.compiler.kernels.values import Lanes, Number, Value

# So many operations take as long as a branch that was mispredicted.
_COSTLY_CHOICE = 32
_FLOAT32 = np.dtype(np.float32)


def is_view(op: ir.Operation) -> bool:
    """Whether a Reader can see through an operation without computing."""
    if op.name not in table.named(Trait.VIEW) or elementwise.unsupported(*op.operands, op.result):
        return False
    if op.name == "stablehlo.real_dynamic_slice":
        return views.origins(op) is not None
    return not is_table(op)


def is_table(op: ir.Operation) -> bool:
    """Whether it is a constant whose elements differ."""
    return bool(op.name == "stablehlo.constant" and not op.attributes["value"].is_splat)


def keeps_order(op: ir.Operation) -> bool:
    """Whether its result has the elements of its first operand, once each and in their order."""
    if op.name == "stablehlo.reshape":
        return True
    if op.name not in ("stablehlo.broadcast_in_dim", "stablehlo.transpose", "stablehlo.pad"):
        return False
    if ops.size(op.result) != ops.size(op.operands[0]) or (origins := views.origins(op)) is None:
        return False
    axes = [origins[axis].axis or 0 for axis in indices.long_axes(ops.shape(op.operands[0]))]
    return axes == sorted(axes)


def sources(arrays: Iterable[ir.Value]) -> list[ir.Value]:
    """What a kernel must be given in order to read these, in a fixed order."""
    found: dict[ir.Value, None] = {}
    for array in arrays:
        op = ops.producer(array)
        found |= dict.fromkeys(sources(op.operands) if op and is_read_through(op) else [array])
    return list(found)


def is_read_through(op: ir.Operation) -> bool:
    if op.name in ("stablehlo.slice", "stablehlo.real_dynamic_slice"):
        origins = views.origins(op) or ()
        return is_view(op) and all(x.step == 1 and x.moved is None for x in origins)
    return op.name in (*table.named(Trait.FREE), "stablehlo.reshape") and is_view(op)


def bind(value: ir.Value) -> Array:
    """The kernel's next operand or result, which has the type of `value`."""
    return bind_type(value.type)


def bind_type(type_: ir.Type) -> Array:
    element, shape, _ = ops.facts(type_)
    dtype = ops.dtype_of(element)
    plane = statements.next_binding(dtypes.stored_as(dtype), math.prod(shape))
    return dtypes.array_in(plane, dtype, shape)


def bind_flat(value: ir.Value, dtype: np.dtype[Any] = _FLOAT32) -> Array:
    """Its elements are read as `dtype`, whatever is stored."""
    return dataclasses.replace(bind(value), dtype=dtype, shape=(-1,))


def at_start(flat: Array, view: views.View, stored: Mapping[ir.Value, Array]) -> Array:
    """The base of a view, from the view's first element on."""
    chosen = (
        clamped(Reader(stored).read(start, ()), axis.size - 1) * axis.stride
        for start, axis in view.choices
    )
    return dataclasses.replace(flat, offset=view.offset + sum(chosen))


def store(array: Array, index: Index, value: Value) -> None:
    array.reshape(-1)[indices.ravel(index, array.shape),] = value


def clamped(start: Value, limit: Number) -> Value:
    """A start as an index from 0 to `limit`."""
    dtype = np.dtype(start.dtype)
    if dtype.itemsize < 4 or not isinstance(limit, int) or limit >= 2**31:
        start = values.convert(start, dtype := np.dtype(f"{dtype.kind}8"))
    top = limit if isinstance(limit, int) else values.convert(values.constant(limit), dtype)
    return values.as_index(values.minimum(values.maximum(start, 0), top))


class Reader:
    """It remembers what it has read, so it serves one block of code with no store in between.

    `stored` arrays are loaded. An array in `known` has that value at whatever index is asked for.
    Where a method takes a `shape`, its index is into the array as if it were reshaped to that.
    """

    def __init__(
        self, stored: Mapping[ir.Value, Array], known: Mapping[ir.Value, Value] | None = None
    ) -> None:
        self._stored, self._known = stored, known or {}
        self._seen: dict[tuple[object, ...], Value] = {}

    def read(self, array: ir.Value, index: Index, shape: Shape | None = None) -> Value:
        """A scalar may stand for a vector whose lanes are equal."""
        if array in self._known:
            return self._known[array]
        pairs = zip(ops.shape(array) if shape is None else shape, index, strict=True)
        key = array, *((size, _name(step)) for size, step in pairs if size != 1)
        if key not in self._seen:
            if array in self._stored:
                self._seen[key] = self._load(array, index, shape)
            else:
                self._seen[key] = self.evaluate(array.owner.operation, index, shape)
        return self._seen[key]

    def evaluate(self, op: ir.Operation, index: Index, shape: Shape | None = None) -> Value:
        """An element of an operation's result, also if that has memory waiting for it."""
        if function := elementwise.function_of(op):
            read = functools.partial(self._operand, index, shape)
            if op.name == "stablehlo.select":
                return self._select(op, read)
            result: Value = function(*map(read, op.operands))
            return result
        if op.name == "stablehlo.constant":
            return _splat(op)
        own = ops.shape(op.result)
        if keeps_order(op):
            return self.read(op.operands[0], index, own if shape is None else shape)
        return self._compute(op, index if shape is None else indices.reshaped(index, shape, own))

    def _operand(self, index: Index, shape: Shape | None, x: ir.Value) -> Value:
        return self.read(x, index, shape) if x.type.rank else self.read(x, ())

    def _select(self, op: ir.Operation, read: Callable[[ir.Value], Value]) -> Value:
        """A costly choice is computed only if some lane takes it."""
        truth, choices = read(op.operands[0]), []
        for side, choice in enumerate(op.operands[1:]):
            shared = self._shared_by_costly(choice)
            if shared is None:
                choices.append(read(choice))
                continue
            known = {x: read(x) for x in shared}
            lanes = max(x.lanes for x in known.values())
            with statements.scope():
                dtype = dtypes.computed_as(ops.dtype(choice))
                result = Variable(values.filled(0, dtype, lanes))
                with statements.when(shuffles.across(~truth if side else truth, operator.or_)):
                    result.value = Reader({}, known).read(choice, (0,) * choice.type.rank)
            choices.append(result.value)
        chosen: Value = values.where(truth, *choices)
        return chosen

    def _shared_by_costly(self, choice: ir.Value) -> list[ir.Value] | None:
        """If much elementwise work serves nothing but this choice, what that work reads."""
        uses, pending, count = collections.Counter([choice]), [choice], 0
        while pending:
            op = ops.producer(value := pending.pop())
            is_own = op and value not in self._stored and value not in self._known
            if (
                op
                and is_own
                and uses[value] == len(ops.users(value))
                and elementwise.function_of(op)
            ):
                del uses[value]
                uses.update(op.operands)
                pending += op.operands
                count += 1
        return list(uses) if count >= _COSTLY_CHOICE else None

    def _compute(self, op: ir.Operation, index: Index) -> Value:
        match op.name.removeprefix("stablehlo."):
            case "iota":
                return _number(index[op.attributes["iota_dimension"].value], ops.dtype(op.result))
            case ops.SIZES:
                return _number(_choose(ops.sizes_in(op), *index), ops.dtype(op.result))
            case "concatenate":
                return self._joined(op, index)
            case "gather" | "dynamic_gather":
                return self.read(op.operands[0], self._in_gathered(op, index))
        return self.read(op.operands[0], self._in_operand(op, index))

    def _load(self, array: ir.Value, index: Index, shape: Shape | None) -> Value:
        memory, own = self._stored[array], ops.shape(array)
        if shape is None or memory.shape != own:
            index, shape = (
                indices.reshaped(index, own if shape is None else shape, own),
                memory.shape,
            )
        loaded: Value = memory.reshape(-1)[indices.ravel(index, shape),]
        return loaded

    def _in_operand(self, op: ir.Operation, index: Index) -> Index:
        found, result = [], ops.shape(op.result)
        for origin, size in zip(views.origins(op) or (), ops.shape(op.operands[0]), strict=True):
            place = origin.start + sum(index[axis] * step for axis, step in origin.steps)
            if origin.moved is not None:
                (axis, step), (start, at) = origin.steps[0], origin.moved
                room = size - 1 - (result[axis] - 1) * step
                place += clamped(self.read(start, at), room)
            found.append(place)
        return tuple(found)

    def _in_gathered(self, gather: ir.Operation, index: Index) -> Index:
        array, starts = gather.operands[:2]
        numbers = {"index_vector_dim": [0]} | ops.fields(gather.attributes["dimension_numbers"])
        offsets, batched = (numbers.get(n, []) for n in ("offset_dims", "operand_batching_dims"))
        (vector,) = numbers["index_vector_dim"]
        place = [i for axis, i in enumerate(index) if axis not in offsets]
        place.insert(vector, 0)
        dropped = [*numbers.get("collapsed_slice_dims", []), *batched]
        within, shape = iter(offsets), ops.shape(gather.result)
        axes = [None if axis in dropped else next(within) for axis in range(array.type.rank)]
        result = [0 if axis is None else index[axis] for axis in axes]
        for axis, source in zip(
            batched, numbers.get("start_indices_batching_dims", []), strict=True
        ):
            result[axis] = place[source]
        for place[vector], axis in enumerate(numbers.get("start_index_map", [])):
            room = ops.shape(array)[axis] - (1 if (own := axes[axis]) is None else shape[own])
            result[axis] += clamped(self.read(starts, tuple(place[: starts.type.rank])), room)
        return tuple(result)

    def _joined(self, op: ir.Operation, index: Index) -> Value:
        """Along a static axis. Unless the place is a number, every operand is read."""
        axis = op.attributes["dimension"].value
        place, sizes = index[axis], [x.type.shape[axis] for x in op.operands]
        aligned = math.gcd(getattr(place, "alignment", 0), *sizes)
        is_within = isinstance(place, Lanes) and place.step == 1 and place.lanes <= aligned
        first, count = (place.start, place.lanes) if is_within else (values.listed(place), 1)
        found = []
        starts = itertools.accumulate(sizes, initial=0)
        for x, start, size in zip(op.operands, starts, sizes, strict=False):
            if isinstance(first, int) and not start <= first < start + size:
                continue
            step = first - start
            if not isinstance(step, int):
                step = values.minimum(values.maximum(step, 0), size - count) if size > count else 0
            moved = *index[:axis], Lanes.of(step, count, aligned), *index[axis + 1 :]
            found.append((start, self.read(x, moved)))
        result: Value = functools.reduce(
            lambda old, new: values.where(first >= new[0], new[1], old), found[1:], found[0][1]
        )
        return result


def _name(step: Number) -> object:
    if isinstance(step, Lanes):
        return _name(step.start), step.lanes, _name(step.step)
    return getattr(step, "var", step)


def _splat(constant: ir.Operation) -> Value:
    dtype = ops.dtype(constant.result)
    attribute = constant.attributes["value"]
    # From the array's memory, a NaN keeps its bits.
    is_readable = dtype.kind == "f" and dtype.itemsize > 1
    element = np.asarray(attribute).flat[0] if is_readable else attribute.get_splat_value().value
    return values.constant(element, dtypes.computed_as(dtype))


def _choose(sizes: Shape, place: Number = 0) -> Number:
    if isinstance(place, int):
        return sizes[place]
    return sum(values.where(values.listed(place) == i, n, 0) for i, n in enumerate(sizes))


def _number(step: Number, dtype: np.dtype[Any]) -> Value:
    whole = np.dtype(np.int64 if dtype.itemsize > 4 else np.int32)
    if isinstance(step, Lanes):
        start, stride = (values.convert(values.constant(x), whole) for x in (step.start, step.step))
        counted = start + stride * values.counting(step.lanes, whole)
    else:
        counted = values.convert(values.constant(step), whole)
    return dtypes.converted(counted, dtype)
