"""Makes copies wherever IREE would share a buffer wrongly. That is slow, and plainly right."""

from collections.abc import Container

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.copies import opaque_copy
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.unit import Unit


def copy_before_updates(module: ir.Module) -> None:
    """IREE misses other names of a buffer that it updates: an argument's, a constant's, a global's.

    It also writes all pads with the same computed value into one buffer.
    """
    for op in ops.find(module.operation):
        places = list(range(calls.updated_operands(op)))
        places += [1] * (op.name == "stablehlo.pad" and not ops.is_splat(op.operands[1]))
        for place in places:
            with ir.InsertionPoint(op), op.location:
                op.operands[place] = opaque_copy(op.operands[place])


def copy_constant_results(unit: Unit) -> None:
    """Keeps constants out of the results of branches and iterations, and out of mutable globals.

    IREE infers one lifetime for all the buffers that a result or a global may be. A global or an
    argument that meets a constant there gets a lifetime that its other uses reject.
    """
    constants = _constants(unit.module, unit.mutable)
    holders = [
        ops.terminator(region)
        for op in ops.find(unit.module.operation, WHILE, *BRANCHES)
        for region in op.regions[op.name == WHILE :]
    ]
    stores = ops.find(unit.module.operation, globals_.STORE)
    # IREE fills a new buffer for each user of a splat.
    holders += (store for store in stores if not ops.is_splat(store.operands[0]))
    for holder in holders:
        for index, value in enumerate(holder.operands):
            if value in constants:
                with ir.InsertionPoint(holder), holder.location:
                    holder.operands[index] = opaque_copy(value)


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
