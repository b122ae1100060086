"""As `dynamic_cases`, through every family of rules. A case may end in constraints."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg, special

from conformance.dynamic_cases import KERNEL, W, conv, max_pool
from helpers import normal

WIDE, DEPTHWISE = normal(8, 40), normal(3, 3, 1, 4)
NHWC = ("NHWC", "HWIO", "NHWC")


def ints(x):
    return (x * 3).astype(np.int32)


def spd(x):
    return x @ x.mT + jnp.eye(x.shape[-2])


def grad(function):
    return jax.grad(lambda x: sum((y**2).sum() for y in jax.tree.leaves(function(x))))


def gru(x):
    def step(h, v):
        gate = jax.nn.sigmoid(v @ W + h @ W.T)
        return gate * h + (1 - gate) * jnp.tanh(v), h

    return lax.scan(step, jnp.zeros((x.shape[0], 8)), x.swapaxes(0, 1))


def rotary(x):
    angles = jnp.arange(x.shape[1])[:, None] * 100.0 ** (-jnp.arange(4) / 4)
    even, odd = x[..., ::2], x[..., 1::2]
    turned = [even * jnp.cos(angles) - odd * jnp.sin(angles), odd * jnp.cos(angles)]
    return jnp.stack(turned, -1).reshape(x.shape)


def updates(x):
    rows = ints(x[:, 0, 0])
    return (
        x.at[0].set(1),
        x.at[rows].add(x),
        x.at[:, -1].mul(2),
        lax.dynamic_update_slice(x, x[:1, :, :2] * 2, (rows[0], 0, 3)),
        jax.ops.segment_sum(x, rows, 4),
        x,
    )


def loops(x):
    return (
        lax.while_loop(lambda y: abs(y).sum() < 500, lambda y: y * 2 + 1, x),
        lax.fori_loop(0, x.shape[0], lambda i, y: y.at[i].add(y[i - 1]), x),
        lax.cond(x.sum() > 0, jnp.exp, lambda y: y[::-1], x),
        lax.map(jnp.sum, x),
        x,
    )


def random(x):
    key = jax.random.key(ints(x[0, 0]))
    keys = jax.random.split(key, x.shape[0])
    return (
        jax.random.normal(key, x.shape),
        x * jax.random.bernoulli(key, 0.5, x.shape),
        jax.vmap(jax.random.categorical)(keys, x),
    )


def average_pool(x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 1, 1), "SAME")


CASES = {
    "sizes_as_data": (lambda x: (x.size, x / x.shape[0], jnp.arange(x.size // 2 + 1)), ("b, s",)),
    "derived_sizes": (lambda x, y: x.reshape(-1, 2)[1:] + y[:-3, None], ("2*b + 2", "b + 3")),
    "masks": (lambda x: (jnp.tril(x), jnp.eye(*x.shape), jnp.where(x > 0, x, 0) > 1), ("b, s",)),
    "reductions": (
        lambda x: (x.max(1), x.prod((0, 2)), x.var(0), (x > 0).any(1), x.argmin(1), x.sum()),
        ("b, s, 2",),
    ),
    "softmax": (lambda x: (jax.nn.softmax(x, 0), special.logsumexp(x, 1)), ("b, s",)),
    "functions": (
        lambda x: (jnp.sin(x), abs(x) ** x, special.erf(x), special.gammaln(x), jnp.arctan(x)),
        ("b, s",),
    ),
    "dtypes": (
        lambda x: [(abs(x) * 9).astype(t)[::-1].T + 1 for t in ("u1", "u4", "i1", "f2", "bool")],
        ("b, s",),
    ),
    "bitcast": (lambda x: (x.view(np.int32), x.view(np.uint8)), ("b, 4",)),
    "complex": (lambda x: (jnp.pad(jnp.exp(1j * x), 1)[::2].T, (x + 1j) @ x.T), ("b, s",)),
    "slices": (lambda x: (x[1:], x[:-1, ::2], x[::-1], x[:, x.shape[1] // 2 :]), ("b, s",)),
    "empty": (lambda x: (x[1:].sum(0), x[1:].T @ x[1:], x[1:].cumsum(0), x[1:] @ WIDE), ("b, 8",)),
    "data_slice": (lambda x: lax.dynamic_slice_in_dim(x, ints(x[0, 0]), 1, 1), ("b, s",)),
    "table_prefix": (lambda x: x + jnp.asarray(WIDE.T)[: x.shape[1]], ("b, s, 8",), "s <= 40"),
    "lookups": (
        lambda x: (x[ints(x[:, 0])], jnp.take_along_axis(x, ints(x), 1), jax.nn.one_hot(ints(x), 3)),
        ("b, s",),
    ),
    "tied_embedding": (lambda x: jnp.asarray(WIDE.T)[ints(x)] @ WIDE, ("b, s",)),
    "packed": (lambda x: (x @ WIDE, jnp.einsum("kn,bsk->nbs", WIDE, x)), ("b, s, 8",)),
    "products": (lambda x: (jnp.einsum("bsd,btd->bst", x, x), ints(x[0]).T @ ints(x[0])), ("b, s, 3",)),
    "broadcast_products": (
        lambda x: (
            jnp.ones_like(x) @ jnp.full(x.shape, 2.0).T,
            jnp.broadcast_to(x[:, :1], x.shape) @ jnp.broadcast_to(2 * x[:, :1], x.shape).T,
        ),
        ("b, s",),
    ),
    "product_and_update": (
        lambda x: [(x.T @ y, lax.dynamic_update_slice(y, x[:1, :1], (0, 0))) for y in (x, x + 1)],
        ("b, s",),
    ),
    "updates": (updates, ("b, s, 8",)),
    "pads": (
        lambda x: (lax.pad(x, 1.0, ((2, -1, 1), (0, x.shape[0], 0))), jnp.pad(x, 2, "edge")),
        ("b, s",),
    ),
    "twins": (
        lambda x: [jnp.pad(y, 1) + jnp.pad(y * y, 1) for y in (x, jnp.concatenate([x, -x]), jnp.concatenate([x * x, x]))],
        ("b, s",),
    ),
    "joins": (
        lambda x: (jnp.tile(x, (2, 1)), jnp.repeat(x, 2, 1), jnp.roll(x, 1, 0), jnp.split(x, 2, -1)),
        ("b, s, 4",),
    ),
    "cumulative": (
        lambda x: (x.cumsum(1), lax.cummax(x, 0, True), lax.cumlogsumexp(x, 1), jnp.diff(x)),
        ("b, s",),
    ),
    "sorts": (lambda x: (jnp.sort(x), jnp.argsort(x, 0), lax.top_k(x, 1)), ("b, s",)),
    "loops": (loops, ("b, s",)),
    "gru": (gru, ("b, s, 8",)),
    "gru_grad": (grad(gru), ("b, s, 8",)),
    "rotary": (rotary, ("b, s, 8",)),
    "random": (random, ("b, s",)),
    "pools": (lambda x: (max_pool(max_pool(x)), average_pool(x)), ("1, b + 3, 2*s + 3, 2",)),
    "pool_grads": (grad(lambda x: (max_pool(x), average_pool(x))), ("b, s + 1, 4, 2",)),
    "conv_grads": (
        lambda x: jax.grad(
            lambda x, k: (lax.conv_general_dilated(x, k, (1, 2), "SAME", None, None, NHWC) ** 2).sum(),
            (0, 1),
        )(x, KERNEL),
        ("b, s + 2, 5, 2",),
    ),
    "conv_kinds": (
        lambda x: (
            lax.conv_general_dilated(x, DEPTHWISE, (1, 1), "SAME", None, (2, 1), NHWC, 2),
            lax.conv_transpose(x, KERNEL, (2, 2), "SAME"),
            conv(x).mean((1, 2)),
        ),
        ("2, b, s, 2",),
    ),
    "resize": (lambda x: jax.image.resize(x, (2 * x.shape[0], 3), "linear"), ("b, s",)),
    "fourier": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2), ("b, s, 6",)),
    "batched_linalg": (
        lambda x: (jnp.linalg.inv(spd(x)), jnp.linalg.eigvalsh(spd(x)), jnp.linalg.svdvals(x)),
        ("b, 4, 4",),
    ),
    "sized_linalg": (
        lambda x: (
            linalg.cho_solve(linalg.cho_factor(spd(x)), x),
            jnp.linalg.solve(spd(x), x),
            jnp.linalg.eigvalsh(spd(x)),
        ),
        ("b, s",),
    ),
    "tall_linalg": (lambda x: (jnp.linalg.qr(x), jnp.linalg.svdvals(x)), ("b + 2, 3",)),
}
