"""Sorts and `top_k`, whose results must have the very bits of JAX's."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from c_programs import from_c
from helpers import call_in_new_process, needs_vulkan, slow
from systems import on_systems

NANS = np.uint32([0x7FC00000, 0xFFC00000, 0x7FC00123, 0xFFFFFFFF]).view(np.float32)
SPECIAL = np.float32([*NANS, np.inf, -np.inf, 0, -0.0, 1e-40, -1e-40, 2**-126, -(2**-126)])


def elements(shape, dtype=np.float32):
    """Many of them tie, and some are the extremes of their dtype."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "c":
        return (rng.integers(-3, 3, shape) + 1j * rng.normal(size=shape)).astype(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        usual = rng.integers(low, high, shape, dtype, endpoint=True)
        special = np.array([low, high, 0, 1, high - 1], dtype)
    else:
        usual = rng.normal(size=shape).astype(dtype)
        special = (SPECIAL if dtype.itemsize >= 4 else SPECIAL[[0, 4, 5, 6, 7]]).astype(dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), usual)


def assert_same_bits(actual, expected):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def assert_sorts_as_jax(function, *args, **options):
    artifact = ij.export(function, *args, **options)
    assert_same_bits(artifact.load()(*args), jax.jit(function)(*args))


def both(x):
    return jnp.sort(x), jnp.argsort(x)


@pytest.mark.parametrize(
    "shape",
    [(2, 7), (37, 3), (40_001,), *slow((19, 300), (1001, 16), (9, 513), (3, 4097), (2, 3, 9000))],
)
def test_each_way_of_cutting_rows(shape):
    assert_sorts_as_jax(both, elements(shape))


@pytest.mark.parametrize(
    "dtype",
    [
        "float64",
        *slow("int64", "uint64", "uint32", "int32", "int16", "uint8", "bool"),
        *slow("bfloat16", "float16", "complex64"),
    ],
)
def test_each_dtype(dtype):
    with jax.enable_x64():
        assert_sorts_as_jax(both, elements((3, 700), jnp.dtype(dtype)))


def test_one_module_sorts_rows_of_any_length():
    module = ij.export(both, ij.like(elements((2, 2)), shape="b, n")).load()
    lengths = 1, 2, 17, 65, 256, 257, 512, 513, 1100, 4097, 8193, 20_000
    for shape in [*((3, n) for n in lengths), (2500, 5), (70, 600), (1, 150_000)]:
        x = elements(shape)
        # NumPy compares as JAX does, once subnormal numbers are zeros.
        order = np.argsort(np.where(abs(x) < 2**-126, 0, x), stable=True).astype(np.int32)
        assert_same_bits(module(x), (np.take_along_axis(x, order, -1), order))


def test_several_keys_with_values_along_a_first_axis():
    def function(*operands):
        return lax.sort(operands, 0, num_keys=3)

    dtypes = "bool", "int8", "float32", "float32"
    assert_sorts_as_jax(function, *(np.roll(elements((900, 3), x), len(x)) for x in dtypes))


@pytest.mark.parametrize(
    "case",
    [
        ((3, 1001), 5, "float32"),
        ((500, 20), 3, "int8"),
        ((2, 20_001), 200, "float32"),
        *slow(((2, 20_001), 200, "bool"), ((3, 1001), 5, "uint32"), ((2, 9000), 130, "float64")),
    ],
)
def test_top_k_by_insertions_by_a_sort_and_by_groups(case):
    shape, k, dtype = case
    with jax.enable_x64():
        assert_sorts_as_jax(lambda x: lax.top_k(x, k), elements(shape, dtype))


@pytest.mark.parametrize("cpu", slow("x86-64-v3", "x86-64"))
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs code for x86")
def test_narrower_vectors(cpu):
    assert_sorts_as_jax(both, elements((2, 9001)), target=ij.Target("host", cpu=cpu))


@pytest.mark.parametrize("target", [*slow("host"), *on_systems("aarch64-linux", "wasm32")])
def test_in_a_c_library(target, tmp_path):
    assert_same_bits(*from_c(tmp_path, both, elements((2, 9001)), target=target))


def on_scalars(x):
    return both(x), lax.top_k(x, 3)


TIES = np.float32(np.random.default_rng(0).integers(-3, 3, (3, 50)) * [[-1.0], [0], [1]])


@pytest.mark.usefixtures("for_a_gpu")
def test_the_route_of_a_gpu():
    assert_sorts_as_jax(on_scalars, TIES)


@needs_vulkan
def test_on_vulkan(tmp_path):
    x = np.where(TIES == 2, np.float32(np.nan), TIES)
    found = call_in_new_process(ij.export(on_scalars, x, target="vulkan"), [x], tmp_path)
    assert_same_bits(found, on_scalars(x))
