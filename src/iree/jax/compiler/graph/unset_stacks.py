"""Spares a scan's outputs their filling with zeros, since the scan writes every element."""

from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.graph.scans import Scan
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.kernels import dtypes
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.loops import support
from iree.jax.compiler.unit import Unit


def leave(unit: Unit) -> None:
    for loop in ops.find(unit.module.operation, WHILE):
        scan = Scan.of(loop)
        positions = [i for i in range(len(loop.operands)) if scan and _is_overwritten(scan, i)]
        if positions:
            with ir.InsertionPoint(loop), loop.location:
                arrays = _unset([loop.operands[i] for i in positions], unit.kernels)
            for position, array in zip(positions, arrays, strict=True):
                loop.operands[position] = array


def _is_overwritten(scan: Scan, position: int) -> bool:
    if not scan.stacking(position) or support.unsupported(stack := scan.body.arguments[position]):
        return False
    return bool(ops.size(stack) * ops.dtype(stack).itemsize >= choices.SMALLEST_UNSET_STACK)


def _unset(models: list[ir.Value], kernels: KernelTable) -> list[ir.Value]:
    """Arrays like these, as the results of a kernel that writes nothing."""

    def write() -> None:
        for model in models:
            dtypes.bind(ops.dtype(model), ops.shape(model))

    types = [model.type for model in models]
    call = kernels.call(kernels.trace(write, *types)[0], "unset", [], types, 1)
    estimates.record(call, 0)
    return list(call.results)
