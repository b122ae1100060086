"""Reductions whose terms the threads of a group share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import dtypes, statements, summation, values
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.nodes import Axis, Load, Node, Reduce
from iree.jax.compiler.loops.statements import Nest
from iree.jax.compiler.schedule import order, stores
from iree.jax.compiler.schedule.evaluation import Memory
from iree.jax.compiler.schedule.reductions import NestScope, sums


class _Share(NamedTuple):
    """So many threads have one result. Each takes every `threads`th term from its `rank` on.

    Their numbers in the group lie `stride` apart.
    """

    threads: int
    stride: int
    rank: Number


def write(nest: Nest, memory: Memory) -> Size | None:
    """Gives the number of groups, or None if each result is best left to one thread."""
    longest = max(nest.reductions, key=lambda x: indices.typical_count(x.over))
    is_along_rows = runs_along(longest.terms, longest.over[-1])
    if (threads := _count_threads(nest, longest, is_along_rows)) == 1:
        return None
    results, count = choices.GPU_THREADS // threads, indices.count(nest.axes)
    thread = statements.thread()
    # Adjacent threads read adjacent memory.
    if is_along_rows:
        share, own = _Share(threads, 1, thread % threads), thread // threads
    else:
        share, own = _Share(threads, results, thread // results), thread % results
    position = statements.workgroup() * results + own
    # Every thread must reach the barriers, so those past the end repeat the last result.
    found = order.dimensions(nest.axes, nest.nodes, ())
    scope = _GroupScope(memory, nest, share).at_position(found, values.minimum(position, count - 1))
    for reduce in nest.reductions:
        scope.value(reduce)
    with statements.when((position < count) & (share.rank == 0)):
        stores.write(nest.stores, scope)
    return polynomials.ceil_divide(count, results)


def runs_along(roots: Sequence[Node], axis: Axis) -> bool:
    """Whether the largest array that flat expressions load has adjacent elements along an axis."""
    loads = (x for x in rewriting.walk(roots) if isinstance(x, Load) and axis in x.axes)
    largest = max(loads, key=lambda x: indices.typical_count(x.axes), default=None)
    return not largest or largest.index[0].stride(axis) in (0, 1, -1)


def _count_threads(nest: Nest, reduce: Reduce, is_along_rows: bool) -> int:
    """How many share a result: enough to fill the GPU, and to read whole lines of memory."""
    results, terms = indices.typical_count(nest.axes), indices.typical_count(reduce.over)
    most = choices.GPU_THREADS // (1 if is_along_rows else min(results, choices.GPU_WARP))
    wanted = max(choices.GPU_BUSY_THREADS // results, choices.GPU_WARP * is_along_rows)
    chosen = max(min(wanted, most, terms // choices.GPU_FEWEST_TERMS), 1)
    return 1 << chosen.bit_length() - 1


class _GroupScope(NestScope):
    def __init__(self, memory: Memory, nest: Nest, share: _Share) -> None:
        super().__init__(memory, nest)
        self._share = share

    def _reduce(self, group: Sequence[Reduce]) -> list[Value]:
        share, found = self._share, order.dimensions(group[0].over, rewriting.walk(group), ())
        count = math.prod(x.size for x in found)
        totals = [[Variable(self.value(x)) for x in expressions.identities(y)] for y in group]
        flat = [total for own in totals for total in own]
        steps, block = polynomials.ceil_divide(count, share.threads), min(x.block for x in group)
        with summation.loops([steps], sums(group, flat), block) as (step,):
            position = step * share.threads + share.rank
            with statements.when(position < count):
                inner = self.at_position(found, position)
                for reduce, own in zip(group, totals, strict=True):
                    inner.combine(reduce, own)
        results = []
        for reduce, own in zip(group, totals, strict=True):
            terms = self._across_threads(reduce, own)
            results += self.combined(reduce, [self.known[x] for x in reduce.starts], terms)
        return results

    def _across_threads(self, reduce: Reduce, totals: Sequence[Variable]) -> list[Value]:
        """Combines the threads' totals in a tree, and gives each thread the result."""
        share, thread = self._share, statements.thread()
        arrays = [dtypes.shared(np.dtype(x.value.dtype), choices.GPU_THREADS) for x in totals]
        for array, total in zip(arrays, totals, strict=True):
            array[thread] = total.value
        statements.barrier()
        with statements.scope():
            distance = Variable(share.threads // 2)
            with statements.loop(0, share.threads.bit_length() - 1):
                with statements.when(share.rank < distance.value):
                    other = thread + distance.value * share.stride
                    given = [x[thread] for x in arrays], [x[other] for x in arrays]
                    for array, value in zip(arrays, self.combined(reduce, *given), strict=True):
                        array[thread] = value
                statements.barrier()
                distance.value //= 2
        return [array[thread - share.rank * share.stride] for array in arrays]
