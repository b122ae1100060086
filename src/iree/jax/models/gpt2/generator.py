"""Generates text with a compiled GPT-2. Needs neither JAX nor the compiler."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generation import Logits, TextGenerator

STEM = "gpt2"


@dataclass(frozen=True)
class Settings:
    """`chunk` is how many tokens of a prompt one call of `encode` reads."""

    batch_size: int
    chunk: int
    context: int
    vocabulary: int
    end_tokens: list[int]
    weight_dtype: str
    decoding: Decoding


class Generator(TextGenerator):
    """What `load` returns. It has one KV cache, and so runs one generation at a time."""

    def __init__(self, folder: Path) -> None:
        files = Folder(folder, STEM)
        self._settings = files.read_settings(Settings)
        super().__init__(files, self._settings, self._settings.batch_size)

    def _decode(self, tokens: NDArray[np.int32]) -> Logits:
        logits: Logits = self._module.decode(tokens)
        return logits

    def _prefill(self, rows: list[list[int]]) -> Logits:
        size, chunk = self._settings.batch_size, self._settings.chunk
        longest = max(map(len, rows))
        tokens, lengths = np.zeros((size, longest + chunk), np.int32), np.ones(size, np.int32)
        for index, row in enumerate(rows):
            tokens[index, : len(row)], lengths[index] = row, len(row)
        logits = np.empty((size, self._settings.vocabulary), np.float32)
        start = 0
        while start < longest:
            # Folders from earlier releases lack it.
            takes_two = longest - start > chunk and hasattr(self._module, "encode_two")
            encode = self._module.encode_two if takes_two else self._module.encode
            end = start + chunk * (1 + takes_two)
            logits[lengths > start] = encode(tokens[:, start:end], start, lengths)[lengths > start]
            start = end
        return logits
