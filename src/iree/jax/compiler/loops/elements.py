"""What an element of each operation's result is, in terms of the elements of its operands."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import contractions, ops, table, view_axes
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.loops import expressions, indices, rewriting, support
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import (
    Array,
    DType,
    Expression,
    Index,
    Parameter,
    Reduce,
    Shape,
    Total,
)

# The terms in a block of a sum, as in XLA's reductions and in its matmuls.
SUM_BLOCK, _MATMUL_BLOCK = 32, 128


class Formula(NamedTuple):
    """An array that has no memory. Its element is in terms of the axes of `indices.over`."""

    shape: Shape
    element: Expression

    def at(self, index: Indices) -> Expression:
        own = indices.over(self.shape)[1]
        steps = {axis: i for step, i in zip(own, index, strict=True) for axis in step.axes}
        found: Expression = rewriting.substituted([self.element], steps)[0]
        return found


class Reader:
    """`known` has what each value of StableHLO is. Reshaped values may share an entry."""

    def __init__(self) -> None:
        self.known: dict[ir.Value, Array | Formula] = {}

    def find(self, value: ir.Value) -> Array | Formula:
        return self.known[value]

    def read(self, value: ir.Value, index: Indices) -> Expression:
        found = self.find(value)
        index = indices.reshaped(index, ops.shape(value), found.shape)
        return expressions.load(found, index) if isinstance(found, Array) else found.at(index)

    def formulas(self, op: ir.Operation) -> list[Formula] | None:
        """One for each result. None if the operation is not defined element by element."""
        name, traits = op.name, table.TRAITS.get(op.name, Trait.OTHER)
        shape = ops.shape(op.results[0])
        index = indices.over(shape)[1]
        found: Sequence[Expression] | None = None
        if Trait.ELEMENTWISE in traits:
            if function := support.function_name(op):
                given = (self.read(x, index if x.type.rank else ()) for x in op.operands)
                found = [expressions.apply(function, ops.dtype(op.result), *given)]
        elif name == "stablehlo.reduce":
            found = self._reduction(op, index)
        elif name == "stablehlo.dot_general":
            found = self._product(op, index)
        elif support.is_view(op) or view_axes.keeps_order(op):
            found = [self._view(op, index)]
        return None if found is None else [Formula(shape, x) for x in found]

    def define(self, operations: Iterable[ir.Operation]) -> bool:
        """Makes the formulas of these known. False if one has none."""
        for op in operations:
            if support.unsupported(*op.results) or (found := self.formulas(op)) is None:
                return False
            self.known.update(zip(op.results, found, strict=True))
        return True

    def _view(self, op: ir.Operation, index: Indices) -> Expression:
        dtype = ops.dtype(op.result)
        match op.name.partition(".")[2]:
            case "constant":
                return _splat(op)
            case "iota":
                return expressions.number(index[op.attributes["iota_dimension"].value], dtype)
            case "sizes":
                return _listed(ops.sizes_in(op), indices.ravel(index, ops.shape(op.result)), dtype)
            case "reshape":
                index = indices.reshaped(index, ops.shape(op.result), ops.shape(op.operands[0]))
            case "gather" | "dynamic_gather":
                index = self._in_gathered(op, index)
            case _:
                index = self._in_operand(op, index)
        return self.read(op.operands[0], index)

    def _in_operand(self, op: ir.Operation, index: Indices) -> Indices:
        found, result = [], ops.shape(op.result)
        for origin, size in zip(view_axes.of(op) or (), ops.shape(op.operands[0]), strict=True):
            parts = [(index[axis], step) for axis, step in origin.steps]
            if origin.moved is not None:
                (axis, step), (starts, at) = origin.steps[0], origin.moved
                start = self.read(starts, tuple(map(indices.of, at)))
                parts.append((expressions.clamped(start, size - 1 - (result[axis] - 1) * step), 1))
            found.append(indices.total(parts, origin.start))
        return tuple(found)

    def _in_gathered(self, gather: ir.Operation, index: Indices) -> Indices:
        array, starts = gather.operands[:2]
        numbers = {"index_vector_dim": [0]} | ops.fields(gather.attributes["dimension_numbers"])
        offsets, batched = (numbers.get(n, []) for n in ("offset_dims", "operand_batching_dims"))
        (vector,) = numbers["index_vector_dim"]
        place = [i for axis, i in enumerate(index) if axis not in offsets]
        place.insert(vector, indices.ZERO)
        dropped = [*numbers.get("collapsed_slice_dims", []), *batched]
        within, shape = iter(offsets), ops.shape(gather.result)
        axes = [None if axis in dropped else next(within) for axis in range(array.type.rank)]
        result = [indices.ZERO if axis is None else index[axis] for axis in axes]
        sources = numbers.get("start_indices_batching_dims", [])
        for axis, source in zip(batched, sources, strict=True):
            result[axis] = place[source]
        for k, axis in enumerate(numbers.get("start_index_map", [])):
            place[vector] = indices.of(k)
            room = ops.shape(array)[axis] - (1 if (own := axes[axis]) is None else shape[own])
            start = expressions.clamped(self.read(starts, tuple(place[: starts.type.rank])), room)
            result[axis] = indices.total([(result[axis], 1), (start, 1)])
        return tuple(result)

    def _reduction(self, op: ir.Operation, index: Indices) -> Sequence[Expression] | None:
        count, body = len(op.results), op.regions[0].blocks[0]
        arrays, starts = list(op.operands)[:count], list(op.operands)[count:]
        for number, argument in enumerate(body.arguments):
            self.known[argument] = Formula((), Parameter(ops.dtype(argument), number))
        *steps, end = (step.operation for step in body.operations)
        is_plain = all(ops.size(x) == 1 for step in steps for x in step.results)
        is_alike = list(map(ops.dtype, arrays)) == list(map(ops.dtype, op.results))
        if not (is_plain and is_alike and self.define(steps)):
            return None
        shape, summed = ops.shape(arrays[0]), sorted(op.attributes["dimensions"])
        kept = [axis for axis in range(len(shape)) if axis not in summed]
        over, step = indices.over(tuple(shape[axis] for axis in summed), is_reduced=True)
        terms = tuple(self.read(x, _merged((kept, summed), (index, step))) for x in arrays)
        first, combiner = (tuple(self.read(x, ()) for x in xs) for xs in (starts, end.operands))
        return _totals(Reduce(over, terms, first, combiner, SUM_BLOCK))

    def _product(self, op: ir.Operation, index: Indices) -> Sequence[Expression] | None:
        dtype, sides = ops.dtype(op.result), [contractions.axes(op, side) for side in (0, 1)]
        if dtype.itemsize < 4 or any(ops.dtype(x) != dtype for x in op.operands):
            return None
        summed = tuple(ops.shape(op.operands[0])[axis] for axis in sides[0].depth)
        over, step = indices.over(summed, is_reduced=True)
        batch, rows = len(sides[0].batch), len(sides[0].batch) + len(sides[0].free)
        factors = (
            self.read(x, _merged(axes, (index[:batch], free, step)))
            for x, axes, free in zip(
                op.operands, sides, (index[batch:rows], index[rows:]), strict=True
            )
        )
        term, zero = expressions.apply("multiply", dtype, *factors), expressions.constant(0, dtype)
        adding = expressions.combiner("add", dtype)
        return _totals(Reduce(over, (term,), (zero,), adding, _MATMUL_BLOCK))


def _totals(reduce: Reduce) -> Sequence[Expression]:
    if (
        not isinstance(count := indices.count(reduce.over), int)
        or count > choices.MOST_UNROLLED_TERMS
    ):
        return [Total(reduce, number) for number in range(len(reduce.terms))]
    totals = list(reduce.starts)
    for step in itertools.product(*(range(axis.size) for axis in reduce.over)):
        places = dict(zip(reduce.over, map(indices.of, step), strict=True))
        given = enumerate([*totals, *rewriting.substituted(reduce.terms, places)])
        found = rewriting.rewritten(reduce.combiner, {Parameter(x.dtype, n): x for n, x in given})
        totals = [found.get(x, x) for x in reduce.combiner]
    return totals


def _splat(constant: ir.Operation) -> Expression:
    dtype, attribute = ops.dtype(constant.result), constant.attributes["value"]
    # From the array's memory, a NaN keeps its bits.
    is_readable = dtype.kind == "f" and dtype.itemsize > 1
    element = np.asarray(attribute).flat[0] if is_readable else attribute.get_splat_value().value
    return expressions.constant(element, dtype)


def _listed(sizes: Shape, place: Index, dtype: DType) -> Expression:
    found, *others = (expressions.number(indices.of(size), dtype) for size in sizes)
    for number, size in enumerate(others, 1):
        is_chosen = expressions.is_within(expressions.signed(place), number, number)
        found = expressions.select(is_chosen, size, found)
    return found


def _merged(axes: Sequence[Sequence[int]], parts: Sequence[Indices]) -> Indices:
    """An index from parts of it, each with the axes that it is for."""
    found = {
        axis: step
        for numbers, part in zip(axes, parts, strict=True)
        for axis, step in zip(numbers, part, strict=True)
    }
    return tuple(found[axis] for axis in range(len(found)))
