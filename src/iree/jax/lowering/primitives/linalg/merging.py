"""Divide and conquer for tridiagonal eigenproblems and bidiagonal singular value decompositions.

The matrix is halved down to single columns. Two solved halves differ from their union by a matrix
of rank one, whose `z` is made of the components of their vectors next to the cut. So one kernel
finds all values from the vectors' ends alone, in quadratic time, and records each merge. The whole
vectors follow from those records by a matmul for each level, unless nothing reads them.

A bidiagonal block has one more column than rows, and so a first singular value of zero. The left
vector for that value is the row below the block, which joins it to the next one.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.choices import PANEL_COLUMNS
from iree.jax.compiler.kernels import summation, values
from iree.jax.compiler.kernels.statements import Variable, loop, when, while_
from iree.jax.compiler.kernels.values import Number, as_index, maximum, minimum, sqrt, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common, panels, secular, vectors
from iree.jax.lowering.primitives.linalg.common import Matrix, Row, shifted
from iree.jax.lowering.primitives.linalg.panels import Factors, Panels
from iree.jax.lowering.primitives.linalg.secular import SUM_BLOCK, Equation

_INT32 = np.dtype(np.int32)


class _Block(NamedTuple):
    """`size` columns from `start` on, of which the first `half` and the rest are solved."""

    start: Number
    half: Number
    size: Number


class _Record(NamedTuple):
    """What the vectors of a merge follow from. Indices are stored as floats, beside the rest."""

    # For each old vector, its value, and its `z`, which is zero if it is deflated.
    poles: Row
    z: Row
    # For each new vector, its root. If the shift is zero, it is the old vector `sources`.
    origins: Row
    shifts: Row
    sources: Row
    # The rotations of old vectors, each of which deflates one, and their number.
    deflated: Row
    partners: Row
    cosines: Row
    sines: Row
    rotations: Row

    @classmethod
    def of(cls, table: Matrix, block: _Block) -> "_Record":
        return cls(*(shifted(table[i], block.start) for i in range(len(cls._fields))))


def of_tridiagonal(d: Array, e: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of a normalized matrix, and the panels of its eigenvectors."""
    n, root = d.shape[-1], jnp.sqrt(abs(e))
    leaves = d - common.padded(abs(e), n) - jnp.roll(common.padded(abs(e), n), 1, -1)
    found, records = _find_values(leaves, root, jnp.where(e < 0, -root, root), is_svd=False)
    return found, _find_vectors(records, n, is_svd=False)


def of_bidiagonal(d: Array, e: Array) -> tuple[Array, Array, Array]:
    """The descending singular values of a normalized upper bidiagonal matrix, and its vectors."""
    *batch, n = d.shape
    leaves = jnp.zeros((*batch, n + 1), d.dtype)
    found, records = _find_values(leaves, d, common.padded(e, n), is_svd=True)
    sides = Panels(2 * math.prod(batch), n + 1).joined(_find_vectors(records, n + 1, is_svd=True))
    sides = sides.reshape(*batch, 2, n + 1, n + 1)[..., :n, :0:-1]
    return found[..., :0:-1], sides[..., 1, :, :], sides[..., 0, :, :]


def _find_values(leaves: Array, before: Array, after: Array, is_svd: bool) -> tuple[Array, Array]:
    """The values, and the records. `before` and `after` weigh the ends on either side of a cut."""
    *batch, n = leaves.shape
    length, line = n + PANEL_COLUMNS, vectors.per_cache_line(leaves.dtype)

    def merge_values(found: Row, before: Row, after: Row, tables: Matrix, *scratch: Matrix) -> None:
        ends, work, lists, strip = scratch
        with loop(0, n) as i:
            ends[0, i] = ends[1, i] = 1
        with loop(0, _levels(n), reverse=True) as level, _blocks(n, level) as block:
            record = _Record.of(tables[level], block)
            own, heads, tails = (shifted(x, block.start) for x in (found, ends[0], ends[1]))
            record.shifts[0] = record.sources[0] = record.rotations[0] = 0
            with when(block.size > 1):
                cut = block.start + block.half - 1
                merge = _Merge(block, record, work, lists, is_svd)
                merge.solve(own, (before[cut], tails), (after[cut], heads))
                with when(level > 0):
                    _update_ends(heads, tails, block, record, strip, work, is_svd)

    shapes = (_levels(n), len(_Record._fields), length), (2, length), (_Merge.WORK_ROWS, length)
    outputs = [*((x, leaves.dtype) for x in shapes), ((2, n), _INT32), ((n, line), leaves.dtype)]
    found, tables, *_ = call(merge_values, [leaves, before, after], outputs, batch=batch, updates=1)
    return found, tables


