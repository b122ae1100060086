"""Reductions of large matrices to tridiagonal and bidiagonal form, with one pass for each column.

A step finishes the reflections of the step before. The same pass over the matrix then applies them
and multiplies by the next one. Several workgroups may share the columns, which then stay in their
caches. Each sends its part of the product to all, and all work out the same reflections from that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import each, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, as_index, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import vectors
from iree.jax.lowering.primitives.linalg.common import Matrix, Row
from iree.jax.lowering.primitives.linalg.vectors import add_product, along, places
from iree.jax.lowering.primitives.registry import is_complex

# The rows of a message. All but the first are parts of sums.
_COLUMN, _PRODUCT, _ROW, _MULTIPLES = range(4)


class Reflections(NamedTuple):
    """Row `k` of `vs` ends with the `v` of reflection `k`."""

    vs: Array
    taus: Array


@dataclass(frozen=True)
class _Team:
    """The `size` workgroups of a matrix, which take turns in owning a `block` of its columns."""

    size: int
    block: int
    columns: int

    @classmethod
    def of(cls, a: Array, block: int, share: float = 1) -> "_Team":
        """For a pass that reads a share of each matrix."""
        count, (m, n) = math.prod(a.shape[:-2]), a.shape[-2:]
        worth = share * m * n * a.dtype.itemsize / choices.REDUCED_BYTES_PER_WORKGROUP
        # The cost of the messages grows with the square of the size.
        size = 1 if worth < 2 else 2 ** max(int(math.log2(worth) / 2), 1)
        most = choices.MOST_REDUCING_WORKGROUPS
        if not is_symbolic_dim(count) and count > 1:
            most //= 2 * count
        return cls(max(min(size, most), 1), block, n)

    @property
    def own_columns(self) -> int:
        return -(-self.columns // (self.size * self.block)) * self.block

    def member(self) -> Number:
        return statements.workgroup() % self.size

    def owner(self, column: Number) -> Number:
        return column // self.block % self.size

    def place(self, column: Number) -> Number:
        """Where its owner holds a column."""
        return column // (self.block * self.size) * self.block + column % self.block

    def blocks_from(self, column: Number) -> tuple[Number, Number]:
        """The range of this member's blocks that have this column or later ones."""
        later = self.size - 1 - self.member()
        blocks = -(-self.columns // self.block)
        return (column // self.block + later) // self.size, (blocks + later) // self.size

    def first_column(self, block: Number) -> Number:
        return (block * self.size + self.member()) * self.block

    def keep(self, columns: Matrix, column: Number, v: Row, start: Number) -> None:
        """Has the owner of a column store a reflection in its place."""
        with when(self.owner(column) == self.member()):
            vectors.copy(columns[self.place(column)], v, start)

    def total(self, inbox: Matrix, row: int, j: Lanes) -> Number:
        return sum((inbox[i, row, j] for i in range(1, self.size)), inbox[0, row, j])

    def joined(self, x: Array, length: int) -> Array:
        """All members' columns in their order, as rows of this length."""
        *batch, _, own, padded = x.shape
        blocks = x.reshape(*batch, self.size, own // self.block, self.block, padded)
        rows = blocks.swapaxes(-4, -3).reshape(*batch, self.size * own, padded)
        return rows[..., : self.columns, :length]

    def run(
        self, step: Callable[..., None], columns: Array, rows: Sequence[int], message_rows: int
    ) -> list[Array]:
        """Runs `step(team, k, inbox, outbox, *state)` for each column, and returns the state.

        That is a member's columns, and then matrices of so many `rows`, which start as zeros.
        """
        *batch, n, m = columns.shape
        count, length = math.prod(batch), vectors.padded_length(m, columns.dtype)

        def advance(k: Number, given: Matrix, inbox: Matrix, outbox: Matrix, *state: Any) -> None:
            item, own = statements.workgroup() // self.size, state[0]
            with when(k < 0):
                vectors.clear(outbox.reshape(message_rows * length))
                with loop(0, n) as i, when(self.owner(i) == self.member()):
                    for j in each(0, m, [own.per_cache_line]):
                        own[self.place(i), j] = given[item, i, j]
            with when(k >= 0):
                step(self, k, inbox, outbox, *state)
            with when((k + 1 < n) & (self.owner(k + 1) == self.member())):
                vectors.copy(outbox[_COLUMN], own[self.place(k + 1)], k + 1)

        def reduce_alone(*arrays: Matrix) -> None:
            *state, given, message = arrays
            with loop(-1, n) as k:
                advance(k, given, message.reshape(1, *message.shape), message, *state)

        def reduce_together(*arrays: Matrix) -> None:
            *state, given, inboxes, k, outbox = arrays
            inbox = inboxes[statements.workgroup() // self.size]
            advance(as_index(k[0]), given, inbox, outbox, *state)

        def launch(kernel: Callable[..., None], state: list[Array], *shared: Array) -> list[Array]:
            given, message = columns.reshape(count, n, m), ((message_rows, length), columns.dtype)
            options: Any = {"batch": (count, self.size), "shared": [given, *shared]}
            return call(kernel, state, [message], updates=len(state), **options)

        *state, messages = (
            jnp.zeros((count, self.size, height, length), columns.dtype)
            for height in (self.own_columns, *rows, message_rows)
        )
        if self.size == 1:
            results = launch(reduce_alone, state)
        else:
            results = lax.fori_loop(
                np.int32(-1),
                np.int32(n),
                lambda k, x: launch(reduce_together, x[:-1], x[-1], k[None]),
                [*state, messages],
            )
        return [x.reshape(*batch, *x.shape[1:]) for x in results[:-1]]


def to_tridiagonal(a: Array) -> tuple[Array, Array, Reflections]:
    """The diagonal of a Hermitian matrix's reduced form, the one below it, and the reflections."""
    n, team = a.shape[-1], _Team.of(a, vectors.per_cache_line(a.dtype), share=0.5)
    columns, results, _ = team.run(_tridiagonal_step, a.conj(), (3, 4), 2)
    d, e, taus = (results[..., 0, i, :n] for i in range(3))
    return d.real, e[..., 1:].real, Reflections(team.joined(columns, n), taus[..., 1:])


def _tridiagonal_step(
    team: _Team,
    k: Number,
    inbox: Matrix,
    outbox: Matrix,
    columns: Matrix,
    results: Matrix,
    work: Matrix,
) -> None:
    """The last reflection, `v`, subtracts `v w^H + w v^H` from the matrix. The next one is `u`.

    Each column is used from its block on, so that the blocks on the diagonal are whole.
    """
    d, e, taus = (results[i] for i in range(3))
    v, u, w, column = work[k % 2], work[1 - k % 2], work[2], work[3]
    tau, sent, product = taus[k], inbox[team.owner(k), _COLUMN], outbox[_PRODUCT]

    def gather(j: Lanes) -> list[tuple[Number, Number]]:
        w[j] = part = where(places(j) >= k, tau * team.total(inbox, _PRODUCT, j), 0)
        return [(part.conjugate(), v[j])]

    shift = -0.5 * tau * vectors.sums_of_products(w, k, 1, gather)[0]
    first = (w[k] + shift).conjugate()
    for j in along(w, k):
        w[j] = part = w[j] + shift * v[j]
        column[j] = sent[j] - v[j] * first - part
    v[k] = w[k] = 0
    d[k] = column[k]
    taus[k + 1], e[k + 1] = vectors.make_reflection(column, k + 1, u)
    team.keep(columns, k, u, k + 1)

    vectors.clear(product, k + 1)
    height = vectors.group_rows(columns.is_complex)
    with loop(*team.blocks_from(k + 1), reverse=True) as block:
        top = team.first_column(block)
        with loop(0, team.block, height) as offset:
            group = [columns[block * team.block + offset + i] for i in range(height)]
            numbers = [top + offset + i for i in range(height)]
            factors = [(-w[i].conjugate(), -v[i].conjugate(), u[i]) for i in numbers]

            def update(j: Lanes) -> list[tuple[Number, Number]]:
                parts, total, along_v, along_w = [x[j] for x in group], product[j], v[j], w[j]
                for i, (of_v, of_w, weight) in enumerate(factors):
                    parts[i] = add_product(add_product(parts[i], of_v, along_v), of_w, along_w)
                    total = add_product(total, weight, parts[i])
                along_u = u[j]
                for x, part in zip((*group, product), (*parts, total), strict=True):
                    x[j] = part
                return [(part.conjugate(), along_u) for part in parts]

            dots = vectors.sums_of_products(u, top, height, update)
            for i, dot in zip(numbers, dots, strict=True):
                column[i] = dot
        # These sums have the diagonal block already, and only earlier blocks will add to them.
        for j in each(0, team.block, [team.block]):
            product[j + top] = column[j + top]


def to_bidiagonal(a: Array) -> tuple[Array, Array, Reflections, Reflections]:
    """The diagonal of the reduced form, the one above it, and the left and right reflections.

    The matrix must be normalized, and have no more columns than rows.
    """
    (m, n), team = a.shape[-2:], _Team.of(a, vectors.group_rows(is_complex(a)))
    columns, rows, results, _ = team.run(_bidiagonal_step, a.mT, (team.own_columns, 4, 7), 4)
    d, e, left_taus, right_taus = (results[..., 0, i, :n] for i in range(4))
    left = Reflections(team.joined(columns, m), left_taus)
    return d.real, e[..., 1:].real, left, Reflections(team.joined(rows, n), right_taus)


def _bidiagonal_step(
    team: _Team,
    k: Number,
    inbox: Matrix,
    outbox: Matrix,
    columns: Matrix,
    rows: Matrix,
    results: Matrix,
    work: Matrix,
) -> None:
    """The last left reflection subtracts `v t^T`, and the right one then subtracts `p u^H`.

    The pass before has multiplied the matrix by its conjugated top `row`. That product gives `p`,
    since `u` is a multiple of the row in all elements but the first.
    """
    d, e, left_taus, right_taus = (results[i] for i in range(4))
    v, next_v, (t, p, u, row, column) = work[k % 2], work[1 - k % 2], (work[i] for i in range(2, 7))
    sent, product, info = inbox[team.owner(k), _COLUMN], outbox[_PRODUCT], np.finfo(v.dtype)
    for j in along(row, k):
        row[j], t[j] = team.total(inbox, _ROW, j), team.total(inbox, _MULTIPLES, j)
    # The product with a smaller row may have underflowed.
    tau, beta = vectors.make_reflection(row, k, u, floor=float(info.tiny / info.eps**2))
    right_taus[k], e[k] = tau, beta
    team.keep(rows, k, u, k)

    of_product = where(tau == 0, 0, tau / (row[k] - beta))
    of_v, first = tau * vectors.sums_of_products(u, k, 1, lambda j: [(t[j], u[j])])[0], t[k]
    for j in along(p, k):
        whole = team.total(inbox, _PRODUCT, j) - beta * sent[j]
        p[j] = part = where(places(j) >= k, of_product * whole - of_v * v[j], 0)
        column[j] = sent[j] - first * v[j] - part
    t[k] = u[k] = 0
    tau, d[k] = vectors.make_reflection(column, k, next_v)
    left_taus[k] = tau
    team.keep(columns, k, next_v, k)

    with loop(_PRODUCT, outbox.shape[0]) as i:
        vectors.clear(outbox[i], k)
    with loop(*team.blocks_from(k + 1)) as block:
        group = [columns[block * team.block + i] for i in range(team.block)]
        numbers = [team.first_column(block) + i for i in range(team.block)]
        factors = [(-t[i], -u[i].conjugate()) for i in numbers]

        def update(j: Lanes) -> list[tuple[Number, Number]]:
            along_v, along_p, along_next = v[j], p[j], next_v[j].conjugate()
            parts = [
                add_product(add_product(x[j], of_v, along_v), of_p, along_p)
                for x, (of_v, of_p) in zip(group, factors, strict=True)
            ]
            for x, part in zip(group, parts, strict=True):
                x[j] = part
            return [(along_next, part) for part in parts]

        dots, weights = vectors.sums_of_products(v, k, team.block, update), []
        for i, x, dot in zip(numbers, group, dots, strict=True):
            multiple = where(i > k, tau.conjugate() * dot, 0)
            weights.append(where(i > k, (x[k] - multiple).conjugate(), 0))
            outbox[_MULTIPLES, i], outbox[_ROW, i] = multiple, weights[-1]
        for j in along(product, k):
            total = product[j]
            for x, weight in zip(group, weights, strict=True):
                total = add_product(total, weight, x[j])
            product[j] = total
