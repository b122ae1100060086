"""Turns the calls of kernels into IREE's executables and dispatches."""

import collections
import itertools

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.portable import stream
from iree.jax.compiler.unit import Unit


def outline(unit: Unit) -> None:
    alike, launches = collections.defaultdict(list), itertools.count()
    for call in calls.find(unit.module.operation):
        alike[call.attributes["kernel"]].append(call)
    for number, group in enumerate(alike.values()):
        first, kernel = group[0], unit.kernels[group[0]]
        # IREE links all kernels into one library, so the names must differ.
        name = f"{kernel.label}_{number}"
        symbol = f"{name}$kernel"
        parsed = ir.Module.parse(stream.executable(kernel, symbol, name, len(first.operands) - 1))
        ops.run_passes(parsed, "canonicalize,cse")
        ops.relocate(executable := parsed.body.operations[0].operation, first.location)
        unit.module.body.append(executable)
        for call in group:
            with ir.InsertionPoint(call), call.location:
                entry_point = ir.SymbolRefAttr.get([symbol, name])
                ops.replace(call, *_dispatch(call, entry_point, next(launches)))


def _dispatch(call: ir.Operation, entry_point: ir.Attribute, launch: int) -> list[ir.Value]:
    """Inserts the dispatch for a call. No two in a module have the same number `launch`.

    IREE merges dispatches that are equal once it has folded their operands, though their
    results may be updated apart. The number keeps them apart. It is in the workload,
    which costs nothing at run time, because IREE drops attributes on the way.
    """
    arrays = [ops.signless(operand) for operand in call.operands[:-1]]
    count, *sizes = map(ops.index, size_math.elements(call.operands[-1]))
    dynamic = sum(size < 0 for result in call.results for size in result.type.shape)
    of_results, used = sizes[:dynamic], sizes[dynamic:]
    of_arrays = [size for x in arrays for size in ops.shape_of(x) if not isinstance(size, int)]
    types = [ops.signless_type(result.type) for result in call.results]
    workload = [count, ops.index(launch)]
    dispatch = ops.segmented("flow.dispatch", types, workload, arrays + used, of_arrays, of_results)
    dispatch.attributes["entry_points"] = ir.ArrayAttr.get([entry_point])
    ties = (i if i < calls.updated_operands(call) else -1 for i in range(len(call.results)))
    dispatch.attributes["tied_operands"] = ops.indices(ties)
    pairs = zip(dispatch.results, call.results, strict=True)
    return [ops.cast(new, old.type) for new, old in pairs]
