"""Qwen3: Qwen2 without its biases, and with a norm on each query and key."""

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

    def layer_shapes(self) -> Shapes:
        norms = {f"self_attn.{name}_norm.weight": (self.sizes.head_size,) for name in "qk"}
        return super().layer_shapes() | norms

    def heads(self, layer: Params, x: Array, name: str) -> Array:
        heads = super().heads(layer, x, name)
        return heads if name == "v" else self.norm(heads, layer[f"self_attn.{name}_norm.weight"])
