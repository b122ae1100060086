"""What a backward pass keeps, defers and computes again."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, normal, slow


def recurrent(weights, first, xs, reverse=False):
    def step(h, x):
        gate, new = jnp.split(h @ weights[0] + x @ weights[1] + weights[2], 2, -1)
        h = jax.nn.sigmoid(gate) * h + jnp.tanh(new)
        return h, h

    return jnp.sin(lax.scan(step, first, xs, reverse=reverse)[1]).mean()


def recurrent_arguments(steps):
    weights = normal(48, 96) / 8, normal(5, 96, seed=1), normal(96, seed=2)
    return weights, normal(7, 48, seed=3), normal(steps, 7, 5, seed=4)


@pytest.mark.parametrize("reverse", [False, *slow(True)])
def test_a_scans_weights_get_their_gradient_from_one_matmul(reverse):
    function = jax.grad(lambda *given: recurrent(*given, reverse), (0, 1, 2))
    given = recurrent_arguments(51)
    assert len(re.findall(r"matmul_1x\d+x\d+x357_", ij.explain(function, *given))) == 2
    assert_matches_jax(function, *given)


@pytest.mark.conformance
def test_a_scan_of_dynamic_length_keeps_its_sums():
    function, (weights, first, xs) = jax.grad(recurrent), recurrent_arguments(9)
    module = ij.export(function, weights, first, ij.like(xs, shape="n, ...")).load()
    assert_close(module(weights, first, xs[:4]), jax.jit(function)(weights, first, xs[:4]))


def test_a_total_that_the_scan_reads_stays_in_it():
    def function(xs):
        def step(totals, x):
            seen, unseen = totals
            y = jnp.tanh(x @ seen)
            return (seen + x.T @ y, unseen + (y.T @ x)[1:]), None

        return lax.scan(step, (jnp.eye(48), jnp.ones((47, 48))), xs)[0]

    assert_matches_jax(function, normal(6, 2, 48) / 8)


@pytest.mark.parametrize(
    "place", [lambda i: jnp.minimum(i, 7), *slow(lambda i: 8 - i, lambda i: i + 1, lambda i: i + i)]
)
def test_the_rows_that_a_loop_does_not_write_keep_their_values(place):
    def function(stack, row):
        def step(i, stack):
            return lax.dynamic_update_slice(
                stack, row * i, (place(i), 0), allow_negative_indices=False
            )

        return lax.fori_loop(0, 9, step, stack)

    assert_matches_jax(function, normal(9, 2048), normal(1, 2048, seed=1))


def test_an_activations_gradient_keeps_only_its_operand():
    def loss(weights, x):
        for weight in weights:
            x = jax.nn.gelu(x @ weight)
        return x.mean()

    given = [normal(32, 32, seed=i) / 4 for i in range(4)], normal(2**14, 32)
    found = re.search(
        r"main adds .*: ([\d,]+) bytes on the way", ij.explain(jax.grad(loss), *given)
    )
    # Each layer keeps the activation's operand and its result, where JAX keeps five arrays.
    assert int(found[1].replace(",", "")) < 4 * 3 * given[1].nbytes
    assert_matches_jax(jax.grad(loss), *given)


@pytest.mark.parametrize("window", [(3, 2, "SAME"), *slow((2, 2, "VALID"))])
def test_a_pools_gradient_goes_to_the_first_largest_of_each_channel(window):
    size, stride, padding = window

    def function(x, cotangent):
        def pool(x):
            geometry = (1, size, size, 1), (1, stride, stride, 1), padding
            return lax.reduce_window(x, -np.inf, lax.max, *geometry)

        y, backward = jax.vjp(pool, x)
        return backward(cotangent[:, : y.shape[1], : y.shape[2]])

    x, cotangent = np.round(normal(2, 7, 9, 23)), normal(2, 4, 5, 23, seed=1)
    x[0, 2, 2, ::3], cotangent[1, 1, 1, ::2] = np.nan, np.inf
    assert_matches_jax(function, x, cotangent)
