"""What the simplifier rewrites must keep the answer of `jax.jit`, to the last bit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_matches_jax, kernels_of, normal

SPECIAL = np.float32([0, -0.0, 1, -1, 49, np.inf, -np.inf, np.nan, 1e30, -1e-30])


def assert_same_bits(function, *args):
    found, expected = ij.export(function, *args).load()(*args), jax.jit(function)(*args)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
        np.testing.assert_array_equal(np.signbit(x) & (x == x), np.signbit(y) & (y == y))


def test_arithmetic_with_constants():
    def function(x):
        quotients = [x / divisor for divisor in (1.0, 7.0, 49.0, -0.1, 0.0, np.inf)]
        powers = [x**exponent for exponent in (-1.0, 0.0, 1.0, 2.0, 3.0)]
        others = [x + 0, 0 - x, x * 1, x * 0, jnp.where(x > 0, 0.0, -0.0)]
        of_constants = jnp.asarray(np.float32([49, 98, 147])) / 49
        return jnp.stack([*quotients, *powers, *others]), of_constants

    assert_same_bits(function, np.concatenate([SPECIAL, normal(54)]))


def test_integers_and_booleans():
    def function(n, p):
        yes, no = jnp.ones_like(p), jnp.zeros_like(p)
        numbers = [n & 1, n | 1, n & 0, n * 0, n ^ 0, n << 0, 0 - n, jnp.where(p, 1, 0)]
        truths = [p & yes, p & no, p | yes, p | no, p ^ yes, p != no, p != yes, p == no, ~~p]
        return jnp.stack(numbers), jnp.stack([*truths, jnp.where(p, yes, no)])

    assert_same_bits(function, np.int32([-3, 0, 2, 7]), np.array([True, False, False, True]))


def test_slices_of_a_concatenation_and_transposes_in_a_row():
    def function(x, y):
        joined = jnp.concatenate([x, jnp.concatenate([y, x])])
        spans = [(0, 2, 1), (1, 3, 1), (2, 7, 1), (3, 7, 2), (7, 9, 1), (9, 9, 1)]
        parts = [lax.slice_in_dim(joined, *span) for span in spans]
        return parts, y.transpose(1, 2, 0).transpose(1, 2, 0), y.transpose(1, 0, 2).swapaxes(0, 1)

    assert_same_bits(function, normal(2, 3, 4), normal(5, 3, 4, seed=1))


@pytest.mark.parametrize("count", [-1, 0, 1, 2])
def test_a_loop_of_few_iterations(count):
    def step(state):
        i, a, b = state
        return i + 1, b, lax.switch(i - 1, [jnp.abs, jnp.negative], a)

    def function(x):
        return lax.while_loop(lambda state: state[0] < 3 + count, step, (3, x, x * 2))

    assert_same_bits(function, normal(4))


def test_dynamic_sizes():
    def function(x):
        return lax.fori_loop(0, x.shape[0], lambda _, y: y / 4 + x**2.0 * 1, x**0.0)

    module = ij.export(function, ij.like(normal(3), shape="n")).load()
    for x in (normal(1), normal(5)):
        np.testing.assert_allclose(module(x), function(x), rtol=1e-6)


def test_a_carry_that_nothing_reads_is_not_computed():
    def function(x, table):
        def step(state):
            x, table = state
            return x * 2, lax.while_loop(lambda s: s[0] < 9, inner, (x, table))[1]

        def inner(state):
            return state[0] + 1, jnp.sort(state[1] @ state[1])

        return lax.while_loop(lambda state: state[0] < 100, step, (x, table))[0]

    x, table = np.float32(1), normal(300, 300)
    assert not {"sort", "matmul"} & set(kernels_of(ij.export(function, x, table)))
    assert_matches_jax(function, x, table)
