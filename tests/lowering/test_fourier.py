import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_matches_jax, normal, slow


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        ("complex64", (1, 2, 11, 210)),
        pytest.param("complex64", (7, 4096, 70_001), marks=pytest.mark.conformance),
        pytest.param("complex128", (96, 4097), marks=pytest.mark.conformance),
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


@pytest.mark.parametrize("shape", [(3, 5, 6), *slow((4, 13))])
def test_real_inverse_and_several_axes(shape):
    def transforms(x, z):
        return jnp.fft.rfftn(x), jnp.fft.ifftn(z), jnp.fft.irfftn(z, shape, range(len(shape)))

    assert_matches_jax(
        transforms, normal(*shape), (normal(*shape) + 1j * normal(*shape, seed=1)), tolerance=1e-4
    )
