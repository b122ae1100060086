"""Gives products and convolutions to `product_kernel`, in the orientation that suits it."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import globals as globals_
from iree.jax.compiler import host, ops
from iree.jax.compiler.cpu import (
    elements,
    epilogues,
    lookups,
    operands,
    product_kernel,
    views,
    work,
)
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.epilogues import Epilogue
from iree.jax.compiler.cpu.operands import Operand
from iree.jax.compiler.cpu.product_kernel import Memory, Plan
from iree.jax.compiler.cpu.views import Axis, Choice, View
from iree.jax.compiler.cpu.weights import Layout, Packed, Weights
from iree.jax.compiler.globals import Global
from iree.jax.compiler.kernels import calls, statements, writer
from iree.jax.compiler.kernels.statements import Array, Lanes
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.ops import Size

# With fewer columns, most lanes would be idle.
_FEWEST_COLUMNS = 4
# A right operand that spans no more elements stays in the cache as it is.
_CACHED_ELEMENTS = 2**17
# With this many, a copy of the left operand is a small part of the work.
_MANY_COLUMNS = 256
_PAGE_ELEMENTS = 1024
# What moving one element costs, in multiplications of a vector.
_COPY, _TRANSPOSITION = 0.5, 2.0


def rewrite(
    module: ir.Module, declared: dict[str, Global], tiles: Tiles, weight_dtype: np.dtype[Any]
) -> None:
    weights = Weights(declared, weight_dtype)
    gathers = lookups.find(module, weights)
    rewriter = _Rewriter(weights, tiles)
    for op in ops.find(module.operation, "stablehlo.dot_general", "stablehlo.convolution"):
        arrays = (*op.operands, op.result)
        if all(ops.dtype(x) == np.float32 and 0 not in x.type.shape for x in arrays):
            with ir.InsertionPoint(op), op.location:
                rewriter.rewrite(op)
    for gather in gathers:
        lookups.rewrite(gather, weights, tiles.panel)
    leftovers = (f"stablehlo.{name}" for name in ("concatenate", "convert", "dot_general"))
    ops.erase_unused(module.operation, *views.NAMES, *leftovers, globals_.LOAD)


class _Rewriter:
    def __init__(self, weights: Weights, tiles: Tiles) -> None:
        self._weights, self._tiles = weights, tiles

    def rewrite(self, op: ir.Operation) -> None:
        if op.name == "stablehlo.convolution":
            self._convolution(op)
        elif ops.is_dynamic(*op.operands):
            self._dynamic_dot(op)
        else:
            self._dot(op)

    def _convolution(self, op: ir.Operation) -> None:
        windows, kernel = operands.of_convolution(op)
        groups, columns = kernel.size(kernel.batch), kernel.size(kernel.free)
        # IREE's own code for a depthwise convolution is good.
        if groups == 1 or columns >= _FEWEST_COLUMNS:
            self._replace(op, windows, kernel, order=(1, 0, 2) if groups > 1 else None)

    def _dot(self, op: ir.Operation) -> None:
        left, right = operands.of_dot(op, 0), operands.of_dot(op, 1)
        if transposed := _swapping_transpose(op, left, right):
            op, left, right = transposed, right, left
        is_flat = 1 in (left.size(left.free), right.size(right.free))
        transposing = 0 if is_flat else _TRANSPOSITION * ops.size(op.result)
        straight, swapped = self._cost(left, right), self._cost(right, left)
        if straight and (not swapped or straight <= (swapped[0], swapped[1] + transposing)):
            self._replace(op, left, right)
        elif swapped:
            self._replace(op, right, left, order=None if is_flat else (0, 2, 1))

    def _dynamic_dot(self, op: ir.Operation) -> None:
        """Only the number of rows may be open, and only against a weight."""
        for side in (1, 0):
            if ops.is_dynamic(op.operands[side]):
                continue
            weight, other = operands.of_dot(op, side), op.operands[1 - side]
            if weight.batch or not self._is_weight(weight):
                continue
            (_, free, depth), sizes = operands.dot_axes(op, 1 - side), ops.shape_of(other)
            count, k = host.product(sizes[axis] for axis in free), weight.size(weight.depth)
            rows = ops.reshape(ops.transpose(other, free + depth), [count, k])
            axes = Axis(1, k), *views.row_major(weight.shape(weight.depth))
            left = Operand(rows, View(rows, axes), [], [0], range(1, len(axes)))
            product = self._multiply(left, weight, count)
            shapes = [[sizes[axis] for axis in free], weight.shape(weight.free)]
            product = product if side else ops.transpose(product, (0, 2, 1))
            ops.replace(op, ops.reshape(product, shapes[1 - side] + shapes[side]))
            return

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

    def _replace(
        self, op: ir.Operation, left: Operand, right: Operand, order: tuple[int, ...] | None = None
    ) -> None:
        """`order` transposes the kernel's [batch, rows, columns] into the result of `op`."""
        left, right = operands.in_memory_order(left, right)
        if right.size(right.free) >= _MANY_COLUMNS:
            left = _without_cache_conflicts(left)
        epilogue = Epilogue(op.result) if order else epilogues.after(op.result)
        last = epilogue.result.owner.operation
        with ir.InsertionPoint(last):
            product = self._multiply(left, right, left.size(left.free), epilogue)
            product = ops.transpose(product, order) if order else product
            ops.replace(last, ops.reshape(product, last.result.type.shape))
        for step in reversed([op, *epilogue.steps][:-1]):
            step.erase()

    def _multiply(
        self, left: Operand, right: Operand, rows: Size, epilogue: Epilogue | None = None
    ) -> ir.Value:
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
        return _call(plan, left.view, right.view, scales, epilogue)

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


