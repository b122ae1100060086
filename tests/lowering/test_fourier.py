import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, kernels_of, normal, slow


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        ("complex64", (1, 2, 11, 210, 263)),
        pytest.param(
            "complex64", (7, 251, 4096, 70_001, 67**3, 2**18), marks=pytest.mark.conformance
        ),
        pytest.param("complex128", (96, 4097, 11 * 11 * 13), marks=pytest.mark.conformance),
    ],
)
def test_any_length_is_accurate(dtype, sizes):
    xs = [
        (normal(2, n, dtype="f8") + 1j * normal(2, n, seed=1, dtype="f8")).astype(dtype)
        for n in sizes
    ]
    with jax.enable_x64(dtype == "complex128"):
        spectra = ij.export(lambda xs: [jnp.fft.fft(x) for x in xs], xs).load()(xs)
    for x, spectrum in zip(xs, spectra, strict=True):
        exact = np.fft.fft(x.astype(np.clongdouble))
        assert np.linalg.norm(spectrum - exact) <= 5 * np.finfo(dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [
        ("float32", [(19, 2), (19, 44), (3, 10)]),
        ("float32", [(2, 9000)]),
        pytest.param("float64", [(70, 1024), (9, 45), (1, 9000)], marks=pytest.mark.conformance),
        pytest.param("float64", [(3, 2**14), (1, 2 * 3**9)], marks=pytest.mark.conformance),
    ],
)
def test_real_transforms_are_accurate(dtype, shapes, on_either_route):
    def transforms(fft, xs, zs):
        inverses = [fft.irfft(z, x.shape[1]) for x, z in zip(xs, zs, strict=True)]
        return *map(fft.rfft, xs), *inverses

    xs = [normal(*shape, dtype=dtype) for shape in shapes]
    # The imaginary parts of their first and middle points must be ignored.
    zs = [(x + 1j * x[::-1])[:, : x.shape[1] // 2 + 1] for x in xs]
    with jax.enable_x64(dtype == "float64"):
        found = ij.export(functools.partial(transforms, jnp.fft), xs, zs).load()(xs, zs)
    precise = [x.astype(np.longdouble) for x in xs], [z.astype(np.clongdouble) for z in zs]
    for result, exact in zip(found, transforms(np.fft, *precise), strict=True):
        assert np.linalg.norm(result - exact) <= 2 * np.finfo(dtype).eps * np.linalg.norm(exact)


def test_a_row_does_not_spoil_its_neighbours():
    x = normal(20, 32)
    x[3, 5], x[6] = np.nan, 1e30 * x[6]
    found = ij.export(lambda x: jnp.fft.irfft(jnp.fft.rfft(x)), x).load()(x)
    assert np.isnan(found[3]).all()
    assert_close(np.delete(found, [3, 6], 0), np.delete(x, [3, 6], 0))


@pytest.mark.parametrize("shape", [(3, 5, 6), *slow((4, 13))])
def test_real_inverse_and_several_axes(shape):
    def transforms(x, z):
        return jnp.fft.rfftn(x), jnp.fft.ifftn(z), jnp.fft.irfftn(z, shape, range(len(shape)))

    assert_matches_jax(
        transforms, normal(*shape), (normal(*shape) + 1j * normal(*shape, seed=1)), tolerance=1e-4
    )


@pytest.mark.parametrize(
    "shape", [(2, 360, 200), (2, 12, 512), *slow((70_000, 2, 8), (3, 4200, 9))]
)
def test_columns_that_several_workgroups_share(shape):
    def transform(x):
        return jnp.fft.ifft2(x, axes=(1, 2), norm="ortho")

    assert_matches_jax(transform, normal(*shape) + 1j * normal(*shape, seed=1))


@pytest.mark.parametrize("target", ["host", *slow("vmvx")])
def test_a_dynamic_number_of_transforms(target):
    def transforms(x):
        return jnp.fft.rfft(x).imag, jnp.fft.fft2(x).real, jnp.fft.ifft(x.T, axis=0).real

    example = ij.like(normal(2, 12), shape="n, 12")
    module = ij.export(transforms, example, target=target).load()
    for count in (1, 37):
        assert_close(module(normal(count, 12)), transforms(normal(count, 12)), 1e-4)


def test_a_loop_of_short_transforms_is_one_kernel():
    def diffuse(x):
        damping = jnp.exp(-jnp.arange(129) / 500)
        return jax.lax.fori_loop(0, 9, lambda _, u: jnp.fft.irfft(jnp.fft.rfft(u) * damping), x)

    artifact = ij.export(diffuse, normal(256))
    assert "fft" not in kernels_of(artifact)
    assert_close(artifact.load()(normal(256)), diffuse(normal(256)))


def test_complex_arguments_and_results_take_no_pass_of_their_own():
    z = np.complex64(normal(37, 300) + 1j * normal(37, 300, seed=1))
    artifact = ij.export(jnp.fft.ifft2, z)
    assert set(kernels_of(artifact)) == {"fft"}
    assert_close(artifact.load()(z), jnp.fft.ifft2(z))


def test_complex_columns_and_rows_of_a_dynamic_number():
    def transforms(z):
        return jax.lax.fft(z, "FFT", (6,)), jax.lax.fft(z, "IFFT", (5, 6))

    module = ij.export(transforms, ij.like(np.ones((2, 5, 6), "c8"), shape="n, 5, 6")).load()
    for count in (1, 21):
        z = np.complex64(normal(count, 5, 6) + 1j * normal(count, 5, 6, seed=1))
        assert_close(module(z), transforms(z), 1e-4)
