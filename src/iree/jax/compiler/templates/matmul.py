"""Gives matmuls to `matmul_kernel`, in the orientation and with the tile that suit it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops, polynomials, stablehlo
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.kernels.values import Value
from iree.jax.compiler.loops import support
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.templates import (
    arranging,
    bfloat16_matmul,
    integer_matmul,
    matmul_call,
    matmul_operands,
    views,
)
from iree.jax.compiler.templates.arranging import Arranger
from iree.jax.compiler.templates.bfloat16_matmul import BFLOAT16, PAIR, PairTile
from iree.jax.compiler.templates.float_matmul import FloatTile
from iree.jax.compiler.templates.matmul_call import Epilogue
from iree.jax.compiler.templates.matmul_kernel import Plan, Stages, in_one_stage
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.templates.quantizing import INT4, INT8
from iree.jax.compiler.templates.staging import Stager
from iree.jax.compiler.unit import Unit

_PAGE_ELEMENTS = 1024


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


class Planner:
    """Plans and emits the matmuls that are summed in `dtype`.

    Lowering leaves none that are summed in under 32 bits.
    """

    def __init__(self, unit: Unit, weights: Weights, tiles: Tiles, dtype: np.dtype[Any]) -> None:
        assert unit.machine
        self._unit, self._weights = unit, weights
        self._arranger = Arranger(weights, tiles, dtype)
        self._pairs = bfloat16_matmul.intrinsic_for(unit.machine) if dtype == np.float32 else None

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

    def against_fusing(self, op: ir.Operation) -> str | None:
        """Why an elementwise operation is better left to the next matmul than to an epilogue."""
        is_read_through = self._pairs and bfloat16_matmul.widens_an_operand(op)
        return "the next matmul reads bfloat16 as it is" if is_read_through else None

    def emit(self, matmul: Matmul, epilogue: Epilogue) -> ir.Operation:
        *replaced, last = matmul.root, *epilogue.steps
        with ir.InsertionPoint(last), matmul.root.location:
            call = self._multiply(matmul, epilogue)
            result, columns = call.results[0], matmul.right.size(matmul.right.free)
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
        time: float = rows * depth * math.ceil(columns / self._arranger.tiles.lanes)
        if not self._arranger.is_weight(right) and not self._arranger.is_ready(right, rows):
            if rows < choices.FEWEST_MATMUL_COLUMNS:
                return None
            is_adjacent = views.merged(right.axes(right.free))[-1].stride == 1
            time += (
                columns
                * depth
                * (choices.ELEMENT_COPY if is_adjacent else choices.ELEMENT_TRANSPOSITION)
            )
        if left.spans_far and left.axes(left.depth)[-1].stride != 1:
            time += rows * depth * choices.ELEMENT_TRANSPOSITION
        return not self._arranger.is_weight(right), time * left.typical(left.batch)

    def _multiply(self, matmul: Matmul, epilogue: Epilogue) -> ir.Operation:
        arranger, left, right = self._arranger, matmul.left, matmul.right
        has_integers = self._unit.activation_dtype == INT8 and integer_matmul.takes(left)
        if (
            has_integers
            and arranger.is_weight(right)
            and arranger.weight_dtype(right) in (INT4, INT8)
        ):
            operands = self._unit, self._weights, arranger.tiles, left, right
            return integer_matmul.multiply(*operands, epilogue)
        left, right = matmul_operands.in_memory_order(left, right)
        rows = left.typical(left.free)
        if not arranger.is_weight(right) and not arranger.is_ready(right, rows):
            advice = arranging.against_packing(right)
            self._unit.remark(matmul.root, f"packs an operand at each call: {advice}")
        if call := self._multiply_pairs(left, right, epilogue):
            return call
        if right.typical(right.free) >= choices.MANY_MATMUL_COLUMNS:
            left = _without_cache_conflicts(left)
        # In a loop, a packed copy may be made once for all iterations.
        is_in_loop = any(op.name == WHILE for op in ops.holders(matmul.root).values())
        if not is_in_loop and arranger.is_staged(left, right):
            return self._multiply_staged(left, _widened_on_reading(right), epilogue)
        if arranger.are_few(rows) and not arranger.is_weight(right):
            right = _widened_on_reading(right)
        return self._multiply_floats(left, right, epilogue)

    def _multiply_floats(self, left: Operand, right: Operand, epilogue: Epilogue) -> ir.Operation:
        right, tiles, panels, scales = self._arranger.arrange(left, right)
        plan = _plan(tiles, left, right)

        def stages_of(arrays: Sequence[Array], item: Value) -> Stages:
            return in_one_stage(FloatTile(plan, panels, arrays, item))

        given = [left.view, right.view, *([scales] if scales else [])]
        return matmul_call.insert(self._unit.kernels, plan, given, stages_of, epilogue, panels)

    def _multiply_staged(self, left: Operand, right: Operand, epilogue: Epilogue) -> ir.Operation:
        tiles = dataclasses.replace(self._arranger.tiles, weight_panel=0)
        plan = dataclasses.replace(_plan(tiles, left, right), is_staged=True)
        given, stages_of = [left.view, right.view], functools.partial(Stager, plan)
        return matmul_call.insert(self._unit.kernels, plan, given, stages_of, epilogue, None)

    def _multiply_pairs(
        self, left: Operand, right: Operand, epilogue: Epilogue
    ) -> ir.Operation | None:
        """Multiplies with the CPU's dot products of bfloat16, unless they would not serve."""
        arranger, intrinsic = self._arranger, self._pairs
        if arranger.is_weight(right):
            is_suited = arranger.weight_dtype(right) == BFLOAT16
        else:
            has_few_rows = arranger.are_few(left.typical(left.free))
            is_suited = not has_few_rows and bfloat16_matmul.is_widened(right.value)
        if not (intrinsic and is_suited and (paired := bfloat16_matmul.in_pairs(left))):
            return None
        narrow = right if arranger.is_weight(right) else bfloat16_matmul.narrowed(right)
        right, tiles, panels, _ = arranger.arrange(paired, narrow, PAIR)
        plan = _plan(tiles, paired, right)

        def stages_of(arrays: Sequence[Array], item: Value) -> Stages:
            return in_one_stage(PairTile(plan, panels, arrays, item, intrinsic))

        given, kind = [paired.view, right.view], (panels, intrinsic)
        return matmul_call.insert(self._unit.kernels, plan, given, stages_of, epilogue, kind)


def _plan(tiles: Tiles, left: Operand, right: Operand) -> Plan:
    if not isinstance(columns := right.size(right.free), int):
        columns = polynomials.ceil_divide(columns, tiles.panel) * tiles.panel
    return Plan(
        tiles,
        columns,
        views.merged(left.axes(left.free)),
        views.merged_alike(left.axes(left.batch), right.axes(right.batch)),
        views.merged_alike(left.axes(left.depth), right.axes(right.depth)),
    )


def _widened_on_reading(right: Operand) -> Operand:
    """Reads a right operand that was bfloat16 as that, if the kernel can. That saves a copy."""
    if not bfloat16_matmul.is_widened(right.value):
        return right
    narrow = bfloat16_matmul.narrowed(right)
    return narrow if narrow.view.axes == right.view.axes else right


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
    return left.copied()
