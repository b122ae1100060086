"""Reads the chain that a matmul begins, as terms.

It follows the matmul's result forwards to all that consumes it, and then each consumer backwards.
That finds further matmuls of the same shape, as a gradient has, which it follows in turn.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion.chains import layouts, picks, uses
from iree.jax.compiler.fusion.chains.layouts import NeedsSplit, by_axis, joined
from iree.jax.compiler.fusion.chains.uses import Contraction, Use
from iree.jax.compiler.fusion.partitioner import Declined
from iree.jax.compiler.ir import contractions, locations, ops, polynomials, reductions
from iree.jax.compiler.ir.named_axes import Axes, Axis, sizes, without
from iree.jax.compiler.ir.reductions import Reduction
from iree.jax.compiler.loops import support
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

_DOT = "stablehlo.dot_general"


def read(seed: ir.Operation) -> tuple[Chain, list[ir.Operation]] | None:
    """The chain and the matmuls that make its matrix, or None if no softmax or the like follows."""
    lengths = [size for size in ops.shape(seed.result) if size != 1]
    while True:
        layout = tuple(itertools.starmap(Axis, enumerate(lengths)))
        try:
            columns = _columns(seed.result, layout)
            return _Reader(seed, layout, columns).read() if columns else None
        except NeedsSplit as split:
            number, size = split.axis
            if split.axis not in layout:
                raise Declined("a reshape mixes its axes") from None
            lengths[number : number + 1] = (
                split.outer,
                polynomials.exact_quotient(size, split.outer),
            )


def _columns(product: ir.Value, layout: Axes) -> Axes | None:
    """The axes along which an extreme or a sum of powers is soon taken."""
    found = {product: layout}
    for number in range(choices.LONGEST_SCORE_CHAIN):
        if (value := next(itertools.islice(found, number, None), None)) is None:
            break
        for user in ops.users(value):
            reduction = reductions.read(user)
            is_power = value.owner.name == "stablehlo.exponential"
            if (
                reduction
                and len(reduction.along) == 1
                and (reduction.combiner != "add" or is_power)
            ):
                if columns := by_axis(value, found[value])[reduction.along[0]]:
                    return columns
            elif _is_followed(user, value) and (following := layouts.after(user, found[value])):
                found[user.result] = following
    return None


def _is_followed(user: ir.Operation, value: ir.Value) -> bool:
    return bool(user.block == ops.home(value) and len(user.results) == 1)


class _Reader:
    def __init__(self, seed: ir.Operation, layout: Axes, columns: Axes) -> None:
        self._block, self._layout, self._columns = seed.block, layout, columns
        self._fresh = itertools.count(len(layout))
        # The arrays of the matrix's size that the chain must compute, and all that reads them.
        self._matrices = {seed.result: layout}
        self._consumers: dict[ir.Value, Use] = {}
        self._pending = [seed.result]
        self._terms: dict[tuple[ir.Value, Axes], Term] = {}
        self._sources: dict[Term, tuple[ir.Value, Axes]] = {}
        self._products: dict[ir.Value, ir.Operation] = {}
        self._sinks: dict[ir.Value, Sink] = {}
        self._depth = 0

    def read(self) -> tuple[Chain, list[ir.Operation]]:
        while self._pending:
            self._follow()
            self._terms.clear()
            self._sinks.clear()
            sinks = [self._sink(value) for value in self._consumers]
        inside = {value for (value, _), term in self._terms.items() if term.is_summed}
        inside |= {*self._matrices, *self._consumers}
        wanted = [x for x in sinks if not self._is_per_row(x.term) or _escapes(x.value, inside)]
        chain = Chain(without(self._layout, self._columns), self._columns, wanted)
        if any(isinstance(x, Given) and x.value in self._matrices for x in chain.terms):
            raise Declined("its matrix is needed whole")
        return chain, list(self._products.values())

    def _follow(self) -> None:
        while self._pending:
            layout = self._matrices[value := self._pending.pop()]
            for user in ops.users(value):
                if not _is_followed(user, value) or support.unsupported(user.result):
                    raise _needed_whole(user)
                if (found := uses.in_blocks(user)) is not None:
                    self._consumers |= {use.result: use for use in found}
                elif following := layouts.after(user, layout):
                    self._add_matrix(user.result, following)
                else:
                    self._consumers.setdefault(user.result, uses.plain(user, value))

    def _add_matrix(self, value: ir.Value, layout: Axes) -> None:
        if value not in self._matrices:
            self._matrices[value] = layout
            self._pending.append(value)

    def _is_per_row(self, term: Term) -> bool:
        return isinstance(term, Reduce) and set(term.summed) == set(self._columns)

    def _sink(self, result: ir.Value) -> Sink:
        if result not in self._sinks:
            self._sinks[result] = self._consumer(self._consumers[result])
        return self._sinks[result]

    def _consumer(self, use: Use) -> Sink:
        op, value, layout = use.result.owner.operation, use.matrix, self._matrices[use.matrix]
        if set((matrix := self._term(value, layout)).axes) != set(layout):
            raise _needed_whole(op)
        match use.kind:
            case Contraction() as contraction:
                return self._contraction(use.result, contraction, by_axis(value, layout), matrix)
            case Reduction(along, combiner, start):
                own = by_axis(value, layout)
                kept = without(layout, summed := joined(own[axis] for axis in along))
                return Sink(use.result, kept, _reduce(matrix, summed, combiner, start))
        pick = picks.of_gather(op, layout, self._columns) if op.operands[0] == value else None
        count = math.prod(sizes(self._columns))
        if not pick or matrix.dtype.kind in "biu" or not isinstance(count, int):
            raise _needed_whole(op)
        index = self._term(pick.indices, pick.rows)
        for name, bound in ("maximum", 0), ("minimum", count - 1):
            index = _map(name, index, Constant(index.dtype, (), bound))
        # The largest of one element and many of -inf is that element, to the last bit.
        picked = _map("select", self._is_at(index), matrix, Constant(matrix.dtype, (), -math.inf))
        return Sink(op.result, pick.rows, _reduce(picked, self._columns, "maximum", -math.inf))

    def _contraction(
        self, value: ir.Value, contraction: Contraction, own: Sequence[Axes], matrix: Term
    ) -> Sink:
        side, ours, theirs, other = contraction
        pairs = zip(ours.batch + ours.depth, theirs.batch + theirs.depth, strict=True)
        names = {b: own[a] for a, b in pairs} | self._new_axes(other, theirs.free)
        given = _given(other, joined(names[axis] for axis in sorted(names)))
        free = joined(own[a] for a in ours.free), joined(names[a] for a in theirs.free)
        axes = joined((*(own[a] for a in ours.batch), free[side], free[1 - side]))
        summed = joined(own[a] for a in ours.depth)
        operands = (given, matrix) if side else (matrix, given)
        return Sink(
            value, axes, Dot(ops.dtype(value), tuple(sorted(axes)), summed, operands=operands)
        )

    def _new_axes(self, value: ir.Value, numbers: Sequence[int]) -> dict[int, Axes]:
        shape = ops.shape(value)
        return {a: (Axis(next(self._fresh), shape[a]),) * (shape[a] != 1) for a in numbers}

    def _term(self, value: ir.Value, layout: Axes) -> Term:
        if (key := (value, layout)) not in self._terms:
            self._depth += 1
            self._terms[key] = self._define(value, layout) or _given(value, layout)
            self._depth -= 1
        return self._terms[key]

    def _define(self, value: ir.Value, layout: Axes) -> Term | None:
        """None for an array that had better be given."""
        op, dtype = ops.producer(value), ops.dtype(value)
        if op is None or self._depth > choices.DEEPEST_CHAIN or len(op.results) != 1:
            return None
        if (number := ops.splat_value(value)) is not None and dtype != np.uint64:
            return Constant(dtype, (), number)
        if (inner := layouts.before(op, layout)) is not None:
            return self._term(op.operands[0], inner)
        if op.name == "stablehlo.iota":
            return Iota(dtype, by_axis(value, layout)[op.attributes["iota_dimension"].value])
        if set(self._columns).isdisjoint(layout):
            return self._per_row(op, layout)
        if not without(layout, self._columns):
            return None
        if layouts.is_elementwise(op):
            return self._elementwise(op, layout)
        if op.block != self._block or set(layout) != set(self._layout):
            return None
        if found := self._product(op, layout) or self._scattered(op, layout):
            self._add_matrix(value, layout)
        return found

    def _per_row(self, op: ir.Operation, layout: Axes) -> Term | None:
        """A number for each row is the chain's own if it follows from the chain's reductions."""
        if op.result in self._consumers:
            sink = self._sink(op.result)
            return sink.term if self._is_per_row(sink.term) and sink.axes == layout else None
        if not layouts.is_elementwise(op):
            return None
        found = self._elementwise(op, layout)
        return found if found.is_summed else None

    def _elementwise(self, op: ir.Operation, layout: Axes) -> Term:
        operands = [self._term(x, layout if x.type.rank else ()) for x in op.operands]
        if op.name == "stablehlo.maximum":
            others = [x for x in operands if getattr(x, "number", None) != -math.inf]
            if len(others) == 1:
                return others[0]
        if any(x.is_summed for x in operands):
            operands = list(map(self._given_if_shared, operands))
        function = "convert" if op.name == layouts.BARRIER else support.function_name(op)
        assert function
        attributes = {name: op.attributes[name] for name in op.attributes}
        axes = tuple(sorted({axis for x in operands for axis in x.axes}))
        found = Map(
            ops.dtype(op.result), axes, op.name, function, attributes, operands=(*operands,)
        )
        self._sources[found] = op.result, layout
        return found

    def _given_if_shared(self, term: Term) -> Term:
        """Costly work that many rows or heads share, as a mask of dropout may be, is done once."""
        if term.is_summed or not term.is_costly or term not in self._sources:
            return term
        value, layout = self._sources[term]
        return term if len(layout) == len(self._layout) else _given(value, layout)

    def _product(self, op: ir.Operation, layout: Axes) -> Term | None:
        if op.name != _DOT or support.unsupported(*op.operands):
            return None
        left, right = (contractions.axes(op, side) for side in (0, 1))
        own, first = by_axis(op.result, layout), len(left.batch) + len(left.free)
        depth = list(self._new_axes(op.operands[0], left.depth).values())
        parts = own[:first], own[: len(left.batch)] + own[first:]
        operands = []
        for value, side, part in zip(op.operands, (left, right), parts, strict=True):
            names = dict(zip(side.batch + side.free + side.depth, part + depth, strict=True))
            operands.append(_given(value, joined(names[axis] for axis in sorted(names))))
        self._products[op.result] = op
        return Dot(ops.dtype(op.result), self._layout, joined(depth), operands=(*operands,))

    def _scattered(self, op: ir.Operation, layout: Axes) -> Term | None:
        if not (pick := picks.of_scatter(op, layout, self._columns)):
            return None
        base, added = self._term(op.operands[0], layout), self._term(op.operands[2], pick.rows)
        is_picked = self._is_at(self._term(pick.indices, pick.rows))
        return _map("select", is_picked, _map("add", base, added), base)

    def _is_at(self, index: Term) -> Term:
        """Whether a column is the one that its row's index names."""
        if index.dtype.itemsize < 4:
            raise Declined("its labels have under 32 bits")
        operands = Iota(index.dtype, self._columns), index
        equal = {"comparison_direction": ir.Attribute.parse("#stablehlo<comparison_direction EQ>")}
        axes = tuple(sorted({*self._columns, *index.axes}))
        return Map(
            np.dtype(bool), axes, "stablehlo.compare", "compare EQ", equal, operands=operands
        )


