"""Qwen3 with experts: a router chooses a few of a layer's many small MLPs for each token."""

from dataclasses import dataclass
from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array, lax

from iree.jax.models.lm.architectures import base, experts
from iree.jax.models.lm.architectures.base import Params, Shapes
from iree.jax.models.lm.architectures.qwen3 import Qwen3

_ROUTER, _GATE_UP, _DOWN = "mlp.gate.weight", "mlp.experts.gate_up_proj", "mlp.experts.down_proj"


@dataclass(frozen=True)
class Qwen3Moe(Qwen3):
    ALIASES = MappingProxyType({"num_local_experts": "num_experts"})

    hidden_size: int = 2048
    intermediate_size: int = 6144
    num_hidden_layers: int = 24
    num_key_value_heads: int | None = 4
    head_dim: int | None = None
    num_experts: int = 128
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None

    def check(self) -> None:
        if self.num_experts != 0:
            names = "num_experts", "num_experts_per_tok", "moe_intermediate_size"
            base.require_counts(**{x: getattr(self, x) for x in (*names, "decoder_sparse_step")})
            if self.num_experts_per_tok > self.num_experts:
                raise ValueError("num_experts_per_tok is more than num_experts")
        if not isinstance(self.mlp_only_layers, list | None):
            raise ValueError("mlp_only_layers is not a list")
        super().check()

    def window(self, layer: int) -> int | None:
        return self.sliding_window if self.use_sliding_window else None

    def mlp_shapes(self, layer: int) -> Shapes:
        if not self._has_experts(layer):
            return super().mlp_shapes(layer)
        count, width, inner = self.num_experts, self.hidden_size, self.moe_intermediate_size
        stacks: Shapes = {_GATE_UP: (count, 2 * inner, width), _DOWN: (count, width, inner)}
        return {_ROUTER: (count, width), **stacks}

    def parts(self) -> dict[str, Shapes]:
        width, inner = self.hidden_size, self.moe_intermediate_size
        found: dict[str, Shapes] = {}
        for layer in filter(self._has_experts, range(self.num_hidden_layers)):
            each = [f"layers.{layer}.mlp.experts.{number}" for number in range(self.num_experts)]
            found[f"layers.{layer}.{_GATE_UP}"] = {
                f"{x}.{half}_proj.weight": (inner, width) for x in each for half in ("gate", "up")
            }
            found[f"layers.{layer}.{_DOWN}"] = {
                f"{x}.down_proj.weight": (width, inner) for x in each
            }
        return found

    def mlp(self, layer: Params, x: Array) -> Array:
        if _ROUTER not in layer:
            return super().mlp(layer, x)

        def expert(number: Array, rows: Array) -> Array:
            gate, up = jnp.split(experts.matmul(layer[_GATE_UP], number, rows), 2, -1)
            return experts.matmul(
                layer[_DOWN], number, base.ACTIVATIONS[self.activation](gate) * up
            )

        rows = x.reshape(-1, self.hidden_size)
        # A matmul's weight would be quantised, and a small error here chooses another expert.
        scores = (rows[:, None] * layer[_ROUTER].astype(x.dtype)).sum(-1)
        shares, chosen = lax.top_k(jax.nn.softmax(scores), self.num_experts_per_tok)
        if self.norm_topk_prob:
            shares /= shares.sum(-1, keepdims=True)
        return (experts.outputs(expert, rows, chosen) * shares[..., None]).sum(1).reshape(x.shape)

    def _has_experts(self, layer: int) -> bool:
        is_dense = not self.num_experts or layer in (self.mlp_only_layers or ())
        return not is_dense and (layer + 1) % self.decoder_sparse_step == 0
