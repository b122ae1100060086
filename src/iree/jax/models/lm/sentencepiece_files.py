"""Describes SentencePiece's tokenizer.model as a tokenizer.json, so that running needs only that.

transformers builds the steps around the vocabulary in three ways, by the tokenizer's class.
"""

import base64
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.errors import needs_extra
from iree.jax.models.lm.source import reading

_Json = dict[str, Any]

_SPACE = "\u2581"
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
_RESTORE_SPACES = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}


def read(path: Path) -> Any:
    """The file's `ModelProto`."""
    with needs_extra("lm", "Reading a tokenizer.model"):
        from sentencepiece import sentencepiece_model_pb2
    schema: Any = sentencepiece_model_pb2
    with reading(path):
        if not (model := schema.ModelProto.FromString(path.read_bytes())).pieces:
            raise ValueError("it has no pieces")
    if (kind := schema.TrainerSpec.ModelType.Name(model.trainer_spec.model_type)) != "BPE":
        raise ij.ArtifactError(
            f"{path} has the model_type {kind}, and iree-jax implements only BPE. Write a "
            "tokenizer.json with the `save_pretrained` of the transformers library."
        )
    return model


def special_tokens(model: Any) -> dict[str, str]:
    """The tokens that the file gives a role, such as eos_token."""
    spec = model.trainer_spec
    roles = [role for role in ("bos", "eos", "unk") if getattr(spec, f"{role}_id") >= 0]
    return {f"{role}_token": getattr(spec, f"{role}_piece") for role in roles}


def as_llama(model: Any, settings: _Json) -> _Json:
    has_prefix = settings.get("add_prefix_space") is not False
    scheme = "never" if not has_prefix else "always" if settings.get("legacy") else "first"
    return _by_number(model, None) | {
        "pre_tokenizer": _metaspace(scheme),
        "decoder": _decoder(has_bytes=True, has_prefix=has_prefix),
    }


def as_gemma(model: Any) -> _Json:
    return _by_number(model, model.trainer_spec.unk_piece) | {
        "normalizer": _MARK_SPACES,
        "decoder": _decoder(has_bytes=True, has_prefix=False),
    }


def as_specified(model: Any, settings: _Json) -> _Json:
    """Follows the file's own settings, and merges in the order of its scores."""
    has_prefix, has_bytes = model.normalizer_spec.add_dummy_prefix, model.trainer_spec.byte_fallback
    texts, is_legacy = [piece.piece for piece in model.pieces], settings.get("legacy", True)
    # An added token may give a reserved piece another text.
    for number, token in (settings.get("added_tokens_decoder") or {}).items():
        if int(number) < len(texts) and token["content"] not in texts:
            texts[int(number)] = token["content"]
    pieces = list(zip(texts, model.pieces, strict=True))
    scores = {text: piece.score for text, piece in pieces if piece.type == piece.NORMAL}
    whole = [text for text, piece in pieces if piece.type == piece.USER_DEFINED]
    splitters = [_metaspace("always" if is_legacy else "first")] * has_prefix
    if whole:
        pattern = {"Regex": "|".join(map(re.escape, sorted(whole, key=len, reverse=True)))}
        splitters += [
            {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
        ]
    ranked = sorted(scores, key=lambda text: -scores[text])
    merges = [pair for text in ranked for pair in sorted(_halves(text, scores))]
    bpe = _bpe(texts, merges, model.trainer_spec.unk_piece)
    return {
        "version": "1.0",
        "added_tokens": [_added(n, *x) for n, x in enumerate(pieces) if x[1].type == x[1].CONTROL],
        "normalizer": _normalizer(model.normalizer_spec, is_legacy),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters} if splitters else None,
        "decoder": _decoder(has_bytes, has_prefix),
        "model": bpe | {"byte_fallback": has_bytes, "ignore_merges": bool(whole)},
    }


def _by_number(model: Any, unknown: str | None) -> _Json:
    """A vocabulary whose earlier pieces merge first."""
    texts = [piece.piece for piece in model.pieces]
    known = set(texts)
    marked = [(n, x) for n, x in enumerate(model.pieces) if x.type in (x.CONTROL, x.USER_DEFINED)]
    return {
        "version": "1.0",
        "added_tokens": [_added(number, piece.piece, piece) for number, piece in marked],
        "model": _bpe(texts, [pair for text in texts for pair in _halves(text, known)], unknown),
    }


def _halves(text: str, known: Container[str]) -> list[tuple[str, str]]:
    cuts = ((text[:at], text[at:]) for at in range(1, len(text)))
    return [(left, right) for left, right in cuts if left in known and right in known]


def _bpe(texts: list[str], merges: list[tuple[str, str]], unknown: str | None) -> _Json:
    vocabulary = {text: number for number, text in enumerate(texts)}
    options = {"unk_token": unknown, "fuse_unk": True, "byte_fallback": True}
    return {"type": "BPE", "vocab": vocabulary, "merges": merges, **options}


def _added(number: int, text: str, piece: Any) -> _Json:
    is_special = piece.type == piece.CONTROL
    return {"id": number, "content": text, "special": is_special, "normalized": False}


def _normalizer(spec: Any, is_legacy: bool) -> _Json:
    def replace(pattern: str, content: str) -> _Json:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

    steps: list[_Json] = []
    if spec.precompiled_charsmap:
        table = base64.b64encode(spec.precompiled_charsmap).decode()
        steps += [{"type": "Precompiled", "precompiled_charsmap": table}]
    if spec.remove_extra_whitespaces:
        steps += [replace("  +", " "), replace(r"\A | \z", "")]
    if spec.escape_whitespaces:
        steps += [_MARK_SPACES]
    if spec.add_dummy_prefix and is_legacy:
        # Metaspace adds no prefix to a text that begins with a space, and SentencePiece does.
        steps += [replace(rf"\A{_SPACE}", 2 * _SPACE)]
    return {"type": "Sequence", "normalizers": steps}


def _metaspace(scheme: str) -> _Json:
    return {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": False}


def _decoder(has_bytes: bool, has_prefix: bool) -> _Json:
    steps = [_RESTORE_SPACES, *[{"type": "ByteFallback"}] * has_bytes, {"type": "Fuse"}]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {"type": "Sequence", "decoders": [*steps, *[strip] * has_prefix]}
