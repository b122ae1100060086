"""Folds a checkpoint's tokenizer files into one tokenizer.json, as transformers reads them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.models.lm import added_tokens, sentencepiece_files
from iree.jax.models.lm.source import CONFIG, Source, read_json, reading, refuse_settings
from iree.jax.models.lm.tokenizer import Tokenizer

_WHOLE, _PIECES, _SETTINGS = "tokenizer.json", "tokenizer.model", "tokenizer_config.json"
# The hub is asked for files by name, so only the usual names of templates are looked for.
_TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    **{name: f"additional_chat_templates/{name}.jinja" for name in ("tool_use", "rag")},
}

_GPT2_CLASS, _LLAMA_CLASS, _QWEN_CLASS = "GPT2Tokenizer", "LlamaTokenizer", "Qwen2Tokenizer"
_GEMMA_CLASS = "GemmaTokenizer"
# These take tokenizer.json as it is.
_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_END_OF_TEXT = "<|endoftext|>"
_GPT2_TOKENS = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
# The settings that each class of transformers has unless the files give others.
_CLASS_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in _PLAIN_CLASSES},
    _GPT2_CLASS: _GPT2_TOKENS | {"add_prefix_space": False},
    _LLAMA_CLASS: _LLAMA_TOKENS,
    _QWEN_CLASS: dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END_OF_TEXT),
    "CodeLlamaTokenizer": _LLAMA_TOKENS,
    _GEMMA_CLASS: {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
    "GPTNeoXTokenizer": _GPT2_TOKENS | {"pad_token": "<|padding|>"},
}
_USUAL_CLASSES = {
    "gpt2": _GPT2_CLASS,
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA_CLASS),
    **dict.fromkeys(("qwen2", "qwen3", "qwen3_moe"), _QWEN_CLASS),
}
# Settings that change the answer, each with the value at which it does not.
_UNSUPPORTED = {
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": False,
    "fast_tokenizer_files": None,
    "fix_mistral_regex": False,
    "sanitize_control_tokens": False,
    "split_special_tokens": False,
}


@dataclass(frozen=True)
class Folded:
    """`tokenizer` is the text of a tokenizer.json that needs no other file.

    transformers overrides parts of that file with its defaults, unless `settings` lie beside it.
    """

    tokenizer: str
    settings: dict[str, Any]

    @property
    def special_tokens(self) -> dict[str, str]:
        """By their roles, such as eos_token."""
        named = self.settings.items()
        return {
            key: text for key, text in named if key.endswith("_token") and isinstance(text, str)
        }

    @property
    def end_tokens(self) -> list[int]:
        """The number of the eos_token, if there is one."""
        tokens, end = self.settings["added_tokens_decoder"].items(), self.settings.get("eos_token")
        return [int(number) for number, token in tokens if token["content"] == end]

    def texts(self) -> dict[str, str]:
        return {_WHOLE: self.tokenizer, _SETTINGS: json.dumps(self.settings, indent=2)}


def read(source: Source) -> Folded:
    whole = source.find(_WHOLE)
    path = source.find(_SETTINGS)
    settings = read_json(path)
    refuse_settings(path, settings, _UNSUPPORTED)
    config = read_json(source.find(CONFIG))
    family = str(config.get("model_type", "gpt2"))
    usual = _USUAL_CLASSES.get(family, _PLAIN_CLASSES[0])
    named = settings.get("tokenizer_class") or config.get("tokenizer_class") or usual
    settings["tokenizer_class"] = named
    kind = str(named).removesuffix("Fast")
    pieces = None if whole or kind == _GPT2_CLASS else source.find(_PIECES)
    if whole:
        described = read_json(whole)
    elif pieces:
        # transformers ignores the class that these two name.
        kind = _PLAIN_CLASSES[0] if family in ("mistral", "phi3") else kind
        described, settings = _describe_pieces(pieces, kind, settings)
        # A list of special tokens in the settings replaces the file's own.
        if any(settings.get(x) and isinstance(settings[x], list) for x in added_tokens.LISTS):
            described["added_tokens"] = []
    elif kind == _GPT2_CLASS:
        described = _describe_older_files(source)
    else:
        raise source.lacks(
            _WHOLE,
            f"{source.model} has no {_WHOLE} or {_PIECES}, and its tokenizer_class {named} "
            "needs one.",
        )
    settings = _class_defaults(kind, family, described) | settings

    bare = json.dumps(described | {"added_tokens": []})
    with reading(whole or pieces or source.find("vocab.json")):
        Tokenizer(bare)
    with reading(f"The tokenizer of {source.model}"):
        settings = added_tokens.settle(source, bare, described.get("added_tokens", []), settings)
        decoder = settings["added_tokens_decoder"]
        described["added_tokens"] = [{"id": int(i), **token} for i, token in decoder.items()]
        if not pieces and kind not in _PLAIN_CLASSES and "add_prefix_space" in settings:
            _set_prefix_space(described, _flag(settings, "add_prefix_space"))
        if kind == _LLAMA_CLASS and settings.get("add_prefix_space") is False:
            _remove_prefix_space(described)
        # A tokenizer.json says itself what goes around a text, and these settings are ignored.
        if not whole:
            described["post_processor"] = _describe_ends(described, settings)
        text = json.dumps(described, ensure_ascii=False, separators=(",", ":"))
        tokenizer = Tokenizer(text)
        if kind not in (_GPT2_CLASS, *_PLAIN_CLASSES) and "do_lower_case" in settings:
            lowers = tokenizer.encode("The") == tokenizer.encode("the")
            if lowers != _flag(settings, "do_lower_case"):
                raise ValueError(f"do_lower_case contradicts {_WHOLE}")
    return Folded(text, settings)


def read_chat_template(source: Source, folded: Folded) -> str | dict[str, str] | None:
    """The model's template, or several by name. Refuses one that needs an unknown special token."""
    templates, named = _find_chat_templates(source, folded), folded.settings["tokenizer_class"]
    if templates and str(named).removesuffix("Fast") not in _CLASS_DEFAULTS:
        texts = "".join(templates.values())
        used = [role for role in added_tokens.ROLES if role == "eos_token" or role in texts]
        if missing := [role for role in used if role not in folded.settings]:
            raise ij.ArtifactError(
                f"{source.model} leaves {', '.join(missing)} to the tokenizer_class {named}, whose "
                f"defaults iree-jax does not know. Add each to {_SETTINGS} in a copy of the folder."
            )
    return templates["default"] if set(templates) == {"default"} else templates or None


