"""The kernels that gradients need, called from C."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import iree.jax as ij

from c_programs import results_of
from helpers import assert_close, normal


@pytest.mark.exotic
def test_the_gradients_of_a_scan_and_of_attention(tmp_path):
    def loss(weight, xs):
        _, hs = lax.scan(lambda h, x: (jnp.tanh(h @ weight + x),) * 2, xs[0], xs)
        heads = hs.reshape(1, len(xs), -1, 16)
        return jnp.sin(jax.nn.dot_product_attention(heads, heads, heads, is_causal=True)).mean()

    function, given = jax.grad(loss), (normal(48, 48) / 8, normal(300, 2, 48, seed=1))
    text = ij.explain(function, *given)
    assert "chain_" in text and "x600_" in text
    library = ij.export_c(function, *given, path=tmp_path / "m")
    expected = jax.jit(function)(*given)
    assert_close(results_of(library, [("main", (), given, expected)]), [expected])
