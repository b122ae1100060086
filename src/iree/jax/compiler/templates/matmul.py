"""Gives matmuls to `matmul_kernel`, in the orientation that suits it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import fingerprints, ops, polynomials, stablehlo, view_axes
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.ir.shapes import Shape
from iree.jax.compiler.kernels import calls, dtypes
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.kernels.values import Value
from iree.jax.compiler.loops import support
from iree.jax.compiler.machines import LINE_PANEL, Tiles
from iree.jax.compiler.schedule import formulas
from iree.jax.compiler.schedule.formulas import Formulas
from iree.jax.compiler.templates import (
    dot_products,
    integer_matmul,
    matmul_kernel,
    matmul_operands,
    views,
)
from iree.jax.compiler.templates.float_matmul import FloatTile, Panels
from iree.jax.compiler.templates.layouts import Layout
from iree.jax.compiler.templates.matmul_kernel import Plan, Results, Stages, in_one_stage
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.templates.quantizing import INT4, INT8
from iree.jax.compiler.templates.staging import Stager
from iree.jax.compiler.templates.views import Axis, Choice, View
from iree.jax.compiler.unit import Unit

_FLOAT32 = np.dtype(np.float32)
_PAGE_ELEMENTS = 1024
# The kernel adds the parts that it packs one after another, so many would lose precision.
_MOST_STAGED_TERMS = 2**14


@dataclass(frozen=True)
class Matmul:
    """A matmul as the kernel computes it, which gives the result of the operation `root`.

    `order` transposes the kernel's [batch, rows, columns] into that result.
    """

    root: ir.Operation
    left: Operand
    right: Operand
    order: tuple[int, ...] | None = None

    @property
    def is_in_place(self) -> bool:
        """Whether the kernel's result needs neither transposing nor cropping."""
        return not self.order and isinstance(self.right.size(self.right.free), int)


@dataclass(frozen=True)
class Epilogue:
    """`steps` turn `accumulator` into the result, and read `inputs` besides."""

    accumulator: ir.Value
    steps: Sequence[ir.Operation]
    inputs: Sequence[ir.Value]


