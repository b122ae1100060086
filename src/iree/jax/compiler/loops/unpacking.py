"""Reads a weight of low precision from its packed panels, one element at a time."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS
from iree.jax.compiler.loops import expressions, indices
from iree.jax.compiler.loops.expressions import apply, constant
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Expression
from iree.jax.compiler.loops.pieces import Read

# A custom call that stands for the weight. Its operands are the panels, the scales if there are
# any, and a place along each of `stacks`. Its attribute `ARRANGEMENT` is in JSON.
UNPACK_CALL, ARRANGEMENT = "iree_jax.unpack", "arrangement"

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


class Arrangement(NamedTuple):
    """The result's axes of the panels' batch, columns and terms, as in `layouts.Layout`."""

    stacks: Sequence[int]
    batch: Sequence[int]
    free: Sequence[int]
    depth: Sequence[int]
    panel: int
    run: int
    group: int
    offset: int


def element(call: ir.Operation, index: Indices, read: Read) -> Expression:
    form = Arrangement(*json.loads(call.attributes[ARRANGEMENT].value))
    operands, shape = list(call.operands), ops.shape(call.result)
    (panels, *scales), starts = (
        operands[: len(operands) - len(form.stacks)],
        operands[len(operands) - len(form.stacks) :],
    )
    item, column, term = (
        indices.ravel([index[a] for a in axes], [shape[a] for a in axes])
        for axes in (form.batch, form.free, form.depth)
    )
    chosen = [
        expressions.clamped(read(x, ()), n - 1) for x, n in zip(starts, form.stacks, strict=True)
    ]
    item = indices.ravel([*chosen, item], [*form.stacks, math.prod(shape[a] for a in form.batch)])
    outer, lane = (
        (item, indices.quotient(column, form.panel)),
        indices.remainder(column, form.panel),
    )
    width = ops.shape(panels)[-1]
    stored = read(panels, (*outer, term, indices.remainder(lane, width)))
    if not scales:
        return _widened(stored)
    steps = apply("convert", _INT32, stored)
    if width < form.panel:
        half = expressions.number(indices.quotient(lane, width), _INT32)
        shift = apply("multiply", _INT32, half, constant(4, _INT32))
        steps = apply("shift_right_arithmetic", _INT32, steps, shift)
        steps = apply("and", _INT32, steps, constant(15, _INT32))
        steps = apply("subtract", _INT32, steps, constant(form.offset, _INT32))
    runs, within = indices.quotient(term, form.run), indices.remainder(term, form.run)
    groups_of_run = math.ceil(form.run / form.group)
    group = indices.total([(runs, groups_of_run), (indices.quotient(within, form.group), 1)])
    scale = _widened(read(scales[0], (*outer, group, lane)))
    return apply("multiply", _FLOAT32, apply("convert", _FLOAT32, steps), scale)


def _widened(x: Expression) -> Expression:
    if x.dtype == BFLOAT16_BITS:
        x = apply("bitcast_convert", np.dtype(ml_dtypes.bfloat16), x)
    return apply("convert", _FLOAT32, x)
