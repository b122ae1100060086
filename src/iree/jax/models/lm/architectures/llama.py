"""Llama, SmolLM and TinyLlama: rotary positions, grouped heads, RMS norms and a gated MLP."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.models.lm.architectures import base
from iree.jax.models.lm.architectures.base import Architecture, Attend, Params, Shapes, Sizes
from iree.jax.models.lm.architectures.rope import Rope

ATTENTION = "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"
_MLP = "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"


@dataclass(frozen=True)
class Llama(Architecture):
    PREFIX, EMBEDDING = "model.", "embed_tokens.weight"

    vocab_size: int = 32000
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] | None = 2
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    max_position_embeddings: int = 2048
    rope_parameters: dict[str, Any] | None = None
    # These four are from before `rope_parameters`.
    rope_scaling: dict[str, Any] | None = None
    rope_theta: float = 10_000
    partial_rotary_factor: float | None = None
    original_max_position_embeddings: int | None = None

    @property
    def sizes(self) -> Sizes:
        heads = self.num_attention_heads
        key_heads = self.num_key_value_heads or heads
        head_size = self.head_dim or self.hidden_size // heads
        return Sizes(self.num_hidden_layers, key_heads, head_size, self.max_position_embeddings)

    def check(self) -> None:
        base.require_activation(self.hidden_act)
        names = "vocab_size", "hidden_size", "intermediate_size", "num_attention_heads"
        base.require_counts(**{name: getattr(self, name) for name in names})
        names = "num_hidden_layers", "num_key_value_heads", "head_dim", "max_position_embeddings"
        base.require_counts(**dict(zip(names, self.sizes, strict=True)))
        if self.num_attention_heads % self.sizes.key_heads:
            raise ValueError("num_key_value_heads does not divide num_attention_heads")
        windows = map(self.window, range(self.num_hidden_layers))
        base.require_counts(sliding_window=min((x for x in windows if x is not None), default=1))
        self._rope()

    def biased(self) -> tuple[str, ...]:
        """The matmuls of a layer that have a bias."""
        return ATTENTION * bool(self.attention_bias) + _MLP * bool(self.mlp_bias)

    def window(self, layer: int) -> int | None:
        return None

    def layer_shapes(self) -> Shapes:
        width, inner, head = self.hidden_size, self.intermediate_size, self.sizes.head_size
        queries, keys = self.num_attention_heads * head, self.sizes.key_heads * head
        attention = (queries, width), (keys, width), (keys, width), (width, queries)
        mlp = (inner, width), (inner, width), (width, inner)
        weights: Shapes = dict(zip(ATTENTION + _MLP, attention + mlp, strict=True))
        weights |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        biases = {f"{name}.bias": weights[name][:1] for name in self.biased()}
        return {f"{name}.weight": shape for name, shape in weights.items()} | biases

    def shapes(self) -> Shapes:
        layers, each = range(self.num_hidden_layers), self.layer_shapes().items()
        return {
            self.EMBEDDING: (self.vocab_size, self.hidden_size),
            **{f"layers.{layer}.{name}": shape for layer in layers for name, shape in each},
            "norm.weight": (self.hidden_size,),
        }

    def hidden(self, params: Params, tokens: Array, positions: Array, attend: Attend) -> Array:
        x, rotate = base.look_up(params[self.EMBEDDING], tokens), self._rope().at(positions)
        activation, head_size = base.ACTIVATIONS[self.hidden_act], self.sizes.head_size
        for layer in range(self.num_hidden_layers):
            own = {name: params[f"layers.{layer}.{name}"] for name in self.layer_shapes()}
            y = self.norm(x, own["input_layernorm.weight"])
            q, k, v = (self.heads(own, y, name) for name in "qkv")
            y = attend(layer, rotate(q) * head_size**-0.5, rotate(k), v, self.window(layer))
            x += _dense(own, "self_attn.o_proj", y.reshape(*tokens.shape, -1))
            y = self.norm(x, own["post_attention_layernorm.weight"])
            y = activation(_dense(own, "mlp.gate_proj", y)) * _dense(own, "mlp.up_proj", y)
            x += _dense(own, "mlp.down_proj", y)
        return x

    def heads(self, layer: Params, x: Array, name: str) -> Array:
        """The queries, keys or values, by their first letter."""
        projected = _dense(layer, f"self_attn.{name}_proj", x)
        return projected.reshape(*x.shape[:2], -1, self.sizes.head_size)

    def final_norm(self, params: Params, hidden: Array) -> Array:
        return self.norm(hidden, params["norm.weight"])

    def norm(self, x: Array, scale: Array) -> Array:
        return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.rms_norm_eps) * scale

    def _rope(self) -> Rope:
        older = {"rope_theta": self.rope_theta, "partial_rotary_factor": self.partial_rotary_factor}
        settings: dict[str, Any] = older | (self.rope_scaling or self.rope_parameters or {})
        trained = settings.get("original_max_position_embeddings", self.max_position_embeddings)
        trained = self.original_max_position_embeddings or trained
        return Rope.of(settings, self.sizes.head_size, trained, self.max_position_embeddings)


def _dense(layer: Params, name: str, x: Array) -> Array:
    y: Array = x @ layer[f"{name}.weight"].T.astype(x.dtype)
    return y + layer[f"{name}.bias"] if f"{name}.bias" in layer else y
