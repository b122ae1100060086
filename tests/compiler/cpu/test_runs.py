"""Runs of small operations share a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler import choices

from helpers import assert_close, kernels_of, normal

X, LARGE = normal(6, 6), normal(200, 200)


def kernels_of_checked(function, *args):
    artifact = ij.export(function, *args)
    assert_close(artifact.load()(*args), jax.jit(function)(*args), 1e-4)
    return kernels_of(artifact)


def physics(x):
    for i in range(6):
        x = x.at[i].add(jnp.cross(x[i, :3], x[:3, i]).repeat(2) / 9)
        x = lax.cond(x[i, i] > 0, lambda x: x.T, lambda x: jnp.tanh(x[::-1]), x)
    return jnp.linalg.solve(x @ x.T + jnp.eye(6), x[0]), x.argmax(1)


def test_a_program_of_small_operations_is_one_kernel():
    assert kernels_of_checked(physics, X) == ["serial"]


def test_a_long_run_is_cut_and_hands_its_arrays_on(patch_compiler):
    def function(x):
        parts = [(x[n % 6] * n, x[:, n % 6] > n / 9, (x[0] * n).astype(int)) for n in range(20)]
        return [jnp.where(b, jnp.tanh(a), c).reshape(2, 3) for a, b, c in parts[::-1]]

    patch_compiler(choices, "MOST_RUN_OPERATIONS", 100)
    assert kernels_of_checked(function, X).count("serial") > 1


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
def test_a_loop_reads_any_number_of_constants(dtype):
    tables = [(normal(6, seed=n) > 0).astype(dtype) for n in range(40)]

    def step(_, x):
        for table in tables:
            x = jnp.where(x > table, x / 2, x + table)
        return x

    assert kernels_of_checked(lambda x: lax.fori_loop(0, 3, step, x), X) == ["loop"]


def test_elementwise_steps_share_no_loop_with_one_that_reads_them_elsewhere():
    def function(x):
        a = x * x
        b = a + x.sum(0)
        c = a.T * b
        return a, b + c, c[::-1] - b * a

    assert kernels_of_checked(function, X) == ["serial"]


def test_a_few_small_operations_stay_fused_with_a_large_one():
    assert "serial" not in kernels_of_checked(lambda x: x.sum(0) / 3, LARGE)


def test_the_layers_of_a_tiny_network_share_a_kernel():
    weights = normal(17, 64), normal(64, 64, seed=1) / 8, normal(64, 6, seed=2)

    def policy(x):
        return jnp.tanh(jnp.tanh(x @ weights[0]) @ weights[1]) @ weights[2]

    assert kernels_of_checked(policy, normal(1, 17, seed=3)) == ["serial"]
