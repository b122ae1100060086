"""Reads what consumes a chain's matrix, and sees through the blocks that long sums are cut into.

Lowering pads a long summed axis, splits it in two, sums each block, and then adds up the blocks.
A chain cuts its own blocks, so it takes all of that as one plain sum.
"""

from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.fusion.chains import layouts
from iree.jax.compiler.ir import contractions, ops, reductions, stablehlo
from iree.jax.compiler.ir.reductions import Reduction


class Contraction(NamedTuple):
    """A matmul, of which the matrix is the operand number `side`."""

    side: int
    ours: contractions.Axes
    theirs: contractions.Axes
    other: ir.Value


class Use(NamedTuple):
    """`result` is what becomes of `matrix`. Unless it is a sum, `kind` is None."""

    matrix: ir.Value
    result: ir.Value
    kind: Reduction | Contraction | None


def plain(op: ir.Operation, matrix: ir.Value) -> Use:
    if op.name != "stablehlo.dot_general":
        return Use(matrix, op.result, reductions.read(op))
    side = int(op.operands[0] != matrix)
    ours, theirs = (contractions.axes(op, i) for i in (side, 1 - side))
    return Use(matrix, op.result, Contraction(side, ours, theirs, op.operands[1 - side]))


def in_blocks(pad: ir.Operation) -> list[Use] | None:
    """The long sums that a pad begins, if it has no other use."""
    if pad.name != "stablehlo.pad" or not (split := _only_user(pad.result, "stablehlo.reshape")):
        return None
    found = [_long_sum(user, split.result) for user in ops.users(split.result)]
    return [use for use in found if use] if all(found) else None


def _long_sum(op: ir.Operation, blocks: ir.Value) -> Use | None:
    is_near = len(op.results) == 1 and op.block == ops.home(blocks)
    barrier = _only_user(op.result, layouts.BARRIER) if is_near else None
    if not barrier or not (total := _only_user(barrier.result, "stablehlo.reduce")):
        return None
    match plain(op, blocks).kind, reductions.read(total):
        case Reduction([inner], "add"), Reduction([axis], "add") if inner == axis + 1:
            matrix = _before_blocks(blocks, axis)
            return matrix and Use(matrix, total.result, Reduction([axis], "add", 0))
        case Contraction(side, ours, theirs, other), Reduction([0], "add"):
            if not all(x.batch and x.depth == [x.batch[0] + 1] for x in (ours, theirs)):
                return None
            matrix, other = (
                _before_blocks(blocks, ours.batch[0]),
                _before_blocks(other, theirs.batch[0]),
            )
            if (
                matrix
                and other
                and ops.shape(matrix)[ours.batch[0]] == ops.shape(other)[theirs.batch[0]]
            ):
                return Use(
                    matrix, total.result, Contraction(side, _joined(ours), _joined(theirs), other)
                )
    return None


def _before_blocks(blocks: ir.Value, axis: int) -> ir.Value | None:
    """The array whose `axis` was padded with zeros at its end, and split into that and the next."""
    split = ops.producer(blocks)
    pad = ops.producer(split.operands[0]) if split and split.name == "stablehlo.reshape" else None
    if not pad or pad.name != "stablehlo.pad" or ops.splat_value(pad.operands[1]) != 0:
        return None
    (low, high, between), shape = stablehlo.padding(pad), ops.shape(blocks)
    merged = *shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]
    if ops.shape(pad.result) != merged or high.pop(axis) < 0 or any(low + high + between):
        return None
    return pad.operands[0]


def _joined(axes: contractions.Axes) -> contractions.Axes:
    """An operand's axes before its first batch axis was split from the summed one."""
    first, *others = axes.batch
    batch, free = ([a - (a > first) for a in part] for part in (others, axes.free))
    return contractions.Axes(batch, free, [first])


def _only_user(value: ir.Value, name: str) -> ir.Operation | None:
    match ops.users(value):
        case [user] if user.name == name and user.block == ops.home(value):
            return user if len(user.results) == 1 else None
    return None
