"""Stores the weights of a GPU's matmuls in low precision. Each kernel unpacks what it reads.

They are rounded as for a CPU with the same options. The sums are always in float32.
"""

import itertools
import json

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops
from iree.jax.compiler.loops import unpacking
from iree.jax.compiler.templates import arranging, embeddings, matmul_operands, views
from iree.jax.compiler.templates.layouts import Layout
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.templates.quantizing import INT8, SHORT_GROUP
from iree.jax.compiler.unit import Unit


def pack(unit: Unit) -> None:
    weights = Weights(unit)
    group = SHORT_GROUP if unit.activation_dtype == INT8 else 0

    def layout_of(weight: Operand, run: int) -> Layout:
        return arranging.layout_of(weight, choices.GPU_WARP, run)._replace(group=group)

    gathers = embeddings.find(unit.module, weights)
    for dot in ops.find(unit.module.operation, "stablehlo.dot_general"):
        sides = [matmul_operands.of_dot(dot, side) for side in (0, 1)]
        if (side := next((x for x in (1, 0) if _is_rounded(sides[x], weights)), None)) is not None:
            other, weight = matmul_operands.in_memory_order(sides[1 - side], sides[side])
            run = views.merged(other.axes(other.depth))[-1].size
            _unpack(dot, side, weight, layout_of(weight, run), weights)
    for gather in gathers:
        table = Operand(gather.operands[0], views.of(gather.operands[0]), [], [0], [1])
        if _is_rounded(table, weights):
            own = layout_of(table, table.size(table.depth))
            _unpack(gather, 0, table, weights.layout_like(table.view, own) or own, weights)


def _is_rounded(operand: Operand, weights: Weights) -> bool:
    view = operand.view
    if not all(isinstance(n, int) for n in itertools.chain([view.offset], *view.axes)):
        return False
    if ops.dtype(operand.value) != np.float32 or not (weight := weights.find(view.base)):
        return False
    is_matrix = operand.size(operand.free) >= choices.FEWEST_MATMUL_COLUMNS
    is_matrix = is_matrix and operand.size(operand.depth) > 1
    return is_matrix and weights.dtype_for(weight) != weight.dtype


def _unpack(
    user: ir.Operation, side: int, weight: Operand, layout: Layout, weights: Weights
) -> None:
    panels, scales, layout = weights.pack(weight.view, layout)
    stacks = [choice.axis.size for choice in weight.view.choices]
    axes = map(list, (weight.batch, weight.free, weight.depth))
    form = stacks, *axes, layout.panel, layout.run, layout.group, layout.offset
    starts = (choice.start for choice in weight.view.choices)
    attributes = {
        "call_target_name": ir.StringAttr.get(unpacking.UNPACK_CALL),
        unpacking.ARRANGEMENT: ir.StringAttr.get(json.dumps(form)),
    }
    with ir.InsertionPoint(user), user.location:
        given = panels, *([] if scales is None else [scales]), *starts
        user.operands[side] = ops.build(
            "stablehlo.custom_call", weight.value.type, *given, **attributes
        )
