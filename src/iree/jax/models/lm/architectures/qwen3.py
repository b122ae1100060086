"""Qwen3: Qwen2 without its biases, and with a norm on each query and key."""

from collections.abc import Sequence
from dataclasses import dataclass

from jax import Array

from iree.jax.models.lm.architectures.base import Params, Shapes
from iree.jax.models.lm.architectures.llama import ATTENTION
from iree.jax.models.lm.architectures.qwen2 import Qwen2


@dataclass(frozen=True)
class Qwen3(Qwen2):
    head_dim: int | None = 128

    def biased(self) -> tuple[str, ...]:
        return ATTENTION * bool(self.attention_bias)

    def attention_shapes(self) -> Shapes:
        norms = {f"self_attn.{name}_norm.weight": (self.sizes.head_size,) for name in "qk"}
        return super().attention_shapes() | norms

    def heads(self, layer: Params, x: Array) -> Sequence[Array]:
        queries, keys, values = super().heads(layer, x)
        queries = self.norm(queries, layer["self_attn.q_norm.weight"])
        return queries, self.norm(keys, layer["self_attn.k_norm.weight"]), values
