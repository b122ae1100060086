"""The passes over the loop IR, which take all that the templates have left."""

import functools
import math
from collections.abc import Callable

from iree.jax.compiler import bugs, choices
from iree.jax.compiler.fusion import launches, merging, storage, updates, writing
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.loops import statements, verifier
from iree.jax.compiler.loops.lowering import Lowering
from iree.jax.compiler.loops.nodes import Array
from iree.jax.compiler.loops.statements import Block, Compute, Function
from iree.jax.compiler.schedule import costs
from iree.jax.compiler.schedule.gpu import splitting
from iree.jax.compiler.unit import FUSED, Unit


def may_fuse(unit: Unit) -> bool:
    """False once a fused kernel has failed."""
    return bool(unit.machine and unit.machine.is_tuned) and FUSED not in unit.refused


def _on_blocks(rewrite: Callable[[Unit, Function], Block]) -> Callable[[Unit], None]:
    @functools.wraps(rewrite)
    def run(unit: Unit) -> None:
        with bugs.reporting("a fused kernel", lambda: bugs.frames_in(unit.module), [FUSED]):
            unit.loops = [x._replace(block=rewrite(unit, x)) for x in unit.loops]

    return run


def lower(unit: Unit) -> None:
    for op in ops.find(unit.module.operation, *ops.FUNCTIONS):
        if op.regions[0].blocks:
            lowering = Lowering(unit.kernels)
            unit.loops.append(Function(op, lowering.region(op.regions[0]), lowering.sources))


@_on_blocks
def narrow_updates(_: Unit, function: Function) -> Block:
    return updates.narrow(function.block)


@_on_blocks
def choose_storage(unit: Unit, function: Function) -> Block:
    most = math.inf if unit.is_for_cpu else choices.GPU_MOST_FUSED_ARRAYS
    return storage.decide(function.block, storage.Limits(most_arrays=most))


@_on_blocks
def split_reductions(_: Unit, function: Function) -> Block:
    return splitting.split_reductions(function.block)


@_on_blocks
def split_wide(_: Unit, function: Function) -> Block:
    return splitting.split_wide(function.block)


@_on_blocks
def merge_nests(unit: Unit, function: Function) -> Block:
    most = math.inf if unit.is_for_cpu else choices.GPU_MOST_ARRAYS
    return merging.merge(function.block, _heirs(unit, function), most)


@_on_blocks
def group_launches(unit: Unit, function: Function) -> Block:
    if not (may_fuse(unit) and unit.is_for_cpu):
        return launches.one_by_one(function.block)
    block = launches.group(function.block, lambda x, text: unit.remark(x.op, text))
    _remark_on_storage(unit, block)
    return block


def write_kernels(unit: Unit) -> None:
    def write(unit: Unit, function: Function) -> Block:
        verifier.verify(function.block, function.sources)
        writing.Writer(unit, function.op, function.sources).write(function.block)
        return function.block

    _on_blocks(write)(unit)
    unit.loops = []


def _heirs(unit: Unit, function: Function) -> dict[Array, Array]:
    """For each large global and donated argument, its new value."""
    stores = (x for x in function.block.statements if x.op.name == globals_.STORE)
    stored = {globals_.symbol_of(x.op): x.in_memory[0] for x in stores}
    found = {}
    for array, value in function.sources.items():
        if value in unit.donated:
            found[array] = function.block.results[unit.donated[value]]
        op = None if value is None else ops.producer(value)
        if op and op.name == globals_.LOAD and globals_.symbol_of(op) in stored:
            found[array] = stored[globals_.symbol_of(op)]
    return {
        old: new
        for old, new in found.items()
        if isinstance(old.size, int) and old.size >= choices.SMALLEST_UPDATED_STATE
        if (old.dtype, old.size) == (new.dtype, new.size) and old not in stored.values()
    }


def _remark_on_storage(unit: Unit, block: Block) -> None:
    """Says why each large array passes through memory between two of our kernels."""
    for statement in block.statements:
        for inner in statement.blocks:
            if not isinstance(statement, statements.Fused):
                _remark_on_storage(unit, inner)
                continue
            for x in inner.statements:
                is_long = not costs.is_under(costs.of_statement(x), choices.WORTH_A_TEAM)
                is_kept = not set(statement.results).isdisjoint(x.results)
                if (
                    isinstance(x, Compute)
                    and is_long
                    and is_kept
                    and x.reason not in storage.NEEDED
                ):
                    unit.remark(x.op, f"is stored, not computed where it is read: {x.reason}")
