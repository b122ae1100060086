"""Folders as transformers reads them. The expected tokens are those of its release 5.27."""

import json
from unittest.mock import Mock

import numpy as np
import pytest

import iree.jax as ij
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import training
from iree.jax.models.gpt2.checkpoint import Checkpoint
from iree.jax.models.lm import store
from iree.jax.models.lm.source import Source

from checkpoints import read_config, read_tokenizer, read_weights

A, B, SPACE, END = 64, 65, 220, 256
SPACED = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}


def token(content, **flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"content": content} | dict.fromkeys(names, False) | flags


def encode(folder, text):
    return read_tokenizer(folder).encode(text)


TOKENIZERS = {
    "added": ({"added_tokens": {"<y>": 258, "<x>": 257}}, "a<x><y>", [A, 257, 258]),
    "added beside tokenizer.json": (
        {"tokenizer": {}, "added_tokens": {"<x>": 257}},
        "<x><|endoftext|>",
        [257, END],
    ),
    "numbered with a gap": ({"added_tokens": {"<x>": 260}}, "<x>", [257]),
    "with flags": (
        {"tokenizer_config": {"added_tokens_decoder": {"257": token("<x>", lstrip=True)}}},
        "a <x> b",
        [A, 257, SPACE, B],
    ),
    "older files beside the newer field": (
        {
            "tokenizer_config": {"added_tokens_decoder": {}},
            "added_tokens": {"ab": 257},
            "special_tokens_map": {"pad_token": "ba"},
        },
        "aba",
        [A, B, A],
    ),
    "special": (
        {
            "tokenizer_config": {
                "additional_special_tokens": ["<x>"],
                "image_token": "<i>",
                "pad_token": token("<p>", rstrip=True) | {"__type": "AddedToken"},
                "bos_token": "<s>",
            }
        },
        "<s><p> <i><x>",
        [257, 258, 259, 260],
    ),
    "the map wins": (
        {"tokenizer_config": {"pad_token": "ab"}, "special_tokens_map": {"pad_token": "<p>"}},
        "ab<p>",
        [A, B, 257],
    ),
    "prefix space": ({"tokenizer_config": {"add_prefix_space": True}}, "a", [SPACE, A]),
    "prefix space beside tokenizer.json": (
        {"tokenizer": {}, "tokenizer_config": {"add_prefix_space": True}},
        "a",
        [SPACE, A],
    ),
    "GPT-2's class has no prefix space": ({"tokenizer": {"pre_tokenizer": SPACED}}, "a", [A]),
    "the plain class keeps it": (
        {
            "tokenizer": {"pre_tokenizer": SPACED},
            "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"},
        },
        "a",
        [SPACE, A],
    ),
    "ends": (
        {"tokenizer_config": {"add_bos_token": True, "add_eos_token": True, "bos_token": "<s>"}},
        "a",
        [257, A, END],
    ),
    "tokenizer.json decides the ends": (
        {"tokenizer": {}, "tokenizer_config": {"add_bos_token": True}},
        "a",
        [A],
    ),
}


@pytest.mark.parametrize(("files", "text", "expected"), TOKENIZERS.values(), ids=TOKENIZERS)
def test_the_tokenizers_files(tiny, files, text, expected):
    tiny.write(**files)
    assert encode(tiny.path, text) == expected


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("num_attention_heads", "n_head"),
        ("num_hidden_layers", "n_layer"),
        ("hidden_size", "n_embd"),
        ("max_position_embeddings", "n_positions"),
    ],
)
def test_an_alias_wins(tiny, alias, name):
    tiny.write(config={alias: 4} | tiny.config)
    assert getattr(read_config(tiny.path), name) == 4


