"""Decides where each buffer lies: which copies are needless, and how the arena is laid out.

Two buffers that a copy joins become one if their lifetimes are disjoint, as a compiler coalesces
registers. That one rule gives updates in place, loops without copies, and results that kernels
write where the caller wants them.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.plan import sizes, steps
from iree.jax.compiler.plan.liveness import Liveness
from iree.jax.compiler.plan.steps import Buffer, Copy, Launch, Procedure, Role, Spot
from iree.jax.format.arrays import ALIGNMENT


@dataclass(frozen=True)
class Placement:
    """Where a procedure's buffers lie. Each uses the memory of the one that `homes` gives.

    `spots` has the place in the arena of each home that is temporary.
    """

    homes: Mapping[Buffer, Buffer]
    swaps: frozenset[Copy]
    regions: tuple[Size, ...]
    spots: Mapping[Buffer, Spot]


@dataclass(eq=False)
class _Group:
    """Buffers that use the same memory, which is the first one's."""

    buffers: list[Buffer]
    lifetime: int
    is_updated: bool
    # The groups that it exchanges its memory with.
    partners: list[Buffer] = field(default_factory=list)

    @property
    def home(self) -> Buffer:
        return self.buffers[0]

    @property
    def provided(self) -> list[Buffer]:
        """Its buffers that are no part of the arena. They come first in `buffers`."""
        return [x for x in self.buffers[:2] if x.role is not Role.TEMPORARY]


def place(
    procedure: Procedure,
    heirs: Mapping[int, int],
    may_swap: bool = True,
    alignment: int = ALIGNMENT,
) -> Placement:
    """Decides where each buffer of a procedure lies.

    `heirs` has, for each donated argument, the result that may take its memory.
    """
    liveness = Liveness(procedure)
    coalescer = _Coalescer(procedure, liveness, heirs)
    swaps = coalescer.run(may_swap)
    groups = list(dict.fromkeys(coalescer.groups.values()))
    # The two ends of a copy that stays must not overlap.
    for copy, (moment, _) in liveness.copies.items():
        coalescer.groups[copy.source].lifetime |= moment
    coalescer.share_lifetimes_of_partners()
    temporary = [group for group in groups if not group.provided]
    static = [group for group in temporary if isinstance(group.home.nbytes, int)]
    size, spots = _lay_out(static, alignment)
    dynamic = [group for group in temporary if group.home not in spots]
    regions, others = _share_regions(dynamic, alignment)
    homes = {buffer: group.home for buffer, group in coalescer.groups.items()}
    return Placement(homes, swaps, (size, *regions), spots | others)


