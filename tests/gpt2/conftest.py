import json

import pytest
from safetensors.numpy import save_file

import iree.jax as ij
from iree.jax.models.lm.architectures.gpt2 import Gpt2

from checkpoints import BYTES, PIECES
from helpers import normal

_SIZES = {"n_layer": 1, "n_head": 2, "n_embd": 8, "n_positions": 32, "vocab_size": 264}


class Tiny:
    """A tied checkpoint of one layer, whose tokenizer is in vocab.json and merges.txt."""

    def __init__(self, path):
        self.path = path
        self.config = _SIZES | {"model_type": "gpt2", "eos_token_id": 256}
        self.vocabulary = {piece: index for index, piece in enumerate(PIECES)}
        shapes = Gpt2(**_SIZES).shapes()
        self.weights = {name: normal(*shapes[name], seed=i) for i, name in enumerate(shapes)}
        path.mkdir()
        (path / "merges.txt").write_text("#version: 0.2\n")
        self.write(config=self.config, vocab=self.vocabulary)
        self.write_weights(self.weights)

    def write(self, **files):
        """Writes JSON files. `tokenizer` holds only what differs from GPT-2's tokenizer.json."""
        if "tokenizer" in files:
            bpe = {"type": "BPE", "vocab": self.vocabulary, "merges": []}
            usual = {"version": "1.0", "pre_tokenizer": BYTES, "decoder": BYTES, "model": bpe}
            files["tokenizer"] = usual | {"added_tokens": []} | files["tokenizer"]
        for name, content in files.items():
            (self.path / f"{name}.json").write_text(json.dumps(content))

    def write_weights(self, weights):
        save_file(weights, self.path / "model.safetensors")


@pytest.fixture
def tiny(tmp_path):
    return Tiny(tmp_path / "tiny")


@pytest.fixture
def own_entries(tmp_path, monkeypatch):
    """An empty cache of GPT-2 folders. That of compiled code stays shared."""
    monkeypatch.setattr(ij, "cache_dir", lambda: tmp_path / "cache")
    return tmp_path / "cache/gpt2"
