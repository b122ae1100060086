"""Estimates how long work takes, and so whether it gains from more threads than the caller's.

Times are nanoseconds on one core. They need only be right within a factor of about two.
"""

import dataclasses
import math

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.unit import Remark, Unit

# What it costs to wake the workers and wait for them, twice over: two of them save half at best.
_WORTH_SHARING = 200_000
_MULTIPLICATION = 0.02
_ELEMENT = 0.1
_ELEMENT_IN_A_KERNEL = 1.0
_ESTIMATE = "iree_jax.nanoseconds"
_SERIAL = "iree_jax.serial"
_HANDS_ON = (*table.named(Trait.FREE | Trait.CONTROL_FLOW), "stablehlo.reshape")


def choose_threading(unit: Unit) -> None:
    """A module whose functions are all short runs on the calling thread."""
    assert unit.machine
    functions = ops.find(unit.module.operation, "func.func")
    if all(map(is_short, functions)):
        platform = dataclasses.replace(unit.machine.platform, driver="local-sync")
        unit.machine = dataclasses.replace(unit.machine, platform=platform)
        reason = f"no call has {describe(_WORTH_SHARING)} of work that threads could share"
        unit.remarks.append(Remark(f"runs on the calling thread: {reason}"))


def is_short(root: ir.Operation) -> bool:
    """However long a serial kernel takes, it has no use for a second thread."""
    shared = (op for op in ops.find(root) if _SERIAL not in op.attributes)
    return sum(map(of_operation, shared)) < _WORTH_SHARING


def of(root: ir.Operation) -> float:
    """The time of one pass through the operations under `root`, loops included."""
    return sum(map(of_operation, ops.find(root)))


def describe(nanoseconds: float) -> str:
    if math.isinf(nanoseconds):
        return "a time that depends on sizes"
    if nanoseconds < 100:
        return "under 0.1 µs"
    return f"about {float(f'{nanoseconds / 1000:.2g}'):,.10g} µs"


def of_matmul(multiplications: float, elements: float) -> float:
    return max(multiplications * _MULTIPLICATION, elements * _ELEMENT)


def count(size: ops.Size) -> float:
    return size if isinstance(size, int) else math.inf


def record(call: ir.Operation, nanoseconds: float, is_serial: bool = False) -> None:
    """Notes the time of a kernel whose writer knows it."""
    if is_serial:
        call.attributes[_SERIAL] = ir.UnitAttr.get()
    call.attributes[_ESTIMATE] = ir.FloatAttr.get_f64(nanoseconds)


def of_operation(op: ir.Operation) -> float:
    if _ESTIMATE in op.attributes:
        return float(op.attributes[_ESTIMATE].value)
    if not op.name.startswith("stablehlo.") or not op.results or op.name in _HANDS_ON:
        return 0
    sizes = [_elements(value) for value in (*op.operands, *op.results)]
    match op.name.removeprefix("stablehlo."):
        case "dot_general":
            return of_matmul(math.sqrt(math.prod(sizes)), sum(sizes))
        case "convolution":
            return of_matmul(sizes[1] * sizes[2] / op.result.type.shape[-1], sum(sizes))
        case "dynamic_update_slice":
            return sizes[1] * _ELEMENT
        case "custom_call":
            return sum(sizes[calls.updated_operands(op) : len(op.operands)]) * _ELEMENT_IN_A_KERNEL
        case "reduce":
            return sum(sizes) * _ELEMENT
    return sum(sizes[len(op.operands) :]) * _ELEMENT


def _elements(value: ir.Value) -> float:
    return math.inf if ops.is_dynamic(value) else math.prod(getattr(value.type, "shape", ()))
