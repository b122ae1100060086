import itertools

import pytest

import iree.jax as ij
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import texts

TEXT = "A naïve café.\n  It has 日本語 too 😀"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \r\n\r\n\t\r\n", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_as_people_save_it(tmp_path, encoding, end):
    (tmp_path / "text").write_bytes(f"\n{TEXT}\n".replace("\n", end).encode(encoding))
    assert gpt2.read_text(tmp_path / "text") == TEXT


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("一天 我们去了公园。\n" * 3, "utf-16-le"),
        ("Привет всем\n" * 3, "utf-16-be"),
        # Too few zeros for counting them to tell.
        ("吾輩は猫である。名前はまだ無い。どこで生れたかとんと\n" * 9, "utf-16-le"),
        ("\x1b[31mnaïve\x1b[0m\n", "utf-8"),
        ('<meta charset="utf-16">é\n', "utf-8"),
    ],
    ids=["chinese", "russian", "japanese", "coloured", "mislabelled"],
)
def test_a_file_without_a_mark(tmp_path, text, encoding):
    (tmp_path / "text").write_bytes(text.encode(encoding))
    assert gpt2.read_text(tmp_path / "text") == text.rstrip()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"one\ncaf\xe9 noir", "line 2 has the byte 0xe9.*--encoding"),
        ("你好世界".encode("gbk"), "not utf-8 text.*--encoding"),
        (b"\xef\xbb\xbf \r\n", "no text"),
        (b"a\0\0b\0", "zero byte"),
    ],
)
def test_a_file_that_is_not_clearly_text(tmp_path, data, message):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(ij.ArtifactError, match=message):
        gpt2.read_text(tmp_path / "text")


def test_a_named_encoding(tmp_path):
    (tmp_path / "text").write_bytes(b"caf\xe9")
    assert gpt2.read_text(tmp_path / "text", "cp1252") == "café"


def test_a_pass_predicts_each_token_once():
    batches = itertools.islice(texts.batches(range(23), 2, 4, seed=0), 3)
    predicted = [
        t for rows, lengths in batches for r, n in zip(rows, lengths, strict=True) for t in r[1:n]
    ]
    assert sorted(predicted) == list(range(1, 23))
