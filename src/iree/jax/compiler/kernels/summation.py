"""Loops that add up a long sum in blocks, and the blocks' sums in blocks again.

Adding term after term makes a rounding error that grows with the number of terms. In blocks, it
grows with the length of a block and the logarithm of that number, as under XLA.
"""

import contextlib
from collections.abc import Iterator, Sequence

from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import Number

# A dynamic axis has two levels of blocks. One of the upper level holds so many of the lower.
_DYNAMIC_BLOCKS = 256


@contextlib.contextmanager
def loops(
    shape: Sequence[Number], totals: Sequence[Variable], block: int
) -> Iterator[list[Number]]:
    """Like `statements.loops`, for a body that adds one term to each of `totals`."""
    with (
        runs(shape, totals, block) as (index, bounds),
        statements.loop(*bounds or (0, shape[-1])) as last,
    ):
        yield [*index, last]


@contextlib.contextmanager
def runs(
    shape: Sequence[Number], totals: Sequence[Variable], block: int, width: int = 1
) -> Iterator[tuple[list[Number], tuple[Number, ...]]]:
    """Like `loops`, for a body that runs along the last axis itself, `width` elements to a term.

    Gives the index in the other axes, and the start and stop of the run. There are none if it is
    the whole axis. Without `totals`, there are no blocks.
    """
    lengths = _block_lengths(shape, block, width) if totals else [[]] * len(shape)
    with contextlib.ExitStack() as stack:
        index = []
        for axis, size in enumerate(shape):
            bounds: tuple[Number, ...] = ()
            for length in reversed(lengths[axis]):
                start, stop = bounds or (0, size)
                start = stack.enter_context(statements.loop(start, stop, length))
                stack.enter_context(_summed_apart(totals))
                is_whole = isinstance(size, int) and not size % length
                bounds = start, start + length if is_whole else values.minimum(start + length, size)
            if axis < len(shape) - 1:
                index.append(stack.enter_context(statements.loop(*bounds or (0, size))))
        yield index, bounds


def _block_lengths(shape: Sequence[Number], block: int, width: int) -> list[list[int]]:
    """For each axis, the lengths of its blocks, of which each is a multiple of the one before.

    A sum of up to three times `block` terms is left in one piece, which is faster.
    """
    found: list[list[int]] = []
    terms = 1
    for size in reversed(shape):
        lengths, unit = [], 1 if found else width
        if isinstance(size, int):
            while terms * (steps := -(-size // unit)) > 3 * block:
                unit, terms = unit * max(block // terms, 1), 1
                lengths.append(unit)
            terms *= max(steps, 1)
        else:
            unit, terms = unit * max(block // terms, 1), block
            lengths = [unit, unit * _DYNAMIC_BLOCKS]
        found.insert(0, lengths)
    return found


@contextlib.contextmanager
def _summed_apart(totals: Sequence[Variable]) -> Iterator[None]:
    """The body sums from zero, and its sums are then added to the earlier ones."""
    earlier = [total.value for total in totals]
    for total in totals:
        total.value = 0
    yield
    for total, before in zip(totals, earlier, strict=True):
        total.value += before
