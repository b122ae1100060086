"""Proves that a placement keeps a procedure's meaning. It shares no reasoning with the planner.

It runs the steps symbolically, and tracks the buffers whose contents are intact on every path. A
write spoils all that overlap its target, and each read must find its buffer intact.
"""

import bisect
import collections
import functools
import itertools
import operator
from collections.abc import Iterable

from iree.jax.compiler.plan import steps
from iree.jax.compiler.plan.placing import Placement
from iree.jax.compiler.plan.steps import Branch, Buffer, Copy, Loop, Procedure, Role, Step

_GIVEN = Role.ARGUMENT, Role.DONATED, Role.CONSTANT, Role.STATE, Role.STOP_FLAG
_READ_ONLY = Role.ARGUMENT, Role.CONSTANT, Role.STOP_FLAG


class UnsoundPlan(Exception):
    """The planner has a bug."""


def verify(procedure: Procedure, placement: Placement) -> None:
    _Verifier(procedure, placement).run()


class _Verifier:
    """Checks one procedure. It holds a set of buffers as the bits of an integer."""

    def __init__(self, procedure: Procedure, placement: Placement) -> None:
        self._procedure, self._placement, self._homes = procedure, placement, placement.homes
        self._bits = {buffer: 1 << number for number, buffer in enumerate(self._homes)}
        self._tenants: dict[Buffer, int] = collections.defaultdict(int)
        for buffer, home in self._homes.items():
            self._require(buffer.nbytes == home.nbytes, "buffers of different sizes are merged")
            self._tenants[home] |= self._bits[buffer]
        self._spoiled = self._tenants | self._overlaps()
        self._follow_swaps()
        self._state = self._set(x for x in self._homes if x.role is Role.STATE)

    def run(self) -> None:
        procedure = self._procedure
        given = [x for x in self._homes if x.role in _GIVEN]
        self._require(all(self._homes[x] is x for x in given), "an input is not where it is given")
        intact = self._block(procedure.steps, self._set(given))
        outputs = [*(port.buffer for port in procedure.results), *procedure.stores.values()]
        kept = [x for x in given if x.role is Role.STATE and x.key not in procedure.stores]
        self._read([*outputs, *kept], intact)
        homes = [self._homes[x] for x in outputs]
        self._require(len(set(homes)) == len(homes), "two outputs share their memory")
        self._require(all(x.role is not Role.TEMPORARY for x in homes), "an output is in the arena")

    def _block(self, block: steps.Steps, intact: int) -> int:
        for step in block:
            if isinstance(step, Loop):
                intact = self._loop(step, intact)
                continue
            self._read(steps.read(step), intact)
            if steps.may_fail(step):
                self._require(not self._state & ~intact, "a check comes after the state changes")
            if isinstance(step, Branch):
                outcomes = [self._block(arm, intact) for arm in step.arms]
                intact = functools.reduce(operator.and_, outcomes)
            else:
                intact = self._write(step, intact)
        return intact

    def _loop(self, loop: Loop, entering: int) -> int:
        while True:
            tested = self._block(loop.test, entering)
            self._read([loop.condition], tested)
            if (again := entering & self._block(loop.body, tested)) == entering:
                return tested
            entering = again

    def _write(self, step: Step, intact: int) -> int:
        written = steps.written(step)
        homes = [self._homes[x] for x in written]
        self._require(all(x.role not in _READ_ONLY for x in homes), "a step overwrites an input")
        if isinstance(step, Copy) and self._homes[step.source] is homes[0]:
            return intact | self._bits[step.target]
        # A step may write before it has read all, and in any order.
        touched = self._set(steps.touched(step))
        is_updated = self._set(getattr(step, "updated", ()))
        self._require(not is_updated & self._set(getattr(step, "inputs", ())), "an update is read")
        for buffer, home in zip(written, homes, strict=True):
            others = touched & ~self._bits[buffer]
            self._require(not self._spoiled[home] & others, "a step overwrites what it uses")
            intact &= ~self._spoiled[home]
        if isinstance(step, Copy) and step in self._placement.swaps:
            intact &= ~self._tenants[self._homes[step.source]]
        return intact | self._set(written)

    def _read(self, buffers: Iterable[Buffer], intact: int) -> None:
        needed = self._set(x for x in buffers if x.nbytes != 0)
        self._require(not needed & ~intact, "a buffer is read after it is overwritten")

    def _overlaps(self) -> dict[Buffer, int]:
        """For each temporary home, the buffers that lie in any of its bytes."""
        regions: dict[int, list[tuple[int, int, Buffer]]] = collections.defaultdict(list)
        for home in (x for x in self._tenants if x.role is Role.TEMPORARY):
            region, start = self._placement.spots[home]
            # A dynamic buffer has all of its region.
            end = 1 if region else start + home.nbytes
            self._require(region or end <= self._placement.regions[0], "the arena is too small")
            regions[region].append((start, end, home))
        found = {}
        for spans in regions.values():
            by_start, by_end = (sorted(spans, key=operator.itemgetter(i)) for i in (0, 1))
            begun, ended = (
                [0, *itertools.accumulate((self._tenants[x] for *_, x in order), operator.or_)]
                for order in (by_start, by_end)
            )
            for start, end, home in spans:
                before_end = begun[bisect.bisect_left(by_start, end, key=operator.itemgetter(0))]
                gone = ended[bisect.bisect_right(by_end, start, key=operator.itemgetter(1))]
                found[home] = before_end & ~gone
        return found

    def _follow_swaps(self) -> None:
        """Widens what a write spoils to every place that swaps may have moved its target to.

        Homes that exchange their memory stay apart, but each may lie where any of them did.
        """
        circles: dict[Buffer, frozenset[Buffer]] = {}
        for swap in self._placement.swaps:
            pair = self._homes[swap.source], self._homes[swap.target]
            self._require(all(x.role is Role.TEMPORARY for x in pair), "a swap leaves the arena")
            circle = frozenset().union(*(circles.get(x, {x}) for x in pair))
            circles |= dict.fromkeys(circle, circle)
        # Beyond a circle's own spots, what overlaps it may have moved within its circle too.
        members = {c: self._union(self._tenants[x] for x in c) for c in set(circles.values())}
        for circle, tenants in members.items():
            overlaps = (self._spoiled[x] & tenants & ~self._tenants[x] for x in circle)
            self._require(not any(overlaps), "buffers that are swapped overlap")
        for home, spoiled in dict(self._spoiled).items():
            own = circles.get(home, frozenset([home]))
            for member in own:
                self._spoiled[member] |= spoiled & ~members.get(own, 0)
            for circle, tenants in members.items():
                for member in own if circle != own and spoiled & tenants else ():
                    self._spoiled[member] |= tenants

    def _set(self, buffers: Iterable[Buffer]) -> int:
        return self._union(map(self._bits.__getitem__, buffers))

    @staticmethod
    def _union(sets: Iterable[int]) -> int:
        return functools.reduce(operator.or_, sets, 0)

    def _require(self, holds: object, fault: str) -> None:
        if not holds:
            raise UnsoundPlan(f"in the plan of {self._procedure.name}(), {fault}")
