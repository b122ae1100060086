"""The rules that only a GPU takes, at sizes that are too large for one thread."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, needs_vulkan, normal, on_vulkan, slow, slow_rows
from lowering.test_large_decompositions import adjoint, draw, hard_matrices

pytestmark = needs_vulkan
RNG = np.random.default_rng(0)


def assert_matches(function, *args, tolerance=1e-5, spec=None):
    found = on_vulkan(function, *args, examples=spec and ij.like(args, shape=spec))
    assert_close(found, jax.jit(function)(*args), tolerance)


@pytest.mark.parametrize("spec", [None, *slow("n, _")])
def test_running_totals(spec):
    def totals(x):
        whole = (9 * x).astype(int)
        turns = jnp.exp(1j * x[:300] / 99) if not spec else x[0]
        return (
            x.cumsum(0) / 99,
            lax.cummax(x, reverse=True),
            whole.ravel().cumsum(),
            turns.cumprod(0),
        )

    assert_matches(totals, normal(40_001, 2), spec=spec)


@pytest.mark.parametrize("spec", [None, *slow("_, n + 9")])
def test_sorts(spec):
    x = np.round(9 * normal(2, 5003))
    x[:, ::7], x[:, ::11] = np.nan, -0.0

    def sorts(x):
        keys = x > 0, x.astype(np.uint32)
        finite = jnp.nan_to_num(x)
        return jnp.sort(x), jnp.argsort(x), jnp.lexsort(keys), lax.top_k(finite, 9)

    assert_matches(sorts, x, spec=spec)


def scatters(x, places):
    rows, table = places[:, 0], jnp.ones((50, 3))
    windows = lax.ScatterDimensionNumbers((1,), (), (0,))
    return (
        [getattr(table.at[rows], name)(x) for name in ("set", "add", "max", "subtract")],
        table.at[rows, places[:, 1] % 3].add(x[:, 0], mode="clip"),
        lax.scatter(table[:, 0], places[:, :1], x, windows),
        jax.vmap(lambda i, y: table[:, 0].at[i].add(y))(places.T, x.T),
        (table + 0j).at[rows].multiply(jnp.exp(1j * x / 9)),
    )


@pytest.mark.parametrize(("count", "spec"), [(3001, None), *slow_rows((30, None), (3001, "n, _"))])
def test_scatters(count, spec):
    places = RNG.integers(-60, 60, (count, 3), np.int32)
    assert_matches(scatters, normal(count, 3), places, spec=spec)


@pytest.mark.parametrize("shape", [(9, 1000), *slow((1, 2**17), (3, 509), (8, 2 * 251))])
def test_fourier_transforms(shape):
    def transforms(x):
        spectrum = jnp.fft.rfft(x, norm="ortho")
        return spectrum, jnp.fft.irfft(spectrum, norm="ortho"), jnp.fft.fft2(x, norm="ortho")

    assert_matches(transforms, normal(*shape))


@pytest.mark.parametrize("dtype", ["float32", *slow("complex64")])
def test_factors_and_solves(dtype):
    def factors(a):
        square, eye = a[..., :40], jnp.eye(40)
        definite = square @ adjoint(square) / 40 + eye
        solves = [
            lax.linalg.triangular_solve(
                definite, square, left_side=side, lower=lower, transpose_a=True
            )
            for side, lower in ((True, True), (False, True), (True, False))
        ]
        return (
            [jnp.linalg.cholesky(x) for x in (definite, -definite)],
            [(lax.linalg.lu(x), jnp.linalg.qr(x)) for x in (a, a.mT)],
            (jax.scipy.linalg.qr(a, pivoting=True), jax.scipy.linalg.hessenberg(square)),
            (lax.linalg.tridiagonal(definite)[1:], solves),
        )

    assert_matches(factors, draw(dtype, 2, 40, 45), tolerance=1e-3)


def assert_is_small(error, scale=1):
    assert (abs(error) <= 100 * np.finfo(np.float32).eps * scale).all(), abs(error / scale).max()


@pytest.mark.parametrize(("dtype", "n"), [("float32", 33), *slow_rows(("complex64", 40))])
def test_eigenvalues_of_hard_matrices(dtype, n):
    a = hard_matrices(dtype, n, n)
    a += adjoint(a)
    values, vectors = (np.complex128(x) for x in on_vulkan(lambda a: [*jnp.linalg.eigh(a)], a))
    assert_is_small(a @ vectors - vectors * values[:, None], abs(values).max(1)[:, None, None])
    assert_is_small(adjoint(vectors) @ vectors - np.eye(n))
    assert (np.diff(values.real) >= 0).all()


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (45, 30)), *slow_rows(("complex64", (21, 50)))]
)
def test_singular_values_of_hard_matrices(dtype, shape):
    a, rank = hard_matrices(dtype, *shape), min(shape)
    u, values, vh = (np.complex128(x) for x in on_vulkan(lambda a: [*jnp.linalg.svd(a)], a))
    assert_is_small(u[..., :rank] * values[:, None] @ vh[:, :rank] - a, values.real[:, :1, None])
    for vectors in (u, vh):
        assert_is_small(adjoint(vectors) @ vectors - np.eye(vectors.shape[-1]))
    assert (np.diff(values.real) <= 0).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dtype", "spec"), [("float32", None), ("complex64", "_, n, n")])
def test_eigenvalues_of_a_matrix_that_needs_balancing(dtype, spec):
    a = draw(dtype, 1, 36, 36) * np.outer(*np.logspace([0, 0], [4, -4], 36, dtype="f4").T)
    examples = spec and ij.like([a], shape=spec)
    values, vectors = on_vulkan(lambda a: [*jnp.linalg.eig(a)], a, examples=examples)
    assert_is_small(np.complex128(a) @ vectors - vectors * values[:, None], abs(a).sum() / 36)
    assert abs(values.T - np.linalg.eigvals(np.complex128(a))).min(0).max() < 1e-3


@pytest.mark.conformance
@pytest.mark.parametrize("spec", [None, "_, n, ..."])
def test_a_long_tridiagonal_system(spec):
    def solve(bands, b):
        # Every other row needs a swap.
        weak = jnp.where(jnp.arange(bands.shape[1]) % 2, 4, 0.01)
        return lax.linalg.tridiagonal_solve(3 + bands[0], weak * bands[1], bands[2] - 3, b[0])

    assert_matches(solve, normal(3, 30_002) / 9, normal(1, 30_002, 3), tolerance=1e-3, spec=spec)


@pytest.mark.conformance
def test_a_long_transform_of_dynamic_length():
    assert_matches(lambda x: jnp.fft.fft(x) / 100, normal(2, 20_001), spec="_, n")
