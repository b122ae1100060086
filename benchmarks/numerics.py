"""Array programs that are not neural networks from a library, as their users write them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from workloads import Inference, normal


def causal_attention(_: None, x: Array) -> Array:
    return jax.nn.dot_product_attention(x[0], x[1], x[2], is_causal=True)


def zoom_and_shear(shear: Array, image: Array) -> Any:
    rows, columns = jnp.indices(image.shape)
    return jax.scipy.ndimage.map_coordinates(
        image, [0.8 * rows + shear * columns, 0.8 * columns], 1
    )


def k_means(centres: Array, points: Array) -> Any:
    def improve(_: int, centres: Array) -> Array:
        nearest = jnp.square(points[:, None] - centres).sum(-1).argmin(1)
        members = jax.nn.one_hot(nearest, len(centres))
        return members.T @ points / jnp.maximum(members.sum(0), 1)[:, None]

    return lax.fori_loop(0, 5, improve, centres)


def lorenz(step: Array, states: Array) -> Any:
    def slope(state: Array) -> Array:
        x, y, z = state.T
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], -1)

    def advance(_: int, state: Array) -> Array:
        a = slope(state)
        b = slope(state + step / 2 * a)
        c = slope(state + step / 2 * b)
        return state + step / 6 * (a + 2 * b + 2 * c + slope(state + step * c))

    return lax.fori_loop(0, 50, advance, states)


def siren(layers: Array, x: Array) -> Array:
    for layer in layers:
        x = jnp.sin(x @ layer)
    return x


def _clusters() -> Inference:
    """They lie far apart, so that no rounding changes which centre is nearest."""
    centres = 20 * normal(16, 32)
    return Inference(k_means, jnp.asarray(centres + 1), centres.repeat(500, 0) + normal(8000, 32))


NUMERICS: dict[str, Callable[[], Inference]] = {
    "Causal attention, 2,048 tokens": lambda: Inference(
        causal_attention, None, normal(3, 1, 2048, 4, 64)
    ),
    "Image warp, 512x512": lambda: Inference(zoom_and_shear, jnp.float32(0.25), normal(512, 512)),
    "Column variance": lambda: Inference(lambda _, x: x.var(0), None, normal(2048, 512)),
    "k-means, 5 iterations": _clusters,
    "RK4, 1,024 systems": lambda: Inference(lorenz, jnp.float32(0.002), normal(1024, 3)),
    "SIREN": lambda: Inference(siren, jnp.asarray(normal(4, 128, 128) / 8), normal(4096, 128)),
    "Matmul, 1,024 cubed": lambda: Inference(lambda _, x: x[0] @ x[1], None, normal(2, 1024, 1024)),
    "FFT, 64x64x64": lambda: Inference(lambda _, x: abs(jnp.fft.fftn(x)), None, normal(64, 64, 64)),
}
