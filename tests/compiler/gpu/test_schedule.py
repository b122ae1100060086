"""A GPU's kernels, at sizes at which threads, groups and grids matter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler import choices
from iree.jax.compiler.plan.steps import Launch, walk

from helpers import assert_close, needs_vulkan, normal, on_vulkan, slow, slow_rows

X = normal(128, 256)


def choices_and_negated_sums(x):
    rows, whole = x[:, :1] > 0, (9 * x).astype(int)
    pairs = [(x, x * x), (whole, 3), (x > 0, x > 1), (x.astype("float16"), 1)]
    return (
        [jnp.where(rows, *pair) for pair in pairs],
        jnp.where(x[0, 0] > 0, x, -x),
        x.at[whole[0, :9]].add(x[:9]),
        jax.grad(lambda x: (jax.nn.log_softmax(x) * x).sum())(x),
        [(-terms).sum(1) for terms in (x, whole)],
    )


def reductions(x):
    whole = (9 * x).astype(int)
    along_each = [(x.mean(a), x.argmax(a), whole.sum(a), (x > 3).any(a)) for a in (0, 1, None)]
    started = jnp.max(x, initial=99), (whole | 1).prod()
    return along_each, started, whole.astype(np.int8).min(1), jax.nn.softmax(x)


def products(a, b):
    whole = (9 * a).astype(int) @ (9 * b).astype(int)
    return jnp.tanh(a @ b / 99), b.T @ a.T / 99, a[0] @ b / 99, a @ b[:, 0] / 99, whole


@needs_vulkan
def test_choices_and_negated_sums():
    expected = jax.jit(choices_and_negated_sums)(X)
    assert_close(on_vulkan(choices_and_negated_sums, X), expected, 1e-4)


@needs_vulkan
@pytest.mark.parametrize(
    ("shape", "spec"), [((3, 70_001), None), *slow_rows(((70_001, 3), "n, m"), ((131, 259), None))]
)
def test_reductions(shape, spec):
    x = normal(*shape)
    examples = spec and [ij.like(x, shape=spec)]
    assert_close(on_vulkan(reductions, x, examples=examples), jax.jit(reductions)(x))


@needs_vulkan
@pytest.mark.parametrize("sizes", [(37, 50, 70), *slow((9, 20_011, 11), (130, 33, 65))])
@pytest.mark.parametrize("is_dynamic", [False, *slow(True)])
def test_products(sizes, is_dynamic):
    args = normal(*sizes[:2]), normal(*sizes[1:], seed=1)
    examples = is_dynamic and [ij.like(args[0], shape="m, k"), ij.like(args[1], shape="k, n")]
    assert_close(on_vulkan(products, *args, examples=examples), jax.jit(products)(*args))


@needs_vulkan
def test_a_convolutions_gradient_and_attention():
    def loss(x, w):
        y = jax.nn.relu(lax.conv(x, w, (2, 1), "SAME"))
        pooled = lax.reduce_window(y, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        return jax.nn.dot_product_attention(pooled, pooled, pooled, is_causal=True).sum()

    gradient, args = jax.grad(loss, (0, 1)), (normal(2, 9, 20, 21), normal(16, 9, 3, 3) / 9)
    assert_close(on_vulkan(gradient, *args), jax.jit(gradient)(*args), 1e-4)


@needs_vulkan
def test_a_grid_of_more_groups_than_vulkan_promises():
    x = np.arange(2**16 * choices.GPU_THREADS + 5).astype(np.int8)
    found = on_vulkan(lambda x: x + 1, x, examples=[ij.like(x, shape="n")])
    np.testing.assert_array_equal(found, x + 1)


@needs_vulkan
@pytest.mark.parametrize("dtype", ["int4", *slow("int8", "float16", "bfloat16")])
def test_weights_are_rounded_as_for_a_cpu(dtype):
    table, layers = jnp.asarray(normal(70, 100)), normal(3, 100, 100, seed=1) / 10

    def model(tokens):
        x, _ = lax.scan(lambda x, w: (jnp.tanh(x @ w), None), table[tokens], layers)
        return x @ table.T, x[0] @ layers[1].T

    tokens = np.int32([3, 69, 0] * 4)
    expected = ij.export(model, tokens, weight_dtype=dtype).load()(tokens)
    assert_close(on_vulkan(model, tokens, weight_dtype=dtype), expected, 1e-4)


def test_a_rounded_weight_is_never_unpacked_into_memory(plans):
    w = normal(256, 512)
    ij.export(lambda x: (x @ w, x[0] @ w), X, target="cuda", weight_dtype="int8")
    assert max(x.nbytes for plan in plans.values() for x in plan.buffers) < w.nbytes


def test_no_launch_leaves_long_work_to_one_thread(plans):
    def long_work(x, places):
        a = x[: 40 * 40].reshape(40, 40)
        factors = jnp.linalg.solve(a, a), jnp.linalg.eigh(a), jnp.linalg.svd(a)
        return x.sum(), x.cumsum(), lax.top_k(x, 5), x.at[places].add(x), factors

    ij.export(long_work, normal(10**5), np.zeros(10**5, np.int32), target="cuda")
    for launch in (x for x in walk(plans["main"].steps) if isinstance(x, Launch)):
        writes_a_matrix = any(x.nbytes >= 4 * 40 * 40 for x in launch.outputs)
        if writes_a_matrix or any(x.nbytes >= 4 * 10**5 for x in launch.buffers):
            assert launch.workgroups > 1


@pytest.mark.parametrize("gpu", ["cuda", *slow("hip", "metal")])
def test_other_gpus_compile(gpu):
    def everything(x):
        half = x.astype(np.float16) @ x.T.astype(np.float16)
        return choices_and_negated_sums(x), reductions(x), products(x, x.T), half

    assert gpu in repr(ij.export(everything, X, target=gpu))


def test_an_array_that_32_bits_cannot_index_is_refused():
    with pytest.raises(ij.CompileError, match="elements, the most for this target"):
        ij.export(lambda x: jnp.zeros(2**31, np.int8) + x, np.int8(1), target="cuda")
    module = ij.export(lambda x: jnp.outer(x, x), ij.like(np.int8([1]), "n"), target="vmvx").load()
    with pytest.raises(ij.Error, match="elements, the most for this target"):
        module(np.zeros(2**16, np.int8))
