"""The outer loop of the QR algorithms: splits converged values off the end of a matrix."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from iree.jax.compiler.kernels.statements import Variable, when, while_
from iree.jax.compiler.kernels.values import Number, maximum
from iree.jax.lowering.primitives.linalg.common import Row

# An iteration that has not converged after this many sweeps per row gives up, as in LAPACK.
SWEEPS_PER_ROW = 30
BUDGET_LEFT = ((1,), "int32")


@dataclass(frozen=True)
class Block:
    """Rows `first` to `last`, both included, which are coupled with each other and no others."""

    first: Number
    last: Number
    stalled: Number  # The sweeps since a value converged.
    end: Variable  # The last row that has not converged.


@contextlib.contextmanager
def until_converged(
    size: Number, splits_after: Callable[[Number], Number], budget_left: Row
) -> Iterator[Block]:
    """Repeats the body, a sweep, on the last block of two or more rows, until there is none.

    `budget_left[0]` ends as zero if it gave up.
    """
    end, budget, stalled = (
        Variable(size - 1),
        Variable(SWEEPS_PER_ROW * maximum(size, 10)),
        Variable(0),
    )
    with while_(lambda: (end.value > 0) & (budget.value > 0)):
        last, first = end.value, Variable(end.value)
        with while_(lambda: (first.value > 0) & ~splits_after(maximum(first.value - 1, 0))):
            first.value -= 1
        with when(first.value == last):
            end.value = last - 1
        with when(first.value < last):
            stalled.value += 1
            budget.value -= 1
            yield Block(first.value, last, stalled.value, end)
        with when(end.value < last):
            stalled.value = 0
    budget_left[0] = budget.value
