"""Packs matrices into panels, and unpacks them, with operations that the module runs."""

import math

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, polynomials, stablehlo
from iree.jax.compiler.templates.layouts import Layout, Packing
from iree.jax.compiler.templates.views import Axis


def in_panels(matrices: ir.Value, panel: int, terms: int) -> ir.Value:
    """From [count, K, N] to [count, panels, K, panel], in which a column has `terms` in a row."""
    count, depth, columns = ops.shape(matrices)
    panels = polynomials.ceil_divide(columns, panel)
    padded = stablehlo.pad_with_zeros(matrices, [count, depth, panels * panel])
    split = stablehlo.reshape(padded, [count, depth // terms, terms, panels, panel])
    ordered = stablehlo.transpose(split, [0, 3, 1, 4, 2])
    return stablehlo.reshape(ordered, [count, panels, depth, panel])


def can_repack(stored: Packing, wanted: Packing) -> bool:
    """Whether both hold the same stretch of a weight, each element once and without scales."""
    is_alike = (stored.source, stored.dtype) == (wanted.source, wanted.dtype)
    stretch = _stretch(stored)
    return (
        is_alike and not stored.layout.run and stretch is not None and stretch == _stretch(wanted)
    )


def repack(panels: ir.Value, stored: Layout, wanted: Layout) -> ir.Value:
    """The panels of the layout `wanted`, from those of `stored`."""
    axes, (count, depth, columns) = _axes(stored), _matrices(stored)
    panel, terms, across = stored.panel, stored.terms or 1, ops.shape(panels)[1]
    x = stablehlo.reshape(panels, [count, across, depth // terms, panel, terms])
    x = stablehlo.reshape(stablehlo.transpose(x, [0, 2, 4, 1, 3]), [count, depth, across * panel])
    x = stablehlo.window(x, [0, 0, 0], [count, depth, columns])
    x = _flipped(stablehlo.reshape(x, [axis.size for axis in axes]), axes)
    plain, axes = stablehlo.transpose(x, _by_stride(axes)), _axes(wanted)

    order = _by_stride(axes)
    x = stablehlo.reshape(plain, [axes[number].size for number in order])
    x = _flipped(stablehlo.transpose(x, list(map(int, np.argsort(order)))), axes)
    return in_panels(stablehlo.reshape(x, _matrices(wanted)), wanted.panel, wanted.terms or 1)


def _stretch(packing: Packing) -> range | None:
    """The elements of its source that a packing holds, unless it skips or repeats any."""
    axes, count = _axes(packing.layout), 1
    for size, stride in (axes[number] for number in reversed(_by_stride(axes))):
        if abs(stride) != count:
            return None
        count *= size
    first = packing.offset + sum(min((size - 1) * stride, 0) for size, stride in axes)
    return range(first, first + count)


def _axes(layout: Layout) -> list[Axis]:
    return [axis for axis in (*layout.batch, *layout.depth, *layout.free) if axis.size > 1]


def _matrices(layout: Layout) -> list[int]:
    return [math.prod(x.size for x in axes) for axes in (layout.batch, layout.depth, layout.free)]


def _by_stride(axes: list[Axis]) -> list[int]:
    return sorted(range(len(axes)), key=lambda number: -abs(axes[number].stride))


def _flipped(x: ir.Value, axes: list[Axis]) -> ir.Value:
    backwards = [number for number, axis in enumerate(axes) if axis.stride < 0]
    if not backwards:
        return x
    return ops.build("stablehlo.reverse", x.type, x, dimensions=ops.ints(backwards))
