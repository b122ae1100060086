"""Rotary position embeddings, and the ways in which they are scaled to a longer context."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

Rotate = Callable[[Array], Array]


class Rope(NamedTuple):
    """`gain` multiplies the rotated vectors."""

    frequencies: NDArray[np.float32]
    gain: float

    @classmethod
    def of(cls, settings: Mapping[str, Any], head_size: int, trained: int, longest: int) -> Self:
        """`settings` are `rope_parameters`. The model learned on `trained` positions."""
        if settings.get("partial_rotary_factor") not in (None, 1) or head_size % 2:
            raise ValueError("partial_rotary_factor and heads of odd size are not implemented")
        if any(isinstance(value, dict) for value in settings.values()):
            raise ValueError("rope_parameters for each type of layer are not implemented")
        plain = float(settings["rope_theta"]) ** -(np.arange(0, head_size, 2) / head_size)
        # Scaling divides a share of each frequency by the factor.
        share: _Floats | float
        factor, gain = settings.get("factor"), 1.0
        match kind := kind_of(settings):
            # Dynamic scaling begins only beyond the longest context.
            case "default" | "dynamic":
                share, factor = 0, 1
            case "linear":
                share = 1
            case "llama3":
                low, high = settings["low_freq_factor"], settings["high_freq_factor"]
                share = np.clip((high - plain * trained / math.tau) / (high - low), 0, 1)
            case "yarn":
                factor = factor or longest / trained
                share, gain = (
                    _yarn_share(settings, head_size, trained),
                    _yarn_gain(settings, factor),
                )
            case _:
                raise ValueError(f"the rope_type {kind!r} is not implemented")
        if not factor:
            raise ValueError(f"the rope_type {kind!r} needs a factor")
        return cls((plain * (1 - share + share / factor)).astype(np.float32), gain)

    def at(self, positions: Array) -> Rotate:
        """What rotates heads [batch, length, heads, head size], a pair for each frequency."""
        angles = positions[..., None, None] * self.frequencies
        cos, sin = self.gain * jnp.cos(angles), self.gain * jnp.sin(angles)

        def rotate(heads: Array) -> Array:
            pairs = len(self.frequencies)
            ends = [pairs, 2 * pairs] if 2 * pairs < heads.shape[-1] else [pairs]
            a, b, *unrotated = jnp.split(heads, ends, -1)
            return jnp.concatenate([a * cos - b * sin, b * cos + a * sin, *unrotated], -1)

        return rotate


def kind_of(settings: Mapping[str, Any]) -> Any:
    return settings.get("rope_type", settings.get("type", "default"))


def _yarn_share(settings: Mapping[str, Any], head_size: int, trained: int) -> _Floats:
    """It rises from the pair that turned `beta_fast` times in training to `beta_slow` times."""
    turns = np.array([settings.get("beta_fast") or 32, settings.get("beta_slow") or 1])
    first, last = (
        head_size / 2 * np.log(trained / math.tau / turns) / np.log(settings["rope_theta"])
    )
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_size - 1)
    share: _Floats = np.clip((np.arange(head_size // 2) - first) / (last - first or 1e-3), 0, 1)
    return share


def _yarn_gain(settings: Mapping[str, Any], factor: float) -> float:
    if (given := settings.get("attention_factor")) is not None:
        return float(given)
    growth = math.log(max(factor, 1)) / 10
    if (above := settings.get("mscale")) and (below := settings.get("mscale_all_dim")):
        return float((1 + above * growth) / (1 + below * growth))
    return 1 + growth