@pytest.mark.parametrize(
    ("given", "ends"),
    [
        ({"eos_token_id": [7, END]}, [7, END]),
        ({"eos_token_id": 0, "do_sample": True, "num_beams": 1, "suppress_tokens": []}, [0]),
        ({}, [END]),
        ({"eos_token_id": None}, [END]),
    ],
)
def test_the_generation_config_replaces_the_end_tokens_if_it_has_any(tiny, given, ends):
    tiny.write(generation_config=given)
    assert Checkpoint.read(Source(str(tiny.path))).end_tokens == ends


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("generation_config", {"eos_token_id": "</s>"}, "eos_token_id is '</s>'"),
        ("generation_config", [], "generation_config.json cannot be read"),
        ("generation_config", {"forced_bos_token_id": 0}, "sets forced_bos_token_id"),
        ("generation_config", {"do_sample": True, "eta_cutoff": 0.1}, "samples with eta_cutoff"),
        ("generation_config", {"do_sample": True, "top_k": "5"}, "top_k is '5'"),
        ("generation_config", {"max_length": 0}, "max_length is 0"),
        ("config", {"no_repeat_ngram_size": 2}, "sets no_repeat_ngram_size"),
        ("config", {"is_causal": False}, "sets is_causal"),
        ("config", {"quantization_config": {"load_in_8bit": True}}, "sets quantization_config"),
        ("config", {"tokenizer_class": "RobertaTokenizer"}, "tokenizer_class RobertaTokenizer"),
        ("tokenizer_config", {"split_special_tokens": True}, "sets split_special_tokens"),
        ("tokenizer_config", {"add_prefix_space": "no"}, "add_prefix_space is 'no'"),
        ("tokenizer_config", {"pad_token": 5}, "5 is not a token"),
        ("added_tokens", {"<x>": "one"}, "added_tokens.json cannot be read"),
        ("special_tokens_map", ["<x>"], "special_tokens_map.json cannot be read"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tiny, tmp_path, name, given, cause):
    (tiny.path / "model.safetensors").unlink()  # The refusal comes before the weights are read.
    tiny.write(**{name: tiny.config | given if name == "config" else given})
    with pytest.raises(ij.ArtifactError, match=cause):
        gpt2.export(tmp_path / "exported", tiny.path)


def test_another_tokenizer_class_must_agree_with_its_file(tiny):
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    tiny.write(tokenizer={"normalizer": {"type": "Lowercase"}}, tokenizer_config=settings)
    assert encode(tiny.path, "A") == [A]
    tiny.write(tokenizer={})
    with pytest.raises(ij.ArtifactError, match="do_lower_case contradicts"):
        encode(tiny.path, "A")


@pytest.mark.parametrize("names", [["lm_head.weight"], ["lm_head.weight", "wte.weight"]])
def test_tied_weights_under_either_name(tiny, names):
    others = dict(tiny.weights)
    embedding = others.pop("wte.weight")
    tiny.write_weights(others | {name: embedding.copy() for name in names})
    np.testing.assert_equal(read_weights(tiny.path), tiny.weights)


def test_a_head_that_differs_is_not_tied(tiny):
    tiny.write_weights(tiny.weights | {"lm_head.weight": -tiny.weights["wte.weight"]})
    config, hidden = read_config(tiny.path), tiny.weights["wpe.weight"]
    np.testing.assert_array_equal(
        config.logits(read_weights(tiny.path), hidden),
        -config.logits(tiny.weights, hidden),
    )


def test_the_files_reach_a_compiled_folder_and_replace_an_earlier_releases(tiny, own_entries):
    tiny.write(
        added_tokens={"<x>": 257},
        tokenizer_config={"add_bos_token": True},
        generation_config={"eos_token_id": list(range(264))},
    )
    gpt2.load(tiny.path)
    (entry,) = (path for path in own_entries.iterdir() if path.is_dir())
    # The entry as a release that ignored generation_config.json wrote and stamped it.
    settings = json.loads((entry / "gpt2.json").read_text())
    (entry / "gpt2.json").write_text(json.dumps(settings | {"end_tokens": [END]}))
    (entry / "stamp").write_text("(2, ['0.1.0', '3.14.0'], [])")
    for generator in (gpt2.load(tiny.path), gpt2.load(entry)):
        assert generator.tokenize("a<x>") == [END, A, 257]
        assert generator.generate_tokens(["a<x>"], 3) == [[]]


