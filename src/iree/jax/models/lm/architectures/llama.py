"""Llama, SmolLM and TinyLlama: rotary positions, grouped heads, RMS norms and a gated MLP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.models.lm.architectures import base
from iree.jax.models.lm.architectures.base import Architecture, Attend, Params, Shapes, Sizes
from iree.jax.models.lm.architectures.rope import Rope, Rotate

ATTENTION = "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"
_MLP = "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"


@dataclass(frozen=True)
class Llama(Architecture):
    PREFIX, EMBEDDING = "model.", "embed_tokens.weight"
    NORMS: ClassVar[tuple[str, ...]] = "input_layernorm.weight", "post_attention_layernorm.weight"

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

    @property
    def activation(self) -> str:
        return self.hidden_act

    @property
    def query_scale(self) -> float:
        return float(self.sizes.head_size**-0.5)

    def check(self) -> None:
        base.require_activation(self.activation)
        names = "vocab_size", "hidden_size", "intermediate_size", "num_attention_heads"
        base.require_counts(**{name: getattr(self, name) for name in names})
        names = "num_hidden_layers", "num_key_value_heads", "head_dim", "max_position_embeddings"
        base.require_counts(**dict(zip(names, self.sizes, strict=True)))
        if self.num_attention_heads % self.sizes.key_heads:
            raise ValueError("num_key_value_heads does not divide num_attention_heads")
        windows = map(self.window, range(self.num_hidden_layers))
        base.require_counts(sliding_window=min((x for x in windows if x is not None), default=1))
        self.rope()

    def biased(self) -> tuple[str, ...]:
        """The matmuls of a layer that have a bias."""
        return ATTENTION * bool(self.attention_bias) + _MLP * bool(self.mlp_bias)

    def window(self, layer: int) -> int | None:
        return None

    def shapes(self) -> Shapes:
        layers = enumerate(map(self.layer_shapes, range(self.num_hidden_layers)))
        return {
            self.EMBEDDING: (self.vocab_size, self.hidden_size),
            **{f"layers.{n}.{name}": shape for n, own in layers for name, shape in own.items()},
            "norm.weight": (self.hidden_size,),
        }

    def layer_shapes(self, layer: int) -> Shapes:
        weights = self.attention_shapes() | self.mlp_shapes(layer)
        weights |= dict.fromkeys(self.NORMS, (self.hidden_size,))
        biases = {f"{name}.bias": weights[f"{name}.weight"][:1] for name in self.biased()}
        return weights | biases

    def attention_shapes(self) -> Shapes:
        width, head = self.hidden_size, self.sizes.head_size
        queries, keys = self.num_attention_heads * head, self.sizes.key_heads * head
        shapes = (queries, width), (keys, width), (keys, width), (width, queries)
        return {f"{name}.weight": shape for name, shape in zip(ATTENTION, shapes, strict=True)}

    def mlp_shapes(self, layer: int) -> Shapes:
        width, inner = self.hidden_size, self.intermediate_size
        shapes = (inner, width), (inner, width), (width, inner)
        return {f"{name}.weight": shape for name, shape in zip(_MLP, shapes, strict=True)}

    def hidden(self, params: Params, tokens: Array, positions: Array, attend: Attend) -> Array:
        x = self.embed(params, tokens)
        for layer, rotate in enumerate(self.rotations(positions)):
            own = {name: params[f"layers.{layer}.{name}"] for name in self.layer_shapes(layer)}
            q, k, v = self.heads(own, self.norm(x, own["input_layernorm.weight"]))
            y = attend(layer, rotate(q) * self.query_scale, rotate(k), v, self.window(layer))
            x = self.finish_layer(
                own, x, dense(own, "self_attn.o_proj", y.reshape(*tokens.shape, -1))
            )
        return x

    def embed(self, params: Params, tokens: Array) -> Array:
        return base.look_up(params[self.EMBEDDING], tokens)

    def rotations(self, positions: Array) -> Sequence[Rotate]:
        """What rotates the queries and keys of each layer."""
        return [self.rope().at(positions)] * self.num_hidden_layers

    def heads(self, layer: Params, x: Array) -> Sequence[Array]:
        """The queries, keys and values."""
        return [self.in_heads(dense(layer, name, x)) for name in ATTENTION[:3]]

    def in_heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], -1, self.sizes.head_size)

    def finish_layer(self, layer: Params, x: Array, attended: Array) -> Array:
        """A layer's output, from its input and what its attention gave."""
        x += attended
        return x + self.mlp(layer, self.norm(x, layer["post_attention_layernorm.weight"]))

    def mlp(self, layer: Params, x: Array) -> Array:
        gate = base.ACTIVATIONS[self.activation](dense(layer, "mlp.gate_proj", x))
        return dense(layer, "mlp.down_proj", gate * dense(layer, "mlp.up_proj", x))

    def final_norm(self, params: Params, hidden: Array) -> Array:
        return self.norm(hidden, params["norm.weight"])

    def norm(self, x: Array, scale: Array) -> Array:
        return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.rms_norm_eps) * scale

    def rope_settings(self) -> dict[str, Any]:
        """`rope_parameters`, completed from the older fields."""
        older = {"rope_theta": self.rope_theta, "partial_rotary_factor": self.partial_rotary_factor}
        return older | (self.rope_scaling or self.rope_parameters or {})

    def rope(self) -> Rope:
        return self.rope_of(self.rope_settings())

    def rope_of(self, settings: dict[str, Any]) -> Rope:
        trained = settings.get("original_max_position_embeddings", self.max_position_embeddings)
        trained = self.original_max_position_embeddings or trained
        return Rope.of(settings, self.sizes.head_size, trained, self.max_position_embeddings)


def dense(layer: Params, name: str, x: Array) -> Array:
    y: Array = x @ layer[f"{name}.weight"].T.astype(x.dtype)
    return y + layer[f"{name}.bias"] if f"{name}.bias" in layer else y
