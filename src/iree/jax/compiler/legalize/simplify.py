"""Brings a program to the form that the other passes expect."""

from iree.compiler import ir

from iree.jax.compiler.ir import control_flow, ops


def simplify(module: ir.Module) -> None:
    for convert in ops.find(module.operation, "stablehlo.bitcast_convert", "stablehlo.convert"):
        if convert.operands[0].type == convert.result.type:
            ops.replace(convert, convert.operands[0])
    module.context.allow_unregistered_dialects = True
    for call in ops.find_calls(module.operation, ops.WINDOWS):
        with ir.InsertionPoint(call), call.location:
            name = ops.DYNAMIC_FORMS[ops.WINDOWS] if ops.is_dynamic(call.result) else ops.WINDOWS
            steps = {x: call.attributes[x] for x in ("axes", "strides", "dilations")}
            operands = call.operands[: 1 + ops.is_dynamic(call.result)]
            ops.replace(call, ops.build(name, call.result.type, *operands, **steps))
    control_flow.forward_unchanged_values(module.operation)
    ops.run_passes(module, "cse")


def merge_equal(module: ir.Module) -> None:
    """IREE would, after ownership has taken two equal results for buffers of their own."""
    ops.run_passes(module, "cse")


def cancel_casts(module: ir.Module) -> None:
    """IREE can crash on a chain of casts that cancel."""
    ops.run_passes(module, "reconcile-unrealized-casts")
