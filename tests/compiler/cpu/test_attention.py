import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_close, kernels_of, normal


def written_out(q, k, v, bias, keep, hidden):
    scores = 5 * jnp.tanh(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 5) + bias
    weights = jax.nn.softmax(jnp.where(keep[:, None, None], scores, hidden))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


@pytest.mark.parametrize(
    ("hidden", "queries"),
    [(-np.inf, 37), (-1e30, 1), (-3.0, 37), (-np.inf, 7)],
)
def test_hidden_scores_count_as_they_do_in_jax(hidden, queries):
    """The first item sees only late keys, the second only early ones, and the third none."""
    keep = np.stack([np.arange(300) > 210, np.arange(300) < 50, np.zeros(300, bool)])
    q, k = normal(3, queries, 2, 20), normal(3, 300, 2, 20, seed=1)
    v = normal(3, 300, 2, 41, seed=2)
    given = q, k, v, normal(2, queries, 300), keep

    def function(*arrays):
        return written_out(*arrays, hidden)

    artifact = ij.export(function, *given)
    assert "attention" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    assert_close(artifact.load()(*given), jax.jit(function)(*given))


def grouped(q, kv):
    return jax.nn.dot_product_attention(q, kv, 2 * kv, is_causal=True)


def test_grouped_heads_at_dynamic_sizes():
    def given(batch, length):
        return normal(batch, length, 6, 16), normal(batch, length, 2, 16, seed=1)

    artifact = ij.export(grouped, *ij.like(given(2, 5), shape="b, t, ..."))
    assert "attention" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    module = artifact.load()
    for arrays in (given(1, 1), given(3, 13), given(1, 333)):
        assert_close(module(*arrays), jax.jit(grouped)(*arrays))


def test_a_token_is_decoded_over_a_cache_of_any_size():
    def decode(q, kv, position):
        seen = jnp.arange(kv.shape[1]) <= position
        return jax.nn.dot_product_attention(q, kv, 2 * kv, mask=seen[None, None, None])

    q, example = normal(1, 1, 6, 64), ij.like(normal(1, 9, 2, 64), shape="_, n, ...")
    artifact = ij.export(decode, q, example, 0)
    assert "attention" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    module = artifact.load()
    for slots, position in [(1, 0), (250, 100), (250, 249)]:
        kv = normal(1, slots, 2, 64, seed=1)
        assert_close(module(q, kv, position), jax.jit(decode)(q, kv, position))


def test_a_cache_of_16_bits_is_read_as_it_is():
    def decode(q, cache, position):
        cache = jax.lax.dynamic_update_slice(cache, q[:1].astype(cache.dtype), (position, 0))
        scores = jnp.where(jnp.arange(len(cache)) <= position, q @ cache.T, -np.inf)
        return jax.nn.softmax(scores) @ cache

    given = normal(2, 32), normal(999, 32, seed=1, dtype=np.float16), 500
    artifact = ij.export(decode, *given)
    assert "attention" in kernels_of(artifact) and "map" not in kernels_of(artifact)
    assert_close(artifact.load()(*given), jax.jit(decode)(*given))


@pytest.mark.parametrize(("dtype", "queries"), [("bfloat16", 200), ("float16", 1)])
def test_weights_are_rounded_after_the_softmax_as_in_jax(dtype, queries):
    def function(q, k, v):
        scores = jnp.where(jnp.arange(200) < 150, q @ k.T, -1e30)
        return jnp.dot(jax.nn.softmax(scores).astype(dtype), v, preferred_element_type="float32")

    given = normal(queries, 16), normal(200, 16, seed=1), normal(200, 16, seed=2).astype(dtype)
    artifact = ij.export(function, *given)
    assert "attention" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    # Without the rounding, most elements would be a hundred times as far off.
    assert np.median(np.abs(artifact.load()(*given) - function(*given))) < 5e-7


