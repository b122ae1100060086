"""Products of bfloat16, which some CPUs multiply in pairs. Small whole numbers keep them exact."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, kernels_of, normal


def whole(*shape, seed=0):
    return jnp.asarray(np.round(2 * normal(*shape, seed=seed)), jnp.bfloat16)


def product(spec, a, b):
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


def test_weights_arguments_and_views_of_them(as_if_large):
    weight, stack = whole(70, 83, seed=1), whole(3, 70, 20, seed=2)

    def products(x, y, i):
        return (
            product("mk,kn", x, weight),
            product("k,kn", x[3], weight),
            product("mk,kn", x[:, 1:], weight[1:]),
            product("mk,kn", x, stack[i]),
            product("mk,nk", x, y) + 1,
            product("km,kn", x[:20], y[:20]),
            product("bmk,bnk->bmn", x.reshape(1, 21, 70)[..., 1:-1], y[None, :, 2:]),
            product("mk,kn", x[:3, :33], y),
        )

    assert_matches_jax(products, whole(21, 70), whole(33, 70, seed=3), 2, tolerance=0)


def test_convolutions_at_dynamic_sizes_with_an_infinity():
    x, kernel = whole(2, 9, 5, 6).at[0, 4, 2, 1].set(jnp.inf), whole(3, 3, 6, 17, seed=1)

    def convolve(x):
        numbers = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, kernel, (1, 2), "SAME", dimension_numbers=numbers)

    module = ij.export(convolve, *ij.like((x,), shape="n, h, _, _")).load()
    for given in (x, x[1:, :2]):
        assert_close(module(given), jax.jit(convolve)(given), 0)


def test_one_layer_hands_the_next_its_result_without_a_copy(as_if_large):
    first, second, x = whole(8, 24, seed=1), whole(24, 20, seed=2), whole(15, 8)

    def layers(x):
        return product("mk,kn", jnp.sign(x @ first), second)

    artifact = ij.export(layers, x)
    assert kernels_of(artifact)[-2:] == ["matmul", "matmul"]
    assert_close(artifact.load()(x), layers(x), 0)


def test_a_tied_embedding_reads_the_pairs():
    table = whole(50, 24)
    assert_matches_jax(
        lambda i: product("mk,nk", table[i], table), np.arange(0, 50, 7), tolerance=0
    )
