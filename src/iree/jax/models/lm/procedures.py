"""Calls a compiled module for logits, through the procedures that its kind of folder has."""

import itertools
import operator

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij

# One row for each text of a batch.
Logits = NDArray[np.float32]

# A longer prompt is read in pieces, which bounds the memory on the way.
_LONGEST_PIECE = 256


class OneText:
    """Calls the module of `program.py`, and skips the start of a prompt that its cache holds."""

    def __init__(self, module: "ij.Module") -> None:
        self.module = module
        self._cached: list[int] = []

    def prefill(self, rows: list[list[int]]) -> Logits:
        (tokens,) = rows
        # The last token is always read, for its logits.
        alike = itertools.takewhile(bool, map(operator.eq, self._cached, tokens[:-1]))
        del self._cached[sum(alike) :]
        for start in range(len(self._cached), len(tokens), _LONGEST_PIECE):
            piece = tokens[start : start + _LONGEST_PIECE]
            logits: Logits = self.module.prefill(np.array(piece, np.int32), start)
            self._cached += piece
        return logits[None]

    def decode(self, tokens: NDArray[np.int32]) -> Logits:
        logits: Logits = self.module.decode(tokens[0], len(self._cached))
        self._cached.append(int(tokens[0]))
        return logits[None]


class Batch:
    """Calls the module of `batch_program.py`, which reads `chunk` tokens of `size` prompts."""

    def __init__(self, module: "ij.Module", size: int, chunk: int, vocabulary: int) -> None:
        self.module = module
        self._size, self._chunk, self._vocabulary = size, chunk, vocabulary

    def prefill(self, rows: list[list[int]]) -> Logits:
        size, chunk, longest = self._size, self._chunk, max(map(len, rows))
        tokens, lengths = np.zeros((size, longest + chunk), np.int32), np.ones(size, np.int32)
        for index, row in enumerate(rows):
            tokens[index, : len(row)], lengths[index] = row, len(row)
        logits = np.empty((size, self._vocabulary), np.float32)
        start = 0
        while start < longest:
            # Folders from earlier releases lack it.
            takes_two = longest - start > chunk and hasattr(self.module, "encode_two")
            encode = self.module.encode_two if takes_two else self.module.encode
            end = start + chunk * (1 + takes_two)
            logits[lengths > start] = encode(tokens[:, start:end], start, lengths)[lengths > start]
            start = end
        return logits

    def decode(self, tokens: NDArray[np.int32]) -> Logits:
        logits: Logits = self.module.decode(tokens)
        return logits
