"""Decides whether the kernel of a chain suits one, and inserts its call."""

import dataclasses
import math

from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.named_axes import Axes, Axis, Named, reshaped, sizes, without
from iree.jax.compiler.ir.polynomials import typical
from iree.jax.compiler.kernels import calls, dtypes
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.chains import kernel, terms
from iree.jax.compiler.templates.chains.plan import Placement, Plan
from iree.jax.compiler.templates.chains.terms import Chain, Dot, Given, Reduce, Term
from iree.jax.compiler.templates.views import View


def plan_of(chain: Chain, tiles: Tiles) -> Plan | str:
    """The kernel's plan for a chain, or why the kernel does not take it."""
    if len(chain.columns) > 1 or (plan := Plan.of(chain, tiles)) is None:
        return "its axes are not those of attention"
    operands = chain.factors
    if plan.dtype.kind != "f" or any(x.dtype != plan.dtype for x in (*operands, *plan.dots)):
        return "its matmuls are not all of one type of floats"
    if not all(_is_along_one_axis(plan, x) for x in plan.sinks):
        return "it has a matmul that runs neither along its rows nor along its columns"
    if any(plan.row in x.axes and plan.column in x.axes for x in operands):
        return "its axes are not those of attention"
    if any(plan.width(x) not in range(2, choices.WIDEST_CHAIN_OPERAND + 1) for x in operands):
        return f"its heads are dynamic, or longer than {choices.WIDEST_CHAIN_OPERAND}"
    if not all(_fits_a_slot(plan, x) for sweep in plan.sweeps for x in sweep.stored):
        return "it keeps numbers that its matmuls' dtype cannot hold"
    if min(typical(plan.row.size), typical(plan.column.size)) < choices.SHORTEST_CHAIN_AXIS:
        return "it has few rows or columns"
    width = sum(plan.width(x) for x in plan.sinks if plan.sums_rows(x))
    # Each part has sums of its own, which must stay small beside the matrix.
    if (
        typical(plan.parts) > 1
        and typical(plan.parts) * width > typical(plan.steps) * plan.block * 4
    ):
        return "it has too few rows for threads to share"
    return plan


def _is_along_one_axis(plan: Plan, sink: Term) -> bool:
    return not isinstance(sink, Dot) or set(sink.summed) in (
        {plan.column},
        {*plan.groups, plan.row},
    )


def _fits_a_slot(plan: Plan, term: Term) -> bool:
    held = dtypes.computed_as(term.dtype)
    return held.itemsize < plan.dtype.itemsize or held == plan.dtype


def emit(plan: Plan, kernels: KernelTable) -> tuple[ir.Operation, list[Named]]:
    """Inserts the call, and returns it with the array of each sink."""
    operands, placer = {x for dot in plan.dots for x in dot.operands}, _Placer(plan)
    given = {
        x: placer.operand(x) if x in operands else placer.elements(x)
        for x in terms.walk(plan.sinks)
        if isinstance(x, Given)
    }
    orders = [_result_axes(plan, sink) for sink in plan.sinks]
    kinds = [(x.dtype, sizes(axes)) for x, axes in zip(plan.sinks, orders, strict=True)]
    kinds.append((plan.dtype, [plan.workgroups * sum(plan.scratch)]))

    def write() -> None:
        arrays: dict[Term, tuple[Array, Placement]] = {}
        for term, (view, placement) in given.items():
            flat = views.bind_flat(view.base, dtypes.computed_as(term.dtype))
            arrays[term] = dataclasses.replace(flat, offset=view.offset), placement
        *results, scratch = (dtypes.bind(*kind).reshape(-1) for kind in kinds)
        kernel.write(
            plan, kernel.Memory(arrays, dict(zip(plan.sinks, results, strict=True)), scratch)
        )

    places = ((view.placement, *x.strides.items(), x.is_blocked) for view, x in given.values())
    traced, _ = kernels.trace(write, plan, terms.fingerprint(plan.sinks), *places)
    rows = plan.items * math.prod(sizes(plan.groups)) * plan.row.size
    call = kernels.call(
        traced,
        calls.label("chain", [rows, plan.column.size]),
        [view.base for view, _ in given.values()],
        [ops.array_type(shape, ir.Type.parse(ops.element_type(x))) for x, shape in kinds],
        plan.workgroups,
    )
    pairs, depth = rows * plan.column.size, sum(max(map(plan.width, x.operands)) for x in plan.dots)
    estimates.record(call, estimates.of_matmul(pairs * depth, len(plan.sweeps) * pairs))
    found = map(Named, call.results, orders)
    return call, [_finished(plan, *pair) for pair in zip(plan.sinks, found, strict=True)]


