"""Runs a loop whose turns are short inside one kernel.

IREE's host spends 15 to 100 microseconds on a turn, and a kernel only what the arithmetic takes.
"""

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.cpu import arithmetic, elements, sequences, work
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.sequences import Sequencer
from iree.jax.compiler.kernels import calls, writer
from iree.jax.compiler.rewrites.control_flow import WHILE

_MOST_OPERATIONS = 5000


def fuse(module: ir.Module, lanes: int) -> None:
    _fuse_within(module.operation, lanes)
    ops.erase_unused(module.operation, "tensor.from_elements", *elements.VIEWS)


def _fuse_within(parent: ir.Operation, lanes: int) -> None:
    blocks = [block for region in parent.regions for block in region.blocks]
    for op in [op.operation for block in blocks for op in block.operations]:
        if op.name == WHILE and op.results and _is_worth_fusing(op):
            _fuse(op, lanes)
        else:
            _fuse_within(op, lanes)


def _is_worth_fusing(loop: ir.Operation) -> bool:
    return (
        len(ops.find(loop)) <= _MOST_OPERATIONS
        and sequences.can_run(loop)
        and all(map(arithmetic.is_supported, captured := sequences.captured(loop)))
        and len(loop.operands) + len(captured) <= calls.MOST_ARRAYS
        and work.is_short(loop)
        and sequences.copies_little(loop)
    )


def _fuse(loop: ir.Operation, lanes: int) -> None:
    captured = sequences.captured(loop)
    with writer.writing() as text:
        carried = [elements.bind(value) for value in loop.operands]
        stored = {value: elements.bind(value) for value in captured}
        buffers = Buffers()
        Sequencer(stored, buffers, lanes).run_loop(loop, carried)
        scratch = buffers.bind_scratch()
    with ir.InsertionPoint(loop), loop.location:
        types = [*(result.type for result in loop.results), *scratch]
        call = calls.create("loop", text, [*loop.operands, *captured], types, [1], len(carried))
    # However long it takes, it has no use for a second thread.
    work.record(call, 0)
    ops.replace(loop, *call.results[: len(carried)])
