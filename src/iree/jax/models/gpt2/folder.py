"""The folder that holds a compiled GPT-2: the module, its weights, the tokenizer and settings."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.errors import needs_extra
from iree.jax.format import files

MODULE = "gpt2.vmfb"
SETTINGS = "gpt2.json"
TOKENIZER = "gpt2-tokenizer.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Settings:
    """`chunk` is how many tokens of a prompt one call of `encode` reads."""

    batch_size: int
    chunk: int
    context: int
    vocabulary: int
    end_tokens: list[int]
    weight_dtype: str


def write(folder: Path, artifact: "ij.Artifact", tokenizer: str, settings: Settings) -> None:
    described = json.dumps({"format": _FORMAT_VERSION, **asdict(settings)}, indent=2)
    texts = {TOKENIZER: tokenizer, SETTINGS: described}
    with files.writing(folder / MODULE), files.replacing_texts(folder, texts):
        artifact.save(folder / MODULE)


def read_settings(folder: Path) -> Settings:
    path = folder / SETTINGS
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format")) > _FORMAT_VERSION:
            raise ij.ArtifactError(f"{path} has format {version}. Upgrade iree-jax to read it.")
        return Settings(**fields)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ij.ArtifactError(f"{path} is missing or damaged: {error}") from None


def read_tokenizer(folder: Path) -> Any:
    with needs_extra("tokenizer", "Running GPT-2"):
        import tokenizers
    try:
        return tokenizers.Tokenizer.from_file(folder / TOKENIZER).compile()
    except Exception as error:  # It raises plain Exception.
        raise ij.ArtifactError(f"{folder / TOKENIZER} is missing or damaged: {error}") from None
