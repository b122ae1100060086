"""GPT-2's config.json and generation_config.json, which fine-tuning also writes."""

import dataclasses
import json

import iree.jax as ij
from iree.jax.models.gpt2.config import Config
from iree.jax.models.lm import config_files
from iree.jax.models.lm.config_files import GENERATION
from iree.jax.models.lm.source import CONFIG, Source, read_json

# The fields of a Config that are not those of config.json.
_NO_GENERATION: dict[str, object] = {"generation_ends": None, "decoding": {}}


def read(source: Source) -> Config:
    given = read_json(path := config_files.find(source))
    if (family := given.get("model_type", "gpt2")) != "gpt2":
        raise ij.ArtifactError(f"{source.model} is a {family} model, not one of the GPT-2 family.")
    return config_files.read_as(Config, path, given | _NO_GENERATION)


def for_generation(source: Source, config: Config) -> Config:
    """`config` with the checkpoint's end tokens and settings for generation."""
    ends, decoding = config_files.read_generation(source, config)
    return dataclasses.replace(config, generation_ends=ends, decoding=decoding)


def texts(config: Config) -> dict[str, str]:
    """The files from which `config` is read back."""
    described = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    fields = {name: x for name, x in vars(config).items() if name not in _NO_GENERATION}
    generation = {"eos_token_id": config.end_tokens or None, **config.decoding}
    return {
        CONFIG: json.dumps(described | fields, indent=2),
        GENERATION: json.dumps(generation, indent=2),
    }
