"""`activation_dtype="int8"`."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.runtime import cpu

from helpers import assert_close, in_whole_pairs, kernels_of, normal, slow

INTEGERS = {"weight_dtype": "int8", "activation_dtype": "int8"}


def in_whole_steps(*shape, seed):
    """Numbers that quantising along the last axis keeps exactly, with the largest in each group."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([-127, 127, 126, -125, 3, 0], shape)
    steps[..., ::32] = 127
    return np.float32(steps * 2.0 ** rng.integers(-9, -6, (*shape[:-1], 1)))


def at_level(level):
    return ij.Target(cpu=level if cpu.architecture() == "x86_64" else None)


W, X = in_whole_steps(45, 150, seed=0), in_whole_pairs(19, 150, seed=1)


def layer(x):
    return jax.nn.relu(x @ W.T + 1)


@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3", "host"])
def test_sums_are_exact_with_each_dot_product(level):
    artifact = ij.export(layer, *ij.like((X,), shape="n, _"), target=at_level(level), **INTEGERS)
    assert kernels_of(artifact) == ["quantize", "matmul"]
    module = artifact.load()
    for x in (X, X[:1]):
        assert_close(module(x), layer(x), 1e-4)
    # The largest products of one sign would overflow 16 bits, unless they are scaled down.
    for x in (np.ones_like(X), -np.ones_like(X)):
        assert_close(module(x), layer(x), 1e-4)


def convolve(x, kernel, stride=1, padding="SAME", **options):
    numbers = "NHWC", "OHWI", "NHWC"
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, None, None, numbers, **options
    )


@pytest.mark.parametrize(
    ("level", "shape"),
    [("host", None), pytest.param("x86-64-v3", "n, h, _, _", marks=pytest.mark.conformance)],
)
def test_convolutions_are_summed_in_integers(level, shape):
    x = in_whole_pairs(2, 8, 7, 56, seed=2)
    wide, point = in_whole_steps(21, 3, 2, 56, seed=3), in_whole_steps(70, 1, 1, 56, seed=4)

    def network(x):
        return (
            jax.nn.relu(convolve(x, wide) + 1),
            convolve(x, wide, 2, [(2, 1), (-1, 1)]),
            convolve(x, point, 2),
            lax.conv_transpose(
                x, wide, (3, 2), "VALID", dimension_numbers=("NHWC", "OHWI", "NHWC")
            ),
        )

    examples = ij.like((x,), shape=shape) if shape else (x,)
    artifact = ij.export(network, *examples, target=at_level(level), **INTEGERS)
    assert kernels_of(artifact).count("quantize") >= 3
    module = artifact.load()
    for given in (x, x[:1, :3]) if shape else (x,):
        assert_close(module(given), network(given), 1e-4)


def test_a_nan_reaches_only_the_windows_that_hold_it_and_few_channels_stay_floats():
    x, kernel = in_whole_pairs(1, 6, 6, 32, seed=5), in_whole_steps(8, 3, 3, 32, seed=6)
    x[0, 1, 4, 9] = np.nan

    def channels_first(x):
        return lax.conv(x, kernel.transpose(0, 3, 1, 2), (1, 1), "VALID")

    given = x.transpose(0, 3, 1, 2)
    module = ij.export(channels_first, given, **INTEGERS).load()
    assert_close(module(given), channels_first(given), 1e-4)
    few = ij.export(lambda x: convolve(x, kernel[..., :3]), x[..., :3], **INTEGERS)
    assert "quantize" not in kernels_of(few)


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


@pytest.mark.skipif(cpu.architecture() != "x86_64", reason="Only x86 has an unsigned operand")
@pytest.mark.parametrize("level", ["x86-64-v3", *slow("host")])
def test_what_comes_from_a_relu_has_eight_bits_and_nothing_else_is_taken_for_it(level):
    pairs = np.array([(254, 0), (127, 127), (1, 253), (-9, 201)])
    x = np.float32(np.random.default_rng(0).choice(pairs, (5, 75)).reshape(5, 150) / 256)
    x[:, ::32], x[:, 1::32] = 254 / 256, 0

    def network(x, signed):
        pooled = lax.reduce_window(jax.nn.relu(x), -np.inf, lax.max, (1, 1), (2, 1), [(0, 0)] * 2)
        mixed = jnp.concatenate([jax.nn.relu(0 * signed), jnp.maximum(signed, -9)])
        return layer(pooled), layer(jax.nn.relu6(x)), layer(mixed)

    module = ij.export(network, x, X, target=at_level(level), **INTEGERS).load()
    assert_close(module(x, X), network(x, X), 1e-4)
