"""Gemma 3: Qwen3's attention, mostly in a window, and a norm before and after each block."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from iree.jax.models.lm.architectures.base import FULL, SLIDING, Params, require_counts
from iree.jax.models.lm.architectures.qwen3 import Qwen3
from iree.jax.models.lm.architectures.rope import Rope, Rotate


@dataclass(frozen=True)
class Gemma3(Qwen3):
    NORMS = *Qwen3.NORMS, "pre_feedforward_layernorm.weight", "post_feedforward_layernorm.weight"

    vocab_size: int = 262_208
    tie_word_embeddings: bool = True
    eos_token_id: int | list[int] | None = 1
    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 26
    num_attention_heads: int = 8
    num_key_value_heads: int | None = 4
    head_dim: int | None = 256
    hidden_activation: str = "gelu_pytorch_tanh"
    max_position_embeddings: int = 131_072
    query_pre_attn_scalar: int = 256
    sliding_window_pattern: int = 6
    rope_theta: float = 1_000_000
    rope_local_base_freq: float = 10_000
    final_logit_softcapping: float | None = None
    attn_logit_softcapping: float | None = None
    use_bidirectional_attention: bool | None = False

    @property
    def activation(self) -> str:
        return self.hidden_activation

    @property
    def query_scale(self) -> float:
        return float(self.query_pre_attn_scalar**-0.5)

    def check(self) -> None:
        for name in ("attn_logit_softcapping", "use_bidirectional_attention"):
            if getattr(self, name):
                raise ValueError(f"{name} is not implemented")
        if set(self.rope_parameters or ()) - {FULL, SLIDING}:
            raise ValueError(f"rope_parameters must have only {FULL} and {SLIDING}")
        names = "query_pre_attn_scalar", "sliding_window_pattern", "sliding_window"
        require_counts(**{name: getattr(self, name) for name in names})
        super().check()
        self._local_rope()

    def window(self, layer: int) -> int | None:
        kinds = self.layer_types
        slides = kinds[layer] == SLIDING if kinds else (layer + 1) % self.sliding_window_pattern
        return self.sliding_window if slides else None

    def embed(self, params: Params, tokens: Array) -> Array:
        return super().embed(params, tokens) * float(self.hidden_size**0.5)

    def rotations(self, positions: Array) -> Sequence[Rotate]:
        near, far = self._local_rope().at(positions), self.rope().at(positions)
        return [near if self.window(layer) else far for layer in range(self.num_hidden_layers)]

    def finish_layer(self, layer: Params, x: Array, attended: Array) -> Array:
        x += self.norm(attended, layer["post_attention_layernorm.weight"])
        y = self.mlp(layer, self.norm(x, layer["pre_feedforward_layernorm.weight"]))
        return x + self.norm(y, layer["post_feedforward_layernorm.weight"])

    def norm(self, x: Array, scale: Array) -> Array:
        return super().norm(x, 1 + scale.astype(x.dtype))

    def logits(self, params: Params, hidden: Array) -> Array:
        logits, cap = super().logits(params, hidden), self.final_logit_softcapping
        return logits if cap is None else cap * jnp.tanh(logits / cap)

    def rope(self) -> Rope:
        """The RoPE of the layers that have no window."""
        return self.rope_of(self._settings_for(FULL, self.rope_theta) | (self.rope_scaling or {}))

    def _local_rope(self) -> Rope:
        return self.rope_of(self._settings_for(SLIDING, self.rope_local_base_freq))

    def _settings_for(self, kind: str, theta: float) -> dict[str, Any]:
        older = {"rope_theta": theta, "partial_rotary_factor": self.partial_rotary_factor}
        # As in transformers, this hides the older key `type` of rope_scaling.
        return older | ((self.rope_parameters or {}).get(kind) or {"rope_type": "default"})


@dataclass(frozen=True)
class Gemma3WithVision(Gemma3):
    """The text model of a checkpoint that also reads images."""

    @classmethod
    def settings_in(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        ends = {"eos_token_id": config["eos_token_id"]} if config.get("eos_token_id") else {}
        tied = {"tie_word_embeddings": config.get("tie_word_embeddings", True)}
        return {**(config.get("text_config") or {}), **ends, **tied}

    def check(self) -> None:
        if self.final_logit_softcapping is not None:
            raise ValueError("final_logit_softcapping is implemented only for gemma3_text")
        super().check()

    def parameter_name(self, key: str) -> str:
        return re.sub(r"^(model\.)?language_model\.(model\.)?", "", key)
