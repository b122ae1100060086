"""Decompositions, by what they reconstruct, on hard matrices as well as ordinary ones."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
import scipy.optimize
from jax import lax

import iree.jax as ij
from iree.jax.program import build, tracing

from helpers import assert_close, assert_matches_jax, slow

pytestmark = pytest.mark.parametrize(
    "dtype",
    ["float32", *slow("complex128", "float64", "complex64")],
)


@pytest.fixture(autouse=True)
def _precision(dtype):
    with jax.enable_x64(dtype in ("float64", "complex128")):
        yield


def draw(dtype, *shape, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imag if "complex" in dtype else real).astype(dtype)


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def hard_matrices(dtype, m, n):
    a, grades = draw(dtype, m, n), np.logspace(0, -6, n)
    shift = np.eye(m, n, 1)
    cases = [a, draw(dtype, m, 2) @ draw(dtype, 2, n), 0 * a, a**0, np.eye(m, n), shift]
    cases += [shift + np.eye(m, n), np.roll(np.eye(m, n), 1, 0), np.triu(a), a * grades]
    return np.array([*cases, a * 1e25, a * 1e-25], dtype)


def run(function, *args):
    return ij.export(function, *args).load()(*args)


def assert_near(actual, expected, a=None):
    """To within rounding, relative to the size of each matrix of `a`."""
    sizes = (
        1
        if a is None
        else np.abs(a).sum((-2, -1)).reshape(-1, *[1] * (actual.ndim - 1)) / a.shape[-1]
    )
    assert (np.abs(actual - expected) <= 100 * np.finfo(actual.dtype).eps * sizes).all()


def assert_orthonormal(columns):
    assert_near(adjoint(columns) @ columns, np.eye(columns.shape[-1]))


@pytest.mark.parametrize("shape", [(45, 11), *slow((6, 37))])
def test_qr_lu_and_svd(dtype, shape):
    a, k = hard_matrices(dtype, *shape), min(shape)

    def decompose(a):
        return (
            jnp.linalg.qr(a, "complete"),
            jsp.linalg.qr(a, mode="economic", pivoting=True),
            jax.vmap(jsp.linalg.lu)(a),
            jnp.linalg.svd(a),
            jnp.linalg.svdvals(a),
        )

    (q, r), (pq, pr, order), (p, low, up), (u, s, vh), values = run(decompose, a)
    for unitary in (q, pq, u, vh):
        assert_orthonormal(unitary)
    assert_near(pq @ pr, np.take_along_axis(a, order[:, None], -1), a)
    for product in (q @ r, p @ low @ up, u[..., :k] * s[:, None] @ vh[:, :k]):
        assert_near(product, a, a)
    for singular in (s, values):
        assert_near(singular, np.linalg.svdvals(a), a)
    _, theirs, their_order = jsp.linalg.qr(a[0], mode="economic", pivoting=True)
    assert_close(
        (r[0], pr[0], order[0], up[0]),
        (jnp.linalg.qr(a[0], "complete")[1], theirs, their_order, jsp.linalg.lu(a[0])[2]),
        1e-4,
    )


def test_eigh(dtype):
    a = hard_matrices(dtype, 35, 35)
    a += adjoint(a)
    w, v = run(lambda a: jnp.linalg.eigh(jnp.triu(a), "U", symmetrize_input=False), a)
    assert_orthonormal(v)
    assert_near(v * w[:, None] @ adjoint(v), a, a)
    assert_near(w, np.linalg.eigvalsh(a), a)


@pytest.mark.conformance
@pytest.mark.parametrize("route", [None, "for_a_gpu"])
def test_eig_and_schur(dtype, route, request):
    if route:
        request.getfixturevalue(route)
    a = hard_matrices(dtype, 13, 13)
    (w, left, right), (t, z) = run(lambda a: (lax.linalg.eig(a), lax.linalg.schur(a)), a)
    assert_near(a @ right, right * w[:, None], a)
    assert_near(adjoint(a) @ left, left * w.conj()[:, None], a)
    assert_near(np.linalg.norm([left, right], axis=-2), 1)
    assert_orthonormal(z)
    assert_near(z @ t @ adjoint(z), a, a)
    assert not np.tril(t, -1 if "complex" in dtype else -2).any()
    distances = np.abs(w[0, :, None] - np.linalg.eigvals(a[0]))
    assert_near(
        distances[scipy.optimize.linear_sum_assignment(distances)][None].astype(w.real.dtype),
        0,
        a[:1],
    )
    if "float" in dtype:
        np.testing.assert_array_equal(np.sort(w), np.sort(w.conj()))


def test_solvers_and_reductions_agree_with_jax(dtype):
    def solve(a, b):
        definite = a @ adjoint(a) / 40 + jnp.eye(40, dtype=dtype)
        lower, small = jnp.linalg.cholesky(definite), definite[:, :5, :5]
        return (
            jnp.linalg.solve(definite, b),
            jsp.linalg.cho_solve((lower, True), b),
            lax.linalg.triangular_solve(
                lower, adjoint(b), lower=True, transpose_a=True, conjugate_a=True
            ),
            lax.linalg.triangular_solve(definite, b, left_side=True, unit_diagonal=True),
            lax.linalg.tridiagonal_solve(a[:, 0].at[:, 0].set(0) + 0, a[:, 1], 3 + a[:, 2], b)
            * 1e-3,
            lax.linalg.hessenberg(a[:, :5, :5]),
            [lax.linalg.tridiagonal(small, lower=side) for side in (True, False)],
        )

    assert_matches_jax(
        solve, draw(dtype, 2, 40, 40), draw(dtype, 2, 40, 9), tolerance=5000 * np.finfo(dtype).eps
    )


def assert_residual_near_lapacks(residual, ours, theirs):
    errors = [
        np.linalg.norm(residual(*(np.asarray(x, np.complex128) for x in jax.tree.leaves(result))))
        for result in (ours, theirs)
    ]
    assert errors[0] <= 4 * errors[1]


@pytest.mark.parametrize("n", [149, *slow(192)])
def test_a_large_cholesky_factor(dtype, n, on_either_route):
    a = draw(dtype, 3, n, n)
    a = a @ adjoint(a) / n + np.eye(n, dtype=dtype)
    a[2, 120, 120] = -1
    # The upper triangle must be neither read nor changed.
    given = np.where(np.tri(n, dtype=bool), a, np.nan)

    def factor(a):
        return lax.linalg.cholesky_p.bind(a)

    ours, theirs = run(factor, given), factor(given)
    np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
    assert_residual_near_lapacks(lambda x: x @ adjoint(x) - a[:2], *np.tril([ours[:2], theirs[:2]]))


@pytest.mark.parametrize("shape", [(101, 160), *slow((160, 101), (144, 144))])
def test_large_lu_factors(dtype, shape, on_either_route):
    a, rank = draw(dtype, 2, *shape), min(shape)
    a[1, :, 50] = 0

    def residual(lu, _, order):
        product = (np.tril(lu, -1) + np.eye(*shape))[..., :rank] @ np.triu(lu)[:, :rank]
        return product - np.take_along_axis(a, order.real.astype(int)[..., None], 1)

    ours, theirs = run(lax.linalg.lu, a), lax.linalg.lu(a)
    np.testing.assert_array_equal(ours[1], theirs[1])
    assert_residual_near_lapacks(residual, ours, theirs)


@pytest.mark.parametrize("shape", [(139, 53), *slow((139, 1), (23, 1100))])
@pytest.mark.parametrize("lower", [True, False])
def test_large_triangular_systems(dtype, shape, lower):
    n, columns = shape
    a, b = draw(dtype, 2, n, n) / n + np.eye(n, dtype=dtype), draw(dtype, 2, n, columns)
    kept = np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T

    def solve(a, b):
        solver = functools.partial(lax.linalg.triangular_solve, a, lower=lower)
        return (
            solver(b, left_side=True),
            solver(b, left_side=True, transpose_a=True, conjugate_a=True),
            solver(b.mT, unit_diagonal=True),
        )

    given = np.where(kept, a, np.nan), b
    a, unit = a * kept, np.where(np.eye(n), 1, a * kept)
    residuals = lambda x: a @ x - b, lambda x: adjoint(a) @ x - b, lambda x: x @ unit - b.mT
    for case in zip(residuals, run(solve, *given), solve(*given), strict=True):
        assert_residual_near_lapacks(*case)


def test_large_systems_with_dynamic_batches_and_columns(dtype):
    def solve(a, b):
        return jsp.linalg.cho_solve((jnp.linalg.cholesky(a), True), b), jnp.linalg.solve(a, b)

    def system(count, columns):
        a = draw(dtype, count, 100, 100)
        return a @ adjoint(a) / 100 + np.eye(100, dtype=dtype), draw(dtype, count, 100, columns)

    examples = ij.like(system(2, 3), shape=("b, 100, 100", "b, 100, m"))
    module = ij.export(solve, *examples).load()
    for given in (system(1, 1), system(3, 50)):
        assert_close(module(*given), solve(*given), 1000 * np.finfo(dtype).eps)


def test_nan_where_jax_gives_nan(dtype):
    def fail(a):
        values = jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a), abs(jnp.linalg.eigvals(a)).sum(-1)
        return jnp.linalg.cholesky(a), *values, jnp.isfinite(jnp.linalg.inv(a)).all((1, 2))

    a = np.array([np.eye(3), -np.eye(3), np.ones((3, 3)), np.full((3, 3), np.nan)], dtype)
    assert_matches_jax(fail, a)


def test_the_ir_does_not_grow_with_the_matrix(dtype):
    def lines(n):
        def decompose(a):
            return (
                jnp.linalg.svd(a),
                jnp.linalg.eigh(a),
                jnp.linalg.eig(a),
                jnp.linalg.inv(a),
                jnp.linalg.cholesky(a),
            )

        traced = tracing.trace_function(decompose, [jax.ShapeDtypeStruct((n, n), dtype)], {})
        return len(str(build.portable_module(traced)))

    assert lines(1000) < 1.1 * lines(100)
