"""GPT-2 with its settings for generation."""

from dataclasses import dataclass, field

from iree.jax.models.lm.architectures.gpt2 import Gpt2
from iree.jax.models.lm.decoding import Decoding


@dataclass(frozen=True)
class Config(Gpt2):
    # These two come from generation_config.json, if there is one.
    generation_ends: list[int] | None = None
    decoding: Decoding = field(default_factory=dict, hash=False)

    @property
    def end_tokens(self) -> list[int]:
        """The tokens that end a generation."""
        return self.generation_ends or self._text_ends

    @property
    def closing_tokens(self) -> list[int]:
        """What follows a text in training: at most one token, at which generation ends."""
        usual = [token for token in self._text_ends if token in self.end_tokens]
        return (usual or self.end_tokens)[:1]

    @property
    def _text_ends(self) -> list[int]:
        ends = self.eos_token_id
        return [ends] if isinstance(ends, int) else ends or []
