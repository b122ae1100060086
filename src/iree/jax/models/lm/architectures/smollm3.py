"""SmolLM3: Llama in which some layers rotate nothing. Those may have a sliding window."""

from collections.abc import Sequence
from dataclasses import dataclass

from jax import Array

from iree.jax.models.lm.architectures import base
from iree.jax.models.lm.architectures.llama import Llama
from iree.jax.models.lm.architectures.rope import Rotate


@dataclass(frozen=True)
class SmolLm3(Llama):
    vocab_size: int = 128_256
    tie_word_embeddings: bool = True
    eos_token_id: int | list[int] | None = 128_001
    hidden_size: int = 2048
    num_hidden_layers: int = 36
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 4
    max_position_embeddings: int = 32768
    rope_theta: float = 2_000_000
    # Despite its name, it has a 1 for each layer that rotates.
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: int = 4
    use_sliding_window: bool = False
    sliding_window: int | None = None
    layer_types: list[str] | None = None

    def check(self) -> None:
        base.require_layer_types(self.layer_types, self.num_hidden_layers)
        if self.no_rope_layers is None:
            base.require_counts(no_rope_layer_interval=self.no_rope_layer_interval)
        elif len(self.no_rope_layers) < self.num_hidden_layers:
            raise ValueError("no_rope_layers does not have an entry for each layer")
        super().check()

    def window(self, layer: int) -> int | None:
        if self.layer_types:
            return self.sliding_window if self.layer_types[layer] == base.SLIDING else None
        return self.sliding_window if self.use_sliding_window and not self._rotates(layer) else None

    def rotations(self, positions: Array) -> Sequence[Rotate]:
        usual = enumerate(super().rotations(positions))
        return [rotate if self._rotates(layer) else lambda x: x for layer, rotate in usual]

    def _rotates(self, layer: int) -> bool:
        listed = self.no_rope_layers
        return bool(listed[layer] if listed else (layer + 1) % self.no_rope_layer_interval)
