"""Makes each loop that may run long inside a kernel end once the stop flag is set.

A kernel cannot fail, so it leaves its loop early with unfinished values. `stops` keeps those out
of the state, and the runtime out of the results.
"""

import math
from collections.abc import Container

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements
from iree.jax.compiler.fusion import small
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.kernels import values
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.link.globals import Global
from iree.jax.compiler.unit import Unit
from iree.jax.format.arrays import ArraySpec

_NAME = "iree_jax$stop"
# `stops` turns its loads into the flag that the runtime sets.
FLAG = Global(_NAME, _NAME, ArraySpec.of(np.zeros(1, np.int32)), None, mutable=True)
# A loop that is sure to end sooner is left as it is.
_LONG = 20_000 * costs.MICROSECOND


def add(unit: Unit) -> None:
    for function in ops.find(unit.module.operation, "func.func"):
        if loops := [loop for loop in ops.find(function, WHILE) if _needs_poll(loop, unit)]:
            unit.globals[FLAG.symbol] = FLAG
            with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]), function.location:
                flag = globals_.load(FLAG)
            for loop in loops:
                end = ops.terminator(loop.regions[0])
                with ir.InsertionPoint(end), loop.location:
                    end.operands[0] = _unless_set(flag, end.operands[0], unit)


def _needs_poll(loop: ir.Operation, unit: Unit) -> bool:
    if not loop.results or _longest_time(loop) <= _LONG or small.against_one_thread(loop):
        return False
    # A kernel that reads only constants runs once, at load. The flag would keep it in each call.
    outermost = [op for op in ops.holders(loop).values() if op.name == WHILE][-1]
    return small.is_small(outermost) or not _reads_only_constants(outermost, unit.mutable)


def _reads_only_constants(root: ir.Operation, mutable: Container[str]) -> bool:
    pending, seen = [root], {root}
    while pending:
        op = pending.pop()
        if op.name == globals_.LOAD and globals_.symbol_of(op) in mutable:
            return False
        for producer in map(ops.producer, ops.inputs(op)):
            if producer is None:
                return False
            if producer not in seen:
                seen.add(producer)
                pending.append(producer)
    return True


def _unless_set(flag: ir.Value, truth: ir.Value, unit: Unit) -> ir.Value:
    """Calls a kernel, which fusion then writes into the loop's own."""

    def write() -> None:
        (memory,), given = elements.bind(flag).planes, elements.bind(truth)
        start = values.constant(0)
        now = values.define("load_volatile", [start], FLAG.spec.dtype, buffers=(memory,))
        elements.bind(truth)[()] = given[()] & (now == 0)

    traced, _ = unit.kernels.trace(write)
    return unit.kernels.call(traced, "poll", [flag, truth], [truth.type], 1).result


def _longest_time(op: ir.Operation) -> float:
    """An estimate in picoseconds, with all iterations. It is infinite if only a call can tell."""
    time = costs.of_operation(op)
    blocks = (block for region in op.regions for block in region.blocks)
    inside = sum(_longest_time(x.operation) for block in blocks for x in block.operations)
    if op.name == WHILE:
        return max(_iterations(op), 1) * max(inside, 1)
    return inside + (time if isinstance(time, int) else math.inf)


def _iterations(loop: ir.Operation) -> float:
    """How often a loop runs that counts by ones between two constants, as a scan does."""
    test, body = (region.blocks[0] for region in loop.regions)
    less = ops.producer(ops.terminator(loop.regions[0]).operands[0])
    if not less or less.name != "stablehlo.compare" or less.operands[0].owner != test:
        return math.inf
    index = ir.BlockArgument(less.operands[0]).arg_number
    step = ops.producer(ops.terminator(loop.regions[1]).operands[index])
    if (
        ops.dtype(less.operands[0]).kind != "i"
        or "LT" not in str(less.attributes["comparison_direction"])
        or not (step and step.name == "stablehlo.add" and step.operands[0] == body.arguments[index])
    ):
        return math.inf
    bounds = loop.operands[index], less.operands[1], step.operands[1]
    start, stop, stride = map(size_math.constant, bounds)
    return math.inf if start is None or stop is None or stride != 1 else stop - start
