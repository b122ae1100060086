"""Blocked QR, `eigh` and SVD, whose errors must be near LAPACK's on hard matrices too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler import choices

from helpers import assert_close, assert_matches_jax, slow


@pytest.fixture(params=["float32", *slow("complex128", "float64", "complex64")])
def dtype(request):
    with jax.enable_x64(request.param in ("float64", "complex128")):
        yield request.param


def draw(dtype, *shape, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imag if "complex" in dtype else real).astype(dtype)


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def hard_matrices(dtype, m, n):
    """A stack in which square matrices keep their spectrum when they are made Hermitian."""
    a, k, eps = draw(dtype, m, n), min(m, n), np.finfo(dtype).eps
    left, right = (np.linalg.qr(draw(dtype, size, k))[0] for size in (m, n))
    noise, places = draw("float64", k), np.arange(n)
    spectra = 1 + 10 * eps * noise, 1 + eps**0.5 * noise, np.arange(k) % 3, np.logspace(0, -20, k)
    diagonal, above = np.eye(m, n), np.eye(m, n, 1)
    glued = diagonal * abs(places % 21 - 10) / 2 + above * np.where(places % 21, 1, eps**0.5)
    graded = a * np.logspace(0, -30, n) * np.logspace(0, -30, m)[:, None]
    huge = float(np.finfo(dtype).max) ** 0.9
    cases = [a, *(left * s @ adjoint(right) for s in spectra), graded, graded[::-1, ::-1]]
    cases += [a[:, :2] @ a[:2], 0 * a, diagonal, above, 2 * diagonal - above, glued]
    return np.array([*cases, a * huge, a / huge], dtype)


def assert_as_accurate_as_lapack(decompose, parts, a, **options):
    """`parts` turns a result into a left factor, a middle one and a right one."""
    scale = np.maximum(abs(a).max((-2, -1), keepdims=True), np.finfo(a.dtype).tiny).astype(float)

    def errors(result):
        left, middle, right = parts(*(np.asarray(x, np.complex128) for x in result))
        rows, columns = middle.shape[-2:]
        residual = left[..., :rows] @ (middle / scale) @ right[..., :columns, :] - a / scale
        grams = (adjoint(x) @ x - np.eye(x.shape[-1]) for x in (left, adjoint(right)))
        sizes = np.broadcast_arrays(*(np.linalg.norm(x, axis=(-2, -1)) for x in (residual, *grams)))
        return np.array(sizes)

    ours = ij.export(decompose, a, **options).load()(a)
    np.testing.assert_array_less(errors(ours), 4 * errors(decompose(a)) + np.finfo(a.dtype).eps)
    return ours


def as_diagonal(values):
    return values[..., None] * np.eye(values.shape[-1])


def check_qr(a, **options):
    identity = np.eye(a.shape[-1])
    return assert_as_accurate_as_lapack(
        lambda a: jnp.linalg.qr(a, "complete"), lambda q, r: (q, r, identity), a, **options
    )


def check_eigh(a, **options):
    values, _ = assert_as_accurate_as_lapack(
        jnp.linalg.eigh, lambda w, v: (v, as_diagonal(w), adjoint(v)), a + adjoint(a), **options
    )
    assert (np.diff(values) >= 0).all()


def check_svd(a, full_matrices=False, **options):
    _, values, _ = assert_as_accurate_as_lapack(
        lambda a: jnp.linalg.svd(a, full_matrices),
        lambda u, s, vh: (u, as_diagonal(s), vh),
        a,
        **options,
    )
    assert (np.diff(values) <= 0).all()
    assert (values >= 0).all()


@pytest.mark.parametrize("shape", [(150, 101), *slow((97, 200), (144, 144))])
def test_qr(dtype, shape):
    a = hard_matrices(dtype, *shape)
    q, r = check_qr(a)
    assert_close((q[0], r[0]), tuple(jnp.linalg.qr(a[0], "complete")), 1e-4)


@pytest.mark.parametrize("n", [101, *slow(128)])
def test_eigh(dtype, n):
    check_eigh(hard_matrices(dtype, n, n))


@pytest.mark.parametrize("shape", [(75, 170), *slow((110, 96), (300, 50), (127, 127))])
def test_svd(dtype, shape):
    check_svd(hard_matrices(dtype, *shape), full_matrices=shape[0] > shape[1])


@pytest.mark.parametrize("worth", [2**13, *slow(2**9)])
def test_workgroups_share_a_reduction(dtype, worth, patch_compiler):
    patch_compiler(choices, "REDUCED_BYTES_PER_WORKGROUP", worth)

    def find_values(a):
        return jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a)

    a = draw(dtype, 130, 130)
    module = ij.export(find_values, a).load()
    assert_close(module(a), find_values(a), 200 * np.finfo(dtype).eps)
    for bad in (np.nan, np.inf):
        a[7, 3] = bad
        assert np.isnan(module(a)).all()


@pytest.mark.conformance
def test_vectors_from_a_shared_reduction(dtype):
    check_eigh(draw(dtype, 530, 530))
    check_svd(draw(dtype, 420, 390))


@pytest.mark.conformance
@pytest.mark.parametrize("check", [check_qr, check_eigh, check_svd])
def test_with_narrow_vectors(dtype, check):
    check(hard_matrices(dtype, 101, 101), target=ij.Target("x86_64-linux", cpu="x86-64-v3"))


@pytest.mark.conformance
def test_a_dynamic_batch_with_a_matrix_of_nan(dtype):
    def reconstruct(a):
        (w, v), (u, s, vh), (q, r) = jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.qr(a)
        return v * w[:, None] @ adjoint(v), u * s[:, None] @ vh, q @ r

    a = draw(dtype, 3, 100, 100)
    a[1] = np.nan
    module = ij.export(reconstruct, ij.like(a, shape="b, 100, 100")).load()
    for given in (a, a[:1]):
        assert_close(module(given), reconstruct(given), 1000 * np.finfo(dtype).eps)


@pytest.mark.conformance
def test_columns_without_a_tau_are_ignored(dtype):
    reflections, taus = jnp.linalg.qr(draw(dtype, 130, 110), "raw")
    given = np.where(np.arange(110) < 100, reflections.mT, np.nan).astype(dtype)
    assert_matches_jax(lax.linalg.householder_product, given, taus[:100], tolerance=1e-4)


@pytest.mark.conformance
def test_gradients():
    def loss(a):
        (w, v), (q, r) = jnp.linalg.eigh(a), jnp.linalg.qr(a)
        return (v * jnp.tanh(w) @ v.T + q * r)[:5].sum() + jnp.linalg.svdvals(a).sum()

    with jax.enable_x64(True):
        assert_matches_jax(jax.grad(loss), draw("float64", 100, 100), tolerance=1e-9)


@pytest.mark.conformance
def test_the_tridiagonal_form_is_lapacks():
    def reduce(a):
        return [lax.linalg.tridiagonal(a, lower=side) for side in (True, False)]

    with jax.enable_x64(True):
        a = draw("complex128", 2, 100, 100)
        assert_matches_jax(reduce, a + adjoint(a), tolerance=1e-9)
