"""A checkpoint's own settings for generation, and how they combine with those of a call."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from iree.jax.errors import OptionError
from iree.jax.models.lm.sampling import GREEDY, Sampling

# By their names in generation_config.json. It holds only those that the checkpoint sets.
Decoding = Mapping[str, Any]

_SHAPING = "temperature", "top_k", "top_p", "min_p"
_LENGTHS = "max_new_tokens", "max_length"
# Settings that change a sampled text, each with the value at which it does not.
_UNSUPPORTED = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}
# transformers keeps so many tokens if a checkpoint samples and names no number.
_USUAL_TOP_K = 50


def of(given: Mapping[str, Any]) -> Decoding:
    """The settings that matter in a generation_config.json. Refuses those that cannot be used."""
    names = "do_sample", "repetition_penalty", *_SHAPING, *_LENGTHS, *_UNSUPPORTED
    own = {name: given[name] for name in names if given.get(name) is not None}
    for name in _LENGTHS:
        if type(length := own.get(name, 1)) is not int or length < 1:
            raise OptionError(f"{name} is {length!r}, expected 1 or more.")
    sampling(own, None)
    return own


def sampling(own: Decoding, asked: Sampling | None) -> Sampling:
    """What a call `asked` for, with the checkpoint's `own` settings for all that it leaves open."""
    samples = own.get("do_sample") is True
    asked = asked or (Sampling() if samples else GREEDY)
    inherited = {"repetition_penalty": own.get("repetition_penalty")}
    if asked.temperature != 0:
        if used := [name for name, idle in _UNSUPPORTED.items() if own.get(name, idle) != idle]:
            raise OptionError(
                f"The model samples with {', '.join(used)}, which iree-jax does not implement. "
                "To sample without that, remove it from a copy of the checkpoint."
            )
        inherited |= {name: own.get(name) for name in _SHAPING}
        if samples:
            inherited["top_k"] = own.get("top_k", _USUAL_TOP_K)
        elif inherited["temperature"] == 0:  # It only repeats that the checkpoint is greedy.
            del inherited["temperature"]
    left_open = {name: value for name, value in inherited.items() if getattr(asked, name) is None}
    return dataclasses.replace(asked, **left_open)


def new_tokens(own: Decoding, asked: int | None, usual: int, prompt_length: int) -> int:
    """The most tokens that may follow a prompt: as `asked`, the checkpoint's `own`, or `usual`."""
    if asked is not None:
        return asked
    if "max_new_tokens" in own or "max_length" not in own:
        return int(own.get("max_new_tokens", usual))
    if prompt_length >= own["max_length"]:
        raise OptionError(
            f"The prompt has {prompt_length} tokens, and the model's max_length is "
            f"{own['max_length']}. Give max_new_tokens to go beyond it."
        )
    return int(own["max_length"]) - prompt_length
