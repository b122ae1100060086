"""Refuses what IREE would compute wrongly, or fail on only once the module runs."""

from iree.compiler import ir

from iree.jax.compiler.ir import messages, ops, table
from iree.jax.compiler.ir.fft_calls import FFT_CALL
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels.calls import KERNEL_CALL
from iree.jax.compiler.link.checks import FAIL_CALL
from iree.jax.compiler.link.imports import IMPORT_CALL

# An attribute with which lowering refuses an operation, and gives its reason.
REFUSED = "iree_jax.refused"

_OUR_CALLS = FAIL_CALL, FFT_CALL, IMPORT_CALL, KERNEL_CALL
_REASONS = {
    **dict.fromkeys(table.named(Trait.COLLECTIVE), "a module runs on one device"),
    "stablehlo.rng": "it would draw the same numbers at every call. Use jax.random",
}


def refuse(module: ir.Module) -> None:
    for op in ops.find(module.operation):
        if reason := _reason(op):
            raise messages.refusal(op, f": {reason}")


def _reason(op: ir.Operation) -> str | None:
    if REFUSED in op.attributes:
        return str(op.attributes[REFUSED].value)
    is_ours = any(ops.is_call_to(op, name) for name in _OUR_CALLS)
    if op.name == "stablehlo.custom_call" and not is_ours:
        return f"it calls {op.attributes['call_target_name']}, which a module does not hold"
    return _REASONS.get(op.name)
