"""Traces the kernel of one statement. Each element of a nest has a thread, or a part of a group."""

import contextlib
import math
from collections.abc import Sequence

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.values import Number
from iree.jax.compiler.loops import indices
from iree.jax.compiler.loops.nodes import Axis, Scan
from iree.jax.compiler.loops.statements import Compute, Fused, Nest
from iree.jax.compiler.schedule import kernel, order, shaping, stores
from iree.jax.compiler.schedule.arrays import Arrays
from iree.jax.compiler.schedule.evaluation import Memory
from iree.jax.compiler.schedule.gpu import contractions, reductions
from iree.jax.compiler.schedule.reductions import NestScope, Running


def write(fused: Fused, has_groups: bool) -> kernel.Interface:
    """Without groups, no thread waits for another, so they can be run one after another."""
    (statement,) = fused.block.statements
    assert isinstance(statement, Compute)

    def write_nests(arrays: Arrays) -> Size:
        (first, *others), memory, locate = statement.nests, arrays.memory, arrays.locate_own
        if has_groups and first.reductions and not others and not _serial_axes(first):
            flat = shaping.flattened(first, locate)
            for writer in (contractions.write, reductions.write):
                if (workgroups := writer(flat, memory)) is not None:
                    return workgroups
        return _write_apart(statement.nests, memory, locate)

    return kernel.write_alone(fused.block, statement, write_nests)


def _write_apart(nests: Sequence[Nest], memory: Memory, locate: shaping.Locate) -> Size:
    """Each thread is a workgroup of its own, and each nest has a range of them."""
    first: Size = 0
    for nest in nests:
        serial, own = _serial_axes(nest), statements.workgroup() - first
        count = math.prod(x.size for x in nest.axes if x not in serial)
        with statements.when((own >= 0) & (own < count)) if nests[1:] else contextlib.nullcontext():
            _write_thread(shaping.flattened(nest, locate), serial, memory, own)
        first += count
    return first


def _write_thread(nest: Nest, serial: Sequence[Axis], memory: Memory, thread: Number) -> None:
    parallel = order.dimensions([x for x in nest.axes if x not in serial], nest.nodes, ())
    scope = NestScope(memory, nest).at_position(parallel, thread)
    scope.hoist(nest.roots if serial else ())
    scan = next((x for x in nest.nodes if isinstance(x, Scan)), None)
    with statements.scope():
        running = scan and Running(scan, lanes=1)
        with statements.loops([x.size for x in serial]) as steps:
            inner = scope.nested(dict(zip(serial, steps, strict=True)))
            if scan and running:
                inner.known[scan] = running.add(inner.value(scan.term), lanes=1)
            stores.write(nest.stores, inner)


def _serial_axes(nest: Nest) -> list[Axis]:
    """Those that a thread loops over: a scan's, and a scatter's places and overlapping windows."""
    if not nest.ordered:
        return list(shaping.scanned_axes(nest))
    return [x for x in nest.axes if not all(indices.of(x) in y.index for y in nest.stores)]
