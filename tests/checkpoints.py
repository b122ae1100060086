"""Small checkpoints with random weights, in Hugging Face's layout."""

import json

import numpy as np
from safetensors.numpy import save_file

from iree.jax.models.lm import config_files, tokenizer_files, weight_files
from iree.jax.models.lm.architectures.base import HEAD
from iree.jax.models.lm.source import Source
from iree.jax.models.lm.tokenizer import Tokenizer

from helpers import normal

END = 256
# The characters that byte-level BPE writes the 256 bytes with: "a" is 64, and a space 220.
PIECES = [*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]), "<|endoftext|>"]
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant: "
)
LLAMA = {
    "model_type": "llama",
    "vocab_size": 264,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 400,
    "eos_token_id": END,
}
EXPERTS = LLAMA | {
    "model_type": "qwen3_moe",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 24,
}


def write(folder, config=LLAMA, dtype="float32", shards=1, prefix=None, stacked=False, **files):
    """`files` are further JSON files, by their stems. Returns the folder.

    `prefix` replaces the usual start of the weights' names. Experts may be `stacked`.
    """
    folder.mkdir(exist_ok=True)
    bpe = {"type": "BPE", "vocab": {piece: n for n, piece in enumerate(PIECES)}, "merges": []}
    usual = {
        "config": config,
        "tokenizer": {"version": "1.0", "pre_tokenizer": BYTES, "decoder": BYTES, "model": bpe},
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": PIECES[END],
            "chat_template": TEMPLATE,
        },
    }
    usual["tokenizer"]["added_tokens"] = []
    write_json(folder, **usual | files)
    model = read_config(folder)
    parts, shapes = {} if stacked else model.parts(), {}
    for whole, shape in model.shapes().items():
        for name, own in parts.get(whole, {whole: shape}).items():
            shapes[(prefix or model.PREFIX) + name] = own
    if not model.tie_word_embeddings:
        shapes[HEAD] = model.shapes()[model.EMBEDDING]
    weights = {
        name: np.asarray(normal(*shape, seed=n) / 4 + (len(shape) == 1), dtype)
        for n, (name, shape) in enumerate(shapes.items())
    }
    stems = [f"part{n}" for n in range(shards)] if shards > 1 else ["model"]
    places = {name: f"{stems[n % shards]}.safetensors" for n, name in enumerate(weights)}
    for file in set(places.values()):
        own = {name: x for name, x in weights.items() if places[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    if shards > 1:
        write_json(folder, **{"model.safetensors.index": {"metadata": {}, "weight_map": places}})
    return folder


def read_config(model):
    return config_files.read(Source(str(model)))


def read_weights(model):
    return weight_files.read(Source(str(model)), read_config(model))


def read_tokenizer(model):
    return Tokenizer(tokenizer_files.read(Source(str(model))).tokenizer)


def write_json(folder, **files):
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
