"""Neural networks and a filter, as their users write them, beside `jax.jit` and ONNX Runtime."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import gpt2_contests
import jax
import jax.numpy as jnp
import minilm
import onnx_peer
from contest import Table, Work, normal, weights_for
from jax import Array, lax
from page import ONNX


class Mlp(nn.Module):
    widths: tuple[int, ...] = (1024, 1024, 10)
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.widths[:-1]:
            x = self.activation(nn.Dense(width)(x))
        return nn.Dense(self.widths[-1])(x)


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        for _ in range(4):
            x += nn.MultiHeadDotProductAttention(num_heads=4)(nn.LayerNorm()(x))
            x += Mlp((4 * width, width), nn.gelu)(nn.LayerNorm()(x))
        return nn.LayerNorm()(x)


def _normed_conv(x: Array, features: int, size: int, stride: int = 1, groups: int = 1) -> Array:
    x = nn.Conv(features, (size, size), stride, feature_group_count=groups, use_bias=False)(x)
    return nn.BatchNorm(use_running_average=True)(x)


class ResNet18(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(_normed_conv(x, 64, 7, 2))
        x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="SAME")
        for features in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = features // x.shape[-1]
            y = _normed_conv(nn.relu(_normed_conv(x, features, 3, stride)), features, 3)
            x = nn.relu(y + (x if stride == 1 else _normed_conv(x, features, 1, stride)))
        return nn.Dense(1000)(x.mean((1, 2)))


class MobileNet(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu6(_normed_conv(x, 32, 3, 2))
        for features in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
            stride = features // x.shape[-1] if features > 64 else 1
            x = nn.relu6(_normed_conv(x, x.shape[-1], 3, stride, groups=x.shape[-1]))
            x = nn.relu6(_normed_conv(x, features, 1))
        return nn.Dense(1000)(x.mean((1, 2)))


class Gru(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.RNN(nn.GRUCell(128))(x)


def kalman_filter(model: dict[str, Array], measurements: Array) -> Array:
    motion, sensor = model["motion"], model["sensor"]

    def step(belief: tuple[Array, Array], seen: Array) -> tuple[tuple[Array, Array], Array]:
        mean = motion @ belief[0]
        covariance = motion @ belief[1] @ motion.T + model["motion_noise"]
        innovation = sensor @ covariance @ sensor.T + model["sensor_noise"]
        gain = jnp.linalg.solve(innovation, sensor @ covariance).T
        mean += gain @ (seen - sensor @ mean)
        return (mean, covariance - gain @ sensor @ covariance), mean

    return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), measurements)[1]


def initialized(model: nn.Module, *shape: int) -> Work:
    x = normal(*shape)
    return Work(model.apply, (x,), jax.device_put(weights_for(model, x)), tolerance=1e-4)


def _kalman() -> Work:
    model = {
        "motion": jnp.eye(6) + 0.1 * jnp.eye(6, k=3),
        "sensor": jnp.eye(3, 6),
        "motion_noise": 0.01 * jnp.eye(6),
        "sensor_noise": 0.25 * jnp.eye(3),
    }
    return Work(kalman_filter, (normal(100, 3),), model, tolerance=1e-4)


def _with_onnx(make: Callable[[], Work]) -> Work:
    work = make()
    peer = onnx_peer.converted(work.model, *work.arguments)
    return dataclasses.replace(work, peers={ONNX: peer}) if peer else work


MODELS: dict[str, Callable[[], Work]] = {
    "MLP, batch 1": functools.partial(initialized, Mlp(), 1, 784),
    "MLP, batch 64": functools.partial(initialized, Mlp(), 64, 784),
    "Transformer encoder": functools.partial(initialized, Encoder(), 1, 128, 256),
    "ResNet-18": functools.partial(initialized, ResNet18(), 1, 224, 224, 3),
    "MobileNet": functools.partial(initialized, MobileNet(), 1, 224, 224, 3),
    "GRU, 100 steps": functools.partial(initialized, Gru(), 1, 100, 64),
    "Control policy": functools.partial(initialized, Mlp((64, 64, 6), nn.tanh), 1, 17),
    "Kalman filter, 100 steps": _kalman,
}

TABLE = Table()
TABLE.add("GPT-2 decode", gpt2_contests.decode, 1)
TABLE.add("GPT-2 decode, float16 weights", gpt2_contests.decode, 1, "float16")
TABLE.add("GPT-2 decode, int8 weights", gpt2_contests.decode, 1, "int8")
TABLE.add("GPT-2 decode, batch 4", gpt2_contests.decode, 4)
TABLE.add("GPT-2 prefill, 64 tokens", gpt2_contests.prefill)
TABLE.add("GPT-2, new process to first token", gpt2_contests.cold_start)
TABLE.add("MiniLM, 13 tokens", minilm.work, 1, 13)
TABLE.add("MiniLM, 16 x 128 tokens", minilm.work, 16, 128)
TABLE.add("MiniLM, 128 tokens, int8", minilm.work, 1, 128, True)
for _name, _make in MODELS.items():
    TABLE.add(_name, _with_onnx, _make)
