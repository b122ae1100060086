"""Plans where each allocation of a schedule lies, so that a call need not allocate or count owners.

Memory is a list of blocks. Allocations that are never alive together share them. One whose earlier
results can still be alive, in a loop or in the state, has several blocks and takes a free one.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from iree.jax.cgen import bounds
from iree.jax.cgen.schedule import BUFFER, Allocation, Assignment, Block, Schedule, Variable

_Variables = frozenset[Variable]
# For each result of an allocation that is alive, the variables that hold it.
_Holding = frozenset[_Variables]

_MOST_HOLDINGS = 2000


@dataclass(frozen=True)
class Place:
    """The blocks to choose from, and the variables that may be holding some of them."""

    blocks: list[int]
    holders: list[Variable]


@dataclass(frozen=True)
class Plan:
    """`sizes` has the bytes that each block needs for the static allocations."""

    places: dict[Allocation, Place]
    sizes: list[int]


def plan(schedule: Schedule) -> Plan:
    liveness, holders = _Liveness(schedule), _holders(schedule)
    held_by = defaultdict(set)
    for allocation, variables in holders.items():
        for variable in variables:
            held_by[variable].add(allocation)
    rivals = defaultdict(set)
    for allocation in holders:
        for other in set().union(*(held_by[x] for x in liveness.across[allocation])):
            rivals[allocation].add(other)
            rivals[other].add(allocation)

    places: dict[Allocation, Place] = {}
    sizes: dict[int, int] = {}
    largest = bounds.of_allocations(schedule)
    for allocation in sorted(holders, key=lambda x: -largest[x]):
        count = _Search(schedule, liveness, allocation, holders[allocation]).blocks_needed()
        busy = {block for x in rivals[allocation] if x in places for block in places[x].blocks}
        blocks = list(itertools.islice((i for i in itertools.count() if i not in busy), count))
        held = holders[allocation] & liveness.across[allocation]
        places[allocation] = Place(blocks, sorted(held) if count > 1 else [])
        for block in blocks:
            sizes.setdefault(block, largest[allocation])
    return Plan(places, [sizes[block] for block in range(len(sizes))])


class _Liveness:
    """The buffers that may yet be read. Globals always are, so that a failed call loses none."""

    def __init__(self, schedule: Schedule) -> None:
        self._globals = frozenset(x for x in schedule.globals if x.type == BUFFER)
        blocks = [block for routine in schedule.routines for block in routine.blocks]
        self.entering = dict.fromkeys(blocks, self._globals)
        self.across: dict[Allocation, _Variables] = {}
        while [block for block in reversed(blocks) if self._update(block)]:
            pass

    def _update(self, block: Block) -> bool:
        live = set(self._globals)
        for jump in block.jumps:
            live |= self.entering[jump.block] - {move.target for move in jump.moves}
            live.update(*(move.value.buffers for move in jump.moves))
        for step in reversed(block.steps):
            if step.target and not step.target.is_global:
                live.discard(step.target)
            if isinstance(step, Allocation):
                self.across[step] = frozenset(live)
            live |= step.value.buffers
        has_grown = len(live) > len(self.entering[block])
        self.entering[block] = frozenset(live)
        return has_grown


def _holders(schedule: Schedule) -> dict[Allocation, _Variables]:
    """The variables that may ever hold each allocation's memory."""
    steps = [step for routine in schedule.routines for step in routine.steps()]
    heirs = defaultdict(list)
    for step in steps:
        if isinstance(step, Assignment) and step.target.type == BUFFER:
            for source in step.value.buffers:
                heirs[source].append(step.target)

    def reached(first: Variable) -> _Variables:
        found, pending = {first}, [first]
        while pending:
            new = set(heirs[pending.pop()]) - found
            found |= new
            pending += new
        return frozenset(found)

    return {step: reached(step.target) for step in steps if isinstance(step, Allocation)}


class _Search:
    """Follows one allocation's results along every path, through every sequence of calls.

    Counting the holders would do, but all the arrays of a state often lie in one buffer.
    """

    def __init__(
        self, schedule: Schedule, liveness: _Liveness, allocation: Allocation, holders: _Variables
    ) -> None:
        self._schedule, self._liveness = schedule, liveness
        self._allocation, self._holders = allocation, holders
        self._most_alive = 0

    def blocks_needed(self) -> int:
        bound = len(self._holders & self._liveness.across[self._allocation])
        seen: set[tuple[Block, _Holding]] = set()
        pending: list[tuple[Block, _Holding]] = [
            (self._schedule.initializer.blocks[0], frozenset())
        ]
        while pending and self._most_alive < bound:
            block, holding = pending.pop()
            holding = _only(holding, self._liveness.entering[block])
            if (block, holding) not in seen:
                seen.add((block, holding))
                pending += self._after(block, holding)
            if len(seen) > _MOST_HOLDINGS + len(self._liveness.entering):
                return bound + 1
        return self._most_alive + 1

    def _after(self, block: Block, first: _Holding) -> Iterator[tuple[Block, _Holding]]:
        holdings = {first}
        for step in block.steps:
            if step is self._allocation:
                holdings = {_only(x, self._liveness.across[step]) for x in holdings}
                self._most_alive = max(self._most_alive, *map(len, holdings))
                holdings = {x | {frozenset([step.target])} for x in holdings}
            elif isinstance(step, Assignment) and step.target in self._holders:
                holdings = set(self._assigned(holdings, [step]))
        for jump in block.jumps:
            yield from ((jump.block, x) for x in self._assigned(holdings, jump.moves))
        if not block.jumps:
            entries = (routine.blocks[0] for routine in self._schedule.procedures.values())
            yield from itertools.product(entries, holdings)

    def _assigned(
        self, holdings: Iterable[_Holding], moves: Sequence[Assignment]
    ) -> Iterator[_Holding]:
        targets = [move.target for move in moves if move.target in self._holders]
        choices = [
            move.value.buffers & self._holders or [None] for move in moves if move.target in targets
        ]
        for holding, sources in itertools.product(holdings, itertools.product(*choices)):
            pairs = list(zip(targets, sources, strict=True))
            groups = (
                group.difference(targets) | {target for target, source in pairs if source in group}
                for group in holding
            )
            yield frozenset(filter(None, groups))


def _only(holding: _Holding, live: _Variables) -> _Holding:
    return frozenset(filter(None, (group & live for group in holding)))
