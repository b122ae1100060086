"""Keeps transposes off reductions with several results, such as `argmax`.

IREE folds a transpose into the operation before it, and then loses that operation's other results.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait

_MOVES_NO_FURTHER = ("stablehlo.custom_call", "stablehlo.optimization_barrier")


def shield_from_transposes(module: ir.Module) -> None:
    for op in ops.find(module.operation, *table.named(Trait.REDUCTION)):
        for result in op.results if len(op.results) > 1 else ():
            if result.type.rank > 1 and _is_transposed(result):
                with ir.InsertionPoint.after(op), op.location:
                    held = stablehlo.barrier(result)
                result.replace_all_uses_except(held, held.owner.operation)


def _is_transposed(array: ir.Value) -> bool:
    """Whether an array is transposed, directly or after elementwise operations.

    IREE moves a transpose across those.
    """
    pending = [array]
    seen: set[ir.Operation] = set()
    while pending:
        for user in set(ops.users(pending.pop())) - seen:
            seen.add(user)
            if user.name == "stablehlo.transpose":
                return True
            if len(user.results) == 1 and user.name not in _MOVES_NO_FURTHER:
                is_alike = getattr(user.result.type, "shape", None) == array.type.shape
                pending += [user.result] * is_alike
    return False
