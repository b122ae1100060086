"""`checkpoint.py FOLDER` writes a tiny language model, and the tokens that it gives here."""

import sys
from pathlib import Path

from iree.jax.models import lm

import checkpoints

PROMPT, COUNT = "The quick brown fox", 8

folder = Path(sys.argv[1])
folder.parent.mkdir(parents=True, exist_ok=True)
checkpoints.write(folder, checkpoints.LLAMA | {"num_hidden_layers": 1})
tokens = {x: lm.load(folder, x).generate_tokens([PROMPT], COUNT)[0] for x in ("float32", "int8")}
checkpoints.write_json(folder, expected={"prompt": PROMPT, "tokens": tokens})