class Planner:
    """Plans and emits the matmuls that are summed in `dtype`.

    Lowering leaves none that are summed in under 32 bits.
    """

    def __init__(self, unit: Unit, weights: Weights, tiles: Tiles, dtype: np.dtype[Any]) -> None:
        assert unit.machine
        self._unit, self._weights, self._dtype = unit, weights, dtype
        lanes, panel, weight_panel, self._line_panel = (
            count * _FLOAT32.itemsize // dtype.itemsize
            for count in (tiles.lanes, tiles.panel, tiles.weight_panel, LINE_PANEL)
        )
        self._tiles = Tiles(lanes, panel, tiles.rows, weight_panel)
        self._features = unit.machine.features
        self._are_cached = unit.weight_bytes <= choices.CACHED_WEIGHT_BYTES

    def plan(self, op: ir.Operation) -> Matmul | str:
        """The matmul that an operation is, or why the kernel does not take it."""
        if reason := support.unsupported(*op.operands, op.result):
            return reason
        left, right = matmul_operands.of_dot(op, 0), matmul_operands.of_dot(op, 1)
        if left.is_windows:
            return Matmul(op, left, right)
        if transposed := _swapping_transpose(op, left, right):
            op, left, right = transposed, right, left
        is_flat = 1 in (left.size(left.free), right.size(right.free))
        transposing = (
            0
            if is_flat
            else choices.ELEMENT_TRANSPOSITION * polynomials.typical(ops.size(op.result))
        )
        straight, swapped = self._cost(left, right), self._cost(right, left)
        if straight and (not swapped or straight <= (swapped[0], swapped[1] + transposing)):
            return Matmul(op, left, right)
        if swapped:
            return Matmul(op, right, left, order=None if is_flat else (0, 2, 1))
        return (
            "it has too few rows, columns or terms to fill a tile. If many such products share an "
            "operand, make one of them with `jax.vmap`"
        )

    def emit(self, matmul: Matmul, epilogue: Epilogue) -> ir.Operation:
        *replaced, last = matmul.root, *epilogue.steps
        with ir.InsertionPoint(last), matmul.root.location:
            left, right = matmul_operands.in_memory_order(matmul.left, matmul.right)
            if right.typical(right.free) >= choices.MANY_MATMUL_COLUMNS:
                left = _without_cache_conflicts(left)
            if self._has_integers(left, right):
                call = self._multiply_integers(left, right, epilogue)
            else:
                call = self._multiply(left, right, matmul.root, epilogue)
            result, columns = call.results[0], right.size(right.free)
            if not isinstance(columns, int):
                result = stablehlo.window(result, [0, 0, 0], [*ops.shape(result)[:2], columns])
            result = stablehlo.transpose(result, matmul.order) if matmul.order else result
            ops.replace(last, stablehlo.reshape(result, ops.shape(last.result)))
        for step in reversed(replaced):
            step.erase()
        return call

    def _cost(self, left: Operand, right: Operand) -> tuple[bool, float] | None:
        """The cost of multiplying in this orientation, or None if that fills no tile.

        It compares first by whether the right operand is no packed weight, and then by time.
        """
        rows, depth = left.typical(left.free), left.typical(left.depth)
        if (columns := right.typical(right.free)) < choices.FEWEST_MATMUL_COLUMNS or depth == 1:
            return None
        time: float = rows * depth * math.ceil(columns / self._tiles.lanes)
        if not self._is_weight(right) and not self._is_ready(right, rows):
            if rows < choices.FEWEST_MATMUL_COLUMNS:
                return None
            is_adjacent = views.merged(right.axes(right.free))[-1].stride == 1
            time += (
                columns
                * depth
                * (choices.ELEMENT_COPY if is_adjacent else choices.ELEMENT_TRANSPOSITION)
            )
        if _spans_far(left) and left.axes(left.depth)[-1].stride != 1:
            time += rows * depth * choices.ELEMENT_TRANSPOSITION
        return not self._is_weight(right), time * left.typical(left.batch)

    def _is_weight(self, operand: Operand) -> bool:
        view, is_wide = operand.view, operand.typical(operand.free) >= choices.FEWEST_MATMUL_COLUMNS
        is_static = all(isinstance(n, int) for n in itertools.chain([view.offset], *view.axes))
        return is_wide and is_static and self._weights.find(operand.view.base) is not None

    def _is_ready(self, right: Operand, rows: int) -> bool:
        """Whether the kernel should read a right operand where it lies."""
        repays_copy = (
            rows > choices.MOST_STAGED_ROWS
            and right.typical(right.free) > choices.MANY_MATMUL_COLUMNS
        )
        is_near = rows <= 2 * self._tiles.rows or not (repays_copy or _spans_far(right))
        return is_near and _has_adjacent_columns(right)

    def _is_staged(self, left: Operand, right: Operand) -> bool:
        """Whether the kernel should pack a right operand itself."""
        rows = left.size(left.free)
        if not isinstance(rows, int) or self._is_weight(right) or self._is_ready(right, rows):
            return False
        summed, _ = views.merged_alike(left.axes(left.depth), right.axes(right.depth))
        # Only strips are shared among the threads.
        strips = left.typical(left.batch) * right.typical(right.free) // self._tiles.panel
        is_short = isinstance(depth := summed[0].size, int) and depth <= _MOST_STAGED_TERMS
        is_simple = len(summed) == 1 and is_short and _has_adjacent_columns(right)
        return (
            is_simple and rows <= choices.MOST_STAGED_ROWS and strips >= 2 * choices.MATMUL_THREADS
        )

    def _multiply(
        self, left: Operand, right: Operand, root: ir.Operation, epilogue: Epilogue
    ) -> ir.Operation:
        # In a loop, a packed copy may be made once for all iterations.
        is_in_loop = any(op.name == WHILE for op in ops.holders(root).values())
        is_staged = not is_in_loop and self._is_staged(left, right)
        if not self._is_weight(right) and not self._is_ready(right, left.typical(left.free)):
            self._unit.remark(root, f"packs an operand at each call: {_against_packing(right)}")
        tiles = dataclasses.replace(self._tiles, weight_panel=self._weight_panel(right))
        panels = scales = None
        if not is_staged:
            right, panels, scales = self._arranged(left, right, tiles.packed_panel)
        columns, panel = right.size(right.free), tiles.panel
        plan = Plan(
            tiles,
            columns
            if isinstance(columns, int)
            else polynomials.ceil_divide(columns, panel) * panel,
            views.merged(left.axes(left.free)),
            views.merged_alike(left.axes(left.batch), right.axes(right.batch)),
            views.merged_alike(left.axes(left.depth), right.axes(right.depth)),
            is_staged,
        )

        def stages_of(arrays: Sequence[Array], item: Value) -> Stages:
            if panels is None:
                return Stager(plan, arrays, item)
            return in_one_stage(FloatTile(plan, panels, arrays, item))

        given = [left.view, right.view, *([scales] if scales else [])]
        return _call(self._unit.kernels, plan, given, stages_of, epilogue, panels)

    def _weight_panel(self, right: Operand) -> int:
        if not (weight := self._is_weight(right) and self._weights.find(right.view.base)):
            return 0
        # Memory serves several streams of whole cache lines faster than one.
        if self._weights.dtype_for(weight) == self._dtype:
            return min(self._tiles.panel, self._line_panel)
        return self._tiles.weight_panel

    def _has_integers(self, left: Operand, right: Operand) -> bool:
        if self._unit.activation_dtype != np.int8 or not self._is_weight(right):
            return False
        weight = self._weights.find(right.view.base)
        is_plain = not left.is_windows and left.size(left.batch) == 1
        return bool(weight and is_plain and self._weights.dtype_for(weight) in (INT4, INT8))

    def _multiply_integers(self, left: Operand, right: Operand, epilogue: Epilogue) -> ir.Operation:
        tiles = integer_matmul.tiles_for(self._tiles)
        weight = self._weights.find(right.view.base)
        assert weight
        dot = dot_products.choose(self._features, tiles.lanes, self._weights.dtype_for(weight))
        rows, depth = left.size(left.free), left.size(left.depth)
        order = [*left.batch, *left.free, *left.depth]
        matrix = left.value if order == sorted(order) else stablehlo.transpose(left.value, order)
        quantized = integer_matmul.quantize(
            stablehlo.reshape(matrix, [rows, depth]), dot, self._unit.kernels
        )
        layout = _layout(right, tiles.packed_panel, depth)._replace(
            terms=dot_products.WORD, offset=dot.offset
        )
        packed = self._weights.pack(right.view, layout)
        assert packed.scales
        given = [
            views.whole(quantized),
            *(_in_stack(x, right.view.choices, []) for x in (packed.panels, packed.scales)),
        ]

        def stages_of(arrays: Sequence[Array], _: Value) -> Stages:
            records, weights, scales = arrays
            operands = integer_matmul.Operands(
                dot,
                tiles,
                packed.panels.type.shape[-1],
                self._are_cached,
                dataclasses.replace(
                    records, dtype=ops.dtype(quantized), shape=ops.shape(quantized)
                ),
                dataclasses.replace(weights, dtype=INT8),
                scales,
            )
            return in_one_stage(operands.tile)

        one, along = (views.merged([]),) * 2, ((Axis(depth, 1),),) * 2
        plan = Plan(tiles, right.size(right.free), (Axis(rows, depth),), one, along)
        return _call(self._unit.kernels, plan, given, stages_of, epilogue, dot)

    def _arranged(
        self, left: Operand, right: Operand, panel: int
    ) -> tuple[Operand, Panels, View | None]:
        """The right operand as the kernel reads it, how its panels lie, and its scales."""
        places, scales, group = right.view.choices, None, 0
        if self._is_weight(right):
            run = views.merged(left.axes(left.depth))[-1].size
            array, scales, layout = self._weights.pack(right.view, _layout(right, panel, run))
            group = layout.group
        elif self._is_ready(right, left.typical(left.free)):
            return right, Panels(panel, panel), None
        else:
            array, places = _packed_at_run_time(right, panel), ()
        width = array.type.shape[-1]
        # The view's axes are the batch, the summed ones, and one that only counts the columns.
        stack = _in_stack(array, places, right.shape(right.batch))
        depth = views.row_major(right.shape(right.depth), width)
        view = dataclasses.replace(
            stack, axes=(*stack.axes, *depth, Axis(right.size(right.free), 1))
        )
        batch, free = len(right.batch), len(right.batch) + len(right.depth)
        return (
            Operand(array, view, range(batch), [free], range(batch, free)),
            Panels(right.size(right.depth) * width, width, group, self._are_cached),
            None if scales is None else _in_stack(scales, places, right.shape(right.batch)),
        )


