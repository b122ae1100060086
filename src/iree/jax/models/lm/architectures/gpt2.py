"""GPT-2: learned positions, layer norms, and biases everywhere."""

from dataclasses import dataclass
from types import MappingProxyType

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.models.lm.architectures import base
from iree.jax.models.lm.architectures.base import Architecture, Attend, Params, Shapes, Sizes


@dataclass(frozen=True)
class Gpt2(Architecture):
    PREFIX, EMBEDDING = "transformer.", "wte.weight"
    ALIASES = MappingProxyType(
        {
            "hidden_size": "n_embd",
            "max_position_embeddings": "n_positions",
            "num_attention_heads": "n_head",
            "num_hidden_layers": "n_layer",
        }
    )

    vocab_size: int = 50257
    tie_word_embeddings: bool = True
    eos_token_id: int | list[int] | None = 50256
    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768
    n_inner: int | None = None
    n_positions: int = 1024
    layer_norm_epsilon: float = 1e-5
    activation_function: str = "gelu_new"
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.n_layer, self.n_head, self.n_embd // self.n_head, self.n_positions)

    def check(self) -> None:
        base.require_activation(self.activation_function)
        names = "n_layer", "n_head", "n_embd", "n_positions", "vocab_size"
        base.require_counts(**{name: getattr(self, name) for name in names})
        if self.n_embd % self.n_head:
            raise ValueError("n_head does not divide n_embd, so its sizes do not describe a model")

    def shapes(self) -> Shapes:
        width, inner = self.n_embd, self.n_inner or 4 * self.n_embd
        block = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, inner),
            "mlp.c_proj": (inner, width),
        }
        layers: Shapes = {"ln_f": (width,)}
        layers |= {f"h.{i}.{name}": x for i in range(self.n_layer) for name, x in block.items()}
        return {
            **{f"{name}.weight": shape for name, shape in layers.items()},
            **{f"{name}.bias": shape[-1:] for name, shape in layers.items()},
            "wpe.weight": (self.n_positions, width),
            self.EMBEDDING: (self.vocab_size, width),
        }

    def hidden(self, params: Params, tokens: Array, positions: Array, attend: Attend) -> Array:
        x = base.look_up(params[self.EMBEDDING], tokens)
        x += base.look_up(params["wpe.weight"], positions)
        activation = base.ACTIVATIONS[self.activation_function]
        for layer in range(self.n_layer):
            block = f"h.{layer}"
            y = _dense(params, f"{block}.attn.c_attn", self._norm(params, f"{block}.ln_1", x))
            q, k, v = (part.reshape(*tokens.shape, self.n_head, -1) for part in jnp.split(y, 3, -1))
            y = attend(layer, q * self._attention_scale(layer), k, v)
            x += _dense(params, f"{block}.attn.c_proj", y.reshape(x.shape))
            y = _dense(params, f"{block}.mlp.c_fc", self._norm(params, f"{block}.ln_2", x))
            x += _dense(params, f"{block}.mlp.c_proj", activation(y))
        return x

    def final_norm(self, params: Params, hidden: Array) -> Array:
        return self._norm(params, "ln_f", hidden)

    def _norm(self, params: Params, name: str, x: Array) -> Array:
        centered = x - x.mean(-1, keepdims=True)
        scale = lax.rsqrt(jnp.square(centered).mean(-1, keepdims=True) + self.layer_norm_epsilon)
        return jnp.add(centered * scale * params[f"{name}.weight"], params[f"{name}.bias"])

    def _attention_scale(self, layer: int) -> float:
        scale: float = self.sizes.head_size**-0.5 if self.scale_attn_weights else 1.0
        return scale / (layer + 1) if self.scale_attn_by_inverse_layer_idx else scale


def _dense(params: Params, name: str, x: Array) -> Array:
    return jnp.add(x @ params[f"{name}.weight"].astype(x.dtype), params[f"{name}.bias"])
