"""Prints how alike some sentences are in meaning, with all-MiniLM-L6-v2 in int8.

    pip install '.[lm]' 'tokenizers>=1'
    python examples/embedder/embed.py "A dog barks." "The puppy is loud." "Rates rose in May."

The first run downloads the model (90 MB) and exports it. Later runs need neither JAX nor the
compiler, so `.[tokenizer]` can replace `.[lm]` wherever you copy the folder that it wrote.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from tokenizers import Padding, Tokenizer

import iree.jax as ij

# The limit that the model's authors set.
MAX_TOKENS = 256


def embed(sentences: list[str], folder: Path) -> np.ndarray:
    """Returns a unit vector of 384 numbers for each sentence."""
    path = folder / "embedder.vmfb"
    if not path.exists():
        print(f"Exporting {path}, which later runs will reuse.", file=sys.stderr)
        import embedder_model  # Only this needs JAX.

        embedder_model.export(path, MAX_TOKENS)

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    # The file's own settings would cut or pad every sentence to 128 tokens.
    rows = tokenizer.encode_batch(sentences, padding=Padding(), truncation=None)
    tokens = np.array([row.ids for row in rows], np.int32)
    is_text = np.array([row.attention_mask for row in rows], bool)
    for number, length in enumerate(is_text.sum(1), 1):
        if length > MAX_TOKENS:
            raise ValueError(f"Sentence {number} has {length} tokens. The limit is {MAX_TOKENS}.")
    return ij.load(path)(tokens, is_text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--folder", type=Path, default="build/embedder", help="keeps the module")
    args = parser.parse_args()
    try:
        vectors = embed(args.sentences, args.folder)
    except ValueError as error:
        sys.exit(str(error))
    for sentence, cosines in zip(args.sentences, vectors @ vectors.T, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), "", sentence)


if __name__ == "__main__":
    main()