def _class_defaults(kind: str, family: str, described: dict[str, Any]) -> dict[str, Any]:
    """transformers distrusts the class that a Qwen2 names, and Llama's on a byte-level file."""
    if family == "qwen2":
        return _CLASS_DEFAULTS[_QWEN_CLASS]
    if kind == _LLAMA_CLASS and "ByteLevel" in json.dumps(described.get("decoder")):
        return {}
    return _CLASS_DEFAULTS.get(kind, {})


def _find_chat_templates(source: Source, folded: Folded) -> dict[str, str]:
    """Files of their own replace the setting, which may also list several by name."""
    templates = {}
    for name, file in _TEMPLATE_FILES.items():
        if path := source.find(file):
            with reading(path):
                templates[name] = path.read_text(encoding="utf-8-sig")
    if templates or (found := folded.settings.get("chat_template")) is None:
        return templates
    with reading(f"The chat_template of {source.model}"):
        if isinstance(found, list):
            found = {entry["name"]: entry["template"] for entry in found}
        templates = found if isinstance(found, dict) else {"default": found}
        if not all(isinstance(text, str) for text in templates.values()):
            raise ValueError("it is not a text")
    return templates


def _describe_pieces(
    path: Path, kind: str, settings: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tokenizer of a SentencePiece file, and the settings with what that file adds."""
    model = sentencepiece_files.read(path)
    with reading(path):
        if kind == _LLAMA_CLASS:
            return sentencepiece_files.as_llama(model, settings), settings
        if kind == _GEMMA_CLASS:
            return sentencepiece_files.as_gemma(model), settings
        if kind not in _PLAIN_CLASSES:
            raise ValueError(f"the tokenizer_class {kind} needs a {_WHOLE} instead")
        settings = sentencepiece_files.special_tokens(model) | settings
        if model.normalizer_spec.add_dummy_prefix and (
            added := settings.get("added_tokens_decoder")
        ):
            # The prefix would otherwise become a part of each added token.
            settings["added_tokens_decoder"] = {
                n: token | {"normalized": False} for n, token in added.items()
            }
        return sentencepiece_files.as_specified(model, settings), settings


def _describe_older_files(source: Source) -> dict[str, Any]:
    """GPT-2's byte-level BPE, from the two files of older checkpoints."""
    vocabulary, merges = source.find("vocab.json"), source.find("merges.txt")
    if not vocabulary or not merges:
        raise source.lacks(
            _WHOLE, f"{source.model} has no {_WHOLE}, nor vocab.json and merges.txt."
        )
    with reading(merges):
        lines = merges.read_text(encoding="utf-8-sig").splitlines()
    pairs = [line for line in lines if line and not line.startswith("#version")]
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "pre_tokenizer": bytes_,
        "decoder": bytes_,
        "model": {"type": "BPE", "vocab": read_json(vocabulary), "merges": pairs},
    }


