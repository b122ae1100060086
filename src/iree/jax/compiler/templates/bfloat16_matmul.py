"""The tile of a matmul of bfloat16, for CPUs that multiply two pairs of those in each lane.

Lowering widens both operands to float32. Here they are read as they were before that. The products
are exact and are summed in float32 either way, but subnormal numbers count as zero, as under XLA.
"""

import dataclasses
from collections.abc import Sequence

import ml_dtypes
import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, polynomials, stablehlo
from iree.jax.compiler.kernels import shuffles, summation, values
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS, Array, Variable
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.loops import support
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.float_matmul import BLOCK, Panels, offset_at, offset_of
from iree.jax.compiler.templates.matmul_kernel import Plan
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.prefetching import Prefetcher, Upcoming

BFLOAT16, PAIR = np.dtype(ml_dtypes.bfloat16), 2
_FLOAT32, _WORD = np.dtype(np.float32), np.dtype(np.uint32)


def intrinsic_for(machine: Machine) -> str | None:
    """The instruction that multiplies pairs, if it is faster than float32's.

    On Intel's CPUs with AMX, and on Apple's, it has half of float32's speed rather than twice that.
    """
    if "avx512bf16" in machine.features and "amx-bf16" not in machine.features:
        return "llvm.x86.avx512bf16.dpbf16ps.512"
    is_arm = machine.platform.architecture == "aarch64"
    if is_arm and "bf16" in machine.features and "apple" not in machine.code_options:
        return "llvm.aarch64.neon.bfdot"
    return None


def is_widened(value: ir.Value) -> bool:
    """Whether an array only rearranges one that was bfloat16, perhaps with zeros around it."""
    if (op := ops.producer(value)) is None or not op.operands:
        return False
    if op.name == "stablehlo.convert":
        return bool(ops.dtype(op.operands[0]) == BFLOAT16)
    if op.name == "stablehlo.pad":
        return ops.splat_value(op.operands[1]) == 0 and is_widened(op.operands[0])
    return support.is_view(op) and is_widened(op.operands[0])


def widens_an_operand(op: ir.Operation) -> bool:
    """Whether it converts bfloat16 for a matmul."""
    return op.name == "stablehlo.convert" and is_widened(op.result) and _is_multiplied(op.result)


def _is_multiplied(value: ir.Value) -> bool:
    users = ops.users(value)
    moves = (x for x in users if x.name == "stablehlo.pad" or support.is_view(x))
    is_operand = any(x.name == "stablehlo.dot_general" for x in users)
    return is_operand or any(_is_multiplied(x.result) for x in moves)


def narrowed(operand: Operand) -> Operand:
    """An operand that `is_widened`, as bfloat16."""
    value = _narrowed(operand.value)
    return dataclasses.replace(operand, value=value, view=views.of(value))


def _narrowed(value: ir.Value) -> ir.Value:
    op = value.owner.operation
    if op.name == "stablehlo.convert":
        return op.operands[0]
    x, *others = op.operands
    x = _narrowed(x)
    if op.name == "stablehlo.pad":
        others = [stablehlo.splat(ops.reshaped_type(x, []), 0)]
    attributes = {name: op.attributes[name] for name in op.attributes}
    return ops.build(op.name, ops.reshaped_type(x, ops.shape(value)), x, *others, **attributes)


def in_pairs(left: Operand) -> Operand | None:
    """A left operand as bfloat16 whose terms lie in adjacent pairs, if it can be that."""
    if not is_widened(left.value) or polynomials.divisor(left.size(left.depth)) % PAIR:
        return None
    narrow = narrowed(left)
    size, stride = views.merged(narrow.axes(narrow.depth))[-1]
    if stride == 1 and not polynomials.divisor(size) % PAIR:
        return narrow
    return None if left.is_windows else narrow.copied()


class PairTile:
    """Sums one tile of a matmul, two terms in each step. Its arrays are flat."""

    def __init__(
        self, plan: Plan, panels: Panels, arrays: Sequence[Array], item: Value, intrinsic: str
    ) -> None:
        self._plan, self._panels, self._intrinsic = plan, panels, intrinsic
        self._elements, self._weights = (
            dataclasses.replace(array, dtype=BFLOAT16_BITS) for array in arrays
        )
        self._left, self._right = (offset_of(item, axes) for axes in plan.batch)

    def __call__(
        self,
        rows: Sequence[Value],
        column: Number,
        spans: Sequence[Lanes],
        upcoming: Upcoming | None,
    ) -> list[list[Value]]:
        plan, (stride, panel, _, are_cached) = self._plan, self._panels
        lanes, streams = plan.tiles.lanes, plan.tiles.streams
        starts = [self._left + offset_of(row, plan.rows) for row in rows]
        firsts = [
            self._right + (column // panel + x.start // panel) * stride + x.start % panel * PAIR
            for x in spans
        ]
        # Panels are padded, so a short span can be summed as a whole vector.
        tile = [[Variable(values.filled(0, _FLOAT32, lanes)) for _ in spans] for _ in rows]
        prefetcher = Prefetcher(
            self._weights, stride, PAIR * panel, streams, upcoming, self._right, are_cached
        )
        *outer, run = (axis.size for axis in plan.depth[0])
        with summation.loops([*outer, run // PAIR], [x for row in tile for x in row], BLOCK) as at:
            left, right = (offset_at([*at[:-1], at[-1] * PAIR], axes) for axes in plan.depth)
            prefetcher.step([first + right for first in firsts[:: panel // lanes]])
            vectors = [self._weights[Lanes(first + right, PAIR * lanes)] for first in firsts]
            for start, totals in zip(starts, tile, strict=True):
                pairs = self._repeated(start + left)
                for total, vector in zip(totals, vectors, strict=True):
                    factors = (values.bitcast(x, BFLOAT16) for x in (pairs, vector))
                    total.value = values.intrinsic(
                        self._intrinsic, total.value, total.value, *factors
                    )
        return [
            [shuffles.part(total.value, 0, x.lanes) for total, x in zip(totals, spans, strict=True)]
            for totals in tile
        ]

    def _repeated(self, place: Number) -> Value:
        """The pair at a place of the left operand, in every lane."""
        halves = self._elements[Lanes(place, PAIR)]
        return shuffles.shuffled(halves, list(range(PAIR)) * self._plan.tiles.lanes)
