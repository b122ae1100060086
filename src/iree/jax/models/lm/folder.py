"""The folder that holds a compiled model: the module, its weights, the tokenizer and settings."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import iree.jax as ij
from iree.jax.errors import needs_extra
from iree.jax.format import files

if TYPE_CHECKING:
    from iree.jax.models.lm.tokenizer import Tokenizer

S = TypeVar("S")

# The stems of the two kinds of folder, whose modules have different procedures.
LM, GPT2 = "lm", "gpt2"

# The settings that each kind does not store.
_UNSTORED = {
    LM: ("batch_size", "chunk"),
    GPT2: ("chat_template", "special_tokens", "chat_end_tokens"),
}
_FORMAT_VERSION = 2
_CHECKSUM = "tokenizer_checksum"


@dataclass(frozen=True)
class Folder:
    """Its files are named after `stem`, which is `LM` or `GPT2`."""

    path: Path
    stem: str

    @property
    def module(self) -> Path:
        return self.path / f"{self.stem}.vmfb"

    @property
    def _settings(self) -> Path:
        return self.path / f"{self.stem}.json"

    @property
    def _tokenizer(self) -> Path:
        return self.path / f"{self.stem}-tokenizer.json"

    def is_exported(self) -> bool:
        return self._settings.exists() or self.module.exists()

    def write(self, artifact: "ij.Artifact", tokenizer: str, settings: Any) -> None:
        head = {"format": _FORMAT_VERSION, _CHECKSUM: _checksum(tokenizer.encode())}
        fields = {
            name: x for name, x in asdict(settings).items() if name not in _UNSTORED[self.stem]
        }
        described = json.dumps(head | fields, indent=2)
        texts = {self._tokenizer.name: tokenizer, self._settings.name: described}
        with files.writing(self.module), files.replacing_texts(self.path, texts):
            artifact.save(self.module)

    def read_settings(self, kind: type[S]) -> S:
        path = self._settings
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("format")) > _FORMAT_VERSION:
                raise ij.ArtifactError(f"{path} has format {version}. Upgrade iree-jax to read it.")
            if version == 1:
                # Such a folder is greedy, and the penalty is the only setting that it may have.
                fields["decoding"] = {"repetition_penalty": fields.pop("repetition_penalty", 1)}
            fields.pop(_CHECKSUM, None)
            if self.stem == GPT2 and not {"batch_size", "chunk"} <= fields.keys():
                raise ValueError("it lacks batch_size or chunk")
            return kind(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ij.ArtifactError(f"{path} is missing or damaged: {error}") from None

    def read_tokenizer(self) -> "Tokenizer":
        with needs_extra("tokenizer", "Running a language model"):
            from iree.jax.models.lm.tokenizer import Tokenizer
        try:
            data = self._tokenizer.read_bytes()
            stored = json.loads(self._settings.read_bytes()).get(_CHECKSUM)
            if stored not in (None, _checksum(data)):
                raise ValueError(f"it does not have the {_CHECKSUM} of {self._settings.name}")
            return Tokenizer(data.decode())
        except ij.Error:
            raise
        except Exception as error:  # The library raises plain Exception.
            raise ij.ArtifactError(f"{self._tokenizer} is missing or damaged: {error}") from None


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"
