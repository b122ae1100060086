"""Stores immutable weights in the panels that the matmul kernel reads, and quantises them.

A weight that multiplies as `[N, K]` is stored as `[N / panel, K, panel]`, so the kernel streams
through it once, straight from the mapped file. Any other use keeps the weight's plain form.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import views
from iree.jax.compiler.cpu.views import Axis, View
from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.link.globals import Global
from iree.jax.errors import CompileError
from iree.jax.format.arrays import Array, ArraySpec, Deferred, is_frozen

# How many int8 weights along the summed axis share a scale.
GROUP = 64
_FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Weight:
    """`parts` are the loads of the globals that `data` is made of."""

    parts: tuple[ir.Operation, ...]
    data: Array


class Layout(NamedTuple):
    """A view's axes, merged. No group of scales crosses a `run` of the innermost summed axis.

    For sums in integers, a column has `terms` adjacent weights, and `offset` is added to each.
    """

    batch: tuple[Axis, ...]
    free: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    panel: int
    run: int
    terms: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Packed:
    """`panels` is [choices and batch, panels, K, panel]. `scales` has groups in place of K."""

    panels: ir.Value
    scales: ir.Value | None


class Weights:
    def __init__(self, declared: dict[str, Global], dtype: np.dtype[Any]) -> None:
        self._declared, self._dtype = declared, dtype
        self._found: dict[ir.Value, Weight | None] = {}
        self._packed: dict[tuple[object, ...], list[Global]] = {}
        self._tables: set[str] = set()

    def find(self, base: ir.Value) -> Weight | None:
        """The data of an array that is a weight, a widened one, or several joined."""
        if base not in self._found:
            op = ops.producer(base)
            is_float = ops.dtype(base).name in _FLOATS and not ops.is_dynamic(base)
            self._found[base] = self._data(op) if op and is_float and ops.size(base) != 0 else None
        return self._found[base]

    def note_table(self, weight: Weight) -> None:
        """Keeps 16 bits for a weight whose rows are looked up.

        Such a table is also a language model's head, where int8 changes one top token in 14.
        """
        self._tables.update(map(globals_.symbol_of, weight.parts))

    def dtype_for(self, weight: Weight) -> np.dtype[Any]:
        is_table = any(globals_.symbol_of(part) in self._tables for part in weight.parts)
        dtype = np.dtype(np.float16) if is_table and self._dtype == np.int8 else self._dtype
        return weight.data.dtype if weight.data.itemsize <= dtype.itemsize else dtype

    def is_packed(self, view: View, layout: Layout) -> bool:
        return self._key(view, layout) in self._packed

    def pack(self, view: View, layout: Layout) -> Packed:
        weight, key = self._weight(view), self._key(view, layout)
        if key not in self._packed:
            source, dtype = self._declared[globals_.symbol_of(weight.parts[0])], weight.data.dtype
            stacks = *(choice.axis for choice in view.choices), *layout.batch
            groups = stacks, layout.free, layout.depth
            make = functools.partial(_in_panels, weight.data, view.offset, groups, layout.panel)
            arrays: Sequence[Array | Deferred]
            if self.dtype_for(weight) == dtype == np.float32 and is_frozen(weight.data):
                arrays = [Deferred(ArraySpec(_panels_shape(groups, layout.panel), dtype), make)]
            else:
                arrays = _as_stored(make(), self.dtype_for(weight), layout.run, source.path)
            if layout.terms:
                arrays = [_interleaved(np.asarray(arrays[0]), layout), arrays[1]]
            self._packed[key] = [self._declare(source, array) for array in arrays]
        with ir.InsertionPoint(weight.parts[0]):
            loaded, *scales = map(globals_.load, self._packed[key])
        return Packed(loaded, scales[0] if scales else None)

    def _weight(self, view: View) -> Weight:
        weight = self.find(view.base)
        assert weight is not None
        return weight

    def _key(self, view: View, layout: Layout) -> tuple[object, ...]:
        weight = self._weight(view)
        # Each function loads a weight anew, and each use may join weights in a way of its own.
        source = globals_.symbol_of(weight.parts[0]) if len(weight.parts) == 1 else view.base
        stacks = tuple(choice.axis for choice in view.choices)
        has_scales = self.dtype_for(weight) == np.int8
        return source, view.offset, stacks, layout if has_scales else layout._replace(run=0)

    def _declare(self, source: Global, array: Array | Deferred) -> Global:
        symbol = f"{source.symbol}$packed{len(self._declared)}"
        self._declared[symbol] = Global(symbol, source.path, ArraySpec.of(array), array)
        return self._declared[symbol]

    def _data(self, op: ir.Operation) -> Weight | None:
        if op.name == globals_.LOAD:
            global_ = self._declared[globals_.symbol_of(op)]
            is_fixed = not global_.mutable and global_.spec.dtype.kind != "c"
            return Weight((op,), global_.data) if is_fixed and global_.has_data else None
        if op.name == "stablehlo.convert" and ops.dtype(op.result) == np.float32:
            return self.find(op.operands[0])
        if op.name != "stablehlo.concatenate" or len(op.operands) < 2:
            return None
        parts: list[ir.Operation] = []
        pieces = []
        for view in map(views.of, op.operands):
            if view.choices or ops.is_dynamic(view.base) or not isinstance(view.offset, int):
                return None
            if not (weight := self.find(view.base)):
                return None
            parts += weight.parts
            pieces.append(_strided(weight.data, view.offset, view.axes))
        if len({piece.dtype for piece in pieces}) > 1:
            return None
        return Weight(tuple(parts), np.concatenate(pieces, op.attributes["dimension"].value))


def _strided(data: Array, offset: int, axes: Sequence[Axis]) -> Array:
    flat = np.ascontiguousarray(data).reshape(-1).view(f"u{data.itemsize}")
    shape, strides = [axis.size for axis in axes], [axis.stride * data.itemsize for axis in axes]
    return np.ndarray(shape, flat.dtype, flat, offset * data.itemsize, strides).view(data.dtype)


def _panels_shape(groups: Sequence[Sequence[Axis]], panel: int) -> tuple[int, ...]:
    count, n, k = (math.prod(axis.size for axis in axes) for axes in groups)
    return count, math.ceil(n / panel), k, panel


def _in_panels(data: Array, offset: int, groups: Sequence[Sequence[Axis]], panel: int) -> Array:
    """`groups` has the axes of the batch, of the columns and of the sum."""
    packed = np.zeros(_panels_shape(groups, panel), data.dtype)
    count, _, k, _ = packed.shape
    matrices = _strided(data, offset, [axis for axes in groups for axis in axes])
    matrices = matrices.reshape(count, -1, k)
    whole, rest = divmod(n := matrices.shape[1], panel)
    packed[:, :whole] = matrices[:, : n - rest].reshape(count, whole, panel, k).swapaxes(2, 3)
    packed[:, whole:, :, :rest] = matrices[:, None, n - rest :].swapaxes(2, 3)
    return packed


def _as_stored(panels: Array, dtype: np.dtype[Any], run: int, path: str) -> list[Array]:
    """The panels as they are stored, and for int8 their scales."""
    if dtype == np.int8:
        stored = _quantized(panels, run) if np.isfinite(panels).all() else None
    elif dtype == panels.dtype:
        stored = [panels]
    else:
        with np.errstate(over="ignore"):
            rounded = panels.astype(dtype)
        stored = [rounded] if np.array_equal(np.isinf(rounded), np.isinf(panels)) else None
    if stored is None:
        raise CompileError(
            f"The weight {path} reaches {float(np.abs(panels).max()):g}, which "
            f"{dtype.name} cannot hold. Export it with weight_dtype='float32'."
        )
    for array in stored:
        array.flags.writeable = False
    return [x.view(BFLOAT16_BITS) if x.dtype.name == "bfloat16" else x for x in stored]


def _interleaved(panels: Array, layout: Layout) -> Array:
    """In whole groups."""
    padded = np.pad(panels, [(0, 0), (0, 0), (0, -panels.shape[2] % GROUP), (0, 0)])
    split = padded.reshape(*padded.shape[:2], -1, layout.terms, layout.panel).swapaxes(3, 4)
    stored = (split.reshape(padded.shape).view(np.uint8) + np.uint8(layout.offset)).view(np.int8)
    stored.flags.writeable = False
    return stored


def _quantized(panels: Array, run: int) -> list[Array]:
    k = panels.shape[2]
    starts = np.add.outer(np.arange(0, k, run), np.arange(0, run, GROUP)).ravel()
    wide = panels.astype(np.float32, copy=False)
    scales = np.maximum.reduceat(np.abs(wide), starts, 2) / np.float32(127)
    # A CPU may flush a scale that is smaller to zero.
    scales = np.maximum(scales, np.finfo(np.float32).tiny)
    steps = np.repeat(scales, np.diff(starts, append=k), 2)
    return [np.rint(wide / steps).astype(np.int8), scales]
