"""Steps of Adam. The state stays in our module, and on JAX's device, where it is donated."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from contest import Contest, Table, Work, compiled, integers, normal, weights_for
from jax import Array
from page import JAX

import iree.jax as ij


def _perceptron(x: Array, *widths: int, activation: Any = nn.relu) -> Array:
    for width in widths[:-1]:
        x = activation(nn.Dense(width)(x))
    return nn.Dense(widths[-1])(x)


def _pooling_network(x: Array) -> Array:
    for features in 24, 48:
        x = nn.max_pool(nn.relu(nn.Conv(features, (5, 5))(x)), (2, 2), (2, 2))
    return _perceptron(x.reshape(len(x), -1), 128, 10)


def _residual_network(x: Array) -> Array:
    for features in 32, 64, 128:
        x = nn.Conv(features, (3, 3), strides=1 + (features > 32))(x)
        x += nn.Conv(features, (3, 3))(nn.relu(nn.GroupNorm(4)(x)))
    return nn.Dense(10)(nn.relu(x).mean((1, 2)))


def _u_net(x: Array, features: int = 16) -> Array:
    fine = nn.gelu(nn.Conv(features, (3, 3))(x))
    if features < 64:
        coarse = _u_net(nn.Conv(features, (2, 2), 2)(fine), 2 * features)
        fine = jnp.concatenate([fine, nn.ConvTranspose(features, (4, 4), (2, 2))(coarse)], -1)
    return nn.Conv(x.shape[-1], (3, 3))(fine)


def _language_model(tokens: Array) -> Array:
    x = nn.Embed(5000, 256)(tokens)
    for _ in range(2):
        heads = nn.DenseGeneral((3, 4, 64))(nn.LayerNorm()(x))
        mixed = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
        x += nn.Dense(256)(mixed.reshape(x.shape))
        x += _perceptron(nn.LayerNorm()(x), 1024, 256, activation=nn.gelu)
    return nn.Dense(5000)(nn.LayerNorm()(x))


def _recurrent_network(x: Array) -> Array:
    return nn.Dense(4)(nn.RNN(nn.LSTMCell(96))(x))


def _embedding_network(ids: Array) -> Array:
    return _perceptron(nn.Embed(60_000, 24)(ids).sum(1), 64, 5)


class _Model(nn.Module):
    layers: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self.layers(x)


def _supervised(layers: Callable[[Array], Array], x: np.ndarray, y: np.ndarray) -> Contest:
    """Integers in `y` are classes."""
    model, has_classes = _Model(layers), y.dtype.kind == "i"
    error = optax.softmax_cross_entropy_with_integer_labels if has_classes else optax.l2_loss
    return _training(model, lambda weights, x, y: error(model.apply(weights, x), y).mean(), x, y)


def _physics_informed() -> Contest:
    """Fits a network's Laplacian to a source."""
    model = _Model(lambda x: _perceptron(x, 48, 48, 48, 1, activation=nn.tanh)[..., 0])

    def loss(weights: Any, points: Array, source: Array) -> Array:
        curvatures = jax.vmap(jax.hessian(functools.partial(model.apply, weights)))(points)
        return optax.l2_loss(jnp.einsum("pii->p", curvatures), source).mean()

    return _training(model, loss, normal(800, 3), normal(800))


def _training(model: nn.Module, loss: Callable[..., Array], x: Any, y: Any) -> Contest:
    optimizer, weights = optax.adam(1e-4), weights_for(model, x)
    first = weights, jax.device_get(jax.jit(optimizer.init)(weights))

    def train(state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        value, grads = jax.value_and_grad(loss)(state[0], x, y)
        updates, moments = optimizer.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    class Trainer(ij.Program):
        state = first

        def step(self, x: Any = ij.like(x), y: Any = ij.like(y)) -> Any:
            self.state, value = train(self.state, x, y)
            return value

    jitted, theirs = compiled(lambda: jax.jit(train, donate_argnums=0).lower(first, x, y).compile())
    module, ours = compiled(lambda: ij.export(Trainer).load())
    state = jax.device_put(jax.tree.map(np.copy, first), may_alias=False)

    def peer() -> Any:
        nonlocal state
        state, value = jax.block_until_ready(jitted(state, x, y))
        return np.asarray(value)

    step = functools.partial(module.step, x, y)
    # The loss that is compared then depends on the updates.
    for _ in range(3):
        step(), peer()
    return Contest(step, {JAX: [peer]}, 1e-3, (ours, theirs))


def _attention_gradient() -> Work:
    def loss(x: Array) -> Array:
        return jnp.square(jax.nn.dot_product_attention(*x, is_causal=True)).sum()

    return Work(jax.grad(loss), (normal(3, 1, 2048, 2, 64),))


_SUPERVISED = {
    "MLP, batch 128": (
        lambda x: _perceptron(x, 1024, 1024, 10),
        normal(128, 784),
        integers(10, 128),
    ),
    "Convolutions and pooling": (_pooling_network, normal(48, 28, 28, 1), integers(10, 48)),
    "Residual network": (_residual_network, normal(24, 32, 32, 3), integers(10, 24)),
    "U-Net": (_u_net, *normal(2, 4, 64, 64, 3)),
    "GPT, 2 x 384 tokens": (_language_model, *integers(5000, 2, 2, 384)),
    "LSTM, 80 steps": (_recurrent_network, normal(24, 80, 12), normal(24, 80, 4)),
    "Table of 60,000 embeddings": (_embedding_network, integers(60_000, 512, 20), integers(5, 512)),
}

TABLE = Table()
for _name, _given in _SUPERVISED.items():
    TABLE.add(_name, _supervised, *_given)
TABLE.add("Physics-informed network", _physics_informed)
TABLE.add("Attention's gradient alone, 2,048 tokens", _attention_gradient)
