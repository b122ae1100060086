"""A program that was compiled before skips the passes, and still gets its own weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler import snapshots

from helpers import assert_close, normal, on_iree

X = normal(16, 64)


@pytest.fixture
def restored(empty_cache, monkeypatch):
    units, restore = [], snapshots.restore

    def spy(unit, snapshot):
        units.append(unit)
        restore(unit, snapshot)

    monkeypatch.setattr(snapshots, "restore", spy)
    return units


def network(seed):
    a, b, table = (normal(64, 64, seed=seed + n) / 8 for n in range(3))

    class Network(ij.Program):
        total = normal(128, 128, seed=seed)

        def main(self, x=ij.like(X)):
            y = x @ jnp.concatenate([a, b], 1) + jnp.asarray(table)[jnp.arange(16) * 3].sum()
            self.total = lax.dynamic_update_slice(self.total, y, (0, 0))
            return self.total[8:24]

    y = X @ np.concatenate([a, b], 1) + table[:48:3].sum()
    return Network, np.concatenate([y[8:], normal(128, 128, seed=seed)[16:24]])


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"weights": "embedded"}, 1e-4), ({"weights": "external", "weight_dtype": "int8"}, 0.05)],
)
def test_other_weights_are_packed_as_the_first_were(options, tolerance, restored):
    for seed in (0, 10):
        program, expected = network(seed)
        assert_close(ij.export(program, **options).load().main(X), expected, tolerance)
    assert len(restored) == 1


def test_a_weight_that_cannot_be_quantised_is_still_refused(restored):
    weights = normal(64, 64), np.full((64, 64), np.inf, np.float32)
    with pytest.raises(ij.CompileError, match="int8 cannot hold"):
        [ij.export(lambda x, w=w: x @ w, X, weight_dtype="int8") for w in weights]
    assert len(restored) == 1


def test_small_weights_that_passes_merge_or_join_may_change(restored):
    def export(tables, large):
        def step(_, x):
            for table in tables:
                x = jnp.where(x > table, x / 2, x + table)
            return x @ jnp.asarray(large)[:8, :8]

        def function(x):
            return lax.fori_loop(0, 2, step, x)

        assert_close(ij.export(function, X[:4, :8]).load()(X[:4, :8]), function(X[:4, :8]), 1e-4)

    for seeds, last in [([0] * 40, 0), (range(40), 0), (range(1, 41), 0), (range(1, 41), 1)]:
        export([normal(8, seed=seed) for seed in seeds], normal(128, 128, seed=last) / 8)
    assert len(restored) == 1


def test_the_backend_still_writes_over_a_donated_argument(restored):
    for _ in range(2):
        jax.clear_caches()
        x = on_iree(X)
        place = x.unsafe_buffer_pointer()
        result = jax.jit(jnp.negative, donate_argnums=0)(x)
        assert result.unsafe_buffer_pointer() == place
        assert_close(result, -X)
    assert restored
