"""Finds the elementwise work after a product, which its kernel does while the sums are near."""

from dataclasses import dataclass

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.cpu import arithmetic, elements

_MOST_STEPS = 64
_MOST_INPUTS = 16


@dataclass(frozen=True)
class Epilogue:
    """`steps` turn `sums` into `result`, and nothing else uses what they compute on the way."""

    sums: ir.Value
    steps: tuple[ir.Operation, ...] = ()

    @property
    def result(self) -> ir.Value:
        return self.steps[-1].result if self.steps else self.sums

    @property
    def inputs(self) -> list[ir.Value]:
        own = {self.sums, *(step.result for step in self.steps)}
        return elements.sources(x for step in self.steps for x in step.operands if x not in own)


def after(sums: ir.Value) -> Epilogue:
    """The longest that ends in one float32 array."""
    best, block = Epilogue(sums), ops.home(sums)
    steps: list[ir.Operation] = []
    waiting = [(user, sums) for user in ops.users(sums)]
    while waiting and len(steps) < _MOST_STEPS and all(u.block == block for u, _ in waiting):
        step = ops.in_order(user for user, _ in waiting)[0]
        if not _keeps_places(step, sums):
            break
        steps.append(step)
        waiting = [pair for pair in waiting if pair[0] != step]
        if not waiting and ops.dtype(step.result) == np.float32:
            longer = Epilogue(sums, tuple(steps))
            if len(longer.inputs) > _MOST_INPUTS:
                break
            best = longer
        waiting += [(user, step.result) for user in ops.users(step.result)]
    return best


def _keeps_places(op: ir.Operation, sums: ir.Value) -> bool:
    is_reshape = op.name == "stablehlo.reshape" and elements.is_view(op)
    return bool(is_reshape or arithmetic.function_of(op)) and ops.size(op.result) == ops.size(sums)
