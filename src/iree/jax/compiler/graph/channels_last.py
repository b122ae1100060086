"""Keeps channels last from one convolution to the next, in a network that has them first.

Lowering transposes the input and the result of each such convolution. Moved past the elementwise
work in between, the two transposes cancel, and that work can join the convolution's kernel.
"""

from collections.abc import Sequence

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait

_TRANSPOSE, _CONCATENATE = "stablehlo.transpose", "stablehlo.concatenate"


def sink_transposes(module: ir.Module) -> None:
    # Convolutions, and what has been computed from them with channels last.
    known = {op.result for op in ops.find(module.operation, "stablehlo.convolution")}
    if not any(_order_of(user) for x in known for user in ops.users(x)):
        return
    for op in ops.find(module.operation, *table.named(Trait.ELEMENTWISE), _CONCATENATE):
        producers = filter(None, map(ops.producer, op.operands))
        orders = (_order_of(x) for x in producers if x.operands and x.operands[0] in known)
        order = next(filter(None, orders), None)
        # A bitcast may add or drop an axis.
        if not order or op.result.type.rank != len(order):
            continue
        back = list(map(int, np.argsort(order)))
        if not ops.is_unknown(op.result) and all(_is_free_in(back, x) for x in op.operands):
            with ir.InsertionPoint(op), op.location:
                known.add(moved := _moved(op, order, back))
                ops.replace(op, stablehlo.transpose(moved, order))


def _order_of(op: ir.Operation) -> list[int] | None:
    return list(op.attributes["permutation"]) if op.name == _TRANSPOSE else None


def _is_free_in(order: list[int], x: ir.Value) -> bool:
    """Whether transposing an operand adds no work, as when a convolution does that anyway."""
    if ops.is_unknown(x):
        return False
    if not x.type.rank or ops.is_splat(x) or any(_order_of(y) == order for y in ops.users(x)):
        return True
    if (op := ops.producer(x)) is None:
        return False
    is_repeated = op.name == "stablehlo.broadcast_in_dim" and ops.size(op.operands[0]) != ops.size(
        x
    )
    return is_repeated or _order_of(op) == list(np.argsort(order))


def _moved(op: ir.Operation, order: Sequence[int], back: Sequence[int]) -> ir.Value:
    """What the operation gives if its operands are transposed by `back`, which undoes `order`."""
    attributes = {name: op.attributes[name] for name in op.attributes}
    if op.name == _CONCATENATE:
        attributes["dimension"] = ops.integer(order[attributes["dimension"].value])
    result = ops.reshaped_type(op.result, [ops.shape(op.result)[axis] for axis in back])
    operands = (_transposed(x, order, back) if x.type.rank else x for x in op.operands)
    return ops.build(op.name, result, *operands, **attributes)


def _transposed(x: ir.Value, order: Sequence[int], back: Sequence[int]) -> ir.Value:
    op = ops.producer(x)
    if op and op.name == "stablehlo.broadcast_in_dim":
        axes = [order[axis] for axis in op.attributes["broadcast_dimensions"]]
        return stablehlo.broadcast(op.operands[0], [ops.shape(x)[axis] for axis in back], axes)
    return op.operands[0] if op and _order_of(op) == order else stablehlo.transpose(x, back)
