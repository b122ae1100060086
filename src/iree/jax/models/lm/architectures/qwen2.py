"""Qwen2 and Qwen2.5: Llama with biases on queries, keys and values. Some layers may slide."""

from dataclasses import dataclass

from iree.jax.models.lm.architectures import base
from iree.jax.models.lm.architectures.llama import ATTENTION, Llama


@dataclass(frozen=True)
class Qwen2(Llama):
    vocab_size: int = 151_936
    eos_token_id: int | list[int] | None = None
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768
    use_sliding_window: bool = False
    sliding_window: int | None = 4096
    max_window_layers: int = 28
    layer_types: list[str] | None = None

    def check(self) -> None:
        base.require_layer_types(self.layer_types, self.num_hidden_layers)
        super().check()

    def biased(self) -> tuple[str, ...]:
        return ATTENTION[:3]

    def window(self, layer: int) -> int | None:
        kinds = self.layer_types
        slides = kinds[layer] == base.SLIDING if kinds else layer >= self.max_window_layers
        return self.sliding_window if self.use_sliding_window and slides else None
