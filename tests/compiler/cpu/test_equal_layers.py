"""Equal layers trace their kernels once, and layers that differ in any way do not share them."""

import jax
import jax.numpy as jnp
from jax import lax

import iree.jax as ij
from iree.jax.compiler.kernels import builder

from helpers import assert_matches_jax, normal

X = normal(128, 128) / 8


def test_more_layers_trace_no_more_kernels(empty_cache, monkeypatch):
    def traces(count):
        def layers(x):
            for n in range(count):
                x = jnp.tanh(jax.nn.softmax(x @ x.T) @ x @ normal(128, 128, seed=n))
                x = jnp.roll(x - x.mean(-1, keepdims=True), 3, 0)
            return x

        made = []
        with monkeypatch.context() as patch:
            patch.setattr(builder, "Builder", lambda new=builder.Builder: made.append(0) or new())
            ij.export(layers, X)
        return len(made)

    # A process traces each elementary function once, to measure it.
    traces(1)
    assert traces(3) == traces(6) > 0


def test_layers_that_differ_only_in_a_view_or_a_constant():
    def layers(x, v):
        spread = [lax.broadcast_in_dim(v, x.shape, [axis]) for axis in (0, 1)]
        starts = [jnp.full(x.shape, n, x.dtype) for n in (2, 3)]
        return (
            [x @ b + b for b in spread],
            [x[i : i + 64] @ x for i in (0, 64)],
            [1 / jnp.where(x > 0, x, zero) for zero in (0.0, -0.0)],
            [lax.fori_loop(0, 3, lambda _, y, s=s: jnp.tanh(y * x) + s, s) for s in starts],
        )

    assert_matches_jax(layers, X, X[0], tolerance=1e-4)
