"""GPT-2's config.json and generation_config.json, which fine-tuning also writes."""

import dataclasses
import json
import warnings
from typing import Any

import iree.jax as ij
from iree.jax.models.gpt2.config import Config
from iree.jax.models.lm import config_files
from iree.jax.models.lm.config_files import CONFIG, GENERATION
from iree.jax.models.lm.source import Source, read_json, reading, settings_in_use

_IGNORED = {
    **config_files.UNSUPPORTED_IN_SEARCH,
    **config_files.UNSUPPORTED_IN_SAMPLING,
    "repetition_penalty": 1,
}


def read(source: Source) -> Config:
    given = read_json(path := config_files.find(source))
    if (family := given.get("model_type", "gpt2")) != "gpt2":
        raise ij.ArtifactError(f"{source.model} is a {family} model, not one of the GPT-2 family.")
    return config_files.read_as(Config, path, given | {"generation_ends": None})


def for_generation(source: Source, config: Config) -> Config:
    """`config` with the end tokens of generation_config.json, which replaces config.json's."""
    path = source.find(GENERATION)
    deciding = path or source.find(CONFIG)
    given = read_json(deciding)
    if used := sorted(settings_in_use(given, _IGNORED)):
        warnings.warn(f"{deciding} sets {', '.join(used)}, which iree-jax ignores.", stacklevel=1)
    if path is None:
        return config
    with reading(path):
        return dataclasses.replace(
            config, generation_ends=config_files.token_ids(given.get("eos_token_id"))
        )


def texts(config: Config) -> dict[str, str]:
    """The files from which `config` is read back."""
    described = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    fields = {field.name: getattr(config, field.name) for field in _model_fields()}
    return {
        CONFIG: json.dumps(described | fields, indent=2),
        GENERATION: json.dumps({"eos_token_id": config.end_tokens or None}, indent=2),
    }


def _model_fields() -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(Config) if field.name != "generation_ends"]
