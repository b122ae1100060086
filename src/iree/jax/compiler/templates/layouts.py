"""Makes the packed and quantised forms of a weight, from a description that can be stored.

A weight that multiplies as `[N, K]` is stored as `[N / panel, K, panel]`, so the kernel streams
through it once, straight from the mapped file.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS
from iree.jax.compiler.templates import quantizing
from iree.jax.compiler.templates.quantizing import INT4, INT8
from iree.jax.compiler.templates.views import Axis
from iree.jax.errors import CompileError
from iree.jax.format.arrays import Array, ArraySpec, Deferred, is_frozen


class Layout(NamedTuple):
    """How a weight is packed: the merged axes of its view, and the width of a panel.

    A `group` of weights shares a scale, within a `run` of the last summed axis. For a CPU's dot
    products, a column has `terms` adjacent weights, and integers come in whole groups. `offset` is
    added to each integer. With int4, a byte also holds the column that lies half a panel further.
    """

    batch: tuple[Axis, ...]
    free: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    panel: int
    run: int
    group: int = 0
    terms: int = 0
    offset: int = 0


class Joined(NamedTuple):
    """A concatenation. Each piece is a source, and the offset and axes of a view of it."""

    axis: int
    pieces: tuple[tuple["Source", int, tuple[Axis, ...]], ...]


# A string is the symbol of a global.
Source = str | Joined


class Packing(NamedTuple):
    """The matrices of `source` that `layout` finds from `offset` on, stored as `dtype`."""

    source: Source
    offset: int
    layout: Layout
    dtype: np.dtype[Any]


def first_global(source: Source) -> str:
    return source if isinstance(source, str) else first_global(source.pieces[0][0])


def pack(
    packing: Packing,
    declared: Mapping[str, Global],
    made: dict[Packing, Sequence[Array | Deferred]],
) -> Sequence[Array | Deferred]:
    """The panels, and for integers their scales. They are added to `made`, unless it has them."""
    if packing not in made:
        made[packing] = _pack(packing, declared)
    return made[packing]


def _pack(packing: Packing, declared: Mapping[str, Global]) -> Sequence[Array | Deferred]:
    source, offset, layout, dtype = packing
    data, path = _data(source, declared), declared[first_global(source)].path
    matrices = _strided(data, offset, [*layout.batch, *layout.free, *layout.depth])
    if dtype == data.dtype == np.float32 and is_frozen(data):
        make = functools.partial(_in_panels, matrices, layout)
        return [Deferred(ArraySpec(_panels_shape(layout), dtype), make)]
    stored: list[Array] = []
    for index, chunk in _chunks(matrices, layout):
        parts = _as_stored(chunk, dtype, layout, path)
        stored = stored or [
            np.empty(_panels_shape(layout)[:2] + x.shape[1:], x.dtype) for x in parts
        ]
        for whole, part in zip(stored, parts, strict=True):
            whole[index] = part
    for array in stored:
        array.flags.writeable = False
    return [x.view(BFLOAT16_BITS) if x.dtype.name == "bfloat16" else x for x in stored]


def _data(source: Source, declared: Mapping[str, Global]) -> Array:
    if isinstance(source, str):
        return declared[source].data
    pieces = [_strided(_data(x, declared), offset, axes) for x, offset, axes in source.pieces]
    return np.concatenate(pieces, source.axis)


def _strided(data: Array, offset: int, axes: Sequence[Axis]) -> Array:
    flat = np.ascontiguousarray(data).reshape(-1).view(f"u{data.itemsize}")
    shape, strides = [axis.size for axis in axes], [axis.stride * data.itemsize for axis in axes]
    return np.ndarray(shape, flat.dtype, flat, offset * data.itemsize, strides).view(data.dtype)


def _panels_shape(layout: Layout) -> tuple[int, ...]:
    count, n, k = (math.prod(axis.size for axis in axes) for axes in layout[:3])
    return count, math.ceil(n / layout.panel), k, layout.panel


def _in_panels(matrices: Array, layout: Layout) -> Array:
    packed = np.empty(_panels_shape(layout), matrices.dtype)
    for index, chunk in _chunks(matrices, layout):
        packed[index] = chunk
    return packed


def _chunks(matrices: Array, layout: Layout) -> Iterator[tuple[tuple[int, slice], Array]]:
    """Gives a weight's panels a few at a time, so that it is never copied whole on the way."""
    _, panels, k, panel = _panels_shape(layout)
    each = math.ceil(choices.WEIGHTS_PACKED_AT_ONCE / (k * panel))
    for item, index in enumerate(np.ndindex(matrices.shape[: len(layout.batch)])):
        matrix = matrices[index].reshape(-1, k)
        for first in range(0, panels, each):
            rows = matrix[first * panel : (first + each) * panel]
            rows = np.pad(rows, [(0, -len(rows) % panel), (0, 0)]) if len(rows) % panel else rows
            yield (item, slice(first, first + each)), rows.reshape(-1, panel, k).swapaxes(1, 2)


def _as_stored(panels: Array, dtype: np.dtype[Any], layout: Layout, path: str) -> list[Array]:
    if dtype == panels.dtype:
        return [_in_terms(panels, layout)]
    wide = np.ascontiguousarray(panels, np.float32)
    if dtype in (INT4, INT8):
        if np.isfinite(wide).all():
            return _quantized(wide, dtype, layout)
    else:
        with np.errstate(over="ignore"):
            rounded = wide.astype(dtype)
        if np.array_equal(np.isinf(rounded), np.isinf(wide)):
            return [_in_terms(rounded, layout)]
    raise CompileError(
        f"The weight {path} reaches {float(np.abs(wide).max()):g}, which "
        f"{dtype.name} cannot hold. Export it with weight_dtype='float32'."
    )


def _in_terms(panels: Array, layout: Layout) -> Array:
    """Makes the `terms` of each column adjacent. The last axis still counts as a panel's."""
    if not layout.terms:
        return panels
    return panels.reshape(-1, layout.terms, layout.panel).swapaxes(1, 2).reshape(panels.shape)


def _quantized(panels: Array, dtype: np.dtype[Any], layout: Layout) -> list[Array]:
    count, _, panel = panels.shape
    runs = panels.reshape(-1, layout.run, panel)
    if rest := -layout.run % layout.group:
        runs = np.pad(runs, [(0, 0), (0, rest), (0, 0)])
    steps, scales = quantizing.quantize(runs.reshape(-1, layout.group, panel), dtype)
    if layout.terms:
        steps = _in_terms(steps, layout)
    else:
        steps = steps.reshape(runs.shape)[:, : layout.run].reshape(-1, panel)
    stored: Array = steps.view(np.uint8) + np.uint8(layout.offset)
    if dtype == INT4:
        stored = stored.reshape(-1, panel, layout.terms or 1)
        stored = stored[:, : panel // 2] | stored[:, panel // 2 :] << 4
    width = panel * quantizing.bits(dtype) // 8
    return [stored.reshape(count, -1, width).view(np.int8), scales.reshape(count, -1, panel)]
