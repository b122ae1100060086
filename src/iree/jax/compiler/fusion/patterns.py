"""The pattern of a matmul and its epilogue."""

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion import recomputing, regions
from iree.jax.compiler.fusion.partitioner import Declined, Pattern
from iree.jax.compiler.fusion.regions import Cut, Region
from iree.jax.compiler.ir import ops, table, view_axes
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.loops import support
from iree.jax.compiler.templates import embeddings, matmul_operands
from iree.jax.compiler.templates.matmul import Matmul, Planner
from iree.jax.compiler.templates.matmul_call import Epilogue
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.unit import Unit


class Matmuls(Pattern):
    """A matmul, with the elementwise operations after it as its epilogue."""

    declined = "is not run by the matmul kernel"

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._weights = Weights(unit)
        self._embeddings = embeddings.find(unit.module, self._weights)
        if unit.activation_dtype.kind == "i":
            matmul_operands.note_signs(unit.module)
        self._planner: Planner
        self._matmul: Matmul

    def seeds(self) -> list[ir.Operation]:
        return ops.find(self.unit.module.operation, "stablehlo.dot_general")

    def grow(self, seed: ir.Operation) -> Region:
        self._planner = Planner(self.unit, self._weights, self.tiles, ops.dtype(seed.result))
        if isinstance(planned := self._planner.plan(seed), str):
            raise Declined(planned)
        self._matmul, root = planned, planned.root
        if not planned.is_in_place:
            return _without_epilogue(root, "its result is rearranged first")

        def objection(op: ir.Operation) -> str | None:
            return _against_epilogue(root.result, op) or self._planner.against_fusing(op)

        grown = regions.with_consumers(root, objection, 1 + choices.MOST_EPILOGUE_OPERATIONS)
        return _with_one_output(grown)

    def emit(self, region: Region) -> list[ir.Operation]:
        root, *steps = region.operations
        inputs = recomputing.inputs(root, steps)
        return [self._planner.emit(self._matmul, Epilogue(root.result, steps, inputs))]

    def finish(self) -> None:
        for gather in self._embeddings:
            embeddings.rewrite(gather, self._weights)
        # Matmuls that share an operand have each packed or quantised it.
        ops.run_passes(self.unit.module, "cse")


def _without_epilogue(root: ir.Operation, reason: str) -> Region:
    return regions.with_consumers(root, lambda op: support.against_elementwise(op) or reason, 1)


def _against_epilogue(accumulator: ir.Value, op: ir.Operation) -> str | None:
    if support.is_view(op) and view_axes.keeps_order(op):
        return None
    is_alike = op.name in table.named(Trait.ELEMENTWISE) and not ops.is_unknown(op.result)
    if is_alike and ops.size(op.result) != ops.size(accumulator):
        return "its result has another number of elements than the matmul's"
    return support.against_elementwise(op)


def _with_one_output(grown: Region) -> Region:
    """Shortens a region until only its last result is used outside it."""
    operations, own, uses = grown.operations, set(), 0
    best = 1
    for count, op in enumerate(operations, 1):
        uses -= sum(x in own for x in op.operands)
        if not uses:
            best = count
        own.add(op.result)
        uses += len(ops.users(op.result))
    if best == len(operations):
        return grown
    return Region(
        operations[:best], Cut(operations[best], "a result on the way is needed elsewhere")
    )
