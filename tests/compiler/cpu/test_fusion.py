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
