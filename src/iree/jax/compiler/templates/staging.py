"""Packs a matmul's right operand inside the kernel, a part of a panel at a time.

With few rows, a packed copy of the whole would go out to memory only to be read back once.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import dtypes, indices, values
from iree.jax.compiler.kernels.statements import Array, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.templates.float_matmul import FloatTile, Panels, offset_of
from iree.jax.compiler.templates.matmul_kernel import Plan, Stage
from iree.jax.compiler.templates.prefetching import Upcoming
from iree.jax.compiler.templates.views import Axis


class Stager:
    """Gives the stages of a strip, each of which packs a part of it and multiplies by that.

    The plan must have one summed axis, and its right operand must have adjacent columns.
    """

    def __init__(self, plan: Plan, arrays: Sequence[Array], item: Value) -> None:
        dtype = arrays[0].dtype
        self._plan, self._length = (
            plan,
            choices.STAGED_PART_BYTES // dtype.itemsize // plan.tiles.panel,
        )
        self._left, self._right = (
            _moved(array, offset_of(item, axes))
            for array, axes in zip(arrays, plan.batch, strict=True)
        )
        self._part = dtypes.on_stack(dtype, self._length * plan.tiles.panel)

    def __call__(self, column: Number, width: int) -> Iterator[Stage]:
        plan, panel, ((left,), (right,)) = self._plan, self._plan.tiles.panel, self._plan.depth
        with loop(0, left.size, self._length) as start:
            count = values.minimum(left.size - start, self._length)
            source = _moved(self._right, start * right.stride + column)
            with loop(0, count) as step:
                for span in indices.split(Lanes(0, width), plan.tiles.lanes):
                    self._part[span + step * panel,] = source[span + step * right.stride,]
            depth = (Axis(count, left.stride),), (Axis(count, panel),)
            tile = FloatTile(
                dataclasses.replace(plan, batch=((), ()), depth=depth),
                Panels(0, panel),
                (_moved(self._left, start * left.stride), self._part),
                values.constant(0),
            )
            following = _moved(source, self._length * right.stride)
            yield Stage(functools.partial(self._tile, tile, following), start > 0)

    def _tile(
        self,
        tile: FloatTile,
        following: Array,
        rows: Sequence[Value],
        column: Number,
        spans: Sequence[Lanes],
        upcoming: Upcoming | None,
    ) -> list[list[Value]]:
        """Computes a tile, after prefetching its share of the next part."""
        if upcoming:
            share = (upcoming.tiles + (self._length - 1)) // upcoming.tiles
            with loop(upcoming.tile * share, (upcoming.tile + 1) * share) as step:
                for offset in range(0, self._plan.tiles.panel, following.per_cache_line):
                    following.prefetch(step * self._plan.depth[1][0].stride + offset)
        return tile(rows, column, spans, None)


def _moved(array: Array, offset: Number) -> Array:
    return dataclasses.replace(array, offset=offset + array.offset)
