"""Text files as people save them, cut into batches to train on."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra

# Older encodings can only be guessed, and a wrong guess would garble the text in silence.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """A file's lines that are not blank, without spaces at their ends, joined by line feeds.

    UTF-8, UTF-16 and UTF-32 are told apart. Any other `encoding` must be named.
    """
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ij.ArtifactError(f"{path} cannot be read: {error.strerror}.") from None
    if not encoding:
        with needs_extra("gpt2", "Telling a text's encoding"):
            import chardet
        found = chardet.detect(data, include_encodings=_UNICODE, no_match_encoding="utf-8")
        encoding = found["encoding"]
    # chardet names none for a text that is rich in control characters, such as a coloured log.
    name = (encoding or "utf-8").lower()
    try:
        text = data.decode(name)
    except LookupError:
        raise OptionError(f"There is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(name, "replace").count("\n") + 1
        raise ij.ArtifactError(
            f"{path} is not {name} text: line {line} has the byte {data[error.start]:#04x}. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        ) from None
    if "\0" in text:
        raise ij.ArtifactError(f"{path} is not {name} text: it holds a zero byte.")
    # Files that were joined keep their marks, and DOS ended a file with Ctrl-Z.
    lines = re.split(r"[\r\n]", text.replace("\ufeff", "").removesuffix("\x1a"))
    if not (kept := [line.rstrip() for line in lines if line.strip()]):
        raise ij.ArtifactError(f"{path} holds no text.")
    return "\n".join(kept)


def batches(
    tokens: Sequence[int], size: int, length: int, seed: int
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int32]]]:
    """Rows of `length + 1` tokens without end, each with the number of them that is not padding.

    Each pass takes all of the text, in a new order.
    """
    rng, starts = np.random.default_rng(seed), np.arange(0, len(tokens) - 1, length)
    order = itertools.chain.from_iterable(rng.permutation(starts) for _ in itertools.count())
    while True:
        rows, lengths = np.zeros((size, length + 1), np.int32), np.zeros(size, np.int32)
        for row, start in enumerate(itertools.islice(order, size)):
            piece = tokens[start : start + length + 1]
            rows[row, : len(piece)], lengths[row] = piece, len(piece)
        yield rows, lengths
