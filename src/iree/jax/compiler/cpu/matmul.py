"""Gives matmuls and convolutions to `matmul_kernel`, in the orientation that suits it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import (
    costs,
    elements,
    matmul_kernel,
    matmul_operands,
    views,
)
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.matmul_kernel import Memory, Plan
from iree.jax.compiler.cpu.matmul_operands import Operand
from iree.jax.compiler.cpu.packing import Layout, Packed, Weights
from iree.jax.compiler.cpu.views import Axis, Choice, View
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.kernels import builder, statements
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array, Lanes
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.toolchain.machines import Tiles
from iree.jax.compiler.unit import Unit

_FLOAT32 = np.dtype(np.float32)
# With fewer columns, most lanes would be idle.
_FEWEST_COLUMNS = 4
# A right operand that spans no more elements stays in the cache as it is.
_CACHED_ELEMENTS = 2**17
# With this many, a copy of the left operand is a small part of the work.
_MANY_COLUMNS = 256
_PAGE_ELEMENTS = 1024
# What moving one element costs, in multiplications of a vector.
_COPY, _TRANSPOSITION = 0.5, 2.0


@dataclass(frozen=True)
class Matmul:
    """`root` has the result, into which `order` transposes the kernel's [batch, rows, columns].

    With a dynamic size, `rows` is their number, and `shape` is that of the result.
    """

    root: ir.Operation
    left: Operand
    right: Operand
    rows: Size
    shape: Sequence[Size]
    order: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Epilogue:
    """`steps` turn `accumulator` into the result, and read `inputs` besides."""

    accumulator: ir.Value
    steps: Sequence[ir.Operation]
    inputs: Sequence[ir.Value]


class Planner:
    def __init__(self, unit: Unit, weights: Weights, tiles: Tiles) -> None:
        self._unit, self._weights, self._tiles = unit, weights, tiles

    def plan(self, op: ir.Operation) -> Matmul | str:
        """The matmul that an operation is, or why it is left to IREE."""
        for array in (*op.operands, op.result):
            if ops.dtype(array) != _FLOAT32:
                return f"its dtype is {ops.dtype(array).name}"
            if 0 in array.type.shape:
                return "it is empty"
        if op.name == "stablehlo.convolution":
            return self._convolution(op)
        return self._dynamic_dot(op) if ops.is_dynamic(*op.operands) else self._dot(op)

    def emit(self, matmul: Matmul, epilogue: Epilogue) -> ir.Operation:
        *replaced, last = matmul.root, *epilogue.steps
        left, right = matmul.left, matmul.right
        with ir.InsertionPoint(last), matmul.root.location:
            if isinstance(matmul.rows, int):
                left, right = matmul_operands.in_memory_order(left, right)
                if right.size(right.free) >= _MANY_COLUMNS:
                    left = _without_cache_conflicts(left)
            call = self._multiply(left, right, matmul, epilogue)
            result = ops.transpose(call.result, matmul.order) if matmul.order else call.result
            shape = last.result.type.shape if epilogue.steps else matmul.shape
            ops.replace(last, ops.reshape(result, shape))
        for step in reversed(replaced):
            step.erase()
        return call

    def _convolution(self, op: ir.Operation) -> Matmul | str:
        windows, kernel = matmul_operands.of_convolution(op)
        groups, columns = kernel.size(kernel.batch), kernel.size(kernel.free)
        if groups > 1 and columns < _FEWEST_COLUMNS:
            return "that is good for a depthwise convolution"
        return _static(op, windows, kernel, order=(1, 0, 2) if groups > 1 else None)

    def _dot(self, op: ir.Operation) -> Matmul | str:
        left, right = matmul_operands.of_dot(op, 0), matmul_operands.of_dot(op, 1)
        if transposed := _swapping_transpose(op, left, right):
            op, left, right = transposed, right, left
        is_flat = 1 in (left.size(left.free), right.size(right.free))
        transposing = 0 if is_flat else _TRANSPOSITION * ops.size(op.result)
        straight, swapped = self._cost(left, right), self._cost(right, left)
        if straight and (not swapped or straight <= (swapped[0], swapped[1] + transposing)):
            return _static(op, left, right)
        if swapped:
            return _static(op, right, left, order=None if is_flat else (0, 2, 1))
        return "it has too few rows, columns or terms to fill a tile"

    def _dynamic_dot(self, op: ir.Operation) -> Matmul | str:
        for side in (1, 0):
            if ops.is_dynamic(op.operands[side]):
                continue
            weight, other = matmul_operands.of_dot(op, side), op.operands[1 - side]
            if weight.batch or not self._is_weight(weight):
                continue
            (_, free, depth), sizes = matmul_operands.dot_axes(op, 1 - side), ops.shape_of(other)
            count, k = size_math.product(sizes[axis] for axis in free), weight.size(weight.depth)
            rows = ops.reshape(ops.transpose(other, free + depth), [count, k])
            axes = Axis(1, k), *views.row_major(weight.shape(weight.depth))
            left = Operand(rows, View(rows, axes), [], [0], range(1, len(axes)))
            shapes = [[sizes[axis] for axis in free], weight.shape(weight.free)]
            shape = shapes[1 - side] + shapes[side]
            return Matmul(op, left, weight, count, shape, None if side else (0, 2, 1))
        return "its size is dynamic, and it does not multiply by a weight"

    def _cost(self, left: Operand, right: Operand) -> tuple[bool, float] | None:
        """What to minimize: leaving a weight unpacked, and then time. None leaves it to IREE."""
        rows, columns, depth = left.size(left.free), right.size(right.free), left.size(left.depth)
        if columns < _FEWEST_COLUMNS or depth == 1:
            return None
        time: float = rows * depth * math.ceil(columns / self._tiles.lanes)
        if not self._is_weight(right) and not self._is_ready(right, rows):
            if rows < _FEWEST_COLUMNS:
                return None
            is_adjacent = views.merged(right.axes(right.free))[-1].stride == 1
            time += columns * depth * (_COPY if is_adjacent else _TRANSPOSITION)
        return not self._is_weight(right), time * left.size(left.batch)

    def _is_weight(self, operand: Operand) -> bool:
        is_wide = operand.size(operand.free) >= _FEWEST_COLUMNS
        return is_wide and self._weights.find(operand.view.base) is not None

    def _is_ready(self, right: Operand, rows: int) -> bool:
        """Whether the kernel should read a right operand where it lies."""
        free = views.merged(right.axes(right.free))
        span = sum((axis.size - 1) * abs(axis.stride) for axis in right.axes(right.depth))
        is_near = rows <= 2 * self._tiles.rows or span <= _CACHED_ELEMENTS
        return len(free) == 1 and free[0].stride == 1 and is_near

    def _multiply(
        self, left: Operand, right: Operand, matmul: Matmul, epilogue: Epilogue
    ) -> ir.Operation:
        rows = matmul.rows
        if not self._is_weight(right) and not self._is_ready(right, rows):
            reason = "it is not an immutable weight, and does not lie in the order of reading"
            self._unit.remark(matmul.root, f"packs an operand at each call: {reason}")
        right, panel_stride, scales = self._arranged(left, right, rows)
        plan = Plan(
            self._tiles,
            rows,
            right.size(right.free),
            views.merged(left.axes(left.free)) if isinstance(rows, int) else left.axes(left.free),
            views.merged_alike(left.axes(left.batch), right.axes(right.batch)),
            views.merged_alike(left.axes(left.depth), right.axes(right.depth)),
            panel_stride,
        )
        return _call(self._unit.kernels, plan, left.view, right.view, scales, epilogue)

    def _arranged(
        self, left: Operand, right: Operand, rows: Size
    ) -> tuple[Operand, int, View | None]:
        """The right operand as the kernel reads it, the stride of its panels, and its scales."""
        panel, choices = self._tiles.panel, right.view.choices
        if self._is_weight(right):
            groups = right.batch, right.free, right.depth
            stacks, columns, summed = (views.merged(right.axes(numbers)) for numbers in groups)
            run = views.merged(left.axes(left.depth))[-1].size
            packed = self._weights.pack(right.view, Layout(stacks, columns, summed, panel, run))
        elif self._is_ready(right, rows):
            return right, panel, None
        else:
            packed, choices = Packed(_packed_at_run_time(right, panel), None), ()

        def view_of(array: ir.Value) -> View:
            """Its axes are the batch, the summed ones, and one that only counts the columns."""
            sizes = [*(choice.axis.size for choice in choices), *right.shape(right.batch)]
            outer = views.row_major(sizes, math.prod(array.type.shape[1:]))
            chosen = tuple(Choice(c.start, axis) for c, axis in zip(choices, outer, strict=False))
            depth = views.row_major(right.shape(right.depth), panel)
            axes = *outer[len(choices) :], *depth, Axis(right.size(right.free), 1)
            return View(array, axes, 0, chosen)

        batch, free = len(right.batch), len(right.batch) + len(right.depth)
        operand = Operand(None, view_of(packed.panels), range(batch), [free], range(batch, free))
        scales = None if packed.scales is None else view_of(packed.scales)
        return operand, right.size(right.depth) * panel, scales


def _static(
    root: ir.Operation, left: Operand, right: Operand, order: tuple[int, ...] | None = None
) -> Matmul:
    return Matmul(root, left, right, left.size(left.free), root.result.type.shape, order)


def _swapping_transpose(dot: ir.Operation, left: Operand, right: Operand) -> ir.Operation | None:
    """A matmul's only user, if that gives the matmul of the swapped operands, as gradients do."""
    batch, rank = len(left.batch), dot.result.type.rank
    swap = [
        *range(batch),
        *range(rank - len(right.free), rank),
        *range(batch, batch + len(left.free)),
    ]
    match ops.users(dot.result):
        case [user] if user.name == "stablehlo.transpose" and user.block == dot.block:
            return user if list(user.attributes["permutation"]) == swap else None
    return None


