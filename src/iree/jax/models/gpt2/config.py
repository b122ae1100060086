"""GPT-2 with the tokens that end its texts."""

from dataclasses import dataclass

from iree.jax.models.lm.architectures.gpt2 import Gpt2


@dataclass(frozen=True)
class Config(Gpt2):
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
