"""Corners of the rules that neither the corpus nor JAX's own tests reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import iree.jax as ij

from helpers import assert_close, normal, slow

INDICES = np.int32([1, 1, 9, -2])
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1])
UNIT = np.random.default_rng(0).random((3, 300_001), np.float32)


def keys(key, i):
    several = random.split(key, 4)
    return several[i], several.at[i].set(key), several[::-1]


def scatter_gradients(x, i):
    return jax.grad(lambda x: jnp.sin(x.at[i].set(x[:4] * 2) + x.at[i].max(x[1:])).sum())(x)


def decomposition_gradients(a):
    return jax.grad(lambda a: jnp.linalg.eigvalsh(a).max() + jnp.linalg.slogdet(a)[1])(a)


def largest(x):
    """Up to 128 are found by insertion, and more by a sort."""
    return [lax.top_k(x, k) for k in (1, 128, 129)], lax.top_k(x, 2, axis=0)


CASES = {
    "long sums": (lambda x: (x.sum(), x.mean(1), x.cumsum(1), x @ x.T), UNIT),
    "long sorts": (lambda x: (jnp.sort(x), lax.top_k(x, 50)), UNIT),
    "largest of ties": (largest, np.int8(normal(3, 400) * 3)),
    "largest of special values": (largest, np.random.default_rng(0).choice(SPECIAL, (3, 200))),
    "infinite running sum": (jnp.cumsum, np.float32([1, np.inf, 2, -np.inf, 3])),
    "typed keys": (keys, random.key(0), 1),
    "apply": (lambda x, i: x.at[i].apply(jnp.tanh), normal(5), INDICES),
    "scatter gradients": (scatter_gradients, normal(5), INDICES),
    "decomposition gradients": (jax.vmap(decomposition_gradients), normal(2, 3, 3) + 3 * np.eye(3)),
    "no elements": (lambda a: (jnp.linalg.svd(a), jnp.linalg.qr(a), jnp.sort(a, 0)), normal(0, 3)),
    "one element": (lambda a: (jnp.linalg.svdvals(a), jnp.linalg.eigvals(a)), normal(2, 1, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    report = ij.verify(*CASES[name])
    assert report.ok, report


def test_wide_indices_are_not_truncated():
    with jax.enable_x64():
        indices = np.int64([2**32 + 1, -(2**40), 3])
        assert ij.verify(lambda x, i: (x[i], x.at[i].add(1, mode="clip")), normal(6), indices).ok


def test_the_users_strict_settings_do_not_reach_the_rules():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert ij.verify(lambda x, i: jnp.sin(x[i]).cumsum(), normal(5), INDICES).ok


def test_kernels_run_without_vectors():
    def function(a, i):
        return jnp.sort(a), a.at[i].add(1), jnp.linalg.inv(a)

    assert ij.verify(function, normal(9, 9) + 5 * np.eye(9), INDICES, target="vmvx").ok


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.float4_e2m1fn, *slow(jnp.uint4, jnp.uint2)])
def test_weights_of_under_a_byte_stay_packed(dtype, tmp_path):
    w = jnp.asarray(np.arange(-30, 33).reshape(7, 9).astype(dtype))
    x, path = normal(2, 7), tmp_path / "m.vmfb"
    ij.export(lambda x: x @ w.astype(np.float32), x).save(path)
    assert_close(ij.load(path)(x), x @ np.asarray(w).astype(np.float32))
    assert ij.inspect(path).weight_bytes == -(-63 * jax.dtypes.itemsize_bits(dtype) // 8)