def _without_cache_conflicts(left: Operand) -> Operand:
    """Copies an operand whose summed elements lie whole pages apart, in one set of the cache."""
    if left.value is None or not left.depth or left.axes(left.depth)[-1].stride % _PAGE_ELEMENTS:
        return left
    value = ops.transpose(left.value, [*left.batch, *left.free, *left.depth])
    free, depth, rank = len(left.batch), len(left.batch) + len(left.free), value.type.rank
    return Operand(value, views.whole(value), range(free), range(free, depth), range(depth, rank))


def _packed_at_run_time(right: Operand, panel: int) -> ir.Value:
    batch, depth, columns = map(right.size, (right.batch, right.depth, right.free))
    panels = math.ceil(columns / panel)
    ordered = ops.transpose(right.value, [*right.batch, *right.depth, *right.free])
    matrices = ops.reshape(ordered, [batch, depth, columns])
    padded = ops.pad_with_zeros(matrices, [batch, depth, panels * panel])
    return ops.transpose(ops.reshape(padded, [batch, depth, panels, panel]), [0, 2, 1, 3])


def _call(
    kernels: KernelTable,
    plan: Plan,
    left: View,
    right: View,
    scales: View | None,
    epilogue: Epilogue,
) -> ir.Operation:
    is_static = isinstance(plan.row_count, int)
    given = [left, right, *([scales] if scales else [])]
    starts = [choice.start for view in given for choice in view.choices]
    read = elements.sources([*starts, *epilogue.inputs])
    shape = plan.batch_size, plan.row_count, plan.columns
    with builder.building() as traced:
        arrays = [_bind_flat(ops.dtype(view.base), ops.shape_of(view.base)) for view in given]
        stored = {value: elements.bind(value) for value in read}
        arrays = [_at_start(array, view, stored) for array, view in zip(arrays, given, strict=True)]
        finish = None
        if any(step.name != "stablehlo.reshape" for step in epilogue.steps):
            matrix = plan.batch_size * plan.row_count, plan.columns
            finish = functools.partial(_finish, epilogue, stored, matrix)
        result = _bind_flat(_FLOAT32, shape)
        matmul_kernel.write(
            plan, Memory(arrays[0], arrays[1], arrays[2] if scales else None, result, finish)
        )
    row_blocks = size_math.ceil_divide(plan.row_count, plan.block_rows)
    workgroups = size_math.product([plan.batch_size, row_blocks, plan.column_blocks])
    sizes = [workgroups] if is_static else [workgroups, plan.row_count]
    label = "matmul_" + "x".join(
        str(n) if isinstance(n, int) else "D" for n in (*shape, plan.depth_size)
    )
    bases = [view.base for view in given]
    types, sizes = [ops.reshaped_type(left.base, shape)], [*sizes, *traced.sizes]
    call = kernels.call(traced.finish(label), [*bases, *read], types, sizes)
    rows = plan.row_count if is_static else math.inf
    each = plan.batch_size * plan.depth_size * plan.columns
    costs.record(call, costs.of_matmul(each * rows, each + plan.batch_size * rows * plan.columns))
    return call


def _bind_flat(dtype: np.dtype[Any], shape: Any) -> Array:
    """The kernel computes in float32, whatever `dtype` is stored."""
    return Array((statements.next_binding(dtype, size_math.product(shape)),), _FLOAT32, (-1,))


def _at_start(array: Array, view: View, stored: dict[ir.Value, Array]) -> Array:
    chosen = (
        elements.clamped(Reader(stored).read(start, ()), axis.size - 1) * axis.stride
        for start, axis in view.choices
    )
    return dataclasses.replace(array, offset=view.offset + sum(chosen))


def _finish(
    epilogue: Epilogue,
    stored: dict[ir.Value, Array],
    shape: tuple[int, int],
    row: Number,
    columns: Lanes,
    accumulator: Value,
) -> Value:
    index = row, columns if columns.count > 1 else columns.start
    reader = Reader(stored, {epilogue.accumulator: accumulator})
    return reader.read_as(epilogue.steps[-1].result, shape, index)
