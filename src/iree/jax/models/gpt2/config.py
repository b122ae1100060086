"""The sizes and options of one GPT-2 model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """The fields of Hugging Face's config.json that inference depends on, with its defaults."""

    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768
    n_inner: int | None = None
    n_positions: int = 1024
    vocab_size: int = 50257
    layer_norm_epsilon: float = 1e-5
    activation_function: str = "gelu_new"
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    eos_token_id: int | list[int] | None = 50256
    # Those of generation_config.json, if there is one.
    generation_ends: list[int] | None = None

    @property
    def end_tokens(self) -> list[int]:
        """The tokens that end a generation."""
        return self._text_ends if self.generation_ends is None else self.generation_ends

    @property
    def closing_tokens(self) -> list[int]:
        """What follows a text in training: at most one token, at which generation ends."""
        usual = [token for token in self._text_ends if token in self.end_tokens]
        return (usual or self.end_tokens or self._text_ends)[:1]

    @property
    def _text_ends(self) -> list[int]:
        ends = self.eos_token_id
        return [ends] if isinstance(ends, int) else ends or []
