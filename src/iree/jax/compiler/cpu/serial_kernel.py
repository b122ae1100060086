"""The kernels that run on one thread: a whole loop, or a run of small operations."""

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements, serial_code
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.serial_code import Sequencer
from iree.jax.compiler.ir import fingerprints, ops
from iree.jax.compiler.ir.control_flow import WHILE
from iree.jax.compiler.kernels.calls import KernelTable


def emit(root: ir.Operation, lanes: int, kernels: KernelTable) -> ir.Operation:
    """Replaces a loop, whose operands are updated in place, or the holder of a region."""
    captured, is_loop = serial_code.captured(root), root.name == WHILE

    def write() -> list[ir.Type]:
        carried = [elements.bind(value) for value in root.operands]
        stored = {value: elements.bind(value) for value in captured}
        results = [elements.bind(value) for value in root.results[len(carried) :]]
        buffers = Buffers(is_serial=True)
        sequencer = Sequencer(stored, buffers, lanes, kernels)
        if is_loop:
            sequencer.run_loop(root, carried)
        else:
            sequencer.run_block(root.regions[0].blocks[0], results)
        return buffers.bind_scratch()

    traced, scratch = kernels.trace(write, fingerprints.of_regions(root, captured))
    with ir.InsertionPoint(root), root.location:
        given, types = [*root.operands, *captured], [*root.results.types, *scratch]
        label = "loop" if is_loop or ops.find(root, WHILE) else "serial"
        call = kernels.call(traced, label, given, types, 1, len(root.operands))
    costs.record(call, costs.of(root))
    ops.replace(root, *call.results[: len(root.results)])
    return call
