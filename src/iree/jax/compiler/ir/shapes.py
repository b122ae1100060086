"""Facts about shapes, whose sizes may be polynomials."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from iree.jax.compiler.ir.polynomials import Size

Shape = Sequence[Size]


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def last_long_axis(shape: Shape) -> int | None:
    return max(long_axes(shape), default=None)


def row_major(shape: Shape) -> tuple[Size, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The smallest sets of long axes that a reshape is known to turn into each other."""
    sources, targets = long_axes(old), long_axes(new)
    while sources and targets:
        ours, theirs = (
            list(itertools.accumulate((shape[a] for a in axes), operator.mul))
            for shape, axes in ((old, sources), (new, targets))
        )
        common = next((size for size in ours[:-1] if size in theirs[:-1]), None)
        i, j = (len(x) if common is None else x.index(common) + 1 for x in (ours, theirs))
        yield sources[:i], targets[:j]
        sources, targets = sources[i:], targets[j:]
