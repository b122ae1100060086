"""Decides which arrays are stored, and which are computed wherever they are read.

It goes from the last statement to the first, so it knows each place at which an array is read.
"""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.fusion import dependencies, inlining
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.polynomials import typical
from iree.jax.compiler.kernels import functions
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.loops import indices, rewriting, statements
from iree.jax.compiler.loops.lowering import Lowering
from iree.jax.compiler.loops.nodes import Apply, Array, Axis, Load, Node, Quotient, Remainder
from iree.jax.compiler.loops.statements import Block, Compute, Nest, Statement
from iree.jax.compiler.schedule import costs

_UPDATE, _IN_MEMORY = "it is an update", "it is needed in memory"
# The reasons that no way of writing the program could change.
NEEDED = _UPDATE, _IN_MEMORY


class _Work(NamedTuple):
    """What an element takes, back to the arrays that will likely be stored.

    `hazards` are the statements that overwrite one of those, as bits by their positions.
    `roundings` are the kinds of operation that LLVM or the schedule may round differently.
    """

    time: int
    operations: int
    loads: int
    hazards: int
    roundings: frozenset[str] = frozenset()


@dataclass(eq=False)
class _Root:
    """A nest of a statement that is stored, and the arrays that it loads.

    `reduced` tells the kind of its reductions, if any.
    """

    position: int
    nest: Nest
    operations: int
    arrays: set[Array] = field(default_factory=set)
    reduced: tuple[tuple[Axis, ...], bool] | None = None


class Limits(NamedTuple):
    """No array of over `largest_stored` elements is stored, however long it takes to compute.

    No nest loads and stores more than `most_arrays`, unless its own operation does.
    """

    largest_stored: float = math.inf
    most_arrays: float = math.inf


def decide(block: Block, limits: Limits) -> Block:
    inner = (x.with_blocks(decide(y, limits) for y in x.blocks) for x in block.statements)
    return statements.without_unused(_Decider(Block(tuple(inner), block.results), limits).run())


def inputs(operations: Sequence[ir.Operation], result: ir.Value, largest: int) -> list[ir.Value]:
    """What a template must load to compute `result` itself, from those operations.

    None of their results with over `largest` elements is among that.
    """
    lowering = Lowering(KernelTable())
    block = decide(lowering.block(operations, [result]), Limits(largest_stored=largest))
    stored = {x.op.result for x in block.statements[:-1]}
    return _frontier(result, stored, operations)


def _frontier(
    result: ir.Value, stored: set[ir.Value], operations: Sequence[ir.Operation]
) -> list[ir.Value]:
    """Also what simplifying has made needless, since a template reads the operations again."""
    computed, seen = {op.result for op in operations} - stored, dict[ir.Value, None]()
    for value in ops.operands_first(
        result, lambda x: x.owner.operands if x in computed else (), seen
    ):
        seen[value] = None
    return [value for value in seen if value not in computed]


