"""Sums of products, such as matmuls and convolutions, a tile at a time in shared memory.

A factor is any expression, so a view or the unpacking of a weight is done once for each tile.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size, ceil_divide
from iree.jax.compiler.kernels import dtypes, statements, summation, values
from iree.jax.compiler.kernels.indices import unravel
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.loops import expressions, indices
from iree.jax.compiler.loops.nodes import Expression
from iree.jax.compiler.loops.statements import Nest
from iree.jax.compiler.schedule import order, stores
from iree.jax.compiler.schedule.evaluation import Memory
from iree.jax.compiler.schedule.gpu.reductions import runs_along
from iree.jax.compiler.schedule.order import Dimension
from iree.jax.compiler.schedule.reductions import NestScope, sums

# Each thread has a square of results with this side. They lie a whole row of threads apart.
_SIDE = choices.GPU_RESULTS_PER_SIDE


class _Side(NamedTuple):
    """A factor, the dimensions that only it has, and the threads that lie along them."""

    factor: Expression
    dimensions: Sequence[Dimension]
    threads: int

    @property
    def size(self) -> Size:
        return math.prod(x.size for x in self.dimensions)

    @property
    def tile(self) -> int:
        return self.threads * _SIDE


def write(nest: Nest, memory: Memory) -> Size | None:
    """Gives the number of groups, or None if the nest is no contraction that fills a tile."""
    reduce, *others = nest.reductions
    if others or not (factors := expressions.factors_of(reduce)) or factors[0].dtype.itemsize < 4:
        return None
    found = order.dimensions(nest.axes, nest.nodes, ())
    # Adjacent threads store adjacent results.
    left, right = factors[::-1] if found and found[-1].axis in factors[0].axes else factors
    rows, columns = sides = [
        _Side(own, [x for x in found if x.axis in own.axes - other.axes], threads)
        for own, other, threads in (
            (left, right, choices.GPU_THREADS // choices.GPU_TILE_THREADS),
            (right, left, choices.GPU_TILE_THREADS),
        )
    ]
    lengths = [math.prod(x.typical for x in side.dimensions) for side in sides]
    if min(*lengths, indices.typical_count(reduce.over)) < choices.GPU_SHORTEST_TILED_SIDE:
        return None
    batch = [x for x in found if x not in (*rows.dimensions, *columns.dimensions)]
    grid = [math.prod(x.size for x in batch), *(ceil_divide(x.size, x.tile) for x in sides)]
    item, *tiles = unravel(statements.workgroup(), grid)
    scope = NestScope(memory, nest).at_position(batch, item)
    corner = [tile * side.tile for tile, side in zip(tiles, sides, strict=True)]
    thread = statements.thread()
    own = thread // columns.threads, thread % columns.threads

    summed = order.dimensions(reduce.over, nest.nodes, ())
    totals = [Variable(values.constant(0, left.dtype)) for _ in range(_SIDE**2)]
    steps = ceil_divide(indices.count(reduce.over), choices.GPU_TILE_DEPTH)
    blocked = sums([reduce] * len(totals), totals)
    with summation.loops([steps], blocked, reduce.block // choices.GPU_TILE_DEPTH) as (step,):
        staged = [_stage(scope, *x, summed, step) for x in zip(sides, corner, strict=True)]
        statements.barrier()
        with statements.loop(0, choices.GPU_TILE_DEPTH) as k:
            lines = (
                [tile[k, first + i * side.threads] for i in range(_SIDE)]
                for tile, first, side in zip(staged, own, sides, strict=True)
            )
            for total, (a, b) in zip(totals, itertools.product(*lines), strict=True):
                total.value = _multiply_add(a, b, total.value)
        statements.barrier()

    # The totals move up a place in each step, so that what follows the sum is written once.
    with statements.loop(0, len(totals)) as number:
        row = corner[0] + own[0] + number // _SIDE * rows.threads
        column = corner[1] + own[1] + number % _SIDE * columns.threads
        with statements.when((row < rows.size) & (column < columns.size)):
            inner = scope.at_position(rows.dimensions, row).at_position(columns.dimensions, column)
            inner.known[reduce] = [inner.value(reduce.starts[0]) + totals[0].value]
            stores.write(nest.stores, inner)
        for total, following in itertools.pairwise(totals):
            total.value = following.value
    return math.prod(grid)


def _stage(
    scope: NestScope, side: _Side, first: Number, summed: Sequence[Dimension], step: Number
) -> statements.Array:
    """Computes a tile of a factor into shared memory, with zeros past the ends."""
    depth, dtype = choices.GPU_TILE_DEPTH, side.factor.dtype
    # With one more column, the elements of a column lie in different banks.
    tile = dtypes.shared(dtype, depth * (side.tile + 1)).reshape(depth, side.tile + 1)
    with statements.loop(statements.thread(), depth * side.tile, choices.GPU_THREADS) as place:
        if runs_along([side.factor], summed[-1].axis):
            k, i = place % depth, place // depth
        else:
            k, i = place // side.tile, place % side.tile
        line, term, element = first + i, step * depth + k, Variable(values.constant(0, dtype))
        with statements.when((line < side.size) & (term < math.prod(x.size for x in summed))):
            inner = scope.at_position(side.dimensions, line).at_position(summed, term)
            element.value = inner.value(side.factor)
        tile[k, i] = element.value
    return tile


def _multiply_add(a: Value, b: Value, total: Value) -> Number:
    return values.apply("fma", a, b, total) if total.is_float else a * b + total