def _swapping_transpose(dot: ir.Operation, left: Operand, right: Operand) -> ir.Operation | None:
    """A product's only user, if that gives the product of the swapped operands, as gradients do."""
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
    plan: Plan, left: View, right: View, scales: View | None, epilogue: Epilogue | None
) -> ir.Value:
    is_static = isinstance(plan.row_count, int)
    given = [left, right, *([scales] if scales else [])]
    starts = [choice.start for view in given for choice in view.choices]
    read = elements.sources([*starts, *(epilogue.inputs if epilogue else ())])
    shape = plan.batch_size, plan.row_count, plan.columns
    with writer.writing() as text:
        arrays = [_bind_flat(ops.dtype(view.base), ops.shape_of(view.base)) for view in given]
        stored = {value: elements.bind(value) for value in read}
        arrays = [_at_start(array, view, stored) for array, view in zip(arrays, given, strict=True)]
        finish = None
        if epilogue and any(step.name != "stablehlo.reshape" for step in epilogue.steps):
            matrix = plan.batch_size * plan.row_count, plan.columns
            finish = functools.partial(_finish, epilogue, stored, matrix)
        result = _bind_flat(np.dtype(np.float32), shape)
        product_kernel.write(
            plan, Memory(arrays[0], arrays[1], arrays[2] if scales else None, result, finish)
        )
    row_blocks = host.ceil_divide(plan.row_count, plan.block_rows)
    workgroups = host.product([plan.batch_size, row_blocks, plan.column_blocks])
    sizes = [workgroups] if is_static else [workgroups, plan.row_count]
    label = "product_" + "x".join(
        str(n) if isinstance(n, int) else "D" for n in (*shape, plan.depth_size)
    )
    bases = [view.base for view in given]
    call = calls.create(label, text, [*bases, *read], [ops.reshaped_type(left.base, shape)], sizes)
    rows = plan.row_count if is_static else math.inf
    each = plan.batch_size * plan.depth_size * plan.columns
    work.record(call, work.of_product(each * rows, each + plan.batch_size * rows * plan.columns))
    return call.result


def _bind_flat(dtype: np.dtype[Any], shape: Any) -> Array:
    return Array((statements.next_binding(dtype, host.product(shape)),), dtype, (-1,))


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
    sums: Value,
) -> Value:
    index = row, columns if columns.count > 1 else columns.start
    return Reader(stored, {epilogue.sums: sums}).read_as(epilogue.result, shape, index)
