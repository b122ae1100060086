"""Rewrites of StableHLO that keep IREE right, or make it fast."""

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.rewrites import control_flow


def normalize(module: ir.Module) -> None:
    """Leaves one function, `main`, in the form that the other rewrites expect."""
    for composite in ops.find(module.operation, "stablehlo.composite"):
        types = [result.type for result in composite.results]
        callee = {"callee": composite.attributes["decomposition"]}
        with ir.InsertionPoint(composite), composite.location:
            call = ir.Operation.create("func.call", types, list(composite.operands), callee)
        ops.replace(composite, *call.results)
    ops.run_passes(module, "inline{default-pipeline=},symbol-dce")
    for convert in ops.find(module.operation, "stablehlo.convert"):
        if convert.operands[0].type == convert.result.type:
            ops.replace(convert, convert.operands[0])
    control_flow.forward_unchanged_values(module.operation)
    ops.run_passes(module, "cse")
