import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.compiler import choices

from helpers import assert_close, kernels_of, normal, slow


@pytest.fixture(autouse=True)
def small_chains(monkeypatch):
    monkeypatch.setattr(choices, "SMALLEST_CHAIN", 2**12)


def with_gradients(function, count=3):
    def loss(*arrays):
        return jnp.sin(function(*arrays).astype(float)).mean(-1).sum()

    return jax.value_and_grad(loss, tuple(range(count)))


def heads(batch=2, queries=70, keys=70, count=3, shared=3, size=20, dtype=np.float32):
    shapes = (queries, count), (keys, shared), (keys, shared)
    return [normal(batch, *x, size, seed=i, dtype=dtype) for i, x in enumerate(shapes)]


def assert_chained(function, *given, tolerance=3e-5, **options):
    artifact = ij.export(function, *given, **options)
    assert "chain" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    assert_close(artifact.load()(*given), jax.jit(function)(*given), tolerance)


def bytes_on_the_way(function, *given):
    found = re.search(r"main adds .*: ([\d,]+) bytes on the way", ij.explain(function, *given))
    return int(found[1].replace(",", ""))


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def scores_of(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4


def weighted(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def in_a_window(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, local_window_size=(9, 3))


def softmax_by_hand(q, k, v):
    """The gradient of the maximum compares it with each score."""
    scores = 3 * jnp.tanh(scores_of(q, k))
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    return weighted(powers / powers.sum(-1, keepdims=True), v)


def with_dropout(q, k, v, shape=(2, 3, 70, 70)):
    kept = jax.random.bernoulli(jax.random.key(0), 0.8, shape)
    return weighted(jnp.where(kept, jax.nn.softmax(scores_of(q, k)) / 0.8, 0), v)


def with_shared_dropout(q, k, v):
    return with_dropout(q, k, v, (70, 70))


def with_keys_first(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("bkhd,bqhd->bhkq", k, q) / 4, axis=2)
    return jnp.einsum("bhkq,bkhd->bqhd", weights, v)


def in_two_layers(q, k, v):
    return causal(jax.checkpoint(causal)(q, k, v), v, k)


@pytest.mark.parametrize(
    "function",
    [
        softmax_by_hand,
        in_two_layers,
        *slow(in_a_window, with_dropout, with_shared_dropout, with_keys_first),
    ],
)
def test_the_gradient_of_attention(function):
    assert_chained(with_gradients(function), *heads())


@pytest.mark.parametrize(
    "sizes",
    [
        {"count": 6, "shared": 2, "queries": 33, "keys": 131},
        *slow(
            {"batch": 1, "count": 1, "shared": 1, "queries": 320, "keys": 320, "size": 64},
            {"batch": 23, "queries": 16, "keys": 16, "size": 3},
            {"count": 4, "shared": 1, "size": 100},
        ),
    ],
)
def test_the_gradient_of_causal_attention_at_several_sizes(sizes):
    assert_chained(with_gradients(causal), *heads(**sizes))


@pytest.mark.parametrize("target", slow("x86-64-v3", "x86-64"))
def test_narrower_vectors(target):
    assert_chained(with_gradients(causal), *heads(), target=ij.Target("x86_64-linux", cpu=target))


@pytest.mark.conformance
def test_bfloat16():
    assert_chained(with_gradients(causal), *heads(dtype="bfloat16"), tolerance=2e-2)


@pytest.mark.conformance
def test_float64():
    with jax.enable_x64():
        assert_chained(with_gradients(with_keys_first), *heads(dtype=np.float64), tolerance=1e-12)


@pytest.mark.parametrize("hidden", [-3.0, *slow(-1e30, -np.inf)])
def test_hidden_scores_count_as_they_do_in_jax(hidden):
    """The first item sees only late keys, the second only early ones, and the third none."""
    keep = np.stack([np.arange(100) > 70, np.arange(100) < 20, np.zeros(100, bool)])

    def function(q, k, v, keep):
        return weighted(jax.nn.softmax(jnp.where(keep[:, None, None], scores_of(q, k), hidden)), v)

    assert_chained(with_gradients(function), *heads(batch=3, keys=100), keep)


@pytest.mark.parametrize("shape", [(3, 70, 70), *slow((2, 1, 1, 70), (3, 1, 1))])
def test_a_bias_and_a_scale_that_are_learned(shape):
    def function(q, k, v, bias, scale, mask):
        return weighted(jax.nn.softmax(jnp.where(mask, scale * scores_of(q, k) + bias, -1e9)), v)

    mask = np.tril(normal(2, 1, 70, 70) < 1)
    given = *heads(), normal(*shape), np.float32(0.7), mask
    assert_chained(with_gradients(function, 5), *given)


@pytest.mark.conformance
def test_scores_that_are_not_finite():
    def function(q, k, v, bias):
        return weighted(jax.nn.softmax(scores_of(q, k) + bias), v)

    bias = normal(2, 3, 70, 70)
    bias[0, 0, 1, 5], bias[0, 1, 2, 60], bias[1, 0, 3, :65] = np.nan, np.inf, -np.inf
    assert_chained(with_gradients(function), *heads(), bias)


def test_dynamic_sizes():
    function = with_gradients(causal)
    artifact = ij.export(function, *ij.like(heads(shared=1), shape="b, t, ..."))
    assert "chain" in kernels_of(artifact) and "matmul" not in kernels_of(artifact)
    module = artifact.load()
    for batch, length in (1, 1), (35, 13), (1, 150):
        given = heads(batch, length, length, shared=1)
        assert_close(module(*given), jax.jit(function)(*given), 3e-5)


def test_the_memory_of_the_gradient_grows_with_the_length():
    given = heads(1, 8192, 8192, 2, 2, 16)
    assert bytes_on_the_way(with_gradients(causal), *given) < 8192**2


def test_weights_that_are_returned_are_stored():
    def function(q, k):
        return jax.nn.softmax(scores_of(q, k))

    text = ij.explain(function, *heads()[:2])
    assert "a result needs its matrix whole" in text and "chain_" not in text


def along_the_axis(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def by_counting(logits, labels):
    logits, labels = logits.reshape(-1, logits.shape[-1]), labels.ravel()
    return (jax.nn.logsumexp(logits, -1) - logits[jnp.arange(len(labels)), labels]).mean()


def one_hot(logits, labels):
    smoothed = 0.9 * jax.nn.one_hot(labels, logits.shape[-1]) + 1e-5
    return -(smoothed * jax.nn.log_softmax(logits) * (labels[..., None] > 9)).sum() / labels.size


@pytest.mark.parametrize(
    "case",
    [
        (along_the_axis, (1, 2053), 4099),
        *slow((by_counting, (8, 256), 4096), (one_hot, (3, 701), 4096)),
        *slow((along_the_axis, (6, 1400), 1024), (along_the_axis, (1, 1024), 2**16 + 1)),
    ],
)
def test_a_loss_over_a_vocabulary_holds_a_block_of_logits(case):
    loss, tokens, words = case

    def forward(x, table, bias, labels):
        logits = x @ table.T + bias
        return labels.size * loss(logits, labels), logits.argmax(-1)

    function = jax.value_and_grad(forward, (0, 1, 2), has_aux=True)
    labels = np.random.default_rng(0).integers(-3, words, tokens, np.int32)
    given = normal(*tokens, 8), normal(words, 8, seed=1), normal(words, seed=2), labels
    assert bytes_on_the_way(function, *given) < 4 * labels.size * words
    assert_close(ij.export(function, *given).load()(*given), jax.jit(function)(*given), 1e-4)


@pytest.mark.conformance
def test_a_frozen_table_keeps_its_fewer_bits():
    table = np.float32(normal(8, 4096, dtype=np.float16))

    def function(x, labels):
        return jax.grad(lambda x: along_the_axis(x @ table, labels))(x) * len(x)

    given = normal(2048, 8, seed=1), np.arange(2048, dtype=np.int32)
    assert bytes_on_the_way(function, *given) < 2 * 2048 * 4096
    module = ij.export(function, *given, weight_dtype=np.float16).load()
    assert_close(module(*given), jax.jit(function)(*given), 1e-4)


@pytest.mark.conformance
def test_a_hidden_weight_times_its_logarithm_is_nan_as_in_jax():
    def function(q, k, v):
        weights = jax.nn.softmax(jnp.where(jnp.arange(70) < 32, scores_of(q, k), -np.inf))
        return weighted(weights * jnp.log(weights), v)

    assert_chained(function, *heads())


@pytest.mark.conformance
def test_a_label_outside_the_vocabulary_gives_nan_and_no_gradient():
    function = jax.value_and_grad(lambda x, w, labels: along_the_axis(x @ w, labels), (0, 1))
    given = normal(1024, 8), normal(8, 4096, seed=1), np.arange(3500, 4524, dtype=np.int32)
    assert_close(ij.export(function, *given).load()(*given), jax.jit(function)(*given))
