"""`activation_dtype="int8"`."""

import inspect

import jax
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.runtime import cpu

from helpers import assert_close, kernels_of, normal

INTEGERS = {"weight_dtype": "int8", "activation_dtype": "int8"}


def in_whole_steps(*shape, seed):
    """Numbers that quantising along the last axis keeps exactly, with the largest in each group."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([-127, 127, 126, -125, 3, 0], shape)
    steps[..., ::32] = 127
    return np.float32(steps * 2.0 ** rng.integers(-9, -6, (*shape[:-1], 1)))


W, X = in_whole_steps(45, 150, seed=0), in_whole_steps(19, 150, seed=1)


def layer(x):
    return jax.nn.relu(x @ W.T + 1)


@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3", "host"])
def test_sums_are_exact_with_each_dot_product(level):
    target = ij.Target(cpu=level if cpu.architecture() == "x86_64" else None)
    artifact = ij.export(layer, *ij.like((X,), shape="n, _"), target=target, **INTEGERS)
    assert kernels_of(artifact) == ["quantize", "matmul"]
    module = artifact.load()
    for x in (X, X[:1]):
        assert_close(module(x), layer(x), 1e-4)


def test_stacked_layers_stay_near_float32_and_a_nan_stays_in_its_row():
    stack = normal(3, 96, 96) / 10

    def function(x):
        return lax.scan(lambda x, w: (x + x @ w, None), x, stack)[0]

    x = normal(5, 96)
    x[1], x[2, 7] = 0, np.nan
    artifact = ij.export(function, x, **INTEGERS)
    assert "quantize" in kernels_of(artifact) or "loop" in kernels_of(artifact)
    assert_close(artifact.load()(x), jax.jit(function)(x), 0.15)


def test_it_needs_integer_weights():
    with pytest.raises(ij.Error, match="needs weight_dtype='int8'"):
        ij.export(layer, X, activation_dtype="int8")
    with pytest.raises(ij.Error, match="activation_dtype is 'int3'"):
        ij.export(layer, X, weight_dtype="int8", activation_dtype="int3")


def test_an_argument_of_that_name_stays_the_functions_own():
    module = ij.export(
        lambda x, activation_dtype: x * activation_dtype, X, activation_dtype=X
    ).load()
    assert_close(module(X, activation_dtype=X), X * X)


@pytest.mark.parametrize("name", ["explain", "export", "export_c", "verify"])
def test_a_signature_shows_it(name):
    assert inspect.signature(getattr(ij, name)).parameters["activation_dtype"].default is None
