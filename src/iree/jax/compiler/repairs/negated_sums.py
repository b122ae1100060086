"""Turns a reduction that subtracts its terms back into one that adds them.

IREE makes it from a sum of negations, as in the gradient of `log_softmax`, and then cannot share it
among a GPU's threads.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.repairs import formulas


def restore(module: ir.Module) -> None:
    for op in formulas.find(module.operation, "arith.subf", "arith.subi"):
        nest = op.parent
        if nest.name == "linalg.generic" and "reduction" in str(nest.attributes["iterator_types"]):
            accumulators = list(op.block.arguments)[-len(nest.results) :]
            if op.operands[0] in accumulators:
                ops.replace(op, formulas.evaluate(_add_negation, *op.operands))


def _add_negation(total: Value, term: Value) -> Number:
    """In forms that IREE does not simplify."""
    return total + (term * -1 if term.is_float else (term ^ -1) + 1)
