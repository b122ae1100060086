"""Text from tokens, and the special tokens that a tokenizer's class brings."""

import json

import pytest
import tokenizers

import iree.jax as ij
from iree.jax.models.lm import tokenizer_files
from iree.jax.models.lm.source import Source
from iree.jax.models.lm.tokenizer import Tokenizer

from checkpoints import BYTES, PIECES, write_json

SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
LLAMA_PIECES = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "<unk>", "<s>", "</s>"]


def described(pieces, splitter, decoder, **options):
    model = {"type": "BPE", "vocab": {x: n for n, x in enumerate(pieces)}, "merges": [], **options}
    return {"version": "1.0", "pre_tokenizer": splitter, "decoder": decoder, "model": model}


BYTE_LEVEL = described(PIECES, BYTES, BYTES)
BYTE_FALLBACK = described(
    LLAMA_PIECES,
    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
    {"type": "Sequence", "decoders": [SPACES, {"type": "ByteFallback"}, {"type": "Fuse"}, STRIP]},
    byte_fallback=True,
)


@pytest.mark.parametrize("kind", [BYTE_LEVEL, BYTE_FALLBACK], ids=["byte level", "byte fallback"])
def test_a_cut_inside_a_character_spoils_only_that_character(kind):
    tokenizer, prompt, rest = Tokenizer(json.dumps(kind)), "aé", "🌲\né a 日\ufffd本a"
    before = tokenizer.encode(prompt)
    tokens = tokenizer.encode(prompt + rest)[len(before) :]
    for count in range(len(tokens) + 1):
        pieces = list(tokenizer.pieces(tokens[:count], before))
        whole = rest.encode()[:count].decode(errors="ignore")
        assert len(pieces) == count
        assert "".join(pieces).rstrip("\ufffd") == whole.rstrip("\ufffd")
    assert "".join(pieces) == rest


def test_a_stray_byte_spoils_no_earlier_character():
    tokens = [*"é".encode(), 0x80, LLAMA_PIECES.index("a")]
    assert "".join(Tokenizer(json.dumps(BYTE_FALLBACK)).pieces(tokens)) == "é\ufffda"


def test_a_stored_tokenizer_neither_pads_nor_cuts():
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "!"}
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    text = json.dumps(BYTE_LEVEL | {"padding": padding, "truncation": cut})
    assert Tokenizer(text).encode("abc") == [64, 65, 66]


END = "<|endoftext|>"
LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
QWEN = {"eos_token": END, "unk_token": END, "pad_token": END}


# The expected tokens are those of transformers 5.27.
@pytest.mark.parametrize(
    ("family", "kind", "settings", "expected"),
    [
        ("llama", BYTE_FALLBACK, {"tokenizer_class": "LlamaTokenizerFast"}, LLAMA),
        (
            "llama",
            BYTE_FALLBACK,
            {"tokenizer_class": "LlamaTokenizer", "bos_token": None, "eos_token": "a"},
            {"eos_token": "a", "unk_token": "<unk>"},
        ),
        ("llama", BYTE_LEVEL, {"tokenizer_class": "LlamaTokenizer"}, {}),
        ("llama", BYTE_LEVEL, {}, {}),
        ("qwen3", BYTE_LEVEL, {}, QWEN),
        ("qwen2", BYTE_LEVEL, {"tokenizer_class": "PreTrainedTokenizerFast"}, QWEN),
    ],
)
def test_a_class_has_default_special_tokens(tmp_path, family, kind, settings, expected):
    write_json(tmp_path, config={"model_type": family}, tokenizer=kind, tokenizer_config=settings)
    folded = tokenizer_files.read(Source(str(tmp_path)))
    assert folded.special_tokens == expected
    if end := expected.get("eos_token"):
        assert Tokenizer(folded.tokenizer).encode(end) == folded.end_tokens


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        (BYTE_LEVEL | {"pre_tokenizer": BYTES | {"add_prefix_space": True}}, "GPT2Tokenizer"),
        (BYTE_FALLBACK, "LlamaTokenizer"),
    ],
)
def test_the_prefix_space_goes_from_a_file_that_the_library_saved(tmp_path, kind, named):
    saved = tokenizers.Tokenizer.from_str(json.dumps(kind)).to_str()
    settings = {"tokenizer_class": named, "add_prefix_space": False}
    write_json(tmp_path, tokenizer=json.loads(saved), tokenizer_config=settings)
    folded = tokenizer_files.read(Source(str(tmp_path)))
    assert Tokenizer(folded.tokenizer).encode("a") == Tokenizer(saved).encode("a")[1:]


def test_a_chat_does_not_guess_the_tokens_of_an_unknown_class(tmp_path):
    settings = {"tokenizer_class": "Other", "eos_token": END, "chat_template": "{{ bos_token }}"}
    write_json(tmp_path, tokenizer=BYTE_LEVEL, tokenizer_config=settings)
    folded = tokenizer_files.read(source := Source(str(tmp_path)))
    with pytest.raises(ij.ArtifactError, match="leaves bos_token to the tokenizer_class Other"):
        tokenizer_files.read_chat_template(source, folded)