class _Merge:
    """Finds the values of a block from those of its halves, and writes the record."""

    WORK_ROWS = 7

    def __init__(
        self, block: _Block, record: _Record, work: Matrix, lists: Matrix, is_svd: bool
    ) -> None:
        self._block, self._record, self._work, self._is_svd = block, record, work, is_svd
        # The old vectors in ascending order, and those that are not deflated.
        self._order, self._kept = lists[0], lists[1]
        self._count, self._rotations = Variable(0), Variable(0)

    def solve(self, found: Row, before: tuple[Number, Row], after: tuple[Number, Row]) -> None:
        """Each side of the cut has a weight, and the components of its vectors next to the cut."""
        (_, half, size), record, info = self._block, self._record, np.finfo(found.dtype)
        ends = [abs(found[i]) for i in (0, half - 1, half, size - 1)]
        largest = maximum(maximum(ends[0], ends[1]), maximum(ends[2], ends[3]))
        coupling = maximum(abs(before[0]), abs(after[0]))
        # Each merge has a scale of its own, so that nothing underflows in a graded matrix.
        norm = maximum(largest if self._is_svd else sqrt(largest), coupling)
        z_scale = vectors.power_of_two(norm, float(info.tiny) ** (1 if self._is_svd else 0.5))
        scale = z_scale if self._is_svd else z_scale * z_scale
        with loop(0, size) as i:
            record.poles[i] = found[i] / scale
            record.z[i] = (
                where(i < half, before[0] * before[1][i], after[0] * after[1][i]) / z_scale
            )
        norm = maximum(norm / z_scale, 1)
        tolerance = float(info.eps) * (norm if self._is_svd else norm * norm)
        self._sort_poles()
        self._deflate(tolerance, 1 if self._is_svd else coupling / z_scale)
        self._find_roots(found, scale)

    def _sort_poles(self) -> None:
        (_, half, size), poles, skipped = self._block, self._record.poles, int(self._is_svd)
        if self._is_svd:
            self._order[0], self._order[1] = half, 0
        first, second = Variable(skipped), Variable(half + skipped)
        with loop(2 * skipped, size) as place:
            i, j = first.value, second.value
            takes_first = (j == size) | ((i < half) & (poles[i] <= poles[minimum(j, size - 1)]))
            self._order[place] = where(takes_first, i, j)
            first.value, second.value = where(takes_first, i + 1, i), where(takes_first, j, j + 1)

    def _deflate(self, tolerance: Number, weight: Number) -> None:
        """Lists the poles to keep. The others have a negligible `z`, or are close to the next."""
        (_, half, size), (poles, z, *_), count = self._block, self._record, self._count
        fixed = int(self._is_svd)
        if self._is_svd:
            # Of the halves' two zeros, one stays zero, and the other is never deflated.
            self._rotate(half, 0, *common.givens(z[0], z[half]))
            z[0], self._kept[0], count.value = maximum(z[0], tolerance), 0, 1
        with loop(2 * fixed, size) as place:
            i = as_index(self._order[place])
            is_negligible = abs(z[i]) * weight <= tolerance
            z[i] = where(is_negligible, 0, z[i])
            with when(~is_negligible):
                if self._is_svd:
                    poles[i] = maximum(poles[i], tolerance)
                with when(count.value > fixed):
                    last = as_index(self._kept[count.value - 1])
                    (c, s, length), apart = common.givens(z[i], z[last]), poles[i] - poles[last]
                    with when(abs(apart * c * s) <= tolerance):
                        self._rotate(last, i, c, s, length)
                        poles[last] += s * s * apart
                        poles[i] -= s * s * apart
                        count.value -= 1
                self._kept[count.value] = i
                count.value += 1
        self._record.rotations[0] = _stored(self._rotations.value, z)

    def _rotate(self, deflated: Number, partner: Number, c: Number, s: Number, z: Number) -> None:
        record, k = self._record, self._rotations.value
        record.deflated[k], record.partners[k] = (_stored(i, record.z) for i in (deflated, partner))
        record.cosines[k], record.sines[k] = c, s
        record.z[deflated], record.z[partner] = 0, z
        self._rotations.value += 1

    def _find_roots(self, found: Row, scale: Number) -> None:
        size, record, order = self._block.size, self._record, self._order
        poles, z, origins, shifts, new, new_origins, new_shifts = (
            self._work[i] for i in range(self.WORK_ROWS)
        )
        with loop(0, self._count.value) as k:
            i = as_index(self._kept[k])
            poles[k], z[k] = record.poles[i], record.z[i]
        equation = Equation(self._count.value, poles, z, origins, shifts, self._is_svd)
        equation.find_roots()
        equation.correct_z()
        with loop(0, size) as i:
            new[i], new_origins[i], new_shifts[i] = record.poles[i], 0, 0
        with loop(0, self._count.value) as k:
            i, origin, shift = as_index(self._kept[k]), origins[k], shifts[k]
            new[i] = sqrt(origin * origin + shift) if self._is_svd else origin + shift
            record.z[i], new_origins[i], new_shifts[i] = z[k], origin, shift
        _sort_nearly_sorted(order, new, size)
        with loop(0, size) as k:
            i = as_index(order[k])
            found[k], record.sources[k] = new[i] * scale, _stored(i, found)
            record.origins[k], record.shifts[k] = new_origins[i], new_shifts[i]