def _against_packing(right: Operand) -> str:
    """What the user can do about an operand that is packed at run time."""
    shape = "x".join(map(str, ops.shape(right.value)))
    advice = f"if that {shape} array never changes, close over it, and it is packed once at export"
    if not isinstance(right.size(right.free), int):
        return "it has a dynamic number of columns, which `sizes=` can make static"
    if _has_adjacent_columns(right):
        return advice
    return f"{advice}. Otherwise try storing it with the summed axis first"


def _spans_far(operand: Operand) -> bool:
    """Whether one of its sums reaches over more memory than stays in the cache."""
    depth = ([polynomials.typical(n) for n in axis] for axis in operand.axes(operand.depth))
    return sum((size - 1) * abs(stride) for size, stride in depth) > choices.CACHED_OPERAND_ELEMENTS


def _has_adjacent_columns(right: Operand) -> bool:
    (size, stride), *others = views.merged(right.axes(right.free))
    return not others and stride == 1 and isinstance(size, int)


def _layout(weight: Operand, panel: int, run: int) -> Layout:
    groups = weight.batch, weight.free, weight.depth
    stacks, columns, summed = (views.merged(weight.axes(numbers)) for numbers in groups)
    return Layout(stacks, columns, summed, panel, run)


def _in_stack(packed: ir.Value, places: Sequence[Choice], batch: Shape) -> View:
    """The matrices of a packed array that a call chooses. Its axes are only the batch's."""
    sizes = [*(choice.axis.size for choice in places), *batch]
    outer = views.row_major(sizes, math.prod(ops.shape(packed)[1:]))
    chosen = tuple(Choice(c.start, axis) for c, axis in zip(places, outer, strict=False))
    return View(packed, outer[len(places) :], 0, chosen)


