"""The kernel that computes new values of globals elementwise, over their old ones."""

import math
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import builder, statements
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array, when
from iree.jax.compiler.link import globals as globals_

_WORKGROUP_ELEMENTS = 2**14


def emit(
    operations: Sequence[ir.Operation],
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    lanes: int,
    kernels: KernelTable,
) -> ir.Operation:
    """Replaces operations whose outputs only stores use."""
    old, size = overwritten(outputs, inputs), ops.size(outputs[0])
    outputs = list(old | dict.fromkeys(outputs))
    given = list(dict.fromkeys([*old.values(), *elements.sources(inputs)]))
    with builder.building() as traced:
        stored = {value: elements.bind(value) for value in given}
        targets = {x: stored[old[x]] if x in old else elements.bind(x) for x in outputs}
        _write(targets, stored, size, lanes)
    with ir.InsertionPoint(operations[-1]), operations[-1].location:
        types, count = [x.type for x in outputs], math.ceil(size / _WORKGROUP_ELEMENTS)
        call = kernels.call(traced.finish(f"update_{size}"), given, types, [count], len(old))
    costs.record(call, sum(map(costs.of, operations)))
    for output, result in zip(outputs, call.results, strict=True):
        output.replace_all_uses_with(result)
    for op in reversed(operations):
        op.erase()
    return call


def overwritten(outputs: Sequence[ir.Value], read: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
    """For a new value, its global's old one, if that is read nowhere but at the same place."""
    stores = [user for x in outputs for user in ops.users(x) if user.name == globals_.STORE]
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