def _given(value: ir.Value, layout: Axes) -> Given:
    if reason := support.unsupported(value):
        raise Declined(f"it reads an array that no kernel takes: {reason}")
    return Given(ops.dtype(value), layout, value)


def _map(name: str, *operands: Term) -> Map:
    axes = tuple(sorted({axis for x in operands for axis in x.axes}))
    return Map(operands[-1].dtype, axes, f"stablehlo.{name}", name, {}, operands=operands)


def _reduce(matrix: Term, summed: Axes, combiner: str, start: Any) -> Reduce:
    axes = without(matrix.axes, summed)
    return Reduce(matrix.dtype, axes, summed, combiner, start, operands=(matrix,))


def _escapes(value: ir.Value, inside: set[ir.Value]) -> bool:
    """Whether anything outside the chain needs a number that it has for each row."""
    pending, seen = [value], {value}
    while pending:
        for user in ops.users(pending.pop()):
            if len(user.results) != 1 or user.result not in inside:
                return True
            if user.result not in seen and ops.size(user.result) == ops.size(value):
                seen.add(user.result)
                pending.append(user.result)
    return False


def _needed_whole(user: ir.Operation) -> Declined:
    reader = f"`{locations.primitive(user)}`" if user.results else "a result"
    return Declined(f"{reader} needs its matrix whole")
