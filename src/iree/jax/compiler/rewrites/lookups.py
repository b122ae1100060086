"""Has each gather read from an array that exists in memory.

IREE fuses the work that computes a gather's table into the gather, and then cannot generate the
code if that work includes a slice with a stride or a computed offset.
"""

from iree.compiler import ir

from iree.jax.compiler import ops

_SLICES = ("stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.real_dynamic_slice")


def materialize_tables(module: ir.Module) -> None:
    for gather in ops.find(module.operation, "stablehlo.gather", "stablehlo.dynamic_gather"):
        table = gather.operands[0]
        fused = map(ops.producer, ops.fused_inputs(table))
        if any(op and op.name in _SLICES for op in fused):
            with ir.InsertionPoint(gather), gather.location:
                gather.operands[0] = ops.barrier(table)