class _Decider:
    def __init__(self, block: Block, limits: Limits) -> None:
        self._block, self._statements, self._limits = block, block.statements, limits
        self._in_memory = set(block.results)
        self._users: collections.Counter[Array] = collections.Counter()
        self._overwriters: dict[Array, int] = collections.defaultdict(int)
        for position, statement in enumerate(self._statements):
            is_fusable = isinstance(statement, Compute)
            self._in_memory.update(statement.in_memory if is_fusable else statement.inputs)
            self._users.update(statement.inputs)
            for array in dependencies.overwritten(statement):
                self._overwriters[array] |= 1 << position
        self._before = dependencies.ancestors(self._statements) if self._overwriters else []
        self._compared = _compared(self._statements)
        self._work: dict[Array, _Work] = {}
        self._likely_inlined: set[Array] = set()
        self._reads: dict[Array, dict[tuple[_Root, Load], None]] = collections.defaultdict(dict)
        self._inliner = inlining.Inliner()
        self._origins: dict[int, list[ir.Operation]] = collections.defaultdict(list)

    def run(self) -> Block:
        for statement in self._statements:
            if isinstance(statement, Compute) and not self._against_any(statement):
                self._estimate(statement)
        kept: list[tuple[int, Statement]] = []
        for position, statement in reversed(list(enumerate(self._statements))):
            if not isinstance(statement, Compute):
                kept.append((position, statement))
            elif reason := self._against_any(statement) or self._against(statement, position):
                kept.append((position, dataclasses.replace(statement, reason=reason)))
                for nest in statement.nests:
                    root = _Root(position, nest, nest.operations, reduced=_kind_of(nest))
                    self._note(root, nest.loads)
            else:
                self._inline(statement)
        return Block(tuple(self._fused(*x) for x in reversed(kept)), self._block.results)

    def _fused(self, position: int, statement: Statement) -> Statement:
        if not isinstance(statement, Compute):
            return statement
        nests = tuple(map(self._inliner.expanded, statement.nests))
        origins = (*statement.origins, *self._origins[position])
        return dataclasses.replace(statement, nests=nests, origins=origins)

    def _note(self, root: _Root, loads: Iterable[Load]) -> None:
        for load in loads:
            self._reads[load.array][root, load] = None
            root.arrays.add(load.array)

    def _inline(self, statement: Compute) -> None:
        (array,) = statement.results
        self._inliner.add(statement)
        reads = self._reads.pop(array, {})
        for root, load in reads:
            known = set(load.index)
            nodes = list(rewriting.walk([self._inliner.element(load)], done=known))
            root.operations += sum(isinstance(x, Apply | Load) for x in nodes) - 1
            root.reduced = root.reduced or _kind_of(statement.nests[0])
            root.arrays.discard(array)
            self._note(root, (x for x in nodes if isinstance(x, Load)))
        for position in dict.fromkeys(root.position for root, _ in reads):
            self._origins[position] += statement.origins

    def _estimate(self, statement: Compute) -> None:
        (array,), time, operations, loads, hazards = statement.results, 0, 0, 0, 0
        roundings = set[str]()
        for nest in statement.nests:
            along, count = costs.vector_axis(nest.axes), indices.typical_count(nest.axes)
            for node in nest.nodes:
                roundings.update(_roundings(node))
                time += costs.of_arithmetic(node)
                operations += isinstance(node, Apply)
                if not isinstance(node, Load):
                    continue
                if node.array in self._likely_inlined:
                    roundings |= self._work[node.array].roundings
                is_repeated = 4 * indices.typical_count(node.axes) <= count
                if node.array in self._likely_inlined and not is_repeated:
                    inner = self._work[node.array]
                elif is_repeated:
                    inner = _Work(choices.INSTRUCTION // 2, 0, 0, 0)
                else:
                    inner = _Work(costs.of_access(node.array), 0, 1, 0)
                time += inner.time + costs.GATHER * inner.loads * costs.is_gathered(node, along)
                operations, loads = operations + inner.operations, loads + inner.loads
                hazards |= inner.hazards | self._overwriters.get(node.array, 0)
        self._work[array] = _Work(time, operations, loads, hazards, frozenset(roundings))
        is_cheap = operations <= choices.CHEAP_OPERATIONS
        if (is_cheap or self._users[array] == 1) and not statement.nests[0].reductions:
            self._likely_inlined.add(array)

    def _against_any(self, statement: Compute) -> str | None:
        """Why it is stored, wherever it is read."""
        if statement.bases:
            return _UPDATE
        if not self._in_memory.isdisjoint(statement.results):
            return _IN_MEMORY
        if statement.is_pinned:
            return "it is a running total or an update of some columns, or a barrier follows it"
        if len(statement.results) > 1:
            return "it has several results"
        return None if inlining.has_formula(statement) else "it is written window by window"

    def _against(self, statement: Compute, position: int) -> str | None:
        """Why it is stored, given the places where it is read."""
        (array,) = statement.results
        reads, work = list(self._reads[array]), self._work[array]
        if not reads or typical(array.size) > self._limits.largest_stored:
            return None
        for root, count in collections.Counter(root for root, _ in reads).items():
            own = count * sum(nest.operations - len(nest.stores) for nest in statement.nests)
            if root.operations + own > choices.MOST_NEST_OPERATIONS:
                return f"a reader would have over {choices.MOST_NEST_OPERATIONS} operations"
            large = [x for x in statement.read if not dependencies.is_small(x)]
            arrays = root.arrays.union(statement.read)
            if (
                large
                and sum(not dependencies.is_small(x) for x in arrays) > choices.MOST_STREAMS + 1
            ):
                return f"a reader would load over {choices.MOST_STREAMS} arrays"
            written = len(self._statements[root.position].results)
            if len(arrays) - 1 + written > self._limits.most_arrays:
                return f"a reader would bind over {self._limits.most_arrays} arrays"
            if self._would_delay_update(array, position, root):
                return "it reads an array that is updated in place before its reader runs"
        if (len(reads) - 1) * work.operations > choices.MOST_REPEATED_OPERATIONS:
            return f"its {work.operations} operations would be written at {len(reads)} places"
        if len(reads) > 1 and array in self._compared and len(work.roundings) > 1:
            return "it is compared, and two copies of its code could round differently"
        for root, load in reads:
            if reason := _against_read(statement, root, load):
                return reason
        return _against_time(statement, work, reads)

    def _would_delay_update(self, array: Array, position: int, root: _Root) -> bool:
        if not (hazards := self._work[array].hazards):
            return False
        hazards &= (self._before[root.position] | 1 << root.position) & ~self._before[position]
        updates = (x for i, x in enumerate(self._statements) if hazards >> i & 1) if hazards else ()
        copied = (x for update in updates for x in dependencies.overwritten(update))
        return any(typical(array.nbytes) <= typical(x.nbytes) for x in copied)


def _roundings(node: Node) -> tuple[str, ...]:
    """A product and a sum together may or may not become one instruction with one rounding."""
    if isinstance(node, Apply) and not node.bounds:
        if node.name in ("add", "subtract", "multiply"):
            return ("product" if node.name == "multiply" else "sum",)
        return ("product", "sum") if node.name in functions.BY_NAME else ()
    return ()


def _compared(block: Sequence[Statement]) -> set[Array]:
    """The floats that are compared with other arrays, as in `x == x.max()`, also through views."""
    found = set[Array]()
    for statement in (x for x in reversed(block) if isinstance(x, Compute)):
        if isinstance(statement.element, Load) and statement.results[0] in found:
            found.add(statement.element.array)
        for node in (x for nest in statement.nests for x in nest.nodes):
            if isinstance(node, Apply) and node.name.startswith("compare"):
                arrays = [x.array for x in node.arguments if isinstance(x, Load) and not x.bounds]
                found.update(arrays if len(arrays) > 1 else ())
    return found


def _kind_of(nest: Nest) -> tuple[tuple[Axis, ...], bool] | None:
    """The axes of its reduction, and whether they run along the rows of its largest operand."""
    if not nest.reductions:
        return None
    over = nest.reductions[0].over
    largest = max(nest.loads, key=lambda x: indices.typical_count(x.axes), default=None)
    steps = reversed(largest.index) if largest else ()
    last = next((x for x in steps if not all(map(costs.is_short, x.axes))), None)
    return over, bool(last and not last.axes.isdisjoint(over))


def _against_read(statement: Compute, root: _Root, load: Load) -> str | None:
    divisions = (isinstance(x, Quotient | Remainder) for x in _index_nodes(load))
    if sum(divisions) > 2 * choices.MOST_DIVISIONS:
        return "it is reshaped too often on the way to a reader"
    if kind := _kind_of(statement.nests[0]):
        if any(axis.number < 0 for axis in load.axes) or root.nest.ordered:
            return "it is a reduction, and is read within another or by a scatter"
        if not all(x in load.axes or costs.is_short(x) for x in root.nest.axes):
            return "it is a reduction, and a reader has more axes"
        if root.reduced not in (None, kind):
            return "it is a reduction, and a reader has another of a different kind"
        if kind[1] and root.operations > indices.typical_count(kind[0]) // 2:
            return "it reduces rows, and a reader would then compute without vectors"
    if statement.element is None:
        return inlining.against_windows(statement, load, root.nest, root.operations)
    return None


def _index_nodes(load: Load) -> Iterable[Node]:
    return rewriting.walk(load.index, lambda x: () if isinstance(x, Load) else x.operands)


def _against_time(
    statement: Compute, work: _Work, reads: Sequence[tuple[_Root, Load]]
) -> str | None:
    (array,) = statement.results
    axes = indices.over(array.shape)[0]
    own, access = _steps(Nest(axes, ()), (), frozenset(axes)), costs.of_access(array)
    each = work.time * max(
        (indices.typical_count(x.over) for x in statement.nests[0].reductions), default=1
    )
    stored, inlined, total = choices.STEP + own * (each + access), 0.0, 0.0
    for root, load in reads:
        steps = _steps(root.nest, root.reduced[0] if root.reduced else (), load.axes)
        is_gathered = costs.is_gathered(load, costs.vector_axis(root.nest.axes))
        gather = costs.GATHER * (is_gathered and not root.nest.ordered)
        inlined += steps * (each + gather * work.loads)
        stored += steps * (gather + (access if steps <= 4 * own else choices.INSTRUCTION // 2))
        total += steps
    if inlined <= stored:
        return None
    if total <= own:
        return "a reader would gather several arrays in place of one"
    return f"its readers would do {round(total / own, 1):,g} times the work of computing it once"


def _steps(nest: Nest, over: Sequence[Axis], used: frozenset[Axis]) -> float:
    """How often a nest computes what depends on some of its axes: a vector at a time, or a scalar.

    What does not change in the inner loops is computed before them.
    """
    loops = [x for x in (*nest.axes, *over) if not costs.is_short(x)]
    if used.isdisjoint(over):
        loops = [x for x in loops if x not in over]
    depth = max((n + 1 for n, x in enumerate(loops) if x in used), default=0)
    count = indices.typical_count({*loops[:depth], *used})
    vectors = {costs.vector_axis(nest.axes), costs.vector_axis(over)} - nest.ordered
    is_vector = not vectors.isdisjoint(used) or not (loops or nest.ordered)
    return max(count / choices.LANES, 1) if is_vector else count
