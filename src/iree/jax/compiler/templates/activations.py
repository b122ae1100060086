"""Quantises the left operand of an integer matmul, at each call.

Each group of a row becomes a record: its words, its scale, and the term that undoes the weights'
offset. A convolution's input is quantised once, with the channels of each place as a row.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import fingerprints, ops, polynomials, stablehlo, view_axes
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import calls, dtypes, indices, shuffles, statements, values
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.schedule import formulas
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.dot_products import DotProduct
from iree.jax.compiler.templates.float_matmul import offset_at
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.quantizing import SHORT_GROUP as GROUP
from iree.jax.compiler.templates.views import Axis, View

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
# Adding this rounds a small number to an integer, which is then in the low bits of the sum.
_ROUNDER = np.float32(1.5 * 2**23)


class Records(NamedTuple):
    """A quantised operand. The strides of its `rows` and of the `groups` of a sum count records.

    A group lies within a `run` of so many terms.
    """

    array: ir.Value
    rows: tuple[Axis, ...]
    groups: tuple[Axis, ...]
    run: int


@dataclass(frozen=True)
class _Rows:
    """Rows of `depth` adjacent elements along `axes`, amid rows of zeros that fill up `shape`."""

    axes: tuple[Axis, ...]
    depth: int
    shape: tuple[Size, ...]
    before: tuple[int, ...]

    @property
    def groups(self) -> int:
        return math.ceil(self.depth / GROUP)

    @property
    def records(self) -> Size:
        return math.prod(self.shape) * self.groups


def quantize(left: Operand, dot: DotProduct, kernels: KernelTable) -> Records:
    """Inserts the kernel that quantises a left operand."""
    if left.is_windows and left.size(left.depth[:-1]) != 1:
        return _of_windows(left, dot, kernels)
    if views.merged(left.axes(left.depth)) != (Axis(left.size(left.depth), 1),):
        left = left.copied()
    axes = views.merged(left.axes(left.free))
    rows = _Rows(axes, left.size(left.depth), tuple(x.size for x in axes), (0,) * len(axes))
    along = (Axis(left.size(left.free), rows.groups),), (Axis(rows.groups, 1),)
    return Records(_call(left.view, rows, dot, kernels), *along, rows.depth)


def _of_windows(left: Operand, dot: DotProduct, kernels: KernelTable) -> Records:
    windows = left.value.owner.operation
    *places, one, channels = ops.shape(windows.operands[0])
    x, before = _before_padding(windows.operands[0])
    view = views.of(x) if views.of(x).axes[-1].stride == 1 else views.whole(x)
    rows = _Rows(view.axes[: len(places)], channels, tuple(places), before[: len(places)])
    array = _call(view, rows, dot, kernels)
    # The same windows, with groups in place of channels.
    shape = list(ops.shape(left.value))
    shape[left.depth[-1]] = rows.groups
    records = View(array, views.row_major([*places, one, rows.groups]))
    found = views.rearranged(records, view_axes.of(windows) or (), shape)
    assert found
    free, depth = (views.merged([found.axes[n] for n in x]) for x in (left.free, left.depth))
    return Records(array, free, depth, channels)


def _before_padding(grouped: ir.Value) -> tuple[ir.Value, tuple[int, ...]]:
    """A convolution's input without its padding, and the zeros that came before each axis."""
    op, channels = ops.producer(grouped), ops.shape(grouped)[-1]
    if op and op.name == "stablehlo.reshape":
        is_input = ops.shape(op.operands[0]) == (*ops.shape(grouped)[:-2], channels)
        op = ops.producer(op.operands[0]) if is_input else None
    else:
        op = None
    # Lowering drops the end of an axis if no window reaches it.
    while op and op.name == "stablehlo.slice":
        is_start = all((x.start, x.step) == (0, 1) for x in view_axes.of(op) or ())
        op = ops.producer(op.operands[0]) if is_start else None
    if op and op.name == "stablehlo.pad" and ops.splat_value(op.operands[1]) == 0:
        before, _, between = stablehlo.padding(op)
        if not any(between) and not before[-1] and ops.shape(op.operands[0])[-1] == channels:
            return op.operands[0], tuple(before)
    return grouped, (0,) * grouped.type.rank


def _call(view: View, rows: _Rows, dot: DotProduct, kernels: KernelTable) -> ir.Value:
    starts = [choice.start for choice in view.choices]
    read, shape = formulas.sources(starts), (rows.records, dot.words + 2)
    each = choices.QUANTIZED_PER_WORKGROUP // GROUP

    def write() -> None:
        source = views.at_start(views.bind_flat(view.base), view, formulas.Formulas(read))
        quantizer = _Quantizer(source, rows, dot, dtypes.bind(_INT32, shape))
        first = statements.workgroup() * each
        with loop(first, values.minimum(first + each, rows.records), dot.lanes) as start:
            quantizer.write(start, values.minimum(values.extent(rows.records) - start, dot.lanes))

    traced, _ = kernels.trace(write, view.placement, fingerprints.of(starts, read), rows, dot)
    label = calls.label("quantize", [math.prod(rows.shape), rows.depth])
    type_ = ops.array_type(shape, ir.IntegerType.get_signless(32))
    workgroups = polynomials.ceil_divide(rows.records, each)
    call = kernels.call(traced, label, [view.base, *read], [type_], workgroups)
    estimates.record(call, estimates.of_matmul(0, 2 * rows.records * GROUP))
    return call.result


