"""Chooses how many items of a batch are run at a time, and how many a workgroup takes."""

import math
from dataclasses import dataclass

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size, typical
from iree.jax.compiler.loops import indices, nodes, statements
from iree.jax.compiler.loops.items import Batch
from iree.jax.compiler.loops.nodes import Array, Axis
from iree.jax.compiler.loops.statements import AnyActive, Loop, Nest
from iree.jax.compiler.schedule import costs


@dataclass(frozen=True)
class Strips:
    """Each has `length` items, apart from the last. A workgroup takes `each` of them."""

    batch: Batch
    length: int
    each: Size

    @property
    def strip(self) -> Axis:
        return Axis(nodes.STRIP, polynomials.ceil_divide(self.batch.count, self.length))

    @property
    def within(self) -> Axis:
        return Axis(nodes.WITHIN_STRIP, self.length)

    @property
    def is_ragged(self) -> bool:
        return polynomials.exact_quotient(self.batch.count, self.length) is None

    @property
    def workgroups(self) -> Size:
        return polynomials.ceil_divide(self.strip.size, self.each)

    def part(self, nest: Nest) -> Nest:
        """The nest with the items of the current strip in place of all."""
        item, within = self.batch.item, [self.within] * (self.length > 1)
        axes = [new for old in nest.axes for new in (within if old is item else (old,))]
        place = indices.total([(self.strip, self.length), *((x, 1) for x in within)])
        return nest.substituted({item: place}, axes)

    def nbytes(self, array: Array) -> Size:
        """The memory of an array's part in one strip."""
        if array not in self.batch.layouts:
            return array.nbytes
        return item_bytes(self.batch, array) * self.length


def item_bytes(batch: Batch, array: Array) -> Size:
    return math.prod(batch.layouts[array].sizes) * array.dtype.itemsize


def footprint(batch: Batch, kept: frozenset[Array] = frozenset()) -> Size:
    """The bytes that an item computes on the way. Those that are `kept` lie elsewhere."""
    made = (x for statement in statements.walk(batch.statements) for x in statement.results)
    flat = (x for x in made if x in batch.layouts and not batch.layouts[x].outer)
    return sum(item_bytes(batch, x) for x in flat if x not in kept)


def has_short_rows(batch: Batch, lanes: int) -> bool:
    """Whether vectors must lie along the items, since an item has too few elements for one."""
    rows = (typical(layout.sizes[1]) for layout in batch.layouts.values())
    return max(rows) < lanes


def choose(batch: Batch, results: frozenset[Array], lanes: int) -> Strips:
    inside, count = list(statements.walk(batch.statements)), typical(batch.count)
    time = max(typical(costs.of(batch.statements)) // count, 1)
    most = choices.STRIP_BYTES // max(typical(footprint(batch, results)), 1)
    unit = lanes if has_short_rows(batch, lanes) else 1
    if any(isinstance(x, AnyActive) for x in inside):
        most = min(most, choices.DIVERGENT_VECTORS * unit if unit > 1 else 1)
    if any(isinstance(x, Loop) for x in inside):
        # A loop has the longer strip, since each iteration waits for the one before.
        most = min(most, max(count // choices.FEWEST_WORKGROUPS, choices.WORKGROUP // time))
    else:
        most = min(most, choices.WORKGROUP // time)
    most = max(most // unit, 1) * unit
    whole = (n for n in range(most, 0, -unit) if polynomials.exact_quotient(batch.count, n))
    length = next(whole, 0)
    if unit > 1 and 2 * length < most:
        length = most
    if isinstance(batch.count, int):
        length = min(length, batch.count)
    each_item = polynomials.exact_quotient(costs.of(batch.statements), batch.count)
    each = choices.WORKGROUP // (length * (time if each_item is None else each_item))
    return Strips(batch, length, polynomials.apply("max", each, 1))
