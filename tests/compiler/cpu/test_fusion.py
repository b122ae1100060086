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
