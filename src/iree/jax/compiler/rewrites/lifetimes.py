"""Keeps constants and state from meeting in the result of a branch.

IREE infers one lifetime for all the buffers that such a result may be. A global that meets a
constant there gets the wrong one, and can then no longer be stored.
"""

from collections.abc import Container

from iree.compiler import ir

from iree.jax.compiler import globals as globals_
from iree.jax.compiler import ops
from iree.jax.compiler.copies import opaque_copy
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.rewrites.control_flow import BRANCHES, WHILE


def copy_constant_results(module: ir.Module, mutable: Container[str]) -> None:
    for function in ops.find(module.operation, "func.func"):
        accesses = ops.find(function, globals_.LOAD, globals_.STORE)
        if not any(globals_.symbol_of(access) in mutable for access in accesses):
            continue
        for branch in ops.find(function, *BRANCHES):
            for end in map(ops.terminator, branch.regions):
                for index, value in enumerate(end.operands):
                    if _may_be_constant(value, mutable):
                        with ir.InsertionPoint(end), end.location:
                            end.operands[index] = opaque_copy(value)


def _may_be_constant(value: ir.Value, mutable: Container[str]) -> bool:
    """IREE may fold most operations to a constant. Where it does not, the copy fuses."""
    op = ops.producer(value)
    if op is None or op.name in (WHILE, *BRANCHES, "stablehlo.dynamic_update_slice"):
        return False
    if op.name == globals_.LOAD:
        return globals_.symbol_of(op) not in mutable
    return not calls.updated_operands(op)