def _flag(settings: dict[str, Any], name: str) -> bool:
    if (value := settings.get(name)) not in (None, False, True):
        raise ValueError(f"{name} is {value!r}, expected true or false")
    return bool(value)


def _set_prefix_space(described: dict[str, Any], wanted: bool) -> None:
    splitter = described.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel":
        described["pre_tokenizer"] = splitter | {"add_prefix_space": wanted}
    elif not wanted and described.get("piece_normalizer") == {"type": "PrefixSpace"}:
        described["piece_normalizer"] = None  # A file of version 2.0 has it here.
    elif wanted and not _has_prefix_space(described):
        raise ValueError("add_prefix_space is implemented only for a ByteLevel pre_tokenizer")


def _remove_prefix_space(described: dict[str, Any]) -> None:
    if (splitter := described.get("pre_tokenizer") or {}).get("type") == "Metaspace":
        described["pre_tokenizer"] = splitter | {"prepend_scheme": "never"}
    elif (marker := described.get("piece_normalizer") or {}).get("type") == "Metaspace":
        described["piece_normalizer"] = marker | {"prepend": "never"}
    elif "Prepend" in json.dumps(described.get("normalizer")):
        raise ValueError(f"add_prefix_space contradicts the normalizer of {_WHOLE}")


def _has_prefix_space(described: dict[str, Any]) -> bool:
    tokenizer = Tokenizer(json.dumps(described))
    return tokenizer.encode("the") == tokenizer.encode(" the")


def _describe_ends(described: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any] | None:
    """The post-processor that add_bos_token and add_eos_token ask for."""
    ids = {token["content"]: token["id"] for token in described["added_tokens"]}
    before, after = (
        [settings[name]] if _flag(settings, f"add_{name}") and settings.get(name) else []
        for name in ("bos_token", "eos_token")
    )
    if not before and not after:
        return None

    def pieces(kind: str, names: list[str]) -> list[dict[str, Any]]:
        return [{kind: {"id": name, "type_id": 0}} for name in names]

    first, last = pieces("SpecialToken", before), pieces("SpecialToken", after)
    return {
        "type": "TemplateProcessing",
        "single": first + pieces("Sequence", ["A"]) + last,
        "pair": first + pieces("Sequence", ["A", "B"]) + last,
        "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in before + after},
    }
