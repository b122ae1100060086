"""Convolutions with a dilated input. Their numbers are small and whole, so the sums are exact."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, normal, sliced

NHWC = "NHWC", "HWIO", "NHWC"


def whole(*shape, seed=0):
    return np.round(2 * normal(*shape, seed=seed))


def random_convolution(rng):
    spatial, groups = rng.choice([1, 1, 2]), rng.choice([1, 1, 2])

    def each(*options):
        return [rng.choice(options) for _ in range(spatial)]

    padding = each((0, 0), (2, 1), (-1, 3), (5, 5))
    settings = each(1, 1, 1, 2, 3), padding, each(2, 2, 3, 5), each(1, 1, 1, 2, 3)
    x = whole(2, 3 * groups, *each(5, 12), seed=rng.getrandbits(32))
    kernel = whole(rng.choice([1, 5]) * groups, 3, *each(1, 2, 3, 4, 7), seed=rng.getrandbits(32))
    return (x, kernel), lambda x, k: lax.conv_general_dilated(x, k, *settings, None, groups)


@pytest.mark.parametrize("seed", sliced(range(30), 100))
def test_random_ones(seed):
    rng = random.Random(seed)
    arrays, functions = zip(*(random_convolution(rng) for _ in range(6)), strict=True)

    def convolutions(arrays):
        return [function(*pair) for function, pair in zip(functions, arrays, strict=True)]

    assert_matches_jax(convolutions, arrays, tolerance=0)


def test_gradients_of_strided_and_of_transposed_ones(on_either_route):
    def loss(x, down, up):
        y = lax.conv_general_dilated(x, down, (2, 2), "SAME", dimension_numbers=NHWC)
        return (lax.conv_transpose(y, up, (2, 1), "SAME") * x[:, :, :3, :1]).sum()

    arrays = whole(2, 8, 5, 4), whole(3, 1, 4, 5, seed=1), whole(4, 2, 5, 4, seed=2)
    assert_matches_jax(jax.grad(loss, (0, 1, 2)), *arrays, tolerance=0)


def test_at_dynamic_sizes():
    kernel = whole(7, 3, 4)

    def upsample(x):
        y, back = jax.vjp(lambda k: lax.conv_transpose(x, k, (3,), "SAME"), kernel)
        return y, back(y)

    module = ij.export(upsample, *ij.like((whole(2, 9, 3),), shape="n, t, _")).load()
    for x in (whole(2, 9, 3), whole(1, 1, 3), whole(3, 2, 3)):
        assert_close(module(x), upsample(x), 0)


def test_an_infinity_reaches_only_the_outputs_that_it_has_a_tap_for():
    x, kernel = whole(1, 20, 4), np.abs(whole(5, 4, 4)) + 1
    x[0, 7, 1] = np.inf
    assert_matches_jax(lambda x: lax.conv_transpose(x, kernel, (3,), "VALID"), x, tolerance=0)


def test_all_phases_are_one_matmul_of_a_packed_weight_without_zeros():
    x, kernel = whole(2, 200, 16), jnp.asarray(whole(64, 16, 4))

    def upsample(x):
        return lax.conv_transpose(x, kernel, (32,), "SAME")

    explained = str(ij.explain(upsample, x))
    assert explained.count("matmul_") == 1
    assert "matmul_1x402x128x32" in explained
    assert "packs an operand" not in explained
