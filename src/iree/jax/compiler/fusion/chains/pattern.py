"""The pattern of a chain, which becomes a kernel for each phase, or else a loop for each."""

import math

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion import attention
from iree.jax.compiler.fusion.chains import phases, reading
from iree.jax.compiler.fusion.partitioner import Declined, Pattern
from iree.jax.compiler.fusion.regions import Region
from iree.jax.compiler.graph import dead_code
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.named_axes import Axis, sizes
from iree.jax.compiler.ir.polynomials import typical
from iree.jax.compiler.loops import support
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.chains import call, loop, sweeps
from iree.jax.compiler.templates.chains.plan import Plan
from iree.jax.compiler.templates.chains.terms import Chain, Dot
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.unit import Unit


class Chains(Pattern):
    """Runs a chain a block of rows at a time, so that its matrix is never held whole."""

    declined = "stores its whole result, not a block of rows at a time"

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._weights = Weights(unit)
        self._phases: list[tuple[Chain, Plan | tuple[Axis, int]]] = []
        self._has_emitted = False

    def seeds(self) -> list[ir.Operation]:
        return ops.find(self.unit.module.operation, "stablehlo.dot_general")

    def grow(self, seed: ir.Operation) -> Region | None:
        if support.unsupported(*seed.operands, seed.result):
            return None
        if typical(ops.size(seed.result)) < choices.SMALLEST_CHAIN:
            return None
        if (found := reading.read(seed)) is None or attention.is_in_short_loop(seed):
            return None
        # A slice of a convolution's windows would be a copy of each.
        if any(getattr(x.value.owner, "name", "") == ops.WINDOWS for x in found[0].factors):
            return None
        parts = phases.split(found[0])
        ways = [self._way(phase, len(parts)) for phase in parts]
        self._phases = [(x, way) for x, way in zip(parts, ways, strict=True) if way]
        return Region(found[1]) if all(ways) else None

    def _way(self, phase: Chain, count: int) -> Plan | tuple[Axis, int] | None:
        """The kernel's plan or the loop's cut, for one of so many phases."""
        # The matmul kernel reads weights packed, and perhaps with fewer bits.
        weights = [x for x in phase.factors if self._weights.find(views.of(x.value).base)]
        has_matmul = any(isinstance(sink.term, Dot) for sink in phase.sinks)
        planned = call.plan_of(phase, self.tiles) if has_matmul and not weights else None
        size = typical(math.prod(sizes((*phase.rows, *phase.columns))))
        may_loop = count == 1 or size >= choices.SMALLEST_RECOMPUTED_MATRIX
        cut = loop.choose_cut(phase, weights) if may_loop else None
        if isinstance(planned, Plan) and not _is_a_loss(planned, count):
            if size < 2 * choices.SMALLEST_CHAIN and not sweeps.find_mask(planned.sweeps):
                return None
            return cut if cut and _writes_out_needlessly(planned) else planned
        if cut:
            return cut
        if isinstance(planned, str):
            raise Declined(planned)
        return None

    def emit(self, region: Region) -> list[ir.Operation]:
        found = []
        # A later phase may be given an earlier one's results, which are then replaced in it too.
        for phase, way in reversed(self._phases):
            with ir.InsertionPoint(place := phases.place(phase)), place.location:
                if isinstance(way, Plan):
                    kernel, results = call.emit(way, self.unit.kernels)
                    found.append(kernel)
                else:
                    results = loop.emit(phase, *way)
                phases.replace(phase, results)
        self._has_emitted = True
        return found

    def finish(self) -> None:
        if self._has_emitted:
            dead_code.remove(self.unit.module)


def _is_a_loss(plan: Plan, phase_count: int) -> bool:
    """Whether it is one matrix with its gradient, for which each thread would need its own sums."""
    return phase_count == 1 and plan.items == 1 and any(map(plan.sums_rows, plan.sinks))


def _writes_out_needlessly(plan: Plan) -> bool:
    """Whether the kernel would write out a matrix that is then summed over its rows."""
    return any(plan.is_output(x) and plan.row not in x.axes for x in plan.sinks)
