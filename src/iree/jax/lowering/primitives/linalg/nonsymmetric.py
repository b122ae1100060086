"""Eigenvalues and eigenvectors of general matrices, from their Schur form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels.statements import Variable, each, loop, total, when, while_
from iree.jax.compiler.kernels.values import like, maximum, size, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.linalg import common, schur
from iree.jax.lowering.primitives.linalg.common import Matrix, Row
from iree.jax.lowering.primitives.registry import Rules, is_complex

rule = Rules()

LARGEST_BALANCE = 2.0**40


class Method(NamedTuple):
    """The steps that a GPU takes differently. `balance` gives the matrices and their scales."""

    balance: Callable[[Array], Sequence[Array]]
    decompose: Callable[[Array], tuple[Array, Array, Array]]
    eigenvectors: Callable[[Array], Array]


def add_rules(rules: Rules, method: Method) -> None:
    rules("schur")(functools.partial(_schur, method))
    rules("eig")(functools.partial(_eig, method))


def _schur(
    method: Method, a: Array, *, compute_schur_vectors: bool, sort_eig_vals: bool, **_ignored: Any
) -> Any:
    if sort_eig_vals:
        raise NotImplementedError("'schur' cannot sort its eigenvalues, as on JAX's CPU")
    if not a.size:
        return [a] * (1 + compute_schur_vectors)
    a, scale, is_finite = common.normalized(a)
    t, z, converged = method.decompose(a)
    return common.or_nan(is_finite & converged, t * scale[..., None, None], z)[
        : 1 + compute_schur_vectors
    ]


def _eig(
    method: Method,
    a: Array,
    *,
    compute_left_eigenvectors: bool,
    compute_right_eigenvectors: bool,
    **_ignored: Any,
) -> Any:
    *batch, n, _ = a.shape
    dtype = jnp.result_type(a, 1j)
    if not a.size:
        wanted = compute_left_eigenvectors + compute_right_eigenvectors
        return [jnp.zeros((*batch, n), dtype), *[a.astype(dtype)] * wanted]
    a, balance = method.balance(a)
    a, scale, is_finite = common.normalized(a)
    t, z, converged = method.decompose(a)
    if is_complex(a):
        values = common.diagonal(t)
    else:
        values, unitary = _split_pairs(t)
        t, z = unitary.mT.conj() @ t @ unitary, z @ unitary

    vectors = []
    if compute_left_eigenvectors:
        mirrored = method.eigenvectors(jnp.flip(t.mT.conj(), (-2, -1)))
        vectors.append(z @ jnp.flip(mirrored, (-2, -1)) / balance[..., None])
    if compute_right_eigenvectors:
        vectors.append(z @ method.eigenvectors(t) * balance[..., None])
    vectors = [_standard_form(v, None if is_complex(a) else values) for v in vectors]
    return common.or_nan(is_finite & converged, values * scale[..., None], *vectors)


def _balanced(a: Array) -> list[Array]:
    return call(_balance, [a], [(a.shape[-1:], a.real.dtype)], batch=a.shape[:-2], updates=1)


def _balance(a: Matrix, scales: Row) -> None:
    """Scales coordinates by powers of two, until each row is about as large as its column."""
    n = a.shape[0]
    with loop(0, n) as i:
        scales[i] = 1
    changed = Variable(True)
    with while_(lambda: changed.value):
        changed.value = False
        with loop(0, n) as i:
            row, column, factor = (Variable(like(scales[i], start)) for start in (0, 0, 1))
            with loop(0, n) as j:
                row.value += size(a[i, j])
                column.value += size(a[j, i])
            r, c = row.value, column.value
            with while_(
                lambda: (
                    (2 * c * factor.value < r / factor.value)
                    & (scales[i] * factor.value < LARGEST_BALANCE)
                )
            ):
                factor.value *= 2
            with while_(
                lambda: (
                    (c * factor.value > 2 * r / factor.value)
                    & (scales[i] * factor.value > 1 / LARGEST_BALANCE)
                )
            ):
                factor.value /= 2
            with when((r > 0) & (c > 0) & (c * factor.value + r / factor.value < 0.95 * (c + r))):
                changed.value = True
                scales[i] *= factor.value
                with loop(0, n) as j:
                    a[i, j] /= factor.value
                    a[j, i] *= factor.value


def _split_pairs(t: Array) -> tuple[Array, Array]:
    """The eigenvalues of a real Schur form, and a unitary matrix that makes it triangular."""
    n = t.shape[-1]

    def at_rows(x: Array, offset: int) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(offset, 1 - offset)])

    above, below = (common.diagonal(t, offset) for offset in (1, -1))
    imag = jnp.sqrt(abs(above)) * jnp.sqrt(abs(below))
    # The eigenvector of a block, for its first eigenvalue, is (above, i imag).
    length = jnp.where(imag == 0, 1, jnp.hypot(above, imag))
    cos, sin = jnp.where(imag == 0, 1, above / length), imag / length
    diagonal = (at_rows(cos - 1, 0) + at_rows(cos - 1, 1) + 1)[..., None] * jnp.eye(
        n, dtype=t.dtype
    )
    beside = at_rows(sin, 0)[..., None] * jnp.eye(n, k=1, dtype=t.dtype)
    values = lax.complex(common.diagonal(t), at_rows(imag, 0) - at_rows(imag, 1))
    return values, lax.complex(diagonal, beside + beside.mT)


def _eigenvectors(t: Array) -> Array:
    """Those of an upper triangular matrix, as columns."""
    info, n = np.finfo(t.dtype), t.shape[-1]

    def back_substitute(vectors: Matrix, t: Matrix) -> None:
        with loop(0, n) as k:
            x = vectors[k]
            # A repeated eigenvalue is moved by the least that keeps the quotients finite.
            least = maximum(float(info.eps) * size(t[k, k]), float(info.eps) ** 2)
            with loop(0, k, reverse=True) as i:
                gap = t[k, k] - t[i, i]
                x[i] = total(i + 1, k + 1, t.zero(), lambda j: t[i, j] * x[j]) / where(
                    size(gap) < least, least, gap
                )
                with when((largest := size(x[i])) > 1):
                    for j in each(i, k + 1):
                        x[j] /= largest

    start = common.identity_like(t, n, n)
    return call(back_substitute, [start, t], batch=t.shape[:-2], updates=1)[0].mT


def _standard_form(vectors: Array, real_matrix_values: Array | None) -> Array:
    """Unit columns whose largest entry is real. A real matrix's are real, or conjugate pairs."""
    largest = take_along(vectors, abs(vectors).argmax(-2, keepdims=True), -2)
    vectors /= largest
    vectors /= jnp.linalg.norm(vectors, axis=-2, keepdims=True)
    if real_matrix_values is None:
        return vectors
    imag = real_matrix_values.imag[..., None, :]
    vectors = jnp.where(imag < 0, jnp.roll(vectors, 1, -1).conj(), vectors)
    return jnp.where(imag == 0, vectors.real, vectors)


add_rules(rule, Method(_balanced, schur.decompose, _eigenvectors))
