"""Programs whose operations are fused, with the kernels that they should become."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, kernels_of, normal


def test_a_running_total_of_a_few_constants():
    assert_matches_jax(lambda x: x + jnp.cumsum(jnp.arange(10)), normal(10))


def test_kernels_that_differ_only_in_a_table_are_not_confused(as_if_large):
    def function(x):
        for n in (2, 3):
            table = jnp.concatenate([jnp.arange(8) + n, jnp.arange(8)])
            x = lax.optimization_barrier(jnp.roll(x, 1) * table)
        return x

    assert_matches_jax(function, np.arange(16, dtype=np.int32))


def test_strips_share_no_counter_when_their_small_arrays_outgrow_the_registers():
    def step(state):
        arrays, count = state
        return [
            (a + b) / 2 for a, b in zip(arrays, arrays[1:] + arrays[:1], strict=True)
        ], count + 1

    def function(x):
        return lax.while_loop(lambda s: s[1] < 200, step, ([x + n for n in range(100)], 0))

    artifact = ij.export(function, x := normal(4096))
    assert "batch" in kernels_of(artifact)
    assert_close(artifact.load()(x), jax.jit(function)(x), 1e-4)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_narrow_floats_are_summed_before_they_are_added_to_a_large_number(dtype):
    def function(x, places):
        return x + jnp.zeros_like(x).at[places].add(1)

    x, places = np.full(1000, 2048, dtype), np.zeros(128, np.int32)
    assert_close(ij.export(function, x, places).load()(x, places), function(x, places), 0)
