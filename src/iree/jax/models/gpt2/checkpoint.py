"""What fine-tuning reads from a GPT-2 checkpoint, and writes back in Hugging Face's layout."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.numpy

from iree.jax.errors import OptionError
from iree.jax.format import files
from iree.jax.models.lm import config_files, tokenizer_files
from iree.jax.models.lm.architectures.base import HEAD
from iree.jax.models.lm.architectures.gpt2 import Gpt2
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.source import CONFIG, Source
from iree.jax.models.lm.tokenizer import Tokenizer


@dataclass(frozen=True)
class Checkpoint:
    """All of a checkpoint but its weights."""

    model: Gpt2
    end_tokens: list[int]
    decoding: Decoding
    folded: tokenizer_files.Folded

    @classmethod
    def read(cls, source: Source) -> Self:
        model = config_files.read_gpt2(source)
        return cls(
            model, *config_files.read_generation(source, model), tokenizer_files.read(source)
        )

    def training_tokens(self, text: str) -> list[int]:
        """The tokens of a text, and after them one at which generation ends, if there is any."""
        tokens = Tokenizer(self.folded.tokenizer).encode(text)
        if max(tokens, default=0) >= self.model.vocab_size:
            raise OptionError(f"The text holds token {max(tokens)}, which the model lacks.")
        usual = [x for x in config_files.token_ids(self.model.eos_token_id) if x in self.end_tokens]
        closing = (usual or self.end_tokens)[:1]
        # The tokenizer may have added it.
        return tokens if tokens[-1:] == closing else tokens + closing

    def write(self, folder: Path, weights: dict[str, Any]) -> None:
        described = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
        config = described | asdict(self.model) | {"tie_word_embeddings": HEAD not in weights}
        generation = {"eos_token_id": self.end_tokens or None, **self.decoding}
        texts = self.folded.texts() | {
            CONFIG: json.dumps(config, indent=2),
            config_files.GENERATION: json.dumps(generation, indent=2),
        }
        path = folder / "model.safetensors"
        with (
            files.writing(path),
            files.replacing_texts(folder, texts),
            files.replacing(path) as draft,
        ):
            draft.write_bytes(safetensors.numpy.save(weights, {"format": "pt"}))
