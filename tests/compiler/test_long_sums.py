"""No sum is much less accurate than XLA's. Equal terms are the worst case: errors do not cancel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_matches_jax, normal, slow

NHWC = "NHWC", "HWIO", "NHWC"


def convolve(x, kernel, strides=(1, 1), **options):
    return lax.conv_general_dilated(x, kernel, strides, "VALID", dimension_numbers=NHWC, **options)


def kernel_gradient(x, y, groups=1):
    kernel = jnp.zeros((3, 3, x.shape[-1] // groups, y.shape[-1]), x.dtype)
    return jax.vjp(lambda k: convolve(x, k, feature_group_count=groups), kernel)[1](y)[0]


def sum_of_pairs(x):
    zeros = (x.dtype.type(0),) * 2
    return lax.reduce((x, 2 * x), zeros, lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))[1]


# Each has the shapes of its arguments. With 0.1 in all of them, it must give the last number.
SUMS = {
    "matmul": (jnp.matmul, [(8, 65536), (65536, 16)], 655.36),
    "matmul in parts": (jnp.matmul, [(32, 16384), (16384, 256)], 163.84),
    "vector by matrix": (jnp.matmul, [(4001,), (4001, 16)], 40.01),
    "matrix by vector": (jnp.matmul, [(3, 60001), (60001,)], 600.01),
    "softmax by matrix": (lambda x, y: jax.nn.softmax(x) @ y, [(200_000,), (200_000, 8)], 0.1),
    "correlation": (jnp.correlate, [(200_003,), (200_000,)], 2000),
    "convolution": (convolve, [(1, 8, 8, 512), (7, 7, 512, 8)], 250.88),
    "kernel's gradient": (kernel_gradient, [(8, 66, 66, 3), (8, 64, 64, 8)], 327.68),
    "depthwise kernel's gradient": (
        lambda x, y: kernel_gradient(x, y, groups=8),
        [(8, 66, 66, 8), (8, 64, 64, 8)],
        327.68,
    ),
    "columns": (lambda x: x.sum(0), [(4096, 16)], 409.6),
    "rows": (lambda x: x.sum(1), [(2, 60_001)], 6000.1),
    "two axes apart": (lambda x: x.sum((0, 2)), [(300, 2, 333)], 9990),
    "pool": (lambda x: lax.reduce_window(x, 0.0, lax.add, (4096,), (4096,)), [(8192,)], 409.6),
    "own function": (lambda x: lax.reduce(x, 0.0, lambda a, b: a + b, (0,)), [(10**5, 4)], 1e4),
    "pairs": (sum_of_pairs, [(10**5,)], 2e4),
}


def on_tenths(names, dtype, symbolic=False, **options):
    """The largest relative error of each sum, in units of the last place."""
    chosen = {name: SUMS[name] for name in names}
    given = {name: [np.full(s, 0.1, dtype) for s in case[1]] for name, case in chosen.items()}
    examples = given
    if symbolic:
        sizes = iter(jax.export.symbolic_shape(", ".join(f"n{i}" for i in range(len(names)))))
        examples = {name: with_symbolic_length(xs, next(sizes)) for name, xs in given.items()}
    artifact = ij.export(lambda xs: {n: chosen[n][0](*xs[n]) for n in xs}, examples, **options)
    found = artifact.load()(given)
    errors = {name: np.abs(found[name] / np.float64(chosen[name][2]) - 1).max() for name in names}
    return {name: round(error / np.finfo(dtype).eps) for name, error in errors.items()}


def with_symbolic_length(arrays, symbol):
    length = max(arrays[0].shape)
    shapes = ([symbol if n == length else n for n in x.shape] for x in arrays)
    return [jax.ShapeDtypeStruct(shape, arrays[0].dtype) for shape in shapes]


def test_on_our_kernels():
    # XLA is up to 180 units off on these.
    errors = on_tenths(SUMS, np.float32)
    assert max(errors.values()) <= 32, errors


def test_of_a_dynamic_length():
    names = ["matmul", "matrix by vector", "softmax by matrix", "columns", "rows", "pairs"]
    errors = on_tenths(names, np.float32, symbolic=True)
    assert max(errors.values()) <= 32, errors


@pytest.mark.parametrize(("dtype", "target"), [(np.float64, "host"), (np.float32, "vmvx")])
def test_on_irees_kernels(dtype, target):
    with jax.enable_x64(dtype == np.float64):
        errors = on_tenths(["matmul", "correlation", "kernel's gradient"], dtype, target=target)
    assert max(errors.values()) <= 180, errors


def test_a_16_bit_sum_by_ones_own_function_does_not_stall():
    x = np.ones((4096, 16), jnp.bfloat16)
    assert_matches_jax(lambda x: lax.reduce(x, x.dtype.type(0), lambda a, b: a + b, (0,)), x)


@pytest.mark.parametrize("dtype", [np.float64, *slow(np.float32)])
def test_blocks_take_each_term_once(dtype):
    def sums(x, kernel, wide, a, b):
        return (
            convolve(x[..., :2], kernel, (2, 3), rhs_dilation=(1, 2)),
            convolve(x[:, :3, :5], wide, feature_group_count=2),
            jnp.einsum("kbmj,njkb->bmn", a, b),
            a.sum((0, 3)),
        )

    shapes = (1, 50, 99, 1402), (47, 45, 2, 3), (2, 3, 701, 4), (71, 2, 5, 59), (6, 59, 71, 2)
    with jax.enable_x64(dtype == np.float64):
        given = (normal(*shape, seed=i, dtype=dtype) / 8 for i, shape in enumerate(shapes))
        assert_matches_jax(sums, *given, tolerance=100 * np.finfo(dtype).eps)