def test_the_checkpoints_settings_reach_a_folder_and_format_1_stays_greedy(tiny, tmp_path):
    own = {"do_sample": True, "temperature": 9.0, "repetition_penalty": 5.0, "max_new_tokens": 12}
    tiny.write(config=tiny.config | own | {"eos_token_id": None})
    gpt2.export(tmp_path, tiny.path)
    generator = gpt2.load(tmp_path)
    assert generator.sampling == gpt2.Sampling(9.0, 50, repetition_penalty=5.0)
    first, second = generator.generate_tokens(["ab", "ab"])
    assert len(first) == 12 and first != second
    plain = generator.generate_tokens(["ab"], 20, gpt2.Sampling(0, repetition_penalty=1))
    assert plain != generator.generate_tokens(["ab"], 20, gpt2.Sampling(0))

    settings = json.loads((tmp_path / "gpt2.json").read_text())
    del settings["decoding"]
    (tmp_path / "gpt2.json").write_text(json.dumps(settings | {"format": 1}))
    assert gpt2.load(tmp_path).generate_tokens(["ab"], 20) == plain


def test_logits_that_are_no_answer_are_nan_and_are_refused(tiny, tmp_path):
    gpt2.export(tmp_path, tiny.path)
    module, tokens = ij.load(tmp_path / "gpt2.vmfb"), np.zeros((1, 32), np.int32)
    assert np.isnan(module.encode(tokens + 264, 0, [1])).all()
    assert np.isfinite(module.encode(tokens, 0, [31])).all()
    assert np.isfinite(module.decode([0])).all() and np.isnan(module.decode([0])).all()
    tiny.write_weights(tiny.weights | {"wpe.weight": tiny.weights["wpe.weight"] * np.nan})
    with pytest.raises(ij.Error, match="logits are NaN"):
        gpt2.load(tiny.path).generate(["a"])


def test_the_files_reach_a_fine_tuned_folder(tiny, tmp_path, monkeypatch):
    tiny.write(
        config=tiny.config | {"num_attention_heads": 4},
        added_tokens={"<x>": 257},
        tokenizer_config={"add_bos_token": True, "add_prefix_space": True},
        generation_config={"eos_token_id": [7, END], "do_sample": True, "top_k": 3},
    )
    weights = tiny.weights | {"lm_head.weight": -tiny.weights["wte.weight"]}
    tiny.write_weights(weights)
    tuned, seen = tmp_path / "tuned", {}
    tuned.mkdir()
    (tuned / "added_tokens.json").write_text('{"ab": 258}')  # Left by another model.

    def train(module, batches, *_):
        rows, lengths = next(batches)
        seen["trained on"] = list(rows[0, : lengths[0]])

    def export(folder, recipe):
        seen["compiled"] = folder, recipe.model

    # Training takes long to compile, and test_small_model.py runs it.
    monkeypatch.setattr(ij, "export", Mock())
    monkeypatch.setattr(ij, "load", Mock())
    monkeypatch.setattr(training, "_train", train)
    monkeypatch.setattr(training, "_trained_weights", lambda _: weights)
    monkeypatch.setattr(store, "export_recipe", export)
    gpt2.finetune("ab<x>", tuned, tiny.path)

    tokens, written = [END, SPACE, A, B, 257], Checkpoint.read(Source(str(tuned)))
    assert seen["trained on"] == [*tokens, END]
    assert seen["compiled"] == (tuned, str(tuned))
    assert written.decoding == {"do_sample": True, "top_k": 3}
    assert encode(tuned, "ab<x>") == tokens
    assert written.end_tokens == [7, END]
    assert (written.model.n_head, written.model.tie_word_embeddings) == (4, False)
