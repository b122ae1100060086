"""Writes arrays whose elements are each computed by themselves, with vectors along a good axis."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.cpu import elements, elementwise, reductions, views
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.reductions import ReducingReader, Reduction
from iree.jax.compiler.ir import ops, polynomials, stablehlo
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import indices, shuffles, statements
from iree.jax.compiler.kernels.indices import Grid, Index, Shape
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.kernels.values import Lanes, Number, Value

# The elements that a workgroup reads.
_WORKGROUP_ELEMENTS = 2**14
# So few elements are no vector. They are unrolled, and vectors lie along another axis.
SHORT_AXIS = 4
_CONCATENATE, _UPDATE = "stablehlo.concatenate", "stablehlo.dynamic_update_slice"
PADS = "stablehlo.pad", "stablehlo.dynamic_pad"

_Placement = Callable[[Index], Index]


@dataclass(frozen=True)
class _Piece:
    """A window of the results. `compute` takes an index into any shape of the window's size.

    Vectors of `width` lie along `axis`. Each element reads `reads` others. `place` turns an index
    into the piece into one into the results, unless the piece is all of them.
    """

    shape: Shape
    compute: Callable[[Index, Shape], list[Value]]
    axis: int | None
    width: int
    reads: int = 1
    place: _Placement | None = None


def has_pieces(op: ir.Operation) -> bool:
    """Whether each of its operands is written into a window of its result."""
    if op.name == _CONCATENATE:
        axis, shape = op.attributes["dimension"].value, ops.shape(op.result)
        return axis != indices.last_long_axis(shape) or not is_short(shape[axis])
    return op.name == _UPDATE or (op.name in PADS and not elements.keeps_order(op))


def amounts(pad: ir.Operation) -> list[Sequence[Size]] | None:
    """What it adds before, after and between the elements of each axis, if that is known."""
    listed = list(map(ops.listed_sizes, pad.operands[2:])) or stablehlo.padding(pad)
    return None if None in listed else [x or () for x in listed]


class _Kept(NamedTuple):
    """What a pad keeps of an axis: `length` elements after the `skipped`, placed from `first`."""

    skipped: Size
    length: Size
    first: Size
    step: Size

    @classmethod
    def of(cls, low: Size, high: Size, gap: Size, size: Size, padded: Size) -> "_Kept":
        step = gap + 1
        if all(isinstance(amount, int) and amount >= 0 for amount in (low, high)):
            return cls(0, size, low, step)
        skipped, end = (
            _clamped(polynomials.ceil_divide(place - low, step), size) for place in (0, padded)
        )
        return cls(skipped, end - skipped, _clamped(low + skipped * step, padded), step)

    @property
    def gaps(self) -> Size:
        return 0 if self.step == 1 else polynomials.apply("max", self.length - 1, 0)

    @property
    def end(self) -> Size:
        return self.first + self.length + self.gaps * (self.step - 1)


def _clamped(size: Size, limit: Size) -> Size:
    return polynomials.apply("min", polynomials.apply("max", size, 0), limit)


def _from(corner: Sequence[Number], steps: Sequence[Size] = ()) -> _Placement:
    """Places a piece at a corner. Its first axes may take longer steps than one."""
    moves = list(zip(corner, [*steps, *[1] * len(corner)], strict=False))
    return lambda index: tuple(
        (i if step == 1 else i * step) + start
        for i, (start, step) in zip(index, moves, strict=True)
    )


def _in_gaps(place: _Placement, axis: int) -> _Placement:
    """Places a piece in which `axis` counts gaps, and a further axis runs through each."""

    def place_in_gap(index: Index) -> Index:
        found = place((*index[: axis + 1], *index[axis + 2 :]))
        return *found[:axis], found[axis] + index[axis + 1], *found[axis + 1 :]

    return place_in_gap


def is_short(size: Size) -> bool:
    return isinstance(size, int) and size <= SHORT_AXIS


def _keeps_places(op: ir.Operation) -> bool:
    if not elements.is_view(op):
        return bool(elementwise.function_of(op))
    if op.name in ("stablehlo.constant", "stablehlo.broadcast_in_dim"):
        return all(ops.size(x) == 1 for x in op.operands) or elements.keeps_order(op)
    return ops.size(op.result) == 1 or elements.keeps_order(op)


class MapWriter:
    def __init__(
        self,
        operations: Sequence[ir.Operation],
        stored: dict[ir.Value, Array],
        targets: Sequence[Array],
        lanes: int,
        buffers: Buffers,
    ) -> None:
        self._operations, self._stored, self._targets = operations, stored, targets
        self._lanes, self._buffers = lanes, buffers
        self._tiles = functools.cache(self._new_tiles)
        self._adjacency = views.Adjacency(stored)
        self.reductions = {
            op.results[0]: Reduction(op, stored, lanes)
            for op in operations
            if op.name in (reductions.REDUCE, reductions.DOT)
        }

    def write(self, outputs: Sequence[ir.Value]) -> None:
        for piece in (p for p in self._pieces(outputs) if 0 not in p.shape):
            outer, along, between, _ = shape = self._as_matrices(piece)
            with statements.loops([outer, between]) as (before, after):
                for span in indices.cover(along, piece.width):
                    self._write_across(piece, shape, (before, span, after))

    def write_in_parallel(self, outputs: Sequence[ir.Value]) -> Size:
        """Gives the number of workgroups, among which each piece has its own."""
        first: Size = 0
        for piece in (pieces := [p for p in self._pieces(outputs) if 0 not in p.shape]):
            shape = self._as_matrices(piece)
            outer, along, between, last = shape
            each = _WORKGROUP_ELEMENTS // (piece.reads * polynomials.typical(last))
            grid = Grid(outer * between, along, max(each, 1), piece.width)
            own = statements.workgroup() - first
            is_own = (own >= 0) & (own < grid.workgroups)
            with statements.when(is_own) if pieces[1:] else contextlib.nullcontext():
                for row, span in grid.indices(own):
                    before, after = indices.unravel(row, [outer, between])
                    self._write_across(piece, shape, (before, span, after))
            first += grid.workgroups
        return first

    def _pieces(self, outputs: Sequence[ir.Value]) -> Iterator[_Piece]:
        root = self._operations[-1]
        if not has_pieces(root):
            yield self._computed(outputs)
        elif root.name == _CONCATENATE:
            axis, corner = root.attributes["dimension"].value, [0] * root.result.type.rank
            for value in root.operands:
                yield self._computed([value], _from(corner))
                corner[axis] += ops.shape(value)[axis]
        elif root.name == _UPDATE:
            whole, update, *starts = root.operands
            room = zip(starts, ops.shape(whole), ops.shape(update), strict=True)
            read = Reader(self._stored).read
            window = [0 if n == k else elements.clamped(read(x, ()), n - k) for x, n, k in room]
            yield self._computed([update], _from(window))
        else:
            yield from self._padded(root)

    def _computed(self, outputs: Sequence[ir.Value], place: _Placement | None = None) -> _Piece:
        own = ops.shape(outputs[0])

        def compute(index: Index, shape: Shape) -> list[Value]:
            if len(outputs) > 1 and outputs[0] in self.reductions:
                return self.reductions[outputs[0]].at(indices.reshaped(index, shape, own))
            reader = ReducingReader(self._stored, self.reductions)
            return [reader.read(x, index, shape) for x in outputs]

        found = self.reductions.values()
        reads = max(sum(polynomials.typical(x.length) for x in found), 1)
        if any(x.along is not None for x in found):
            return _Piece(own, compute, indices.last_long_axis(own), 1, reads, place)
        # Several vectors at once hide the latency of a reduction's step.
        width = self._lanes * (4 if reads > SHORT_AXIS and len(outputs) == 1 else 1)
        return _Piece(own, compute, self._adjacency.axis(outputs[0]), width, reads, place)

    def _padded(self, pad: ir.Operation) -> Iterator[_Piece]:
        """The operand's elements, and then for each axis what lies beside and between them."""

        def fill(*_: object) -> list[Value]:
            return [Reader(self._stored).read(pad.operands[1], ())]

        def filled(shape: Shape, place: _Placement) -> _Piece:
            return _Piece(shape, fill, indices.last_long_axis(shape), self._lanes, 1, place)

        def kept(index: Index, shape: Shape) -> list[Value]:
            return whole.compute(_from(skipped)(indices.reshaped(index, shape, inner)), whole.shape)

        whole, outer = self._computed(pad.operands[:1]), ops.shape(pad.result)
        axes = list(map(_Kept.of, *amounts(pad) or [], whole.shape, outer))
        skipped, inner, first, steps = zip(*axes, strict=True)
        axis = (
            whole.axis if whole.axis in indices.long_axes(inner) else indices.last_long_axis(inner)
        )
        yield _Piece(inner, kept, axis, whole.width, whole.reads, _from(first, steps))
        for axis, own in enumerate(axes):
            rest = outer[axis + 1 :]
            for start, length in ((0, own.first), (own.end, outer[axis] - own.end)):
                corner = *first[:axis], start, *[0] * len(rest)
                yield filled((*inner[:axis], length, *rest), _from(corner, steps[:axis]))
            corner = *first[:axis], own.first + 1, *[0] * len(rest)
            place = _in_gaps(_from(corner, steps[: axis + 1]), axis)
            yield filled((*inner[:axis], own.gaps, own.step - 1, *rest), place)

    def _as_matrices(self, piece: _Piece) -> Shape:
        """Four sizes. Vectors are computed along the second, and stored along the last long one."""
        shape, axis, long = piece.shape, piece.axis, indices.long_axes(piece.shape)
        if axis is None or (not piece.place and self._is_flat()):
            return 1, math.prod(shape), 1, 1
        if is_short(shape[axis]) and piece.width > 1:
            choices = [a for a in long if not is_short(shape[a])]
            axis = choices[-1] if choices else long[-1]
        if axis == long[-1]:
            return math.prod(shape[:axis]), shape[axis], 1, 1
        between = math.prod(shape[axis + 1 : long[-1]])
        return math.prod(shape[:axis]), shape[axis], between, shape[long[-1]]

    def _is_flat(self) -> bool:
        """Whether nothing between the results and memory needs more than a flat index."""
        pending, seen = list(self._operations), set(self._operations)
        while pending:
            if not _keeps_places(op := pending.pop()):
                return False
            makers = {x.owner.operation for x in op.operands if x not in self._stored} - seen
            seen |= makers
            pending += makers
        return True

    def _write_across(self, piece: _Piece, shape: Shape, place: Index) -> None:
        """Writes all of the last axis, for the vector at a place in the other three."""
        if shape[-1] == 1:
            self._store(piece, shape, (*place, 0), piece.compute((*place, 0), shape))
            return
        count = indices.lane_count(*place)
        for span in indices.cover(shape[-1], self._lanes):
            if 1 in (count, indices.lane_count(span)):
                self._store(piece, shape, (*place, span), piece.compute((*place, span), shape))
            else:
                self._write_transposed(piece, shape, place, span)

    def _write_transposed(self, piece: _Piece, shape: Shape, place: Index, span: Lanes) -> None:
        (before, along, after), rows = place, span.lanes
        room = self._tiles(is_short(shape[-1]), piece.width)
        tiles = [tile.reshape(rows, along.lanes) for tile in room]
        with contextlib.ExitStack() as stack:
            looped = None if is_short(rows) else stack.enter_context(statements.loop(0, rows))
            for row in range(rows) if looped is None else [looped]:
                computed = piece.compute((*place, span.start + row), shape)
                for tile, value in zip(tiles, computed, strict=True):
                    tile[row, Lanes(0, along.lanes)] = value
        whole = Lanes(0, rows * along.lanes)
        turned = [shuffles.transposed(tile.reshape(-1)[whole], rows) for tile in tiles]
        if rows == shape[-1] and shape[2] == 1 and not piece.place:
            start = (before * shape[1] + along.start) * rows
            self._store(piece, [math.prod(shape)], (whole + start,), turned)
            return
        for tile, vector in zip(tiles, turned, strict=True):
            tile.reshape(-1)[whole] = vector
        with statements.loop(0, along.lanes) as row:
            stored = [tile.reshape(-1, rows)[row, Lanes(0, rows)] for tile in tiles]
            self._store(piece, shape, (before, along.start + row, after, span), stored)

    def _new_tiles(self, has_few_rows: bool, width: int) -> list[Array]:
        shape = SHORT_AXIS if has_few_rows else self._lanes, width
        return [self._buffers.tile(x.dtype, shape) for x in self._targets]

    def _store(self, piece: _Piece, shape: Shape, index: Index, results: Sequence[Value]) -> None:
        if piece.place:
            index = piece.place(indices.reshaped(index, shape, piece.shape))
        for target, value in zip(self._targets, results, strict=True):
            elements.store(target if piece.place else target.reshape(*shape), index, value)