@pytest.mark.parametrize(
    ("dtype", "queries", "keys"),
    [("bfloat16", 40, 100), ("bfloat16", 40, 400), ("float16", 40, 400), ("bfloat16", 1, 101)],
)
def test_a_softmax_of_16_bits_rounds_each_step(dtype, queries, keys):
    def scores(q, k):
        return jnp.where(jnp.arange(keys) < keys - 9, jnp.einsum("qd,kd->qk", q, k) * 0.3, -np.inf)

    def function(q, k, v):
        return jnp.dot(jax.nn.softmax(scores(q, k)), v, preferred_element_type="float32")

    given = [normal(n, 16, seed=i, dtype=dtype) for i, n in enumerate((queries, keys, keys))]
    artifact = ij.export(function, *given)
    assert "attention" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    found, expected = artifact.load()(*given), function(*given)
    # Which steps XLA rounds depends on its release, so NumPy takes them one by one.
    given_scores = np.asarray(scores(*given[:2]))
    powers = np.exp(np.float32(given_scores - given_scores.max(1, keepdims=True))).astype(dtype)
    weights = powers / np.float32(powers).sum(1, keepdims=True).astype(dtype)
    assert np.median(np.abs(found - np.float32(weights) @ np.float32(given[2]))) < 5e-7
    # Over several blocks of keys, a query's sum may round to the next number.
    assert_close(found, expected, 2 * float(jnp.finfo(dtype).eps))


def test_scores_far_apart_and_not_finite():
    def function(q, k, bias):
        return jax.nn.softmax(q @ k.T + bias) @ jnp.eye(200)

    bias = np.tile(np.linspace(-100, 0, 200, dtype=np.float32), (16, 1))
    bias[1, 5], bias[2, 150], bias[3, :190] = np.nan, np.inf, -np.inf
    given = np.zeros((16, 8), np.float32), normal(200, 8), bias
    artifact = ij.export(function, *given)
    assert "attention" in kernels_of(artifact)
    np.testing.assert_allclose(artifact.load()(*given), function(*given), rtol=1e-5, atol=1e-37)


def test_grouped_heads_in_bfloat16():
    given = normal(2, 120, 6, 16, dtype="bfloat16"), normal(2, 120, 2, 16, seed=1, dtype="bfloat16")
    artifact = ij.export(grouped, *given)
    assert "attention" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    assert_close(artifact.load()(*given), grouped(*given), 2e-2)


def test_no_array_has_an_element_for_each_pair(tmp_path, monkeypatch):
    monkeypatch.setenv("IREE_JAX_DUMP_DIR", str(tmp_path))
    q, kv = normal(1, 8192, 2, 16), normal(1, 8192, 1, 16, seed=1)
    found = ij.export(grouped, q, kv).load()(q, kv)
    (dump,) = tmp_path.glob("*-write-kernels.mlir")
    shapes = re.findall(r"tensor<([\dx]+)x\D", dump.read_text())
    assert max(math.prod(map(int, shape.split("x"))) for shape in shapes) == q.size
    last = jax.nn.dot_product_attention(q[:, -1:], kv, 2 * kv)
    assert_close((found[:, :200], found[:, -1:]), (grouped(q[:, :200], kv[:, :200]), last))


def test_ungrouped_heads_whose_maximum_is_taken_before_a_transposition():
    def function(x):
        return jax.nn.dot_product_attention(x, -x, x * x)

    artifact = ij.export(function, x := normal(1, 100, 3, 8))
    assert "attention" in kernels_of(artifact)
    assert_close(artifact.load()(x), jax.jit(function)(x))


def test_no_keys_and_a_mask_that_comes_from_the_product():
    def function(q, k):
        weights = jax.nn.softmax(jnp.where(q @ k[1:].T > 0, 1.0, -2.0))
        return weights @ k[1:]

    q = normal(20, 8)
    artifact = ij.export(function, q, ij.like(q, shape="n, _"))
    assert "attention" in kernels_of(artifact)
    for k in (normal(1, 8, seed=1), normal(9, 8, seed=1)):
        assert_close(artifact.load()(q, k), function(q, k))


def test_weights_that_are_needed_elsewhere_are_stored():
    def function(x):
        weights = jax.nn.softmax(x @ x.T)
        return weights @ x, weights

    artifact = ij.export(function, x := normal(100, 16) / 4)
    assert "attention" not in kernels_of(artifact)
    assert_close(artifact.load()(x), jax.jit(function)(x))


@pytest.mark.parametrize("is_masked", [True, False])
def test_one_query_of_one_head(is_masked):
    def function(q, k, v, mask):
        return jax.nn.dot_product_attention(q, k, v, mask=mask if is_masked else None)

    given = normal(1, 1, 1, 16), normal(1, 100, 1, 16), normal(1, 100, 1, 16, seed=1)
    given += (normal(1, 1, 1, 100) > 0,)
    artifact = ij.export(function, *given)
    assert kernels_of(artifact) == ["attention"]
    assert_close(artifact.load()(*given), jax.jit(function)(*given))
