"""config.json and generation_config.json, as the transformers library reads them."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import iree.jax as ij
from iree.jax.models.lm.architectures import BY_MODEL_TYPE
from iree.jax.models.lm.architectures.base import Architecture
from iree.jax.models.lm.source import Source, read_json, reading, refuse_settings

A = TypeVar("A", bound=Architecture)

CONFIG, GENERATION = "config.json", "generation_config.json"

# Settings that change the answer, each with the value at which it does not.
_UNSUPPORTED_IN_MODEL = {
    "is_causal": True,
    **dict.fromkeys(
        ("per_layer_config", "pruned_heads", "quantization_config", "transformers_weights")
    ),
}
UNSUPPORTED_IN_SEARCH = {
    **dict.fromkeys(("bad_words_ids", "begin_suppress_tokens", "constraints", "dola_layers")),
    **dict.fromkeys(("exponential_decay_length_penalty", "force_words_ids", "max_time")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "sequence_bias")),
    **dict.fromkeys(("stop_strings", "suppress_tokens", "watermarking_config")),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "no_repeat_ngram_size", "penalty_alpha"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens", "token_healing"), 0),
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale", "num_beams"), 1),
}
# Not do_sample, temperature, top_k, top_p or the greatest length: every call gives its own.
UNSUPPORTED_IN_SAMPLING = {
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "min_p"), 0),
    "top_h": None,
    "typical_p": 1,
}


def find(source: Source) -> Path:
    if (path := source.find(CONFIG)) is None:
        raise source.lacks(
            CONFIG,
            f"Unknown model {source.model!r}: it is neither a folder with a config.json, nor a "
            "model that the Hugging Face hub lets you read.",
        )
    return path


def read(source: Source) -> Architecture:
    given = read_json(path := find(source))
    if (kind := BY_MODEL_TYPE.get(str(given.get("model_type")))) is None:
        raise ij.ArtifactError(
            f"{source.model} has the model_type {given.get('model_type')!r}, which iree-jax does "
            f"not implement. It has {', '.join(BY_MODEL_TYPE)}."
        )
    return read_as(kind, path, given)


def read_as(kind: type[A], path: Path, given: Mapping[str, Any]) -> A:
    refuse_settings(path, given, _UNSUPPORTED_IN_MODEL)
    given = {**given, **{x: given[alias] for alias, x in kind.ALIASES.items() if alias in given}}
    with reading(path):
        model = kind(**{x.name: given[x.name] for x in dataclasses.fields(kind) if x.name in given})
        model.check()
        token_ids(model.eos_token_id)
    return model


def read_generation(source: Source, model: Architecture) -> tuple[list[int], float]:
    """The end tokens and the repetition penalty. generation_config.json replaces config.json's."""
    path = source.find(GENERATION)
    given = read_json(deciding := path or find(source))
    refuse_settings(deciding, given, UNSUPPORTED_IN_SEARCH)
    with reading(deciding):
        penalty = 1 if given.get("repetition_penalty") is None else given["repetition_penalty"]
        if type(penalty) not in (int, float) or not 0 < penalty < math.inf:
            raise ValueError(f"repetition_penalty is {penalty!r}, expected a number above 0")
        return token_ids(given.get("eos_token_id") if path else model.eos_token_id), penalty


def token_ids(given: Any) -> list[int]:
    ids = [] if given is None else given if isinstance(given, list) else [given]
    if not all(type(token) is int for token in ids):
        raise ValueError(f"eos_token_id is {given!r}, expected a token's number or a list of them")
    return ids
