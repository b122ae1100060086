"""Reductions by Householder reflections, one at a time, as in `linalg.householder`."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim, min_dim

from iree.jax.lowering.primitives.gpu.steps import (
    MatrixRules,
    counting,
    line,
    outer,
    repeat,
    squares,
    swapping,
    with_line,
)
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.linalg import common, householder
from iree.jax.lowering.primitives.registry import is_complex

rule = MatrixRules()


class _Reflection(NamedTuple):
    """`I - tau v v^H`."""

    v: Array
    tau: Array

    @classmethod
    def of(cls, stored: Array, start: Array, tau: Array) -> Self:
        places = counting(stored.shape[-1])
        return cls(jnp.where(places > start, stored, (places == start).astype(stored.dtype)), tau)

    def adjoint(self) -> Self:
        return type(self)(self.v, self.tau.conj())

    def times(self, a: Array) -> Array:
        return a - outer(self.v, self.tau[..., None] * (self.v.conj()[..., None] * a).sum(-2))


def _scaled(a: Array, axis: int) -> tuple[Array, Array]:
    """Each line over its largest element, so that squares keep their digits, and that element."""
    largest = jnp.maximum(abs(a.real), abs(a.imag)).max(axis, keepdims=True)
    scale = jnp.maximum(largest, np.finfo(a.dtype).tiny)
    unit = lax.complex(a.real / scale, a.imag / scale) if is_complex(a) else a / scale
    return unit, scale.squeeze(axis)


def onto_first(x: Array) -> tuple[Array, Array]:
    """The `v` and `tau` of the reflection whose adjoint leaves only a vector's first element."""
    found = _eliminate_column(x[..., None], jnp.int32(0), jnp.int32(0))[1]
    return found.v, found.tau


def _eliminate_column(a: Array, k: Array, start: Array) -> tuple[Array, _Reflection]:
    """Reflects column `k` to zero below `start`, stores `v` there, and reflects the later ones."""
    rows, columns, x = counting(a.shape[-2]), counting(a.shape[-1]), line(a, k)
    unit, scale = _scaled(jnp.where(rows >= start, x, 0), -1)
    first, length = line(unit, start), jnp.sqrt(squares(unit).sum(-1))
    is_needed = ((rows > start) & (unit != 0)).any(-1) | (first.imag != 0)
    beta = jnp.where(is_needed, jnp.where(first.real < 0, length, -length), first.real)
    v = unit / jnp.where(is_needed, first - beta, 1)[..., None]
    stored = jnp.where(rows > start, v, x)
    stored = jnp.where((rows == start) & is_needed[..., None], (beta * scale)[..., None], stored)
    found = _Reflection.of(stored, start, jnp.where(is_needed, (beta - first) / beta, 0))
    others = jnp.where(columns > k, found.adjoint().times(a), a)
    return jnp.where(columns == k, stored[..., None], others), found


@rule("geqrf")
def _qr(a: Array) -> list[Array]:
    def eliminate(k: Array, state: list[Array]) -> list[Array]:
        reduced, found = _eliminate_column(state[0], k, k)
        return [reduced, with_line(state[1], k, found.tau)]

    count = min_dim(*a.shape[-2:])
    return repeat(count, eliminate, [a, jnp.zeros((*a.shape[:-2], count), a.dtype)])


@rule("geqp3")
def _pivoted_qr(a: Array, _fixed: Array, **_: Any) -> list[Array]:
    *batch, m, n = a.shape

    def eliminate(k: Array, state: list[Array]) -> list[Array]:
        reduced, order, taus = state
        unit, scales = _scaled(jnp.where(counting(m)[:, None] >= k, reduced, 0), -2)
        norms = scales * jnp.sqrt(squares(unit).sum(-2))
        best = lax.argmax(jnp.where(counting(n) >= k, norms, -1), len(batch), np.int32)
        swapped = swapping(n, k, best)
        reduced, found = _eliminate_column(take_along(reduced, swapped[..., None, :], -1), k, k)
        return [reduced, take_along(order, swapped, -1), with_line(taus, k, found.tau)]

    order = jnp.broadcast_to(counting(n) + 1, (*batch, n))
    return repeat(min_dim(m, n), eliminate, [a, order, jnp.zeros((*batch, min_dim(m, n)), a.dtype)])


@rule("householder_product")
def _householder_product(a: Array, taus: Array) -> Array:
    count = taus.shape[-1]

    def reflect(step: Array, q: Array) -> Array:
        k = count - 1 - step
        return _Reflection.of(line(a, k), k, line(taus, k)).times(q)

    return repeat(count, reflect, common.identity_like(a, *a.shape[-2:]))


@rule("hessenberg")
def _hessenberg(a: Array) -> list[Array]:
    *batch, n, _ = a.shape

    def eliminate(k: Array, state: list[Array]) -> list[Array]:
        reduced, found = _eliminate_column(state[0], k, k + 1)
        from_right = _Reflection(found.v.conj(), found.tau).times(reduced.mT).mT
        return [jnp.where(counting(n) > k, from_right, reduced), with_line(state[1], k, found.tau)]

    count = max_dim(n - 1, 0)
    # JAX cannot index an array that may be empty.
    reduced, taus = repeat(count, eliminate, [a, jnp.zeros((*batch, n), a.dtype)])
    return [reduced, common.padded(taus, count)]


def to_hessenberg(a: Array) -> tuple[Array, Array]:
    """`H` and `Q`, with `a = Q H Q^H`."""
    reduced, taus = _hessenberg(a)
    count, taus = taus.shape[-1], common.padded(taus, a.shape[-1])

    def reflect(step: Array, q: Array) -> Array:
        k = count - 1 - step
        return _Reflection.of(line(reduced, k), k + 1, line(taus, k)).times(q)

    return jnp.triu(reduced, -1), repeat(count, reflect, common.identity_like(a, *a.shape[-2:]))


@rule("tridiagonal")
def _tridiagonal(a: Array, *, lower: bool) -> list[Array]:
    if not lower:
        reduced, *vectors = _tridiagonal(jnp.flip(a, (-2, -1)), lower=True)
        return [jnp.flip(reduced, (-2, -1)), *(jnp.flip(vector, -1) for vector in vectors)]
    reduced, taus = _hessenberg(householder.hermitian_from_lower(a))
    return [jnp.tril(reduced) + jnp.triu(a, 1), *householder.diagonals(reduced.mT), taus]
