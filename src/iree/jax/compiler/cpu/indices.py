"""Indices into arrays, of which one axis may be `Lanes`, and how reshaping changes them."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import Lanes
from iree.jax.compiler.kernels.values import Number

Index = tuple[Number, ...]


def lane_axis(index: Index) -> int | None:
    return next((axis for axis, i in enumerate(index) if isinstance(i, Lanes)), None)


def lane_count(index: Index) -> int:
    return max((i.count for i in index if isinstance(i, Lanes)), default=1)


def each_lane(index: Index) -> list[Index]:
    return [
        tuple(i.start + lane if isinstance(i, Lanes) else i for i in index)
        for lane in range(lane_count(index))
    ]


def last_long_axis(shape: Sequence[int]) -> int | None:
    return max((axis for axis, size in enumerate(shape) if size > 1), default=None)


def everywhere(shape: Sequence[int], lanes: int, row: Index = ()) -> Iterator[Index]:
    """Loops over a shape, with vectors along its last long axis. Traces the body once or twice.

    Every index begins with `row`.
    """
    shape = shape[len(row) :]
    last = last_long_axis(shape)
    with contextlib.ExitStack() as stack:
        index = [
            stack.enter_context(statements.loop(0, size)) if size > 1 and axis != last else 0
            for axis, size in enumerate(shape)
        ]
        if last is None:
            yield *row, *index
            return
        for span in statements.cover(0, shape[last], lanes):
            yield *row, *index[:last], span if span.count > 1 else span.start, *index[last + 1 :]


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def unravel(position: Number, shape: Sequence[int]) -> list[Number]:
    """The index of a position that lies within `shape`."""
    index = []
    for axis, (size, stride) in enumerate(zip(shape, row_major(shape), strict=True)):
        step = position // stride if stride > 1 else position
        index.append(step % size if axis else step)
    return index


def groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The smallest sets of long axes that a reshape turns into each other."""
    sources, targets = ([a for a, size in enumerate(shape) if size > 1] for shape in (old, new))
    while sources:
        ours, theirs = [sources.pop(0)], [targets.pop(0)]
        while excess := math.prod(old[a] for a in ours) - math.prod(new[a] for a in theirs):
            if excess < 0:
                ours.append(sources.pop(0))
            else:
                theirs.append(targets.pop(0))
        yield ours, theirs


def reshaped(index: Index, old: Sequence[int], new: Sequence[int]) -> Index | None:
    """The same elements in another shape, or None if the lanes are not adjacent there."""
    result: list[Number] = [0] * len(new)
    vector = lane_axis(index)
    for ours, theirs in groups(old, new):
        sizes, new_sizes = [old[a] for a in ours], [new[a] for a in theirs]
        if vector in ours[:-1]:
            return None
        starts = (index[a].start if a == vector else index[a] for a in ours)
        position = sum(i * stride for i, stride in zip(starts, row_major(sizes), strict=True))
        steps = unravel(position, new_sizes)
        if vector == ours[-1]:
            lanes, row = index[vector], new_sizes[-1]
            alignment = math.gcd(lanes.alignment, sizes[-1]) if ours[1:] else lanes.alignment
            alignment = math.gcd(alignment, row) if theirs[1:] else alignment
            if row % sizes[-1] and lanes.count > alignment:
                return None
            steps[-1] = Lanes(steps[-1], lanes.count, alignment)
        for axis, step in zip(theirs, steps, strict=True):
            result[axis] = step
    return tuple(result)
