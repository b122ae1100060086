"""Phi-3 and Phi-4: Llama with joined matmuls, and a RoPE that may rotate only part of a head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from iree.jax.models.lm.architectures import base, rope
from iree.jax.models.lm.architectures.base import Params, Shapes, Sizes
from iree.jax.models.lm.architectures.llama import Llama, dense
from iree.jax.models.lm.architectures.rope import Rope

# Earlier Phi-3 checkpoints give it the other two names.
_LONGROPE = "longrope", "su", "yarn"


@dataclass(frozen=True)
class Phi3(Llama):
    vocab_size: int = 32064
    eos_token_id: int | list[int] | None = 32000
    hidden_size: int = 3072
    intermediate_size: int = 8192
    rms_norm_eps: float = 1e-5
    max_position_embeddings: int = 4096
    original_max_position_embeddings: int = 4096
    sliding_window: int | None = None

    @property
    def sizes(self) -> Sizes:
        sizes, short = super().sizes, self.original_max_position_embeddings
        return sizes._replace(positions=min(sizes.positions, short)) if self._is_long else sizes

    @property
    def limit_on_positions(self) -> str:
        reason = "A longer text needs the long_factor of longrope, which is not implemented."
        return reason if self.sizes.positions < self.max_position_embeddings else ""

    @property
    def _is_long(self) -> bool:
        return rope.kind_of(self.rope_settings()) in _LONGROPE

    def biased(self) -> tuple[str, ...]:
        return ()

    def window(self, layer: int) -> int | None:
        return self.sliding_window

    def attention_shapes(self) -> Shapes:
        width, head, heads = self.hidden_size, self.sizes.head_size, self.num_attention_heads
        return {
            "self_attn.qkv_proj.weight": ((heads + 2 * self.sizes.key_heads) * head, width),
            "self_attn.o_proj.weight": (width, heads * head),
        }

    def mlp_shapes(self, layer: int) -> Shapes:
        width, inner = self.hidden_size, self.intermediate_size
        return {
            "mlp.gate_up_proj.weight": (2 * inner, width),
            "mlp.down_proj.weight": (width, inner),
        }

    def heads(self, layer: Params, x: Array) -> Sequence[Array]:
        joined = self.in_heads(dense(layer, "self_attn.qkv_proj", x))
        queries = self.num_attention_heads
        return jnp.split(joined, [queries, queries + self.sizes.key_heads], 2)

    def mlp(self, layer: Params, x: Array) -> Array:
        gate, up = jnp.split(dense(layer, "mlp.gate_up_proj", x), 2, -1)
        return dense(layer, "mlp.down_proj", base.ACTIVATIONS[self.activation](gate) * up)

    def rope(self) -> Rope:
        settings, trained = self.rope_settings(), self.original_max_position_embeddings
        if (kind := rope.kind_of(settings)) not in ("default", *_LONGROPE):
            raise ValueError(f"the rope_type {kind!r} is not implemented for phi3")
        rotated = int(self.sizes.head_size * (settings["partial_rotary_factor"] or 1))
        if rotated % 2 or not 0 < rotated <= self.sizes.head_size:
            raise ValueError("partial_rotary_factor does not leave whole pairs of a head")
        plain = Rope.of({"rope_theta": settings["rope_theta"]}, rotated, trained, trained)
        if not self._is_long:
            return plain
        if len(divisors := np.array(settings["short_factor"], np.float32)) != rotated // 2:
            raise ValueError(f"short_factor must have {rotated // 2} numbers")
        if (gain := settings.get("attention_factor")) is None:
            factor = settings.get("factor") or self.max_position_embeddings / trained
            gain = math.sqrt(1 + math.log(max(factor, 1), trained))
        return Rope(plain.frequencies / divisors, gain)
