"""Qwen2 and Qwen2.5: Llama with biases on queries, keys and values. Some layers may slide."""

from dataclasses import dataclass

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
        if self.layer_types is not None:
            if len(self.layer_types) != self.num_hidden_layers:
                raise ValueError("layer_types does not have one entry for each layer")
            if others := set(self.layer_types) - {"full_attention", "sliding_attention"}:
                raise ValueError(f"layer_types has {others.pop()!r}, which is not implemented")
        super().check()

    def biased(self) -> tuple[str, ...]:
        return ATTENTION[:3]

    def window(self, layer: int) -> int | None:
        kinds = self.layer_types
        slides = kinds[layer] == "sliding_attention" if kinds else layer >= self.max_window_layers
        return self.sliding_window if self.use_sliding_window and slides else None