class _Quantizer:
    """Quantises as many groups at once as a vector has lanes.

    One by one, each would wait for its maximum, two divisions and its sum.
    """

    def __init__(self, source: Array, rows: _Rows, dot: DotProduct, records: Array) -> None:
        self._source, self._rows, self._dot, self._records = source, rows, dot, records
        lanes = dot.lanes
        self._groups = dtypes.on_stack(_FLOAT32, lanes * GROUP).reshape(lanes, GROUP)
        self._partial = dtypes.on_stack(_INT32, lanes * lanes).reshape(lanes, lanes)
        self._factors = dtypes.on_stack(_FLOAT32, lanes)
        self._endings = dtypes.on_stack(_INT32, 2 * lanes).reshape(2, lanes)

    def write(self, first: Value, count: Value) -> None:
        """Writes `count` records. A NaN or an infinity gives a scale of NaN."""
        dot, whole, each = self._dot, Lanes(0, GROUP), Lanes(0, self._dot.lanes)
        with loop(0, count) as number:
            self._groups[number, whole] = group = self._read(first + number)
            self._note(number, self._magnitudes(group), values.maximum)
        top = values.bitcast(self._combined(values.maximum), _FLOAT32)
        scales = values.maximum(top / dot.steps, np.finfo(np.float32).tiny)
        self._factors[each] = 1 / scales
        self._endings[0, each] = values.bitcast(values.where(top < np.inf, scales, np.nan), _INT32)
        with loop(0, count) as number:
            rounded = self._groups[number, whole] * self._factors[number] + _ROUNDER
            steps = values.bitcast(rounded, _INT32) - int(_ROUNDER.view(_INT32))
            words = values.reinterpreted(values.convert(steps, dot.dtype), _INT32)
            self._records[first + number, Lanes(0, dot.words)] = words
            self._note(number, steps, operator.add)
        self._endings[1, each] = self._combined(operator.add) * -dot.offset if dot.offset else 0
        with loop(0, count) as number:
            for part in range(2):
                self._records[first + number, dot.words + part] = self._endings[part, number]

    def _read(self, record: Value) -> Number:
        rows, group = self._rows, Variable(self._source.zero(GROUP))
        place = indices.unravel(record // rows.groups, rows.shape)
        index = [values.constant(i) - before for i, before in zip(place, rows.before, strict=True)]
        start, rest = record % rows.groups * GROUP, rows.depth % GROUP
        first = offset_at(index, rows.axes) + start
        with contextlib.ExitStack() as inside:
            for i, axis, size, before in zip(
                index, rows.axes, rows.shape, rows.before, strict=True
            ):
                if before or size != axis.size:
                    inside.enter_context(when((i >= 0) & (i < axis.size)))
            if rows.depth >= GROUP:
                with when(start < rows.depth - rest) if rest else contextlib.nullcontext():
                    group.value = self._source[Lanes(first, GROUP)]
            if rest:
                with when(start == rows.depth - rest):
                    # A short group repeats itself, and the weights there are zero.
                    short = values.filled(self._source[Lanes(first, rest)], _FLOAT32, 2)
                    group.value = shuffles.shuffled(short, np.arange(GROUP) % short.lanes)
        return group.value

    def _magnitudes(self, group: Value) -> Value:
        """The bits of what must fit the steps. They are in order, with NaN above all."""
        own = values.bitcast(abs(group), _INT32)
        if not self._dot.limits_pairs:
            return own
        # A pair gets an even number of steps, so that two equal numbers are exact.
        steps = self._dot.steps
        pairs = (group + shuffles.shuffled(group, np.arange(GROUP) ^ 1)) * (
            steps / (steps - steps % 2)
        )
        return values.maximum(own, values.bitcast(abs(pairs), _INT32))

    def _note(self, number: Value, group: Value, combine: Callable[..., Any]) -> None:
        """Combines a group's elements down to one vector, which it keeps."""
        lanes = self._dot.lanes
        parts = (shuffles.part(group, start, lanes) for start in range(0, GROUP, lanes))
        self._partial[number, Lanes(0, lanes)] = functools.reduce(combine, parts)

    def _combined(self, combine: Callable[..., Any]) -> Value:
        """Combines the lanes of each noted vector, into a lane for each group."""
        lanes = self._dot.lanes
        vectors: Sequence[Value] = [self._partial[n, Lanes(0, lanes)] for n in range(lanes)]
        while len(vectors) > 1:
            pairs = map(shuffles.joined, vectors[::2], vectors[1::2])
            vectors = [
                combine(*(shuffles.shuffled(pair, range(n, 2 * lanes, 2)) for n in (0, 1)))
                for pair in pairs
            ]
        return vectors[0]
