"""Compiles a loop twice if its sizes decide whether an iteration is short. Each call chooses."""

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, serial_code
from iree.jax.compiler.fusion import small
from iree.jax.compiler.ir import ops, polynomials
from iree.jax.compiler.ir.control_flow import WHILE


def version_loops(module: ir.Module) -> None:
    for loop in reversed(ops.find(module.operation, WHILE)):
        if not loop.results or serial_code.against_loop(loop):
            continue
        time = costs.shareable(loop)
        if not isinstance(time, int) and polynomials.least(time) < costs.WORTH_SHARING:
            with ir.InsertionPoint(loop), loop.location:
                _split(loop, polynomials.apply("<", time, costs.WORTH_SHARING))


def _split(loop: ir.Operation, is_short: ops.Size) -> None:
    """The first version keeps all threads, and the second is to become one kernel."""
    choice = ops.sizes([is_short], ir.Type.parse("tensor<i32>"))
    branch = ir.Operation.create("stablehlo.case", list(loop.results.types), [choice], regions=2)
    on_host, in_kernel = (region.blocks.append() for region in branch.regions)
    for old, new in zip(loop.results, branch.results, strict=True):
        old.replace_all_uses_with(new)
    copy = loop.clone(ip=ir.InsertionPoint(in_kernel)).operation
    copy.attributes[small.SHORT] = ir.UnitAttr.get()
    on_host.append(loop)
    for block, version in ((on_host, loop), (in_kernel, copy)):
        ir.Operation.create(
            "stablehlo.return", [], list(version.results), ip=ir.InsertionPoint(block)
        )