def _sort_nearly_sorted(order: Row, keys: Row, count: Number) -> None:
    """A stable insertion sort. Roots interlace with poles, so few indices have to move."""
    with loop(1, count) as k:
        moved, place = as_index(order[k]), Variable(k)

        def is_early() -> Number:
            return keys[moved] < keys[as_index(order[maximum(place.value - 1, 0)])]

        with while_(lambda: (place.value > 0) & is_early()):
            order[place.value] = order[place.value - 1]
            place.value -= 1
        order[place.value] = moved


def _update_ends(
    heads: Row,
    tails: Row,
    block: _Block,
    record: _Record,
    strip: Matrix,
    work: Matrix,
    is_svd: bool,
) -> None:
    """Turns the first and the last components of the old vectors into those of the new ones."""
    sides = (heads, 0, block.half), (tails, block.half, block.size - block.half)
    with loop(0, block.size, strip.shape[1]) as first:
        _write_coefficients(strip, first, block, record, is_svd, None)
        for side, (ends, start, count) in enumerate(sides):
            for j in vectors.along(strip):
                total = Variable(strip.zero(j.lanes))
                with summation.loops([count], [total], SUM_BLOCK) as (i,):
                    total.value -= ends[start + i] * strip[start + i, j]
                work[side, j + first] = total.value
    with loop(0, block.size) as i:
        heads[i], tails[i] = work[0, i], work[1, i]


