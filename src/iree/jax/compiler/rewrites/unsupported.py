"""Refuses what IREE would compute wrongly, or fail on only once the module runs."""

from iree.compiler import ir

from iree.jax.compiler import diagnostics, ops
from iree.jax.compiler.kernels.calls import KERNEL_CALL
from iree.jax.compiler.rewrites.dynamic.movement import WINDOWS_CALL
from iree.jax.compiler.rewrites.imports import IMPORT_CALL

# An attribute with which lowering refuses an operation, and gives its reason.
REFUSED = "iree_jax.refused"

_COLLECTIVES = ("all_gather", "all_reduce", "all_to_all", "collective_permute", "reduce_scatter")
_REASONS = {
    **{f"stablehlo.{name}": "a module runs on one device" for name in _COLLECTIVES},
    "stablehlo.rng": "it would draw the same numbers at every call. Use jax.random",
}


def refuse(function: ir.Operation) -> None:
    for op in ops.find(function):
        if reason := _reason(op):
            raise diagnostics.refusal(op, f": {reason}")


def _reason(op: ir.Operation) -> str | None:
    if REFUSED in op.attributes:
        return str(op.attributes[REFUSED].value)
    is_ours = any(ops.is_call_to(op, name) for name in (IMPORT_CALL, KERNEL_CALL, WINDOWS_CALL))
    if op.name == "stablehlo.custom_call" and not is_ours:
        return f"it calls {op.attributes['call_target_name']}, which a module does not hold"
    return _REASONS.get(op.name)
