"""Rules at symbolic sizes, which may be 1, and may leave a piece of an array empty."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, normal, slow

W = normal(4, 3)


def assert_agrees_at(sizes, function, tolerance=1e-4, dtype=np.float32):
    module = ij.export(function, ij.like(normal(2, 4, dtype=dtype), shape="n, 4")).load()
    for n in sizes:
        x = 3 * normal(n, 4, dtype=dtype)
        assert_close(module(x), jax.jit(function)(x), tolerance)


def smooth(x, **options):
    return lax.scan(lambda s, y: (0.5 * s + y, s), jnp.ones(4), x, **options)


def ints(x):
    return x.astype(np.int32)


# Each gets all rows but the first.
ON_THE_REST = {
    "loops": lambda x: (smooth(x), smooth(x, reverse=True, unroll=2), lax.map(jnp.sum, x)),
    "movement": lambda x: (
        (
            lax.rev(x, (0,)),
            x.T,
            x.ravel(),
            jnp.pad(x, 1),
            jnp.concatenate([x, x]),
            jnp.split(x, [4], 1),
        ),
        (jnp.tril(x), jnp.repeat(x, 2, 0), jnp.roll(x, 1, 1)),
    ),
    "reductions": lambda x: (
        (x.sum(0), x.prod(), x.max(1), x.max(0, initial=-9), x.argmax(1), (x > 0).all(0)),
        (jax.nn.softmax(x), x.var(1)),
    ),
    "running": lambda x: (x.cumsum(0), x.cumsum(1), lax.cummax(x, 0), lax.cumlogsumexp(x, 0, True)),
    "sorting": lambda x: (x.sort(0), x.sort(1), x.argsort(0), lax.top_k(x, 2)),
    "products": lambda x: (x @ W, x.T @ x, x @ x.T, jax.grad(lambda w: (x @ w).sum())(W)),
    "indexing": lambda x: (
        (jnp.take(W, ints(x), 0, mode="clip"), jnp.zeros(5).at[ints(x)].add(x)),
        (lax.dynamic_update_slice(x, 2 * x[:, :2], (0, 1)), jax.nn.one_hot(ints(x), 3)),
    ),
    "windows": lambda x: (
        lax.conv(x[:, None], W[None, None, 0], (1,), "SAME"),
        lax.reduce_window(x, -np.inf, lax.max, (1, 2), (1, 2), "VALID"),
        lax.reduce_window(x, 0.0, lax.add, (3, 1), (1, 1), ((1, 1), (0, 0))),
    ),
    "fourier": lambda x: (jnp.fft.rfft(x), jnp.fft.ifft(x + 1j)),
    "linalg": lambda x: (
        lax.linalg.lu(x.reshape(-1, 2, 2)),
        jnp.linalg.eigvalsh(x.reshape(-1, 2, 2)),
        jnp.linalg.svdvals(x.reshape(-1, 2, 2)),
        jnp.linalg.cholesky(x[:, :, None] * x[:, None] + jnp.eye(4)),
    ),
    "random": lambda x: jax.random.normal(jax.random.key(0), x.shape),
}


@pytest.mark.parametrize("name", ["loops", "movement", *slow(*list(ON_THE_REST)[2:])])
def test_a_piece_that_may_be_empty(name):
    assert_agrees_at((1, 2, 6), lambda x: ON_THE_REST[name](x[1:]))


def test_unsigned_indices_of_a_mapped_update():
    args = normal(5, 3), normal(5, 1), np.uint32([[0], [1], [2], [9], [1]])
    update = jax.vmap(lax.dynamic_update_slice)
    module = ij.export(update, *ij.like(args, shape="b, _")).load()
    assert_close(module(*args), update(*args))


def test_the_gradient_of_a_column_out_of_range_is_as_with_static_sizes():
    assert_agrees_at((1, 3), jax.grad(lambda x: (x[:, ints(x[0, 0]) + 99] ** 2).sum()))


def test_joining_a_piece_of_no_length():
    assert_agrees_at((1, 3), lambda x: lax.concatenate([x, 2 * x[:, :0], x[:, :1]], 1))


def test_a_complex_iota_and_integers_that_cancel():
    def function(x):
        i = ints(x)
        return lax.broadcasted_iota(np.complex64, x.shape, 0), i - i, i == i, i < i

    assert_agrees_at((1, 3), function)


@pytest.mark.parametrize("dtype", [np.float32, *slow(np.float16, jnp.bfloat16)])
def test_reduce_precision(dtype):
    x = np.float32([0, -0.0, np.nan, -np.inf, 1.0625, 1.1875, 6e4, 6e-5, 15.9, *normal(50) ** 5])

    def reduced(x):
        return [lax.reduce_precision(x, *bits) for bits in [(8, 23), (5, 10), (3, 3), (2, 0)]]

    x = x.astype(dtype)
    assert_close(ij.export(reduced, ij.like(x, shape="n")).load()(x), jax.jit(reduced)(x), 0)


@pytest.mark.parametrize("dtype", [np.uint32, *slow(np.uint8, np.uint16)])
def test_the_rbg_generator_gives_xlas_bits(dtype):
    key = np.uint32([1, 2, 2**32 - 2, 4])
    assert_agrees_at((1, 5), lambda x: lax.rng_bit_generator(key, (x.shape[0], 3), dtype))


@pytest.mark.conformance
@pytest.mark.parametrize(
    "transform",
    [
        lambda x: jnp.fft.fft(x, axis=0),
        lambda x: jnp.fft.ifft2(x),
        lambda x: jnp.fft.rfft(x, axis=0),
        lambda x: lax.fft(x.T + 1j, lax.FftType.IRFFT, (2 * x.shape[0] - 1,)),
    ],
)
def test_a_fourier_transform_of_any_length(transform):
    assert_agrees_at((1, 2, 7, 64, 1000), transform, 1e-3)
