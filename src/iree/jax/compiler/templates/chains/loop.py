"""Writes a chain as a loop over blocks of its rows, whose steps later passes give kernels.

Each step has all threads, so this suits one matrix with long rows, as a vocabulary's logits are.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import control_flow, named_axes, ops, stablehlo
from iree.jax.compiler.ir.named_axes import Axes, Axis, Named, sizes, without
from iree.jax.compiler.templates.chains.terms import (
    Chain,
    Constant,
    Dot,
    Given,
    Iota,
    Map,
    Reduce,
    Sink,
    Term,
)

_INDEX = np.dtype(np.int32)


def choose_cut(chain: Chain, weights: Sequence[Given]) -> tuple[Axis, int] | None:
    """The axis to cut and the length of a block, unless one block would be all of it.

    No axis of `weights` is cut, since those are packed whole.
    """
    if not all(isinstance(x.size, int) for term in chain.terms for x in term.axes):
        return None
    axes = *chain.rows, *chain.columns

    def blocks(axis: Axis) -> int:
        # Each block reads all of an operand that lacks the axis, and must use it for enough rows.
        uses = (
            math.prod(sizes(without(axes, x.axes))) for x in chain.factors if axis not in x.axes
        )
        wanted = math.prod(sizes(axes)) // choices.CHAIN_BLOCK_ELEMENTS
        return int(min(wanted, axis.size, *(n // choices.FEWEST_CHAIN_BLOCK_ROWS for n in uses)))

    free = without(chain.rows, [axis for x in weights for axis in x.axes])
    if not free or (count := blocks(cut := max(free, key=blocks))) < 2:
        return None
    count = next((n for n in range(count, 2 * count) if not cut.size % n), count)
    return cut, -(-cut.size // count)


def emit(chain: Chain, cut: Axis, length: int) -> list[Named]:
    """Inserts the loop, and returns the array of each sink."""
    sinks, zero = [sink.term for sink in chain.sinks], _scalar(0, _INDEX)
    orders = [_order(sink, chain.columns) for sink in chain.sinks]
    first = [zero]
    for term, axes in zip(sinks, orders, strict=True):
        first.append(Named(_scalar(_combiner(term)[1], term.dtype), ()).arranged(axes))
    types, count = [x.type for x in first], _scalar(-(-cut.size // length), _INDEX)
    loop = ir.Operation.create(control_flow.WHILE, types, first, regions=2)
    test, body = (region.blocks.append(*types) for region in loop.regions)
    with ir.InsertionPoint(test):
        ir.Operation.create("stablehlo.return", [], [_compare("LT", test.arguments[0], count)])
    with ir.InsertionPoint(body):
        number, *totals = body.arguments
        block = _Block(cut, length, number)
        updated = list(map(block.added_to, totals, sinks, orders))
        following = _apply("add", number, _scalar(1, _INDEX))
        ir.Operation.create("stablehlo.return", [], [following, *updated])
    control_flow.record_iterations(loop)
    return list(map(Named, list(loop.results)[1:], orders))


def _order(sink: Sink, columns: Axes) -> Axes:
    """A sum over the rows keeps the columns last, as the matrix does, so no block is transposed."""
    return *without(sink.axes, columns), *(axis for axis in sink.axes if axis in columns)


class _Block:
    """Builds the terms for one block. The last may overlap the one before, to be as long."""

    def __init__(self, cut: Axis, length: int, number: ir.Value) -> None:
        self._cut, self._part = cut, cut._replace(size=length)
        self._first_new = _apply("multiply", number, _scalar(length, _INDEX))
        self._start = _apply("minimum", self._first_new, _scalar(cut.size - length, _INDEX))
        self._built: dict[Term, Named] = {}

    def added_to(self, total: ir.Value, sink: Term, axes: Axes) -> ir.Value:
        part = self._build(sink).arranged(self._within(axes))
        if self._cut not in axes:
            return _apply(_combiner(sink)[0], total, part)
        return _apply("dynamic_update_slice", total, part, *self._corner(axes))

    def _build(self, term: Term) -> Named:
        if term not in self._built:
            self._built[term] = self._compute(term, list(map(self._build, term.operands)))
        return self._built[term]

    def _compute(self, term: Term, operands: Sequence[Named]) -> Named:
        match term:
            case Given(_, axes, value):
                return self._sliced(Named.of(value, axes))
            case Constant(dtype, _, number):
                return Named(_scalar(number, dtype), ())
            case Iota(dtype, axes):
                return self._counting(dtype, axes)
            case Map(dtype, axes, name, _, attributes):
                axes = self._within(axes)
                given = (x.arranged(axes) for x in operands)
                return Named(ops.build(name, _type(axes, dtype), *given, **attributes), axes)
            case Dot(_, _, summed):
                left, right = (self._once(x, summed) for x in operands)
                if self._cut in summed and isinstance(term.operands[1], Given):
                    left, right = right, left
                return named_axes.dot(left, right, self._within(summed))
            case Reduce(_, _, summed, combiner, start):
                terms = self._once(operands[0], summed) if combiner == "add" else operands[0]
                return terms.reduced(self._within(summed), combiner, start)
        raise NotImplementedError(type(term).__name__)

    def _once(self, terms: Named, summed: Axes) -> Named:
        """The terms of a sum, with zeros for the rows that the block before has added."""
        if self._cut not in summed or not self._cut.size % self._part.size:
            return terms
        rows, first = self._counting(_INDEX, (self._cut,)), Named(self._first_new, ())
        is_new = Named(_compare("GE", rows.value, first.arranged(rows.axes)), rows.axes)
        zero = Named(_scalar(0, ops.dtype(terms.value)), ())
        given = (x.arranged(terms.axes) for x in (is_new, terms, zero))
        return Named(ops.build("stablehlo.select", terms.value.type, *given), terms.axes)

    def _counting(self, dtype: np.dtype[Any], axes: Axes) -> Named:
        flat = _type([Axis(0, math.prod(sizes(axes)))], dtype)
        numbers = ops.build("stablehlo.iota", flat, iota_dimension=ops.integer(0))
        return self._sliced(Named.of(numbers, axes))

    def _sliced(self, whole: Named) -> Named:
        if self._cut not in whole.axes:
            return whole
        axes = self._within(whole.axes)
        type_, shape = ops.reshaped_type(whole.value, sizes(axes)), ops.ints(sizes(axes))
        given = whole.value, *self._corner(whole.axes)
        return Named(ops.build("stablehlo.dynamic_slice", type_, *given, slice_sizes=shape), axes)

    def _corner(self, axes: Axes) -> list[ir.Value]:
        return [self._start if axis == self._cut else _scalar(0, _INDEX) for axis in axes]

    def _within(self, axes: Axes) -> Axes:
        return tuple(self._part if axis == self._cut else axis for axis in axes)


def _combiner(sink: Term) -> tuple[str, float]:
    return (sink.combiner, sink.start) if isinstance(sink, Reduce) else ("add", 0)


def _type(axes: Sequence[Axis], dtype: np.dtype[Any]) -> ir.Type:
    return ops.array_type(sizes(axes), ir.Type.parse(ops.element_type(dtype)))


def _scalar(number: float, dtype: np.dtype[Any]) -> ir.Value:
    return stablehlo.splat(_type((), dtype), number)


def _apply(name: str, *operands: ir.Value) -> ir.Value:
    return ops.build(f"stablehlo.{name}", operands[0].type, *operands)


def _compare(direction: str, a: ir.Value, b: ir.Value) -> ir.Value:
    way = ir.Attribute.parse(f"#stablehlo<comparison_direction {direction}>")
    truths = ops.array_type(ops.shape(a), ir.IntegerType.get_signless(1))
    return ops.build("stablehlo.compare", truths, a, b, comparison_direction=way)
