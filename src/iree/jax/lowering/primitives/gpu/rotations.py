"""Eigenvalues of Hermitian matrices and singular values, by Jacobi's method.

Each round pairs all columns off, and rotates every pair at once. In a sweep, each meets each other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.primitives.gpu.steps import MatrixRules, counting, repeat, squares
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.linalg import common, hermitian, singular
from iree.jax.lowering.primitives.sorting import rank

rule = MatrixRules()

# About ten are usual.
_MOST_SWEEPS = 60


class _Round(NamedTuple):
    """Each column becomes `own` times itself, plus `other` times its partner."""

    partners: Array
    own: Array
    other: Array
    is_rotated: Array

    @classmethod
    def of(cls, partners: Array, diagonal: Array, coupling: Array, is_needed: Array) -> Self:
        """Diagonalizes the pairs' Hermitian 2 x 2 matrices. The first column decides for both."""
        places = counting(partners.shape[0])
        is_first, first = places < partners, jnp.minimum(places, partners)
        coupling = _columns(coupling, first)
        is_rotated = _columns(is_needed, first) & (partners != places)
        gap = _columns(diagonal, partners) - diagonal
        sign = jnp.where((gap > 0) | ((gap == 0) & is_first), 2, -2)
        slope = sign / (abs(gap) + jnp.sqrt(gap * gap + 4 * squares(coupling)))
        tangent = jnp.where(is_rotated, slope * jnp.where(is_first, coupling.conj(), coupling), 0)
        cosine = lax.rsqrt(1 + squares(tangent))
        return cls(partners, cosine, -cosine * tangent, is_rotated)

    def rotated(self, a: Array) -> Array:
        return self.own[..., None, :] * a + self.other[..., None, :] * _columns(a, self.partners)


def _columns(x: Array, numbers: Array) -> Array:
    return jnp.take(x, numbers, -1, mode="clip")


def _until_diagonal(
    a: Array, step: Callable[[Array, Array], tuple[Array, _Round]]
) -> tuple[Array, Array]:
    """The product of all the rounds that `step` makes, and whether a sweep has needed none."""
    *batch, _, n = a.shape
    # As in a tournament: all move round a ring but one, and with an odd number, one rests.
    rounds, places = n - 1 + n % 2, counting(n)

    def one_round(number: Array, state: list[Array]) -> list[Array]:
        matrix, vectors, was_rotated = state
        opposite = (2 * number + rounds - places) % rounds
        partners = jnp.where(
            places == rounds, number, jnp.where(places == number, rounds, opposite)
        )
        matrix, found = step(matrix, jnp.where(partners < n, partners, places))
        return [matrix, found.rotated(vectors), was_rotated | found.is_rotated]

    def sweep(state: list[Array]) -> list[Array]:
        return [state[0] + 1, *repeat(rounds, one_round, [*state[1:3], jnp.zeros_like(state[3])])]

    start = [jnp.int32(0), a, common.identity_like(a, n, n), jnp.ones((*batch, n), bool)]
    *_, vectors, was_rotated = lax.while_loop(
        lambda state: (state[0] < _MOST_SWEEPS) & state[3].any(), sweep, start
    )
    # Thousands of rotations leave them slightly off orthonormal, which a step of Newton's mends.
    excess = vectors.mT.conj() @ vectors - jnp.eye(n, dtype=a.dtype)
    return vectors - vectors @ excess / 2, ~was_rotated.any(-1)


def _diagonalize(a: Array) -> tuple[Array, Array, Array]:
    epsilon, places = float(np.finfo(a.dtype).eps), counting(a.shape[-1])

    def rotate(matrix: Array, partners: Array) -> tuple[Array, _Round]:
        diagonal = common.diagonal(matrix).real
        coupling = matrix.at[..., places, partners].get(mode="clip")
        scale = jnp.maximum(abs(diagonal * _columns(diagonal, partners)), 2**-4)
        found = _Round.of(partners, diagonal, coupling, squares(coupling) > epsilon**2 * scale)
        matrix = found.rotated(found.rotated(matrix).mT.conj()).mT.conj()
        return jnp.where(
            found.is_rotated[..., None] & (places == partners[:, None]), 0, matrix
        ), found

    vectors, converged = _until_diagonal(a, rotate)
    values = (vectors.conj() * (a @ vectors)).real.sum(-2)
    order = jnp.argsort(rank(values))
    return take_along(vectors, order[..., None, :], -1), take_along(values, order, -1), converged


def _decompose(a: Array, left_count: Any, compute_uv: bool) -> singular.Decomposition:
    """Rotates the columns of a tall matrix until they are orthogonal."""
    epsilon, n = float(np.finfo(a.dtype).eps), a.shape[-1]

    def rotate(matrix: Array, partners: Array) -> tuple[Array, _Round]:
        lengths = squares(matrix).sum(-2)
        coupling, others = (
            (matrix.conj() * _columns(matrix, partners)).sum(-2),
            _columns(lengths, partners),
        )
        is_needed = squares(coupling) > (2 * epsilon) ** 2 * lengths * others
        is_needed &= jnp.minimum(lengths, others) > (epsilon / 4) ** 2
        found = _Round.of(partners, lengths, coupling, is_needed)
        return found.rotated(matrix), found

    # The triangular factor has the same right vectors, and shorter columns.
    right, converged = _until_diagonal(jnp.linalg.qr(a, mode="r"), rotate)
    scaled = a @ right
    values = jnp.sqrt(squares(scaled).sum(-2))
    order = jnp.argsort(rank(-values))
    scaled, right = (take_along(x, order[..., None, :], -1) for x in (scaled, right))
    # QR also gives vectors for the values that are zero.
    left, r = jnp.linalg.qr(scaled, mode="reduced" if left_count == n else "complete")
    left = jnp.where(
        common.padded(common.diagonal(r).real, left_count)[..., None, :] < 0, -left, left
    )
    return singular.Decomposition(take_along(values, order, -1), left.mT, right.mT, converged)


hermitian.add_eigh(rule, _diagonalize)
singular.add_svd(rule, _decompose)
