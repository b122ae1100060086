"""Has each gather read from an array that exists in memory.

IREE fuses the work that computes a gather's table into the gather, and then cannot generate the
code if that work includes a slice with a stride or a computed offset.
"""

from iree.compiler import ir

from iree.jax.compiler import ops

_SLICES = ("stablehlo.slice", "stablehlo.dynamic_slice")
# Fusion stops at these.
_IN_MEMORY = (
    "stablehlo.case",
    "stablehlo.custom_call",
    "stablehlo.dot_general",
    "stablehlo.dynamic_update_slice",
    "stablehlo.optimization_barrier",
    "stablehlo.while",
)


def materialize_tables(module: ir.Module) -> None:
    for gather in ops.find(module.operation, "stablehlo.gather"):
        table = gather.operands[0]
        if _may_fuse_a_slice(table):
            with ir.InsertionPoint(gather), gather.location:
                gather.operands[0] = ops.barrier(table)


def _may_fuse_a_slice(table: ir.Value) -> bool:
    pending, seen = [table], {table}
    while pending:
        op = ops.producer(pending.pop())
        if op is not None and op.name in _SLICES:
            return True
        if op is not None and op.name not in _IN_MEMORY:
            sources = {value for value in op.operands if getattr(value.type, "rank", 0)} - seen
            seen |= sources
            pending += sources
    return False
