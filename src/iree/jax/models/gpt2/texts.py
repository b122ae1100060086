"""Text files as people save them, cut into batches to train on."""

import codecs
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError

# UTF-32 comes first, since its mark begins as that of UTF-16 does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """A file's lines that are not blank, without spaces at their ends, joined by line feeds.

    UTF-8, UTF-16 and UTF-32 are told apart. Any other `encoding` must be named.
    """
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ij.ArtifactError(f"{path} cannot be read: {error.strerror}.") from None
    name = encoding or _detect(data)
    try:
        text = data.decode(name)
    except LookupError:
        raise OptionError(f"There is no encoding {name!r}.") from None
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


def _detect(data: bytes) -> str:
    if marked := next((name for mark, name in _MARKS.items() if data.startswith(mark)), None):
        return marked
    # Without a mark, spaces and line ends put UTF-16's zeros on one side.
    even, odd = data[::2].count(0), data[1::2].count(0)
    if len(data) % 2 == 0 and max(even, odd) > 10 * min(even, odd) + len(data) // 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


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
