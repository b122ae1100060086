"""config.json and generation_config.json, as the transformers library reads them."""

import dataclasses
import json
import warnings
from typing import Any

import iree.jax as ij
from iree.jax.models.gpt2.config import Config
from iree.jax.models.gpt2.model import ACTIVATIONS
from iree.jax.models.gpt2.source import Source, read_json, reading, refuse_settings, settings_in_use

_CONFIG, _GENERATION = "config.json", "generation_config.json"

# Where a file has both names, the alias wins.
_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}

# Settings that change the answer, each with the value at which it does not.
_UNSUPPORTED_IN_MODEL = {
    "is_causal": True,
    **dict.fromkeys(
        ("per_layer_config", "pruned_heads", "quantization_config", "transformers_weights")
    ),
}
# Not do_sample, temperature, top_k, top_p or the greatest length: every call gives its own.
_UNSUPPORTED_IN_GENERATION = {
    "bad_words_ids": None,
    "begin_suppress_tokens": None,
    "constraints": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "min_p": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "repetition_penalty": 1,
    "sequence_bias": None,
    "stop_strings": None,
    "suppress_tokens": None,
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}


def read(source: Source) -> Config:
    if (path := source.find(_CONFIG)) is None:
        raise source.lacks(
            _CONFIG,
            f"Unknown model {source.model!r}: it is neither a folder with a config.json, nor a "
            "model that the Hugging Face hub lets you read.",
        )
    given = read_json(path)
    if (family := given.get("model_type", "gpt2")) != "gpt2":
        raise ij.ArtifactError(f"{source.model} is a {family} model, not one of the GPT-2 family.")
    refuse_settings(path, given, _UNSUPPORTED_IN_MODEL)
    given |= {name: given[alias] for alias, name in _ALIASES.items() if alias in given}
    with reading(path):
        config = Config(**{f.name: given[f.name] for f in _model_fields() if f.name in given})
        _check(config)
    return config


def for_generation(source: Source, config: Config) -> Config:
    """`config` with the end tokens of generation_config.json, which replaces config.json's."""
    path = source.find(_GENERATION)
    deciding = path or source.find(_CONFIG)
    given = read_json(deciding)
    if used := settings_in_use(given, _UNSUPPORTED_IN_GENERATION):
        warnings.warn(f"{deciding} sets {', '.join(used)}, which iree-jax ignores.", stacklevel=1)
    if path is None:
        return config
    with reading(path):
        return dataclasses.replace(config, generation_ends=_token_ids(given.get("eos_token_id")))


def texts(config: Config) -> dict[str, str]:
    """The files from which `config` is read back."""
    described = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    fields = {field.name: getattr(config, field.name) for field in _model_fields()}
    return {
        _CONFIG: json.dumps(described | fields, indent=2),
        _GENERATION: json.dumps({"eos_token_id": config.end_tokens or None}, indent=2),
    }


def _model_fields() -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(Config) if field.name != "generation_ends"]


def _check(config: Config) -> None:
    if config.activation_function not in ACTIVATIONS:
        raise ValueError(f"unknown activation {config.activation_function!r}")
    sizes = (config.n_layer, config.n_head, config.n_embd, config.n_positions, config.vocab_size)
    if not all(type(size) is int and size > 0 for size in sizes) or config.n_embd % config.n_head:
        raise ValueError("its sizes do not describe a model")
    _token_ids(config.eos_token_id)


def _token_ids(given: Any) -> list[int]:
    ids = [] if given is None else given if isinstance(given, list) else [given]
    if not all(type(token) is int for token in ids):
        raise ValueError(f"eos_token_id is {given!r}, expected a token's number or a list of them")
    return ids
