"""Does the elementwise updates of large globals in place, as an optimizer's step needs.

IREE would write each to a new buffer, which doubles the memory that passes through the caches.
"""

import math
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import globals as globals_
from iree.jax.compiler import ops
from iree.jax.compiler.cpu import arithmetic, elements, work
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.kernels import calls, statements, writer
from iree.jax.compiler.kernels.statements import Array, when

_SMALLEST = _WORKGROUP_ELEMENTS = 2**14
_MOST_STEPS = 100


def fuse(module: ir.Module, lanes: int) -> None:
    for function in ops.find(module.operation, "func.func"):
        for group in _groups(function.regions[0].blocks[0]):
            _fuse(group, lanes)
    ops.erase_unused(module.operation, *elements.VIEWS)


def _groups(block: ir.Block) -> list[list[ir.Operation]]:
    """Connected elementwise operations, in their order, that only each other and stores use."""
    groups: dict[ir.Operation, list[ir.Operation]] = {}
    order = {op.operation: place for place, op in enumerate(block.operations)}
    for op in reversed(order):
        if arithmetic.function_of(op) and ops.size(op.result) >= _SMALLEST:
            users = [user for user in ops.users(op.result) if user.name != globals_.STORE]
            if ops.is_used(op.result) and all(user in groups for user in users):
                joined = list({op}.union(*(groups[user] for user in users)))
                groups |= dict.fromkeys(joined, joined)
    distinct = {id(group): sorted(group, key=order.__getitem__) for group in groups.values()}
    return [group for group in distinct.values() if len(group) <= _MOST_STEPS]


def _fuse(group: Sequence[ir.Operation], lanes: int) -> None:
    own = {op.result for op in group}
    read = dict.fromkeys(x for op in group for x in op.operands if x not in own)
    stores = [user for op in group for user in ops.users(op.result) if user.name == globals_.STORE]
    overwritten = _overwritten(stores, list(read))
    outputs = list(overwritten | dict.fromkeys(store.operands[0] for store in stores))
    given = list(dict.fromkeys([*overwritten.values(), *elements.sources(read)]))
    if not overwritten or len(given) + len(outputs) > calls.MOST_ARRAYS:
        return
    size = ops.size(outputs[0])
    with writer.writing() as text:
        stored = {value: elements.bind(value) for value in given}
        targets = [
            stored[overwritten[x]] if x in overwritten else elements.bind(x) for x in outputs
        ]
        _write(dict(zip(outputs, targets, strict=True)), stored, size, lanes)
    with ir.InsertionPoint(group[-1]), group[-1].location:
        types, count = [x.type for x in outputs], math.ceil(size / _WORKGROUP_ELEMENTS)
        call = calls.create(f"update_{size}", text, given, types, [count], len(overwritten))
    work.record(call, sum(map(work.of, group)))
    for store in stores:
        store.operands[0] = call.results[outputs.index(store.operands[0])]
    for op in reversed(group):
        op.erase()


def _overwritten(
    stores: Sequence[ir.Operation], read: Sequence[ir.Value]
) -> dict[ir.Value, ir.Value]:
    """For a new value, its global's old one, if that is read nowhere but at the same place."""
    loads = [x for x in read if (op := ops.producer(x)) and op.name == globals_.LOAD]
    moved = elements.sources(x for x in read if x not in loads)
    old = {globals_.symbol_of(x.owner.operation): x for x in loads if x not in moved}
    symbols = {globals_.symbol_of(store): store.operands[0] for store in stores}
    return {new: old[symbol] for symbol, new in symbols.items() if symbol in old}


def _write(
    targets: dict[ir.Value, Array], stored: dict[ir.Value, Array], size: int, lanes: int
) -> None:
    def write_part(length: int) -> None:
        for span in statements.cover(statements.workgroup() * _WORKGROUP_ELEMENTS, length, lanes):
            reader, index = Reader(stored), (span if span.count > 1 else span.start,)
            # All are computed before any old value is lost.
            new = [reader.read_as(value, (size,), index) for value in targets]
            for target, value in zip(targets.values(), new, strict=True):
                elements.store(target.reshape(size), index, value)

    whole, rest = divmod(size, _WORKGROUP_ELEMENTS)
    with when(statements.workgroup() < whole):
        write_part(_WORKGROUP_ELEMENTS)
    with when(statements.workgroup() == whole):
        write_part(rest)
