"""Mistral: Llama with a sliding window in every layer."""

from dataclasses import dataclass

from iree.jax.models.lm.architectures.llama import Llama


@dataclass(frozen=True)
class Mistral(Llama):
    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131_072
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None

    def check(self) -> None:
        if self.layer_types is not None:
            raise ValueError("layer_types makes it a ministral model, which is not implemented")
        super().check()

    def biased(self) -> tuple[str, ...]:
        return ()

    def window(self, layer: int) -> int | None:
        return self.sliding_window
