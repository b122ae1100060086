"""Decides how a matmul's right operand reaches the kernel: as it lies, or packed into panels.

A weight is packed at export. Any other operand is packed at each call, as a whole or, when it is
staged, a part at a time inside the kernel.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.shapes import Shape
from iree.jax.compiler.machines import LINE_PANEL, Tiles
from iree.jax.compiler.templates import repacking, views
from iree.jax.compiler.templates.float_matmul import Panels
from iree.jax.compiler.templates.layouts import Layout
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.templates.views import Axis, Choice, View

_FLOAT32 = np.dtype(np.float32)
# The kernel adds the parts that it packs one after another, so many would lose precision.
_MOST_STAGED_TERMS = 2**14


class Arranged(NamedTuple):
    """A right operand as the kernel reads it, how its panels lie, and its scales."""

    right: Operand
    tiles: Tiles
    panels: Panels
    scales: View | None = None


class Arranger:
    """Arranges the right operands of matmuls that are summed in `dtype`."""

    def __init__(self, weights: Weights, tiles: Tiles, dtype: np.dtype[Any]) -> None:
        self._weights, self._dtype = weights, dtype
        lanes, panel, weight_panel, self._line_panel = (
            count * _FLOAT32.itemsize // dtype.itemsize
            for count in (tiles.lanes, tiles.panel, tiles.weight_panel, LINE_PANEL)
        )
        self.tiles = Tiles(lanes, panel, tiles.rows, weight_panel)

    def weight_dtype(self, operand: Operand) -> np.dtype[Any] | None:
        """The dtype in which an operand is packed at export, if it is a weight that can be."""
        view, is_wide = operand.view, operand.typical(operand.free) >= choices.FEWEST_MATMUL_COLUMNS
        is_static = all(isinstance(n, int) for n in itertools.chain([view.offset], *view.axes))
        weight = self._weights.find(view.base) if is_wide and is_static else None
        return self._weights.dtype_for(weight) if weight else None

    def is_weight(self, operand: Operand) -> bool:
        return self.weight_dtype(operand) is not None

    def is_ready(self, right: Operand, rows: int) -> bool:
        """Whether the kernel should read a right operand where it lies."""
        repays_copy = (
            rows > choices.MOST_STAGED_ROWS
            and right.typical(right.free) > choices.MANY_MATMUL_COLUMNS
        )
        is_near = self.are_few(rows) or not (repays_copy or right.spans_far)
        return is_near and right.has_adjacent_columns

    def are_few(self, rows: int) -> bool:
        """Whether so few rows read a right operand too seldom to repay any copy of it."""
        return rows <= 2 * self.tiles.rows

    def is_staged(self, left: Operand, right: Operand) -> bool:
        """Whether the kernel should pack a right operand itself."""
        rows = left.size(left.free)
        if not isinstance(rows, int) or self.is_weight(right) or self.is_ready(right, rows):
            return False
        summed, _ = views.merged_alike(left.axes(left.depth), right.axes(right.depth))
        is_short = isinstance(depth := summed[0].size, int) and depth <= _MOST_STAGED_TERMS
        if not (len(summed) == 1 and is_short and right.has_adjacent_columns):
            return False
        # Only strips are shared among the threads.
        strips = left.typical(left.batch) * right.typical(right.free) // self.tiles.panel
        if rows <= choices.FEWEST_BLOCK_ROWS:
            return strips >= 2 * choices.MATMUL_THREADS
        return rows <= choices.MOST_STAGED_ROWS and strips >= choices.FEWEST_STAGED_STRIPS

    def arrange(self, left: Operand, right: Operand, terms: int = 0) -> Arranged:
        """Packs the right operand unless it is ready. A column may get `terms` adjacent ones."""
        places, scales, group = right.view.choices, None, 0
        tiles = dataclasses.replace(self.tiles, weight_panel=self._packed_panel(right, terms))
        panel = tiles.packed_panel
        if self.is_weight(right):
            run = views.merged(left.axes(left.depth))[-1].size
            wanted = layout_of(right, panel, run)._replace(terms=terms)
            array, scales, layout = self._weights.pack(right.view, wanted)
            group = layout.group
        elif not terms and self.is_ready(right, left.typical(left.free)):
            return Arranged(right, tiles, Panels(panel, panel))
        else:
            array, places = _packed_at_run_time(right, panel, terms or 1), ()
        width = array.type.shape[-1]
        # The view's axes are the batch, the summed ones, and one that only counts the columns.
        stack = in_stack(array, places, right.shape(right.batch))
        depth = views.row_major(right.shape(right.depth), width)
        view = dataclasses.replace(
            stack, axes=(*stack.axes, *depth, Axis(right.size(right.free), 1))
        )
        batch, free = len(right.batch), len(right.batch) + len(right.depth)
        return Arranged(
            Operand(array, view, range(batch), [free], range(batch, free)),
            tiles,
            Panels(right.size(right.depth) * width, width, group, self._weights.are_cached),
            None if scales is None else in_stack(scales, places, right.shape(right.batch)),
        )

    def _packed_panel(self, right: Operand, terms: int) -> int:
        """The width of the operand's panels, or zero if it is that of a tile."""
        if (dtype := self.weight_dtype(right)) is None:
            # Fewer columns than a panel's are padded only to whole vectors.
            columns, lanes = right.size(right.free), self.tiles.lanes
            is_narrow = isinstance(columns, int) and columns < self.tiles.panel
            return math.ceil(columns / lanes) * lanes if is_narrow else 0
        # Memory serves several streams of whole cache lines faster than one.
        if dtype == self._dtype or terms:
            return min(self.tiles.panel, self._line_panel)
        return self.tiles.weight_panel


def against_packing(right: Operand) -> str:
    """What the user can do about an operand that is packed at run time."""
    shape = "x".join(map(str, ops.shape(right.value)))
    advice = f"if that {shape} array never changes, close over it, and it is packed once at export"
    if not isinstance(right.size(right.free), int):
        return "it has a dynamic number of columns, which `sizes=` can make static"
    if right.has_adjacent_columns:
        return advice
    return f"{advice}. Otherwise try storing it with the summed axis first"


def layout_of(weight: Operand, panel: int, run: int) -> Layout:
    groups = weight.batch, weight.free, weight.depth
    stacks, columns, summed = (views.merged(weight.axes(numbers)) for numbers in groups)
    return Layout(stacks, columns, summed, panel, run)


def in_stack(packed: ir.Value, places: Sequence[Choice], batch: Shape) -> View:
    """The matrices of a packed array that a call chooses. Its axes are only the batch's."""
    sizes = [*(choice.axis.size for choice in places), *batch]
    outer = views.row_major(sizes, math.prod(ops.shape(packed)[1:]))
    chosen = tuple(Choice(c.start, axis) for c, axis in zip(places, outer, strict=False))
    return View(packed, outer[len(places) :], 0, chosen)


def _packed_at_run_time(right: Operand, panel: int, terms: int) -> ir.Value:
    batch, depth, columns = map(right.size, (right.batch, right.depth, right.free))
    ordered = stablehlo.transpose(right.value, [*right.batch, *right.depth, *right.free])
    return repacking.in_panels(stablehlo.reshape(ordered, [batch, depth, columns]), panel, terms)
