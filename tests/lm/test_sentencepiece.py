"""A folder whose only tokenizer is tokenizer.model gives the tokens of SentencePiece itself."""

import io
import pydoc_data.topics

import pytest
import sentencepiece

import iree.jax as ij
from iree.jax.models.lm import tokenizer_files
from iree.jax.models.lm.source import Source
from iree.jax.models.lm.tokenizer import Tokenizer

from checkpoints import write_json

LINES = [line for line in pydoc_data.topics.topics["objects"].splitlines() if line.strip()]
TEXTS = [*map(str.strip, LINES[::9]), "Zwölf  日本\n\tﬁ 123 ", "a<u>b"]
VERBATIM = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}


def train(folder, model_type="bpe", **options):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=written,
        model_type=model_type,
        vocab_size=500,
        byte_fallback=True,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    (folder / "tokenizer.model").write_bytes(written.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())


@pytest.mark.parametrize(
    ("family", "settings", "options"),
    [
        ("llama", LLAMA, VERBATIM),
        ("llama", {}, {"user_defined_symbols": ["<u>"]}),
        ("mistral", LLAMA, VERBATIM),
        (
            "gemma3_text",
            {},
            VERBATIM | {"add_dummy_prefix": False, "user_defined_symbols": ["<u>"]},
        ),
    ],
)
def test_the_tokens_and_their_text(family, settings, options, tmp_path):
    oracle = train(tmp_path, **options)
    write_json(tmp_path, config={"model_type": family}, tokenizer_config=settings)
    tokenizer = Tokenizer(tokenizer_files.read(Source(str(tmp_path))).tokenizer)
    for text in TEXTS:
        assert tokenizer.encode(text) == oracle.encode(text, add_bos=bool(settings))
        assert "".join(tokenizer.pieces(tokens := oracle.encode(text))) == oracle.decode(tokens)
    assert tokenizer.encode("</s>", add_special_tokens=False) == [oracle.eos_id()]


def test_other_files_are_refused(tmp_path):
    def refuse(cause, **settings):
        write_json(tmp_path, config={"model_type": "llama"}, tokenizer_config=settings)
        with pytest.raises(ij.ArtifactError, match=cause):
            tokenizer_files.read(Source(str(tmp_path)))

    refuse(r"has no tokenizer\.json or tokenizer\.model")
    train(tmp_path)
    refuse("tokenizer_class T5Tokenizer needs", tokenizer_class="T5Tokenizer")
    train(tmp_path, "unigram")
    refuse("model_type UNIGRAM")
    for content in (b"", b"IQ== 0\nIg== 1\n"):
        (tmp_path / "tokenizer.model").write_bytes(content)
        refuse(r"tokenizer\.model cannot be read")
