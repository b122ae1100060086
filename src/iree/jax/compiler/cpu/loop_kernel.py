"""The kernel that runs a whole loop on one thread."""

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements, serial_code
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.serial_code import Sequencer
from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import builder
from iree.jax.compiler.kernels.calls import KernelTable


def emit(loop: ir.Operation, lanes: int, kernels: KernelTable) -> ir.Operation:
    captured = serial_code.captured(loop)
    with builder.building() as traced:
        carried = [elements.bind(value) for value in loop.operands]
        stored = {value: elements.bind(value) for value in captured}
        buffers = Buffers()
        Sequencer(stored, buffers, lanes, kernels).run_loop(loop, carried)
        scratch = buffers.bind_scratch()
    with ir.InsertionPoint(loop), loop.location:
        given, types = [*loop.operands, *captured], [*loop.results.types, *scratch]
        call = kernels.call(traced.finish("loop"), given, types, [1], len(carried))
    costs.record(call, costs.of(loop), is_serial=True)
    ops.replace(loop, *call.results[: len(carried)])
    return call
