"""A layer whose weights and activations are int8, and whose sums are int32."""

import jax.numpy as jnp
import numpy as np

import iree.jax as ij


def quantize(x, axis):
    scale = jnp.maximum(jnp.abs(x).max(axis, keepdims=True), 1e-30) / 127
    return jnp.round(x / scale).astype(jnp.int8), scale


rng = np.random.default_rng(0)
weights = rng.standard_normal((256, 128), np.float32)
small_weights, column_scales = quantize(weights, axis=0)


def layer(x):
    small_x, row_scales = quantize(x, axis=1)
    sums = jnp.matmul(small_x, small_weights, preferred_element_type=jnp.int32)
    return sums * row_scales * column_scales


if __name__ == "__main__":
    x = rng.standard_normal((16, 256), np.float32)
    ij.export(layer, x).save("int8.vmfb")
    error = np.linalg.norm(ij.load("int8.vmfb")(x) - x @ weights) / np.linalg.norm(x @ weights)
    stored = ij.inspect("int8.vmfb").weight_bytes
    print(f"{stored:,} bytes of weights for {weights.nbytes:,}, at an error of {error:.1%}.")
    assert error < 0.02 and ij.verify(layer, x).ok