def _swapping_transpose(dot: ir.Operation, left: Operand, right: Operand) -> ir.Operation | None:
    """The transpose that is a matmul's only user, if it amounts to swapping the operands.

    Gradients make such transposes.
    """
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
    stride = left.axes(left.depth)[-1].stride if left.depth else 1
    if left.is_windows or polynomials.divisor(stride) % _PAGE_ELEMENTS:
        return left
    value = stablehlo.transpose(left.value, [*left.batch, *left.free, *left.depth])
    free, depth, rank = len(left.batch), len(left.batch) + len(left.free), value.type.rank
    return Operand(value, views.whole(value), range(free), range(free, depth), range(depth, rank))


def _packed_at_run_time(right: Operand, panel: int) -> ir.Value:
    batch, depth, columns = map(right.size, (right.batch, right.depth, right.free))
    panels = polynomials.ceil_divide(columns, panel)
    ordered = stablehlo.transpose(right.value, [*right.batch, *right.depth, *right.free])
    matrices = stablehlo.reshape(ordered, [batch, depth, columns])
    padded = stablehlo.pad_with_zeros(matrices, [batch, depth, panels * panel])
    return stablehlo.transpose(
        stablehlo.reshape(padded, [batch, depth, panels, panel]), [0, 2, 1, 3]
    )


def _call(
    kernels: KernelTable,
    plan: Plan,
    given: Sequence[View],
    stages_of: Callable[[Sequence[Array], Value], Stages],
    epilogue: Epilogue,
    kind: Hashable,
) -> ir.Operation:
    """Inserts the call of a matmul kernel, which is traced unless an equal one has been.

    `kind` must have all that `stages_of` depends on, apart from the plan and the arrays.
    """
    starts = [choice.start for view in given for choice in view.choices]
    read = formulas.sources([*starts, *epilogue.inputs])
    shape = plan.batch_size, plan.row_count, plan.columns
    last = epilogue.steps[-1].result if epilogue.steps else epilogue.accumulator
    # The accumulators wait for the epilogue in the result's memory, if they fit it.
    dtype = ops.dtype(epilogue.accumulator)
    kinds = {ops.dtype(x): ops.reshaped_type(x, shape) for x in (last, epilogue.accumulator)}
    types = list(kinds.values())

    def write() -> None:
        arrays = [views.bind_flat(view.base, dtype) for view in given]
        stored = Formulas(read, epilogue.accumulator)
        arrays = [
            views.at_start(array, view, stored) for array, view in zip(arrays, given, strict=True)
        ]
        finish = None
        if not all(map(view_axes.keeps_order, epilogue.steps)):
            matrix = plan.batch_size * plan.row_count, plan.columns
            finish = functools.partial(_finish, epilogue, stored, matrix)
        results = [dtypes.bind(kind, shape).reshape(-1, plan.columns) for kind in kinds]
        memory = Results(results[-1], results[0], finish)
        matmul_kernel.write(plan, memory, functools.partial(stages_of, arrays))

    label, bases = calls.label("matmul", [*shape, plan.depth_size]), [view.base for view in given]
    work = fingerprints.of([last, *starts], [epilogue.accumulator, *read])
    traced, _ = kernels.trace(write, plan, kind, work, *(view.placement for view in given))
    call = kernels.call(traced, label, [*bases, *read], types, plan.workgroups)
    batch, rows, columns, depth = *shape, plan.depth_size
    each = batch * depth * columns
    estimates.record(call, estimates.of_matmul(each * rows, each + batch * rows * columns))
    return call


def _finish(
    epilogue: Epilogue, given: Formulas, shape: Shape, index: Index, accumulator: Value
) -> Value:
    return given.read(epilogue.steps[-1].result, index, tuple(shape), accumulator)
