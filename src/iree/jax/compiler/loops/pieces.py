"""The operations whose result is written window by window: concatenations, pads and updates."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops, polynomials, stablehlo
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.loops import expressions, indices
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Array, Axis, Expression, Scan, Shape
from iree.jax.compiler.loops.statements import Nest, Store

# Gives an element of one of an operation's operands.
Read = Callable[[ir.Value, Indices], Expression]

_ON_BOOLEANS = {
    "add": "or",
    "maximum": "or",
    "minimum": "and",
    "multiply": "and",
    "subtract": "xor",
}


def concatenation(op: ir.Operation, result: Array, read: Read) -> list[Nest]:
    axis, corner, found = op.attributes["dimension"].value, [0] * len(result.shape), []
    for value in op.operands:
        axes, index = indices.over(ops.shape(value))
        found.append((axes, Store(result, _placed(index, corner), read(value, index))))
        corner[axis] += ops.shape(value)[axis]
    return _nests(found)


def update(op: ir.Operation, result: Array, read: Read) -> list[Nest]:
    _, part, *starts = op.operands
    axes, index = indices.over(ops.shape(part))
    room = zip(index, starts, result.shape, ops.shape(part), strict=True)
    place = (
        indices.total([(i, 1), (expressions.clamped(read(start, ()), whole - size), 1)])
        for i, start, whole, size in room
    )
    return [Nest(axes, (Store(result, tuple(place), read(part, index)),))]


def amounts(pad: ir.Operation) -> list[Sequence[Size]] | None:
    """What it adds before, after and between the elements of each axis, if that is known."""
    listed = list(map(ops.listed_sizes, pad.operands[2:])) or stablehlo.padding(pad)
    return None if None in listed else [x or () for x in listed]


def padding(op: ir.Operation, result: Array, read: Read) -> list[Nest]:
    operand, fill = op.operands[0], read(op.operands[1], ())
    kept = list(map(_Kept.of, *amounts(op) or [], ops.shape(operand), result.shape))
    found = [(axes, Store(result, index, fill)) for axes, index in _margins(kept, result.shape)]
    axes, index = indices.over(tuple(x.length for x in kept))
    if 0 not in (x.length for x in kept):
        place = _placed(index, [x.first for x in kept], [x.step for x in kept])
        value = read(operand, _placed(index, [x.skipped for x in kept]))
        found.append((axes, Store(result, place, value)))
    return _nests(found)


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


def _margins(kept: Sequence[_Kept], outer: Shape) -> Iterator[tuple[tuple[Axis, ...], Indices]]:
    """For each axis of a pad, what lies beside the operand's elements, and between them."""
    _, inner, first, steps = zip(*kept, strict=True) if kept else ((),) * 4
    for axis, own in enumerate(kept):
        rest = outer[axis + 1 :]
        # Where a run begins, how many runs there are, and their length.
        ends = (0, 1, own.first), (own.end, 1, outer[axis] - own.end)
        for start, runs, length in (*ends, (own.first + 1, own.gaps, own.step - 1)):
            if 0 not in (shape := (*inner[:axis], runs, length, *rest)):
                axes, index = indices.over(shape)
                within = indices.total([(index[axis], own.step), (index[axis + 1], 1)], start)
                before = _placed(index[:axis], first[:axis], steps[:axis])
                yield axes, (*before, within, *index[axis + 2 :])


def _placed(index: Indices, corner: Sequence[Size], steps: Sequence[Size] = ()) -> Indices:
    moves = zip(index, steps or [1] * len(index), corner, strict=True)
    return tuple(indices.total([(i, step)], start) for i, step, start in moves)


def _nests(pieces: Sequence[tuple[tuple[Axis, ...], Store]]) -> list[Nest]:
    alike: dict[tuple[Axis, ...], list[Store]] = {}
    for axes, store in pieces:
        alike.setdefault(axes, []).append(store)
    return [
        Nest(axes, tuple(stores[first : first + choices.MOST_WINDOWS]))
        for axes, stores in alike.items()
        for first in range(0, len(stores), choices.MOST_WINDOWS)
    ]


def of_kernel(call: ir.Operation, results: Sequence[Array], read: Read) -> list[Nest]:
    """For a rule's kernel that says what it means. The loop IR then takes its place."""
    meaning = json.loads(call.attributes[calls.MEANING].value)
    writers: dict[str, Callable[..., Nest]] = {"scatter": _scatter, "scan": _scan}
    write = writers[meaning.pop("kind")]
    if results[0].dtype == expressions.BOOL and meaning["combiner"]:
        meaning["combiner"] = _ON_BOOLEANS[meaning["combiner"]]
    return [write(list(call.operands)[:-1], results, read, **meaning)]


def _scatter(
    operands: Sequence[ir.Value],
    results: Sequence[Array],
    read: Read,
    *,
    combiner: str | None,
    indexed: Sequence[int],
    spanned: Sequence[int],
    batched: Sequence[Sequence[int]],
    is_unique: bool,
) -> Nest:
    """The updates' axes list the places, and then span windows. A complex array has two results.

    `batched` pairs an axis of the result with one that lists places. If it `is_unique`, no two
    windows overlap.
    """
    places, *updates = operands[len(results) :]
    shape, given = results[0].shape, ops.shape(updates[0])
    _, index = indices.over(given)
    item, window = index[: len(given) - len(spanned)], index[len(given) - len(spanned) :]
    steps = dict(zip(spanned, window, strict=True)) | {axis: item[x] for axis, x in batched}
    spans = dict(zip(spanned, given[len(item) :], strict=True))
    place, is_inside = [steps.get(axis, indices.ZERO) for axis in range(len(shape))], []
    for k, axis in enumerate(indexed):
        start, room = read(places, (*item, indices.of(k))), shape[axis] - spans.get(axis, 1)
        place[axis] = indices.total([(place[axis], 1), (expressions.clamped(start, room), 1)])
        is_inside.append(expressions.is_within(start, 0, room))
    guard = functools.reduce(expressions.both, [expressions.TRUE, *is_inside])
    stores = (
        Store(result, tuple(place), read(x, index), guard, combiner)
        for result, x in zip(results, updates, strict=True)
    )
    independent = [item[x] for _, x in batched]
    listing = [i for i in item if i not in independent]
    order = (axis for i in (*independent, *listing, *window) for axis in i.axes)
    ordered = frozenset().union(*(i.axes for i in listing if not is_unique))
    return Nest(tuple(order), tuple(stores), ordered)


def _scan(
    operands: Sequence[ir.Value],
    results: Sequence[Array],
    read: Read,
    *,
    combiner: str,
    is_reversed: bool,
) -> Nest:
    """Along the axis before the last."""
    axes, (*before, step, last) = indices.over(results[0].shape)
    (along,) = step.axes
    place = (*before, indices.total([(step, -1)], along.size - 1) if is_reversed else step, last)
    return Nest(axes, (Store(results[0], place, Scan(combiner, along, read(operands[0], place))),))
