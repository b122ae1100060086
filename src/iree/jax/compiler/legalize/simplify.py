"""Brings a program to the form that the other passes expect."""

from iree.compiler import ir

from iree.jax.compiler.ir import control_flow, ops


def simplify(module: ir.Module) -> None:
    for convert in ops.find(module.operation, "stablehlo.bitcast_convert", "stablehlo.convert"):
        if convert.operands[0].type == convert.result.type:
            ops.replace(convert, convert.operands[0])
    control_flow.forward_unchanged_values(module.operation)
    ops.run_passes(module, "cse")


def cancel_casts(module: ir.Module) -> None:
    """IREE can crash on a chain of casts that cancel."""
    ops.run_passes(module, "reconcile-unrealized-casts")
