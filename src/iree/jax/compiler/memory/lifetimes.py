"""Keeps constants out of the results of branches and of iterations.

IREE infers one lifetime for all the buffers that such a result may be. A global or an argument
that meets a constant there gets a lifetime that its other uses reject.
"""

from collections.abc import Container

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.memory.copies import opaque_copy
from iree.jax.compiler.unit import Unit


def copy_constant_results(unit: Unit) -> None:
    constants = _constants(unit.module, unit.mutable)
    for op in ops.find(unit.module.operation, WHILE, *BRANCHES):
        for end in map(ops.terminator, op.regions[op.name == WHILE :]):
            for index, value in enumerate(end.operands):
                if value in constants:
                    with ir.InsertionPoint(end), end.location:
                        end.operands[index] = opaque_copy(value)


def _constants(module: ir.Module, mutable: Container[str]) -> set[ir.Value]:
    """The values that IREE may compute once, when the module is loaded."""
    found: set[ir.Value] = set()
    for op in ops.find(module.operation):
        known = [operand in found for operand in op.operands]
        if op.name == globals_.LOAD:
            is_constant = globals_.symbol_of(op) not in mutable
        elif op.name == "stablehlo.select":
            is_constant = known[0] and any(known[1:])
        else:
            is_constant = all(known) and op.name not in (WHILE, *BRANCHES)
        if is_constant:
            found.update(op.results)
    return found
