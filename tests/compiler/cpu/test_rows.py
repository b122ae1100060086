import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_close, kernels_of, normal, slow

pytestmark = pytest.mark.usefixtures("as_if_large")


def masked_softmax(x):
    """The first row is all masked, which gives NaN."""
    return jax.nn.softmax(jnp.where(jnp.tri(*x.shape[-2:], -1, bool), x, -jnp.inf))


def spread_for_later(x):
    """A broadcast in the midst of the kernel's work is needed only after it."""
    top = x.max(-1, keepdims=True)
    spread = jnp.broadcast_to(top, (*x.shape[:-1], 3))
    return (x - top) * 2, spread.T, top


def all_kinds(x):
    scale = np.linspace(1, 2, x.shape[-1], dtype=np.float32)
    return (
        masked_softmax(x),
        jax.nn.standardize(x + 1) * scale,
        jax.nn.log_softmax(x[..., 1:]),
        jax.grad(lambda x: (jax.nn.softmax(x) * scale).sum())(x),
        jax.nn.standardize(x, (-2, -1)),
        jnp.arange(x.shape[-1]) == (x * 2).argmin(-1, keepdims=True),
        (x > 0) & (x > 2).any(-1, keepdims=True),
        spread_for_later(-x),
    )


@pytest.mark.parametrize(
    "shape", [(3, 5, 17), (70, 200), *slow((1, 1, 64), (2, 3, 4001), (3, 9000))]
)
def test_reductions_that_are_spread_over_their_rows(shape):
    x = normal(*shape)
    artifact = ij.export(all_kinds, x)
    assert ("rows" in kernels_of(artifact)) == (x.size > shape[-1])
    module = artifact.load()
    assert_close(module(x), jax.jit(all_kinds)(x))
    x.flat[[3, -1]] = np.nan, np.inf
    # In JAX 0.10, the maximum that XLA hands to YNNPACK drops a NaN.
    in_xla_alone = {"xla_cpu_experimental_ynn_fusion_type": ""}
    assert_close(module(x), jax.jit(all_kinds, compiler_options=in_xla_alone)(x))


def test_a_softmax_is_one_kernel():
    assert kernels_of(ij.export(jax.nn.softmax, normal(8, 100))) == ["rows"]


def test_rows_too_long_for_the_stack():
    def function(x):
        squares = jnp.square(x - x.max(-1, keepdims=True))
        return squares / squares.max(-1, keepdims=True)

    x = normal(40, 20_000)
    assert_close(ij.export(function, x).load()(x), jax.jit(function)(x))
