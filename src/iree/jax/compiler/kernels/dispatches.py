"""Turns the calls of kernels into IREE's executables and dispatches."""

import collections
import itertools

from iree.compiler import ir

from iree.jax.compiler.cpu import costs
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.kernels import calls, printer
from iree.jax.compiler.unit import Executable, Unit

# In a grid of 16 workgroups or more, IREE's CPU workers claim eight at a time, so 24 would be
# shared 16 to 8. Where that matters, only every eighth workgroup gets work.
_CLAIM, _UNEVEN_GRIDS = 8, range(16, 512)
# On a CPU, all kernels share this executable, since IREE sets up its passes anew for each one.
SHARED = "iree_jax$kernels"


def outline(unit: Unit) -> None:
    is_cpu = bool(unit.machine and unit.machine.has_vectors)
    has_workers = bool(unit.machine and is_cpu and unit.machine.platform.driver == "local-task")
    alike = collections.defaultdict(list)
    for call in calls.find(unit.module.operation):
        count = calls.workgroups(call)
        spacing = _CLAIM if has_workers and (count is None or count in _UNEVEN_GRIDS) else 1
        alike[call.attributes["kernel"], spacing].append(call)
    entry_points, locations, launches = collections.defaultdict(list), {}, itertools.count()
    for number, ((_, spacing), group) in enumerate(alike.items()):
        first, kernel = group[0], unit.kernels[group[0]]
        # IREE links all kernels into one library, so the names must differ.
        name = f"{kernel.label}_{number}"
        symbol, locations[name] = SHARED if is_cpu else f"{name}$kernel", first.location
        operands = len(first.operands) - 1
        entry_points[symbol].append(printer.entry_point(kernel, name, is_cpu, operands, spacing))
        keys = unit.regions.get(first.attributes["kernel"], [])
        unit.executables[name] = Executable(keys, costs.of(first))
        for call in group:
            with ir.InsertionPoint(call), call.location:
                entry_point = ir.SymbolRefAttr.get([symbol, name])
                ops.replace(call, *_dispatch(call, entry_point, next(launches)))
    for symbol, texts in entry_points.items():
        parsed = ir.Module.parse(printer.executable(symbol, texts))
        ops.run_passes(parsed, "canonicalize,cse")
        for part in parts(executable := parsed.body.operations[0].operation):
            ops.relocate(part, locations[part.attributes["sym_name"].value])
        unit.module.body.append(executable)


def parts(executable: ir.Operation) -> list[ir.Operation]:
    """The declarations of its kernels, and their functions."""
    *exports, inner, _ = executable.regions[0].blocks[0].operations
    return [op.operation for op in (*exports, *inner.regions[0].blocks[0].operations)]


def _dispatch(call: ir.Operation, entry_point: ir.Attribute, launch: int) -> list[ir.Value]:
    """Inserts the dispatch for a call. No two in a module have the same number `launch`.

    IREE merges dispatches that are equal once it has folded their operands, but `ownership` has
    taken their results for separate buffers. The number keeps them apart. It is in the workload,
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