class _Coalescer:
    def __init__(self, procedure: Procedure, liveness: Liveness, heirs: Mapping[int, int]) -> None:
        self._copies, self._can_be_stopped = liveness.copies, procedure.can_be_stopped
        launches = (step for step in steps.walk(procedure.steps) if isinstance(step, Launch))
        updated = {buffer for launch in launches for buffer in launch.updated}
        ports = [port.buffer for port in (*procedure.arguments, *procedure.results)]
        buffers = dict.fromkeys([*ports, *procedure.stores.values(), *procedure.buffers])
        self.groups = {x: _Group([x], liveness.lifetimes[x], x in updated) for x in buffers}
        # The old contents that may be overwritten, each with the new ones that may replace them.
        self._heirs = {
            x: procedure.stores[str(x.key)]
            for x in buffers
            if x.role is Role.STATE and x.key in procedure.stores
        } | {procedure.arguments[i].buffer: procedure.results[j].buffer for i, j in heirs.items()}

    def run(self, may_swap: bool) -> frozenset[Copy]:
        """Joins the two ends of as many copies as it can, and returns those that become swaps.

        The copies that run most often get the first choice.
        """
        for old, new in self._heirs.items():
            is_small = isinstance(old.nbytes, int) and old.nbytes <= choices.LARGEST_COPIED_BACK
            if old.role is Role.DONATED and is_small:
                self._join(old, new)
        swaps: list[Copy] = []
        ordered = sorted(self._copies, key=self._rank)
        for _, same_depth in itertools.groupby(ordered, lambda copy: self._copies[copy][1]):
            left = [copy for copy in same_depth if not self._join(copy.source, copy.target)]
            # A group that has since come to be updated may now take over the state.
            left = [copy for copy in left if not self._join(copy.source, copy.target)]
            swaps += filter(self._swap, left) if may_swap else ()
        for old, new in self._heirs.items():
            self._join(old, new)
        return frozenset(swaps)

    def share_lifetimes_of_partners(self) -> None:
        """Gives all groups that swap their memory among them the union of their lifetimes.

        A buffer that is swapped may come to lie in the memory of any of its partners.
        """
        done: set[_Group] = set()
        for first in self.groups.values():
            if first.partners and first not in done:
                done.add(first)
                circle, lifetime = [first], 0
                for group in circle:
                    lifetime |= group.lifetime
                    new = dict.fromkeys(map(self.groups.__getitem__, group.partners))
                    circle += (x for x in new if x not in done)
                    done.update(new)
                for group in circle:
                    group.lifetime = lifetime

    def _rank(self, copy: Copy) -> tuple[int, bool, int]:
        """The key that orders copies for joining: the deepest in loops first, and results last.

        So if a value is both stored and returned, the state keeps it and the result is a copy.
        """
        moment, depth = self._copies[copy]
        return -depth, copy.target.role is Role.RESULT, -moment

    def _join(self, first: Buffer, second: Buffer) -> bool:
        a, b = self.groups[first], self.groups[second]
        if a is b:
            return True
        if first.nbytes != second.nbytes:
            # They are equal at every call, but are written differently, so nothing proves it.
            return False
        provided = sorted([*a.provided, *b.provided], key=lambda x: x not in self._heirs)
        is_updated, partners = a.is_updated or b.is_updated, a.partners + b.partners
        if a.lifetime & b.lifetime or (provided and partners):
            return False
        if not self._may_share(provided, is_updated):
            return False
        temporary = [*a.buffers[len(a.provided) :], *b.buffers[len(b.provided) :]]
        joined = _Group([*provided, *temporary], a.lifetime | b.lifetime, is_updated, partners)
        self.groups |= dict.fromkeys(joined.buffers, joined)
        return True

    def _may_share(self, provided: Sequence[Buffer], is_updated: bool) -> bool:
        if not provided:
            return True
        first, *others = provided
        if first not in self._heirs:
            return not others and first.role in (Role.RESULT, Role.NEXT, Role.EXCHANGE)
        # A stopped call loses the state that it has changed, so only an update is worth that.
        if first.role is Role.STATE and self._can_be_stopped and not is_updated:
            return False
        return others in ([], [self._heirs[first]])

    def _swap(self, copy: Copy) -> bool:
        source, target = self.groups[copy.source], self.groups[copy.target]
        is_spent = not source.lifetime & self._copies[copy][0]
        is_large = (
            not isinstance(size := copy.target.nbytes, int) or size >= choices.SMALLEST_SWAPPED
        )
        if source is target or source.provided or target.provided or not (is_spent and is_large):
            return False
        # In a chain of swaps, two buffers can take turns.
        source.lifetime |= self._copies[copy][0]
        turns = [(copy.source, x) for x in target.partners]
        for pair in (*turns, *((copy.target, x) for x in source.partners)):
            if self._join(*pair):
                break
        self.groups[copy.source].partners.append(copy.target)
        self.groups[copy.target].partners.append(copy.source)
        return True


def _lay_out(groups: Iterable[_Group], alignment: int) -> tuple[int, dict[Buffer, Spot]]:
    """Gives each, from the largest on, the lowest offset that is free throughout its lifetime."""
    placed: list[tuple[int, int, int]] = []
    spots = {}
    for group in sorted(groups, key=lambda group: -group.home.nbytes):
        offset, size, lifetime = 0, sizes.aligned(group.home.nbytes, alignment), group.lifetime
        for start, end in sorted((a, b) for a, b, other in placed if other & lifetime):
            if start >= offset + size:
                break
            offset = max(offset, end)
        placed.append((offset, offset + size, lifetime))
        spots[group.home] = Spot(0, offset)
    return max((end for _, end, _ in placed), default=0), spots


@dataclass
class _Region:
    lifetime: int = 0
    nbytes: dict[Size, None] = field(default_factory=dict)


def _share_regions(
    groups: Iterable[_Group], alignment: int
) -> tuple[list[Size], dict[Buffer, Spot]]:
    """Places buffers of dynamic size, and returns the regions' sizes and the buffers' spots.

    Buffers take turns in a region, at best with others of their own size.
    """
    regions: list[_Region] = []
    spots = {}
    for group in sorted(groups, key=lambda group: -polynomials.typical(group.home.nbytes)):
        nbytes = group.home.nbytes
        free = [i for i, region in enumerate(regions) if not region.lifetime & group.lifetime]
        index = min(free, key=lambda i: nbytes not in regions[i].nbytes, default=len(regions))
        regions += [_Region()] * (index == len(regions))
        regions[index].lifetime |= group.lifetime
        regions[index].nbytes[nbytes] = None
        spots[group.home] = Spot(index + 1, 0)
    larger = functools.partial(polynomials.apply, "max")
    return [sizes.aligned(functools.reduce(larger, x.nbytes), alignment) for x in regions], spots
