"""Sizes near the limits of int32 give JAX's results for that shape, or an error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, slow

X = np.arange(1500, dtype=np.float32)
# It takes no memory until it is read.
HUGE = np.zeros(2**31 + 4096, np.uint8)


def arithmetic_on_a_size(x):
    size = jnp.int32(x.shape[0])
    return (
        lax.cond(size**3 > 10, jnp.sin, jnp.cos, x[0]),
        lax.cond(-(size * 2**20 * 2) < 0, jnp.sin, jnp.cos, x[0]),
        x[size**3 % size],
        x[5 // (size - 1500)],
        # These stay Python's integers, whose results fit.
        x[jnp.array(x.shape[0] ** 3 % 7)],
        x[1] / (x.shape[0] ** 3 * 1.0) * 1e9,
    )


@pytest.mark.parametrize("target", ["host", *slow("vmvx")])
def test_arithmetic_on_a_size_wraps_only_once_it_is_an_array(target):
    module = ij.export(arithmetic_on_a_size, ij.like(X, "n"), target=target).load()
    for x in (X, X[:9]):
        assert_close(module(x), jax.jit(arithmetic_on_a_size)(x))


def test_a_size_that_does_not_fit_its_dtype_fails_the_call():
    def powers(x, y):
        return jnp.array(x.shape[0] ** 3), x[1] / (y.shape[0] ** 8 * 1.0)

    module = ij.export(powers, ij.like(X, "n"), ij.like(X, "m")).load()
    assert_close(module(X[:1290], X[:2]), (np.int32(1290**3), np.float32(2**-8)))
    with pytest.raises(ij.CheckError, match=r"n\^3 does not fit the int32"):
        module(X[:1291], X[:2])
    # In int64 this one would be 0.
    with pytest.raises(ij.CheckError, match=r"m\^8.* does not fit"):
        module(X[:2], X[:256])


@pytest.mark.parametrize("x64", [False, True])
def test_an_index_past_int32_fails_the_call(x64):
    with jax.enable_x64(x64):
        module = ij.export(lambda x: x[-1], ij.like(HUGE[:1], "n")).load()
    assert module(np.uint8([1, 2])) == 2
    with pytest.raises(ij.CheckError, match="does not fit the int32"):
        module(HUGE)


def test_an_index_past_int32_is_refused_at_a_static_size():
    with pytest.raises(ij.CompileError, match=r"(?s)`rev`: it needs indices.*test_large_sizes"):
        ij.export(lambda x: x[::-1][:4], ij.like(HUGE))