def _write_coefficients(
    strip: Matrix, first: Number, block: _Block, record: _Record, is_svd: bool, is_left: Number
) -> None:
    """Writes the negated coefficients of the old vectors, in the new ones from `first` on."""
    for j in vectors.along(strip):
        origin, shift, source = (x[j + first] for x in record[2:5])
        is_root = (vectors.places(j) + first < block.size) & (shift != 0)
        # This factor keeps the squares of the coefficients in range.
        factor = shift
        if is_left is not None:
            factor = where(is_left, shift / sqrt(origin * origin + shift), shift)
        squares = Variable(strip.zero(j.lanes))
        with summation.loops([block.size], [squares], SUM_BLOCK) as (i,):
            pole, z = record.poles[i], record.z[i]
            nearness = factor / (secular.gap(pole, origin, is_svd) - shift)
            term = where(z == 0, 0, z * nearness)
            if is_left is not None:
                term = where(is_left, where(i == 0, -factor, pole * term), term)
            strip[i, j] = term
            squares.value += term * term
        length = -sqrt(squares.value)
        with loop(0, block.size) as i:
            copied = where(source == _stored(i, strip), -1, strip.zero())
            strip[i, j] = where(is_root, strip[i, j] / length, copied)
    # The first rotation of an SVD is of its right vectors alone.
    skipped = 0 if is_left is None else where(is_left, 1, 0)
    with loop(skipped, _index(record.rotations[0]), reverse=True) as k:
        upper, lower = (strip[_index(x[k])] for x in (record.deflated, record.partners))
        c, s = record.cosines[k], record.sines[k]
        for j in vectors.along(strip):
            upper[j], lower[j] = common.rotated(upper[j], lower[j], c, s)


def _find_vectors(tables: Array, n: int, is_svd: bool) -> Array:
    """The panels of each matrix's right vectors and then, for an SVD, of its left ones.

    The rows of each block hold its vectors in their first columns.
    """
    batch, sides = tables.shape[:-3], 1 + is_svd
    layout = Panels(math.prod(batch) * sides, n)
    tables = tables.reshape(math.prod(batch), *tables.shape[-3:])

    def merge_vectors(tables: Matrix, old: Matrix, step: Row, new: Matrix, strip: Matrix) -> None:
        (item, first), level = layout.own(), _levels(n) - 1 - as_index(step[0])
        with _blocks(n, level) as block, when(first < block.size):
            record = _Record.of(tables[item // sides, level], block)
            is_left = item % sides == 1 if is_svd else None
            _write_coefficients(strip, first, block, record, is_svd, is_left)
            with loop(block.start, block.start + block.size) as i:
                vectors.clear(new[i])
            with loop(0, 2) as side:
                top = where(side == 0, 0, block.half)
                count = where(side == 0, block.half, block.size - block.half)
                rows = block.start + top, block.start + top + count
                with loop(0, count, PANEL_COLUMNS) as column:
                    panel = Factors(old[item, column // PANEL_COLUMNS])
                    source = shifted(strip, (top + column) * PANEL_COLUMNS)
                    terms = 0, minimum(count - column, PANEL_COLUMNS)
                    panels.subtract_products(new, rows, panel, source, terms, is_deep=False)

    def advance(step: Array, old: Array) -> Array:
        outputs, given = [((n, PANEL_COLUMNS), old.dtype)] * 2, [tables, old, step[None]]
        return call(merge_vectors, [], outputs, batch=layout.batch, shared=given)[0]

    leaves = jnp.ones((*layout.batch, n, PANEL_COLUMNS), tables.dtype)
    merged: Array = lax.fori_loop(np.int32(0), np.int32(_levels(n)), advance, leaves)
    return merged


def _levels(n: int) -> int:
    return (n - 1).bit_length()


@contextlib.contextmanager
def _blocks(n: int, level: Number) -> Iterator[_Block]:
    """Loops over the blocks of a level. The lowest has some of one column, with an empty half."""
    count = values.apply("shift_left", values.constant(1), level)
    with loop(0, count) as i:
        start, middle, stop = ((2 * i + j) * n // (2 * count) for j in range(3))
        yield _Block(start, middle - start, stop - start)


def _stored(index: Number, row: Row) -> Number:
    return values.convert(values.convert(values.constant(index), _INT32), row.dtype)


def _index(stored: Number) -> Number:
    return as_index(values.convert(stored, _INT32))
