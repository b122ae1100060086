"""config.json and generation_config.json, as the transformers library reads them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.models.lm import decoding
from iree.jax.models.lm.architectures import BY_MODEL_TYPE
from iree.jax.models.lm.architectures.base import Architecture
from iree.jax.models.lm.architectures.gpt2 import Gpt2
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.source import CONFIG, Source, read_json, reading, refuse_settings

A = TypeVar("A", bound=Architecture)

GENERATION = "generation_config.json"

# Settings that change the answer, each with the value at which it does not.
_UNSUPPORTED_IN_MODEL = {
    "is_causal": True,
    **dict.fromkeys(
        ("per_layer_config", "pruned_heads", "quantization_config", "transformers_weights")
    ),
}
_UNSUPPORTED_IN_SEARCH = {
    **dict.fromkeys(("bad_words_ids", "begin_suppress_tokens", "constraints", "dola_layers")),
    **dict.fromkeys(("exponential_decay_length_penalty", "force_words_ids", "max_time")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "sequence_bias")),
    **dict.fromkeys(("stop_strings", "suppress_tokens", "watermarking_config")),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "no_repeat_ngram_size", "penalty_alpha"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens", "token_healing"), 0),
    "force_bos_token_to_be_generated": False,
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale", "num_beams"), 1),
}


def find(source: Source) -> Path:
    if (path := source.find(CONFIG)) is None:
        with_revision = f" at the revision {source.revision!r}" if source.revision else ""
        raise source.lacks(
            CONFIG,
            f"Unknown model {source.model!r}: it is neither a folder with a config.json, nor a "
            f"model that the Hugging Face hub lets you read{with_revision}.",
        )
    return path


def read(source: Source) -> Architecture:
    given = read_json(path := find(source))
    if (kind := BY_MODEL_TYPE.get(str(given.get("model_type")))) is None:
        raise ij.ArtifactError(
            f"{source.model} has the model_type {given.get('model_type')!r}, which iree-jax does "
            f"not implement. It has {', '.join(BY_MODEL_TYPE)}."
        )
    return _read_as(kind, path, given)


def read_gpt2(source: Source) -> Gpt2:
    """Refuses any other architecture. The oldest GPT-2 checkpoints name none."""
    given = read_json(path := find(source))
    if (family := given.get("model_type", "gpt2")) != "gpt2":
        raise ij.ArtifactError(f"{source.model} is a {family} model, not one of the GPT-2 family.")
    return _read_as(Gpt2, path, given)


def _read_as(kind: type[A], path: Path, given: Mapping[str, Any]) -> A:
    refuse_settings(path, given, _UNSUPPORTED_IN_MODEL)
    with reading(path):
        given = kind.settings_in(given)
        refuse_settings(path, given, _UNSUPPORTED_IN_MODEL)
        model = kind(**{x.name: given[x.name] for x in dataclasses.fields(kind) if x.name in given})
        model.check()
        token_ids(model.eos_token_id)
    return model


def read_generation(source: Source, model: Architecture) -> tuple[list[int], Decoding]:
    """The end tokens and the settings of generation_config.json, or without it of config.json."""
    given = read_json(path := source.find(GENERATION) or find(source))
    refuse_settings(path, given, _UNSUPPORTED_IN_SEARCH)
    try:
        own = decoding.of(given)
    except OptionError as error:
        raise ij.ArtifactError(f"{path} cannot be followed. {error}") from None
    with reading(path):
        return token_ids(given.get("eos_token_id")) or token_ids(model.eos_token_id), own


def token_ids(given: Any) -> list[int]:
    ids = [] if given is None else given if isinstance(given, list) else [given]
    if not all(type(token) is int for token in ids):
        raise ValueError(f"eos_token_id is {given!r}, expected a token's number or a list of them")
    return ids
