"""Covers a loop with vectors, also where its length is no multiple of their width."""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from iree.jax.compiler.kernels import indices, statements, values
from iree.jax.compiler.kernels.values import Lanes, Number, Value


class Tail(enum.Enum):
    """How the last elements are done."""

    # By a second copy of the body: with fewer lanes, or with a mask if the length is dynamic.
    APART = enum.auto()
    # The last vector begins early, and computes some elements again. The length is static.
    OVERLAPPING = enum.auto()
    # Every vector has a mask.
    MASKED = enum.auto()


class Span(NamedTuple):
    """Adjacent steps of a loop. With `real`, only so many of the first exist."""

    index: Number
    real: Value | None = None


def cover(length: Number, width: int, tail: Tail, bounds: Sequence[Number] = ()) -> Iterator[Span]:
    """Traces the body once or twice. `bounds` are multiples of the width, and choose a part."""
    if isinstance(length, int) and length <= width:
        yield Span(Lanes.of(0, length, width))
    elif isinstance(length, int) and (tail is Tail.APART or not length % width):
        yield from map(Span, indices.cover(length, width, *bounds))
    else:
        yield from _ragged(values.extent(length), width, tail, bounds)


def _ragged(length: Number, width: int, tail: Tail, bounds: Sequence[Number]) -> Iterator[Span]:
    end = length // width * width if tail is Tail.APART else length
    start, stop = (bounds[0], values.minimum(bounds[1], end)) if bounds else (0, end)
    with statements.loop(start, stop, width) as index:
        if tail is Tail.OVERLAPPING:
            yield Span(Lanes(values.minimum(index, length - width), width))
        else:
            count = values.minimum(length - index, width) if tail is Tail.MASKED else None
            yield Span(Lanes(index, width, width), count)
    if tail is Tail.APART:
        is_own = statements.when(bounds[1] > end) if bounds else contextlib.nullcontext()
        with is_own, statements.when(end < length):
            yield Span(Lanes(end, width, width), length - end)
