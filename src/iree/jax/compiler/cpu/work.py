"""Estimates whether work gains from more threads than the caller's.

Times are nanoseconds on one core. They need only be right within a factor of about two.
"""

import math

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.cpu.elements import FREE
from iree.jax.compiler.kernels import calls

# What it costs to wake the workers and wait for them, twice over: two of them save half at best.
_WORTH_SHARING = 200_000
_MULTIPLICATION = 0.02
_ELEMENT = 0.1
_ELEMENT_IN_A_KERNEL = 1.0
_ESTIMATE = "iree_jax.nanoseconds"
_HANDS_ON = (*FREE, *(f"stablehlo.{name}" for name in ("case", "if", "reshape", "while")))


def is_small(module: ir.Module) -> bool:
    """Whether every function is best run on the calling thread."""
    return all(is_short(function.operation) for function in module.body.operations)


def is_short(root: ir.Operation) -> bool:
    return of(root) < _WORTH_SHARING


def of(root: ir.Operation) -> float:
    """The time of one pass through the operations under `root`, loops included."""
    return sum(map(_nanoseconds, ops.find(root)))


def of_product(multiplications: float, elements: float) -> float:
    return max(multiplications * _MULTIPLICATION, elements * _ELEMENT)


def record(call: ir.Operation, nanoseconds: float) -> None:
    """Notes the time of a kernel whose writer knows it."""
    call.attributes[_ESTIMATE] = ir.FloatAttr.get_f64(nanoseconds)


def _nanoseconds(op: ir.Operation) -> float:
    if _ESTIMATE in op.attributes:
        return float(op.attributes[_ESTIMATE].value)
    if not op.name.startswith("stablehlo.") or not op.results or op.name in _HANDS_ON:
        return 0
    sizes = [_elements(value) for value in (*op.operands, *op.results)]
    match op.name.removeprefix("stablehlo."):
        case "dot_general":
            return of_product(math.sqrt(math.prod(sizes)), sum(sizes))
        case "convolution":
            return of_product(sizes[1] * sizes[2] / op.result.type.shape[-1], sum(sizes))
        case "dynamic_update_slice":
            return sizes[1] * _ELEMENT
        case "custom_call":
            return sum(sizes[calls.updated_operands(op) : len(op.operands)]) * _ELEMENT_IN_A_KERNEL
        case "reduce" | "reduce_window":
            return sum(sizes) * _ELEMENT
    return sum(sizes[len(op.operands) :]) * _ELEMENT


def _elements(value: ir.Value) -> float:
    return math.inf if ops.is_dynamic(value) else math.prod(getattr(value.type, "shape", ()))