def _result_axes(plan: Plan, sink: Term) -> Axes:
    """The axes of the kernel's result. Those that only the kernel has are numbered below zero."""
    if plan.sums_rows(sink):
        return *plan.batch, Axis(-1, plan.parts), plan.column, *plan.inner(sink)
    if plan.is_output(sink):
        return *plan.batch, *plan.groups, Axis(-1, plan.blocks), plan.column, Axis(-2, plan.block)
    return *plan.batch, *plan.groups, plan.row, *plan.inner(sink)


def _finished(plan: Plan, sink: Term, result: Named) -> Named:
    """Does what the kernel leaves of a sum: it adds the parts, or combines the rows."""
    own = [axis for axis in result.axes if axis.number < 0]
    if not isinstance(sink, Reduce):
        is_whole = plan.parts == 1
        return (
            Named.of(result.value, without(result.axes, own))
            if is_whole
            else result.reduced(own, "add", 0)
        )
    result = result.reduced(without(sink.summed, [plan.row]), sink.combiner, sink.start)
    if plan.is_output(sink):
        outer = without(result.axes, own)
        rows = result.arranged((*outer, *own))
        padded = reshaped(rows, [*sizes(outer), plan.blocks * plan.block])
        axes = *outer, plan.row
        result = Named(stablehlo.window(padded, [0] * len(axes), sizes(axes)), axes)
    return result.reduced(sink.summed, sink.combiner, sink.start)


class _Placer:
    """Finds the given arrays in memory, and copies those that lie badly for the kernel."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._arranged: dict[tuple[ir.Value, tuple[int, ...]], ir.Value] = {}

    def operand(self, term: Given) -> tuple[View, Placement]:
        plan, inner = self._plan, self._plan.inner(term)
        outer = tuple(
            x for x in (*plan.batch, *plan.groups, plan.row, plan.column) if x in term.axes
        )
        # Two matmuls that read one array share its copy.
        if (key := (term.value, tuple(map(term.axes.index, outer + inner)))) not in self._arranged:
            arranged = Named.of(term.value, term.axes).arranged(outer + inner)
            self._arranged[key] = reshaped(arranged, [*sizes(outer), plan.width(term)])
        view = views.of(self._arranged[key])
        *_, lines, elements = view.axes
        # Each block reads all columns, so those must stay in the cache together.
        is_near = typical(lines.size * lines.stride) <= choices.CACHED_OPERAND_ELEMENTS
        is_dense = lines.stride == elements.size
        if view.choices or elements.stride != 1 or not (plan.row in outer or is_near or is_dense):
            view = views.whole(self._arranged[key])
        return view, _placement(outer, view)

    def elements(self, term: Given) -> tuple[View, Placement]:
        plan, named = self._plan, Named.of(term.value, term.axes)
        if plan.row not in term.axes or plan.column not in term.axes:
            view = views.whole(named.value)
            return view, _placement(term.axes, view)
        outer = without(term.axes, (plan.row, plan.column))
        shape, rank = sizes(outer), len(outer)
        matrices = named.arranged((*outer, plan.row, plan.column))
        padded = stablehlo.pad_with_zeros(
            matrices, [*shape, plan.blocks * plan.block, plan.column.size]
        )
        blocks = stablehlo.reshape(padded, [*shape, plan.blocks, plan.block, plan.column.size])
        view = views.whole(stablehlo.transpose(blocks, [*range(rank + 1), rank + 2, rank + 1]))
        strides = _placement(outer, view).strides
        return view, Placement(
            strides | {plan.row: plan.column.size, plan.column: plan.block}, True
        )


def _placement(axes: Axes, view: View) -> Placement:
    return Placement({axis: own.stride for axis, own in zip(axes, view.axes, strict=False)})
