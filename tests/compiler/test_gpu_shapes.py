"""Programs that IREE fails on for a GPU only when they are large enough for vectors."""

import jax
import jax.numpy as jnp
import pytest

import iree.jax as ij

from conformance.cases import CASES
from helpers import assert_close, call_in_new_process, needs_vulkan, normal

X = normal(128, 256)


@jax.jit
def choices_and_negated_sums(x):
    rows, whole = x[:, :1] > 0, (9 * x).astype(int)
    choices = [(x, x * x), (whole, 3), (x > 0, x > 1), (x.astype("float16"), 1)]
    return (
        [jnp.where(rows, *pair) for pair in choices],
        jnp.where(x[0, 0] > 0, x, -x),
        x.at[whole[0, :9]].add(x[:9]),
        jax.grad(lambda x: (jax.nn.log_softmax(x) * x).sum())(x),
        [(-terms).sum(1) for terms in (x, whole)],
    )


@needs_vulkan
def test_they_run_on_vulkan(tmp_path):
    artifact = ij.export(choices_and_negated_sums, X, target="vulkan")
    assert_close(call_in_new_process(artifact, [X], tmp_path), choices_and_negated_sums(X), 1e-4)


@needs_vulkan
def test_the_gradient_of_attention_on_vulkan(tmp_path):
    function, args = CASES["attention/grad"]()
    artifact = ij.export(function, *args, target="vulkan")
    assert_close(call_in_new_process(artifact, args, tmp_path), jax.jit(function)(*args), 1e-4)


@pytest.mark.filterwarnings("error:Compiled")
@pytest.mark.parametrize("gpu", ["cuda", "metal"])
def test_they_compile(gpu):
    assert gpu in repr(ij.export(choices_and_negated_sums, X, target=gpu))
