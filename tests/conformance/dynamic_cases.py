"""Functions to export once with symbolic sizes, and to call at several.

`CASES[name]` is a function and the shape of each of its float32 arguments.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZES = ((1, 1), (3, 5), (17, 4))

_rng = np.random.default_rng(0)
W, BIAS, KERNEL, TABLE = (_rng.normal(size=s).astype("f4") for s in ((8, 8), (8,), (3, 3, 2, 4), (2, 8)))


def conv(x, stride=1):
    return lax.conv_general_dilated(x, KERNEL, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def gated_conv(x):
    y = conv(x)
    return y * jax.nn.sigmoid(y.mean((1, 2), keepdims=True))


def attention(x):
    heads = (x @ W).reshape(*x.shape[:2], 2, 4)
    return jax.nn.dot_product_attention(heads, heads, heads, is_causal=True).reshape(x.shape)


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


CASES = {
    "two_arguments": (lambda x, y: jnp.tanh(x) * y, ("b, 8", "b, 8")),
    "mlp": (lambda x: jax.nn.relu(x @ W + BIAS) @ W, ("b, 8",)),
    "mlp_grad": (lambda x: jax.grad(lambda w: (jnp.tanh(x @ w + BIAS) ** 2).mean())(W), ("b, 8",)),
    "dense_on_sequences": (lambda x: x @ W + BIAS, ("b, s, 8",)),
    "layer_norm": (jax.nn.standardize, ("b, s, 8",)),
    "batch_mean": (lambda x: x.mean(0), ("b, 8",)),
    "attention": (attention, ("b, s, 8",)),
    "conv_batch": (conv, ("b, 6, 6, 2",)),
    "conv_image_size": (gated_conv, ("1, b, s, 2",)),
    "conv_image_size_strided": (lambda x: conv(x, 2), ("1, b, s, 2",)),
    "max_pool": (max_pool, ("b, 6, 6, 2",)),
    "flatten": (lambda x: x.reshape(x.shape[0], -1), ("b, 4, 2",)),
    "merge_axes": (lambda x: x.reshape(-1, 8) + 1, ("b, s, 8",)),
    "embedding": (lambda x: jnp.asarray(TABLE)[(x > 0).astype(int)], ("b, s",)),
    "last_token": (lambda x: x[:, -1], ("b, s, 8",)),
    "slice": (lambda x: x[:, :4], ("b, 8",)),
    "concatenate": (lambda x: jnp.concatenate([x, x]), ("b, 8",)),
    "argmax": (lambda x: x.argmax(-1), ("b, 8",)),
    "pad": (lambda x: jnp.pad(x, 1), ("b, 8",)),
    "scan": (lambda x: lax.scan(lambda c, v: (c + v, c), jnp.zeros(8), x)[1], ("b, 8",)),
}
