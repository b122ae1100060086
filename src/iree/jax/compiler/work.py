"""Estimates whether a program gains from more threads than the caller's."""

import math

from iree.compiler import ir

from iree.jax.compiler import ops

# Waking the workers costs about as much as this many multiplications, or elements moved.
_LARGE_PRODUCT = 2**21
_LARGE_ARRAY = 2**17


def is_small(module: ir.Module) -> bool:
    """Whether every operation is so short that it is best run on the calling thread."""
    for op in ops.find(module.operation):
        sizes = [_elements(value) for value in (*op.operands, *op.results)]
        if op.name in ("stablehlo.dot_general", "stablehlo.convolution"):
            if max(sizes) >= _LARGE_ARRAY or math.sqrt(math.prod(sizes)) >= _LARGE_PRODUCT:
                return False
        elif op.name == "stablehlo.dynamic_update_slice":
            if sizes[1] >= _LARGE_ARRAY:
                return False
        elif op.name.startswith("stablehlo.") and op.results and op.name not in _ONLY_HANDS_ON:
            touched = sizes if op.name in _READS_ALL else sizes[len(op.operands) :]
            if max(touched) >= _LARGE_ARRAY:
                return False
    return True


_ONLY_HANDS_ON = tuple(
    f"stablehlo.{name}" for name in ("case", "if", "optimization_barrier", "reshape", "while")
)
_READS_ALL = ("stablehlo.custom_call", "stablehlo.reduce", "stablehlo.reduce_window")


def _elements(value: ir.Value) -> float:
    return math.inf if ops.is_dynamic(value) else math.prod(getattr(value.type, "shape", ()))
